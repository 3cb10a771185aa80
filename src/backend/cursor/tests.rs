//! The reader, on streams that were written from cursor's documentation.

use serde_json::{Value, json};

use super::messages::CursorMessage;
use super::reader::CursorReader;
use crate::backend::diagnose;
use crate::backend::reading::BackendUpdate;
use crate::backend::reading::testing::*;
use crate::domain::{Action, Billing, Event, Failure, Usage};

fn read(messages: Vec<Value>) -> Vec<BackendUpdate> {
    let mut reader = CursorReader::default();
    messages.into_iter().flat_map(|message| reader.read(CursorMessage::parse(message))).collect()
}

#[test]
fn a_run_with_calls_is_read_whole() {
    let usage = Usage {
        input_tokens: Some(16),
        output_tokens: Some(2),
        cost_usd: None,
        estimated: false,
        unpriced_tokens: 0,
        cached: crate::domain::Cached { read: 10, written: 1 },
        billing: Some(Billing::Subscription),
    };
    assert_eq!(
        read(stream("cursor/calls")),
        [
            Event::Opened { backend_session_id: Some("chat-1".into()), model: Some("Auto".into()) }.into(),
            Event::Thinking.into(),
            Event::Thinking.into(),
            Event::Thinking.into(),
            said("Looking."),
            started("edit", edit("/project/new.txt")),
            succeeded("edit"),
            started("list", run("ls missing")),
            Event::Printed { id: "list".into(), text: "No such file".into() }.into(),
            failed("list"),
            started("push", run("git push")),
            denied(run("git push")),
            failed("push"),
            said("Done."),
            BackendUpdate::Spent(usage),
            said("Done."),
            complete(),
        ]
    );
}

#[test]
fn an_answer_that_goes_on_after_a_lost_connection_is_whole_and_one_that_starts_again_is_not_doubled() {
    let expected = |whole| {
        let retry =
            BackendUpdate::Retrying { cause: diagnose::no_response("the connection was lost"), wait: None };
        [said("One."), retry, said("Two."), said(whole), complete()]
    };
    let mut messages = stream("cursor/reconnected");
    assert_eq!(outline(read(messages.clone())), expected("One.\n\nTwo."));
    messages[3]["is_resume"] = false.into();
    assert_eq!(outline(read(messages)), expected("Two."));
}

#[test]
fn narration_is_not_taken_for_the_answer() {
    let read_file = Action::Read { path: "/project/README.md".into() };
    assert_eq!(
        outline(read(stream("cursor/only_narration"))),
        [said("Looking."), started("read", read_file), succeeded("read"), said(""), complete()]
    );
}

#[test]
fn a_result_that_does_not_say_that_it_succeeded_is_a_failure() {
    for (result, cause) in [
        (
            json!({"type": "result", "subtype": "success"}),
            "its result cannot be read: missing field `is_error`",
        ),
        (
            json!({"type": "result", "subtype": "aborted", "is_error": false}),
            "it reported an error, and gave no cause",
        ),
        (json!({"type": "result", "subtype": "success", "is_error": true, "result": "No model"}), "No model"),
    ] {
        assert_eq!(outline(read(vec![result])), [ended_in(Failure::failed(cause))]);
    }
}

#[test]
fn a_call_with_no_command_is_an_unknown_tool_and_an_unreadable_one_leaves_the_answer_in_doubt() {
    let call =
        |call: Value| json!({"type": "tool_call", "subtype": "started", "call_id": "1", "tool_call": call});
    let result = json!({"type": "result", "subtype": "success", "is_error": false});
    assert_eq!(
        outline(read(vec![
            call(json!({"shellToolCall": {}})),
            call(json!({})),
            json!({"type": "new_kind"}),
            result
        ])),
        [
            started("1", Action::Tool { name: "shell".into() }),
            said(""),
            limited("one of the backend's messages could not be read (a call names no tool)"),
        ]
    );
}
