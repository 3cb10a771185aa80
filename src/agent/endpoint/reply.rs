//! A model's reply, in neither API's words.

use std::collections::HashSet;

use crate::agent::entry::{AssistantEntry, ModelCall};
use crate::domain::{Cached, Usage};

#[derive(Debug, Default)]
pub struct ModelReply {
    pub said: AssistantEntry,
    /// `None` until the endpoint has said that the reply is over.
    pub(super) finish: Option<Finish>,
    pub phase: ReplyPhase,
    pub model: Option<String>,
    pub(super) usage: Usage,
}

/// What a reply's text is, if the model says. Only the Responses API lets it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyPhase {
    Commentary,
    PartialAnswer,
    #[default]
    #[serde(other)]
    Answer,
}

/// Why a reply ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finish {
    Whole,
    /// It is whole, and holds calls.
    Calls,
    TokenLimit,
    /// The endpoint ran short of capacity. Asking again may work.
    Overloaded,
    /// The model declined the task, and its text says so.
    Refused,
    /// A filter or a fault ended it. This is the endpoint's word for which.
    Aborted(String),
    /// The stream was closed with no sign that the model had finished.
    Unstated,
    /// A reason that we do not know, so the reply may not be whole.
    Unknown(String),
}

impl Finish {
    pub fn named(reason: &str) -> Self {
        let reason = reason.to_ascii_lowercase();
        match reason.as_str() {
            "stop" | "end_turn" | "eos" | "eos_token" | "stop_sequence" | "complete" | "completed" => {
                Self::Whole
            }
            "tool_calls" | "tool_call" | "function_call" | "tool_use" => Self::Calls,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" => Self::TokenLimit,
            "refusal" => Self::Refused,
            "insufficient_system_resource" => Self::Overloaded,
            "content_filter" | "error" | "abort" | "aborted" | "failed" | "cancelled" => {
                Self::Aborted(reason)
            }
            _ => Self::Unknown(reason),
        }
    }
}

impl ModelReply {
    /// A server that sends a whole body, or ends its stream with the usage, need not give a reason.
    pub fn finish(&self) -> Finish {
        self.finish.clone().unwrap_or(Finish::Whole)
    }

    /// Some servers give calls no id, or all the same one.
    pub(super) fn make_call_ids_unique(&mut self) {
        let mut seen = HashSet::new();
        for call in &mut self.said.calls {
            if call.id.is_empty() || !seen.insert(call.id.clone()) {
                call.id = ModelCall::new_id();
                self.said.items.clear();
            }
        }
    }
}

/// Both APIs tell of their cache in this form.
#[derive(serde::Deserialize)]
pub struct InputDetails {
    cached_tokens: Option<u64>,
}

impl InputDetails {
    pub fn cached(details: Option<Self>) -> Cached {
        Cached::new(details.and_then(|details| details.cached_tokens), None)
    }
}
