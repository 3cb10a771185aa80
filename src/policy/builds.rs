//! Telling a build or a test run from a command that is meant to change the sources.

use std::path::{Path, PathBuf};

use super::arguments::{Arguments, MAX_ENTRIES};
use super::commands::is_reading;
use super::programs::{self, Kind};
use super::shell::{Part, Script};
use super::word::{Form, Word};
use super::{Rules, listed};

/// Programs, scripts and options that rewrite sources, unless an option such as `--check` follows.
const REWRITING: &str = "\
    fmt format fix black isort rustfmt gofmt --write --fix --apply --update --updateSnapshot --snapshot-update \
    --autocorrect -u -w -a -A";
/// The words with which make, a package manager or any other tool is told to build or test.
const TARGETS: &str = "build check compile lint test tests typecheck verify";
const BUILDERS: &str = "make ninja tox nox cc gcc g++ clang clang++ javac rustc";

impl Rules {
    /// If `command` builds or tests, and plainly says what else it changes: those paths. A change to any
    /// other while it runs is more likely a person's work.
    pub fn changes_beside_build(&self, command: &str, folder: &Path) -> Option<Vec<PathBuf>> {
        let parts = Script::parse_in(command, folder).parts;
        let (mut changed, mut builds, mut entries_left) = (Vec::new(), false, MAX_ENTRIES);
        for part in parts.iter().filter(|part| !is_reading(part)) {
            match part {
                Part::Set(..) | Part::UnknownFolder => {}
                Part::Write(target, folders) if target.form == Form::Literal => {
                    changed.extend(folders.iter().map(|folder| self.bounds.join(folder, target.path())));
                }
                Part::Call(call) if is_build(&call.words) => builds = true,
                Part::Call(call) if is_activation(&call.words) => {}
                Part::Call(call) if call.words.iter().all(|word| word.form != Form::Unknown) => {
                    for folder in &call.folders {
                        let arguments =
                            Arguments::read(&call.words, folder, &self.bounds, &mut entries_left)?;
                        let is_file_command = matches!(arguments.kind(), Some(Kind::Edits | Kind::Copies));
                        if !is_file_command && arguments.changed.is_empty() {
                            return None;
                        }
                        // `mkdir -p src` changes nothing in a folder that is there already.
                        let only_makes = call.words[0].text == "mkdir";
                        changed.extend(
                            arguments.changed.into_iter().filter(|path| !(only_makes && path.exists())),
                        );
                    }
                }
                _ => return None,
            }
        }
        let is_folder_known = !parts.iter().any(|part| matches!(part, Part::UnknownFolder));
        (builds && (is_folder_known || changed.is_empty())).then_some(changed)
    }
}

fn is_build(words: &[Word]) -> bool {
    let has = |wanted: &str| words.iter().any(|word| word.text.split(':').any(|part| listed(wanted, part)));
    if words[0].form == Form::Unknown || (has(REWRITING) && !has("--check --diff")) {
        return false;
    }
    // The tool is the same one in `.venv/bin` or `node_modules/.bin`, and under `cargo +nightly`.
    let name = words[0].text.rsplit('/').next().unwrap_or_default();
    let arguments = words[1..].iter().filter(|word| !word.text.starts_with('+')).cloned();
    let words: Vec<_> = [Word::literal(name)].into_iter().chain(arguments).collect();
    match programs::find(&words).map(|(program, _)| program.kind) {
        Some(Kind::Builds) => return true,
        Some(Kind::Runs) | None if !listed("git xargs", name) => {}
        _ => return false,
    }
    let is_operand =
        |word: &&Word| !word.is_option() && !word.text.contains('=') && word.text.parse::<u32>().is_err();
    let operands: Vec<_> = words[1..].iter().filter(is_operand).map(|word| word.text.as_str()).collect();
    // `run_tests.sh`, `python test_parser.py`
    let script =
        if listed("sh bash python python3 node", name) { operands.first().copied() } else { Some(name) };
    let is_test_script =
        script.is_some_and(|it| it.split(['/', '_', '-', '.']).any(|part| listed("test tests", part)));
    let is_compiler =
        listed(BUILDERS, name) && (name != "make" || operands.iter().all(|target| *target == "all"));
    let has_target = operands.iter().take(2).any(|word| listed(TARGETS, word))
        && !operands.iter().any(|word| listed("add install remove", word));
    is_test_script
        || is_compiler
        || has_target
        || (words.len() > 2 && listed("run exec", &words[1].text) && is_build(&words[2..]))
}

/// `source .venv/bin/activate` and its like only set variables.
fn is_activation(words: &[Word]) -> bool {
    let second = words.get(1).map_or("", |word| word.text.as_str());
    (listed("source . conda", &words[0].text) && second.ends_with("activate"))
        || (words[0].text == "nvm" && second == "use")
}
