//! Counting claude's tokens as they are used, so that a turn which is cut short has them too.

use serde_json::Value;

use crate::backend::{text_at, tokens};
use crate::domain::Usage;

const INPUT: [&str; 3] = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

/// claude gives running totals: for a model request as it streams, and for the whole prompt in its result.
#[derive(Default)]
pub struct Tokens {
    of_request: Usage,
    of_prompt: Usage,
}

impl Tokens {
    /// The tokens that this message is the first to tell of.
    pub fn added_by(&mut self, message: &Value) -> Option<Usage> {
        let read = |usage: &Value| tokens(usage, &INPUT, "output_tokens");
        let added = match (text_at(message, "/type"), text_at(message, "/event/type")) {
            ("result", _) => return Some(beyond(read(&message["usage"]), std::mem::take(self).of_prompt)),
            ("stream_event", "message_start") => {
                self.of_request = Usage::default();
                read(&message["event"]["message"]["usage"])
            }
            ("stream_event", "message_delta") => beyond(read(&message["event"]["usage"]), self.of_request),
            _ => return None,
        };
        self.of_request.add(added);
        self.of_prompt.add(added);
        Some(added)
    }
}

fn beyond(total: Usage, counted: Usage) -> Usage {
    let rest = |total: Option<u64>, counted: Option<u64>| {
        total.map(|total| total.saturating_sub(counted.unwrap_or(0)))
    };
    Usage {
        input_tokens: rest(total.input_tokens, counted.input_tokens),
        output_tokens: rest(total.output_tokens, counted.output_tokens),
        ..Usage::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_token_is_counted_once_however_often_it_is_told() {
        let start = json!({"type": "stream_event", "event": {"type": "message_start", "message": {"usage": {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 1}}}});
        let delta = json!({"type": "stream_event", "event": {"type": "message_delta", "usage": {"input_tokens": 4, "output_tokens": 7}}});
        let result = json!({"type": "result", "usage": {"input_tokens": 25, "output_tokens": 14}});
        let (mut tokens, mut sum) = (Tokens::default(), Usage::default());
        let sums = [&start, &delta, &start, &delta, &result, &result].map(|message| {
            sum.add(tokens.added_by(message).unwrap());
            (sum.input_tokens.unwrap(), sum.output_tokens.unwrap())
        });
        assert_eq!(sums, [(10, 1), (10, 7), (20, 8), (20, 14), (25, 14), (50, 28)]);
    }
}
