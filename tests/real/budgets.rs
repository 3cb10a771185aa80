//! Budgets, on what each CLI really reports.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use crate::rig::*;
use crate::settings::set;
use crate::support::model::{Request, Response, play, play_step};
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, qwen, openai]: a_turn_stops_at_its_budget_and_goes_on_with_more);
conformance!([codex, grok]:
    a_follow_up_that_brings_a_budget_is_held_to_it,
    a_resumed_turn_that_is_stopped_in_a_command_counts_its_request,
);
conformance!([claude, gemini, codex, opencode, grok, qwen, openai]:
    a_budget_holds_at_yolo_too,
    no_request_follows_a_command_during_which_another_task_spent_the_budget,
    calls_that_come_to_nothing_do_not_get_past_a_budget,
    the_answer_whose_request_passes_the_budget_is_kept,
);
conformance!([claude, gemini, codex, opencode, grok, qwen, openai]: a_reply_that_is_cut_or_empty_is_counted_too);
conformance!([claude, gemini]: the_requests_that_shorten_a_conversation_are_counted_and_held);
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
fn claude_does_not_ask_again_of_its_own_accord_once_the_budget_is_spent() {
    for spoilt in [json!({"text": ""}), json!({"text": "The first half", "cut": true})] {
        for (budget_tokens, reason) in [(10, json!("budget")), (1000, Value::Null)] {
            let (spoilt, has_tried) = (spoilt.clone(), AtomicBool::new(false));
            let respond = move |request: &Request| {
                if has_tried.swap(true, SeqCst) { play(request) } else { play_step(&spoilt, request) }
            };
            let rig = Rig::on(Claude, Model::answering(respond));
            let reply = rig
                .server()
                .run(json!({"prompt": "ping", "budget_tokens": budget_tokens, "permission": "read-only"}));
            assert_has(&reply, json!({"reason": reason, "denied": null}));
            assert_eq!(rig.request_count(), if reason.is_null() { 2 } else { 1 });
            assert!(!rig.has_seen("understudy-budget"), "{}", rig.request());
        }
    }
}

#[test]
fn claude_with_arguments_of_the_users_is_held_too() {
    let rig = Rig::new(Claude);
    rig.configure("[backends.claude]\nargs = [\"--no-chrome\"]");
    let reply = rig.server().run(json!({"prompt": script(json!([{"text": ""}])), "budget_tokens": 10}));
    assert_has(&reply, json!({"reason": "budget"}));
    assert_eq!(rig.request_count(), 1);
}

#[test]
fn a_claude_that_may_load_no_plugin_still_runs_with_a_budget() {
    let rig = Rig::new(Claude);
    let refusing = r#"case "$*" in *--plugin-dir*) echo '--plugin-dir is disabled by managed settings' >&2; exit 1;; esac"#;
    let script = rig.root.join("managed-claude");
    std::fs::write(&script, format!("#!/bin/sh\n{refusing}\nexec claude \"$@\"\n")).unwrap();
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    rig.configure(&format!("[backends.claude]\ncommand = {script:?}"));
    let reply = rig.server().run(json!({"prompt": "ping", "budget_tokens": 1000}));
    assert_has(&reply, json!({"status": "success", "result": "pong"}));
    assert_says(&reply["notes"], "forbid our plugin");
}

#[test]
fn claude_is_held_to_a_budget_beside_an_agents_mcp_server_and_for_a_batchs_later_tasks() {
    let rig = Rig::new(Claude);
    rig.configure(&format!(
        "max_parallel = 1\n[mcp_servers.notes]\ncommand = {:?}\nargs = {}",
        rig.bin.join("node"),
        rig.mcp_server("notes")
    ));
    rig.agent("noter", "mcp_servers: [notes]", "You take notes.");
    let mut server = rig.server();
    let empty = script(json!([{"text": ""}]));
    assert_has(
        &server.run(json!({"agent": "noter", "prompt": empty, "budget_tokens": 10})),
        json!({"reason": "budget"}),
    );
    assert_eq!(rig.request_count(), 1);
    let tasks = json!([{"prompt": "ping"}, {"prompt": empty}]);
    let reply = server.call("run_agents", json!({"tasks": tasks, "budget_tokens": 30}));
    assert_has(&reply, json!({"totals": {"success": 1, "error": 1}}));
    assert_eq!(rig.request_count(), 3);
}

/// Each request of the scripted model uses 18 tokens.
fn a_budget_holds_at_yolo_too(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    let prompt = doing([shell("touch ../a"), shell("touch b"), shell("touch c")]);
    assert_has(
        &rig.server().run(json!({"prompt": prompt, "budget_tokens": 25})),
        json!({"reason": "budget"}),
    );
    assert_eq!((rig.request_count(), rig.has("../a"), rig.has("c")), (2, true, false));
}

fn a_reply_that_is_cut_or_empty_is_counted_too(rig: Rig) {
    for spoilt in [json!({"text": "The first half", "cut": true}), json!({"text": ""})] {
        let respond = move |request: &Request| {
            if is_agents_request(&request.body) { play_step(&spoilt, request) } else { play(request) }
        };
        let rig = Rig::on(rig.cli, Model::answering(respond));
        let reply = rig.server().run(json!({"prompt": "ping", "budget_tokens": 10}));
        assert_has(&reply, json!({"usage": {"input_tokens": 11, "output_tokens": 7}}));
        assert_ne!(reply["status"], "success");
        assert_eq!(rig.request_count(), 1, "{reply:?}");
    }
}

fn the_requests_that_shorten_a_conversation_are_counted_and_held(rig: Rig) {
    const SUMMARY: &str = "<summary>Short.</summary><state_snapshot>Short.</state_snapshot>";
    static INPUT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(tokens|TokenCount)":11\b"#).unwrap());
    let is_first = Arc::new(AtomicBool::new(true));
    let fills_context = is_first.clone();
    let respond = move |request: &Request| {
        let body = &request.body;
        let last = body["messages"].as_array().or(body["contents"].as_array()).unwrap().last().unwrap();
        let asks_for_summary =
            ["<summary>", "<state_snapshot>"].iter().any(|tag| last.to_string().contains(tag));
        let (step, input) = match (fills_context.swap(false, SeqCst), asks_for_summary) {
            (true, _) => ("The context is full.", 990_000),
            // gemini has its model go over the first summary, so that request is longer.
            (_, true) if body.to_string().contains("Short.") => (SUMMARY, 151_000),
            (_, true) => (SUMMARY, 150_000),
            (_, false) => ("The answer.", 11),
        };
        let response = play_step(&json!({"text": step}), request);
        Response {
            body: INPUT.replace_all(&response.body, format!(r#"$1":{input}"#)).into_owned(),
            ..response
        }
    };
    let rig = Rig::on(rig.cli, Model::answering(respond));
    let mut server = rig.server();
    let id = server.run(json!({"prompt": "ping", "budget_tokens": 1000})).id();
    let reply = server.run(json!({"session_id": id, "prompt": "ping"}));
    assert_has(&reply, json!({"reason": "budget", "usage": {"input_tokens": 150_000}}));
    assert_eq!(rig.model.requests().len(), 2);

    // With no budget it goes on to its answer, and each request is counted once.
    is_first.store(true, SeqCst);
    let id = server.run(json!({"prompt": "ping"})).id();
    let input_tokens = if rig.cli == Gemini { 301_011 } else { 150_011 };
    assert_has(
        &server.run(json!({"session_id": id, "prompt": "ping"})),
        json!({"status": "success", "result": "The answer.", "usage": {"input_tokens": input_tokens}}),
    );
}

#[test]
fn the_users_own_price_outranks_claudes_figure() {
    let rig = Rig::new(Claude);
    rig.configure("[prices.my-model]\ninput = 1000\noutput = 1000");
    let reply = rig.server().run(json!({"prompt": "ping", "model": "my-model"}));
    assert_has(&reply["usage"], json!({"cost_usd": 0.018, "estimated": true}));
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
        assert_eq!(rig.request_count() - before, 1, "{}", steps[0]);
    }
}

/// The budget allows two requests, and the third passes it. Each is counted once, though the log tells of it first.
fn assert_stops_after_three_calls_to_nothing(rig: &Rig) {
    let unknown: [_; 12] = std::array::from_fn(|n| json!({"tool": format!("tool_{n}"), "input": {}}));
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": doing(unknown), "budget_tokens": 40}));
    assert_has(&reply, json!({"reason": "budget", "usage": {"input_tokens": 33, "output_tokens": 21}}));
    assert_eq!(rig.request_count(), 3);
    let more = server.run(json!({"session_id": reply.id(), "prompt": doing([]), "budget_tokens": 40}));
    assert_has(&more, json!({"status": "success", "usage": {"input_tokens": 11, "output_tokens": 7}}));
    assert_holds(&rig.told(), "tool_1");
}

#[test]
fn grok_is_held_to_its_budget_on_each_api() {
    for api in ["chat_completions", "responses", "messages"] {
        let rig = Rig::new(Grok);
        set(&rig.user_file(), json!({"model": {"grok-4.6": {"api_backend": api}}}));
        assert_stops_after_three_calls_to_nothing(&rig);
    }
}

#[test]
fn codex_is_held_to_its_budget_over_a_websocket_and_with_either_form_of_log() {
    for format in ["text", "json"] {
        let rig = Rig::new(Codex).with("LOG_FORMAT", format);
        let address = format!("{}/v1", rig.model.over_websocket());
        let provider = json!({"name": "socket", "base_url": address, "supports_websockets": true});
        set(&rig.user_file(), json!({"model_provider": "socket", "model_providers": {"socket": provider}}));
        assert_stops_after_three_calls_to_nothing(&rig);
        // Only the log tells what a cut reply has used.
        let cut = script(json!([{"text": "SSE event: the first half", "cut": true}]));
        let reply = rig.server().run(json!({"prompt": cut, "budget_tokens": 10}));
        assert_has(&reply, json!({"usage": {"input_tokens": 11, "output_tokens": 7}}));
    }
}

fn no_request_follows_a_command_during_which_another_task_spent_the_budget(rig: Rig) {
    let (command, reply) = (Gate::new(), Gate::new());
    let mut server = rig.server();
    // opencode makes its database as it first starts, which two cannot do at once.
    server.run(json!({"prompt": "ping"}));
    let tasks = json!([
        {"prompt": doing([shell(command.command())])},
        {"prompt": script(json!([{"gate": reply.port, "text": "done"}])), "session_id": "spender"},
    ]);
    let batch = server.begin("run_agents", json!({"tasks": tasks, "budget_tokens": 30}));
    let running = command.arrival();
    reply.arrival().release();
    assert_eq!(rig.cli(&["wait", "spender"]).code, Some(0));
    running.release();
    assert_has(&server.finish(batch), json!({"totals": {"success": 1, "error": 1}}));
    assert_eq!(rig.request_count(), 3);
}

fn a_resumed_turn_that_is_stopped_in_a_command_counts_its_request(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let id = server.run(json!({"prompt": "ping"})).id();
    rig.quit(server);
    let mut server = rig.server();
    let turn = server.begin("run_agent", json!({"session_id": id, "prompt": doing([shell(gate.command())])}));
    let _running = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": [id]}));
    assert_has(&server.finish(turn), json!({"usage": {"input_tokens": 11, "output_tokens": 7}}));
}

#[test]
fn the_requests_in_which_grok_shortens_a_conversation_are_counted_and_held() {
    let model = Model::answering(|request: &Request| {
        let last =
            request.body["messages"].as_array().and_then(|messages| messages.last()).map(Value::to_string);
        let asks_for_summary = last.is_some_and(|last| last.contains("<summary>"));
        let response =
            if asks_for_summary { play_step(&json!({"text": "Short."}), request) } else { play(request) };
        let body = response.body.replace(r#"_tokens":11"#, r#"_tokens":90000"#);
        Response { body: body.replace(r#"_tokens":18"#, r#"_tokens":90007"#), ..response }
    });
    let rig = Rig::on(Grok, model);
    set(
        &rig.user_file(),
        json!({"model": {"grok-4.6": {"api_backend": "chat_completions", "context_window": 100_000}}}),
    );
    let reply = rig.server().run(json!({"prompt": doing([shell("ls")]), "budget_tokens": 100_000}));
    assert_has(&reply, json!({"reason": "budget", "usage": {"input_tokens": 180_000}}));
    // The third is for the session's title.
    assert_eq!(rig.model.requests().len(), 3);
}

/// The process that was started without a budget could not be held.
fn a_follow_up_that_brings_a_budget_is_held_to_it(rig: Rig) {
    let mut server = rig.server();
    let id = server.run(json!({"prompt": doing([])})).id();
    let unknown: [_; 12] = std::array::from_fn(|n| json!({"tool": format!("tool_{n}"), "input": {}}));
    let reply = server.run(json!({"session_id": id, "prompt": doing(unknown), "budget_tokens": 10}));
    assert_has(&reply, json!({"reason": "budget"}));
    assert_eq!(rig.request_count(), 2);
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
