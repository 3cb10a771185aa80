//! Follow-ups that a caller has been told of before they could be stored, because git is slow to give their material.
//!
//! Every process can see them, so that later prompts queue behind them, a stop reaches them, and the turn before does
//! not pass for their result.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Folder;
use crate::domain::{Failure, Reason};
use crate::files;

/// An empty file, which the server keeps locked. A file beside it says why it will never be a turn.
pub struct Promise {
    path: PathBuf,
    _lock: File,
}

pub enum Promised {
    Coming,
    Never(Failure),
}

impl Folder {
    /// Keys sort in the order in which the prompts came.
    pub fn promise(&self, key: &str) -> io::Result<Promise> {
        let (path, draft) = (self.promises_path().join(key), self.promises_path().join(format!("{key}.new")));
        files::private_dir(&self.promises_path())?;
        let file = files::private_file(&draft)?;
        file.lock()?;
        fs::rename(draft, &path)?;
        Ok(Promise { path, _lock: file })
    }

    /// Each with its key, in order.
    pub fn promises(&self) -> Vec<(String, Promised)> {
        let mut keys = files::names_in(&self.promises_path());
        keys.retain(|name| !name.contains('.'));
        keys.sort();
        keys.into_iter().map(|key| (key.clone(), state(&self.promises_path().join(key)))).collect()
    }

    pub fn has_promise_before(&self, key: &str) -> bool {
        self.promises().iter().any(|(other, promised)| **other < *key && matches!(promised, Promised::Coming))
    }

    /// Ends those that are coming. Their servers notice before they submit them, or just after.
    pub fn withdraw_promises(&self, why: &Failure) -> io::Result<()> {
        let coming = self.promises().into_iter().filter(|(_, promised)| matches!(promised, Promised::Coming));
        coming
            .into_iter()
            .try_for_each(|(key, _)| files::write_json(&end_path(&self.promises_path().join(key)), why))
    }

    /// For when a later prompt has become a turn.
    pub fn forget_promises_before(&self, key: &str) {
        self.promises()
            .iter()
            .filter(|(other, _)| **other < *key)
            .for_each(|(other, _)| remove(&self.promises_path().join(other)));
    }

    fn promises_path(&self) -> PathBuf {
        self.path().join("promised")
    }
}

impl Promise {
    pub fn is_withdrawn(&self) -> bool {
        end_path(&self.path).exists()
    }

    pub fn end(&self, why: &Failure) {
        if let Err(error) = files::write_json(&end_path(&self.path), why) {
            tracing::warn!(path = %self.path.display(), %error, "cannot record why a follow-up did not start");
        }
    }

    /// The turn is stored, or its caller has been told why not.
    pub fn forget(&self) {
        remove(&self.path);
    }
}

fn state(path: &Path) -> Promised {
    let lost = || {
        Failure::new(
            Reason::Interrupted,
            "The session's last prompt never started, and its server has closed.",
        )
        .and("Send it again.")
    };
    match files::read_json(&end_path(path)) {
        Ok(failure) => Promised::Never(failure),
        // One that has just been kept is gone.
        Err(_) if files::is_locked(path) || !path.exists() => Promised::Coming,
        Err(_) => Promised::Never(lost()),
    }
}

fn end_path(path: &Path) -> PathBuf {
    path.with_extension("ended")
}

fn remove(path: &Path) {
    for file in [path, &end_path(path)] {
        if let Err(error) = fs::remove_file(file)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(path = %file.display(), %error, "cannot remove the mark of a follow-up");
        }
    }
}
