//! One event of a model's reply, as a CLI has logged it.

use serde::Deserialize;

use super::finish::Finish;
use super::reading::usage_with_cache_apart;
use crate::agent::InputDetails;
use crate::domain::Usage;

/// The fields that tell of an end or of usage, in Chat Completions, Responses and Anthropic's Messages.
#[derive(Deserialize)]
pub struct StreamEvent {
    #[serde(default)]
    choices: Vec<Choice>,
    #[serde(rename = "type")]
    kind: Option<String>,
    response: Option<Response>,
    delta: Option<serde_json::Value>,
    usage: Option<Tokens>,
    /// Anthropic's first event has the input here.
    message: Option<Response>,
}

#[derive(Deserialize)]
struct Tokens {
    #[serde(alias = "prompt_tokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens")]
    output_tokens: Option<u64>,
    #[serde(alias = "prompt_tokens_details")]
    input_tokens_details: Option<InputDetails>,
    /// Anthropic counts these two apart from the input.
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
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

impl Tokens {
    fn usage(self) -> Usage {
        let Self { input_tokens, output_tokens, input_tokens_details: details, .. } = self;
        if details.is_some() {
            return Usage {
                input_tokens,
                output_tokens,
                cached: InputDetails::cached(details),
                ..Usage::default()
            };
        }
        usage_with_cache_apart(
            input_tokens,
            output_tokens,
            self.cache_read_input_tokens,
            self.cache_creation_input_tokens,
        )
    }
}

impl StreamEvent {
    /// A logger may put more fields after it.
    pub fn read(json: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(json).into_iter().next()?.ok()
    }

    /// What the reply has used, if this event says. Anthropic's last event may leave the input as it was `so_far`.
    pub fn take_usage(&mut self, so_far: Option<Usage>) -> Option<Usage> {
        let holder = self.response.as_mut().or(self.message.as_mut());
        let usage = holder.map_or(&mut self.usage, |holder| &mut holder.usage).take()?.usage();
        match so_far {
            Some(so_far) if usage.input_tokens < so_far.input_tokens => {
                Some(Usage { output_tokens: usage.output_tokens.max(so_far.output_tokens), ..so_far })
            }
            _ => (usage.tokens() > 0).then_some(usage),
        }
    }

    pub fn finish(self) -> Option<Finish> {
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
