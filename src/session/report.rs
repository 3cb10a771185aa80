//! What a caller is told about a task.

use serde::{Deserialize, Serialize};

use super::Front;
use super::next::NextStep;
use super::view::{Status, TurnView};
use crate::domain::{Audience, EndReason, Failure, Outcome, SessionId, TurnId};

/// What a caller can wait for, and get a report on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Subject {
    Turn(TurnId),
    /// A task of a batch that has not reached its worker yet.
    Starting {
        session: SessionId,
        label: Option<String>,
    },
    Rejected(Rejection),
}

/// Why a task was not started, or a call could not do its job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub failure: Box<Failure>,
    pub available_agents: Vec<String>,
    /// What the caller knows the task by.
    pub session: Option<SessionId>,
    pub label: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Report {
    Turn {
        turn: Box<Answered>,
        /// The session's earlier turns whose results the caller has not seen.
        earlier: Vec<Answered>,
    },
    Starting {
        session: SessionId,
        label: Option<String>,
    },
    Rejected(Rejection),
}

/// A turn with its answer, or its text so far.
#[derive(Debug, Clone)]
pub struct Answered {
    pub view: TurnView,
    pub answer: String,
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self { failure: Box::new(failure), available_agents: Vec::new(), session: None, label: None }
    }
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Self::Rejected(failure.into())
    }
}

impl Report {
    pub fn view(&self) -> Option<&TurnView> {
        match self {
            Self::Turn { turn, .. } => Some(&turn.view),
            Self::Starting { .. } | Self::Rejected(_) => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.view()?.outcome()
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Turn { turn, .. } => turn.view.status(),
            Self::Starting { .. } => Status::Queued,
            Self::Rejected(_) => Status::Error,
        }
    }

    pub fn reason(&self) -> Option<EndReason> {
        match self {
            Self::Rejected(rejection) => Some(EndReason::Error(rejection.failure.reason)),
            _ => self.view()?.reason(),
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Rejected(rejection) => Some(&rejection.failure),
            _ => self.outcome()?.ending.failure(),
        }
    }

    pub fn session(&self) -> Option<&SessionId> {
        match self {
            Self::Turn { turn, .. } => Some(&turn.view.id.session),
            Self::Starting { session, .. } => Some(session),
            Self::Rejected(rejection) => rejection.session.as_ref(),
        }
    }

    pub fn label(&self) -> Option<&String> {
        match self {
            Self::Turn { turn, .. } => turn.view.label.as_ref(),
            Self::Starting { label, .. } | Self::Rejected(Rejection { label, .. }) => label.as_ref(),
        }
    }

    /// The answer, or else what stands in for it.
    pub fn text(&self) -> String {
        let question = self.view().and_then(|view| view.pending()?.question.as_ref());
        match (self, question.map(|question| question.audience)) {
            (_, Some(Audience::User)) => {
                "Not finished yet: the agent is waiting for the user's approval.".into()
            }
            (_, Some(Audience::Caller)) => "Not finished yet: the agent is waiting for approval.".into(),
            (_, Some(Audience::Anyone)) => "Not finished yet: the agent is waiting for an answer.".into(),
            (Self::Starting { .. }, _) => "Not started yet: its material is still being read.".into(),
            _ if self.status() == Status::Queued => {
                "Not started yet: this turn is waiting for its place in the queue.".into()
            }
            (Self::Turn { turn, .. }, _)
                if self.status() == Status::Running && turn.view.workflow.is_some() =>
            {
                "Not finished yet: the workflow is still running.".into()
            }
            _ if self.status() == Status::Running => "Not finished yet: the agent is still working.".into(),
            (Self::Turn { turn, .. }, _) if !turn.answer.is_empty() => turn.answer.clone(),
            _ => self.failure().map(ToString::to_string).unwrap_or_default(),
        }
    }

    pub fn next_steps(&self, front: Front) -> Vec<String> {
        match self {
            Self::Turn { turn, .. } => NextStep::after(&turn.view)
                .iter()
                .map(|step| step.words(front, &turn.view.id.session))
                .collect(),
            Self::Starting { session, .. } => vec![NextStep::Wait.words(front, session)],
            Self::Rejected(_) => Vec::new(),
        }
    }
}
