//! Counting each of a turn's model requests once, and as early as codex tells of it.
//!
//! codex tells of a request as its reply ends, and again once the reply's calls have run. A resumed thread, or an
//! older codex, may tell only the second time.

use super::messages::{TokenUsage, Tokens};
use crate::backend::reading::BackendUpdate;
use crate::domain::{Billing, Cached, Usage};

#[derive(Default)]
pub struct RequestCounter {
    billing: Option<Billing>,
    /// The tokens of the last reply, until they are told the second time.
    counted_early: Option<Tokens>,
    /// It is sent again when only the rate limits change, and on resuming.
    last_update: Option<TokenUsage>,
    has_uncounted_calls: bool,
    /// Whether the last reply held the answer. Nothing else shows that in a resumed thread.
    has_answered: bool,
}

impl RequestCounter {
    pub fn new(billing: Option<Billing>) -> Self {
        Self { billing, ..Self::default() }
    }

    pub fn note_call(&mut self) {
        self.has_uncounted_calls = true;
    }

    pub fn note_answer(&mut self) {
        self.has_answered = true;
    }

    /// Whether the model has made a call in a reply whose usage is still to come.
    pub fn has_uncounted_calls(&self) -> bool {
        self.has_uncounted_calls
    }

    pub fn end_reply(&mut self, tokens: Option<Tokens>) -> Vec<BackendUpdate> {
        self.counted_early = tokens;
        let going_on = std::mem::take(&mut self.has_uncounted_calls).then_some(BackendUpdate::GoingOn);
        tokens.map(|tokens| self.spent(tokens)).into_iter().chain(going_on).collect()
    }

    pub fn update(&mut self, usage: TokenUsage) -> Vec<BackendUpdate> {
        if self.last_update.as_ref() == Some(&usage) {
            return Vec::new();
        }
        let tokens = self.last_update.insert(usage).token_usage.last;
        self.has_uncounted_calls = false;
        let has_answered = std::mem::take(&mut self.has_answered);
        if self.counted_early.take() == Some(tokens) {
            return Vec::new();
        }
        [self.spent(tokens)].into_iter().chain((!has_answered).then_some(BackendUpdate::GoingOn)).collect()
    }

    fn spent(&self, tokens: Tokens) -> BackendUpdate {
        BackendUpdate::Spent(Usage {
            input_tokens: Some(tokens.input_tokens),
            output_tokens: Some(tokens.output_tokens),
            billing: self.billing,
            cached: Cached::new(tokens.cached_input_tokens, None),
            ..Usage::default()
        })
    }
}
