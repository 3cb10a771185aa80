//! What the text of a command, and of the scripts that it runs, says about the files that it may write.
//!
//! Where no kernel tells who wrote a file, these clues set a command's work apart from what a person saves meanwhile.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::builds::is_build;
use super::effects::is_reading;
use super::programs::{self, CommandKind};
use super::scripts::{Script, ScriptsOfCommand};
use super::shell::ShellPart;
use super::word::{Word, WordForm};

/// A commit runs the project's hooks, which often format.
const FORMATTERS: &[&str] = &[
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
    "commit",
];
const FIXERS: &[&str] = &["fix", "--fix", "--apply", "--autocorrect", "rubocop", "pre-commit", "lint-staged"];
const PACKAGE_MANAGERS: &[&str] = &[
    "npm", "pnpm", "yarn", "bun", "deno", "cargo", "uv", "poetry", "pipenv", "pdm", "go", "bundle",
    "composer", "mix", "pod", "dart", "flutter", "swift",
];
const PACKAGE_VERBS: &[&str] = &[
    "add",
    "install",
    "i",
    "remove",
    "rm",
    "uninstall",
    "update",
    "upgrade",
    "up",
    "lock",
    "sync",
    "get",
    "mod",
    "init",
    "require",
    "version",
    "audit",
    "dedupe",
    "pkg",
];
const MANIFESTS: &str =
    "package.json deno.json Cargo.toml pyproject.toml Pipfile go.mod Gemfile composer.json pubspec.yaml";
const LOCK_FILES: &str = "package-lock.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb deno.lock Cargo.lock uv.lock \
    poetry.lock Pipfile.lock pdm.lock go.sum Gemfile.lock composer.lock mix.lock Podfile.lock pubspec.lock \
    Package.resolved";
/// These git commands take files out of the repository, and need no network and no hooks for it.
const LOCAL_CHECKOUTS: &[&str] =
    &["checkout", "switch", "restore", "reset", "stash", "merge", "rebase", "cherry-pick", "revert"];
/// File commands whose arguments do not spell out each file that they write.
const SWEEPERS: &[&str] = &["cp", "mv", "ln", "rsync", "tar", "unzip", "patch", "find"];

/// A part of a name that is filled in later: `$i`, `${i}`, `{i}`, `#{i}` or `%02d`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[$#]?\{[^{} \n]*\}|\$[A-Za-z0-9_]+|%[0-9]*[sd]").expect("it is valid"));
/// Stands for a placeholder, so that it is not taken for a `*`.
const FILLED_IN: char = '\0';

/// How far a command may change a file that it does not name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rewriting {
    #[default]
    None,
    /// As a formatter does, which leaves the words as they are.
    Layout,
    /// As `sed -i` and `eslint --fix` do.
    Text,
}

/// Names and words are kept as hashes, because these are stored and a command may hold a password.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandClues {
    /// Each is a file's name, or that with its folder's.
    names: BTreeSet<u32>,
    /// Names with a part that is filled in later, as patterns.
    templates: BTreeSet<String>,
    /// Patterns such as `*.py`, which only find files that exist.
    globs: BTreeSet<String>,
    words_of_line: BTreeSet<u32>,
    words_of_scripts: BTreeSet<u32>,
    rewriting: Rewriting,
    pub checks_out_from_git: bool,
}

impl CommandClues {
    pub(super) fn of(found: &ScriptsOfCommand) -> Self {
        let mut clues = Self::default();
        // A file that is only read, tested or run is the very one that a person is likely to be working on.
        let mut only_read: BTreeSet<_> = found.file_words.iter().flat_map(|word| name_hashes(word)).collect();
        let mut written = BTreeSet::new();
        for (at, script) in found.scripts.iter().enumerate() {
            let words = if at == 0 { &mut clues.words_of_line } else { &mut clues.words_of_scripts };
            let without_escapes = script.text.replace("\\n", " ").replace("\\t", " ").replace("\\b", " ");
            words.extend(words_in(&without_escapes).map(|word| hash(&word)));
            clues.add_names(script);
            for part in script.parts.iter().flatten() {
                let words = words_of(part).iter().filter(|word| !found.file_words.contains(&word.text));
                let hashes = words.flat_map(|word| name_hashes(&word.text));
                match part {
                    ShellPart::Call(call) if is_build(&call.words) => only_read.extend(hashes),
                    _ if is_reading(part) => only_read.extend(hashes),
                    _ => written.extend(hashes),
                }
                if let ShellPart::Call(call) = part {
                    written.extend(clues.add_known_program(&call.words));
                }
            }
        }
        clues.names.retain(|name| !only_read.contains(name));
        clues.names.extend(written);
        clues
    }

    /// Whether the text has the name of this file or folder. `path` is absolute.
    pub fn names(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        // A name with a blank in it has several hashes.
        let has = |name: &str| {
            let hashes = name_hashes(name);
            !hashes.is_empty() && hashes.iter().all(|hash| self.names.contains(hash))
        };
        has(&name) || has(&format!("{folder}/{name}"))
    }

    /// Whether the command builds a name such as this one, as from `report-$i.txt`.
    pub fn may_create(&self, path: &Path) -> bool {
        matches_any(&self.templates, path)
    }

    pub fn rewriting_of(&self, path: &Path) -> Rewriting {
        let has_pattern = self.may_create(path) || matches_any(&self.globs, path);
        if has_pattern && self.rewriting == Rewriting::None { Rewriting::Text } else { self.rewriting }
    }

    /// `word` comes from [`words_in`].
    pub fn line_has(&self, word: &str) -> bool {
        self.words_of_line.contains(&hash(word))
    }

    pub fn line_or_script_has(&self, word: &str) -> bool {
        self.line_has(word) || self.words_of_scripts.contains(&hash(word))
    }

    fn add_names(&mut self, script: &Script) {
        for line in script.text.lines().filter(|line| !is_comment_or_import(line)) {
            self.names.extend(name_hashes(line));
            for path in paths_in(line) {
                let name = path.rsplit('/').next().unwrap_or_default();
                let pattern = name.replace(FILLED_IN, "*");
                if !name.contains(char::is_alphanumeric) {
                    continue;
                } else if name.contains(FILLED_IN) {
                    self.templates.insert(pattern);
                } else if name.contains('*') && name.contains('.') {
                    self.globs.insert(pattern);
                } else if name.starts_with('.') && line.to_lowercase().contains("endswith") {
                    self.globs.insert(format!("*{name}"));
                }
            }
        }
    }

    /// Notes what a well-known program does. Returns the hashes of the names that it writes unasked.
    fn add_known_program(&mut self, words: &[Word]) -> Vec<u32> {
        // A script's name may have several parts, as `lint:fix` has.
        let last_names = words.iter().filter_map(|word| word.text.rsplit('/').next());
        let parts: Vec<_> = last_names.flat_map(|name| name.split(':')).collect();
        let has_any = |wanted: &[&str]| parts.iter().any(|part| wanted.contains(part));
        if has_any(FIXERS) || edits_in_place(words) {
            self.rewriting = Rewriting::Text;
        } else if has_any(FORMATTERS) && !has_any(&["--check"]) {
            self.rewriting = self.rewriting.max(Rewriting::Layout);
        }
        self.checks_out_from_git |= parts[0] == "git" && (has_any(LOCAL_CHECKOUTS) || has_any(&["pull"]));
        if !PACKAGE_MANAGERS.contains(&parts[0]) {
            return Vec::new();
        }
        let has_verb = words.get(1).is_some_and(|verb| verb.is_one_of(PACKAGE_VERBS));
        // A plain install only reads the manifest.
        let only_installs =
            words.get(1).is_some_and(|verb| verb.is_one_of(&["install", "i", "sync", "lock"]))
                && words[2..].iter().all(Word::is_option);
        let manifests = if has_verb && !only_installs { MANIFESTS } else { "" };
        name_hashes(&format!("{LOCK_FILES} {manifests}"))
    }
}

/// Whether a line has only quick file commands, and one of them may write any file, as `git reset --hard` may.
pub fn sweeps_files(parts: &[ShellPart]) -> bool {
    let is_computed = |part| words_of(part).iter().any(|word| word.form != WordForm::Literal);
    let mut sweeps = false;
    for part in parts {
        match part {
            ShellPart::Call(call) if call.words[0].text == "sleep" => return false,
            _ if is_reading(part) => {}
            ShellPart::Set(..) | ShellPart::UnknownFolder => {}
            ShellPart::Call(call) if is_sweeper(&call.words) => sweeps = true,
            ShellPart::Call(call) if !is_file_command(&call.words) => return false,
            ShellPart::Call(_) | ShellPart::Write(..) => sweeps |= is_computed(part),
            _ => return false,
        }
    }
    sweeps
}

/// The words, numbers and operators of a text, in lower case. `parseURL` and `parse_url` have the same two.
pub fn words_in(text: &str) -> impl Iterator<Item = String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[A-Z]+[a-z]*|[a-z]+|[0-9]+|[^\x00-\x7F\s]|[<>=!+*/&|%-]").expect("it is valid")
    });
    WORD.find_iter(text).map(|word| word.as_str().to_lowercase())
}

fn is_sweeper(words: &[Word]) -> bool {
    let runs_other_program = |pair: &[Word]| {
        pair[0].is_one_of(&["-exec", "-execdir"])
            && !pair[1].is_one_of(&["sed", "perl", "rm", "mv", "cp", "chmod"])
    };
    let is_local_git = words[0].text == "git"
        && words
            .get(1)
            .is_some_and(|verb| verb.is_one_of(LOCAL_CHECKOUTS) || verb.is_one_of(&["apply", "am"]));
    is_local_git || (words[0].is_one_of(SWEEPERS) && !words.windows(2).any(runs_other_program))
}

fn is_file_command(words: &[Word]) -> bool {
    let kind = programs::find(words).map(|default| default.command.kind);
    let is_quick_git = words[0].text == "git"
        && words.get(1).is_some_and(|verb| verb.is_one_of(&["add", "rm", "mv", "clean"]));
    matches!(kind, Some(CommandKind::Edits | CommandKind::Copies)) || edits_in_place(words) || is_quick_git
}

fn edits_in_place(words: &[Word]) -> bool {
    let is_in_place = |word: &Word| word.text.starts_with("--in-place") || word.gives(&["-i"]);
    let mut after_editor = words.iter().skip_while(|word| !word.is_one_of(&["sed", "gsed", "perl"]));
    after_editor.any(is_in_place)
}

fn words_of(part: &ShellPart) -> &[Word] {
    match part {
        ShellPart::Call(call) => &call.words[1..],
        ShellPart::Read(word, _) | ShellPart::Write(word, _) => std::slice::from_ref(word),
        _ => &[],
    }
}

fn is_comment_or_import(line: &str) -> bool {
    let starts = ["#", "//", "import ", "from ", "} from ", "require"];
    starts.iter().any(|start| line.trim_start().starts_with(start)) || line.contains("= require(")
}

/// Each run of characters that could be a path, in lower case and with its placeholders marked.
fn paths_in(text: &str) -> Vec<String> {
    let marked = PLACEHOLDER.replace_all(text, FILLED_IN.to_string()).replace('\\', "/").to_lowercase();
    let is_in_path = |character: char| character.is_alphanumeric() || "/._-+@*\0".contains(character);
    marked
        .split(|character| !is_in_path(character))
        .filter(|path| !path.is_empty())
        .map(str::to_owned)
        .collect()
}

/// For each path in `text`, the hash of its last name, together with the folder before that if one is spelt out.
fn name_hashes(text: &str) -> Vec<u32> {
    // In a patch, each path starts with `b/`.
    let is_spelt_out =
        |folder: &&str| ![".", "..", "b"].contains(folder) && !folder.contains(['*', FILLED_IN]);
    let hash_of = |path: String| {
        let mut names = path.rsplit('/').filter(|name| !name.is_empty());
        let name = names.next()?;
        Some(hash(&format!("{}/{name}", names.next().filter(is_spelt_out).unwrap_or_default())))
    };
    paths_in(text).into_iter().filter_map(hash_of).collect()
}

fn matches_any(patterns: &BTreeSet<String>, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&name))
}

fn hash(text: &str) -> u32 {
    let hash = blake3::hash(text.as_bytes());
    u32::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}
