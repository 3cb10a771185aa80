//! Fan-out and the queue.

use crate::*;

#[test]
fn a_batch_mixes_agents_backends_and_folders_and_a_bad_task_fails_alone() {
    let sandbox = Sandbox::new().with_fake("gemini");
    sandbox.write("sub/file", "");
    let tasks = json!([
        {"agent": "explorer", "label": "first"}, {"backend": "gemini", "cwd": "sub"}, {"agent": "nobody", "label": "third"},
        {"prompt": script(json!([{"exit": 9}]))}, "words", {"timeout_ms": "soon"},
    ]);
    let reply = sandbox
        .server()
        .call("run_agents", json!({"tasks": tasks, "prompt": "hi", "permission": "read-only"}));
    assert!(!reply.is_error);
    assert_has(
        &reply,
        json!({"pending": [], "totals": {"success": 2, "error": 4, "cost_usd": 0.01}, "sessions": [
            {"status": "success", "agent": "explorer", "label": "first"}, {"status": "success", "backend": "gemini"},
            {"reason": "invalid_request", "label": "third"}, {"reason": "failed", "exit_code": 9},
            {"reason": "invalid_request"}, {"reason": "invalid_request"},
        ]}),
    );
}

#[test]
fn turns_past_the_limit_queue_in_order_across_servers() {
    let (sandbox, gate) = (Sandbox::new().with_config("max_parallel = 2"), Gate::new());
    let mut servers = [sandbox.server(), sandbox.server(), sandbox.server(), sandbox.server()];
    let mut running = Vec::new();
    for number in 0..6 {
        let task = json!({"session_id": format!("s{number}"), "prompt": format!("Task {number}. {}", held_at(&gate)), "wait_ms": 0});
        assert_has(
            &servers[number % 4].run(task),
            json!({"status": if number < 2 { "running" } else { "queued" }}),
        );
        running.extend((number < 2).then(|| gate.arrival()));
    }
    // One that leaves the queue holds nobody up, and has not used a backend.
    servers[0].call("stop_sessions", json!({"session_ids": ["s3"]}));
    for next in [2, 4, 5] {
        running.pop().unwrap().release();
        running.push(gate.arrival());
        assert_says(&last_prompt(&sandbox), &format!("Task {next}."));
    }
    assert_eq!(logged(&sandbox, "prompt").len(), 5);
}

#[test]
fn a_batch_has_a_limit_of_its_own_and_a_cancel_stops_all_of_it() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let tasks = ["a", "b", "c"].map(|id| json!({"session_id": id}));
    let prompt = script(json!([{"shell": "ls"}, gate.step()]));
    let call = server.begin("run_agents", json!({"tasks": tasks, "prompt": prompt, "max_parallel": 1}));
    let first = gate.arrival();
    assert_has(&server.incoming("notifications/progress")["params"], json!({"message": "a: $ ls"}));
    let wait = |ms| json!({"session_ids": ["a", "b", "c"], "wait_ms": ms});
    assert_has(&server.call("wait_sessions", wait(0)), json!({"totals": {"running": 1, "queued": 2}}));
    server.cancel(call);
    first.assert_dies();
    assert_has(&server.call("wait_sessions", wait(100_000)), json!({"totals": {"error": 3}}));
    assert_eq!(logged(&sandbox, "prompt").len(), 1);
}

#[test]
fn the_largest_batch_fits_one_reply_with_every_session_in_order() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let tasks: Vec<_> = (0..256).map(|number| json!({"label": format!("task {number}")})).collect();
    let prompt = script(json!([{"text": "A long answer. ", "repeat": 300}]));
    let reply = server.call(
        "run_agents",
        json!({"tasks": tasks, "prompt": prompt, "permission": "read-only", "wait_ms": 110_000}),
    );
    assert_has(&reply, json!({"totals": {"success": 256}, "sessions": tasks}));
    let whole = server.run(json!({"session_id": reply["sessions"][255]["session_id"]}));
    assert_eq!(whole["result"], "A long answer. ".repeat(300));
}

#[test]
fn a_few_long_answers_share_the_reply_and_say_where_the_rest_is() {
    let long = json!({"prompt": script(json!([{"text": "word ", "repeat": 20_000}]))});
    let reply = Sandbox::new()
        .server()
        .call("run_agents", json!({"tasks": [long, {"prompt": "hi"}, long], "permission": "read-only"}));
    assert_has(&reply["sessions"][1], json!({"result": "pong", "next_offset": null}));
    assert!(
        reply["sessions"][0]["next_offset"].as_u64() > Some(10_000),
        "{}",
        reply["sessions"][0]["next_offset"]
    );
}

#[test]
fn what_the_results_of_a_batch_share_stands_once() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let line = "The function is in src/parse.rs, and has two callers.";
    let tasks = vec![json!({"prompt": script(json!([{"text": line}]))}); 20];
    let reply = server.call("run_agents", json!({"tasks": tasks, "agent": "implementer"}));
    assert_has(
        &reply,
        json!({"shared": {"agent": "implementer", "backend": "claude", "changes": []}, "totals": {"success": 20}}),
    );
    assert_has(
        &reply["sessions"][19],
        json!({"status": "success", "result": line, "backend": null, "cost_usd": 0.01}),
    );
    assert!(reply.bytes < 5000, "{}", reply.value);

    let failed =
        server.call("run_agents", json!({"tasks": [{}, {}, {}], "prompt": "hi", "backend": "nothing"}));
    assert_eq!(failed.value.to_string().matches("nothing").count(), 1, "{}", failed.value);
}
