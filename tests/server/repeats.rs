//! A call that is made again, because the first one's result never came.

use crate::*;

#[test]
fn a_repeat_joins_a_call_that_timed_out_or_was_cancelled_while_its_turn_runs() {
    for (tool, is_cancelled) in [("run_agent", false), ("run_agent", true), ("run_agents", false)] {
        let (sandbox, gate) = (Sandbox::new().with("UNDERSTUDY_WAIT_MS", "0"), Gate::new());
        let mut server = sandbox.server();
        let mut task = json!({"prompt": held_at(&gate), "wait_ms": if is_cancelled { 100_000 } else { 1 }});
        if tool == "run_agents" {
            task["tasks"] = json!([{}]);
        }
        let first = server.begin(tool, task.clone());
        let turn = gate.arrival();
        if is_cancelled {
            server.cancel(first);
            server.request("ping", json!({}));
        } else {
            server.finish(first);
        }

        task["wait_ms"] = 1.into();
        assert_says(&server.call(tool, task.clone())["notes"], "joined it");
        assert_has(&server.call("inspect_session", json!({})), json!({"total": 1}));
        let id = server.call("inspect_session", json!({}))["sessions"][0]["session_id"].clone();
        turn.release();
        assert_has(
            &server.run(json!({"session_id": id, "wait_ms": 100_000})),
            json!({"status": "success", "turn": 1}),
        );
        // With the turn over, the same call means the task once more.
        server.call(tool, task);
        gate.arrival();
    }
}

#[test]
fn calls_that_do_not_wait_or_that_run_side_by_side_are_separate_tasks() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let mut running = Vec::new();
    for wait_ms in [0, 0, 100_000, 100_000] {
        server.begin("run_agent", json!({"prompt": held_at(&gate), "wait_ms": wait_ms}));
        running.push(gate.arrival());
    }
    assert_has(&server.call("inspect_session", json!({})), json!({"total": 4}));
}
