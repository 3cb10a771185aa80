//! Which instruction files a CLI sends to its model by itself.

use std::path::PathBuf;

/// The instruction files that a CLI loads by itself.
pub struct LoadedInstructions {
    /// Paths from a folder, which may have wildcards.
    pub(super) patterns: Vec<String>,
    pub(super) folders: Folders,
    pub(super) imports: Imports,
    /// Those that it loads in every project.
    pub(super) users_files: Vec<PathBuf>,
}

/// Where a CLI looks for instruction files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folders {
    /// As in a project that it does not trust.
    None,
    WorkspaceAndAbove,
    /// It also loads a folder's instructions when the agent reads a file there.
    Any,
}

/// What a CLI does with an `@PATH` in an instruction file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Imports {
    Followed,
    Ignored,
}

impl Folders {
    pub fn any_if(is_trusted: bool) -> Self {
        if is_trusted { Self::Any } else { Self::None }
    }
}

impl LoadedInstructions {
    pub(super) fn new(patterns: &[impl AsRef<str>], folders: Folders, imports: Imports) -> Self {
        let patterns = patterns.iter().map(|it| it.as_ref().to_owned()).collect();
        Self { patterns, folders, imports, users_files: Vec::new() }
    }

    pub(super) fn and_users(mut self, files: Vec<PathBuf>) -> Self {
        self.users_files.extend(files);
        self
    }
}
