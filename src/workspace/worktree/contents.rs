//! What a worktree got besides the project's own files. One that an earlier version made has no such record.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::workspace::codec::{self, any_path};
use crate::workspace::stamp::Nanos;

/// Paths are relative to the worktree's top.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorktreeContents {
    pub folders: Vec<CopiedFolder>,
    /// The top one, its submodules and any others inside it.
    pub repositories: Vec<CopiedRepository>,
}

/// An ignored folder of the original.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopiedFolder {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// The real path that it is copied from.
    #[serde(with = "any_path")]
    pub source: PathBuf,
    /// `None` while it is not there, or not whole. The next turn copies it before any command runs.
    pub arrived: Option<Nanos>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CopiedRepository {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// The commits that its branches and tags began at. They are no work of the agent's.
    pub starting_tips: Vec<String>,
    /// Whether we have tried to give it its own links to the origin's objects.
    pub keeps_objects: bool,
}

impl WorktreeContents {
    pub fn read(file: &Path) -> io::Result<Self> {
        Ok(codec::read_optional(file)?.unwrap_or_default())
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        codec::write(file, self)
    }

    pub fn pending(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().filter(|folder| folder.arrived.is_none()).map(|folder| folder.path.as_path())
    }

    /// Until when the files that appeared in `folder` were our own copies.
    pub fn copied_until(&self, folder: &Path) -> Nanos {
        let overlapping = self
            .folders
            .iter()
            .filter(|copied| copied.path.starts_with(folder) || folder.starts_with(&copied.path));
        overlapping.map(|copied| copied.arrived.unwrap_or(Nanos::MAX)).max().unwrap_or(0)
    }
}
