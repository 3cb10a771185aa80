//! What an agent may do: command rules, paths and secrets. Each is decided here and nowhere else.

mod arguments;
mod builds;
mod cli;
mod commands;
mod confined;
mod credentials;
mod deny;
mod disposable;
mod mask;
mod paths;
mod prefix;
mod programs;
mod reach;
mod rules;
mod secrets;
mod shell;
mod suggest;
mod windows;
mod word;

pub use cli::{Denial, FilePattern, Files, Provided, script_in_trusted_shell};
pub use commands::only_reads;
pub use confined::{Leave, WayOut};
pub use credentials::{is_credential, without_credentials, without_model_keys};
pub use disposable::{
    is_dependency_folder, is_dependency_name, is_disposable_file, is_disposable_folder, is_usual_output_name,
};
pub use mask::{HIDDEN, Masker, is_secret_variable};
pub use paths::{Zone, real as real_path, rest_of_repository};
pub use prefix::{allow_hint, check_denial, check_rule};
pub use rules::{GitFolder, Rules, Verdict};
pub use secrets::SecretPaths;

/// Whether `word` is one of the space-separated words of `list`.
pub(crate) fn listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}
