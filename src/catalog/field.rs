//! One key of a header, and its value.

use serde_json::Value;

use crate::domain::text::one_line;

pub struct Field {
    /// As written.
    pub label: String,
    /// See [`normalize`].
    pub key: String,
    pub value: Value,
}

impl Field {
    pub(super) fn new(label: String, value: Value) -> Self {
        Self { key: normalize(&label), label, value }
    }

    pub fn text(&self) -> Result<String, String> {
        match &self.value {
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Number(_) | Value::Bool(_) => Ok(self.value.to_string()),
            _ => Err(self.unclear("a single word")),
        }
    }

    /// The problem with a value that is not what `expected` says.
    pub fn unclear(&self, expected: &str) -> String {
        let value = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        format!("{} is '{}'. Use {expected}.", one_line(&self.label, 40), one_line(&value, 60))
    }

    /// The value times `scale`, which must come to between 1 and `most`. Only a scaled value may have a fraction.
    pub(super) fn number(&self, scale: f64, most: u64) -> Result<u64, String> {
        let unclear = || self.unclear(&format!("a whole number from 1 to {}", most / scale as u64));
        let written: f64 = self.text().ok().and_then(|text| text.parse().ok()).ok_or_else(unclear)?;
        let number = written * scale;
        let is_in_range = (1.0..=most as f64).contains(&number);
        let is_whole_enough = scale > 1.0 || number.fract() == 0.0;
        if is_in_range && is_whole_enough { Ok(number as u64) } else { Err(unclear()) }
    }
}

/// A key or word in lower case and without separators: `max_turns` and `maxTurns` are one.
pub fn normalize(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
