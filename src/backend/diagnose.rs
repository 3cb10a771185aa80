//! Telling what went wrong from what a CLI said.

use serde_json::Value;

use super::string_at;
use crate::domain::text::{head, tail};
use crate::domain::{Failure, Reason};
use crate::process::Exit;

const MAX_CAUSE_BYTES: usize = 1500;

/// Phrases in lower case. The first reason with a match wins.
const SIGNS: &[(Reason, &[&str])] = &[
    (
        Reason::SignedOut,
        &[
            "authentication required",
            "not logged in",
            "not signed in",
            "unauthorized",
            "invalid api key",
            "incorrect api key",
            "invalid x-api-key",
            "failed to authenticate",
            "no auth credentials",
            "api key not valid",
            "api key is missing",
            "invalid auth method",
            "missing environment variable",
            "status 401",
        ],
    ),
    (
        Reason::Quota,
        &[
            "usage limit",
            "rate limit",
            "too many requests",
            "quota",
            "resource_exhausted",
            "credit balance",
            "status 429",
        ],
    ),
    (
        Reason::Unreachable,
        &[
            "econnrefused",
            "econnreset",
            "enotfound",
            "etimedout",
            "connection refused",
            "fetch failed",
            "cannot connect",
            "overloaded",
            "status 50",
        ],
    ),
];

/// A failure whose reason comes from an HTTP status if there is one, else from its words.
pub fn failure(status: Option<u64>, message: &str) -> Failure {
    let message = head(message.trim(), MAX_CAUSE_BYTES);
    let by_status = status.and_then(|status| u16::try_from(status).ok()).filter(|status| *status < 600);
    let lower = message.to_lowercase();
    let by_words = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| lower.contains(sign)));
    let reason = by_status.map(Reason::from_http).filter(|reason| *reason != Reason::Failed);
    Failure::new(reason.or(by_words.map(|(reason, _)| *reason)).unwrap_or(Reason::Failed), plain(message))
}

/// The failure of a request that a CLI will make again, as it does only when the fault may pass.
pub fn retried(status: Option<u64>, message: &str) -> Failure {
    let failure = failure(status, message);
    if failure.reason == Reason::Failed {
        Failure { reason: Reason::Unreachable, ..failure }
    } else {
        failure
    }
}

/// `message`, with the body of an API's error replaced by the sentence in it.
fn plain(message: &str) -> String {
    let unwrapped = message.find('{').and_then(|start| {
        let mut values = serde_json::Deserializer::from_str(&message[start..]).into_iter::<Value>();
        let sentence = string_at(&values.next()?.ok()?, "/error/message")?;
        Some(format!("{}{}{}", &message[..start], plain(&sentence), &message[start + values.byte_offset()..]))
    });
    unwrapped.unwrap_or_else(|| message.to_owned())
}

/// The failure of a program that ended before its answer did.
pub fn ended(exit: &Exit) -> Failure {
    let stderr = anstream::adapter::strip_str(&exit.stderr).to_string();
    let stderr = tail(stderr.trim(), MAX_CAUSE_BYTES);
    let how = exit.code.map_or("it was killed or closed its output".to_owned(), |code| {
        format!("it exited with code {code}")
    });
    let reason = match (failure(None, stderr).reason, exit.code) {
        (Reason::Failed, Some(0)) => Reason::Empty,
        (reason, _) => reason,
    };
    let message = if stderr.is_empty() {
        format!("{how}, and wrote nothing on stderr")
    } else {
        format!("{how}: {stderr}")
    };
    Failure { exit_code: exit.code.filter(|code| *code != 0), ..Failure::new(reason, message) }
}
