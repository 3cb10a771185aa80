//! Reasoning between `<think>` tags.

use super::quoting::QuotedCode;

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

pub fn opens(text: &str) -> bool {
    text.trim_start().starts_with(OPENING)
}

/// The text after the reasoning. The opening tag is missing if the chat template has put it in the prompt.
pub fn strip(text: &str) -> &str {
    if opens(text) {
        return text.split_once(CLOSING).map_or("", |(_, answer)| answer.trim_start());
    }
    if !text.contains(CLOSING) {
        return text;
    }
    let quoted = QuotedCode::in_text(text);
    let is_used = |at: &usize| {
        let is_in_sentence =
            text[..*at].ends_with([' ', '"', '\'', '(']) && !text[at + CLOSING.len()..].starts_with('\n');
        !is_in_sentence && !quoted.contains(*at)
    };
    match text.match_indices(CLOSING).map(|(at, _)| at).find(is_used) {
        Some(at) if !text[..at].contains(OPENING) => text[at + CLOSING.len()..].trim_start(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_dropped_with_or_without_its_opening_tag() {
        for text in [
            "<think>Four?</think>\n\nThree.",
            "Four? No.\n</think>\n\nThree.",
            "Four? No.</think>Three.",
            "</think>Three.",
            "A stray ` here.\n\nSo.\n</think>\nThree.",
            "It asks about `</think>`.\n</think>\nThree.",
        ] {
            assert_eq!(strip(text), "Three.", "{text}");
        }
        assert_eq!(strip("<think>Still thinking"), "");
    }

    #[test]
    fn a_tag_that_an_answer_writes_about_stays() {
        for text in [
            "Strip `</think>`\n first.",
            "The </think> tag ends it.",
            "It sends:\n```\nso\n</think>\n```\nThat is all.",
            "It looks like <think>so</think>\nand then the answer.",
        ] {
            assert_eq!(strip(text), text);
        }
    }
}
