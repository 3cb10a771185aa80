//! A model that behaves as real ones do: it thinks, talks between its calls, makes several at once, streams slowly, and is
//! cut off.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::rig::*;
use crate::settings::set;
use crate::support::model::{Request, Response, current_step, play, play_step};
use crate::support::*;
use crate::vendors::recording;

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]:
    thoughts_narration_and_calls_in_parallel_leave_only_the_answer,
    an_answer_at_the_output_limit_is_whole_or_no_success,
    an_answer_that_breaks_off_is_whole_or_no_success,
);

conformance!([gemini, opencode, grok, copilot, qwen, openai]: an_answer_that_is_cut_at_every_try_is_no_success);
conformance!([opencode, grok, copilot, qwen, openai]: an_answer_that_a_filter_ends_is_no_success);
conformance!([grok, openai]: a_first_reply_whose_stream_just_stops_is_no_success);
conformance!([opencode, grok, copilot, qwen, openai]:
    a_reply_that_stops_after_its_usage_is_no_success,
    a_reply_that_announces_a_call_and_makes_none_is_no_success,
);
conformance!([codex, grok]:
    a_completed_response_whose_status_is_incomplete_is_no_success,
    the_log_that_we_read_reaches_neither_commands_nor_the_store,
);
conformance!([gemini, grok, copilot, qwen]:
    an_answer_keeps_words_that_read_as_a_clis_own,
    a_stop_hook_adds_to_the_answer,
    a_prompt_that_a_hook_blocks_is_an_error_with_its_reason,
);

const FIRST_HALF: &str = "The tide turns at noon, ";
const SECOND_HALF: &str = "and again near midnight.";

fn thoughts_narration_and_calls_in_parallel_leave_only_the_answer(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let answer = [FIRST_HALF, SECOND_HALF].concat();
    let steps = json!([
        {"think": "Both can be done at once.", "text": "First I write.", "calls": [rig.edit("a.txt"), rig.edit("b.txt"), shell("touch c.txt")]},
        {"text": "Now a tag.", "shell": "git tag v1"},
        {"think": "That was refused.", "text": answer, "pause": gate.port},
    ]);
    let call = server.begin("run_agent", json!({"session_id": "a", "prompt": script(steps)}));
    let stream = gate.arrival();
    assert_has(&server.run(json!({"session_id": "a", "wait_ms": 0})), json!({"status": "running"}));
    stream.release();
    let changes = json!([{"path": "a.txt"}, {"path": "b.txt"}, {"path": "c.txt"}]);
    assert_has(&server.finish(call), json!({"result": answer, "changes": changes, "denied": ["git tag v1"]}));
    assert_has(
        &server.call("undo_changes", json!({"session_id": "a"})),
        json!({"restored": ["a.txt", "b.txt", "c.txt"]}),
    );
}

/// Its first try at the answer is `spoilt`. After that it goes on if it is shown its first half, and else starts again.
fn assert_whole_or_no_success(cli: Cli, spoilt: Value) {
    let has_tried = AtomicBool::new(false);
    let model = Model::answering(move |request: &Request| {
        let is_for_answer = current_step(&request.body)["text"] == "done" && is_agents_request(&request.body);
        if is_for_answer && !has_tried.swap(true, SeqCst) {
            return play_step(&spoilt, request);
        }
        let start = if request.body.to_string().contains(FIRST_HALF.trim()) { "" } else { FIRST_HALF };
        if is_for_answer {
            play_step(&json!({"text": format!("{start}{SECOND_HALF}")}), request)
        } else {
            play(request)
        }
    });
    let rig = Rig::on(cli, model);
    let reply = rig.server().run(json!({"prompt": doing([shell("true")])}));
    let words = |text: &str| text.split_whitespace().collect::<String>();
    let is_whole = words(reply.text("result")) == words(&[FIRST_HALF, SECOND_HALF].concat());
    assert_eq!(reply["status"] == "success", is_whole, "{reply:?}");
    assert!(is_whole || reply["reason"] == "limit", "{reply:?}");
}

fn an_answer_at_the_output_limit_is_whole_or_no_success(rig: Rig) {
    assert_whole_or_no_success(rig.cli, json!({"text": FIRST_HALF, "cut": true}));
}

fn an_answer_that_breaks_off_is_whole_or_no_success(rig: Rig) {
    assert_whole_or_no_success(
        rig.cli,
        json!({"text": format!("{FIRST_HALF}{SECOND_HALF}"), "breaks": true}),
    );
}

/// `reply` gives the model's reply to each of the agent's own requests.
fn replying(cli: Cli, reply: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Rig {
    let respond = move |request: &Request| {
        if is_agents_request(&request.body) { reply(request) } else { play(request) }
    };
    Rig::on(cli, Model::answering(respond))
}

/// The same, for replies that are written for Chat Completions.
fn replying_in_chat(cli: Cli, reply: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Rig {
    let rig = replying(cli, reply);
    if cli == Grok {
        set(&rig.user_file(), json!({"model": {"grok-4.6": {"api_backend": "chat_completions"}}}));
    }
    rig
}

fn an_answer_that_is_cut_at_every_try_is_no_success(rig: Rig) {
    let rig = replying(rig.cli, |request| play_step(&json!({"text": FIRST_HALF, "cut": true}), request));
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert_has(&reply, json!({"status": "partial", "reason": "limit"}));
    assert_says(&reply["result"], FIRST_HALF.trim());
}

fn an_answer_that_a_filter_ends_is_no_success(rig: Rig) {
    let rig = replying_in_chat(rig.cli, |request| {
        let response = play_step(&json!({"text": FIRST_HALF}), request);
        Response { body: response.body.replace(r#""stop""#, r#""content_filter""#), ..response }
    });
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert!(reply["reason"] == "limit" || reply["reason"] == "failed", "{reply:?}");
}

/// Some servers send the usage with every chunk, so it does not show that a reply is whole.
fn a_reply_that_stops_after_its_usage_is_no_success(rig: Rig) {
    let rig = replying_in_chat(rig.cli, |request| {
        let response = play_step(&json!({"text": FIRST_HALF}), request);
        Response {
            body: response.body.replace(r#""stop""#, "null").replace("data: [DONE]\n\n", ""),
            ..response
        }
    });
    rig.configure("retry_secs = 0");
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert!(reply["status"] == "partial" || reply["status"] == "error", "{reply:?}");
}

fn a_reply_that_announces_a_call_and_makes_none_is_no_success(rig: Rig) {
    let has_tried = AtomicBool::new(false);
    let rig = replying_in_chat(rig.cli, move |request| {
        if has_tried.swap(true, SeqCst) {
            return play(request);
        }
        let response = play_step(&json!({"text": "I will look."}), request);
        Response { body: response.body.replace(r#""stop""#, r#""tool_calls""#), ..response }
    });
    let reply = rig.server().run(json!({"prompt": "ping"}));
    // A CLI may ask again, and so get the answer.
    assert_eq!(reply["status"] == "success", reply.text("result").contains("pong"), "{reply:?}");
}

fn a_completed_response_whose_status_is_incomplete_is_no_success(rig: Rig) {
    let rig = replying(rig.cli, |request| {
        let response = play_step(&json!({"text": FIRST_HALF}), request);
        let with_status = |line: &str| match line.strip_prefix("data: ").map(serde_json::from_str::<Value>) {
            Some(Ok(mut event)) if event["type"] == "response.completed" => {
                event["response"]["status"] = "incomplete".into();
                format!("data: {event}\n")
            }
            _ => line.to_owned(),
        };
        Response { body: response.body.split_inclusive('\n').map(with_status).collect(), ..response }
    });
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert_has(&reply, json!({"status": "partial", "reason": "limit"}));
    assert_says(&reply["result"], FIRST_HALF.trim());
}

fn the_log_that_we_read_reaches_neither_commands_nor_the_store(rig: Rig) {
    let rig = rig.with("AGENT_PERMISSION", "yolo").with("KEPT_BACK", "word-hidden");
    let show = doing([shell("echo log-${RUST_LOG-unset} $KEPT_BACK")]);
    for permission in ["safe-edit", "yolo"] {
        let mut server = rig.server();
        let reply = server.run(json!({"prompt": show, "permission": permission}));
        assert_holds(&rig.told(), "log-unset word-hidden");
        let stderr = server.call("inspect_session", json!({"session_id": reply.id(), "view": "stderr"}));
        assert!(
            !["sampling", "response."].iter().any(|word| stderr.to_string().contains(word)),
            "{stderr:?}"
        );
    }
    set(&rig.user_file(), json!({"shell_environment_policy": {"exclude": ["KEPT_BACK"]}}));
    rig.server().run(json!({"prompt": show}));
    assert!(rig.told().contains("log-") && !rig.told().contains("word-hidden"), "{}", rig.told());
}

fn a_first_reply_whose_stream_just_stops_is_no_success(rig: Rig) {
    let rig = replying_in_chat(rig.cli, |request| {
        let response = play_step(&json!({"text": FIRST_HALF}), request);
        let events = response.body.split_inclusive("\n\n");
        Response { body: events.filter(|event| !event.contains(r#""stop""#)).collect(), ..response }
    });
    assert_has(&rig.server().run(json!({"prompt": "ping"})), json!({"status": "partial", "reason": "limit"}));
}

fn an_answer_keeps_words_that_read_as_a_clis_own(rig: Rig) {
    let mut server = rig.server();
    for text in ["Warning: this drops a table.", "Error: HTTP 401 is what it prints.", "Info: all is well."] {
        let reply =
            server.run(json!({"session_id": "a", "prompt": script(json!([shell("true"), {"text": text}]))}));
        assert_has(&reply, json!({"status": "success", "result": text}));
    }
}

/// Gives the user a hook. `events` are its event's names in gemini, in copilot and in the others.
fn set_hook(rig: &Rig, events: [&str; 3], command: &str) {
    let [in_gemini, in_copilot, usual] = events;
    let hooks =
        |event: &str| json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}});
    match rig.cli {
        Gemini => set(&rig.user_file(), hooks(in_gemini)),
        Grok => set(&rig.home.join(".grok/hooks/mine.json"), hooks(usual)),
        Copilot => set(
            &rig.home.join(".copilot/hooks/mine.json"),
            json!({"version": 1, "hooks": {in_copilot: [{"type": "command", "bash": command}]}}),
        ),
        _ => set(&rig.user_file(), hooks(usual)),
    }
}

fn a_stop_hook_adds_to_the_answer(rig: Rig) {
    let rig = rig.trusting();
    let more = script(json!([{"text": "I look.", "shell": "true"}, {"text": "Nothing to note."}]));
    rig.write_home("nudge", json!({"decision": "block", "reason": more}).to_string());
    let nudge =
        format!("cat >/dev/null; cd {}; [ ! -e nudge ] || {{ cat nudge; rm nudge; }}", rig.home.display());
    set_hook(&rig, ["AfterAgent", "agentStop", "Stop"], &nudge);
    let mut server = rig.server();
    let reply = server.run(json!({"session_id": "a", "prompt": script(json!([{"text": "It leaks."}]))}));
    assert_has(&reply, json!({"status": "success", "result": "It leaks.\n\nNothing to note."}));
    assert_has(&server.run(json!({"session_id": "a", "prompt": doing([])})), json!({"result": "done"}));
}

fn a_prompt_that_a_hook_blocks_is_an_error_with_its_reason(rig: Rig) {
    let block = match rig.cli {
        Copilot => r#"cat >/dev/null; echo '{"decision": "block", "reason": "name a ticket"}'"#,
        _ => "echo name a ticket >&2; exit 2",
    };
    set_hook(&rig, ["BeforeAgent", "userPromptSubmitted", "UserPromptSubmit"], block);
    if rig.cli == Gemini {
        assert_says(
            &rig.server().run(json!({"prompt": "ping"}))["notes"],
            "none of the hooks in your settings",
        );
    }
    let rig = rig.trusting();
    let reply = rig.server().run(json!({"prompt": "ping"}));
    assert_has(&reply, json!({"reason": "invalid_request"}));
    assert_says(&reply["error"], "from the model: name a ticket");
}

#[test]
fn what_opencode_says_after_a_compaction_does_not_replace_its_answer() {
    let is_first = AtomicBool::new(true);
    let model = Model::answering(move |request: &Request| {
        if !is_first.swap(false, SeqCst) {
            return play_step(&json!({"text": "Nothing is left to do."}), request);
        }
        let mut response = play(request);
        response.body = response.body.replace(":11,", ":49900,").replace(":18}", ":49907}");
        response
    });
    let rig = Rig::on(Opencode, model);
    let limit = json!({"claude-sonnet-4-6": {"limit": {"context": 50_000, "output": 1000}}});
    crate::settings::set(&rig.user_file(), json!({"provider": {"scripted": {"models": limit}}}));
    assert_has(
        &rig.server().run(json!({"prompt": doing([])})),
        json!({"status": "success", "result": "done"}),
    );
    assert_eq!(rig.model.requests().len(), 3);
}

#[test]
fn an_answer_that_opencodes_model_takes_up_again_is_joined() {
    let reply = |text: &str, reason: &str| {
        let usage = json!({"prompt_tokens": 11, "completion_tokens": 7});
        vec![
            json!({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": reason}], "usage": usage}),
        ]
    };
    let whole = "Two bugs: a leak and a race.";
    let both = "Two bugs: a leak and a\n\n[The reply broke off here, and the model was asked again.]\n\nI found two.";
    for (next, result) in [(" race.", whole), (whole, whole), ("I found two.", both)] {
        let model =
            recording::replying(vec![reply("Two bugs: a leak and a", "model_length"), reply(next, "stop")]);
        assert_has(
            &Rig::on(Opencode, model).server().run(json!({"prompt": "Go."})),
            json!({"status": "success", "result": result}),
        );
    }
}
