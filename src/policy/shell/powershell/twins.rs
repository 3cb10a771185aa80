//! The POSIX command that does to files what a cmdlet does.

use super::arguments::{Bound, Given};
use super::cmdlets::{Role, Twin};
use crate::policy::windows;
use crate::policy::word::{Form, Word};

/// How a cmdlet was called, beyond its arguments.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub has_input: bool,
    /// As `mkdir` or `md`.
    pub makes_folder: bool,
}

impl Twin {
    pub fn program(self) -> &'static str {
        match self {
            Self::Read | Self::Search => "cat",
            Self::List => "ls",
            Self::Enter => "cd",
            Self::Create | Self::Write => "tee",
            Self::Remove => "rm",
            Self::Copy => "cp",
            Self::Move | Self::Rename => "mv",
        }
    }

    /// The twin's words, with an unknown one for any file that cannot be told. `None` if it touches no file.
    pub fn words(self, bound: &Bound, circumstances: Circumstances) -> Option<Vec<Word>> {
        let mut paths: Vec<Word> = bound.values(Role::Path).map(wildcard_path).collect();
        paths.extend(bound.values(Role::LiteralPath).map(literal_path));
        // Most cmdlets take more paths from their input.
        let takes_paths_from_input = match self {
            Self::Search if paths.is_empty() => return None,
            Self::Search => false,
            Self::Write => paths.is_empty(),
            _ => true,
        };
        let here = || vec![Word::literal(".")];
        let mut words = vec![Word::literal(self.program())];
        match self {
            Self::Read | Self::Search | Self::Enter | Self::Write => words.extend(paths),
            Self::List => words.extend(listed(if paths.is_empty() { here() } else { paths }, bound)),
            Self::Create => {
                words = created(if paths.is_empty() { here() } else { paths }, bound, circumstances)
            }
            Self::Remove | Self::Copy | Self::Move => {
                for (role, option) in [(Role::Recurse, "-r"), (Role::Force, "-f")] {
                    if bound.has(role) {
                        words.push(Word::literal(option));
                    }
                }
                words.extend(paths);
                if self != Self::Remove {
                    let destination: Vec<Word> = bound.values(Role::Destination).map(wildcard_path).collect();
                    words.extend(if destination.is_empty() { here() } else { destination });
                }
            }
            Self::Rename => {
                let folders = paths.iter().map(folder_of).collect();
                words.extend(paths);
                words.extend(joined(folders, bound, Role::Name));
            }
        }
        if circumstances.has_input && takes_paths_from_input {
            words.push(Word::unknown());
        }
        Some(words)
    }

    /// For arguments that we cannot match to parameters. Any of them may name a file, and there may be others.
    pub fn doubtful_words(self, arguments: &[Given]) -> Vec<Word> {
        let mut words = vec![Word::literal(self.program())];
        // Only a secret that is read is certain enough to forbid.
        if matches!(self, Self::Read | Self::Search) {
            words.extend(arguments.iter().flat_map(Given::words).map(wildcard_path));
        }
        words.push(Word::unknown());
        words
    }
}

/// A path in which `*`, `?` and `[…]` are wildcards, quoted or not.
pub fn wildcard_path(word: &Word) -> Word {
    let mut path = literal_path(word);
    // Expanding one on a share would connect to that machine.
    if path.form == Form::Literal && path.text.contains(['*', '?', '[', '`']) && !path.text.starts_with("//")
    {
        path.form = if path.text.contains('`') { Form::Unknown } else { Form::Wildcard };
        // `**` is no more than `*`.
        path.text = path.text.replace("**", "*");
    }
    path
}

fn literal_path(word: &Word) -> Word {
    let after_drive = if windows::starts_with_drive(&word.text) { &word.text[2..] } else { &word.text };
    // `Env:`, `HKLM:\`, `C:name` and `file:stream` are not what they would be as the name of a file.
    let is_on_odd_drive = after_drive.contains(':');
    let mut text = windows::path(&word.text);
    // Windows drops the dots and spaces at the end of a name.
    let is_odd_name =
        |name: &str| !matches!(name, "" | "." | "..") && name.trim_matches(['.', ' ']).is_empty();
    let is_odd = is_on_odd_drive
        || text.split('/').any(is_odd_name)
        || text.starts_with(' ')
        // To `Set-Location` these are places in its history.
        || matches!(text.as_str(), "" | "-" | "+");
    // To the twin it must not look like an option.
    if text.starts_with(['-', '+', '*', '?', '[']) {
        text.insert_str(0, "./");
    }
    Word { text, form: if is_odd || word.form == Form::Unknown { Form::Unknown } else { Form::Literal } }
}

/// A listing shows only names, so one that happens to take in a file such as `.env` does not count as naming it.
fn listed(mut paths: Vec<Word>, bound: &Bound) -> Vec<Word> {
    if bound.has(Role::Filter) {
        paths.extend(joined(paths.clone(), bound, Role::Filter));
    }
    for path in paths.iter_mut().filter(|path| path.form == Form::Wildcard) {
        path.form = Form::Pattern;
    }
    paths
}

fn created(paths: Vec<Word>, bound: &Bound, circumstances: Circumstances) -> Vec<Word> {
    let usual = Word::literal(if circumstances.makes_folder { "directory" } else { "file" });
    let kind = bound.values(Role::ItemType).next().unwrap_or(&usual);
    let is = |name: &str| kind.form == Form::Literal && name.starts_with(&kind.text.to_lowercase());
    let mut words = if is("directory") {
        vec![Word::literal("mkdir")]
    } else if is("file") {
        // Only with `-Force` does it replace a file.
        vec![Word::literal(if bound.has(Role::Force) { "tee" } else { "touch" })]
    } else {
        vec![Word::literal("ln"), Word::unknown()]
    };
    words.extend(if bound.has(Role::Name) { joined(paths, bound, Role::Name) } else { paths });
    words
}

/// Each of the values with this role, below each of the folders.
fn joined(folders: Vec<Word>, bound: &Bound, role: Role) -> Vec<Word> {
    const MAX_PATHS: usize = 256;
    let names: Vec<Word> = bound.values(role).map(wildcard_path).collect();
    if folders.len() * names.len() > MAX_PATHS {
        return vec![Word::unknown()];
    }
    let below = |folder: &Word, name: &Word| {
        if name.text.starts_with(['/', '~']) || windows::starts_with_drive(&name.text) {
            return name.clone();
        }
        Word { text: format!("{}/{}", folder.text, name.text), form: folder.form.max(name.form) }
    };
    folders.iter().flat_map(|folder| names.iter().map(|name| below(folder, name))).collect()
}

fn folder_of(path: &Word) -> Word {
    let folder = path.text.trim_end_matches('/').rsplit_once('/').map_or(".", |(folder, _)| folder);
    Word { text: folder.to_owned(), form: path.form }
}
