//! Takes a command line apart into everything that it would run, open or set.
//!
//! This reads, in one pass, only the syntax that sh, bash and zsh agree on, and gives up on the rest. A
//! full parser does not fit: brush-parser 0.4 hangs, panics or overflows the stack on short malformed input.

mod powershell;
mod quoting;
mod syntax;
mod wrappers;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

pub use powershell::Invocation;
pub use wrappers::SHELLS;

use self::syntax::Parser;
use super::word::Word;

const MAX_COMMAND_BYTES: usize = 256 * 1024;
const MAX_PARTS: usize = 1000;
const MAX_FOLDERS: usize = 16;
/// Commands within commands: subshells, substitutions, `sh -c` and wrappers.
const MAX_DEPTH: usize = 16;

/// The folders that a part may run in, relative to the workspace.
pub type Folders = BTreeSet<PathBuf>;

#[derive(Debug)]
pub enum Part {
    Call(Call),
    Read(Word, Folders),
    Write(Word, Folders),
    /// A command that the next parts stand for, as it was written: a wrapper, or a cmdlet.
    Wrapper(Vec<Word>),
    /// Gives this variable a value.
    Set(String, Word),
    /// Expands this variable.
    Get(String),
    /// From here on the folder may be any.
    UnknownFolder,
    /// Source text whose effect we do not follow.
    Unread(String),
}

/// A program and its arguments, with any wrapper removed.
#[derive(Debug)]
pub struct Call {
    /// Never empty.
    pub words: Vec<Word>,
    /// The words that the shell itself starts, wrappers included.
    pub written: Vec<Word>,
    pub folders: Folders,
    /// The text of its here-document.
    pub input: String,
}

pub struct Script {
    pub parts: Vec<Part>,
    folders: Folders,
    depth: usize,
}

impl Script {
    pub fn parse(source: &str) -> Self {
        Self::parse_in(source, Path::new(""))
    }

    /// For a command line that starts in `folder`.
    pub fn parse_in(source: &str, folder: &Path) -> Self {
        let mut script = Self { parts: Vec::new(), folders: [folder.to_owned()].into(), depth: 0 };
        script.source(source);
        if script.parts.len() > MAX_PARTS {
            script.parts.clear();
            script.unknown_call();
        }
        script
    }

    fn source(&mut self, source: &str) {
        self.depth += 1;
        let is_odd = |c: char| c.is_control() && c != '\n' && c != '\t';
        if self.depth > MAX_DEPTH || source.len() > MAX_COMMAND_BYTES {
            self.unknown_call();
        } else if source.contains(is_odd) || self.maybe(|script| Parser::new(script, source).all()).is_none()
        {
            self.unread(source);
            if source.contains(['$', '*', '?', '[', '{', '|', '<']) {
                self.unknown_call();
            }
        }
        self.depth -= 1;
    }

    /// Something runs, and nothing can be said about what.
    fn unknown_call(&mut self) {
        self.record(vec![Word::unknown()]);
    }

    fn record(&mut self, words: Vec<Word>) {
        let folders = self.folders.clone();
        self.parts.push(Part::Call(Call { written: words.clone(), words, folders, input: String::new() }));
    }

    /// Moves to `target`. Shells resolve `..` by name or on disk, so both results are kept.
    fn enter(&mut self, target: &str) {
        for folder in std::mem::take(&mut self.folders) {
            let on_disk = if target.starts_with('~') { target.into() } else { folder.join(target) };
            let mut by_name = PathBuf::new();
            for component in on_disk.components() {
                match (component, by_name.components().next_back()) {
                    (Component::ParentDir, Some(Component::Normal(name))) if name != "~" => _ = by_name.pop(),
                    _ => by_name.push(component),
                }
            }
            self.folders.extend([on_disk, by_name]);
        }
        if self.folders.len() > MAX_FOLDERS {
            self.folders = [PathBuf::new()].into();
            self.parts.push(Part::UnknownFolder);
        }
    }

    /// Walks something that may not run, or may run in a subshell.
    fn maybe<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.folders.clone();
        let result = walk(self);
        self.folders.extend(before);
        result
    }

    fn unread(&mut self, source: &str) {
        self.parts.push(Part::Unread(source.to_owned()));
    }

    fn feed(&mut self, reader: Option<usize>, input: &str) {
        if let Some(Part::Call(call)) = reader.and_then(|at| self.parts.get_mut(at)) {
            call.input.push_str(input);
        }
    }
}
