//! Telling a build or a test run from a command that is meant to change the sources.

use super::listed;
use super::programs::{self, Kind};
use super::word::Word;

/// Programs, scripts and options that rewrite sources, unless an option such as `--check` follows.
const REWRITING: &str = "\
    fmt format fix black isort rustfmt gofmt --write --fix --apply --update --updateSnapshot --snapshot-update \
    --autocorrect -u -w -a -A";
/// The targets of make and its like that build or test.
const TARGETS: &str = "all build check compile lint test tests typecheck verify";
const TASK_RUNNERS: &str = "make just task rake tox nox mvn mvnw gradle gradlew npm pnpm yarn bun";

pub fn is_build(words: &[Word]) -> bool {
    let has = |wanted: &str| words.iter().any(|word| word.text.split(':').any(|part| listed(wanted, part)));
    if has(REWRITING) && !has("--check --diff") {
        return false;
    }
    // The tool is the same one in `.venv/bin` or `node_modules/.bin`.
    let name = words[0].text.rsplit('/').next().unwrap_or_default();
    let words = [&[Word::literal(name)], &words[1..]].concat();
    if programs::find(&words).is_some_and(|(program, _)| program.kind == Kind::Builds) {
        return true;
    }
    let last_operand = words[1..].iter().rfind(|word| !word.is_option() && !word.text.contains('='));
    match (name, last_operand) {
        ("make" | "tox" | "nox", None) => true,
        (_, Some(target)) if listed(TASK_RUNNERS, name) => listed(TARGETS, &target.text),
        _ => words.len() > 2 && listed("run exec", &words[1].text) && is_build(&words[2..]),
    }
}
