//! A batch's waiting turns have no process of their own, and are in every other way like any queued turn.

use crate::support::sandbox::{kill, with_process};
use crate::*;

/// Starts the sessions `s0` to `s{count - 1}`, of which only the first can run.
fn start_batch(server: &mut Client, gate: &Gate, count: usize, more: Value) {
    let task = |n| json!({"session_id": format!("s{n}"), "prompt": format!("Task {n}. {}", held_at(gate))});
    let mut batch = json!({"tasks": (0..count).map(task).collect::<Vec<_>>(), "wait_ms": 0});
    batch.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    server.call("run_agents", batch);
    // A call that does not wait may return before its last task is stored.
    server.call("inspect_session", json!({"session_id": format!("s{}", count - 1)}));
}

fn one_at_a_time() -> (Sandbox, Gate) {
    (Sandbox::new().with_config("max_parallel = 1"), Gate::new())
}

fn dispatcher(sandbox: &Sandbox) -> u32 {
    sandbox.processes().into_iter().find(|(_, args)| args.contains("--batch")).unwrap().0
}

fn wait(server: &mut Client, id: &str) -> Reply {
    server.run(json!({"session_id": id, "wait_ms": 100_000}))
}

#[test]
fn a_hundred_waiting_turns_cost_no_process_and_no_descriptor() {
    let (sandbox, gate) = one_at_a_time();
    let mut server = sandbox.server();
    start_batch(&mut server, &gate, 101, json!({}));
    let _running = gate.arrival();
    let ids: Vec<_> = (0..101).map(|n| format!("s{n}")).collect();
    let waiting = server.begin("wait_sessions", json!({"session_ids": ids, "wait_ms": 100_000}));
    let seen_by_another = sandbox.server().call("wait_sessions", json!({"session_ids": ids, "wait_ms": 0}));
    assert_has(&seen_by_another, json!({"totals": {"running": 1, "queued": 100}}));

    assert_eq!(sandbox.workers().iter().filter(|pid| **pid != dispatcher(&sandbox)).count(), 1);
    for pid in [server.child.id(), dispatcher(&sandbox)] {
        assert!(with_process(pid, sysinfo::Process::open_files).flatten().unwrap() < 50);
    }
    server.call("stop_sessions", json!({"session_ids": ids}));
    assert_has(&server.finish(waiting), json!({"totals": {"error": 101}}));
    assert_eq!(logged(&sandbox, "prompt").len(), 1);
    server.close();
    sandbox.assert_falls_quiet();
}

#[test]
fn a_waiting_turn_can_be_stopped_followed_and_waited_for_from_elsewhere_and_a_newcomer_comes_last() {
    let (sandbox, gate) = one_at_a_time();
    let (mut server, mut other) = (sandbox.server(), sandbox.server());
    start_batch(&mut server, &gate, 5, json!({}));
    let mut running = gate.arrival();
    assert_has(
        &other.call("stop_sessions", json!({"session_ids": ["s1"]})),
        json!({"sessions": [{"reason": "cancelled"}]}),
    );
    assert_has(&wait(&mut server, "s1"), json!({"reason": "cancelled"}));
    let later =
        |id, words| json!({"session_id": id, "prompt": format!("{words}. {}", held_at(&gate)), "wait_ms": 0});
    assert_has(&other.run(later("new", "Newcomer")), json!({"status": "queued"}));
    assert_has(&other.run(later("s3", "Follow-up")), json!({"status": "queued", "turn": 2}));
    let waiting = other.begin("run_agent", json!({"session_id": "s4", "wait_ms": 100_000}));

    for next in ["Task 2.", "Task 3.", "Task 4.", "Newcomer.", "Follow-up."] {
        running.release();
        running = gate.arrival();
        assert_says(&last_prompt(&sandbox), next);
    }
    assert_has(&other.finish(waiting), json!({"status": "success"}));
}

#[test]
fn waiting_turns_end_with_their_server_unless_they_are_detached() {
    let (sandbox, gate) = one_at_a_time();
    let mut server = sandbox.server();
    start_batch(&mut server, &gate, 3, json!({}));
    let running = gate.arrival();
    server.kill();
    running.assert_dies();
    sandbox.assert_falls_quiet();
    let mut server = sandbox.server();
    assert_has(&wait(&mut server, "s2"), json!({"reason": "interrupted"}));

    start_batch(&mut server, &gate, 3, json!({"detach": true}));
    server.kill();
    (0..3).for_each(|_| gate.arrival().release());
    assert_has(&wait(&mut sandbox.server(), "s2"), json!({"status": "success", "turn": 2}));
    sandbox.assert_falls_quiet();
}

#[test]
fn the_turns_of_a_killed_dispatcher_are_interrupted_and_keep_their_prompts() {
    let (sandbox, gate) = one_at_a_time();
    let mut server = sandbox.server();
    start_batch(&mut server, &gate, 3, json!({}));
    let running = gate.arrival();
    let waiting = server.begin("run_agent", json!({"session_id": "s2", "wait_ms": 100_000}));
    kill(dispatcher(&sandbox));
    running.assert_dies();
    assert_has(&server.finish(waiting), json!({"reason": "interrupted"}));
    assert_has(
        &server.run(json!({"session_id": "s2", "prompt": script(json!([{"text": "ok"}]))})),
        json!({"status": "success"}),
    );
    assert_says(&last_prompt(&sandbox), "Task 2.");
}

#[test]
fn a_raised_limit_starts_the_waiting_turns() {
    let (sandbox, gate) = one_at_a_time();
    let mut server = sandbox.server();
    start_batch(&mut server, &gate, 4, json!({}));
    let first = gate.arrival();
    sandbox.write_home(".understudy/config.toml", "max_parallel = 3");
    let _running = [first, gate.arrival(), gate.arrival()];
    assert_has(&server.run(json!({"session_id": "s3", "wait_ms": 0})), json!({"status": "queued"}));
}

#[test]
fn many_quick_turns_beside_a_slow_one_leave_nothing_open() {
    let (sandbox, gate) = (Sandbox::new().with_config("max_parallel = 2"), Gate::new());
    let mut server = sandbox.server();
    let held = json!({"prompt": held_at(&gate)});
    let tasks = [vec![held.clone()], vec![json!({"prompt": "hi"}); 60], vec![held]].concat();
    server.call("run_agents", json!({"tasks": tasks, "wait_ms": 0}));
    let _running = [gate.arrival(), gate.arrival()];
    assert!(with_process(dispatcher(&sandbox), sysinfo::Process::open_files).flatten().unwrap() < 50);
}
