//! Which files well-known programs write without being told their names.

use serde::{Deserialize, Serialize};

use super::effects::is_reading;
use super::programs::{self, CommandKind};
use super::shell::ShellPart;
use super::word::{Word, WordForm};

/// The programs, subcommands and options that show a call to be a formatter.
const FORMATTING: &[&str] = &[
    "fmt",
    "format",
    "black",
    "isort",
    "rustfmt",
    "gofmt",
    "goimports",
    "prettier",
    "clang-format",
    "autopep8",
    "yapf",
    "--write",
];
/// The same for a fixer.
const FIXING: &[&str] = &["fix", "--fix", "--apply", "--autocorrect", "pre-commit", "lint-staged"];
/// The tools that keep to one language, and the endings of its files.
const LANGUAGES: [(&[&str], &[&str]); 4] = [
    (&["black", "isort", "ruff", "autopep8", "yapf"], &["py", "pyi", "ipynb"]),
    (&["eslint"], &["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts", "vue", "svelte", "astro"]),
    (&["cargo", "rustfmt"], &["rs"]),
    (&["go", "gofmt", "goimports", "golangci-lint"], &["go"]),
];

struct PackageManager {
    programs: &'static [&'static str],
    manifests: &'static [&'static str],
    lock_files: &'static [&'static str],
}

const PACKAGE_MANAGERS: &[PackageManager] = &[
    PackageManager {
        programs: &["npm", "pnpm", "yarn", "bun", "deno"],
        manifests: &["package.json", "deno.json"],
        lock_files: &[
            "package-lock.json",
            "pnpm-lock.yaml",
            "yarn.lock",
            "bun.lock",
            "bun.lockb",
            "deno.lock",
        ],
    },
    PackageManager { programs: &["cargo"], manifests: &["Cargo.toml"], lock_files: &["Cargo.lock"] },
    PackageManager {
        programs: &["uv", "poetry", "pipenv", "pdm"],
        manifests: &["pyproject.toml", "Pipfile"],
        lock_files: &["uv.lock", "poetry.lock", "Pipfile.lock", "pdm.lock"],
    },
    PackageManager { programs: &["go"], manifests: &["go.mod"], lock_files: &["go.sum"] },
    PackageManager { programs: &["bundle"], manifests: &["Gemfile"], lock_files: &["Gemfile.lock"] },
    PackageManager { programs: &["composer"], manifests: &["composer.json"], lock_files: &["composer.lock"] },
    PackageManager {
        programs: &["dart", "flutter"],
        manifests: &["pubspec.yaml"],
        lock_files: &["pubspec.lock"],
    },
    PackageManager {
        programs: &["mix", "pod", "swift"],
        manifests: &[],
        lock_files: &["mix.lock", "Podfile.lock", "Package.resolved"],
    },
];
/// These subcommands change the manifest only if a package's name follows.
const INSTALLING: &[&str] = &["install", "i", "get"];
const CHANGING_MANIFEST: &[&str] = &[
    "add",
    "remove",
    "rm",
    "uninstall",
    "update",
    "upgrade",
    "up",
    "tidy",
    "init",
    "require",
    "version",
    "set",
    "delete",
    "fix",
];

/// These git commands take files out of the repository, and need no network for it.
const LOCAL_CHECKOUTS: &[&str] =
    &["checkout", "switch", "restore", "reset", "stash", "merge", "rebase", "cherry-pick", "revert"];
const COPIERS: &[&str] = &["cp", "mv", "ln", "rsync"];

/// How a program changes files that it finds by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rewriting {
    /// It leaves the words as they are.
    Formats,
    /// It may remove text, and adds only a few keywords or what it is given. `eslint --fix` and `sed -i` do that.
    Fixes,
    /// A script that searches for files may add and remove the words that appear in its own text.
    Replaces,
    /// A commit's hooks may format and fix the files that are being committed.
    RunsHooks,
}

/// How the call changes files that it finds by itself. `None` if it is not known to do that.
pub fn rewriting_by(words: &[Word]) -> Option<Rewriting> {
    if words[0].text == "git" {
        return has_verb(words, &["commit"]).then_some(Rewriting::RunsHooks);
    }
    // `sed -i` on files that it names is no search, and those names are clue enough.
    let finds_files = words[0].text == "find" || words.iter().any(|word| word.form != WordForm::Literal);
    if has_any(words, FIXING) || (edits_in_place(words) && finds_files) {
        return Some(Rewriting::Fixes);
    }
    (has_any(words, FORMATTING) && !has_any(words, &["--check", "--diff"])).then_some(Rewriting::Formats)
}

/// The endings of the files that a formatter or a fixer works on. Empty if they may be any.
pub fn endings_for(words: &[Word]) -> &'static [&'static str] {
    LANGUAGES.iter().find(|(tools, _)| has_any(words, tools)).map_or(&[], |(_, endings)| endings)
}

/// The names of the files that a package manager writes.
pub fn package_files(words: &[Word]) -> Vec<&'static str> {
    let Some(manager) = PACKAGE_MANAGERS.iter().find(|manager| words[0].is_one_of(manager.programs)) else {
        return Vec::new();
    };
    let operands: Vec<_> = words[1..].iter().filter(|word| !word.is_option()).collect();
    let names_package = operands.windows(2).any(|pair| pair[0].is_one_of(INSTALLING));
    let changes_manifest = !has_verb(words, &["run", "exec"])
        && (names_package || operands.iter().any(|word| word.is_one_of(CHANGING_MANIFEST)));
    [manager.lock_files, if changes_manifest { manager.manifests } else { &[] }].concat()
}

pub fn checks_out_from_git(words: &[Word]) -> bool {
    let only_makes_branch = words.len() > 2 && words[words.len() - 2].is_one_of(&["-b", "-c"]);
    words[0].text == "git"
        && (has_verb(words, LOCAL_CHECKOUTS) || has_verb(words, &["pull"]))
        && !only_makes_branch
}

/// Whether the words after the program may name a file that it writes. Those of `git add` and `git commit` do not.
pub fn may_write_operands(words: &[Word]) -> bool {
    words[0].text != "git"
        || has_verb(words, &["checkout", "restore", "mv", "clone", "init", "submodule", "worktree"])
}

/// The words that name a folder in which the call puts new files.
pub fn destinations(words: &[Word]) -> Vec<&str> {
    let is_output = |name: &str| name.starts_with("--out") || name.ends_with("_out") || name == "-o";
    let unpacks = words[0].is_one_of(&["tar", "unzip"]);
    let after_option = words.windows(2).filter(|pair| {
        (is_output(&pair[0].text) && !pair[0].text.contains('='))
            || (unpacks && pair[0].is_one_of(&["-C", "-d"]))
    });
    let joined =
        words.iter().filter_map(|word| word.text.split_once('=')).filter(|(name, _)| is_output(name));
    let copies_many = words[0].is_one_of(COPIERS)
        && words.iter().any(|word| word.form != WordForm::Literal || word.gives(&["-r", "-R", "-a"]));
    let last = words.last().filter(|last| copies_many && last.form == WordForm::Literal);
    after_option
        .map(|pair| &pair[1])
        .filter(|word| word.form == WordForm::Literal)
        .chain(last)
        .map(|word| word.text.as_str())
        .chain(joined.map(|(_, value)| value))
        .collect()
}

/// Whether a line has only quick file commands, and one of them may write any file, as `git reset --hard` may.
/// `is_outside` tells whether a word is a path outside the workspace.
pub fn is_bulk_edit(parts: &[ShellPart], is_outside: impl Fn(&Word) -> bool) -> bool {
    let is_computed = |word: &Word| word.form != WordForm::Literal;
    let mut has_unnamed_target = false;
    for part in parts {
        match part {
            ShellPart::Call(call) if call.words[0].text == "sleep" => return false,
            _ if is_reading(part) => {}
            ShellPart::Set(..) | ShellPart::UnknownFolder => {}
            ShellPart::Call(call) if call.words[0].is_one_of(COPIERS) => {
                has_unnamed_target |= !call.words.last().is_some_and(&is_outside);
            }
            ShellPart::Call(call) if may_write_any_file(&call.words) => has_unnamed_target = true,
            ShellPart::Call(call) if is_file_command(&call.words) => {
                has_unnamed_target |= call.words.iter().any(is_computed)
            }
            ShellPart::Write(target, _) => has_unnamed_target |= is_computed(target),
            _ => return false,
        }
    }
    has_unnamed_target
}

/// Whether the call is a quick one that may write any file without naming it.
fn may_write_any_file(words: &[Word]) -> bool {
    let runs_other_program = |pair: &[Word]| {
        pair[0].is_one_of(&["-exec", "-execdir"])
            && !pair[1].is_one_of(&["sed", "perl", "rm", "mv", "cp", "chmod"])
    };
    match words[0].text.as_str() {
        "git" => has_verb(words, LOCAL_CHECKOUTS) || has_verb(words, &["apply", "am"]),
        "find" => !words.windows(2).any(runs_other_program),
        "tar" => {
            words.iter().any(|word| word.gives(&["-x", "--extract"]))
                || words.get(1).is_some_and(is_extract_without_dash)
        }
        "unzip" | "patch" => true,
        _ => false,
    }
}

/// tar takes its first options without a dash, as in `tar xzf`.
fn is_extract_without_dash(word: &Word) -> bool {
    !word.is_option() && word.text.contains('x')
}

/// Whether the call is a quick one that changes only the files that it names.
fn is_file_command(words: &[Word]) -> bool {
    let kind = programs::find(words).map(|default| default.command.kind);
    let is_quick_git = words[0].text == "git" && has_verb(words, &["add", "rm", "mv", "clean"]);
    kind == Some(CommandKind::Edits) || edits_in_place(words) || is_quick_git
}

fn edits_in_place(words: &[Word]) -> bool {
    let mut from_editor = words.iter().skip_while(|word| !word.is_one_of(&["sed", "gsed", "perl"]));
    from_editor.any(|word| word.gives(&["-i", "--in-place"]))
}

fn has_verb(words: &[Word], verbs: &[&str]) -> bool {
    let mut rest = &words[1..];
    // git takes settings before its verb.
    while let [option, _, after @ ..] = rest
        && option.text == "-c"
    {
        rest = after;
    }
    rest.first().is_some_and(|verb| verb.is_one_of(verbs))
}

/// Whether the call has one of the wanted words. It may be the end of a path, or a part of a task's name such as `lint:fix`.
fn has_any(words: &[Word], wanted: &[&str]) -> bool {
    // In `--search fix`, the word is only a value.
    let is_value = |at: usize| at > 0 && words[at - 1].is_option() && words[at].is_one_of(&["fix", "format"]);
    let others = words.iter().enumerate().filter(|(at, _)| !is_value(*at));
    let last_names = others.filter_map(|(_, word)| word.text.rsplit('/').next());
    last_names.flat_map(|name| name.split(':')).any(|part| wanted.contains(&part))
}
