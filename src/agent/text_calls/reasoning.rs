//! Reasoning between `<think>` tags or Mistral's `[THINK]` tags, or in gpt-oss's analysis channel.

use std::sync::LazyLock;

use regex::Regex;

use super::quoting::QuotedCode;

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

/// All that gpt-oss writes before its answer or its call.
static CHANNELS: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"(?:<\|start\|>assistant)?";
    let analysis = format!(r"(?:{start}<\|channel\|>analysis<\|message\|>.*?(?:<\|end\|>|\z))*");
    Regex::new(&format!(r"(?s)\A\s*{analysis}(?:{start}<\|channel\|>final<\|message\|>)?"))
        .expect("it is valid")
});

pub fn opens(text: &str) -> bool {
    text.trim_start().starts_with(OPENING)
}

/// The text after the reasoning. The opening tag is missing if the chat template has put it in the prompt.
pub fn strip(text: &str) -> &str {
    if let Some(channels) = CHANNELS.find(text).filter(|found| !found.as_str().trim().is_empty()) {
        return text[channels.end()..].trim_end_matches("<|return|>");
    }
    if let Some(rest) = text.trim_start().strip_prefix("[THINK]").filter(|rest| !is_mention("", rest)) {
        return rest.split_once("[/THINK]").map_or("", |(_, answer)| answer.trim_start());
    }
    if opens(text) {
        return text.split_once(CLOSING).map_or("", |(_, answer)| answer.trim_start());
    }
    if !text.contains(CLOSING) {
        return text;
    }
    let quoted = QuotedCode::in_text(text);
    let is_used =
        |at: &usize| !is_mention(&text[..*at], &text[at + CLOSING.len()..]) && !quoted.contains(*at);
    match text.match_indices(CLOSING).map(|(at, _)| at).find(is_used) {
        Some(at) if !text[..at].contains(OPENING) => text[at + CLOSING.len()..].trim_start(),
        _ => text,
    }
}

/// The reasoning that [`strip`] has taken from `text` to leave `answer`.
pub fn before<'a>(text: &'a str, answer: &str) -> &'a str {
    text.strip_suffix(answer).unwrap_or_default().trim_end().trim_end_matches(CLOSING)
}

/// Whether the tag between these two texts is a part of a sentence. In doubt it is, since no word is lost that way.
fn is_mention(before: &str, after: &str) -> bool {
    let goes_on = after.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_lowercase));
    let ends_sentence =
        |text: &str| text.strip_suffix(['.', '?', '!']).is_some_and(|it| !it.ends_with(char::is_numeric));
    match before.strip_suffix(' ') {
        Some(before) => !(ends_sentence(before) && after.starts_with('\n')),
        None => goes_on || before.ends_with(['"', '\'', '“', '‘', '(', '[', '*', '_', '/', ':']),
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
            "[THINK]Four?[/THINK]Three.",
            "Four? No. </think>\nThree.",
            "<|channel|>analysis<|message|>Four?<|end|><|start|>assistant<|channel|>final<|message|>Three.<|return|>",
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
            "[THINK] is the tag that Mistral uses.",
            "1. It is serious.\n2. It does not strip </think>\n3. A typo.",
            "It is serious. Also **</think>** leaks.",
            "It is serious.\n</think> is left in.",
            "It sends:\n```\nso\n</think>\n```\nThat is all.",
            "It looks like <think>so</think>\nand then the answer.",
        ] {
            assert_eq!(strip(text), text);
        }
    }
}
