//! Telling what went wrong from what a CLI said.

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
    Failure::new(reason.or(by_words.map(|(reason, _)| *reason)).unwrap_or(Reason::Failed), message)
}

/// The failure of a program that ended before its answer did.
pub fn ended(exit: &Exit) -> Failure {
    let stderr = tail(exit.stderr.trim(), MAX_CAUSE_BYTES);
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
