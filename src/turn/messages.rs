//! What goes into a turn's state machine, and what comes out.

use std::time::Duration;

use serde_json::Value;

use crate::domain::{Change, CheckReport, Event, Failure, Outcome, Question, Reply};

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    /// The turn has left the queue, and its workspace is being prepared.
    Admitted(Timing),
    /// For each of the task's backends, the spent quota that another turn has lately met there.
    Prepared(Result<Vec<Option<Failure>>, Failure>),
    /// The result of [`Work::Prompt`].
    Prompted(Result<Answer, Fault>),
    /// The result of [`Work::Examine`].
    Examined(Findings),
    /// The result of [`Work::Check`].
    Checked(CheckResult),
    /// The result of [`Work::Close`].
    Closed(Closing),

    Event(Event),
    /// The backend has met a fault, and will try its model again by itself.
    Retrying(Fault),
    /// The backend has begun an edit, or a command that could be one.
    MayWrite,
    /// It has finished one.
    Wrote,
    Asked(Question),
    Answered {
        question: String,
        reply: Reply,
    },
    Stop(Failure),
    /// The time that [`super::Machine::next_deadline`] gave has come.
    Tick,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Takes the place of any work that is under way.
    Start(Work),
    /// Breaks off the making of a worktree, or a snapshot.
    StopScanning,
    /// Stops the turn's processes without waiting for the work that should have done so.
    Kill,
    Log(Event),
    /// The turn has begun to run, or runs again after a question.
    Run,
    Ask(Question),
    /// Hands the reply to the backend that asked.
    Tell(Reply),
    End(Box<Ended>),
}

/// What takes time. A backend is named by its place in [`crate::domain::Task::engines`].
#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    Prompt {
        backend: usize,
        message: Message,
        /// Whether a fault cut this same message short before.
        is_repeat: bool,
    },
    /// Stops the backend, and finds out what is asked for.
    Examine {
        changes: bool,
        other_starts: bool,
    },
    Check,
    /// Compares the workspace. Only a backend whose answer stands is left running.
    Close {
        answered_by: Option<usize>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    Task {
        failed_checks: Vec<FailedCheck>,
    },
    /// The check has failed on this backend's work.
    Repair(FailedCheck),
    /// The answer does not fit the schema.
    Correction {
        answer: String,
        mismatch: String,
    },
}

/// A check that has failed, and the backend whose work it ran on.
#[derive(Debug, Clone, PartialEq)]
pub struct FailedCheck {
    pub backend: String,
    pub result: CheckResult,
}

/// The config's limits, as they are when the turn leaves the queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Timing {
    pub stall: Duration,
    pub retry: Duration,
    pub approval: Duration,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    pub text: String,
    /// The limit on steps, tokens or size that cut it short.
    pub limit: Option<String>,
    /// If the task has a schema: the value that fits it, or why there is none.
    pub output: Option<Result<Value, String>>,
}

/// A backend's failure, with what decides whether to wait for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub failure: Failure,
    /// Until the backend tries again, or until the service expects to be back.
    pub wait: Option<Duration>,
    pub moment: Moment,
    /// Whether the endpoint has answered another turn since this one was submitted.
    pub has_answered_others: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The backend had not been given the prompt yet.
    Starting,
    Working,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Findings {
    pub has_changed_files: bool,
    /// A turn that started at the same time, on the same account, has got through to the model.
    pub has_other_started: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CheckResult {
    /// For the caller and the store, with all that looks like a secret masked.
    pub report: CheckReport,
    /// The end of the output for a model to work from, with only known secrets masked.
    pub output: String,
    /// Whether `output` stands for a secret anywhere.
    pub hides_a_secret: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Closing {
    /// `None` when the workspace was not compared.
    pub changes: Option<Vec<Change>>,
    /// The latest thing that the agent said, final or not.
    pub text_so_far: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ended {
    pub outcome: Outcome,
    /// The answer or, after an error, the text so far.
    pub text: String,
    pub answered_by: Option<usize>,
}
