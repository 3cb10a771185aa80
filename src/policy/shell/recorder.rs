//! Collects the parts of a command line as a parser finds them, and follows the folder that they run in.

use std::path::{Component, Path, PathBuf};

use super::limits::{MAX_COMMAND_BYTES, MAX_DEPTH, MAX_FOLDERS, MAX_PARTS};
use super::part::{PossibleFolders, ShellCall, ShellPart};
use super::powershell::Edition;
use super::wrappers::{self, Wrapped};
use crate::policy::word::Word;

/// Wrappers that are part of the shell, and no programs.
const SHELL_WORDS: &[&str] = &["builtin", "command", "eval", "exec", "time"];

/// A command in either language may hold a script in either, as `sh -c` and `pwsh -Command` do. The parsers are
/// built on the recorder, so it is handed them. Each gives `None` at syntax that it does not follow.
pub struct Parsers {
    pub posix: fn(&mut PartRecorder, &str) -> Option<()>,
    pub powershell: fn(&mut PartRecorder, &str, Edition) -> Option<()>,
}

pub struct PartRecorder {
    pub parts: Vec<ShellPart>,
    /// Where the next command may run.
    pub folders: PossibleFolders,
    /// How many commands lie around the one that is being read.
    pub depth: usize,
    parsers: Parsers,
}

impl PartRecorder {
    pub fn new(folder: &Path, parsers: Parsers) -> Self {
        Self { parts: Vec::new(), folders: [folder.to_owned()].into(), depth: 0, parsers }
    }

    pub fn finish(mut self) -> Vec<ShellPart> {
        if self.is_full() {
            self.parts.clear();
            self.unknown_call();
        }
        self.parts
    }

    /// Whether there are so many parts that the whole line counts as one unknown call.
    pub fn is_full(&self) -> bool {
        self.parts.len() > MAX_PARTS
    }

    pub fn read_posix(&mut self, source: &str) {
        self.depth += 1;
        if self.depth > MAX_DEPTH || source.len() > MAX_COMMAND_BYTES {
            self.unknown_call();
        } else if !self.parse_posix(source) {
            self.unread(source);
            // With one of these, the text may run a program whose name is not in it.
            if source.contains(['$', '*', '?', '[', '{', '|', '<']) {
                self.unknown_call();
            }
        }
        self.depth -= 1;
    }

    /// Returns whether all of `source` was understood.
    fn parse_posix(&mut self, source: &str) -> bool {
        let has_control_character = source.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'));
        let parse = self.parsers.posix;
        !has_control_character && self.keeping_folders(|recorder| parse(recorder, source)).is_some()
    }

    fn read_powershell(&mut self, source: &str, edition: Edition) {
        let has_control_character =
            source.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t'));
        let parse = self.parsers.powershell;
        let is_understood = source.len() <= MAX_COMMAND_BYTES
            && !has_control_character
            && self.keeping_folders(|recorder| parse(recorder, source, edition)).is_some();
        if !is_understood {
            self.unknown_call();
        }
    }

    /// Records a simple command as the program that it ends up running.
    pub fn call(&mut self, written: &[Word]) {
        if written.is_empty() {
            return;
        }
        let words = wrappers::with_usual_program_name(written);
        let start = self.parts.len();
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.unknown_call();
        } else if words[0] == Word::literal("cd") {
            self.cd(words);
        } else if let Some(assignments) = exported(&words) {
            self.parts.extend(assignments);
        } else if let Some(wrapped) = wrappers::look_through(&words) {
            self.record_wrapped(wrapped);
            self.parts.insert(start, ShellPart::Wrapper(words));
        } else {
            self.record(words);
        }
        self.depth -= 1;
        if !written[0].is_one_of(SHELL_WORDS) {
            self.remember_spelling(start, written);
        }
    }

    fn record_wrapped(&mut self, wrapped: Wrapped) {
        match wrapped {
            Wrapped::PosixScript(source) => self.read_posix(&source),
            Wrapped::PowerShellScript(source, edition) => self.read_powershell(&source, edition),
            Wrapped::Command { variables, words } => {
                self.parts.extend(variables.into_iter().map(|(name, value)| ShellPart::Set(name, value)));
                self.keeping_folders(|recorder| recorder.call(&words));
            }
            Wrapped::Git { folders, words } => {
                let before = self.folders.clone();
                for folder in folders {
                    self.parts.push(ShellPart::Read(Word::literal(&folder), self.folders.clone()));
                    self.enter(&folder);
                }
                self.record(words);
                self.folders = before;
            }
        }
    }

    /// If the parts from `start` on are one call and nothing more, `written` is how the shell starts it.
    fn remember_spelling(&mut self, start: usize, written: &[Word]) {
        let is_incidental = |part: &&mut ShellPart| {
            matches!(part, ShellPart::Wrapper(_) | ShellPart::Set(..) | ShellPart::Read(..))
        };
        let mut others = self.parts.iter_mut().skip(start).filter(|part| !is_incidental(part));
        if let (Some(ShellPart::Call(call)), None) = (others.next(), others.next()) {
            call.written = written.to_vec();
        }
    }

    fn cd(&mut self, words: Vec<Word>) {
        let target = match &words[..] {
            [_, target] if !target.text.starts_with(['-', '+']) => target.as_literal().map(str::to_owned),
            _ => None,
        };
        self.record(words);
        match target {
            Some(target) => self.enter(&target),
            None => self.parts.push(ShellPart::UnknownFolder),
        }
    }

    /// Moves to `target`. Shells resolve `..` by name or on disk, so both results are kept.
    fn enter(&mut self, target: &str) {
        for folder in std::mem::take(&mut self.folders) {
            let on_disk = if target.starts_with('~') { target.into() } else { folder.join(target) };
            let by_name = resolve_parents_by_name(&on_disk);
            self.folders.extend([on_disk, by_name]);
        }
        if self.folders.len() > MAX_FOLDERS {
            self.folders = [PathBuf::new()].into();
            self.parts.push(ShellPart::UnknownFolder);
        }
    }

    /// Reads something that may not run, or may run in a subshell. The folders from before it stay possible.
    pub fn keeping_folders<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.folders.clone();
        let result = read(self);
        self.folders.extend(before);
        result
    }

    /// Records a call as it stands, without looking through it.
    pub fn record(&mut self, words: Vec<Word>) {
        let folders = self.folders.clone();
        self.parts.push(ShellPart::Call(ShellCall {
            written: words.clone(),
            words,
            folders,
            input: String::new(),
        }));
    }

    /// Something runs, and nothing can be said about what.
    pub fn unknown_call(&mut self) {
        self.record(vec![Word::unknown()]);
    }

    pub fn unread(&mut self, source: &str) {
        self.parts.push(ShellPart::Unread(source.to_owned()));
    }

    pub fn last_position(&self) -> Option<usize> {
        self.parts.len().checked_sub(1)
    }

    /// Adds to the input of the part at the position `reader`, if that is a call.
    pub fn add_input(&mut self, reader: Option<usize>, input: &str) {
        if let Some(ShellPart::Call(call)) = reader.and_then(|at| self.parts.get_mut(at)) {
            call.input.push_str(input);
        }
    }
}

/// Turns `a/../b` into `b`, whether or not `a` is a link.
fn resolve_parents_by_name(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        let follows_name =
            matches!(resolved.components().next_back(), Some(Component::Normal(name)) if name != "~");
        if component == Component::ParentDir && follows_name {
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}

/// The assignments of `export NAME=value …`.
fn exported(words: &[Word]) -> Option<Vec<ShellPart>> {
    if words[0] != Word::literal("export") || words.len() == 1 {
        return None;
    }
    let assignments = words[1..].iter().map(Word::assignment);
    assignments.map(|found| found.map(|(name, value)| ShellPart::Set(name, value))).collect()
}
