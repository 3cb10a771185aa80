//! A command can stop what the session's commands have started, and nothing else.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::*;

/// A process of the user's, in a group of its own. It ends when its input closes.
fn users_process() -> Child {
    Command::new("cat").stdin(Stdio::piped()).process_group(0).spawn().unwrap()
}

#[test]
fn a_command_cannot_stop_the_users_process_until_a_rule_lets_it_out() {
    let (rig, mut editor) = (Rig::new(), users_process());
    let pid = editor.id();
    let others = format!("kill -9 -- -{pid}; env kill -q 1 {pid}; kill -0 {pid} && echo alive");
    let (reply, [told, of_others]) = rig.run([&format!("kill {pid}"), &others]);
    assert_has(&reply, json!({"status": "partial", "reason": "denied"}));
    assert_holds(&told, &format!("may not stop or signal cat (pid {pid})"));
    assert_holds(&of_others, "alive");
    assert!(editor.try_wait().unwrap().is_none());

    let rig = rig.with_config("allow_commands = ['kill']");
    assert_has(&rig.run([&format!("kill {pid}")]).0, json!({"status": "success"}));
    // Waiting closes its input, so that it would end with success if it had not been signalled.
    assert!(!editor.wait().unwrap().success());
}

#[test]
fn nor_can_a_script_whose_command_line_shows_no_kill() {
    let (rig, gate, mut editor) = (Rig::new(), Gate::new(), users_process());
    rig.write("stop.sh", "kill $(cat $1)");
    rig.write("users.pid", editor.id().to_string());
    let mut server = rig.server();
    let start = format!("{} >/dev/null 2>&1 & echo $! > own.pid", gate.command());
    // With a process of the session's running, the listener decides. With none, Landlock does, from Linux 6.12.
    let first = server.run(task(&[&start, "sh stop.sh users.pid"]));
    let own = gate.arrival();
    let mut stop = task(&["sh stop.sh own.pid"]);
    stop["session_id"] = first.id().into();
    assert_has(&server.run(stop), json!({"status": "success"}));
    own.assert_dies();
    assert_holds(&rig.run(["sh stop.sh users.pid"]).1[0], "not permitted");
    drop(editor.stdin.take());
    assert!(editor.wait().unwrap().success());
}

#[test]
fn nor_can_it_on_a_kernel_whose_landlock_knows_no_signals() {
    let (mut rig, mut editor) = (Rig::new(), users_process());
    let library = rig.compile_library("real/landlock_abi_4.c");
    rig.sandbox.env.insert("LD_PRELOAD".into(), library.into());
    rig.write("stop.sh", format!("kill {}", editor.id()));
    assert_holds(&rig.run(["sh stop.sh"]).1[0], "may not stop or signal cat");
    drop(editor.stdin.take());
    assert!(editor.wait().unwrap().success());
}

#[test]
fn a_command_cannot_stop_the_agent_that_runs_it() {
    // The first ancestors with fewer filters are the wrapper and the worker.
    let rig = Rig::new();
    let find_them = rig.script(
        "field() { grep ^$1: /proc/$2/status | cut -f2; }
         at=$$; while [ $(field Seccomp_filters $at) = $(field Seccomp_filters $$) ]; do at=$(field PPid $at); done
         echo $at $(field PPid $at) > pids",
    );
    let (reply, [told]) = rig.run([&format!("{find_them}; kill -9 $(cat pids)")]);
    assert_has(&reply, json!({"reason": "denied"}));
    assert_eq!(told.matches("Operation not permitted").count(), 2, "{told}");
}

#[test]
fn a_command_can_stop_what_an_earlier_one_started_in_the_sandbox_or_outside() {
    let (rig, gate) = (Rig::new().with_config("allow_commands = ['bash outside.sh']"), Gate::new());
    rig.write("outside.sh", format!("{} >/dev/null 2>&1 & echo $! > outside\n", gate.command()));
    let mut server = rig.server();
    let inside = format!("{} & echo $! > inside; setsid {0} & echo -$! > group", gate.command());
    let first = server.run(task(&[&inside, "bash outside.sh"]));
    let visitors = [gate.arrival(), gate.arrival(), gate.arrival()];

    let mut stop =
        task(&["kill -- $(cat inside group outside)", "timeout 0.01 sleep 100; sleep 100 & kill $!"]);
    stop["session_id"] = first.id().into();
    assert_has(&server.run(stop), json!({"status": "success"}));
    visitors.into_iter().for_each(|visitor| visitor.assert_dies());
}

#[test]
fn a_script_stops_its_own_children_as_it_would_anywhere() {
    // dash does not repeat a call that a child's death interrupts, as it could one that waited for the listener.
    let rig = Rig::new();
    rig.write("test.sh", "for round in $(seq 20); do sleep 100 & a=$!; sleep 100 & b=$!; sleep 100 & kill $a $b $! || exit; done");
    assert_eq!(rig.run(["sh test.sh"]).1, ["Exit code 0.\n"]);
}
