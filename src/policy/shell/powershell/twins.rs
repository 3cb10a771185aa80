//! The POSIX command that does to files what a cmdlet does.

use super::arguments::{BoundArguments, EvaluatedArgument};
use super::cmdlets::{ParameterRole, Twin};
use crate::policy::windows;
use crate::policy::word::{Word, WordForm};

/// How a cmdlet was called, beyond its arguments.
#[derive(Clone, Copy)]
pub struct CallContext {
    pub has_input: bool,
    /// As `mkdir` or `md`.
    pub makes_folder: bool,
}

fn program(twin: Twin) -> &'static str {
    match twin {
        Twin::Read | Twin::Search => "cat",
        Twin::List => "ls",
        Twin::Enter => "cd",
        Twin::Create | Twin::Write => "tee",
        Twin::Remove => "rm",
        Twin::Copy => "cp",
        Twin::Move | Twin::Rename => "mv",
    }
}

/// The twin's words, with an unknown one for any file that cannot be told. `None` if it touches no file.
pub fn words(twin: Twin, bound: &BoundArguments, context: CallContext) -> Option<Vec<Word>> {
    let mut paths: Vec<Word> = bound.values(ParameterRole::Path).map(wildcard_path).collect();
    paths.extend(bound.values(ParameterRole::LiteralPath).map(literal_path));
    // Most cmdlets take more paths from their input.
    let takes_paths_from_input = match twin {
        Twin::Search if paths.is_empty() => return None,
        Twin::Search => false,
        Twin::Write => paths.is_empty(),
        _ => true,
    };
    let or_here = |paths: Vec<Word>| if paths.is_empty() { vec![Word::literal(".")] } else { paths };
    let mut words = vec![Word::literal(program(twin))];
    match twin {
        Twin::Read | Twin::Search | Twin::Enter | Twin::Write => words.extend(paths),
        Twin::List => words.extend(listed_paths(or_here(paths), bound)),
        Twin::Create => words = creating_words(or_here(paths), bound, context),
        Twin::Remove | Twin::Copy | Twin::Move => {
            for (role, option) in [(ParameterRole::Recurse, "-r"), (ParameterRole::Force, "-f")] {
                if bound.has(role) {
                    words.push(Word::literal(option));
                }
            }
            words.extend(paths);
            if twin != Twin::Remove {
                let destination: Vec<Word> =
                    bound.values(ParameterRole::Destination).map(wildcard_path).collect();
                words.extend(or_here(destination));
            }
        }
        Twin::Rename => {
            let folders = paths.iter().map(folder_of).collect();
            words.extend(paths);
            words.extend(joined(folders, bound, ParameterRole::Name));
        }
    }
    if context.has_input && takes_paths_from_input {
        words.push(Word::unknown());
    }
    Some(words)
}

/// For arguments that we cannot match to parameters. Any of them may name a file, and there may be others.
pub fn doubtful_words(twin: Twin, arguments: &[EvaluatedArgument]) -> Vec<Word> {
    let mut words = vec![Word::literal(program(twin))];
    // Only a secret that is read is certain enough to forbid.
    if matches!(twin, Twin::Read | Twin::Search) {
        words.extend(arguments.iter().flat_map(EvaluatedArgument::words).map(wildcard_path));
    }
    words.push(Word::unknown());
    words
}

/// A path in which `*`, `?` and `[…]` are wildcards, quoted or not.
pub fn wildcard_path(word: &Word) -> Word {
    let mut path = literal_path(word);
    // Expanding one on a share would connect to that machine.
    if path.form == WordForm::Literal
        && path.text.contains(['*', '?', '[', '`'])
        && !path.text.starts_with("//")
    {
        path.form = if path.text.contains('`') { WordForm::Unknown } else { WordForm::Wildcard };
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
    Word {
        text,
        form: if is_odd || word.form == WordForm::Unknown { WordForm::Unknown } else { WordForm::Literal },
    }
}

/// A listing shows only names, so one that happens to take in a file such as `.env` does not count as naming it.
fn listed_paths(mut paths: Vec<Word>, bound: &BoundArguments) -> Vec<Word> {
    if bound.has(ParameterRole::Filter) {
        paths.extend(joined(paths.clone(), bound, ParameterRole::Filter));
    }
    for path in paths.iter_mut().filter(|path| path.form == WordForm::Wildcard) {
        path.form = WordForm::Pattern;
    }
    paths
}

fn creating_words(paths: Vec<Word>, bound: &BoundArguments, context: CallContext) -> Vec<Word> {
    let usual = Word::literal(if context.makes_folder { "directory" } else { "file" });
    let kind = bound.values(ParameterRole::ItemType).next().unwrap_or(&usual);
    let is = |name: &str| kind.form == WordForm::Literal && name.starts_with(&kind.text.to_lowercase());
    let mut words = if is("directory") {
        vec![Word::literal("mkdir")]
    } else if is("file") {
        // Only with `-Force` does it replace a file.
        vec![Word::literal(if bound.has(ParameterRole::Force) { "tee" } else { "touch" })]
    } else {
        vec![Word::literal("ln"), Word::unknown()]
    };
    words.extend(if bound.has(ParameterRole::Name) {
        joined(paths, bound, ParameterRole::Name)
    } else {
        paths
    });
    words
}

/// Each of the values with this role, below each of the folders.
fn joined(folders: Vec<Word>, bound: &BoundArguments, role: ParameterRole) -> Vec<Word> {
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
