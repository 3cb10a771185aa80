//! What an agent may do: command rules, paths and secrets. Each is decided here and nowhere else.
//!
//! [`Rules`] holds one turn's settings, and gives a [`Verdict`] on each action. For a command line:
//!
//! ```text
//! shell                  takes it apart into calls, redirections and variables
//! deny, only_commands    refuse what is forbidden at every level
//! arguments              finds what each call names, with the default commands in `programs` and `hazards`
//! unconfined, confined   give the verdict without and with a sandbox; both ask `file_rules` about each file
//! ```
//!
//! `paths` tells where a path leads, and `secrets` which files are secret. `credentials`, `key_shapes`,
//! `secret_files`, `secret_text`, `private_settings` and `setting_values` find the texts that `mask` hides.
//!
//! For change tracking, `effects`, `builds` and `clues` tell which files a command may write. `clues` draws on
//! `scripts`, `mentions` and `known_tools`.

mod arguments;
mod builds;
mod cli;
mod clues;
mod confined;
mod credentials;
mod deny;
mod disposable;
mod effects;
mod file_names;
mod file_roles;
mod file_rules;
mod hazards;
mod key_shapes;
mod known_tools;
mod mask;
mod mentions;
mod only_commands;
mod paths;
mod prefix;
mod private_settings;
mod programs;
mod reach;
mod rules;
mod scripts;
mod secret_files;
mod secret_text;
mod secrets;
mod setting_names;
mod setting_values;
mod shell;
mod suggest;
mod unconfined;
mod variables;
mod verdict;
mod windows;
mod word;

pub use cli::{Denial, FilePattern, Provided, ProvidedFiles, script_in_trusted_shell};
pub use clues::{CommandClues, words_in};
pub use confined::{GitFolder, OutsideCall, OutsideScope};
pub use credentials::{is_secret_variable, without_credentials, without_model_keys};
pub use disposable::{
    is_dependency_folder, is_dependency_name, is_disposable_file, is_disposable_folder, is_usual_output_name,
    may_be_handmade,
};
pub use effects::{PRINTERS, named_paths, only_reads, only_reads_what_it_names};
pub use file_names::may_hold_settings;
pub use known_tools::Rewriting;
pub use mask::{Credential, HIDDEN, Masker};
pub use paths::{Zone, real as real_path, rest_of_repository};
pub use prefix::{allow_hint, check_denial, check_rule};
pub use private_settings::{
    MAX_LARGE_SETTINGS, credentials_in_settings, is_quick_to_check, masker_for_versions,
};
pub use rules::Rules;
pub use secret_files::{UnreadablePatterns, credential_values_below, tokens_in_settings};
pub use secrets::SecretPaths;
pub use setting_values::vendor_keys;
pub use verdict::Verdict;
