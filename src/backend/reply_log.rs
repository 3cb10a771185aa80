//! Learning why a model's reply ended, and what it used, from the log of a CLI whose messages do not always say.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::Deserialize;

use super::finish::{Finish, LatestReply};
use super::reading::BackendUpdate;
use crate::agent::InputDetails;
use crate::config::Env;
use crate::domain::Usage;
use crate::process::{LogFilter, Pipe};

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

pub struct ReplyLog {
    classify: fn(&str) -> LogLine<'_>,
    logged: Arc<Mutex<Logged>>,
}

#[derive(Default)]
struct Logged {
    latest: LatestReply,
    /// What the latest reply has used. It joins the queue at the next request, or when the queue is read.
    latest_usage: Option<Usage>,
    /// What each reply has used that the CLI has not reported yet, the oldest first.
    unreported: VecDeque<Usage>,
}

/// The fields that tell of an end, in Chat Completions, Responses and Anthropic's Messages.
#[derive(Deserialize)]
struct StreamEvent {
    #[serde(default)]
    choices: Vec<Choice>,
    #[serde(rename = "type")]
    kind: Option<String>,
    response: Option<Response>,
    delta: Option<serde_json::Value>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Tokens {
    #[serde(alias = "prompt_tokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens")]
    output_tokens: Option<u64>,
    #[serde(alias = "prompt_tokens_details")]
    input_tokens_details: Option<InputDetails>,
}

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    incomplete_details: Option<IncompleteDetails>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Option<String>,
}

impl ReplyLog {
    pub fn new(classify: fn(&str) -> LogLine<'_>) -> Self {
        Self { classify, logged: Arc::default() }
    }

    /// Adds `directives` to any that the user has set.
    pub fn turn_on(env: &mut Env, directives: &str) {
        let all = format!("{},{directives}", env.text(VARIABLE).unwrap_or("error"));
        env.set(VARIABLE, all);
    }

    /// It keeps the log's lines out of the stderr that is stored, as they hold whole replies.
    pub fn filter(&self) -> LogFilter {
        let (classify, logged) = (self.classify, self.logged.clone());
        Box::new(move |line| {
            let mut logged = logged.lock().unwrap();
            match classify(line) {
                LogLine::Request => logged.begin_request(),
                LogLine::Event(event) => logged.read_event(event),
                LogLine::Noise => {}
                LogLine::Other => return true,
            }
            false
        })
    }

    /// Call after [`Self::add_unreported`] has seen the end of the prompt.
    pub fn take_latest(&self) -> LatestReply {
        std::mem::take(&mut self.logged.lock().unwrap().latest)
    }

    /// Adds the usage of replies that were cut short or empty. The CLI asks again or gives up, and reports none.
    pub async fn add_unreported(&self, updates: Vec<BackendUpdate>, pipe: &Pipe) -> Vec<BackendUpdate> {
        let mut all = Vec::new();
        for update in updates {
            let is_report = matches!(update, BackendUpdate::Spent(usage) if usage.tokens() > 0);
            if is_report || matches!(update, BackendUpdate::Retrying { .. } | BackendUpdate::Ended(_)) {
                pipe.catch_up_with_log().await;
                all.extend(self.logged.lock().unwrap().settle(&update).into_iter().map(BackendUpdate::Spent));
            }
            all.push(update);
        }
        all
    }
}

impl Logged {
    fn begin_request(&mut self) {
        self.latest = LatestReply::Unseen;
        self.unreported.extend(self.latest_usage.take());
    }

    fn read_event(&mut self, json: &str) {
        // A logger may put more fields after it.
        let mut events = serde_json::Deserializer::from_str(json).into_iter::<StreamEvent>();
        let Some(Ok(mut event)) = events.next() else { return };
        self.latest_usage = event.take_usage().or(self.latest_usage);
        match event.finish() {
            Some(finish) => self.latest = LatestReply::Ended(finish),
            // The usage may follow the end.
            None if matches!(self.latest, LatestReply::Ended(_)) => {}
            None => self.latest = LatestReply::UnderWay,
        }
    }

    /// Takes the replies that `update` is about out of the queue. Returns the usage that it leaves unreported.
    fn settle(&mut self, update: &BackendUpdate) -> Vec<Usage> {
        let is_under_way = self.latest == LatestReply::UnderWay;
        // The usage of a later reply may still grow.
        if !is_under_way || self.unreported.is_empty() || matches!(update, BackendUpdate::Ended(_)) {
            self.unreported.extend(self.latest_usage.take());
        }
        match update {
            BackendUpdate::Spent(reported) => {
                // Any reply before the one that it reports has gone unreported.
                let is_reported = |usage: &Usage| usage.input_tokens == reported.input_tokens;
                let at = self.unreported.iter().position(is_reported).unwrap_or(0);
                let passed_over = self.unreported.drain(..at).collect();
                self.unreported.pop_front();
                passed_over
            }
            BackendUpdate::Retrying { .. } => Vec::from_iter(self.unreported.pop_front()),
            _ => self.unreported.drain(..).collect(),
        }
    }
}

impl StreamEvent {
    /// Anthropic's Messages give it in pieces, and are left out.
    fn take_usage(&mut self) -> Option<Usage> {
        let tokens = match &mut self.response {
            Some(response) => response.usage.take()?,
            None => self.usage.take().filter(|_| self.kind.is_none())?,
        };
        let usage = Usage {
            input_tokens: tokens.input_tokens,
            output_tokens: tokens.output_tokens,
            cached: InputDetails::cached(tokens.input_tokens_details),
            ..Usage::default()
        };
        (usage.tokens() > 0).then_some(usage)
    }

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
        let log = ReplyLog::new(|line| LogLine::Event(line));
        let mut filter = log.filter();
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
