//! A project's deny rules that we hold on behalf of a CLI. They hold at every level.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

use crate::domain::Action;
use crate::policy::Rules;
use crate::policy::arguments::{Arguments, MAX_ENTRIES};
use crate::policy::shell::Part;

pub const DENIED: &str = "A deny rule in the project's settings forbids this.";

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
        if let Ok(way_down) = cwd.strip_prefix(&self.folder) {
            globs.extend(self.below(way_down).map(|glob| format!("/{glob}")));
        }
        globs
    }

    /// The rest of the glob, for a path that starts with `way_down`.
    fn below(&self, way_down: &Path) -> Option<&str> {
        let mut rest = self.glob.as_str();
        for name in way_down {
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

impl Rules {
    #[must_use]
    pub fn also_forbidding(mut self, denials: &[Denial]) -> Self {
        self.projects_denials.extend_from_slice(denials);
        self
    }

    pub(in crate::policy) fn project_denies(&self, action: &Action) -> bool {
        self.projects_denials.iter().any(|denial| match (denial, action) {
            (Denial::Read(files), Action::Read { path }) | (Denial::Edit(files), Action::Edit { path }) => {
                files.covers(&self.bounds.locate(path).real)
            }
            (Denial::Fetch(pattern), Action::Fetch { target: name })
            | (Denial::Tool(pattern), Action::Tool { name }) => pattern.is_match(name),
            _ => false,
        })
    }

    /// Whether a part of a command names a file that may not be read, or plainly changes one that may not be edited.
    pub(in crate::policy) fn project_denies_part(&self, part: &Part) -> bool {
        if self.projects_denials.is_empty() {
            return false;
        }
        let (mut read, mut changed) = (Vec::new(), Vec::new());
        match part {
            Part::Read(file, folders) => {
                read.extend(folders.iter().map(|it| self.bounds.join(it, file.path())))
            }
            Part::Write(file, folders) => {
                changed.extend(folders.iter().map(|it| self.bounds.join(it, file.path())))
            }
            Part::Call(call) => {
                for folder in &call.folders {
                    let Some(arguments) =
                        Arguments::read(&call.words, folder, &self.bounds, &mut { MAX_ENTRIES })
                    else {
                        return true;
                    };
                    read.extend(arguments.named.into_iter().filter(|path| path.exists()));
                    changed.extend(arguments.changed);
                }
            }
            _ => {}
        }
        self.projects_denials.iter().any(|denial| matches!(denial, Denial::EveryCommand))
            || read.into_iter().any(|path| self.project_denies(&Action::Read { path }))
            || changed.into_iter().any(|path| self.project_denies(&Action::Edit { path }))
    }
}
