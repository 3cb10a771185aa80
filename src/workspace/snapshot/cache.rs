//! What the sessions of one workspace share: its latest snapshot, and the content that git does not hold.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::scan::{Scan, Scanner};
use super::tree::Snapshot;
use crate::config::Config;
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::codec;
use crate::workspace::locks::{WorkspaceLock, shared_folder};

/// The name of an unfinished turn's first snapshot, in that turn's folder.
pub const FIRST_SNAPSHOT_FILE: &str = "before";

pub struct WorkspaceCache(PathBuf);

/// The sessions that have joined a cache.
#[derive(Default)]
struct Members {
    /// For each one that still exists, its folder of turns.
    turn_folders: Vec<PathBuf>,
    /// For each one that has gone, the file by which it joined.
    stale_files: Vec<PathBuf>,
}

impl WorkspaceCache {
    pub fn of(config: &Config, root: &Path) -> Self {
        Self(shared_folder(config).join(files::name_for(root)))
    }

    pub fn blobs(&self) -> Blobs {
        Blobs(self.0.join("blobs"))
    }

    /// The folder for git's answers.
    pub fn git_answers(&self) -> PathBuf {
        self.0.join("git")
    }

    /// Keeps this data for as long as `turns`, a session's folder of turns, exists.
    pub fn join(&self, root: &Path, turns: &Path) -> io::Result<()> {
        let member = self.0.join("sessions").join(files::name_for(turns));
        if member.exists() {
            return Ok(());
        }
        files::private_dir(&self.0.join("sessions"))?;
        files::private_dir(&self.git_answers())?;
        codec::write(&self.0.join("root"), &root.as_os_str())?;
        codec::write(&member, &turns.as_os_str())
    }

    /// Takes a snapshot and saves it as `file`.
    pub fn snapshot(&self, scanner: &Scanner, file: &Path) -> io::Result<Snapshot> {
        let latest = self.0.join("latest");
        // Reading through our own link pins one version while other turns replace the shared one.
        let pinned = file.with_extension("new");
        let linked = fs::hard_link(&latest, &pinned).is_ok();
        let known: Snapshot = codec::read(if linked { &pinned } else { &latest }).unwrap_or_default();
        let snapshot = scanner.snapshot(Scan::new(&known, &self.blobs()))?;
        if !(linked && snapshot.repeats(&known)) {
            // Removed first: on ext4, renaming over a file waits for the disk. A turn that loses the race
            // to link leaves another's snapshot, which is just as good.
            let _ = fs::remove_file(&pinned);
            codec::write(&pinned, &snapshot)?;
            let _ = fs::remove_file(&latest);
            if fs::hard_link(&pinned, &latest).is_err() && !latest.exists() {
                codec::write(&latest, &snapshot)?;
            }
        }
        fs::rename(&pinned, file)?;
        Ok(snapshot)
    }

    fn prune_if_a_session_has_gone(&self, config: &Config) -> io::Result<()> {
        let Members { turn_folders, stale_files } = self.members()?;
        if stale_files.is_empty() && !turn_folders.is_empty() { Ok(()) } else { self.prune(config) }
    }

    /// Drops what neither an unfinished turn nor the latest snapshot needs. It fails while a turn is live.
    pub fn prune(&self, config: &Config) -> io::Result<()> {
        let root: OsString = codec::read(&self.0.join("root"))?;
        let _lock = WorkspaceLock::exclusive(config, root.as_ref()).map_err(io::Error::other)?;
        let Members { turn_folders, stale_files } = self.members()?;
        if turn_folders.is_empty() {
            return fs::remove_dir_all(&self.0);
        }
        let needed = self.needed_blobs(&turn_folders)?;
        for blob in fs::read_dir(self.blobs().0).into_iter().flatten().flatten() {
            if !needed.contains(&blob.path()) {
                fs::remove_file(blob.path())?;
            }
        }
        stale_files.into_iter().try_for_each(fs::remove_file)
    }

    /// The files of the blobs that the latest snapshot names, or the first snapshot of an unfinished turn.
    fn needed_blobs(&self, turn_folders: &[PathBuf]) -> io::Result<HashSet<PathBuf>> {
        let turns = turn_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut needed = HashSet::new();
        for file in turns.map(|turn| turn.path().join(FIRST_SNAPSHOT_FILE)).chain([self.0.join("latest")]) {
            let snapshot: Snapshot = codec::read_optional(&file)?.unwrap_or_default();
            let own = snapshot.entries().filter(|entry| !entry.borrowed);
            needed.extend(own.filter_map(|entry| entry.node.blob()).map(|blob| self.blobs().path(blob)));
        }
        Ok(needed)
    }

    fn members(&self) -> io::Result<Members> {
        let mut members = Members::default();
        for file in fs::read_dir(self.0.join("sessions"))? {
            let file = file?.path();
            let is_being_written =
                file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if is_being_written {
                continue;
            }
            let turns = PathBuf::from(codec::read::<OsString>(&file)?);
            if turns.try_exists()? {
                members.turn_folders.push(turns)
            } else {
                members.stale_files.push(file)
            }
        }
        Ok(members)
    }
}

/// Drops the shared data that no remaining session needs. A workspace in use is left for next time.
pub fn prune(config: &Config) {
    for item in fs::read_dir(shared_folder(config)).into_iter().flatten().flatten() {
        if item.path().join("root").exists()
            && let Err(error) = WorkspaceCache(item.path()).prune_if_a_session_has_gone(config)
        {
            tracing::debug!("did not prune {}: {error}", item.path().display());
        }
    }
}
