//! A turn as it stands. Every report, listing, row and reference is made from this.

use std::path::PathBuf;

use serde::Serialize;

use crate::domain::{EndReason, Ending, Outcome, Permission, Question, Timestamp, TurnId, Usage};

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
    pub fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Success => Self::Success,
            Ending::Partial(_) => Self::Partial,
            Ending::Error(_) => Self::Error,
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::WaitingInput)
    }
}

#[derive(Debug, Clone)]
pub struct TurnView {
    pub id: TurnId,
    pub agent: Option<String>,
    /// Its name, if this is a turn of a run.
    pub workflow: Option<String>,
    pub label: Option<String>,
    pub level: Permission,
    pub submitted: Timestamp,
    pub place: WorkPlace,
    /// What there was to say about the request, and then about the run.
    pub notes: Vec<String>,
    pub state: ViewState,
    /// Its answer, when its worker was killed or could not write to the store.
    pub(super) unstored_answer: Option<String>,
    /// Whether earlier turns have left work that is only in the worktree. Finding that out takes a scan, so only a report
    /// sets this, and only for a turn that changed nothing itself.
    pub(super) has_earlier_unapplied_work: bool,
}

/// Where the session works, and so where its changes are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WorkPlace {
    Workspace,
    Worktree(PathBuf),
    /// It has not been made yet, or has been discarded or removed.
    MissingWorktree,
}

#[derive(Debug, Clone)]
pub enum ViewState {
    Pending(Box<Pending>),
    Ended(Box<Outcome>),
}

#[derive(Debug, Clone)]
pub struct Pending {
    /// `None` while it is queued.
    pub running_ms: Option<u64>,
    /// What holds the session up. For a queued turn, an earlier one has asked it.
    pub question: Option<Question>,
    /// The latest steps.
    pub activity: Vec<String>,
    pub backend: String,
    pub usage: Usage,
}

impl TurnView {
    pub fn status(&self) -> Status {
        match &self.state {
            ViewState::Pending(pending) if pending.question.is_some() => Status::WaitingInput,
            ViewState::Pending(pending) if pending.running_ms.is_some() => Status::Running,
            ViewState::Pending(_) => Status::Queued,
            ViewState::Ended(outcome) => Status::of(&outcome.ending),
        }
    }

    pub fn pending(&self) -> Option<&Pending> {
        match &self.state {
            ViewState::Pending(pending) => Some(pending),
            ViewState::Ended(_) => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            ViewState::Pending(_) => None,
            ViewState::Ended(outcome) => Some(outcome),
        }
    }

    pub fn reason(&self) -> Option<EndReason> {
        self.outcome()?.ending.reason()
    }

    /// The one that has the task, or that answered.
    pub fn backend(&self) -> &str {
        match &self.state {
            ViewState::Pending(pending) => &pending.backend,
            ViewState::Ended(outcome) => &outcome.backend,
        }
    }

    pub fn usage(&self) -> Usage {
        match &self.state {
            ViewState::Pending(pending) => pending.usage,
            ViewState::Ended(outcome) => outcome.usage,
        }
    }

    /// Since it left the queue.
    pub fn execution_ms(&self) -> Option<u64> {
        match &self.state {
            ViewState::Pending(pending) => pending.running_ms,
            ViewState::Ended(outcome) => Some(outcome.execution_ms),
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.outcome().and_then(|outcome| outcome.changes.as_ref()).is_some_and(|changes| !changes.is_empty())
    }

    pub fn worktree(&self) -> Option<&PathBuf> {
        match &self.place {
            WorkPlace::Worktree(path) => Some(path),
            WorkPlace::Workspace | WorkPlace::MissingWorktree => None,
        }
    }
}
