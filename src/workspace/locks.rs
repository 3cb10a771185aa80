//! Who is writing where, across all of the user's processes. A writer is live while its file is locked.
//!
//! Turns may overlap one another, and each is then told of the others. An exclusive holder overlaps nobody: it is
//! refused while a turn is live, and whoever comes after it waits.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::codec::{self, any_path};
use crate::config::Config;
use crate::domain::{Failure, SessionId, random_name};
use crate::files;

/// A turn that may write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WritingTurn {
    pub session: SessionId,
    #[serde(with = "any_path")]
    pub root: PathBuf,
    /// The turn's own folder.
    #[serde(with = "any_path")]
    pub dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
enum LockHolder {
    Turn(WritingTurn),
    /// Undo, apply and cleaning up: brief work that others wait for.
    Exclusive(#[serde(with = "any_path")] PathBuf),
}

/// Lasts until it is dropped or the process dies.
#[derive(Debug)]
pub struct WorkspaceLock {
    path: PathBuf,
    _lock: File,
}

impl WorkspaceLock {
    /// Registers a turn, and makes it and each turn that it overlaps known to one another.
    pub fn for_turn(config: &Config, writer: &WritingTurn) -> io::Result<Self> {
        let (_register, others) = lock_register(config, &writer.root)?;
        for other in &others {
            other.introduce_to(writer)?;
            writer.introduce_to(other)?;
        }
        Self::take(config, &LockHolder::Turn(writer.clone()))
    }

    /// Has the folder to itself. Refused while a turn is live in it, above it or below it.
    pub fn exclusive(config: &Config, root: &Path) -> Result<Self, Failure> {
        let failed = Failure::cannot("lock the workspace");
        let (_register, others) = lock_register(config, root).map_err(&failed)?;
        if let Some(WritingTurn { session, root, .. }) = others.first() {
            return Err(Failure::invalid(
                format!("Session {session} is still writing in {}.", root.display()),
                "Wait for it or stop it, then try again.",
            ));
        }
        Self::take(config, &LockHolder::Exclusive(root.to_owned())).map_err(failed)
    }

    fn take(config: &Config, holder: &LockHolder) -> io::Result<Self> {
        let path = live_dir(config).join(random_name(16));
        // On Windows a lock also bars reading, so the description has a file of its own.
        files::private_file(&path.with_extension("who"))?.write_all(&codec::encode(holder)?)?;
        let lock = files::private_file(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for WorkspaceLock {
    fn drop(&mut self) {
        remove_files(&self.path);
    }
}

impl WritingTurn {
    /// The turns that were live at some time while the turn in `dir` was.
    pub fn peers(dir: &Path) -> Vec<Self> {
        let files = fs::read_dir(dir.join("peers")).into_iter().flatten().flatten();
        files.filter_map(|file| codec::read(&file.path()).ok()).collect()
    }

    /// Adds this turn to the peers of `other`.
    fn introduce_to(&self, other: &Self) -> io::Result<()> {
        let folder = other.dir.join("peers");
        files::private_dir(&folder)?;
        codec::write(&folder.join(files::name_for(&self.dir)), self)
    }
}

/// Locks the register of holders, and lists the turns that overlap `root`. First it waits for any exclusive holder
/// that does.
fn lock_register(config: &Config, root: &Path) -> io::Result<(File, Vec<WritingTurn>)> {
    let live = live_dir(config);
    files::private_dir(&live)?;
    // A worktree is no part of a workspace that happens to contain our state.
    let sessions = dunce::canonicalize(&config.sessions_dir)?;
    let overlaps = |other: &Path| {
        (other.starts_with(root) || root.starts_with(other))
            && other.starts_with(&sessions) == root.starts_with(&sessions)
    };
    'again: loop {
        let register = files::private_file(&live.with_extension("lock"))?;
        register.lock()?;
        let mut turns = Vec::new();
        for item in fs::read_dir(&live)? {
            let description = item?.path();
            if description.extension().is_none() {
                continue;
            }
            let path = description.with_extension("");
            // Probes share the lock, so one probe never takes another for an owner.
            let is_held = |lock: &File| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
            let Some(lock) = File::open(&path).ok().filter(is_held) else {
                // Its process has died.
                remove_files(&path);
                continue;
            };
            match codec::read(&description) {
                Ok(LockHolder::Turn(writer)) if overlaps(&writer.root) => turns.push(writer),
                Ok(LockHolder::Exclusive(other)) if overlaps(&other) => {
                    drop(register);
                    lock.lock_shared()?;
                    continue 'again;
                }
                _ => {}
            }
        }
        return Ok((register, turns));
    }
}

fn remove_files(path: &Path) {
    let _ = fs::remove_file(path);
    let _ = fs::remove_file(path.with_extension("who"));
}

fn live_dir(config: &Config) -> PathBuf {
    shared_folder(config).join("live")
}

/// Holds what belongs to workspaces, and to no one session.
pub fn shared_folder(config: &Config) -> PathBuf {
    config.sessions_dir.join(".workspaces")
}
