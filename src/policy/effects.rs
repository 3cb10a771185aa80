//! What a command line plainly does to files, whether or not it is allowed.

use std::path::PathBuf;

use super::arguments::{CallArguments, MAX_ENTRIES, is_device};
use super::paths::PathBounds;
use super::shell::{self, ShellPart};
use super::word::{Word, WordForm};
use super::{programs, variables};

/// The usual programs that show what a file holds.
pub const PRINTERS: &[&str] = &[
    "base64", "cat", "cut", "grep", "head", "nl", "paste", "rev", "rg", "sed", "tac", "tail", "uniq", "awk",
    "jq", "diff", "sort", "strings",
];

/// Whether `command` cannot change a file.
pub fn only_reads(command: &str) -> bool {
    shell::parse(command).iter().all(is_reading)
}

/// Whether `command` runs no code, and each path that it reads stands in its text.
pub fn only_reads_what_it_names(command: &str) -> bool {
    let is_spelt_out = |part: &ShellPart| match part {
        ShellPart::Call(call) => call.words.iter().all(|word| word.form == WordForm::Literal),
        ShellPart::Read(source, _) => source.form == WordForm::Literal,
        _ => true,
    };
    shell::parse(command).iter().all(|part| is_reading(part) && is_spelt_out(part))
}

pub fn is_reading(part: &ShellPart) -> bool {
    match part {
        ShellPart::Call(call) => programs::only_reads(&call.words),
        ShellPart::Write(target, _) => is_device(target),
        ShellPart::Set(name, value) => variables::is_harmless_variable(name, value),
        ShellPart::Wrapper(_) | ShellPart::Read(..) | ShellPart::Get(_) => true,
        ShellPart::UnknownFolder | ShellPart::Unread(_) => false,
    }
}

/// Each word of `command` that could be a file's path, from the folder in which the command starts.
pub fn named_paths(command: &str) -> Vec<PathBuf> {
    paths_named_in(&shell::parse(command))
}

/// The paths whose content these parts may show.
pub fn printed_paths(parts: &[ShellPart]) -> Vec<PathBuf> {
    let prints = |part: &&ShellPart| match part {
        ShellPart::Call(call) => call.words[0].is_one_of(PRINTERS) && is_reading(part),
        _ => true,
    };
    paths_named_in(parts.iter().filter(prints))
}

fn paths_named_in<'a>(parts: impl IntoIterator<Item = &'a ShellPart>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for part in parts {
        let (words, folders) = match part {
            ShellPart::Call(call) => (&call.words[1..], &call.folders),
            ShellPart::Read(source, folders) => (std::slice::from_ref(source), folders),
            _ => continue,
        };
        // After a `cd` that may have failed, the deepest folder is the one that was meant.
        let Some(folder) = folders.iter().max_by_key(|folder| folder.iter().count()) else { continue };
        paths.extend(words.iter().filter_map(Word::as_literal).map(|word| folder.join(word)));
    }
    paths
}

/// The paths that these parts plainly remove or overwrite.
pub fn endangered_paths(parts: &[ShellPart], bounds: &PathBounds) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut entries_left = MAX_ENTRIES;
    for part in parts {
        match part {
            ShellPart::Write(target, folders) if target.form == WordForm::Literal => {
                paths.extend(folders.iter().map(|folder| bounds.join(folder, target.path())));
            }
            ShellPart::Call(call) if cleans_ignored_files(&call.words) => {
                paths.extend(call.folders.iter().map(|folder| bounds.absolute(folder)));
            }
            ShellPart::Call(call) if !call.words[0].is_one_of(&["mkdir", "touch", "chmod"]) => {
                for folder in &call.folders {
                    if let Some(arguments) =
                        CallArguments::read(&call.words, folder, bounds, &mut entries_left)
                    {
                        paths.extend(arguments.changed);
                    }
                }
            }
            _ => {}
        }
    }
    paths
}

/// Whether this is a `git clean` that removes ignored files too.
fn cleans_ignored_files(words: &[Word]) -> bool {
    let is_git_clean = words[0].text == "git" && words.get(1).is_some_and(|verb| verb.text == "clean");
    let takes_ignored = words.iter().any(|word| word.gives(&["-x", "-X"]));
    let is_dry_run = words.iter().any(|word| word.gives(&["-n", "--dry-run"]));
    is_git_clean && takes_ignored && !is_dry_run
}
