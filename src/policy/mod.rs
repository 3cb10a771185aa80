//! What an agent may do: command rules, paths and secrets. Each is decided here and nowhere else.

mod commands;
mod deny;
mod mask;
mod paths;
mod prefix;
mod programs;
mod rules;
mod secrets;
mod shell;
mod word;

pub use commands::only_reads;
pub use mask::{HIDDEN, Masker, is_secret_variable};
pub use prefix::{allow_hint, check_denial, check_rule};
pub use rules::{Rules, Verdict};
pub use secrets::{SAMPLES, SecretPaths};

/// Whether `word` is one of the space-separated words of `list`.
pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}
