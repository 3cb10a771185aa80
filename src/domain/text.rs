//! Decoding, cutting and quoting text, and making it safe to print.

use std::borrow::Cow;
use std::str::FromStr;

use serde_json::Value;
use strum::VariantNames;

/// The text of a file as a person saved it: UTF-8, or UTF-16 with a byte order mark.
/// `None` when the bytes are neither.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// The start of `text`, at most `max_bytes` long and ending on a character boundary.
pub fn head(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// The end of `text`, at most `max_bytes` long and starting on a character boundary.
pub fn tail(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// `text` as one printable line of at most `max_chars` characters.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let mut chars = words.skip(1).map(replace_unprintable);
    let mut line: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// `text` with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").chars().map(replace_unprintable).collect()
}

/// Replaces a control character, or one that reorders the text around it.
fn replace_unprintable(c: char) -> char {
    let reorders = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if reorders || (c.is_control() && c != '\n' && c != '\t') { '\u{FFFD}' } else { c }
}

/// `text` as one word of a POSIX shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The line that gives a POSIX shell these words.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quoted(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// The JSON in a model's reply, in order, whatever fences and prose stand around it.
pub fn json_in(reply: &str) -> Vec<Value> {
    // Each false start may read to the end, so their number is bounded.
    const MAX_FALSE_STARTS: usize = 100;
    if let Ok(whole) = serde_json::from_str(reply) {
        return vec![whole];
    }
    let mut found = Vec::new();
    let mut rest = reply;
    let mut false_starts = 0;
    while false_starts < MAX_FALSE_STARTS
        && let Some(start) = rest.find(['{', '['])
    {
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter();
        if let Some(Ok(value)) = values.next() {
            found.push(value);
            rest = &rest[start + values.byte_offset()..];
        } else {
            false_starts += 1;
            rest = &rest[start + 1..];
        }
    }
    found
}

/// Parses one of an enum's words. The error names `what` was being set and lists the choices.
pub fn choice<T: FromStr + VariantNames>(what: &str, word: &str) -> Result<T, String> {
    word.trim()
        .parse()
        .map_err(|_| format!("{what} is '{}'. Use one of: {}.", one_line(word, 60), T::VARIANTS.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_on_character_boundaries() {
        assert_eq!((head("aéb", 2), tail("aéb", 2)), ("a", "b"));
        assert_eq!((head("ab", 9), tail("ab", 9)), ("ab", "ab"));
    }

    #[test]
    fn one_line_folds_cuts_and_replaces_escapes() {
        assert_eq!(one_line(" a\n\n b\u{1b}c ", 9), "a b\u{FFFD}c");
        assert_eq!(one_line("abcdef", 4), "abc…");
    }

    #[test]
    fn json_is_found_among_prose_and_fences() {
        let found = json_in("So {maybe}:\n```json\n{\"a\": [1]}\n```\nor [2].");
        assert_eq!(found, [serde_json::json!({"a": [1]}), serde_json::json!([2])]);
    }

    #[test]
    fn printable_keeps_layout_and_drops_escapes() {
        assert_eq!(printable("a\r\n\tb\u{9b}2J\r"), "a\n\tb\u{FFFD}2J\u{FFFD}");
    }
}
