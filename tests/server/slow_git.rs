//! A git that does not come back holds up neither a stop, a deadline nor a call's wait.

use crate::*;

/// git waits at the gate whenever this file of the home folder exists.
const SWITCH: &str = "git-is-slow";

fn with_slow_git(sandbox: Sandbox, gate: &Gate) -> Sandbox {
    let git = which::which("git").unwrap();
    sandbox.install_script(
        "git",
        &format!("[ -e ~/{SWITCH} ] && {}\nexec {} \"$@\"", gate.command(), git.display()),
    );
    sandbox
}

fn hurry(sandbox: &Sandbox) {
    std::fs::remove_file(sandbox.home.join(SWITCH)).unwrap();
}

#[test]
fn a_stop_and_a_deadline_reach_a_worktree_and_a_snapshot() {
    for (isolation, timeout_ms, reason) in [
        ("worktree", None, "cancelled"),
        ("none", None, "cancelled"),
        ("worktree", Some(1000), "timeout"),
        ("none", Some(1000), "timeout"),
    ] {
        let gate = Gate::new();
        let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), &gate);
        sandbox.write_home(SWITCH, "");
        let mut server = sandbox.server();
        let call = server.begin(
            "run_agent",
            json!({"session_id": "a", "prompt": "hi", "isolation": isolation, "timeout_ms": timeout_ms}),
        );
        let git = gate.arrival();
        if timeout_ms.is_none() {
            server.call("stop_sessions", json!({"session_ids": ["a"]}));
        }
        assert_has(&server.finish(call), json!({"reason": reason, "changes": null}));
        git.assert_dies();
        assert!(logged(&sandbox, "prompt").is_empty());

        hurry(&sandbox);
        let prompt = script(json!([{"write": "b.txt"}, {"text": "ok"}]));
        assert_has(
            &server.run(json!({"session_id": "a", "prompt": prompt, "timeout_ms": 100_000})),
            json!({"status": "success", "changes": [{"path": "b.txt"}]}),
        );
        assert_has(
            &server.call("undo_changes", json!({"session_id": "a"})),
            json!({"restored": ["b.txt"], "notes": null}),
        );
    }
}

#[test]
fn a_stop_reaches_the_last_comparison_and_the_changes_can_still_be_seen_and_undone() {
    let (gate, turn_gate) = (Gate::new(), Gate::new());
    let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), &gate);
    let mut server = sandbox.server();
    let steps = json!([{"write": "made.txt", "content": "made\n"}, turn_gate.step(), {"text": "Done."}]);
    let call = server.begin("run_agent", json!({"session_id": "a", "prompt": script(steps)}));
    let turn = turn_gate.arrival();
    // Only git has what this file held.
    sandbox.write("README.md", "by someone\n");
    sandbox.write_home(SWITCH, "");
    turn.release();
    let git = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": ["a"]}));
    let reply = server.finish(call);
    assert_has(&reply, json!({"status": "success", "result": "Done.", "changes": null}));
    assert_says(&reply["notes"], "not listed");
    git.assert_dies();

    hurry(&sandbox);
    let diff = server.call("inspect_session", json!({"session_id": "a", "view": "diff"}));
    ["+made", "-hello"].iter().for_each(|line| assert_says(&diff["result"], line));
    assert_has(&server.call("undo_changes", json!({"session_id": "a"})), json!({"restored": ["made.txt"]}));
}

#[test]
fn a_batch_keeps_to_its_wait_and_its_tasks_start_afterwards() {
    let gate = Gate::new();
    let sandbox = with_slow_git(Sandbox::new().with_config("require_clean = true\nmax_parallel = 1"), &gate);
    sandbox.write_home(SWITCH, "");
    let mut server = sandbox.server();
    // The first task's file must not count as uncommitted work for the others.
    let writing = script(json!([{"write": "a.txt"}, {"text": "ok"}]));
    let tasks = json!([{"prompt": writing, "label": "first"}, {"prompt": "hi", "files": ["missing"]}, 7, {"prompt": "hi"}]);
    let reply = server.call("run_agents", json!({"tasks": tasks, "wait_ms": 0}));
    assert_has(
        &reply,
        json!({"sessions": [{"status": "queued", "label": "first"}, {}, {"status": "error"}, {}]}),
    );
    let ids = json!({"session_ids": reply["pending"], "wait_ms": 0});
    assert_has(&server.call("wait_sessions", ids), json!({"totals": {"queued": 3}}));

    let git = gate.arrival();
    hurry(&sandbox);
    git.release();
    assert_has(
        &server.call("wait_sessions", json!({"session_ids": reply["pending"]})),
        json!({"sessions": [{"status": "success"}, {"reason": "invalid_request", "session_id": reply["pending"][1]}, {"status": "success"}]}),
    );
    assert!(gate.is_empty(), "git was asked more than once");
}

#[test]
fn cancelling_a_batch_stops_the_tasks_that_have_not_started() {
    let gate = Gate::new();
    let sandbox = with_slow_git(Sandbox::new().with_config("require_clean = true"), &gate);
    sandbox.write_home(SWITCH, "");
    let mut server = sandbox.server();
    let call = server.begin("run_agents", json!({"tasks": [{"session_id": "a", "prompt": "hi"}]}));
    let git = gate.arrival();
    server.cancel(call);
    assert_has(&server.run(json!({"session_id": "a"})), json!({"reason": "cancelled"}));
    hurry(&sandbox);
    git.release();
    assert_has(&server.run(json!({"session_id": "a"})), json!({"reason": "cancelled"}));
}

#[test]
fn a_task_that_waits_for_git_keeps_to_its_wait_can_be_stopped_and_stays_stopped() {
    let gate = Gate::new();
    let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), &gate);
    sandbox.write_home(SWITCH, "");
    let mut server = sandbox.server();
    let reply = server.run(json!({"session_id": "a", "prompt": "hi", "files": ["git:HEAD"], "wait_ms": 0}));
    assert_has(&reply, json!({"status": "queued", "session_id": "a"}));
    let git = gate.arrival();
    let ids = json!({"session_ids": ["a"]});
    assert_has(&server.call("stop_sessions", ids.clone()), json!({"sessions": [{"reason": "cancelled"}]}));
    hurry(&sandbox);
    git.release();
    for _ in 0..2 {
        assert_has(
            &server.call("wait_sessions", ids.clone()),
            json!({"sessions": [{"reason": "cancelled"}]}),
        );
    }
    assert!(logged(&sandbox, "prompt").is_empty());
}

#[test]
fn a_detached_task_that_waits_for_git_keeps_to_its_wait_and_outlives_its_server() {
    let gate = Gate::new();
    let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), &gate);
    sandbox.write_home(SWITCH, "");
    let mut server = sandbox.server();
    let task = json!({"session_id": "a", "prompt": "hi", "files": ["git:HEAD"], "detach": true});
    assert_has(&server.call("run_agents", json!({"tasks": [task], "wait_ms": 0})), json!({"pending": ["a"]}));
    let git = gate.arrival();
    server.close_input();
    hurry(&sandbox);
    git.release();
    server.close();
    assert_has(&sandbox.server().run(json!({"session_id": "a"})), json!({"status": "success"}));
}

#[test]
fn a_follow_up_that_is_lost_with_its_server_is_not_answered_by_the_turn_before() {
    let gate = Gate::new();
    let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), &gate);
    let mut server = sandbox.server();
    server.run(json!({"session_id": "a", "prompt": "hi"}));
    sandbox.write_home(SWITCH, "");
    let task = json!({"session_id": "a", "prompt": "more", "files": ["git:HEAD"]});
    assert_has(&server.call("run_agents", json!({"tasks": [task], "wait_ms": 0})), json!({"pending": ["a"]}));
    let git = gate.arrival();
    server.kill();
    hurry(&sandbox);
    git.release();

    let mut server = sandbox.server();
    let lost = server.run(json!({"session_id": "a"}));
    assert_has(&lost, json!({"reason": "interrupted"}));
    assert_says(&lost["error"], "Send it again");
    server.run(task);
    assert_has(&server.run(json!({"session_id": "a"})), json!({"status": "success", "turn": 2}));
}

/// Session `a` has had one turn, and its server is reading the material of a follow-up that writes `second.txt`.
fn with_waiting_follow_up(gate: &Gate) -> (Sandbox, Client, gate::Visitor) {
    let sandbox = with_slow_git(Sandbox::new().with_config("standby = false"), gate);
    let mut server = sandbox.server();
    server.run(json!({"session_id": "a", "prompt": "hi"}));
    sandbox.write_home(SWITCH, "");
    let prompt = script(json!([{"write": "second.txt"}, {"text": "second"}]));
    server.run(json!({"session_id": "a", "prompt": prompt, "files": ["git:HEAD"], "wait_ms": 0}));
    let git = gate.arrival();
    hurry(&sandbox);
    (sandbox, server, git)
}

#[test]
fn a_follow_up_that_waits_for_git_keeps_its_place_and_is_seen_by_every_server() {
    let gate = Gate::new();
    let (sandbox, _first, git) = with_waiting_follow_up(&gate);
    let mut other = sandbox.server();
    assert_has(&other.run(json!({"session_id": "a", "wait_ms": 0})), json!({"status": "queued"}));
    assert_says(&other.run(json!({"prompt": "hi", "files": ["session:a/answer"]}))["error"], "has not ended");
    assert_has(
        &other.run(json!({"session_id": "a", "prompt": "third", "wait_ms": 0})),
        json!({"status": "queued"}),
    );
    git.release();
    assert_has(
        &other.run(json!({"session_id": "a"})),
        json!({"turn": 3, "earlier_turns": [{"result": "second"}]}),
    );
}

#[test]
fn a_stop_from_any_process_reaches_every_follow_up_that_waits_for_git() {
    let gate = Gate::new();
    let (sandbox, mut server, git) = with_waiting_follow_up(&gate);
    server.run(json!({"session_id": "a", "prompt": "third", "wait_ms": 0}));
    sandbox.cli(&["stop", "a"]);
    git.release();
    assert_has(&server.run(json!({"session_id": "a"})), json!({"reason": "cancelled"}));
    server.close();
    assert_has(&sandbox.server().run(json!({"session_id": "a"})), json!({"reason": "cancelled"}));
    assert_eq!((logged(&sandbox, "prompt").len(), sandbox.read("second.txt")), (1, None));
}
