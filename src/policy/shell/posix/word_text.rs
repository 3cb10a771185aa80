//! What the text of a single word says, where that takes no parser.

use crate::policy::word::WordForm;

const MAX_BRACE_WORDS: usize = 64;

pub fn ends_word(c: char) -> bool {
    " \t\n;&|<>()".contains(c)
}

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether the word at the start of `source` begins with another user's home, as `~root/bin` does.
pub fn starts_with_named_home(source: &str) -> bool {
    source.strip_prefix('~').is_some_and(|user| user.starts_with(|c| c != '/' && !ends_word(c)))
}

/// What the characters of a word that stand outside any quotes make of it.
pub fn form_of_unquoted(unquoted: &str) -> WordForm {
    let between = |open, close| unquoted.split_once(open).and_then(|(_, rest)| rest.rsplit_once(close));
    if between('{', '}').is_some_and(|(inside, _)| inside.contains(',') || inside.contains("..")) {
        WordForm::Unknown
    } else if unquoted.contains(['*', '?']) || between('[', ']').is_some() {
        WordForm::Pattern
    } else {
        WordForm::Literal
    }
}

/// Turns `src/{a,b}.rs` into `src/a.rs` and `src/b.rs`. `None` unless the word has one pair of braces with a list
/// in it, and no quote or expansion.
pub fn expand_plain_braces(written: &str) -> Option<Vec<String>> {
    let (before, rest) = written.split_once('{')?;
    let (choices, after) = rest.split_once('}')?;
    let is_plain = !written.contains(['\'', '"', '\\', '$', '`']) && written.matches(['{', '}']).count() == 2;
    if !is_plain || !(2..=MAX_BRACE_WORDS).contains(&choices.split(',').count()) {
        return None;
    }
    let texts = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
    Some(texts.filter(|text| !text.is_empty()).collect())
}

/// The text of `$(cat <<'EOF' … EOF)"`, which is how agents pass a commit message, and what follows it.
pub fn quoted_message(source: &str) -> Option<(&str, &str)> {
    let (text, rest) = source.strip_prefix("$(cat <<'EOF'\n")?.split_once("\nEOF")?;
    let rest = rest.strip_prefix('\n')?.trim_start_matches(' ').strip_prefix(")\"")?;
    // The bash of macOS pairs quotes and brackets inside the text, and may end it early or late.
    let could_escape =
        (text.contains(')') && text.contains(['$', '`', '"'])) || rest.contains(['\'', '"', '\\', '#']);
    (!could_escape && !text.starts_with("EOF")).then_some((text, rest))
}
