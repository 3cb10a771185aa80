//! The part of a call that waits: progress, the cancel rule, and asking the person for approval.

use std::collections::BTreeMap;
use std::time::Duration;

use rmcp::model::{CallToolResponse, ElicitRequestParams, InputRequiredResult, ProgressNotificationParam};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::call::{Call, TIME_TO_START, reply};
use super::host::{self, Patience};
use super::{fit, several, wire};
use crate::domain::text::printable;
use crate::domain::{Audience, Failure, Question, Reply, TurnId};
use crate::session::{Delivered, Observer, Reach, Report, Subject, Until, Waited};

/// Claude Code gives up on a call that has been silent for long.
const HEARTBEAT: Duration = Duration::from_secs(20);
/// A host that reads slowly misses steps, and costs us no memory.
const UNSENT_STEPS: usize = 64;

/// All that a call needs in order to go on waiting. A host on the stateless revision carries it
/// for us while its user is asked.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub subjects: Vec<Subject>,
    pub shape: Shape,
    pub until: Until,
    pub stop_rest: bool,
    /// Whether this call started the turns, so that cancelling it stops them.
    pub is_starter: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    One,
    Several,
}

impl Waiting {
    pub fn on(subjects: Vec<Subject>, shape: Shape) -> Self {
        Self { subjects, shape, until: Until::All, stop_rest: false, is_starter: false }
    }
}

impl Call<'_> {
    pub fn patience(&self) -> Patience {
        Patience::of(&self.context, self.server.sessions.config_or_defaults().ok().as_ref())
    }

    pub fn deadline(&self) -> Instant {
        self.began + self.patience().wait(self.wait_ms)
    }

    /// From then on, the host may have given up on this call without telling us.
    pub fn end_of_sure_wait(&self) -> Instant {
        self.began + self.patience().default.max(TIME_TO_START)
    }

    pub async fn wait(&self, waiting: Waiting) -> CallToolResponse {
        let (sessions, subjects) = (&self.server.sessions, &waiting.subjects);
        let (steps, mut unsent) = mpsc::channel(UNSENT_STEPS);
        let watcher = Watcher { call: self, steps, shape: waiting.shape };
        let waited = tokio::select! {
            biased;
            () = self.context.ct.cancelled() => {
                // This early, a person pressed stop. Later, it is only the host running out of patience.
                if waiting.is_starter && self.began.elapsed() < self.patience().default {
                    sessions.cancel(subjects, Reach::Exactly).await;
                }
                Waited::OutOfTime
            }
            () = self.report_progress(&mut unsent) => Waited::OutOfTime,
            waited = sessions.wait(subjects, waiting.until, Some(self.deadline()), &watcher) => waited,
        };
        match waited {
            Waited::Asks(turn, question) if question.audience == Audience::User => {
                let request =
                    json!({"approval": {"method": "elicitation/create", "params": approval(&question)}});
                let state = json!((waiting, turn, question.id)).to_string();
                return CallToolResponse::InputRequired(InputRequiredResult::new(
                    Some(wire(request)),
                    Some(state),
                ));
            }
            Waited::Met if waiting.stop_rest => sessions.cancel(subjects, Reach::WithEarlier).await,
            _ => {}
        }
        let mut reports = Vec::new();
        for subject in subjects {
            let mut report = sessions.report(subject).await;
            // No reply holds more, and a batch of long answers should not all be in memory.
            fit::drop_excess(&mut report);
            reports.push(report);
        }
        let result = match waiting.shape {
            Shape::One => fit::report(&reports[0]),
            Shape::Several => several::reply(&reports),
        };
        // The host throws away the reply to a call that it has cancelled.
        if !self.context.ct.is_cancelled() {
            let sent = result["sessions"].as_array().map_or(std::slice::from_ref(&result), Vec::as_slice);
            let is_in_time = Instant::now() < self.end_of_sure_wait();
            for (report, sent) in reports.iter().zip(sent) {
                let delivered = delivered(report, sent);
                sessions.note_delivered(
                    report,
                    Delivered { question: delivered.question && is_in_time, ..delivered },
                );
            }
        }
        reply(result)
    }

    /// The host has repeated a call, with its user's answer.
    pub async fn resume(
        &self,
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
            self.server.sessions.answer(&turn.session, &question, decision(response)).await.ok();
        }
        Ok(self.wait(waiting).await)
    }

    /// Never returns.
    async fn report_progress(&self, steps: &mut mpsc::Receiver<String>) {
        let Some(token) = self.context.meta.get_progress_token() else { return std::future::pending().await };
        for count in 1_u32.. {
            let step = tokio::time::timeout(HEARTBEAT, steps.recv()).await.ok().flatten();
            let message = step.unwrap_or_else(|| "still working".to_owned());
            let progress = ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
            self.context.peer.notify_progress(progress).await.ok();
        }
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

struct Watcher<'a> {
    call: &'a Call<'a>,
    steps: mpsc::Sender<String>,
    shape: Shape,
}

impl Observer for Watcher<'_> {
    fn step(&self, turn: &TurnId, line: &str) {
        let line =
            if self.shape == Shape::One { line.to_owned() } else { format!("{}: {line}", turn.session) };
        self.steps.try_send(line).ok();
    }

    fn asked(&self, turn: &TurnId, question: &Question) -> bool {
        let context = &self.call.context;
        let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
        let has_forms = elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
        if question.audience != Audience::User || (has_forms && host::is_stateless(context)) {
            return false;
        }
        if !has_forms && !self.call.server.sessions.owns(turn) {
            return true;
        }
        let (server, peer, id, question) =
            (self.call.server.clone(), context.peer.clone(), turn.session.clone(), question.clone());
        if server.asking.lock().is_ok_and(|mut asking| asking.insert(question.id.clone())) {
            // Its own task, because the person may take longer than this call can wait.
            tokio::spawn(async move {
                let response =
                    if has_forms { peer.create_elicitation(approval(&question)).await.ok() } else { None };
                let unaskable = "approvals is \"user\", but this host could not ask the user, so the request was refused.";
                let reply = response
                    .map_or_else(|| Reply::Missing(unaskable.into()), |response| decision(&json!(response)));
                server.sessions.answer(&id, &question.id, reply).await.ok();
                server.asking.lock().map(|mut asking| asking.remove(&question.id)).ok();
            });
        }
        true
    }
}

/// Accepting the form is the approval. Its one field need not be filled in.
fn approval(question: &Question) -> ElicitRequestParams {
    let mut fields = json!({});
    if let Some(scope) = &question.scope {
        let title = printable(&format!("Allow {scope} for the rest of this session"));
        fields["for_session"] = json!({"type": "boolean", "title": title, "default": false});
    }
    let schema = json!({"type": "object", "properties": fields});
    wire(json!({"mode": "form", "message": printable(&question.text), "requestedSchema": schema}))
}

fn decision(response: &Value) -> Reply {
    match (response["action"] == "accept", response["content"]["for_session"] == true) {
        (true, true) => Reply::AllowForSession,
        (true, false) => Reply::Allow,
        (false, _) => Reply::Refuse,
    }
}
