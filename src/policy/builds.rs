//! Telling a build or a test run from a command that is meant to change the sources.

use std::path::PathBuf;

use super::arguments::{CallArguments, MAX_ENTRIES};
use super::effects::is_reading;
use super::paths::PathBounds;
use super::programs::{self, CommandKind};
use super::shell::{ShellCall, ShellPart};
use super::word::{Word, WordForm};

/// Programs, scripts and options that rewrite sources, unless an option such as `--check` follows.
const REWRITING: &[&str] = &[
    "fmt",
    "format",
    "fix",
    "black",
    "isort",
    "rustfmt",
    "gofmt",
    "--write",
    "--fix",
    "--apply",
    "--update",
    "--updateSnapshot",
    "--snapshot-update",
    "--autocorrect",
    "-u",
    "-w",
    "-a",
    "-A",
];
/// The words with which make, a package manager or any other tool is told to build or test.
const TARGETS: &[&str] = &["build", "check", "compile", "lint", "test", "tests", "typecheck", "verify"];
const BUILDERS: &[&str] =
    &["make", "ninja", "tox", "nox", "cc", "gcc", "g++", "clang", "clang++", "javac", "rustc"];

/// The paths that a command line changes besides building. `None` if it builds nothing, or may change others.
pub fn changes_beside_build(parts: &[ShellPart], bounds: &PathBounds) -> Option<Vec<PathBuf>> {
    let mut changed = Vec::new();
    let mut has_build = false;
    let mut is_folder_known = true;
    let mut entries_left = MAX_ENTRIES;
    for part in parts.iter().filter(|part| !is_reading(part)) {
        match part {
            ShellPart::Set(..) => {}
            ShellPart::UnknownFolder => is_folder_known = false,
            ShellPart::Write(target, folders) if target.form == WordForm::Literal => {
                changed.extend(folders.iter().map(|folder| bounds.join(folder, target.path())));
            }
            ShellPart::Call(call) if is_build(&call.words) => has_build = true,
            ShellPart::Call(call) if is_activation(&call.words) => {}
            ShellPart::Call(call) => changed.extend(plain_changes(call, bounds, &mut entries_left)?),
            _ => return None,
        }
    }
    (has_build && (is_folder_known || changed.is_empty())).then_some(changed)
}

/// What a file command changes. `None` for a call whose arguments do not tell.
fn plain_changes(call: &ShellCall, bounds: &PathBounds, entries_left: &mut usize) -> Option<Vec<PathBuf>> {
    if call.words.iter().any(|word| word.form == WordForm::Unknown) {
        return None;
    }
    let mut changed = Vec::new();
    for folder in &call.folders {
        let arguments = CallArguments::read(&call.words, folder, bounds, entries_left)?;
        let is_file_command = matches!(arguments.kind(), Some(CommandKind::Edits | CommandKind::Copies));
        if !is_file_command && arguments.changed.is_empty() {
            return None;
        }
        changed.extend(arguments.changed);
    }
    // `mkdir -p src` changes nothing in a folder that is there already.
    if call.words[0].text == "mkdir" {
        changed.retain(|path| !path.exists());
    }
    Some(changed)
}

pub fn is_build(words: &[Word]) -> bool {
    if words[0].form == WordForm::Unknown || rewrites_sources(words) {
        return false;
    }
    // The tool is the same one in `.venv/bin` or `node_modules/.bin`, and under `cargo +nightly`.
    let name = words[0].text.rsplit('/').next().unwrap_or_default();
    let arguments = words[1..].iter().filter(|word| !word.text.starts_with('+')).cloned();
    let words: Vec<_> = [Word::literal(name)].into_iter().chain(arguments).collect();
    match programs::find(&words).map(|default| default.command.kind) {
        Some(CommandKind::Builds) => true,
        Some(CommandKind::Runs) | None if !["git", "xargs"].contains(&name) => is_named_like_build(&words),
        _ => false,
    }
}

fn rewrites_sources(words: &[Word]) -> bool {
    // A script's name may have several parts, as `lint:fix` has.
    let mut parts = words.iter().flat_map(|word| word.text.split(':'));
    let only_checks = parts.clone().any(|part| ["--check", "--diff"].contains(&part));
    !only_checks && parts.any(|part| REWRITING.contains(&part))
}

/// For a program that is no known build tool, the names in the call are all that there is to go by.
fn is_named_like_build(words: &[Word]) -> bool {
    let name = words[0].text.as_str();
    let is_operand =
        |word: &&Word| !word.is_option() && !word.text.contains('=') && word.text.parse::<u32>().is_err();
    let operands: Vec<_> = words[1..].iter().filter(is_operand).map(|word| word.text.as_str()).collect();
    // `run_tests.sh`, `python test_parser.py`
    let script = if ["sh", "bash", "python", "python3", "node"].contains(&name) {
        operands.first().copied()
    } else {
        Some(name)
    };
    let is_test_script = script.is_some_and(|script| {
        script.split(['/', '_', '-', '.']).any(|part| ["test", "tests"].contains(&part))
    });
    let is_compiler =
        BUILDERS.contains(&name) && (name != "make" || operands.iter().all(|target| *target == "all"));
    let has_target = operands.iter().take(2).any(|word| TARGETS.contains(word));
    let manages_packages = operands.iter().any(|word| ["add", "install", "remove"].contains(word));
    let runs_another = words.len() > 2 && words[1].is_one_of(&["run", "exec"]);
    is_test_script
        || is_compiler
        || (has_target && !manages_packages)
        || (runs_another && is_build(&words[2..]))
}

/// `source .venv/bin/activate` and its like only set variables.
fn is_activation(words: &[Word]) -> bool {
    let second = words.get(1).map_or("", |word| word.text.as_str());
    (words[0].is_one_of(&["source", ".", "conda"]) && second.ends_with("activate"))
        || (words[0].text == "nvm" && second == "use")
}
