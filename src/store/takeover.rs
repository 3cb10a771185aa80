//! The mark of a session that a person has open in its backend's own program. It is a lock, so it ends with its process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;

use super::Folder;
use crate::files;

pub struct Takeover {
    _lock: File,
}

impl Folder {
    /// `None` when someone has it already.
    pub fn take_over(&self) -> io::Result<Option<Takeover>> {
        let lock = files::private_file(&self.takeover_path())?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Takeover { _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn is_taken_over(&self) -> bool {
        files::is_locked(&self.takeover_path())
    }

    /// A private folder for the session's backends. It may not exist.
    pub fn backends_path(&self) -> PathBuf {
        self.path.join("backend")
    }

    fn takeover_path(&self) -> PathBuf {
        self.path.join("takeover")
    }
}
