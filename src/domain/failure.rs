use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Remedy, Timestamp};

/// Why there is no finished answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    InvalidRequest,
    NotInstalled,
    SignedOut,
    Quota,
    Budget,
    Unreachable,
    Timeout,
    Stalled,
    Cancelled,
    Interrupted,
    Empty,
    Failed,
}

impl Reason {
    /// The reason that an HTTP status from a model's endpoint stands for.
    pub fn from_http(status: u16) -> Self {
        match status {
            401 | 403 => Self::SignedOut,
            402 | 429 => Self::Quota,
            408 | 500.. => Self::Unreachable,
            _ => Self::Failed,
        }
    }

    /// Whether the backend could not be used at all, so that another might do the same task.
    pub fn is_unavailable(self) -> bool {
        matches!(self, Self::NotInstalled | Self::SignedOut | Self::Quota | Self::Unreachable)
    }
}

/// Whether a fault may pass if it is waited out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Outlook {
    #[default]
    Final,
    /// An overload, a per-minute limit, a dropped stream, a model that is loading or a locked database.
    Passing,
    /// Nothing answered. That may pass only at an endpoint that has answered before.
    NoResponse,
    /// The login was refused while it was being refreshed.
    LoginRefresh,
}

/// An error as a caller sees it. It displays as its cause and then its remedies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    #[serde(rename = "message")]
    pub cause: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// The backend's own exit code, when it exited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// When a spent quota is expected back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    #[serde(skip)]
    pub outlook: Outlook,
}

impl Failure {
    pub fn new(reason: Reason, cause: impl Into<String>) -> Self {
        let outlook = match reason {
            Reason::Quota | Reason::Unreachable => Outlook::Passing,
            _ => Outlook::Final,
        };
        Self { reason, cause: cause.into(), remedies: Vec::new(), exit_code: None, retry_at: None, outlook }
    }

    /// Turns an I/O error into a failure that says what could not be done.
    pub fn cannot(action: &str) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::failed(format!("Cannot {action}: {error}.")).and(Remedy::CorrectAndRetry)
    }

    /// A refusal of bad input, which always says what to do instead.
    pub fn invalid(cause: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self::new(Reason::InvalidRequest, cause).and(remedy)
    }

    pub fn failed(cause: impl Into<String>) -> Self {
        Self::new(Reason::Failed, cause)
    }

    #[must_use]
    pub fn and(mut self, remedy: impl Into<Remedy>) -> Self {
        self.remedies.push(remedy.into());
        self
    }

    /// The same failure, with words before its cause that say where it arose.
    #[must_use]
    pub fn within(self, place: &str) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// The cause, as a part of a longer sentence.
    pub fn clause(&self) -> &str {
        self.cause.trim_end().trim_end_matches('.')
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.cause.clone();
        for remedy in &self.remedies {
            text = format!("{}. {remedy}", text.trim_end().trim_end_matches('.'));
        }
        f.write_str(&text)
    }
}

impl std::error::Error for Failure {}
