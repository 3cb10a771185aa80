//! Some servers drop part of a request in silence. Only their count of its tokens shows it.

use super::client::USE_JSON;
use super::preamble::Preamble;
use super::reply::ModelReply;

/// No text takes fewer tokens than this allows.
const MAX_BYTES_PER_TOKEN: usize = 7;
/// No server's context is smaller, so a lower count means something else.
const SMALLEST_CONTEXT_TOKENS: usize = 1000;
/// A request that has grown by this much has certainly more tokens.
const CLEAR_GROWTH_BYTES: usize = 2000;

/// The counts of one prompt's requests.
#[derive(Default)]
pub struct TokenCounts {
    latest: Option<Count>,
    has_seen_cut: bool,
}

#[derive(Clone, Copy)]
struct Count {
    /// Of the messages that we sent, without the tools.
    bytes: usize,
    tokens: usize,
}

impl TokenCounts {
    /// Returns a note for the caller, if this reply shows that something was dropped.
    pub fn check(&mut self, reply: &ModelReply, preamble: &Preamble, history_bytes: usize) -> Option<String> {
        let tokens = usize::try_from(reply.usage.input_tokens?).ok()?;
        let count = Count { bytes: preamble.bytes() - preamble.tool_bytes() + history_bytes, tokens };
        let before = self.latest.replace(count);
        if count.shows_cut(before) {
            if std::mem::replace(&mut self.has_seen_cut, true) {
                return None;
            }
            let context = before.map_or(tokens, |before| before.tokens.max(tokens)).next_power_of_two();
            return Some(format!(
                "By its token count, the endpoint cut the conversation to about {context} tokens. Give the model a \
                 larger context (OLLAMA_CONTEXT_LENGTH in Ollama), or set context_tokens."
            ));
        }
        let has_lost_tools = reply.said.calls.is_empty() && count.lacks_tools(preamble.tool_bytes());
        has_lost_tools
            .then(|| format!("By its token count, the endpoint did not show the model its tools. {USE_JSON}"))
    }
}

impl Count {
    /// Ollama drops the oldest messages of a request that is too long. The count is then too low for the
    /// request's size, or has not grown with it.
    fn shows_cut(self, before: Option<Self>) -> bool {
        let is_too_low = self.tokens < self.bytes / MAX_BYTES_PER_TOKEN;
        let has_not_grown = before.is_some_and(|before| {
            self.bytes >= before.bytes + CLEAR_GROWTH_BYTES && self.tokens <= before.tokens
        });
        self.tokens >= SMALLEST_CONTEXT_TOKENS && (is_too_low || has_not_grown)
    }

    /// llama.cpp drops the tools when the model's template has no place for them. The count is then enough
    /// for the messages, and too low for the tools as well.
    fn lacks_tools(self, tool_bytes: usize) -> bool {
        let for_messages = self.bytes / MAX_BYTES_PER_TOKEN;
        let with_tools = (self.bytes + tool_bytes) / MAX_BYTES_PER_TOKEN;
        (for_messages..with_tools).contains(&self.tokens)
    }
}
