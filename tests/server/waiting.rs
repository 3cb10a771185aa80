//! Calls end before the host gives up, and the work goes on.

use crate::*;

#[test]
fn a_call_that_runs_out_of_time_returns_the_id_and_the_latest_steps() {
    let (sandbox, gate) = (Sandbox::new().with("UNDERSTUDY_WAIT_MS", "0"), Gate::new());
    let mut server = sandbox.server();
    let id =
        server.run(json!({"prompt": script(json!([{"shell": "ls"}, gate.step(), {"text": "done"}]))})).id();
    let turn = gate.arrival();
    let pending = server.run(json!({"session_id": id}));
    assert!(!pending.is_error);
    assert_has(&pending, json!({"status": "running", "activity": ["$ ls"], "exit_code": null}));
    assert_says(&pending["next"], "wait_sessions");
    let several = server.call("wait_sessions", json!({"session_ids": [id]}));
    assert_eq!(several["sessions"], json!([{"session_id": id, "status": "running", "activity": ["$ ls"]}]));
    turn.release();
    assert_has(
        &server.run(json!({"session_id": id, "wait_ms": 100_000})),
        json!({"status": "success", "result": "done"}),
    );
}

#[test]
fn a_cancel_after_the_default_wait_or_of_a_mere_wait_only_ends_the_wait() {
    for (default_wait, is_starter) in [("0", true), ("100000", false)] {
        let (sandbox, gate) = (Sandbox::new().with("UNDERSTUDY_WAIT_MS", default_wait), Gate::new());
        let mut server = sandbox.server();
        let prompt = script(json!([{"shell": "ls"}, gate.step(), {"text": "done"}]));
        let mut call =
            server.begin("run_agent", json!({"session_id": "a", "prompt": prompt, "wait_ms": 100_000}));
        let turn = gate.arrival();
        if !is_starter {
            call = server.begin("wait_sessions", json!({"session_ids": ["a"]}));
        }
        server.receive(|message| message["params"]["progressToken"] == call);
        server.cancel(call);
        assert_has(&server.run(json!({"session_id": "a", "wait_ms": 0})), json!({"status": "running"}));
        turn.release();
        assert_has(&server.run(json!({"session_id": "a", "wait_ms": 100_000})), json!({"status": "success"}));
    }
}

#[test]
fn each_mode_of_waiting_ends_when_it_should() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    server.run(json!({"session_id": "good", "prompt": "hi"}));
    server.run(json!({"session_id": "bad", "prompt": script(json!([{"exit": 1}]))}));
    server.run(json!({"session_id": "slow", "prompt": held_at(&gate), "wait_ms": 0}));
    let _slow = gate.arrival();
    for (until, other) in [("any", "bad"), ("first_success", "good"), ("first_failure", "bad")] {
        let reply = server.call(
            "wait_sessions",
            json!({"session_ids": ["slow", other], "until": until, "wait_ms": 600_000}),
        );
        assert!(!reply.is_error);
        assert_has(
            &reply,
            json!({"pending": ["slow"], "sessions": [{"status": "running"}, {"session_id": other}]}),
        );
    }
    // Running out of time stops nothing; meeting the condition does.
    for (until, other) in [("all", "good"), ("first_success", "bad"), ("first_failure", "good")] {
        let arguments =
            json!({"session_ids": ["slow", other], "until": until, "stop_rest": true, "wait_ms": 50});
        assert_has(&server.call("wait_sessions", arguments), json!({"pending": ["slow"]}));
    }
    let reply = server.call(
        "wait_sessions",
        json!({"session_ids": ["slow", "good"], "until": "first_success", "stop_rest": true}),
    );
    assert_has(&reply, json!({"pending": [], "sessions": [{"reason": "cancelled"}, {"result": "pong"}]}));
}

#[test]
fn a_long_answer_is_paged_whole_on_character_boundaries() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let piece = "é\"語\n😀\u{1}";
    let first = server.run(json!({"prompt": script(json!([{"text": piece, "repeat": 20_000}]))}));
    let (mut whole, mut offset) = (first.text("result").to_owned(), first["next_offset"].clone());
    while !offset.is_null() {
        let page = server.call("inspect_session", json!({"session_id": first.id(), "offset": offset}));
        whole += page.text("result");
        offset = page["next_offset"].clone();
    }
    assert!(whole == piece.repeat(20_000));
    let inside = server.call("inspect_session", json!({"session_id": first.id(), "offset": 1}));
    assert!(inside.text("result").starts_with('é'));
}

#[test]
fn a_host_that_stops_reading_holds_up_no_turn() {
    use std::io::Write;
    use std::process::Stdio;
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox
        .understudy(&[])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let step = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "Grep", "input": {"pattern": "x".repeat(150)}}]}});
    let prompt = script(json!([{"raw": step, "times": 5000}, gate.step(), {"text": "done"}]));
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "deaf", "version": "1"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "run_agent", "arguments": {"session_id": "a", "prompt": prompt}, "_meta": {"progressToken": 1}}}),
    ] {
        writeln!(server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
    gate.arrival().release();
    assert_eq!(sandbox.cli(&["show", "a", "--wait"]).stdout, "done\n");
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}

#[test]
fn stop_rest_also_stops_the_turn_that_a_queued_one_waits_behind() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    server.run(json!({"session_id": "good", "prompt": "hi"}));
    (0..2).for_each(|_| {
        drop(server.run(json!({"session_id": "slow", "prompt": held_at(&gate), "wait_ms": 0})))
    });
    let running = gate.arrival();
    server.call("wait_sessions", json!({"session_ids": ["slow", "good"], "until": "any", "stop_rest": true}));
    assert!(!running.is_alive() && gate.is_empty());
}

#[test]
fn a_slip_in_the_config_keeps_no_turn_from_being_read_or_stopped() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let [(finishing, first), (cancelled, second)] =
        [(); 2].map(|()| (server.begin("run_agent", json!({"prompt": held_at(&gate)})), gate.arrival()));
    sandbox.write_home(".understudy/config.toml", "half typed");
    first.release();
    assert_has(&server.finish(finishing), json!({"status": "success", "result": "done"}));
    server.cancel(cancelled);
    second.assert_dies();
}

#[test]
fn nothing_that_a_backend_names_can_swell_a_reply() {
    let init = json!({"type": "system", "subtype": "init", "session_id": "s".repeat(30_000), "model": "m".repeat(30_000)});
    let refusals = (0..100).map(|n| json!({"shell": format!("git push {n} {}", "x".repeat(300))}));
    let steps: Value = refusals.chain([json!({"raw": init}), json!({"text": "ok"})]).collect();
    let reply = Sandbox::new().server().run(json!({"prompt": script(steps)}));
    assert_has(&reply, json!({"result": "ok", "reason": "denied"}));
    assert_says(&reply["notes"], "of 100.");
}
