//! A report as JSON. The fields are the contract that `docs/tools.md` describes.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::Front;
use super::report::{Answered, Report};
use super::view::Status;
use crate::domain::text::one_line;
use crate::domain::{Change, CheckReport, EndReason, Ending, Outcome, Reason, RunStep, SessionId, Usage};

const MAX_ROW_CHARS: usize = 300;
const MAX_ROW_ENTRIES: usize = 10;

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize)]
pub struct ReportJson {
    pub status: Status,
    pub reason: Option<EndReason>,
    pub result: String,
    pub error: Option<String>,
    pub agent: Option<String>,
    pub workflow: Option<String>,
    pub session_id: Option<SessionId>,
    pub turn: Option<u32>,
    pub label: Option<String>,
    pub backend: Option<String>,
    pub model: Option<String>,
    pub exit_code: Option<i32>,
    pub execution_time: Option<u64>,
    pub usage: Option<Usage>,
    pub changes: Option<Vec<Change>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    pub check: Option<CheckReport>,
    pub output: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepRow>,
    /// How many there are, when that is more.
    pub steps_total: Option<usize>,
    pub worktree: Option<PathBuf>,
    pub backend_session_id: Option<String>,
    pub retry_at: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub activity: Vec<String>,
    pub question: Option<String>,
    pub question_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_turns: Vec<EarlierTurn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub available_agents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub next_offset: Option<usize>,
    pub next: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct EarlierTurn {
    pub turn: u32,
    pub status: Status,
    pub reason: Option<EndReason>,
    /// The start of its answer, or of its error.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub result: String,
    /// The first of the paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// How many there are, when that is more.
    pub changes_total: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    pub check_passed: Option<bool>,
    pub cost_usd: Option<f64>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct StepRow {
    pub label: String,
    pub session_id: Option<SessionId>,
    pub backend: Option<String>,
    pub status: Status,
    pub reason: Option<EndReason>,
    pub error: Option<String>,
    pub check_passed: Option<bool>,
    pub cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub made_good: bool,
}

impl ReportJson {
    pub fn new(report: &Report, front: Front) -> Self {
        let next = report.next_steps(front).join(front.pick(" ", "\n"));
        let mut json = Self {
            status: report.status(),
            reason: report.reason(),
            result: report.text(),
            session_id: report.session().cloned(),
            label: report.label().cloned(),
            next: Some(next).filter(|next| !next.is_empty()),
            ..Self::default()
        };
        match report {
            Report::Turn { turn, earlier } => {
                json.add_turn(turn);
                json.earlier_turns = earlier.iter().map(EarlierTurn::new).collect();
            }
            Report::Rejected(rejection) => json.available_agents.clone_from(&rejection.available_agents),
            Report::Starting { .. } => {}
        }
        if let Some(failure) = report.failure() {
            json.error = Some(failure.to_string());
            json.exit_code =
                Some(if failure.reason == Reason::Timeout { 124 } else { failure.exit_code.unwrap_or(1) });
            json.retry_at = failure.retry_at.map(|time| time.to_string());
        }
        json
    }

    fn add_turn(&mut self, Answered { view, .. }: &Answered) {
        self.agent.clone_from(&view.agent);
        self.turn = Some(view.id.number);
        self.workflow.clone_from(&view.workflow);
        self.backend = Some(view.backend().to_owned()).filter(|_| view.workflow.is_none());
        self.execution_time = view.execution_ms();
        self.worktree = view.worktree().cloned();
        self.notes.clone_from(&view.notes);
        if let Some(pending) = view.pending() {
            self.activity.clone_from(&pending.activity);
            self.question = pending.question.as_ref().map(|question| question.text.clone());
            self.question_id = pending.question.as_ref().map(|question| question.id.clone());
        }
        if let Some(outcome) = view.outcome() {
            self.exit_code = Some(0);
            self.model.clone_from(&outcome.model);
            self.backend_session_id.clone_from(&outcome.backend_session_id);
            self.usage = Some(outcome.usage).filter(|usage| !usage.is_unknown());
            self.changes.clone_from(&outcome.changes);
            self.denied = refusals(outcome);
            self.check = outcome.check.as_ref().map(CheckReport::in_brief);
            self.output.clone_from(&outcome.output);
            self.steps = outcome.steps.iter().map(StepRow::new).collect();
            // The script's value would stand twice.
            if view.workflow.is_some() && self.output.is_some() {
                self.result = describe_steps(&outcome.steps);
            }
        }
    }
}

impl StepRow {
    pub fn new(step: &RunStep) -> Self {
        let ending = step.ending.as_ref();
        Self {
            label: step.label.clone(),
            session_id: step.session.clone(),
            backend: step.backend.clone(),
            status: ending.map_or(Status::Running, Status::of),
            reason: ending.and_then(Ending::reason),
            error: ending
                .and_then(Ending::failure)
                .map(|failure| one_line(&failure.to_string(), MAX_ROW_CHARS)),
            check_passed: step.check_passed,
            cost_usd: step.cost_usd,
            reused: step.is_reused,
            made_good: step.is_made_good,
        }
    }
}

fn describe_steps(steps: &[RunStep]) -> String {
    let failed: Vec<_> =
        steps.iter().filter(|step| step.fails_the_run()).map(|step| step.label.as_str()).collect();
    let count = if steps.len() == 1 { "1 step".to_owned() } else { format!("{} steps", steps.len()) };
    match failed.len() {
        0 => format!("The workflow finished in {count}. Its result is `output`."),
        _ => format!(
            "Of {count}, {} failed: {}. `output` lacks their work.",
            failed.len(),
            one_line(&failed.join(", "), MAX_ROW_CHARS)
        ),
    }
}

impl EarlierTurn {
    pub fn new(Answered { view, answer }: &Answered) -> Self {
        let outcome = view.outcome().cloned().unwrap_or_default();
        let changes = outcome.changes.as_deref().unwrap_or_default();
        let text = outcome.ending.failure().map_or(answer.as_str(), |failure| &failure.cause);
        let mut row = Self {
            turn: view.id.number,
            status: view.status(),
            reason: view.reason(),
            result: one_line(text, MAX_ROW_CHARS),
            changes: changes.iter().map(|change| change.path.clone()).collect(),
            changes_total: None,
            denied: refusals(&outcome),
            check_passed: outcome.check.as_ref().map(|check| check.passed),
            cost_usd: outcome.usage.cost_usd,
        };
        row.shorten(MAX_ROW_ENTRIES);
        row
    }

    /// Leaves this many entries in each list, and text in proportion.
    pub fn shorten(&mut self, entries: usize) {
        if self.changes.len() > entries {
            self.changes_total.get_or_insert(self.changes.len());
        }
        self.changes.truncate(entries);
        self.denied.truncate(entries);
        self.result = if entries == 0 { String::new() } else { one_line(&self.result, entries * 30) };
    }
}

/// What was refused, and what a limit of the sandbox made fail, a line each.
pub fn refusals(outcome: &Outcome) -> Vec<String> {
    let denied = outcome.denied.iter().map(|action| one_line(&action.to_string(), 300));
    denied.chain(outcome.blocked.iter().map(|blocked| one_line(&blocked.to_string(), 500))).collect()
}
