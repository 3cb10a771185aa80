//! The ways in which a request fails, and the forms in which servers say so.

use std::error::Error;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::domain::text::one_line;

#[derive(Debug, PartialEq)]
pub enum RequestError {
    NoResponse(String),
    Redirected {
        status: u16,
    },
    /// The endpoint gave an error, as its status or inside its reply.
    Reported(ReportedError),
    BrokeOff(String),
    /// What came is not a reply in this API.
    Unreadable(String),
}

#[derive(Debug, PartialEq)]
pub struct ReportedError {
    pub status: Option<u16>,
    pub message: String,
}

/// An error as JSON. Servers nest it in different ways.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum ErrorJson {
    Text(String),
    /// Google puts its one error in a list.
    List(Vec<ErrorJson>),
    Object(Box<ErrorObject>),
    Other(Value),
}

#[derive(Deserialize)]
pub struct ErrorObject {
    error: Option<ErrorJson>,
    #[serde(alias = "detail")]
    message: Option<String>,
    code: Option<Code>,
    metadata: Option<Metadata>,
    details: Option<Details>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Code {
    Number(i64),
    Name(String),
}

/// OpenRouter's message only says that its provider failed. This is what the provider said.
#[derive(Deserialize)]
struct Metadata {
    raw: Option<ErrorJson>,
}

/// Google gives the end of a limit only among these.
#[derive(Deserialize)]
#[serde(untagged)]
enum Details {
    List(Vec<Detail>),
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    retry_delay: Option<String>,
}

impl ReportedError {
    /// From a response with an error status.
    pub fn in_body(status: u16, body: &[u8]) -> Self {
        let words = serde_json::from_slice(body).ok().as_ref().and_then(ErrorJson::words);
        let words = shown(words.as_ref().map_or(body, String::as_bytes));
        Self { status: Some(status), message: format!("HTTP {status} {words}") }
    }

    /// From a reply that began well. `data` is the JSON that holds the error.
    pub fn in_reply(error: &ErrorJson, data: &[u8]) -> Self {
        let words = error.words();
        Self { status: error.status(), message: shown(words.as_ref().map_or(data, String::as_bytes)) }
    }

    pub fn says_any(&self, phrases: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }

    /// Whether the endpoint objects to the request itself, so that a different one might pass.
    pub fn is_objection(&self) -> bool {
        matches!(self.status, None | Some(400 | 404 | 405 | 422))
    }

    pub fn is_full_context(&self) -> bool {
        const SIGNS: [&str; 6] = [
            "context length",
            "context_length",
            "context size",
            "context_size",
            "context window",
            "maximum number of tokens",
        ];
        match self.status {
            Some(413) => true,
            // llama.cpp gives a full context the status of a fault that would pass.
            Some(500) | None => self.says_any(&SIGNS),
            _ => self.is_objection() && (self.says_any(&SIGNS) || self.says_any(&["too long"])),
        }
    }
}

impl ErrorJson {
    fn words(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            Self::List(errors) => errors.first()?.words(),
            Self::Object(object) => object.error.as_ref().and_then(Self::words).or_else(|| object.words()),
            Self::Other(value) => Some(value.to_string()),
        }
    }

    fn status(&self) -> Option<u16> {
        let Self::Object(object) = self else { return None };
        let code = match &object.code {
            Some(Code::Number(number)) => u16::try_from(*number).ok(),
            Some(Code::Name(name)) => name.parse().ok(),
            None => object.error.as_ref()?.status(),
        };
        code.filter(|code| (400..600).contains(code))
    }
}

impl ErrorObject {
    fn words(&self) -> Option<String> {
        let mut words = self.message.clone().filter(|message| !message.is_empty())?;
        if let Some(providers) = self.metadata.as_ref().and_then(|metadata| metadata.raw.as_ref()?.words()) {
            words += &format!(": {providers}");
        }
        if let Some(Code::Name(name)) = &self.code {
            words += &format!(" ({name})");
        }
        if let Some(Details::List(details)) = &self.details
            && let Some(delay) = details.iter().find_map(|detail| detail.retry_delay.as_ref())
        {
            words += &format!(" Retry in {delay}.");
        }
        Some(words)
    }
}

/// One event of a stream, or a whole reply.
pub fn parse<T: DeserializeOwned>(data: &[u8]) -> Result<T, RequestError> {
    serde_json::from_slice(data).map_err(|error| unreadable(&error, data))
}

pub fn unreadable(error: &serde_json::Error, data: &[u8]) -> RequestError {
    RequestError::Unreadable(format!("{}, in {}", one_line(&error.to_string(), 200), shown(data)))
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

fn shown(bytes: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(bytes), 600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sentence_is_found_in_each_servers_error() {
        for (body, words) in [
            (r#"{"error": {"message": "No.", "code": "bad_key", "param": null}}"#, "No. (bad_key)"),
            (r#"{"error": "No."}"#, "No."),
            (r#"{"object": "error", "message": "No.", "code": 400}"#, "No."),
            (r#"{"detail": "No."}"#, "No."),
            (r#"{"detail": [{"msg": "No."}]}"#, r#"{"detail":[{"msg":"No."}]}"#),
            (r#"[{"error": {"message": "No.", "details": [{}, {"retryDelay": "7s"}]}}]"#, "No. Retry in 7s."),
            (r#"{"error": {"message": "Failed", "metadata": {"raw": "No."}}}"#, "Failed: No."),
            (r#"{"error": {"message": "Failed", "metadata": {"raw": {"error": "No."}}}}"#, "Failed: No."),
            (r#"{"why": "No."}"#, r#"{"why": "No."}"#),
            ("<p>No.\n</p>", "<p>No. </p>"),
        ] {
            assert_eq!(ReportedError::in_body(400, body.as_bytes()).message, format!("HTTP 400 {words}"));
        }
    }

    #[test]
    fn a_full_context_is_told_from_a_fault_that_may_pass() {
        for (status, message, is_full) in [
            (Some(400), "prompt is too long", true),
            (Some(413), "Payload", true),
            (Some(500), "Context size has been exceeded.", true),
            (None, "Shorten it (context_length_exceeded)", true),
            (Some(500), "The request took too long", false),
            (Some(429), "You have used the maximum number of tokens for this minute", false),
        ] {
            assert_eq!(
                ReportedError { status, message: message.into() }.is_full_context(),
                is_full,
                "{message}"
            );
        }
    }
}
