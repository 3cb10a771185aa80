//! A result tells the truth about its run.

use crate::support::*;

fn run(steps: Value) -> Reply {
    Sandbox::new().server().run(json!({"prompt": script(steps)}))
}

#[test]
fn a_finished_turn_reports_its_final_message_and_what_it_did() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let steps = json!([{"text": "Let me look."}, {"shell": "git log -1"}, {"write": "new.txt", "content": "a\nb\n"}, {"text": "Done."}]);
    let reply = server.run(json!({"agent": "implementer", "prompt": script(steps), "label": "first"}));
    assert!(!reply.is_error && reply["execution_time"].is_u64());
    assert_has(
        &reply,
        json!({
            "status": "success", "reason": null, "error": null, "result": "Done.", "agent": "implementer", "turn": 1,
            "label": "first", "backend": "claude", "model": "claude-fake", "exit_code": 0, "denied": null, "notes": null,
            "usage": {"input_tokens": 11, "output_tokens": 7, "cost_usd": 0.01, "billing": "api_key"},
            "changes": [{"path": "new.txt", "change": "added", "added": 2, "removed": 0}],
        }),
    );
}

#[test]
fn a_refused_command_makes_the_turn_partial_and_is_named() {
    let reply = run(json!([{"shell": "git status && git push"}, {"text": "Could not push."}]));
    assert!(!reply.is_error);
    assert_has(
        &reply,
        json!({"status": "partial", "reason": "denied", "denied": ["git status && git push"], "exit_code": 0}),
    );
    assert_says(&reply["next"], "understudy allow 'git push'");
}

#[test]
fn a_clean_exit_with_no_answer_is_an_error_with_the_stderr() {
    let reply = run(json!([{"stderr": "a plugin broke"}, {"exit": 0}]));
    assert!(reply.is_error);
    assert_has(
        &reply,
        json!({"status": "error", "reason": "empty", "exit_code": 1, "result": "There is no answer. See `error`."}),
    );
    assert_says(&reply["error"], "a plugin broke");
}

#[test]
fn narration_before_a_tool_call_is_not_an_answer() {
    let reply = run(json!([{"text": "Let me look."}, {"shell": "ls"}]));
    assert_has(&reply, json!({"status": "error", "reason": "empty", "result": "Let me look."}));
}

#[test]
fn a_crash_keeps_the_text_so_far_and_the_exit_code() {
    let reply = run(json!([{"text": "Half way."}, {"stderr": "out of memory"}, {"exit": 7}]));
    assert_has(&reply, json!({"status": "error", "reason": "failed", "result": "Half way.", "exit_code": 7}));
    assert_says(&reply["error"], "out of memory");
}

#[test]
fn a_failed_request_is_an_error_with_its_remedy_whatever_its_subtype() {
    for (status, reason, remedy) in [
        (401, "signed_out", "claude auth login"),
        (429, "quota", "fallback"),
        (503, "unreachable", "network"),
    ] {
        let sandbox = Sandbox::new().with_config("retry_secs = 0");
        let reply = sandbox.server().run(json!({"prompt": script(json!([{"fail": status}]))}));
        assert_says(&reply["next"], "To continue");
        assert_has(&reply, json!({"status": "error", "reason": reason}));
        assert_says(&reply["error"], remedy);
    }
}

#[test]
fn a_retry_that_would_wait_long_ends_the_turn_and_says_when_to_come_back() {
    let gate = Gate::new();
    let retry = json!({"type": "system", "subtype": "api_retry", "retry_delay_ms": 900_000, "error_status": 429, "error": "rate_limit"});
    let reply = run(json!([{"raw": retry}, gate.step()]));
    assert_has(&reply, json!({"status": "error", "reason": "quota"}));
    assert_says(&reply["error"], reply.text("retry_at"));
}

#[test]
fn a_retry_that_succeeds_is_no_failure() {
    let retry = json!({"type": "system", "subtype": "api_retry", "retry_delay_ms": 500, "error_status": 500, "error": "server_error"});
    assert_has(&run(json!([{"raw": retry}, {"text": "ok"}])), json!({"status": "success", "result": "ok"}));
}

#[test]
fn a_limit_on_steps_is_partial() {
    let limit = json!({"subtype": "error_max_turns", "is_error": true, "errors": ["Reached maximum number of turns"]});
    assert_has(
        &run(json!([{"text": "So far."}, {"result": limit}])),
        json!({"status": "partial", "reason": "limit", "result": "So far."}),
    );
}

#[test]
fn log_lines_unknown_events_and_broken_bytes_are_skipped() {
    let noise = [
        json!("plain words"),
        json!({"level": "info"}),
        json!({"type": "new_kind"}),
        json!([1]),
        json!({"hex": "fffe7b"}),
    ];
    let steps: Vec<_> =
        noise.into_iter().map(|raw| json!({"raw": raw})).chain([json!({"text": "ok"})]).collect();
    assert_has(&run(json!(steps)), json!({"status": "success", "result": "ok"}));
}

#[test]
fn a_turn_ends_with_its_cli_although_a_child_still_holds_the_pipe() {
    let (sandbox, child_gate, cli_gate) = (Sandbox::new(), Gate::new(), Gate::new());
    let mut server = sandbox.server();
    let steps = json!([{"hold_pipe": child_gate.port}, cli_gate.step(), {"exit": 3}]);
    let call = server.begin("run_agent", json!({"prompt": script(steps)}));
    // The child is never let go, so only a turn that does not wait for it can end.
    let child = child_gate.arrival();
    cli_gate.arrival().release();
    assert_has(&server.finish(call), json!({"reason": "failed", "exit_code": 3}));
    child.assert_dies();
}

#[test]
fn a_cli_that_writes_before_it_reads_still_gets_a_large_prompt() {
    let flood = script(json!([{"raw": {"type": "noise"}, "times": 50_000}]));
    let sandbox = Sandbox::new().with("FAKE_AT_START", flood);
    let prompt = "語".repeat(500_000);
    assert_has(&sandbox.server().run(json!({"prompt": prompt})), json!({"result": "pong"}));
    assert_eq!(sandbox.fake_log().last().unwrap()["prompt"], prompt);
}

#[test]
fn silence_is_a_stall_but_a_running_command_is_not() {
    let (sandbox, gate) =
        (Sandbox::new().with("AGENT_PERMISSION", "yolo").with_config("stall_timeout_secs = 1"), Gate::new());
    let mut server = sandbox.server();
    let busy = server
        .begin("run_agent", json!({"prompt": script(json!([{"shell": gate.command()}, {"text": "ok"}]))}));
    let command = gate.arrival();
    // This one starts later and stalls, so by then the command has been silent for longer.
    assert_has(
        &server.run(json!({"prompt": script(json!([gate.step()]))})),
        json!({"status": "error", "reason": "stalled"}),
    );
    command.release();
    assert_has(&server.finish(busy), json!({"status": "success"}));
}

#[cfg(unix)]
#[test]
fn a_backend_that_never_becomes_ready_is_named_with_its_version_and_makes_way_for_a_fallback() {
    let sandbox = Sandbox::new().with_fake("gemini").with_config("start_timeout_secs = 2\nstandby = false");
    sandbox.install_script(
        "claude",
        "[ \"$1\" = --version ] && exec echo 9.8.7; echo 'Accept the terms?' >&2; cat >/dev/null",
    );
    let mut server = sandbox.server();
    let reply = server.run(json!({"prompt": "hi"}));
    assert_has(&reply, json!({"reason": "stalled"}));
    assert_says(
        &reply["error"],
        "claude 9.8.7 did not become ready within 2 s. It printed: Accept the terms?",
    );
    assert_has(
        &server.run(json!({"prompt": "hi", "fallback": ["gemini"]})),
        json!({"status": "success", "backend": "gemini"}),
    );
}

#[cfg(unix)]
#[test]
fn cursor_has_the_same_time_to_start() {
    let sandbox = Sandbox::new().with_config("start_timeout_secs = 2");
    sandbox.install_script("cursor-agent", "[ \"$1\" = --version ] && exec echo 9.8.7; exec sleep 500");
    let reply = sandbox.server().run(json!({"prompt": "hi", "backend": "cursor"}));
    assert_has(&reply, json!({"reason": "stalled"}));
    assert_says(&reply["error"], "cursor 9.8.7 did not become ready within 2 s");
}
