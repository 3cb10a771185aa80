//! Finding keys by their shape alone, such as `ghp_…`.

use std::ops::Range;
use std::sync::OnceLock;

use regex::Regex;

/// A text that must occur, and a pattern whose last group is the key. Each is searched for on its own,
/// which keeps the time linear, and is compiled when its text first occurs.
const SHAPES: [(&str, &str); 15] = [
    ("sk-", r"\b(sk-[\w-]{20,})"),
    ("k_live_", r"\b([sr]k_live_\w{16,})"),
    ("AKIA", r"\b(AKIA[A-Z0-9]{16})\b"),
    ("ASIA", r"\b(ASIA[A-Z0-9]{16})\b"),
    ("AIza", r"\b(AIza[\w-]{30,})"),
    ("gh", r"\b(gh[pousr]_[A-Za-z0-9]{30,})"),
    ("github_pat_", r"\b(github_pat_\w{30,})"),
    ("glpat-", r"\b(glpat-[\w-]{20,})"),
    ("xox", r"\b(xox[a-z]-[\w-]{10,})"),
    ("hf_", r"\b(hf_[A-Za-z0-9]{30,})"),
    ("xai-", r"\b(xai-\w{30,})"),
    ("eyJ", r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    ("earer ", r"\b[Bb]earer +([\w.~+/=-]{16,})"),
    (
        "PRIVATE KEY",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\[nr])+((?:[A-Za-z-]{1,20}: [\w, -]{1,80}\s+){0,4}[A-Za-z0-9+/]{16}(?:[A-Za-z0-9+/=\s\\]*[A-Za-z0-9+/=])?)",
    ),
    ("://", r"://[\w.%+-]*:([\w.%+~!*=,;&^-][\w.%+~!*=,;&^$:-]*)@"),
];

/// The markers of the shapes that class names and prose have too.
const AMBIGUOUS: [&str; 2] = ["sk-", "earer "];

/// The markers of the shapes that are often public, or made up by a project for its own use.
const OFTEN_HARMLESS: [&str; 4] = ["AIza", "eyJ", "earer ", "://"];

pub fn has_key_shape(text: &str) -> bool {
    find(text).next().is_some()
}

/// Where `text` has something that is shaped like a key.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    find_except(text, &[])
}

/// Where it has a private key, or one that a vendor has issued for a single account.
pub fn find_vendors(text: &str) -> impl Iterator<Item = Range<usize>> {
    find_except(text, &OFTEN_HARMLESS)
}

fn find_except(text: &str, markers: &'static [&str]) -> impl Iterator<Item = Range<usize>> {
    static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let wanted = SHAPES.iter().zip(&COMPILED).filter(|((marker, _), _)| !markers.contains(marker));
    let present = wanted.filter(move |((marker, _), _)| text.contains(marker));
    present.flat_map(move |((marker, pattern), regex)| {
        let regex =
            regex.get_or_init(|| Regex::new(&format!("(?-u){pattern}")).expect("the patterns are fixed"));
        let keys = regex.captures_iter(text).filter_map(|found| found.get(1));
        let keys =
            keys.filter(move |key| !AMBIGUOUS.contains(marker) || has_digit_or_mixed_case(key.as_str()));
        keys.map(|key| key.range())
    })
}

fn has_digit_or_mixed_case(key: &str) -> bool {
    key.contains(|c: char| c.is_ascii_digit())
        || (key.contains(char::is_uppercase) && key.contains(char::is_lowercase))
}
