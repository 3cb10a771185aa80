//! Counting claude's tokens as they are used, so that a turn which is cut short has them too.

use serde::Deserialize;

use crate::backend::reading::usage_with_cache_apart;
use crate::domain::Usage;

/// A running total, as claude gives it. Its totals for each model have the second spelling.
#[derive(Default, Deserialize)]
pub struct Counts {
    #[serde(alias = "inputTokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "cacheCreationInputTokens")]
    cache_creation_input_tokens: Option<u64>,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<u64>,
    #[serde(alias = "outputTokens")]
    output_tokens: Option<u64>,
}

/// Each method takes a total, and returns the tokens that it is the first to tell of.
#[derive(Default)]
pub struct TokenCounter {
    of_request: Usage,
    of_prompt: Usage,
}

impl TokenCounter {
    pub fn start_request(&mut self, counts: &Counts) -> Usage {
        self.of_request = Usage::default();
        self.advance_request(counts)
    }

    pub fn advance_request(&mut self, counts: &Counts) -> Usage {
        let added = counts.beyond(self.of_request);
        self.of_request.add(added);
        self.of_prompt.add(added);
        added
    }

    pub fn end_prompt(&mut self, counts: &Counts) -> Usage {
        counts.beyond(std::mem::take(self).of_prompt)
    }
}

impl Counts {
    pub fn usage(&self) -> Usage {
        let (read, written) = (self.cache_read_input_tokens, self.cache_creation_input_tokens);
        usage_with_cache_apart(self.input_tokens, self.output_tokens, read, written)
    }

    fn beyond(&self, counted: Usage) -> Usage {
        self.usage().tokens_since(&counted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_is_counted_once_however_often_it_is_told() {
        let counts = |input, cached, output| Counts {
            input_tokens: Some(input),
            cache_creation_input_tokens: None,
            cache_read_input_tokens: cached,
            output_tokens: Some(output),
        };
        let mut tokens = TokenCounter::default();
        let added = [
            tokens.start_request(&counts(4, Some(6), 1)),
            tokens.advance_request(&counts(4, None, 7)),
            tokens.start_request(&counts(4, Some(6), 1)),
            tokens.advance_request(&counts(4, None, 7)),
            tokens.end_prompt(&counts(25, None, 14)),
            tokens.end_prompt(&counts(25, None, 14)),
        ];
        assert_eq!(
            added.map(|usage| (usage.input_tokens.unwrap(), usage.output_tokens.unwrap())),
            [(10, 1), (0, 6), (10, 1), (0, 6), (5, 0), (25, 14)]
        );
    }
}
