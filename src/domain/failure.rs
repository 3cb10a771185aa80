use serde::{Deserialize, Serialize};

use super::Timestamp;

/// Why there is no finished answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    InvalidRequest,
    NotInstalled,
    SignedOut,
    Quota,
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

/// An error as a caller sees it. `message` holds the cause and then the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    /// The backend's own exit code, when it exited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// When a spent quota is expected back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), exit_code: None, retry_at: None }
    }

    /// Turns an I/O error into a failure that says what could not be done.
    pub fn cannot(action: &str) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::failed(format!("Cannot {action}: {error}.")).and("Correct that and try again.")
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidRequest, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Reason::Failed, message)
    }

    /// The first sentence, without the remedy.
    pub fn cause(&self) -> &str {
        self.message.split(". ").next().unwrap_or_default()
    }

    /// Adds a sentence, usually the remedy.
    #[must_use]
    pub fn and(mut self, sentence: impl AsRef<str>) -> Self {
        let cause = self.message.trim_end().trim_end_matches('.');
        self.message = format!("{cause}. {}", sentence.as_ref());
        self
    }
}
