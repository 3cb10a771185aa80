//! Looking at a turn that is under way, adding to it, and approving for the rest of its session.

use crate::support::builtin::Rig;
use crate::support::*;

#[test]
fn the_diff_of_a_running_turn_has_its_work_so_far_and_leaves_its_record_alone() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let mut server = rig.server();
    server.run(json!({"session_id": "s", "prompt": script(json!([{"write": "a", "content": "one\n"}, {"text": "done"}]))}));
    let steps = json!([{"shell": format!("echo two > b; rm README.md; {}; echo three >> b", gate.command())}, {"text": "done"}]);
    let call = server.begin("run_agent", json!({"session_id": "s", "prompt": script(steps)}));
    let command = gate.arrival();
    let page = server.call("inspect_session", json!({"session_id": "s", "view": "diff"}));
    ["+one", "+two", "deleted file"].iter().for_each(|line| assert_says(&page["result"], line));
    assert_eq!(page["status"], "running");
    assert_holds(&rig.cli(&["diff", "s", "--turn", "2"]).stdout, "+two");
    assert_holds(&rig.cli(&["diff", "s", "--stat"]).stdout, "3 files");
    command.release();
    assert_has(&server.finish(call), json!({"changes": [{"path": "README.md"}, {"path": "b", "added": 2}]}));
    assert_has(
        &server.call("undo_changes", json!({"session_id": "s"})),
        json!({"restored": ["README.md", "a", "b"]}),
    );
}

#[test]
fn steering_changes_no_setting_and_is_not_lost_with_a_turn_that_is_stopped() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let mut server = rig.server();
    let call = server.begin(
        "run_agent",
        json!({"session_id": "s", "prompt": script(json!([{"gate": gate.port, "text": "late"}]))}),
    );
    let _held = gate.arrival();
    rig.write("spec", "words ".repeat(5000));
    let steering = json!({"session_id": "s", "prompt": "The word is heron.", "files": ["spec"], "steer": true, "wait_ms": 0});
    let mut with_check = steering.clone();
    with_check["check"] = "true".into();
    assert_says(&server.run(with_check)["error"], "cannot go with `check`");
    let mut reader = rig.understudy(&[]);
    reader.env("AGENT_PERMISSION", "read-only");
    let mut reader = Client::start(reader);
    assert_has(
        &reader.run(json!({"session_id": "s", "prompt": "rm -r .", "steer": true, "wait_ms": 0})),
        json!({"turn": 2, "status": "queued"}),
    );
    assert_has(&server.run(steering.clone()), json!({"turn": 1}));
    let mut second = steering;
    second["prompt"] = "And one more.".into();
    server.run(second);

    server.call("stop_sessions", json!({"session_ids": ["s"]}));
    assert_says(&server.finish(call)["notes"][1], "before the agent got the message");
    let reply =
        server.run(json!({"session_id": "s", "prompt": script(json!([{"text": "done"}])), "steer": true}));
    assert_has(&reply, json!({"status": "success", "turn": 3}));
    assert!(rig.model.requests().pop().unwrap().body.to_string().contains("The word is heron."));
}

#[test]
fn an_approval_for_the_session_covers_what_it_said_and_no_more() {
    let rig = Rig::new().with_config("approvals = 'caller'");
    let mut server = rig.server();
    let doing = |command: &str| script(json!([{"shell": command}, {"text": "done"}]));
    let asked = server.run(json!({"session_id": "s", "prompt": doing("git commit --allow-empty -m one")}));
    assert_says(&asked["next"], "any `git commit` command");
    let answer = json!({"session_id": "s", "allow": true, "for_session": true});
    assert_has(&server.call("answer_session", answer), json!({"status": "success"}));
    server.close();

    let mut server = rig.server();
    let again = doing("git commit --allow-empty -m two");
    assert_has(&server.run(json!({"session_id": "s", "prompt": again})), json!({"status": "success"}));
    assert_eq!(rig.git("log -1 --format=%s").trim(), "two");
    assert_has(&server.run(json!({"prompt": again})), json!({"status": "waiting_input"}));
    let more = doing("git commit --allow-empty -m three && git push");
    assert_has(&server.run(json!({"session_id": "s", "prompt": more})), json!({"status": "waiting_input"}));
}

#[test]
fn events_have_the_end_of_a_commands_output_with_no_secret() {
    let rig = Rig::new();
    let command = format!("seq 1 5000; echo ghp_$(echo {})", "aB3dE5".repeat(6));
    let id = rig.server().run(json!({"prompt": script(json!([{"shell": command}, {"text": "done"}]))})).id();
    let events = rig.cli(&["show", &id, "--view", "events"]).stdout;
    assert!(
        events.contains(" 4999\n") && !events.contains(" 4000\n") && !events.contains("ghp_aB3"),
        "{events}"
    );
}
