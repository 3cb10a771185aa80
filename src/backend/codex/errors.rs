//! codex's errors in our words.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::backend::diagnose;
use crate::backend::reading::or_default;
use crate::domain::{Failure, Reason};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnError {
    message: String,
    additional_details: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    codex_error_info: Option<ErrorInfo>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ErrorInfo {
    Named(NamedError),
    /// A failed connection. The one key says at which stage it failed.
    Connection(BTreeMap<String, FailedConnection>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum NamedError {
    Unauthorized,
    #[serde(alias = "internalServerError")]
    ServerOverloaded,
    #[serde(
        alias = "rateLimitExceeded",
        alias = "apiKeySpendLimitExceeded",
        alias = "projectSpendLimitExceeded",
        alias = "organizationSpendLimitExceeded"
    )]
    UsageLimitExceeded,
    ContextWindowExceeded,
    SessionBudgetExceeded,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FailedConnection {
    http_status_code: Option<u64>,
}

impl TurnError {
    pub fn failure(&self) -> Failure {
        let words = self.words();
        let failure = diagnose::failure(self.status(), &words);
        match &self.codex_error_info {
            Some(ErrorInfo::Named(NamedError::Unauthorized)) => diagnose::known(Reason::SignedOut, &words),
            Some(ErrorInfo::Named(NamedError::ServerOverloaded)) => {
                diagnose::known(Reason::Unreachable, &words)
            }
            Some(ErrorInfo::Named(NamedError::UsageLimitExceeded)) => diagnose::known(Reason::Quota, &words),
            Some(ErrorInfo::Connection(_)) if self.status().is_none() && failure.reason == Reason::Failed => {
                diagnose::no_response(&words)
            }
            _ => failure,
        }
    }

    /// Which limit has cut the answer short, if one has.
    pub fn limit(&self) -> Option<String> {
        match self.codex_error_info {
            Some(ErrorInfo::Named(NamedError::ContextWindowExceeded | NamedError::SessionBudgetExceeded)) => {
                Some(self.message.clone())
            }
            // codex has no kind for this one.
            _ if self.message.contains("reason: max_output_tokens") => {
                Some(diagnose::OUTPUT_LIMIT.to_owned())
            }
            _ => None,
        }
    }

    /// codex tries WebSocket five times and then HTTPS. A proxy that refuses the first, often with a 403,
    /// says nothing about the login or about the second.
    pub fn is_refused_websocket(&self) -> bool {
        let words = self.words();
        (words.contains("url: ws://") || words.contains("url: wss://")) && self.status() != Some(401)
    }

    fn words(&self) -> String {
        format!("{} {}", self.message, self.additional_details.as_deref().unwrap_or_default())
    }

    fn status(&self) -> Option<u64> {
        match &self.codex_error_info {
            Some(ErrorInfo::Connection(stages)) => stages.values().next()?.http_status_code,
            _ => None,
        }
    }
}
