//! What a person saves while a command runs is never the command's.

use crate::*;

/// Runs `before`, lets the person act, runs `after`, and then undoes the turn.
fn undo_after(rig: &Rig, before: &str, person: impl FnOnce(), after: &str) -> Reply {
    let (gate, mut server) = (Gate::new(), rig.server());
    let call = server
        .begin("run_agent", task(&[&rig.script(&format!("set -e; {before}; {}; {after}", gate.command()))]));
    let visitor = gate.arrival();
    person();
    visitor.release();
    let reply = server.finish(call);
    assert_eq!(rig.told(), ["Exit code 0.\n"]);
    server.call("undo_changes", json!({"session_id": reply.id()}))
}

fn with_files() -> Rig {
    let rig = Rig::new();
    ["a", "b", "pkg/c", "pkg/d"].iter().for_each(|path| rig.write(path, "first\n"));
    rig.commit();
    rig
}

#[test]
fn a_save_a_new_file_and_a_deletion_during_a_command_are_kept() {
    let rig = with_files();
    let person = || {
        rig.write("b", "typed\n");
        rig.write("made/mine", "typed\n");
        std::fs::remove_file(rig.work.join("pkg/d")).unwrap();
    };
    let undone =
        undo_after(&rig, "echo x > a; mkdir made; cat b > /dev/null", person, "rm pkg/c; echo x > made/its");
    assert_has(
        &undone,
        json!({"restored": ["a", "made/its", "pkg/c"], "unattributed": ["b", "made/mine", "pkg/d"], "by_command": null}),
    );
    assert_eq!(rig.git("status -s"), " M b\n D pkg/d\n?? made/\n");
}

#[test]
fn a_save_that_the_command_then_changes_or_moves_is_what_undo_goes_back_to() {
    let rig = with_files();
    let person = || ["a", "b", "pkg/c", "pkg/new"].iter().for_each(|path| rig.write(path, "typed\n"));
    undo_after(&rig, "true", person, "echo x >> a; rm b; mv pkg lib; echo x > lib/more");
    assert!(["a", "b", "pkg/c", "pkg/new"].iter().all(|path| rig.read(path).as_deref() == Some("typed\n")));
    assert_eq!(rig.git("status -s"), " M a\n M b\n M pkg/c\n?? pkg/new\n");
}

#[test]
fn a_save_over_what_the_command_has_just_written_is_kept() {
    let rig = with_files();
    let person = || {
        rig.write("a", "typed\n");
        rig.write("b.swap", "typed\n");
        std::fs::rename(rig.work.join("b.swap"), rig.work.join("b")).unwrap();
        rig.write("pkg/c", "typed\n");
    };
    let undone = undo_after(&rig, "echo x > a; sed -i s/first/x/ b; rm pkg/c", person, "true");
    assert_has(&undone, json!({"restored": [], "unattributed": ["a", "b", "pkg/c"]}));
}

#[test]
fn a_file_that_stays_open_is_the_commands_until_it_is_closed() {
    let rig = with_files();
    let undone = undo_after(
        &rig,
        "exec 3> log 4> part; mv part whole; echo x >&3; ln a twin",
        || (),
        "echo y >&3; echo y >&4; rm a",
    );
    assert_has(&undone, json!({"restored": ["a", "log", "twin", "whole"], "unattributed": []}));
}

#[test]
fn a_save_during_the_check_is_kept() {
    let (rig, gate) = (with_files(), Gate::new());
    let mut server = rig.server();
    let call = server.begin(
        "run_agent",
        json!({"prompt": "ping", "check": format!("{}; echo x > report", gate.command())}),
    );
    let visitor = gate.arrival();
    rig.write("a", "typed\n");
    visitor.release();
    let reply = server.finish(call);
    assert_has(&rig.undo(&reply), json!({"restored": ["report"], "unattributed": ["a"]}));
}

#[test]
fn two_turns_whose_commands_overlap_each_get_their_own_files() {
    let (rig, gate) = (with_files(), Gate::new());
    let mut server = rig.server();
    let calls = ["a", "b"].map(|name| {
        server.begin("run_agent", task(&[&format!("{0}; echo x > {name}; {0}", gate.command())]))
    });
    for _ in 0..2 {
        [gate.arrival(), gate.arrival()].into_iter().for_each(gate::Visitor::release);
    }
    for (call, name) in calls.into_iter().zip(["a", "b"]) {
        assert_has(&server.finish(call), json!({"changes": [{"path": name}]}));
    }
}
