//! The reader and the requests, on streams that were recorded from codex.

use std::path::Path;

use serde_json::{Value, json};

use super::approval::CodexRequest;
use super::proposed_call::ProposedCall;
use super::reader::{CodexReader, ThreadContext};
use super::sandbox::Sandboxing;
use crate::backend::diagnose;
use crate::backend::reading::BackendUpdate;
use crate::backend::reading::testing::*;
use crate::domain::{Action, Billing, Event, Failure, Outlook, Reason, Usage};

const THREAD: &str = "id2";

fn reader(sandboxing: Sandboxing) -> CodexReader {
    let mut reader = CodexReader::new(ThreadContext {
        thread: THREAD.into(),
        workspace: "/project".into(),
        sandboxing,
        login_shell: None,
        billing: Some(Billing::ApiKey),
    });
    reader.turn = Some("id3".into());
    reader
}

/// The updates from the notifications, and the requests.
fn replay(reader: &mut CodexReader, messages: Vec<Value>) -> (Vec<BackendUpdate>, Vec<CodexRequest>) {
    let (mut updates, mut requests) = (Vec::new(), Vec::new());
    for message in messages {
        let (method, params) = (message["method"].as_str().unwrap(), message["params"].clone());
        match message.get("id") {
            Some(_) => requests.push(CodexRequest::parse(method, params, reader)),
            None => updates.extend(reader.read(method, params)),
        }
    }
    (updates, requests)
}

fn read(messages: Vec<Value>) -> Vec<BackendUpdate> {
    replay(&mut reader(Sandboxing::Ours), messages).0
}

fn outline_of(name: &str, sandboxing: Sandboxing) -> Vec<BackendUpdate> {
    outline(replay(&mut reader(sandboxing), stream(&format!("codex/{name}"))).0)
}

fn item_completed(item: Value) -> Value {
    json!({"method": "item/completed", "params": {"threadId": THREAD, "item": item}})
}

fn turn_completed(turn: Value) -> Value {
    json!({"method": "turn/completed", "params": {"threadId": THREAD, "turn": turn}})
}

fn approval(action: Action, content: &str) -> CodexRequest {
    CodexRequest::Approval {
        proposed: Some(ProposedCall { actions: vec![action], content: content.into() }),
        field: "decision",
    }
}

#[test]
fn every_notification_is_read_and_a_refused_websocket_is_no_fault() {
    let alive = || Event::Thinking.into();
    let retry = |number| {
        let cause = format!(
            "Reconnecting... {number}/3 unexpected status 403 Forbidden: Unknown error, url: ws://localhost/v1/responses"
        );
        Event::Retry { cause, wait_ms: 0 }.into()
    };
    let usage = Usage {
        input_tokens: Some(11),
        output_tokens: Some(7),
        cost_usd: None,
        estimated: false,
        unpriced_tokens: 0,
        cached: Default::default(),
        billing: Some(Billing::ApiKey),
    };
    assert_eq!(
        read(stream("codex/no_websocket")),
        [
            alive(),
            alive(),
            retry(2),
            retry(3),
            alive(),
            said("Done."),
            BackendUpdate::Spent(usage),
            said("Done."),
            complete()
        ]
    );
}

#[test]
fn the_calls_in_scripts_are_read_and_so_is_a_refusal_that_has_no_item() {
    let (updates, requests) = replay(&mut reader(Sandboxing::Ours), stream("codex/scripts"));
    assert_eq!(
        outline(updates),
        [
            said("Looking."),
            started("exec-id4", edit("/project/new.txt")),
            succeeded("exec-id4"),
            started("exec-id6", run("git push")),
            denied(run("git push")),
            failed("exec-id6"),
            denied(run("cp README.md copy.txt")),
            said("Done."),
            said("Done."),
            complete(),
        ]
    );
    assert_eq!(requests, [approval(edit("/project/new.txt"), "new\n"), approval(run("git push"), "")]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_that_its_own_sandbox_stops_is_a_refusal_and_an_ordinary_failure_is_not() {
    assert_eq!(
        outline_of("own_sandbox", Sandboxing::CodexOwn),
        [
            denied(run("touch ../outside.txt")),
            started("exec-id5", run("ls missing")),
            failed("exec-id5"),
            said("Done."),
            said("Done."),
            complete(),
        ]
    );
}

#[test]
fn a_sandbox_that_cannot_start_is_named() {
    let text = "codex's own sandbox cannot start here, so no command runs in it: bwrap: setting up uid map: Permission denied. \
        Run `understudy doctor` to see why ours is not in use, or use another `backend`.";
    assert_eq!(
        outline_of("broken_sandbox", Sandboxing::CodexOwn),
        [
            denied(run("ls")),
            Event::Note { text: text.into() }.into(),
            said("Done."),
            said("Done."),
            complete()
        ]
    );
}

#[test]
fn an_answer_in_pieces_is_whole_and_nothing_else_is_a_part_of_it() {
    assert_eq!(
        outline_of("pieces", Sandboxing::Ours),
        [
            said("One."),
            started("exec-id4", run("ls")),
            succeeded("exec-id4"),
            said("The disk is full."),
            Event::Note { text: "While it worked, the agent said: The disk is full.".into() }.into(),
            said("One.\n\nTwo."),
            said("Leaving."),
            said("One.\n\nTwo."),
            complete(),
        ]
    );
    let whole = || said("It leaks.\n\nDone.");
    assert_eq!(outline_of("stop_hook", Sandboxing::Ours), [said("It leaks."), whole(), whole(), complete()]);
}

#[test]
fn of_messages_with_no_phase_the_last_is_the_answer_unless_a_stop_hook_asked_for_it() {
    let message = |text| item_completed(json!({"type": "agentMessage", "text": text}));
    let hook = item_completed(json!({"type": "hookPrompt"}));
    let messages = vec![
        message("Hm."),
        message("Found."),
        hook,
        message("Noted."),
        turn_completed(json!({"status": "completed"})),
    ];
    let whole = || said("Found.\n\nNoted.");
    assert_eq!(outline(read(messages)), [said("Hm."), said("Found."), whole(), whole(), complete()]);
}

#[test]
fn a_turn_with_no_whole_answer_is_not_complete() {
    assert_eq!(
        outline_of("only_partial_answer", Sandboxing::Ours),
        [said("So far."), said("So far."), limited("the model stopped after a part of its answer")]
    );
    assert_eq!(
        outline_of("only_commentary", Sandboxing::Ours),
        [said("So far."), limited("the model stopped before it gave an answer")]
    );
    assert_eq!(
        outline_of("output_limit", Sandboxing::Ours),
        [said("The first ha"), said("The first ha"), limited(diagnose::OUTPUT_LIMIT)]
    );
}

#[test]
fn a_prompt_that_a_hook_blocks_is_a_failure() {
    // No message of the user's comes first, so the thread has the first id.
    let messages = stream("codex/prompt_blocked").into_iter().map(|mut message| {
        message["params"]["threadId"] = THREAD.into();
        message
    });
    assert_eq!(
        outline(read(messages.collect())),
        [ended_in(diagnose::blocked_by_hook("codex", "name a ticket"))]
    );
}

#[test]
fn it_is_silently_busy_only_while_it_sleeps_or_reasons() {
    for (name, kind) in [("sleep", "sleep"), ("scripts", "reasoning")] {
        let mut reader = reader(Sandboxing::Ours);
        let mut states = Vec::new();
        for message in stream(&format!("codex/{name}")) {
            let is_of_step =
                message["params"]["item"]["type"] == kind && message["method"] != "rawResponseItem/completed";
            replay(&mut reader, vec![message]);
            states.extend(is_of_step.then(|| reader.is_silently_busy()));
        }
        assert_eq!((states, reader.is_silently_busy()), (vec![true, false], false), "{kind}");
    }
}

#[test]
fn another_threads_turn_tells_ours_nothing() {
    let of_child = stream("codex/scripts").into_iter().map(|mut message| {
        message["params"]["threadId"] = "child".into();
        message
    });
    assert_eq!(read(of_child.collect()), []);
}

#[test]
fn usage_that_is_sent_twice_counts_once() {
    let usage = stream("codex/no_websocket")
        .into_iter()
        .find(|message| message["method"] == "thread/tokenUsage/updated");
    let updates = read(vec![usage.clone().unwrap(), usage.unwrap()]);
    assert_eq!(updates.iter().filter(|update| matches!(update, BackendUpdate::Spent(_))).count(), 1);
}

#[test]
fn an_end_that_does_not_say_that_our_turn_completed_is_a_failure() {
    let unaddressed = json!({"method": "turn/completed", "params": {"turn": {"status": "completed"}}});
    for (end, cause) in [
        (turn_completed(json!({})), "its result cannot be read: missing field `status`"),
        (unaddressed, "its result cannot be read: missing field `threadId`"),
        (turn_completed(json!({"status": "paused"})), "its turn ended as 'unknown'"),
        (turn_completed(json!({"status": "completed", "error": {"message": "No."}})), "No."),
    ] {
        assert_eq!(read(vec![end]), [ended_in(Failure::failed(cause))]);
    }
}

#[test]
fn each_kind_of_error_that_codex_names_has_its_reason() {
    for (info, reason, outlook) in [
        (json!("unauthorized"), Reason::SignedOut, Outlook::Final),
        (json!("serverOverloaded"), Reason::Unreachable, Outlook::Passing),
        (json!("usageLimitExceeded"), Reason::Quota, Outlook::Passing),
        (json!({"httpConnectionFailed": {"httpStatusCode": 403}}), Reason::SignedOut, Outlook::Final),
        (json!({"httpConnectionFailed": {"httpStatusCode": null}}), Reason::Unreachable, Outlook::NoResponse),
        (json!("aNewKind"), Reason::Failed, Outlook::Final),
        (json!(7), Reason::Failed, Outlook::Final),
    ] {
        let end =
            turn_completed(json!({"status": "failed", "error": {"message": "No.", "codexErrorInfo": info}}));
        assert_eq!(read(vec![end]), [ended_in(Failure { outlook, ..Failure::new(reason, "No.") })], "{info}");
    }
}

#[test]
fn an_unknown_item_is_skipped_and_an_unreadable_one_leaves_the_answer_in_doubt() {
    let ending_after =
        |item| read([vec![item_completed(item)], stream("codex/sleep")].concat()).pop().unwrap();
    assert_eq!(ending_after(json!({"type": "newKind"})), complete());
    assert_eq!(
        ending_after(json!({"type": "agentMessage"})),
        limited("one of the backend's messages could not be read (missing field `text`)")
    );
}

#[test]
fn a_request_with_a_missing_part_names_no_call_even_if_its_item_is_known() {
    let mut reader = reader(Sandboxing::Ours);
    let started = |item| json!({"method": "item/started", "params": {"threadId": THREAD, "item": item}});
    let command = json!({"type": "commandExecution", "id": "1", "command": "ls", "cwd": "/project", "status": "inProgress"});
    let no_edit = json!({"type": "fileChange", "id": "2", "changes": [], "status": "inProgress"});
    replay(&mut reader, vec![started(command), started(no_edit)]);
    for (method, params) in [
        ("item/commandExecution/requestApproval", json!({"itemId": "1", "command": null, "cwd": "/project"})),
        ("item/commandExecution/requestApproval", json!({"itemId": "1", "command": "ls"})),
        ("item/fileChange/requestApproval", json!({"itemId": "1"})),
        ("item/fileChange/requestApproval", json!({"itemId": "2"})),
        ("item/fileChange/requestApproval", json!({})),
    ] {
        let request = CodexRequest::parse(method, params.clone(), &reader);
        assert_eq!(request, CodexRequest::Approval { proposed: None, field: "decision" }, "{params}");
    }
}

#[test]
fn powershell_stays_round_its_script() {
    let line =
        r#""C:\\Program Files\\PowerShell\\7\\pwsh.exe" -NoProfile -Command "Set-Content ..\\out.txt 'a b'""#;
    assert_eq!(reader(Sandboxing::CodexOwn).action_of(line, Path::new("/project")), run(line));
}

#[cfg(unix)]
#[test]
fn outside_our_sandbox_a_command_names_its_folder() {
    let action = |sandboxing, folder| reader(sandboxing).action_of("/bin/bash -lc 'rm a'", Path::new(folder));
    assert_eq!(action(Sandboxing::CodexOwn, "/project/app"), run("cd './app' && rm a"));
    assert_eq!(action(Sandboxing::CodexOwn, "/etc"), run("cd '/etc' && rm a"));
    assert_eq!(action(Sandboxing::Ours, "/etc"), run("rm a"));
}
