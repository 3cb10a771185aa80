//! What a command line is taken apart into.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::policy::word::Word;

/// The folders that a part may run in, relative to the workspace.
pub type PossibleFolders = BTreeSet<PathBuf>;

#[derive(Debug, Clone)]
pub enum ShellPart {
    Call(ShellCall),
    /// Takes its input from this file.
    Read(Word, PossibleFolders),
    /// Sends its output to this file.
    Write(Word, PossibleFolders),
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
#[derive(Debug, Clone)]
pub struct ShellCall {
    /// Never empty.
    pub words: Vec<Word>,
    /// The words that the shell itself starts, wrappers included.
    pub written: Vec<Word>,
    pub folders: PossibleFolders,
    /// The text of its here-document.
    pub input: String,
}
