//! The result: what a caller is told about a turn.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::{Front, Opened, Rejection, Sessions, lock};
use crate::domain::Permission;
use crate::domain::text::one_line;
use crate::domain::{Change, CheckReport, Ending, Failure, Outcome, Reason, SessionId, TurnId, Usage};
use crate::policy::allow_hint;
use crate::sandbox::words;
use crate::store::{Audience, Folder, Part, Question, SessionRecord, TurnRecord, TurnState};
use crate::worker;

const SHOWN_REMEDIES: usize = 5;
const SHOWN_STEPS: usize = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Success,
    Partial,
    #[default]
    Error,
    Queued,
    Running,
    WaitingInput,
}

impl Status {
    pub fn of(state: &TurnState) -> Self {
        match state {
            TurnState::Queued => Self::Queued,
            TurnState::Running => Self::Running,
            TurnState::Waiting(_) => Self::WaitingInput,
            TurnState::Ended(outcome) => match outcome.ending {
                Ending::Success => Self::Success,
                Ending::Partial(_) => Self::Partial,
                Ending::Error(_) => Self::Error,
            },
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::WaitingInput)
    }
}

/// The fields are the contract that `docs/tools.md` describes.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub status: Status,
    pub reason: Option<String>,
    pub result: String,
    pub error: Option<String>,
    pub agent: Option<String>,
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
    pub worktree: Option<PathBuf>,
    pub backend_session_id: Option<String>,
    pub retry_at: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub activity: Vec<String>,
    pub question: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub available_agents: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub next_offset: Option<usize>,
    pub next: Option<String>,
}

impl From<Rejection> for Report {
    fn from(rejection: Rejection) -> Self {
        let mut report = Self { available_agents: rejection.available_agents, ..Self::default() };
        report.fail(&rejection.failure);
        report
    }
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Rejection::from(failure).into()
    }
}

impl Report {
    fn fail(&mut self, failure: &Failure) {
        if self.result.is_empty() {
            self.result.clone_from(&failure.message);
        }
        self.error = Some(failure.message.clone());
        self.reason = Some(failure.reason.to_string());
        self.exit_code =
            Some(if failure.reason == Reason::Timeout { 124 } else { failure.exit_code.unwrap_or(1) });
        self.retry_at = failure.retry_at.map(|time| time.to_string());
    }

    fn end(&mut self, outcome: Outcome, level: Permission, session: &SessionRecord, front: Front) {
        self.exit_code = Some(0);
        self.reason = outcome.ending.reason();
        if let Ending::Error(failure) = &outcome.ending {
            self.fail(failure);
        }
        self.next = next_steps(&outcome, level, session, front);
        self.denied = outcome.denied.iter().map(|action| one_line(&action.to_string(), 300)).collect();
        self.denied.extend(outcome.blocked.iter().map(|blocked| one_line(&blocked.to_string(), 500)));
        self.usage = Some(outcome.usage).filter(|usage| !usage.is_unknown());
        self.notes.extend(outcome.notes);
        (self.backend, self.model, self.backend_session_id) =
            (Some(outcome.backend), outcome.model, outcome.backend_session_id);
        (self.changes, self.check, self.output) = (outcome.changes, outcome.check, outcome.output);
        self.execution_time = Some(outcome.execution_ms);
    }

    fn pend(&mut self, opened: &Opened, turn: &TurnRecord, front: Front) {
        let question = opened.open_question().map(|(_, question)| question);
        let id = &opened.record.id;
        let wait = front.pick(
            "Call wait_sessions with this session_id for the result. Do not start the task again.".to_owned(),
            format!("For the result: understudy show {id} --wait"),
        );
        let (result, next) = match (question.as_ref().map(|question| question.audience), self.status) {
            (None, Status::Queued) => {
                ("Not started yet: this turn is waiting for its place in the queue.", wait)
            }
            (None, _) => ("Not finished yet: the agent is still working.", wait),
            (Some(Audience::User), _) => {
                ("Not finished yet: the agent is waiting for the user's approval.", wait)
            }
            (Some(Audience::Caller), _) => (
                "Not finished yet: the agent is waiting for approval.",
                front.pick("Call answer_session with `allow` true or false.".into(), wait),
            ),
            (Some(Audience::Anyone), _) => (
                "Not finished yet: the agent is waiting for an answer.",
                front.pick("Call answer_session with the answer in `message`.".into(), wait),
            ),
        };
        (self.result, self.next) = (result.to_owned(), Some(next));
        self.execution_time = turn.running_ms();
        self.activity = latest_steps(&opened.folder, turn.number, SHOWN_STEPS);
        if let Some(question) = question {
            (self.status, self.question) = (Status::WaitingInput, Some(question.text));
        }
    }
}

impl Sessions {
    /// The turn as it stands now. What goes wrong in reading it is reported in the same form.
    pub async fn report(&self, turn: &TurnId) -> Report {
        let read = async {
            let opened = self.open(&turn.session).await?;
            let (record, answer) = self.standing(&opened, turn.number)?;
            let mut report = Report {
                status: Status::of(&record.state),
                agent: opened.record.agent_name().map(str::to_owned),
                session_id: Some(turn.session.clone()),
                turn: Some(turn.number),
                label: record.task.label.clone(),
                backend: Some(record.task.engine.backend.clone()),
                worktree: opened.record.worktree.as_ref().map(|worktree| worktree.path().to_owned()),
                notes: record.notes.clone(),
                ..Report::default()
            };
            if let TurnState::Ended(outcome) = record.state {
                report.result = answer.map_or_else(|| opened.folder.read(turn.number, Part::Answer), Ok)?;
                report.end(*outcome, record.task.permission, &opened.record, self.0.front);
            } else {
                report.pend(&opened, &record, self.0.front);
            }
            Ok(report)
        };
        read.await.unwrap_or_else(|failure: Failure| Report {
            session_id: Some(turn.session.clone()),
            ..failure.into()
        })
    }

    /// The turn's record, and its answer if that is not in the store. A turn is pending only while
    /// its worker lives, whatever its file says.
    pub(super) fn standing(
        &self,
        opened: &Opened,
        number: u32,
    ) -> Result<(TurnRecord, Option<String>), Failure> {
        opened.check_turn(number)?;
        if let Some(unsaved) =
            lock(&self.0.unsaved).get(&TurnId { session: opened.record.id.clone(), number })
        {
            return Ok((unsaved.turn.clone(), Some(unsaved.answer.clone())));
        }
        let is_alive = opened.folder.is_alive();
        let record = opened.folder.turn(number)?;
        if is_alive || matches!(record.state, TurnState::Ended(_)) {
            return Ok((record, None));
        }
        let (outcome, text) = worker::interrupted(&opened.folder, &record);
        Ok((TurnRecord { state: TurnState::Ended(Box::new(outcome)), ..record }, Some(text)))
    }
}

impl Opened {
    pub(super) fn check_turn(&self, number: u32) -> Result<(), Failure> {
        let (id, turns) = (&self.record.id, self.record.turns);
        let message = || Failure::invalid(format!("Session '{id}' has no turn {number}. Use 1 to {turns}."));
        (1..=turns).contains(&number).then_some(()).ok_or_else(message)
    }

    /// The turn that the session stands at: its last, unless that was stopped in the queue while
    /// an earlier one goes on.
    pub(super) fn current_turn(&self) -> u32 {
        let turns = (1..=self.record.turns).rev().flat_map(|number| self.folder.turn(number));
        let is_over = |turn: &TurnRecord| matches!(turn.state, TurnState::Ended(_));
        let current = turns.into_iter().find(|turn| turn.started.is_some() || !is_over(turn));
        current.filter(|turn| !is_over(turn)).map_or(self.record.turns, |turn| turn.number)
    }

    /// The question that holds the session up, and the turn that asked it.
    pub(super) fn open_question(&self) -> Option<(u32, Question)> {
        let turns = (1..=self.record.turns).rev().flat_map(|number| self.folder.turn(number));
        let current = turns.into_iter().find(|turn| turn.started.is_some())?;
        match current.state {
            TurnState::Waiting(question) if self.folder.is_alive() => Some((current.number, question)),
            _ => None,
        }
    }
}

fn next_steps(outcome: &Outcome, level: Permission, session: &SessionRecord, front: Front) -> Option<String> {
    let id = &session.id;
    let mut steps = Vec::new();
    for remedy in outcome.blocked.iter().filter_map(|blocked| words::remedy(&blocked.limit, level)) {
        if !steps.contains(&remedy) && steps.len() < SHOWN_REMEDIES {
            steps.push(remedy);
        }
    }
    steps.extend(allow_hint(&outcome.wanted_rules).filter(|_| level > Permission::ReadOnly));
    let can_go_on = match &outcome.ending {
        Ending::Success => false,
        Ending::Partial(_) => true,
        Ending::Error(failure) => matches!(
            failure.reason,
            Reason::Timeout | Reason::Stalled | Reason::Cancelled | Reason::Interrupted
        ),
    };
    if can_go_on {
        let terminal = format!("To continue: understudy run --session {id} PROMPT");
        steps.push(
            front.pick("To continue, call run_agent with this session_id and a prompt.".into(), terminal),
        );
    }
    if outcome.changes.as_ref().is_some_and(|changes| !changes.is_empty()) && !session.lacks_worktree() {
        steps.push(match (front, &session.worktree) {
                (Front::Server, None) => "inspect_session (view diff) shows the changes; undo_changes reverts them.".into(),
                (Front::Server, Some(_)) => "The changes are only in the worktree: apply_changes brings them home; stop_sessions with discard drops them.".into(),
                (Front::Terminal, None) => format!("To review or revert: understudy diff {id}, understudy undo {id}"),
                (Front::Terminal, Some(_)) => format!("The changes are only in the worktree: understudy diff {id}, understudy apply {id}"),
            });
    }
    (!steps.is_empty()).then(|| steps.join(front.pick(" ", "\n")))
}

pub(super) fn failure_of(state: &TurnState) -> Option<&Failure> {
    match state {
        TurnState::Ended(outcome) => match &outcome.ending {
            Ending::Error(failure) => Some(failure),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn latest_steps(folder: &Folder, turn: u32, count: usize) -> Vec<String> {
    let mut steps: Vec<String> =
        folder.events(turn, 48 << 10).iter().filter_map(|logged| logged.event.step()).collect();
    steps.split_off(steps.len().saturating_sub(count))
}
