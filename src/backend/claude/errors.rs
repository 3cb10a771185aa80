//! claude's errors in our words.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};

use crate::backend::diagnose;
use crate::domain::{Failure, Outlook, Reason};

/// The kinds of error that claude names.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    #[serde(alias = "oauth_org_not_allowed", alias = "verification_required")]
    AuthenticationFailed,
    CloudCredentialError,
    RateLimit,
    #[serde(alias = "account_on_hold")]
    BillingError,
    #[serde(alias = "overloaded")]
    ServerError,
    /// The model was asked to go on several times, and each reply met the limit again.
    MaxOutputTokens,
    #[serde(other)]
    Other,
}

impl ErrorKind {
    pub fn failure(self, status: Option<u64>, words: &str) -> Failure {
        match self {
            Self::AuthenticationFailed => diagnose::known(Reason::SignedOut, words),
            Self::CloudCredentialError => diagnose::known(Reason::SignedOut, words)
                .and("Renew the credentials of the cloud that claude is set to use."),
            Self::RateLimit => diagnose::known(Reason::Quota, words),
            Self::BillingError => {
                Failure { outlook: Outlook::Final, ..diagnose::known(Reason::Quota, words) }
            }
            Self::ServerError => diagnose::known(Reason::Unreachable, words),
            Self::MaxOutputTokens | Self::Other => diagnose::failure(status, words),
        }
    }
}

/// The failure of a request that claude will make again. It gives only the name of the error's kind.
pub fn retried(name: &str, status: Option<u64>) -> Failure {
    let named: StrDeserializer<Error> = name.into_deserializer();
    let kind = ErrorKind::deserialize(named).unwrap_or(ErrorKind::Other);
    let detail = status.map_or("no response".to_owned(), |status| format!("HTTP {status}"));
    let words = format!("{name} ({detail})");
    match (kind, status) {
        (ErrorKind::Other | ErrorKind::ServerError, None) => diagnose::no_response(&words),
        _ => diagnose::retried(kind.failure(status, &words)),
    }
}
