//! Learning why a model's reply ended from the log of a CLI that is written in Rust, and whose messages do not say.

use std::sync::{Arc, Mutex};

use serde::Deserialize;

use super::finish::{Finish, LatestReply};
use crate::config::Env;
use crate::process::LogFilter;

pub const VARIABLE: &str = "RUST_LOG";

/// What a line of a CLI's stderr is.
pub enum LogLine<'a> {
    /// A request for the agent's next reply.
    Request,
    /// An event of that reply, as the endpoint sent it.
    Event(&'a str),
    /// It is there only because we turned the log on.
    Noise,
    Other,
}

/// Clones share what they have read.
#[derive(Clone, Default)]
pub struct ReplyLog(Arc<Mutex<LatestReply>>);

/// The fields that tell of an end, in Chat Completions, Responses and Anthropic's Messages.
#[derive(Deserialize)]
struct StreamEvent {
    #[serde(default)]
    choices: Vec<Choice>,
    #[serde(rename = "type")]
    kind: Option<String>,
    response: Option<Response>,
    delta: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    incomplete_details: Option<IncompleteDetails>,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Option<String>,
}

impl ReplyLog {
    /// Adds `directives` to any that the user has set.
    pub fn turn_on(env: &mut Env, directives: &str) {
        let all = format!("{},{directives}", env.text(VARIABLE).unwrap_or("error"));
        env.set(VARIABLE, all);
    }

    /// It keeps the log's lines out of the stderr that is stored, as they hold whole replies.
    pub fn filter(&self, classify: fn(&str) -> LogLine<'_>) -> LogFilter {
        let latest = self.0.clone();
        Box::new(move |line| {
            let mut latest = latest.lock().unwrap();
            match classify(line) {
                LogLine::Request => *latest = LatestReply::Unseen,
                LogLine::Event(event) => read_event(&mut latest, event),
                LogLine::Noise => {}
                LogLine::Other => return true,
            }
            false
        })
    }

    pub fn take_latest(&self) -> LatestReply {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn read_event(latest: &mut LatestReply, json: &str) {
    // A logger may put more fields after it.
    let Some(Ok(event)) = serde_json::Deserializer::from_str(json).into_iter::<StreamEvent>().next() else {
        return;
    };
    match event.finish() {
        Some(finish) => *latest = LatestReply::Ended(finish),
        // The usage may follow the end.
        None if matches!(latest, LatestReply::Ended(_)) => {}
        None => *latest = LatestReply::UnderWay,
    }
}

impl StreamEvent {
    fn finish(self) -> Option<Finish> {
        let reason = match self.kind.as_deref() {
            Some("response.completed") => self.response?.reason().unwrap_or_else(|| "completed".to_owned()),
            Some("response.incomplete") => self.response?.reason().unwrap_or_else(|| "incomplete".to_owned()),
            Some("message_delta") => self.delta?["stop_reason"].as_str()?.to_owned(),
            _ => self.choices.into_iter().next()?.finish_reason?,
        };
        (!reason.is_empty()).then(|| Finish::named(&reason))
    }
}

impl Response {
    fn reason(self) -> Option<String> {
        let detail = self.incomplete_details.and_then(|details| details.reason);
        detail.filter(|reason| !reason.is_empty()).or(self.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(events: &[&str]) -> LatestReply {
        let log = ReplyLog::default();
        let mut filter = log.filter(|line| LogLine::Event(line));
        assert!(events.iter().all(|event| !filter(event)));
        log.take_latest()
    }

    #[test]
    fn each_apis_end_is_read_and_what_follows_it_is_not() {
        let usage = r#"{"choices": [], "usage": {}}"#;
        for (event, finish) in [
            (r#"{"choices": [{"finish_reason": "stop"}]} more=1"#, Finish::Whole),
            (r#"{"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}"#, Finish::TokenLimit),
            (
                r#"{"type": "response.completed", "response": {"incomplete_details": {"reason": ""}}}"#,
                Finish::Whole,
            ),
            (
                r#"{"type": "response.completed", "response": {"status": "incomplete"}}"#,
                Finish::Unknown("incomplete".to_owned()),
            ),
        ] {
            assert_eq!(after(&[event, usage]), LatestReply::Ended(finish));
        }
        assert_eq!(after(&[r#"{"choices": [{"finish_reason": null}]}"#, usage]), LatestReply::UnderWay);
        assert_eq!(after(&["no JSON"]), LatestReply::Unseen);
    }
}
