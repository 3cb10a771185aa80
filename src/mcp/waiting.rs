//! The part of a call that waits: sending progress, obeying a cancel, and making the reply.

use std::collections::BTreeMap;
use std::time::Duration;

use rmcp::model::{CallToolResponse, InputRequiredResult, ProgressNotificationParam};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::call::ToolCall;
use super::reply::{reply, wire};
use super::{approval, fit, host, several};
use crate::domain::{Audience, Failure, Question, TurnId};
use crate::session::{self, CancelScope, Delivered, Observer, Report, Subject, Until, Waited};

/// Claude Code gives up on a call that has been silent for long.
const HEARTBEAT: Duration = Duration::from_secs(20);
/// A host that reads slowly misses steps, and costs us no memory.
const UNSENT_STEPS: usize = 64;

/// All that a call needs in order to go on waiting. A host on the stateless revision carries it
/// for us while its user is asked.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub subjects: Vec<Subject>,
    pub shape: ReplyShape,
    pub until: Until,
    pub stop_rest: bool,
    /// Whether this call started the turns, so that cancelling it stops them.
    pub is_starter: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplyShape {
    One,
    Several,
}

impl Waiting {
    pub fn on(subjects: Vec<Subject>, shape: ReplyShape) -> Self {
        Self { subjects, shape, until: Until::All, stop_rest: false, is_starter: false }
    }
}

pub async fn wait(call: &ToolCall<'_>, waiting: Waiting) -> CallToolResponse {
    let sessions = &call.server.sessions;
    let subjects = &waiting.subjects;
    let (steps, mut unsent) = mpsc::channel(UNSENT_STEPS);
    let watcher = CallObserver { call, steps, shape: waiting.shape };
    let waited = tokio::select! {
        biased;
        () = call.context.ct.cancelled() => {
            // A cancel this early means that a person pressed stop, so the work stops too. A later one is only the
                // host's timeout, and the work goes on.
            if waiting.is_starter && call.began.elapsed() < call.wait_limits().default {
                session::cancel(sessions, subjects, CancelScope::OnlyThisTurn).await;
            }
            Waited::OutOfTime
        }
        () = report_progress(call, &mut unsent) => Waited::OutOfTime,
        waited = session::wait(sessions, subjects, waiting.until, Some(call.deadline()), &watcher) => waited,
    };
    match waited {
        Waited::Asks(turn, question) if question.audience == Audience::User => {
            return ask_host_for_input(&waiting, &turn, &question);
        }
        Waited::Met if waiting.stop_rest => {
            session::cancel(sessions, subjects, CancelScope::WithEarlierTurns).await
        }
        _ => {}
    }
    report_on(call, subjects, waiting.shape).await
}

/// Waits for a turn that this call has not started.
pub async fn wait_for_one(call: &ToolCall<'_>, subject: Subject) -> CallToolResponse {
    wait(call, Waiting::on(vec![subject], ReplyShape::One)).await
}

/// A host on the stateless revision asks its user, and then repeats the call with the answer and this state.
fn ask_host_for_input(waiting: &Waiting, turn: &TurnId, question: &Question) -> CallToolResponse {
    let request = json!({"approval": {"method": "elicitation/create", "params": approval::form(question)}});
    let state = json!((waiting, turn, &question.id)).to_string();
    CallToolResponse::InputRequired(InputRequiredResult::new(Some(wire(request)), Some(state)))
}

async fn report_on(call: &ToolCall<'_>, subjects: &[Subject], shape: ReplyShape) -> CallToolResponse {
    let sessions = &call.server.sessions;
    let mut reports = Vec::new();
    for subject in subjects {
        let mut report = session::report(sessions, subject).await;
        // No reply holds more, and a batch of long answers should not all be in memory.
        fit::drop_excess(&mut report);
        reports.push(report);
    }
    let result = match shape {
        ReplyShape::One => fit::report(&reports[0]),
        ReplyShape::Several => several::reply(&reports),
    };
    // The host throws away the reply to a call that it has cancelled.
    if !call.context.ct.is_cancelled() {
        let sent = result["sessions"].as_array().map_or(std::slice::from_ref(&result), Vec::as_slice);
        // A late reply may never reach the model, so its question does not count as shown.
        let is_in_time = Instant::now() < call.earliest_give_up();
        for (report, sent) in reports.iter().zip(sent) {
            let mut delivered = delivered(report, sent);
            delivered.question &= is_in_time;
            session::note_delivered(sessions, report, delivered);
        }
    }
    reply(result)
}

/// The host has repeated a call, with its user's answer.
pub async fn resume(
    call: &ToolCall<'_>,
    state: &str,
    responses: BTreeMap<String, Value>,
) -> Result<CallToolResponse, Failure> {
    let (waiting, turn, question): (Waiting, TurnId, String) = serde_json::from_str(state)
        .ok()
        .filter(|(waiting, ..): &(Waiting, _, _)| !waiting.subjects.is_empty())
        .ok_or_else(|| {
            Failure::invalid("`requestState` is not one of ours.", "Make the call again without it.")
        })?;
    if let Some(response) = responses.get("approval") {
        // The question may have timed out meanwhile, and then the result will say so.
        session::answer(&call.server.sessions, &turn.session, &question, approval::decision(response))
            .await
            .ok();
    }
    Ok(wait(call, waiting).await)
}

/// Never returns.
async fn report_progress(call: &ToolCall<'_>, steps: &mut mpsc::Receiver<String>) {
    let Some(token) = call.context.meta.get_progress_token() else { return std::future::pending().await };
    for count in 1_u32.. {
        let step = tokio::time::timeout(HEARTBEAT, steps.recv()).await.ok().flatten();
        let message = step.unwrap_or_else(|| "still working".to_owned());
        let progress = ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
        call.context.peer.notify_progress(progress).await.ok();
    }
}

/// What is left of a report once it has been made to fit.
fn delivered(report: &Report, sent: &Value) -> Delivered {
    let question = report.view().and_then(|view| view.pending()?.question.as_ref());
    Delivered {
        question: question.is_some_and(|question| sent["question"] == question.text),
        earlier_turns: sent.get("earlier_turns").is_some(),
    }
}

struct CallObserver<'a> {
    call: &'a ToolCall<'a>,
    steps: mpsc::Sender<String>,
    shape: ReplyShape,
}

impl Observer for CallObserver<'_> {
    fn step(&self, turn: &TurnId, line: &str) {
        let line =
            if self.shape == ReplyShape::One { line.to_owned() } else { format!("{}: {line}", turn.session) };
        self.steps.try_send(line).ok();
    }

    fn asked(&self, turn: &TurnId, question: &Question) -> bool {
        let context = &self.call.context;
        let has_forms = approval::host_has_forms(context);
        // The calling model answers its own questions. A stateless host is asked in the reply. Both end the wait.
        if question.audience != Audience::User || (has_forms && host::is_stateless(context)) {
            return false;
        }
        // A host with no forms must not refuse the request of a turn that another host started.
        if has_forms || self.call.server.sessions.owns(turn) {
            approval::ask_in_background(self.call, turn, question);
        }
        true
    }
}
