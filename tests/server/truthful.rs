//! Nothing of a session is hidden from its caller, counted twice or forgotten.

use crate::*;

#[test]
fn a_wait_reports_once_each_turn_that_the_caller_has_not_seen() {
    for is_restarted in [false, true] {
        let (sandbox, gate) = (Sandbox::new(), Gate::new());
        let mut server = sandbox.server();
        let first = script(
            json!([gate.step(), {"write": "ported.js"}, {"shell": "git push"}, {"text": "Not pushed."}]),
        );
        for prompt in [first.as_str(), "Thanks."] {
            server.run(json!({"session_id": "a", "prompt": prompt, "detach": true, "wait_ms": 0}));
        }
        gate.arrival().release();
        if is_restarted {
            server = sandbox.server();
        }
        let earlier = json!({"turn": 1, "reason": "denied", "result": "Not pushed.", "changes": ["ported.js"], "denied": ["git push"]});
        let wait = json!({"session_ids": ["a"]});
        assert_has(
            &server.call("wait_sessions", wait.clone()),
            json!({"sessions": [{"turn": 2, "earlier_turns": [earlier]}]}),
        );
        assert_has(
            &server.call("wait_sessions", wait),
            json!({"sessions": [{"turn": 2, "earlier_turns": null}]}),
        );
    }
}

#[test]
fn a_person_who_looks_at_a_turn_does_not_hide_it_from_its_caller() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let gate = Gate::new();
    server.run(json!({"session_id": "a", "prompt": held_at(&gate), "wait_ms": 0}));
    gate.arrival().release();
    assert_eq!(sandbox.cli(&["show", "a", "--wait"]).stdout, "done\n");
    assert_has(
        &server.run(json!({"session_id": "a", "prompt": "hi"})),
        json!({"earlier_turns": [{"result": "done"}]}),
    );
}

#[test]
fn the_terminal_tells_of_a_detached_turn_that_nobody_has_seen() {
    let sandbox = Sandbox::new();
    sandbox.cli(&["run", "--detach", "--session", "a", &script(json!([{"exit": 3}]))]);
    assert_holds(&sandbox.cli(&["run", "--session", "a", "hi"]).stderr, "turn 1 ended as error (failed)");
}

#[test]
fn a_listing_totals_the_session_and_shows_the_turn_that_runs() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    (0..3).for_each(|_| drop(server.run(json!({"session_id": "a", "prompt": "hi"}))));
    let running = format!("Running. {}", script(json!([{"shell": "ls"}, gate.step()])));
    for prompt in [running.as_str(), "Queued."] {
        server.run(json!({"session_id": "a", "prompt": prompt, "wait_ms": 0}));
    }
    let _turn = gate.arrival();
    await_step(&mut server, "a", "$ ls");
    let listed = server.call("inspect_session", json!({}))["sessions"][0].clone();
    assert_has(
        &listed,
        json!({"status": "running", "activity": "$ ls", "turns": 5, "queued": 1, "cost_usd": 0.03, "input_tokens": 33}),
    );
    assert_says(&listed["prompt"], "Running.");
}

#[test]
fn a_turn_that_is_stopped_or_killed_keeps_its_tokens_and_names_its_backend() {
    let start = json!({"type": "stream_event", "event": {"type": "message_start", "message": {"usage": {"input_tokens": 40}}}});
    for (is_killed, reason) in [(false, "cancelled"), (true, "interrupted")] {
        let (sandbox, gate) = (Sandbox::new().with_config("standby = false"), Gate::new());
        let mut server = sandbox.server();
        let prompt = script(json!([{"raw": start}, {"shell": "ls"}, gate.step()]));
        server.run(json!({"session_id": "a", "prompt": prompt, "backend": "codex", "fallback": ["claude"], "wait_ms": 0}));
        let _turn = gate.arrival();
        await_step(&mut server, "a", "$ ls");
        assert_has(
            &server.run(json!({"session_id": "a", "wait_ms": 0})),
            json!({"status": "running", "backend": "claude"}),
        );
        if is_killed {
            sandbox.workers().into_iter().for_each(sandbox::kill);
        } else {
            server.call("stop_sessions", json!({"session_ids": ["a"]}));
        }
        assert_has(
            &server.run(json!({"session_id": "a"})),
            json!({"reason": reason, "backend": "claude", "model": "claude-fake", "usage": {"input_tokens": 40}}),
        );
    }
}

#[test]
fn one_turns_narrower_settings_do_not_become_the_sessions() {
    let sandbox = Sandbox::new();
    let follow_up = |sandbox: &Sandbox, more: Value| {
        let mut task = json!({"session_id": "a", "prompt": "hi"});
        task.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        sandbox.server().run(task)
    };
    follow_up(&sandbox, json!({"check": "ls wanted"}));
    assert_has(
        &follow_up(&sandbox, json!({"permission": "read-only"})),
        json!({"status": "success", "check": null}),
    );
    assert_has(&follow_up(&sandbox, json!({"permission": "safe-edit"})), json!({"reason": "check_failed"}));

    let lesser_host = sandbox.with("AGENT_PERMISSION", "read-only");
    assert_has(&follow_up(&lesser_host, json!({})), json!({"status": "success", "check": null}));
    assert_has(
        &follow_up(&lesser_host.with("AGENT_PERMISSION", "yolo"), json!({})),
        json!({"reason": "check_failed"}),
    );
}

#[test]
fn a_replay_keeps_the_request_whatever_was_attached() {
    let sandbox = Sandbox::new().with_fake("gemini");
    sandbox.write("big.txt", "some line of source code\n".repeat(20_000));
    let mut server = sandbox.server();
    let request = "Rename </file>\n\n everywhere.";
    server.run(json!({"session_id": "a", "prompt": request, "files": ["big.txt"]}));
    assert_has(
        &server.call("inspect_session", json!({})),
        json!({"sessions": [{"prompt": "Rename </file> everywhere."}]}),
    );
    let reply = server.run(json!({"session_id": "a", "prompt": "Go on.", "backend": "gemini"}));
    assert_says(&reply["notes"], "too long to repeat whole");
    [request, "big.txt"].iter().for_each(|text| assert_says(&last_prompt(&sandbox), text));
}

#[test]
fn a_write_to_the_store_that_fails_is_named_in_the_result() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    server.run(json!({"session_id": "a", "prompt": "hi"}));
    ["0002.events", "0002.stderr"]
        .iter()
        .for_each(|name| std::fs::create_dir(sandbox.store().join("a").join(name)).unwrap());
    let steps = json!([{"stderr": "a warning"}, {"shell": "ls"}, {"text": "ok"}]);
    let reply = server.run(json!({"session_id": "a", "prompt": script(steps)}));
    assert_has(&reply, json!({"status": "success", "result": "ok"}));
    ["events could not be stored", "stderr could not be stored"]
        .iter()
        .for_each(|note| assert_says(&reply["notes"], note));
}
