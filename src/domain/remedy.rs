use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Spender, Timestamp};

/// What can be done about a failure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// `how` is a sentence of the backend's.
    SignIn {
        how: String,
    },
    WaitForQuota {
        until: Option<Timestamp>,
    },
    CheckEndpoint,
    TryAgain,
    RunDoctor,
    RaiseTimeout,
    RaiseStallTimeout,
    RaiseBudget(Spender),
    Detach,
    CorrectVariable {
        name: String,
    },
    CorrectFile {
        path: PathBuf,
    },
    CorrectAndRetry,
    CorrectOrLeaveOut,
    LeaveOut,
    /// A number has to lie between these two, which are allowed.
    KeepWithin {
        least: u64,
        most: u64,
    },
    /// A list may have this many entries.
    ListFewer {
        most: usize,
    },
    GiveFolder,
    MakeWritable,
    ReadLog,
    WaitForSession,
    NewSession,
    OtherBackend,
    /// Sentences that suit one failure alone.
    Advice(String),
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SignIn { how: text } | Self::Advice(text) => f.write_str(text),
            Self::WaitForQuota { until } => {
                let when = until.map_or("later".to_owned(), |time| format!("after {time}"));
                write!(f, "Try again {when}, or use another `backend` or a `fallback`.")
            }
            Self::CheckEndpoint => {
                f.write_str("Check the network and the endpoint, then try again, or use another `backend`.")
            }
            Self::TryAgain => f.write_str("Try again, or use another `backend`."),
            Self::RunDoctor => f.write_str("Run `understudy doctor` to check it, or use another `backend`."),
            Self::RaiseTimeout => f.write_str("Give it a larger timeout_ms."),
            Self::RaiseStallTimeout => f.write_str("If its model is that slow, raise stall_timeout_secs."),
            Self::RaiseBudget(Spender::Day) => {
                f.write_str("It can go on tomorrow, or once the user raises daily_budget_usd.")
            }
            Self::RaiseBudget(Spender::Nested) => f.write_str("That limit is in its header."),
            Self::RaiseBudget(_) => {
                f.write_str("The work so far is kept. Ask the user before you go on with a new budget.")
            }
            Self::Detach => f.write_str("Use `detach` for a turn that should outlive it."),
            Self::CorrectVariable { name } => {
                write!(f, "Correct {name} in the host's entry, or in the shell.")
            }
            Self::CorrectFile { path } => write!(f, "Correct it in {}.", path.display()),
            Self::CorrectAndRetry => f.write_str("Correct that and try again."),
            Self::CorrectOrLeaveOut => f.write_str("Correct it, or leave it out."),
            Self::LeaveOut => f.write_str("Leave it out."),
            Self::KeepWithin { least, most } if least == most => write!(f, "Use {least}."),
            Self::KeepWithin { least, most } => write!(f, "Use {least} to {most}."),
            Self::ListFewer { most } => write!(f, "The limit is {most}, so list fewer."),
            Self::GiveFolder => f.write_str("Give the absolute path of the project as `cwd`."),
            Self::MakeWritable => f.write_str("Make it writable."),
            Self::ReadLog => f.write_str("Set LOG_FILE to see why."),
            Self::WaitForSession => f.write_str("Wait for the session to see where it stands."),
            Self::NewSession => f.write_str("Start a new session."),
            Self::OtherBackend => f.write_str("Use another `backend`."),
        }
    }
}

impl From<String> for Remedy {
    fn from(advice: String) -> Self {
        Self::Advice(advice)
    }
}

impl From<&str> for Remedy {
    fn from(advice: &str) -> Self {
        Self::Advice(advice.to_owned())
    }
}
