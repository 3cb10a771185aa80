//! `fallback`, and the memory of a spent quota.

use crate::*;

fn both() -> Sandbox {
    Sandbox::new().with_fake("gemini")
}

fn prompts_to(sandbox: &Sandbox, name: &str) -> usize {
    logged(sandbox, "prompt").iter().filter(|entry| entry["to"] == name).count()
}

#[test]
fn an_unavailable_backend_hands_over_and_the_result_says_who_ran_and_why() {
    for (status, reason) in [(401, "signed_out"), (429, "quota"), (503, "unreachable")] {
        let sandbox = both();
        let mut server = sandbox.server();
        let prompt = script(json!([{"only": "claude", "fail": status}, {"only": "gemini", "text": "ok"}]));
        let reply =
            server.run(json!({"prompt": prompt, "backend": "codex", "fallback": ["claude:opus", "gemini"]}));
        assert_has(&reply, json!({"status": "success", "backend": "gemini", "result": "ok", "model": null}));
        assert_says(&reply["notes"], "from codex to claude: not_installed");
        assert_says(&reply["notes"], &format!("from claude to gemini: {reason}"));
        assert_has(
            &server.run(json!({"session_id": reply.id(), "prompt": "hi"})),
            json!({"backend": "gemini", "notes": null}),
        );
    }
}

#[test]
fn nothing_falls_back_unasked_after_a_change_or_for_another_reason() {
    let sandbox = both().with_config("retry_secs = 0");
    let mut server = sandbox.server();
    for (steps, fallback, reason) in [
        (json!([{"fail": 401}]), json!([]), "signed_out"),
        (json!([{"write": "a"}, {"fail": 503}]), json!(["gemini"]), "unreachable"),
        (json!([{"exit": 2}]), json!(["gemini"]), "failed"),
    ] {
        assert_has(
            &server.run(json!({"prompt": script(steps), "fallback": fallback})),
            json!({"reason": reason, "backend": "claude"}),
        );
    }
    assert_eq!(prompts_to(&sandbox, "gemini"), 0);
}

#[test]
fn after_a_failed_check_the_next_backend_gets_the_task_and_the_output() {
    let sandbox = both();
    let prompt = script(json!([{"write": "tried"}, {"only": "gemini", "write": "wanted"}, {"text": "ok"}]));
    let reply = sandbox.server().run(json!({"prompt": prompt, "check": "ls wanted", "fallback": ["gemini"]}));
    assert_has(
        &reply,
        json!({"status": "success", "backend": "gemini", "check": {"passed": true}, "changes": [{"path": "tried"}, {"path": "wanted"}]}),
    );
    assert_says(&reply["notes"], "check_failed");
    assert_says(&last_prompt(&sandbox), "No such file");
}

#[test]
fn the_next_backend_gets_the_output_of_the_check_as_it_was_less_known_secrets() {
    let sandbox = both().with("ANTHROPIC_API_KEY", "a-key-of-some-length");
    sandbox.write("expected.txt", "postgres://app:hunter2@db/x a-key-of-some-length\n");
    let task = json!({"prompt": "hi", "check": "cat expected.txt; false", "fallback": ["gemini"]});
    let reply = sandbox.server().run(task);
    assert_has(&reply, json!({"reason": "check_failed", "backend": "gemini"}));
    assert!(!reply["check"].to_string().contains("hunter2"));
    let prompt = last_prompt(&sandbox);
    assert_says(&prompt, "postgres://app:hunter2@db/x");
    assert!(!prompt.to_string().contains("a-key-of-some-length"));
}

#[test]
fn an_answer_is_not_lost_to_a_fallback_that_cannot_run() {
    let reply =
        Sandbox::new().server().run(json!({"prompt": "hi", "check": "ls wanted", "fallback": ["gemini"]}));
    assert_has(
        &reply,
        json!({"status": "partial", "reason": "check_failed", "backend": "claude", "result": "pong", "check": {"passed": false}}),
    );
    assert_says(&reply["notes"], "gemini is not installed");
}

#[test]
fn a_queue_hits_a_spent_quota_once() {
    let sandbox = both();
    let prompt =
        script(json!([{"only": "claude", "fail": 429}, {"only": "gemini", "text": "ok", "repeat": 1000}]));
    let batch = json!({"tasks": vec![json!({}); 40], "prompt": prompt, "fallback": ["gemini"], "max_parallel": 1, "wait_ms": 110_000});
    let reply = sandbox.server().call("run_agents", batch);
    assert_has(&reply, json!({"totals": {"success": 40}}));
    assert_says(&reply["notes"], "40 sessions: Fell back from claude to gemini: quota");
    assert_eq!(prompts_to(&sandbox, "claude"), 1);
    // The refusal named no time, so a request with nowhere else to go finds out for itself.
    assert_has(
        &sandbox.server().run(json!({"prompt": "hi"})),
        json!({"status": "success", "backend": "claude"}),
    );
}

#[test]
fn turns_that_were_waiting_when_the_quota_ran_out_do_not_start_and_keep_their_tasks() {
    let dated = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 4_102_444_800_u64}});
    for spend in [vec![json!({"raw": dated}), json!({"fail": 429})], vec![json!({"fail": 402})]] {
        let (sandbox, gate) = (both(), Gate::new());
        let mut server = sandbox.server();
        let first = json!({"prompt": script([gate.step()].into_iter().chain(spend).collect())});
        let tasks = [
            first,
            json!({"session_id": "b", "prompt": "Count the herons."}),
            json!({"session_id": "c", "prompt": "hi", "fallback": ["gemini"]}),
        ];
        server.call("run_agents", json!({"tasks": tasks, "max_parallel": 1, "wait_ms": 0}));
        gate.arrival().release();
        assert_has(
            &server.run(json!({"session_id": "c"})),
            json!({"status": "success", "backend": "gemini"}),
        );
        let untried = server.run(json!({"session_id": "b"}));
        assert_has(&untried, json!({"status": "error", "reason": "quota"}));
        assert_says(&untried["error"], "Not started");
        assert_eq!(prompts_to(&sandbox, "claude"), 1);

        assert_has(&server.run(json!({"session_id": "b", "prompt": "Go on."})), json!({"status": "success"}));
        assert_says(&last_prompt(&sandbox), "Count the herons.");
    }
}

#[test]
fn a_dated_quota_is_skipped_for_its_own_account_only_and_never_by_a_turn_with_nowhere_else_to_go() {
    let sandbox = both();
    let limit = json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 4_102_444_800_u64}});
    let spend = json!({"prompt": script(json!([{"raw": limit}, {"fail": 429}]))});
    let with_fallback = json!({"prompt": "hi", "fallback": ["gemini"]});
    assert_has(
        &sandbox.server().run(spend.clone()),
        json!({"reason": "quota", "retry_at": "2100-01-01T00:00:00Z"}),
    );
    assert_has(&sandbox.server().run(with_fallback.clone()), json!({"backend": "gemini"}));
    assert_eq!(prompts_to(&sandbox, "claude"), 1);
    // The user has bought more.
    assert_has(&sandbox.server().run(json!({"prompt": "hi"})), json!({"status": "success"}));
    assert_has(&sandbox.server().run(with_fallback.clone()), json!({"backend": "claude"}));

    sandbox.server().run(spend);
    assert_has(
        &sandbox.with("ANTHROPIC_API_KEY", "another").server().run(with_fallback),
        json!({"backend": "claude"}),
    );
}

#[test]
fn a_follow_up_resumes_the_backend_that_answered_and_not_the_one_that_ran_last() {
    let sandbox = both();
    let mut server = sandbox.server();
    let prompt = script(json!([{"only": "claude", "text": "Mine."}]));
    let first = server.run(json!({"prompt": prompt, "check": "ls wanted", "fallback": ["gemini"]}));
    assert_has(&first, json!({"backend": "claude", "model": "claude-fake"}));
    let next = server.run(json!({"session_id": first.id(), "prompt": "hi", "fallback": []}));
    assert_has(&next, json!({"backend_session_id": first["backend_session_id"], "notes": null}));
}

#[test]
fn nor_to_one_that_runs_and_gives_no_answer() {
    let prompt = script(json!([{"only": "claude", "text": "Mine."}]));
    let reply = both().server().run(json!({"prompt": prompt, "check": "ls wanted", "fallback": ["gemini"]}));
    assert_has(&reply, json!({"reason": "check_failed", "backend": "claude", "result": "Mine."}));
}

#[test]
fn what_someone_else_writes_meanwhile_keeps_no_fallback_from_running() {
    let (sandbox, gate) = (both(), Gate::new());
    let mut server = sandbox.server();
    let prompt = script(
        json!([{"only": "claude", "gate": gate.port}, {"only": "claude", "fail": 429}, {"only": "gemini", "text": "ok"}]),
    );
    let call = server.begin("run_agent", json!({"prompt": prompt, "fallback": ["gemini"]}));
    let turn = gate.arrival();
    sandbox.write("typed.txt", "a person's");
    turn.release();
    assert_has(&server.finish(call), json!({"status": "success", "backend": "gemini"}));
}
