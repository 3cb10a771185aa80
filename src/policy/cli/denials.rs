//! A project's deny rules that we hold on behalf of a CLI. They hold at every level.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

use crate::policy::arguments::{CallArguments, MAX_ENTRIES};
use crate::policy::paths::PathBounds;
use crate::policy::shell::ShellPart;

#[derive(Debug, Clone)]
pub enum Denial {
    Read(FilePattern),
    /// The files may be read, but a search passes over them.
    Search(FilePattern),
    Edit(FilePattern),
    Fetch(Regex),
    Tool(Regex),
    EveryCommand,
}

/// The files that a glob names below a folder.
#[derive(Debug, Clone)]
pub struct FilePattern {
    folder: PathBuf,
    glob: String,
    matcher: Gitignore,
}

impl Denial {
    pub fn unsearchable(&self) -> Option<&FilePattern> {
        match self {
            Self::Read(files) | Self::Search(files) => Some(files),
            _ => None,
        }
    }
}

impl FilePattern {
    pub fn new(folder: &Path, glob: &str) -> Self {
        // A folder is denied along with all that it holds.
        let glob = glob.trim_end_matches("/**").to_owned();
        let mut builder = GitignoreBuilder::new("");
        // As in the CLIs, a glob that makes no sense matches nothing.
        let matcher = builder.add_line(None, &format!("/{glob}")).and_then(|builder| builder.build());
        Self { folder: folder.to_owned(), glob, matcher: matcher.unwrap_or_else(|_| Gitignore::empty()) }
    }

    /// ripgrep matches a path below `cwd` from there, and any other as a whole.
    pub fn ripgrep_globs(&self, cwd: &Path) -> Vec<String> {
        let literal = |path: &Path| {
            let names = path.iter().filter(|name| *name != "/").map(|name| name.to_string_lossy());
            names.map(|name| name.replace(['[', ']', '{', '}', '*', '\\'], "?") + "/").collect::<String>()
        };
        let mut globs = vec![format!("**/{}{}", literal(&self.folder), self.glob)];
        globs.extend(self.glob_from(cwd).map(|glob| format!("/{glob}")));
        globs
    }

    /// The rest of the glob, as seen from a folder at or below its own. `None` if nothing there can match.
    pub fn glob_from(&self, start: &Path) -> Option<&str> {
        let mut rest = self.glob.as_str();
        for name in start.strip_prefix(&self.folder).ok()? {
            if rest.starts_with("**") {
                break;
            }
            let (first, after) = rest.split_once('/').unwrap_or((rest, "**"));
            if !Self::new(Path::new(""), first).covers(name.as_ref()) {
                return None;
            }
            rest = after;
        }
        Some(rest)
    }

    fn covers(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.folder) else { return false };
        let mut parts = relative.ancestors().filter(|part| !part.as_os_str().is_empty());
        parts.any(|part| self.matcher.matched(part, true).is_ignore())
    }
}

#[derive(Debug, Clone, Default)]
pub struct ProjectDenials(Vec<Denial>);

impl ProjectDenials {
    pub fn extend(&mut self, denials: &[Denial]) {
        self.0.extend_from_slice(denials);
    }

    pub fn forbids_reading(&self, path: &Path, bounds: &PathBounds) -> bool {
        self.0
            .iter()
            .any(|denial| matches!(denial, Denial::Read(files) if files.covers(&bounds.locate(path).real)))
    }

    pub fn forbids_editing(&self, path: &Path, bounds: &PathBounds) -> bool {
        self.0
            .iter()
            .any(|denial| matches!(denial, Denial::Edit(files) if files.covers(&bounds.locate(path).real)))
    }

    pub fn forbids_fetching(&self, target: &str) -> bool {
        self.0.iter().any(|denial| matches!(denial, Denial::Fetch(pattern) if pattern.is_match(target)))
    }

    pub fn forbids_tool(&self, name: &str) -> bool {
        self.0.iter().any(|denial| matches!(denial, Denial::Tool(pattern) if pattern.is_match(name)))
    }

    /// Whether a part of a command names a file that may not be read, or plainly changes one that may not be edited.
    pub fn forbids_part(&self, part: &ShellPart, bounds: &PathBounds) -> bool {
        if self.0.is_empty() {
            return false;
        }
        if self.0.iter().any(|denial| matches!(denial, Denial::EveryCommand)) {
            return true;
        }
        match part {
            ShellPart::Read(file, folders) => {
                folders.iter().any(|folder| self.forbids_reading(&bounds.join(folder, file.path()), bounds))
            }
            ShellPart::Write(file, folders) => {
                folders.iter().any(|folder| self.forbids_editing(&bounds.join(folder, file.path()), bounds))
            }
            ShellPart::Call(call) => call.folders.iter().any(|folder| {
                let mut entries_left = MAX_ENTRIES;
                // With too many files to look at, any of them may be denied.
                CallArguments::read(&call.words, folder, bounds, &mut entries_left)
                    .is_none_or(|arguments| self.forbids_arguments(&arguments, bounds))
            }),
            _ => false,
        }
    }

    fn forbids_arguments(&self, arguments: &CallArguments, bounds: &PathBounds) -> bool {
        arguments.named.iter().any(|path| path.exists() && self.forbids_reading(path, bounds))
            || arguments.changed.iter().any(|path| self.forbids_editing(path, bounds))
    }
}
