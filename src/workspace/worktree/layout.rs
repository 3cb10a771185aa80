//! A worktree, and where its parts are in its session's folder.
//!
//! ```text
//! worktree/           the copy
//! worktree.base       the snapshot that the agent's work is measured from
//! worktree.blobs/     the contents of that snapshot which git does not hold
//! worktree.cache/     git's answers
//! worktree.contents   the ignored folders and the repositories that were copied
//! ```

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::domain::Failure;
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::OperationHistory;
use crate::workspace::snapshot::{Node, Scan, Scanner, Snapshot};
use crate::workspace::{codec, paths};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    pub(super) origin: PathBuf,
    /// The copy of the whole repository, or of the origin if it is in none.
    pub(super) top: PathBuf,
    /// The origin's counterpart in it.
    pub(super) path: PathBuf,
}

impl Worktree {
    /// For a session's folder that may have been moved since this was recorded.
    pub fn follow(&mut self, session_dir: &Path) {
        if let Ok(real) = dunce::canonicalize(session_dir) {
            let top = real.join("worktree");
            self.path = paths::joined(&top, self.prefix());
            self.top = top;
        }
    }

    /// The same copy, entered at the counterpart of `folder`. `None` if it has none.
    pub fn at(&self, folder: &Path) -> Option<Self> {
        let path = paths::joined(&self.top, folder.strip_prefix(self.source()).ok()?);
        path.is_dir().then(|| Self { origin: folder.to_owned(), top: self.top.clone(), path })
    }

    /// Where the agent works.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn origin(&self) -> &Path {
        &self.origin
    }

    /// False once it has been discarded, or removed by hand.
    pub fn exists(&self) -> bool {
        self.top.exists()
    }

    /// The `.git` of the copy, if it is of a repository.
    pub fn git_folder(&self) -> Option<PathBuf> {
        Some(self.top.join(".git")).filter(|folder| folder.is_dir())
    }

    /// The files that it began with, from its top. None if that cannot be read.
    pub fn starting_files(&self) -> HashSet<PathBuf> {
        let base: Snapshot = codec::read(&self.base_file()).unwrap_or_default();
        let is_projects_file = |node: Node| node.is_file() && !node.is_ignored();
        base.folders.iter().flat_map(|folder| folder.paths_where(is_projects_file)).collect()
    }

    /// Takes the files as they are now as the base, so that what a setup command wrote is nobody's work.
    pub fn settle(&self, config: &Config, stop: &CancellationToken) -> Result<(), Failure> {
        self.take_base(config, stop).map_err(Failure::cannot("record the worktree's starting point"))
    }

    /// Removes it with all that is in it. For one that may hold work, see [`super::discard`].
    pub fn remove(&self) -> io::Result<()> {
        for file in [self.base_file(), self.contents_file()] {
            if file.exists() {
                fs::remove_file(file)?;
            }
        }
        files::remove_tree(&self.top)?;
        files::remove_tree(&self.base_blobs().0)?;
        files::remove_tree(&self.git_answers())
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The origin's place in its repository.
    pub(super) fn prefix(&self) -> &Path {
        self.path.strip_prefix(&self.top).unwrap_or(Path::new(""))
    }

    /// The folder that was copied.
    pub fn source(&self) -> &Path {
        self.origin.ancestors().nth(self.prefix().iter().count()).unwrap_or(&self.origin)
    }

    pub(super) fn scanner(&self, config: &Config) -> io::Result<Scanner> {
        Scanner::new(config, &self.top, &self.git_answers())
    }

    pub(super) fn base_file(&self) -> PathBuf {
        self.top.with_extension("base")
    }

    pub(super) fn base_blobs(&self) -> Blobs {
        Blobs(self.top.with_extension("blobs"))
    }

    pub(super) fn contents_file(&self) -> PathBuf {
        self.top.with_extension("contents")
    }

    /// The folder of all sessions.
    pub(super) fn store(&self) -> &Path {
        self.top.ancestors().nth(2).unwrap_or(&self.top)
    }

    pub(super) fn git_answers(&self) -> PathBuf {
        self.top.with_extension("cache")
    }

    pub(super) fn take_base(&self, config: &Config, stop: &CancellationToken) -> io::Result<()> {
        let known = codec::read_optional(&self.base_file())?.unwrap_or_default();
        let base = self.scanner(config)?.until(stop).snapshot(Scan::new(&known, &self.base_blobs()))?;
        codec::write(&self.base_file(), &base)
    }
}

/// What was applied from an earlier worktree says nothing about the next one, and an undo in it cannot be redone.
pub fn forget_worktree(ledger_folder: &Path) -> Result<(), Failure> {
    let mut history = OperationHistory::read(ledger_folder)?;
    if history.operations.is_empty() {
        return Ok(());
    }
    for operation in &mut history.operations {
        operation.applied.clear();
        if operation.is_undo() {
            operation.writes.clear();
        }
    }
    history.save().map_err(Failure::cannot("record that a worktree is gone"))
}
