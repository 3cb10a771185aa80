use serde::{Deserialize, Serialize};

use super::text::one_line;
use super::{Action, Blocked, CheckReport, Reply, RunStep, Usage};

/// What every backend's wire is turned into. These are also the lines of a turn's event log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The turn cannot leave the queue until this is put right.
    Delayed {
        cause: String,
    },
    /// A backend is given the task.
    Attempt {
        backend: String,
        model: Option<String>,
    },
    /// The backend's own id for the conversation, and the model that it uses.
    Opened {
        backend_session_id: Option<String>,
        model: Option<String>,
    },
    /// A piece of the agent's current message. A tool call ends that message.
    Text {
        text: String,
    },
    /// A whole message, in place of any pieces of it that came before.
    Said {
        text: String,
    },
    /// The backend withdrew the message so far, and will start it again.
    Retracted,
    /// The backend is alive and has nothing to show, as while its model reasons.
    Thinking,
    Started {
        id: String,
        action: Action,
    },
    /// The end of what the command with this id has printed.
    Printed {
        id: String,
        text: String,
    },
    Finished {
        id: String,
        ok: bool,
    },
    Denied {
        action: Action,
    },
    /// The backend did this without asking, and the rules would not have allowed it.
    Unasked {
        action: Action,
    },
    Blocked(Blocked),
    /// A command that a limit had stopped was allowed to run outside the sandbox.
    Unblocked {
        command: String,
    },
    /// This entry of `allow_commands` would have let a refused or blocked command through.
    RuleWanted {
        rule: String,
    },
    /// The turn's first command is about to run. The text says what limits it.
    Protection {
        text: String,
    },
    /// The agent has been given a message that the caller sent during the turn.
    Steered {
        text: String,
    },
    Retry {
        cause: String,
        /// Zero where the backend does not say.
        #[serde(default)]
        wait_ms: u64,
    },
    Asked {
        question: String,
    },
    Answered {
        reply: Reply,
    },
    /// What the whole turn has used so far.
    Usage(Usage),
    Checked(CheckReport),
    /// A workflow has begun a phase.
    Phase {
        title: String,
    },
    /// One of a workflow's steps, as it stands now.
    Step(RunStep),
    /// What a workflow's script has logged, or what one of its steps is doing.
    Progress {
        text: String,
    },
    /// Something that the caller should know; it is repeated in the result's `notes`.
    Note {
        text: String,
    },
    /// A note that comes before the model is paid, and so is shown as a step too.
    Warned {
        text: String,
    },
}

impl Event {
    /// The line that a person following the turn sees, if this event is worth one.
    pub fn step(&self) -> Option<String> {
        let line = match self {
            Self::Started { action: Action::Run { command }, .. } => format!("$ {command}"),
            Self::Started { action, .. } => action.to_string(),
            Self::Denied { action } => format!("refused: {action}"),
            Self::Unasked { action } => format!("without asking: {action}"),
            Self::Blocked(blocked) => format!("blocked: {blocked}"),
            Self::Retry { cause, wait_ms: ..1000 } => format!("retrying: {cause}"),
            Self::Retry { cause, wait_ms } => format!("waiting {} s, then retrying: {cause}", wait_ms / 1000),
            Self::Delayed { cause } => format!("waiting: {cause}"),
            Self::Phase { title } => format!("phase: {title}"),
            Self::Step(step) => step.line()?,
            Self::Warned { text } | Self::Progress { text } => text.clone(),
            Self::Asked { question } => format!("asks: {question}"),
            Self::Steered { text } => format!("is told: {text}"),
            Self::Attempt { .. }
            | Self::Printed { .. }
            | Self::Opened { .. }
            | Self::Unblocked { .. }
            | Self::RuleWanted { .. }
            | Self::Answered { .. }
            | Self::Usage(_)
            | Self::Checked(_)
            | Self::Said { .. }
            | Self::Text { .. }
            | Self::Retracted
            | Self::Thinking
            | Self::Finished { .. }
            | Self::Protection { .. }
            | Self::Note { .. } => return None,
        };
        Some(one_line(&line, 160))
    }
}
