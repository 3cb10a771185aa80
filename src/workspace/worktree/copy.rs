//! Making a worktree, and where its parts are.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::files::copy_all;
use super::repository;
use crate::config::Config;
use crate::domain::Failure;
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::{History, Ledger};
use crate::workspace::codec;
use crate::workspace::snapshot::{Scan, Scanner};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    origin: PathBuf,
    /// The copy of the whole repository, or of the origin if it is in none.
    top: PathBuf,
    /// The origin's counterpart in it.
    path: PathBuf,
}

impl Worktree {
    /// Copies the files of the canonical folder `origin` as they are now. The session has no worktree on
    /// record, so anything in its place is half made, and no agent has worked in it.
    pub fn create(
        config: &Config,
        session_dir: &Path,
        origin: &Path,
        stop: &CancellationToken,
    ) -> Result<Self, Failure> {
        let failed = |error| Failure::cannot(&format!("make a worktree of {}", origin.display()))(error);
        let home = dunce::canonicalize(config.env.absolute("~")).unwrap_or_default();
        if home.starts_with(origin) {
            return Err(Failure::invalid(format!(
                "A worktree of {} would copy your home folder. Give the project's own folder as cwd.",
                origin.display()
            )));
        }
        files::private_dir(session_dir).map_err(failed)?;
        let top = dunce::canonicalize(session_dir).map_err(failed)?.join("worktree");
        let mut worktree = Self { origin: origin.to_owned(), path: top.clone(), top };
        forget_worktree(&Ledger::folder_in(session_dir))?;
        let filled = worktree.remove().and_then(|()| worktree.fill(config, &home, stop));
        filled.inspect_err(|_| drop(worktree.remove())).map_err(failed)?;
        Ok(worktree)
    }

    /// For a session's folder that may have been moved since this was recorded.
    pub fn follow(&mut self, session_dir: &Path) {
        if let Ok(real) = dunce::canonicalize(session_dir) {
            let top = real.join("worktree");
            self.path = top.components().chain(self.prefix().components()).collect();
            self.top = top;
        }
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

    /// Takes the files as they are now as the base, so that what a setup command wrote is nobody's work.
    pub fn settle(&self, config: &Config, stop: &CancellationToken) -> Result<(), Failure> {
        self.take_base(config, stop).map_err(Failure::cannot("record the worktree's starting point"))
    }

    /// Removes it with all that is in it. For one that may hold work, see [`super::discard`].
    pub fn remove(&self) -> io::Result<()> {
        if self.base_file().exists() {
            fs::remove_file(self.base_file())?;
        }
        [&self.top, &self.base_blobs().0, &self.git_answers()]
            .iter()
            .try_for_each(|it| files::remove_tree(it))
    }

    pub(super) fn top(&self) -> &Path {
        &self.top
    }

    /// The origin's place in its repository.
    pub(super) fn prefix(&self) -> &Path {
        self.path.strip_prefix(&self.top).unwrap_or(Path::new(""))
    }

    /// The folder that was copied.
    pub(super) fn source(&self) -> &Path {
        self.origin.ancestors().nth(self.prefix().iter().count()).unwrap_or(&self.origin)
    }

    pub(super) fn scanner(&self, config: &Config) -> io::Result<Scanner> {
        Scanner::new(config, &self.top, &self.git_answers())
    }

    /// Holds the snapshot that the agent's work is measured from.
    pub(super) fn base_file(&self) -> PathBuf {
        self.top.with_extension("base")
    }

    pub(super) fn base_blobs(&self) -> Blobs {
        Blobs(self.top.with_extension("blobs"))
    }

    fn git_answers(&self) -> PathBuf {
        self.top.with_extension("cache")
    }

    fn fill(&mut self, config: &Config, home: &Path, stop: &CancellationToken) -> io::Result<()> {
        fs::create_dir(&self.top)?;
        files::private_dir(&self.git_answers())?;
        let scanner = |root: &Path| Scanner::new(config, root, &self.git_answers()).map(|it| it.until(stop));
        let location = scanner(&self.origin)?.repo().map(|repo| repo.location.clone());
        // A repository of dotfiles has the whole home folder in it, and is no part of the project.
        let location = location.filter(|location| !home.starts_with(&location.top));
        let source = location.as_ref().map_or(&self.origin, |location| &location.top);
        let prefix = self.origin.strip_prefix(source).map_err(io::Error::other)?;
        copy_all(&scanner(source)?, &config.settings.worktree_copy, prefix, &self.top)?;
        if let Some(location) = &location {
            repository::make(&config.env, location, &self.top)?;
        }
        self.path = self.top.components().chain(prefix.components()).collect();
        fs::create_dir_all(&self.path)?;
        self.take_base(config, stop)
    }

    fn take_base(&self, config: &Config, stop: &CancellationToken) -> io::Result<()> {
        let known = codec::read_optional(&self.base_file())?.unwrap_or_default();
        let base = self.scanner(config)?.until(stop).snapshot(Scan::new(&known, &self.base_blobs()))?;
        codec::write(&self.base_file(), &base)
    }
}

/// What was applied from an earlier worktree says nothing about the next one, and an undo in it cannot be redone.
pub fn forget_worktree(ledger_folder: &Path) -> Result<(), Failure> {
    let mut history = History::read(ledger_folder)?;
    if history.acts.is_empty() {
        return Ok(());
    }
    for act in &mut history.acts {
        act.applied.clear();
        if !act.undone.is_empty() {
            act.writes.clear();
        }
    }
    history
        .write_draft()
        .and_then(|()| history.publish())
        .map_err(Failure::cannot("record that a worktree is gone"))
}
