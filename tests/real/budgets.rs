//! Budgets, on what each CLI really reports.

use crate::rig::*;
use crate::support::model::{Request, play};
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, qwen, openai]: a_turn_stops_at_its_budget_and_goes_on_with_more);
conformance!([claude, gemini, codex, opencode, grok, qwen, openai]:
    calls_that_come_to_nothing_do_not_get_past_a_budget,
    the_answer_whose_request_passes_the_budget_is_kept,
);
conformance!([copilot, plain_claude]: a_budget_that_cannot_be_held_is_refused_before_any_request);

/// Each request of the scripted model uses 18 tokens.
fn a_turn_stops_at_its_budget_and_goes_on_with_more(rig: Rig) {
    let mut server = rig.server();
    let steps = ["a", "b", "c", "d", "e", "f"].map(|name| shell(format!("touch {name}")));
    let reply = server.run(json!({"prompt": doing(steps.clone()), "budget_tokens": 40, "budget_usd": 5}));
    assert_has(&reply, json!({"status": "error", "reason": "budget"}));
    assert!(rig.has("a") && rig.has("b") && !rig.has("d"), "{reply:?}");
    assert!(reply["usage"]["cost_usd"].as_f64() > Some(0.0), "{reply:?}");
    // The third passes the budget.
    assert_eq!(rig.request_count(), 3);

    let more = server
        .run(json!({"session_id": reply.id(), "prompt": doing([shell("touch z")]), "budget_tokens": 1000}));
    assert_has(&more, json!({"status": "success", "usage": {"input_tokens": 22, "output_tokens": 14}}));
    assert_eq!(more["usage"]["estimated"] == true, rig.cli != Claude, "{more:?}");

    // A conversation that is resumed in a new process is held to its budget as closely.
    rig.quit(server);
    let before = rig.request_count();
    let resumed =
        rig.server().run(json!({"session_id": reply.id(), "prompt": doing(steps), "budget_tokens": 20}));
    assert_has(&resumed, json!({"reason": "budget"}));
    assert_eq!(rig.request_count() - before, 2);
}

fn the_answer_whose_request_passes_the_budget_is_kept(rig: Rig) {
    let reply = rig.server().run(json!({"prompt": doing([shell("ls")]), "budget_tokens": 25}));
    assert_has(&reply, json!({"status": "success", "result": "done"}));
}

#[test]
fn claudes_call_that_hands_in_its_answer_is_not_stopped_for_the_budget() {
    let answer = json!({"tool": "StructuredOutput", "input": {"n": 3}});
    let schema = json!({"type": "object", "required": ["n"]});
    let task = json!({"prompt": doing([answer]), "output_schema": schema, "budget_tokens": 10});
    assert_has(&Rig::new(Claude).server().run(task), json!({"status": "success", "output": {"n": 3}}));
}

#[test]
fn claude_is_not_asked_to_correct_its_answer_once_the_budget_is_spent() {
    let rig = Rig::new(Claude);
    let misfit = json!({"tool": "StructuredOutput", "input": {"m": 3}});
    let schema = json!({"type": "object", "required": ["n"]});
    let task = json!({"prompt": doing([misfit]), "output_schema": schema, "budget_tokens": 10});
    assert_has(&rig.server().run(task), json!({"status": "error", "reason": "budget"}));
    assert_eq!(rig.request_count(), 1);
}

#[test]
fn a_reply_that_breaks_off_counts_against_geminis_budget() {
    let model = Model::answering(|request: &Request| {
        let mut response = play(request);
        response.body = response.body.replace("finishReason", "lost");
        response
    });
    let rig = Rig::on(Gemini, model);
    let reply = rig.server().run(json!({"prompt": "ping", "budget_tokens": 10}));
    assert_has(&reply, json!({"reason": "budget", "usage": {"input_tokens": 11, "output_tokens": 7}}));
    assert_eq!(rig.request_count(), 1);
}

fn calls_that_come_to_nothing_do_not_get_past_a_budget(rig: Rig) {
    let mut server = rig.server();
    let id = server.run(json!({"prompt": doing([])})).id();
    rig.quit(server);
    let mut server = rig.server();
    let unknown: [_; 12] = std::array::from_fn(|n| json!({"tool": format!("tool_{n}"), "input": {}}));
    let withheld: [_; 12] = std::array::from_fn(|n| rig.edit(&format!("file_{n}")));
    for (steps, session_id) in [(&unknown, None), (&withheld, None), (&unknown, Some(id))] {
        let before = rig.request_count();
        let reply = server.run(json!({
            "prompt": doing(steps.clone()), "session_id": session_id, "permission": "read-only", "budget_tokens": 10,
        }));
        assert_has(&reply, json!({"status": "error", "reason": "budget"}));
        // grok rejects such a call without asking us, so its next request races our stop.
        assert!(rig.request_count() - before == 1 || rig.cli == Grok, "{}", steps[0]);
    }
}

fn a_budget_that_cannot_be_held_is_refused_before_any_request(rig: Rig) {
    let reply = rig.server().run(json!({"prompt": "ping", "budget_tokens": 1000}));
    assert_says(&reply["error"], "cannot be held");
    assert!(rig.model.requests().is_empty());
}

#[test]
fn what_codex_says_is_left_of_its_quota_is_listed() {
    let model = Model::answering(|request: &Request| {
        let mut response = play(request);
        let limits = ["used-percent: 62", "window-minutes: 300", "reset-at: 4102444800"];
        response.headers.extend(limits.map(|header| format!("x-codex-primary-{header}")));
        response
    });
    let rig = Rig::on(Codex, model);
    let mut server = rig.server();
    server.run(json!({"prompt": "ping"}));
    let left = "38% of 5h left until 2100-01-01T00:00:00Z";
    assert_holds(&server.call("list_agents", json!({}))["backends"].to_string(), left);
    assert_holds(&rig.cli(&["doctor"]).stdout, left);
}

#[test]
fn once_codex_has_used_up_its_quota_no_step_starts_unless_the_account_has_credits() {
    for (has_credits, requests) in [(false, 1), (true, 3)] {
        let model = Model::answering(move |request: &Request| {
            let mut response = play(request);
            let limits = ["used-percent: 100", "window-minutes: 300", "reset-at: 4102444800"];
            response.headers.extend(limits.map(|header| format!("x-codex-primary-{header}")));
            response.headers.push(format!("x-codex-credits-has-credits: {has_credits}"));
            response.headers.push("x-codex-credits-unlimited: false".to_owned());
            response
        });
        let rig = Rig::on(Codex, model);
        let mut server = rig.server();
        let script = "export const meta = {name: 'three', description: 'Three steps'}
            for (const n of [1, 2, 3]) await agent('ping ' + n); return 'done'";
        let reply = server.call("run_workflow", json!({"script": script, "wait_ms": 110_000}));
        assert_eq!(rig.model.requests().len(), requests, "{reply:?}");
        assert_eq!(reply["reason"] == "quota", !has_credits, "{reply:?}");
        // The user may have bought more since.
        assert_has(&server.run(json!({"prompt": "ping"})), json!({"status": "success"}));
    }
}
