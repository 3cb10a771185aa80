//! Telling what went wrong from what a CLI said.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::domain::text::{head, one_line, tail};
use crate::domain::{Failure, Outlook, Reason, Timestamp};
use crate::process::ProgramExit;

const MAX_CAUSE_BYTES: usize = 1500;

/// Reasons why an answer is unfinished.
pub const BROKE_OFF: &str = "its model's reply broke off";
pub const CALL_IS_MISSING: &str = "the model ended its reply to make a call, and none came";
pub const ENDED_EARLY: &str = "its model's provider ended the reply early";
pub const OUTPUT_LIMIT: &str = "the model reached its limit on output tokens";

/// Phrases in lower case, and what each tells. The first row with a match wins.
const SIGNS: &[(Reason, Outlook, &[&str])] = &[
    (
        Reason::SignedOut,
        Outlook::LoginRefresh,
        &["refresh token", "refresh_token_reused", "token refresh", "token has expired"],
    ),
    (
        Reason::SignedOut,
        Outlook::Final,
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
        ],
    ),
    (Reason::Failed, Outlook::Final, &["disk quota"]),
    (Reason::Quota, Outlook::Passing, &["per minute", "per min", "per-minute"]),
    (
        Reason::Quota,
        Outlook::Final,
        &[
            "usage limit",
            "insufficient_quota",
            "exceeded your current quota",
            "daily quota",
            "per day",
            "out of quota",
            "credit balance",
            "insufficient credits",
            "insufficient balance",
        ],
    ),
    (
        Reason::Quota,
        Outlook::Passing,
        &[
            "rate limit",
            "rate limits",
            "rate limited",
            "rate-limited",
            "rate_limit_error",
            "rate_limit_exceeded",
            "too many requests",
            "quota exceeded",
            "resource_exhausted",
        ],
    ),
    (
        Reason::Unreachable,
        Outlook::NoResponse,
        &[
            "econnrefused",
            "enotfound",
            "eai_again",
            "etimedout",
            "connection refused",
            "fetch failed",
            "cannot connect",
            "unable to connect",
            "could not connect",
            "error sending request",
        ],
    ),
    (
        Reason::Unreachable,
        Outlook::Passing,
        &[
            "econnreset",
            "connection reset",
            "socket hang up",
            "stream disconnected",
            "overloaded",
            "overloaded_error",
            "service unavailable",
            "bad gateway",
            "gateway timeout",
            "internal server error",
            "server_error",
            "the server had an error",
            "loading model",
            "model is loading",
        ],
    ),
    // opencode calls its own locked database a service failure.
    (Reason::Failed, Outlook::Passing, &["database is locked", "sqlite_busy", "opencode service failure"]),
];

/// A failure whose reason comes from an HTTP status if there is one, else from its words.
pub fn failure(status: Option<u64>, message: &str) -> Failure {
    let status = status.filter(|status| (400..600).contains(status)).or_else(|| status_in(message));
    let reason =
        status.map(|status| Reason::from_http(status as u16)).filter(|reason| *reason != Reason::Failed);
    let mut failure = diagnose(reason, message);
    // Payment is required, or the server cannot do this at all.
    if matches!(status, Some(402 | 501 | 505)) {
        failure.outlook = Outlook::Final;
    } else if status.is_some() && failure.outlook == Outlook::NoResponse && !says(message, "fetch failed") {
        failure.outlook = Outlook::Passing;
    }
    failure
}

/// A failure whose reason the backend has given.
pub fn known(reason: Reason, message: &str) -> Failure {
    diagnose(Some(reason), message)
}

/// The failure of a request that got no response at all.
pub fn no_response(message: &str) -> Failure {
    Failure { outlook: Outlook::NoResponse, ..known(Reason::Unreachable, message) }
}

/// The failure of a message that we depend on, and that is not in the form that we know.
pub fn unreadable(what: &str, error: &serde_json::Error) -> Failure {
    Failure::failed(format!("its {what} cannot be read: {}", head(&error.to_string(), MAX_CAUSE_BYTES)))
}

/// The failure of a prompt that one of the user's hooks has refused, for this `reason`.
pub fn blocked_by_hook(cli: &str, reason: &str) -> Failure {
    let cause =
        format!("A hook in {cli}'s settings kept the prompt from the model: {}", one_line(reason, 1000));
    Failure::new(Reason::InvalidRequest, cause).and("Do as it says, or use another `backend`.")
}

/// The failure of a request that a CLI will make again, as it does only when the fault may pass.
pub fn retried(failure: Failure) -> Failure {
    match failure.reason {
        Reason::Failed => Failure { reason: Reason::Unreachable, outlook: Outlook::Passing, ..failure },
        _ => failure,
    }
}

/// A spent quota that the service says will be back at this time.
pub fn back_at(failure: Failure, time: Option<Timestamp>) -> Failure {
    match time.filter(|_| failure.reason == Reason::Quota) {
        Some(time) => Failure { retry_at: Some(time), outlook: Outlook::Passing, ..failure },
        None => failure,
    }
}

/// If `reason` is given, only the phrases of that reason are looked for.
fn diagnose(reason: Option<Reason>, message: &str) -> Failure {
    let message = head(message.trim(), MAX_CAUSE_BYTES);
    let mut rows = SIGNS.iter().filter(|(row_reason, ..)| reason.is_none_or(|reason| reason == *row_reason));
    let matching = rows.find(|(.., phrases)| phrases.iter().any(|phrase| says(message, phrase)));
    let cause = without_json(message);
    let failure = match matching {
        Some(&(reason, outlook, _)) => Failure { outlook, ..Failure::new(reason, cause) },
        None => Failure::new(reason.unwrap_or(Reason::Failed), cause),
    };
    back_at(failure, wait_in(message).map(|wait| Timestamp::now() + wait))
}

/// Whether the phrase stands by itself, and is no part of a longer word, a name or a path.
fn says(message: &str, phrase: &str) -> bool {
    let message = message.to_lowercase();
    message.match_indices(phrase).any(|(start, _)| {
        let before = message[..start].chars().rev();
        let after = message[start + phrase.len()..].chars();
        !continues_name(before) && !continues_name(after)
    })
}

/// Whether the characters beside a phrase, nearest first, make it a part of a longer name.
fn continues_name(mut beside: impl Iterator<Item = char>) -> bool {
    match beside.next() {
        // A dot may also end a sentence.
        Some('.') => beside.next().is_some_and(char::is_alphanumeric),
        Some(character) => character.is_alphanumeric() || matches!(character, '_' | '-' | '/' | '\\'),
        None => false,
    }
}

/// An HTTP status that the message calls one.
fn status_in(message: &str) -> Option<u64> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)\b(?:status(?: code)?|http|api error|"code")[ :=]{1,3}([45]\d\d)\b"#)
            .expect("it is valid")
    });
    STATUS.captures(message)?[1].parse().ok()
}

/// The wait in "Please try again in 1m20s".
fn wait_in(message: &str) -> Option<std::time::Duration> {
    static WAIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?[a-z]+)+)")
            .expect("it is valid")
    });
    humantime::parse_duration(&WAIT.captures(message)?[1].to_lowercase()).ok()
}

/// `message`, with the body of an API's error replaced by the sentence in it.
fn without_json(message: &str) -> String {
    let unwrapped = message.find('{').and_then(|start| {
        let mut values = serde_json::Deserializer::from_str(&message[start..]).into_iter::<Value>();
        let body = values.next()?.ok()?;
        let sentence = body["error"]["message"].as_str().filter(|sentence| !sentence.is_empty())?;
        Some(format!(
            "{}{}{}",
            &message[..start],
            without_json(sentence),
            &message[start + values.byte_offset()..]
        ))
    });
    unwrapped.unwrap_or_else(|| message.to_owned())
}

/// The failure of a program that ended before its answer did.
pub fn ended(exit: &ProgramExit) -> Failure {
    let stderr = anstream::adapter::strip_str(&exit.stderr).to_string();
    let stderr = tail(stderr.trim(), MAX_CAUSE_BYTES);
    let how = match exit.code {
        Some(code) => format!("it exited with code {code}"),
        None => "it was killed or closed its output".to_owned(),
    };
    let cause = if stderr.is_empty() {
        format!("{how}, and wrote nothing on stderr")
    } else {
        format!("{how}: {stderr}")
    };
    // What a killed program last wrote is not why it ended.
    let words = if exit.code.is_some() { error_lines(stderr) } else { String::new() };
    let mut failure = failure(None, &words);
    let is_unexplained = failure.reason == Reason::Failed && failure.outlook == Outlook::Final;
    if is_unexplained && exit.code == Some(0) {
        failure.reason = Reason::Empty;
    }
    Failure { cause, exit_code: exit.code.filter(|code| *code != 0), ..failure }
}

/// The lines of stderr that can tell why a program ended. Warnings cannot, and a stack trace quotes only names.
fn error_lines(stderr: &str) -> String {
    let is_noise = |line: &str| line.trim_start().starts_with("at ") || opens_with(line, "warn");
    let lines: Vec<_> = stderr.lines().filter(|line| !is_noise(line)).collect();
    // What comes before the line that calls itself the error is only a log.
    let start = lines.iter().position(|line| opens_with(line, "error")).unwrap_or(0);
    lines[start..].join("\n")
}

fn opens_with(line: &str, word: &str) -> bool {
    line.trim_start_matches([' ', '[']).to_ascii_lowercase().starts_with(word)
}

#[cfg(test)]
mod tests {
    use Outlook::*;
    use Reason::*;

    use super::*;

    #[test]
    fn a_reason_and_an_outlook_come_from_the_status_and_from_whole_phrases() {
        for (status, message, reason, outlook) in [
            (Some(529), "Overloaded", Unreachable, Passing),
            (Some(503), "upstream connect error: connection refused", Unreachable, Passing),
            (Some(500), "fetch failed", Unreachable, NoResponse),
            (Some(501), "Not implemented", Unreachable, Final),
            (Some(429), "slow down", Quota, Passing),
            (Some(429), "You exceeded your current quota, please check your plan", Quota, Final),
            (Some(429), "You exceeded your current quota. Please retry in 12.5s.", Quota, Passing),
            (Some(429), "Quota exceeded for requests per minute", Quota, Passing),
            (None, "The server had an error while processing your request.", Unreachable, Passing),
            (Some(402), "Pay", Quota, Final),
            (Some(400), "Your credit balance is too low", Quota, Final),
            (Some(401), "rate limit", SignedOut, Final),
            (None, "Authentication required: that refresh token has been used", SignedOut, LoginRefresh),
            (None, "unexpected status 502", Unreachable, Passing),
            (None, "connect ECONNREFUSED 127.0.0.1:503", Unreachable, NoResponse),
            (None, "SqliteError: database is locked", Failed, Passing),
            (None, "Unauthorized.", SignedOut, Final),
            (None, "unterminated quotation mark", Failed, Final),
            (None, "cannot open src/quota.rs", Failed, Final),
            (None, "write failed: Disk quota exceeded", Failed, Final),
            (None, "cannot parse pages/unauthorized.tsx", Failed, Final),
            (None, "System.UnauthorizedAccessException", Failed, Final),
            (None, "a moderate limit was passed", Failed, Final),
            (None, "unknown flag --overloaded", Failed, Final),
            (None, "exit status 50", Failed, Final),
            (None, "status 5012", Failed, Final),
        ] {
            let found = failure(status, message);
            assert_eq!((found.reason, found.outlook), (reason, outlook), "{message}");
        }
    }

    #[test]
    fn a_wait_is_read_from_the_words_of_a_service() {
        for (message, millis) in [
            ("Please try again in 1m20s.", Some(80_000)),
            ("retry in 2.5s", Some(2500)),
            ("Try again in 3 hours", Some(10_800_000)),
            ("try again in a while", None),
        ] {
            assert_eq!(wait_in(message).map(|wait| wait.as_millis()), millis, "{message}");
        }
    }

    #[test]
    fn neither_a_stack_trace_nor_the_last_words_of_a_killed_program_give_a_reason() {
        let reason = |code, stderr: &str| ended(&ProgramExit { code, stderr: stderr.to_owned() }).reason;
        assert_eq!(reason(Some(1), "TypeError: x\n    at unauthorized (a.js:1)"), Failed);
        assert_eq!(reason(None, "warning: near the rate limit"), Failed);
        assert_eq!(reason(Some(1), "Error: rate limit reached"), Quota);
    }

    #[test]
    fn what_was_logged_before_the_error_gives_no_reason() {
        for log in ["warning: MCP server docs: Unauthorized", "telemetry: upload failed with HTTP 503"] {
            let exit = ProgramExit { code: Some(1), stderr: format!("{log}\nError: unknown model foo") };
            assert_eq!((ended(&exit).reason, ended(&exit).outlook), (Failed, Final), "{log}");
        }
    }
}
