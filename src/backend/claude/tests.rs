//! The reader and the requests, on streams that were recorded from claude.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::approval::{ClaudeRequest, ProposedCall};
use super::messages::{ClaudeMessage, Initialized};
use super::reader::{ClaudeReader, Prices};
use super::tools::ToolUse;
use crate::backend::diagnose;
use crate::backend::reading::BackendUpdate;
use crate::backend::reading::testing::*;
use crate::domain::{Action, Billing, Event, Failure, Outlook, Reason, Usage};

fn read(messages: Vec<Value>) -> Vec<BackendUpdate> {
    let mut reader = ClaudeReader::new(Vec::new(), Prices::Right);
    messages.into_iter().flat_map(|message| reader.read(ClaudeMessage::parse(message))).collect()
}

fn outline_of(name: &str) -> Vec<BackendUpdate> {
    outline(read(stream(&format!("claude/{name}"))))
}

/// How the stream ends once `change` has been made to its result.
fn ending_with(change: impl Fn(&mut Value)) -> BackendUpdate {
    let mut messages = stream("claude/stop_hook");
    change(messages.last_mut().unwrap());
    read(messages).pop().unwrap()
}

#[test]
fn every_message_of_a_reply_is_read_and_one_that_was_only_paused_is_not_complete() {
    let model = || Some("claude-opus-5-6".to_owned());
    let spent = |input, output| {
        BackendUpdate::Spent(Usage {
            input_tokens: Some(input),
            output_tokens: Some(output),
            ..Usage::default()
        })
    };
    let alive = || Event::Thinking.into();
    assert_eq!(
        read(stream("claude/paused")),
        [
            Event::Opened { backend_session_id: Some("id1".into()), model: model() }.into(),
            alive(),
            BackendUpdate::ReplyBegan,
            spent(11, 7),
            alive(),
            alive(),
            Event::Text { text: "So far".into() }.into(),
            Event::Opened { backend_session_id: None, model: model() }.into(),
            said("So far"),
            alive(),
            spent(0, 0),
            alive(),
            alive(),
            spent(0, 0),
            BackendUpdate::CostSoFar(0.000_183_999_999_999_999_97),
            said("So far"),
            limited("the model ended its reply as 'pause_turn'"),
        ]
    );
}

#[test]
fn calls_start_and_end_and_narration_is_no_part_of_the_answer() {
    assert_eq!(
        outline_of("calls"),
        [
            said("Looking."),
            started("write", edit("new.txt")),
            succeeded("write"),
            started("push", run("git push")),
            failed("push"),
            started("blank", Action::Tool { name: "Bash".into() }),
            failed("blank"),
            said("Done."),
            denied(run("git push")),
            said("Done."),
            complete(),
        ]
    );
}

#[test]
fn an_answer_in_several_replies_is_whole() {
    let whole = said("The first half, and the second.");
    assert_eq!(
        outline_of("continued"),
        [said("The first ha"), said("lf, and the sec"), said("ond."), whole, complete()]
    );
    assert_eq!(
        outline_of("stop_hook"),
        [said("It leaks."), said("Noted."), said("It leaks.\n\nNoted."), complete()]
    );
    assert_eq!(
        outline_of("output_limit"),
        [said("a"), said("b"), said("c"), said("d"), said("abcd"), limited(diagnose::OUTPUT_LIMIT)]
    );
}

#[test]
fn a_reply_that_claude_asks_for_again_is_not_doubled_and_the_blocks_of_one_reply_are_joined() {
    let reply = |id, text| json!({"type": "assistant", "message": {"id": id, "content": [{"type": "text", "text": text}]}});
    let again = "Output token limit hit. Your caller does not receive an answer in pieces.";
    let messages = vec![
        reply("a", "Too lo"),
        json!({"type": "user", "isSynthetic": true, "message": {"content": again}}),
        reply("b", "One."),
        reply("b", "Two."),
        json!({"type": "result", "subtype": "success", "is_error": false, "permission_denials": [], "result": "Two.",
            "stop_reason": "end_turn"}),
    ];
    assert_eq!(
        outline(read(messages)),
        [said("Too lo"), said("One."), said("Two."), said("One.\n\nTwo."), complete()]
    );
}

#[test]
fn what_a_hook_stops_is_no_success() {
    assert_eq!(outline_of("prompt_stopped"), [ended_in(diagnose::blocked_by_hook("claude", "enough"))]);
    assert_eq!(
        outline_of("turn_stopped"),
        [
            said("Looking."),
            started("list", run("ls")),
            succeeded("list"),
            said(""),
            limited("a hook in claude's settings ended the turn"),
        ]
    );
}

#[test]
fn an_overload_is_a_passing_fault_and_the_answer_goes_on_after_it() {
    let retry = || BackendUpdate::Retrying {
        cause: Failure::new(Reason::Unreachable, "overloaded (HTTP 529)"),
        wait: Some(Duration::from_millis(500)),
    };
    let words = "API Error: Repeated 529 Overloaded errors. The API is at capacity — this is usually temporary. \
        Try again in a moment. If it persists, check your inference gateway (localhost).";
    let gave_up = ended_in(Failure::new(Reason::Unreachable, words));
    assert_eq!(
        outline_of("overloaded"),
        [said("The first ha"), retry(), retry(), gave_up, said("lf."), said("The first half."), complete()]
    );
}

#[test]
fn each_kind_of_error_that_claude_names_has_its_reason() {
    for (kind, reason, outlook) in [
        ("authentication_failed", Reason::SignedOut, Outlook::Final),
        ("cloud_credential_error", Reason::SignedOut, Outlook::Final),
        ("oauth_org_not_allowed", Reason::SignedOut, Outlook::Final),
        ("verification_required", Reason::SignedOut, Outlook::Final),
        ("account_on_hold", Reason::Quota, Outlook::Final),
        ("billing_error", Reason::Quota, Outlook::Final),
        ("rate_limit", Reason::Quota, Outlook::Passing),
        ("a_new_kind", Reason::Failed, Outlook::Final),
    ] {
        let messages = vec![
            json!({"type": "assistant", "error": kind, "message": {"content": []}}),
            json!({"type": "result", "subtype": "success", "is_error": true, "permission_denials": [], "result": "No."}),
        ];
        let Some(BackendUpdate::Ended(Err(failure))) = read(messages).pop() else {
            panic!("{kind} is no failure")
        };
        assert_eq!((failure.reason, failure.outlook), (reason, outlook), "{kind}");
    }
}

#[test]
fn a_result_that_lacks_a_part_of_its_verdict_is_a_failure_and_one_with_odd_counts_is_not() {
    for field in ["subtype", "is_error", "permission_denials"] {
        let ending = ending_with(|result| drop(result.as_object_mut().unwrap().remove(field)));
        assert_eq!(
            ending,
            ended_in(Failure::failed(format!("its result cannot be read: missing field `{field}`")))
        );
    }
    assert_eq!(
        ending_with(|result| result["subtype"] = "error_new".into()),
        ended_in(Failure::failed("Noted."))
    );
    assert_eq!(
        ending_with(|result| result["terminal_reason"] = "tool_deferred".into()),
        limited("claude ended the turn as 'tool_deferred'")
    );
    assert_eq!(ending_with(|result| result["usage"] = "many".into()), complete());
}

#[test]
fn an_unknown_message_is_skipped_and_an_unreadable_one_leaves_the_answer_in_doubt() {
    let ending_after = |first: Value| read([vec![first], stream("claude/stop_hook")].concat()).pop().unwrap();
    assert_eq!(ending_after(json!({"type": "new_kind"})), complete());
    assert_eq!(ending_after(json!({"type": "system", "subtype": "new_kind"})), complete());
    assert_eq!(
        ending_after(json!({"type": "assistant"})),
        limited("one of the backend's messages could not be read (missing field `message`)")
    );
}

#[test]
fn the_reply_to_initialize_confirms_the_hook_and_tells_who_pays() {
    let reply = Initialized::deserialize(&stream("claude/paused")[0]["response"]["response"]).unwrap();
    assert_eq!((reply.hooks_applied, reply.account.billing()), (Some(true), Some(Billing::ApiKey)));
}

#[test]
fn a_request_says_what_claude_wants_to_do() {
    let requests =
        stream("claude/calls").into_iter().filter_map(|message| match ClaudeMessage::parse(message) {
            ClaudeMessage::ControlRequest(request) => Some(ClaudeRequest::parse(request.unwrap().request)),
            _ => None,
        });
    let write = ProposedCall {
        call: ToolUse::Edit("/project/new.txt".into()),
        input: json!({"file_path": "/project/new.txt", "content": "new\n"}),
    };
    let push = || {
        Some(ProposedCall { call: ToolUse::Bash("git push".into()), input: json!({"command": "git push"}) })
    };
    assert_eq!(
        requests.collect::<Vec<_>>(),
        [ClaudeRequest::Hook(Some(write)), ClaudeRequest::Hook(push()), ClaudeRequest::CanUseTool(push())]
    );
}

#[test]
fn a_request_with_a_missing_or_odd_part_names_no_call() {
    for (name, input) in [
        (json!("Bash"), json!({})),
        (json!("Bash"), json!(["ls"])),
        (json!("PowerShell"), json!({"command": null})),
        (json!("Write"), json!({"content": "x"})),
        (json!("Grep"), json!({"pattern": "x", "path": ["/etc"]})),
        (Value::Null, json!({"command": "ls"})),
    ] {
        let hook = json!({"subtype": "hook_callback", "input": {"tool_name": name, "tool_input": input}});
        assert_eq!(ClaudeRequest::parse(hook), ClaudeRequest::Hook(None), "{name} {input}");
        let question = json!({"subtype": "can_use_tool", "tool_name": name, "input": input});
        assert_eq!(ClaudeRequest::parse(question), ClaudeRequest::CanUseTool(None), "{name} {input}");
    }
}

#[test]
fn a_powershell_script_reaches_the_rules_as_one_word_after_pwsh() {
    let script = "Get-Content '..\\it''s.txt' | % { \"$_`n\" }\nexit";
    let Action::Run { command } =
        ToolUse::parse("PowerShell", &json!({"command": script})).unwrap().action_to_permit()
    else {
        panic!("it is not a command");
    };
    assert_eq!(shlex::split(&command).unwrap(), ["pwsh", "-Command", script]);
}
