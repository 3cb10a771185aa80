//! A follow-up that its caller has been told of before it could be stored, because git is slow to give its material.
//!
//! If its server is killed meanwhile, the turn before it must not pass for its result.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::Folder;
use crate::files;

/// An empty file, which the server keeps locked.
pub struct Promise {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn promise(&self, turn: u32) -> io::Result<Promise> {
        let path = self.promise_path(turn);
        let file = files::private_file(&path)?;
        file.lock_shared()?;
        Ok(Promise { path, _lock: file })
    }

    /// Whether this turn was promised by a server that has gone since.
    pub fn has_broken_promise(&self, turn: u32) -> bool {
        File::open(self.promise_path(turn)).is_ok_and(|file| file.try_lock().is_ok())
    }

    fn promise_path(&self, turn: u32) -> PathBuf {
        self.turn_path(turn, "promised")
    }
}

impl Promise {
    /// The turn is stored, or its caller has been told why not.
    pub fn settle(&self) {
        if let Err(error) = fs::remove_file(&self.path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove the mark of a follow-up");
        }
    }
}
