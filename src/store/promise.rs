//! Follow-ups that a caller has been told of before they could be stored, because git is slow to give their material.
//!
//! Every process can see them, so that later prompts queue behind them, a stop reaches them, and the turn before does
//! not pass for their result.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::domain::{Failure, Reason};
use crate::files;

/// A follow-up that is on its way. On disk it is an empty file, which its server keeps locked. If it will never
/// become a turn, a file beside that one says why.
pub struct Promise {
    path: PathBuf,
    _lock: File,
}

pub enum Promised {
    Coming,
    Never(Failure),
}

/// The folder of one session's promises. Each is named by its key.
pub struct Promises {
    folder: PathBuf,
}

impl Promises {
    pub fn of(session_dir: &Path) -> Self {
        Self { folder: session_dir.join("promised") }
    }

    /// The file gets its name only once it is locked, or it would look as if its server had closed.
    pub fn add(&self, key: &str) -> io::Result<Promise> {
        files::private_dir(&self.folder)?;
        let draft = self.folder.join(format!("{key}.new"));
        let file = files::private_file(&draft)?;
        file.lock()?;
        let path = self.folder.join(key);
        fs::rename(draft, &path)?;
        Ok(Promise { path, _lock: file })
    }

    pub fn list(&self) -> Vec<(String, Promised)> {
        self.keys().into_iter().map(|key| (key.clone(), state(&self.folder.join(key)))).collect()
    }

    /// The keys of those that can still become turns.
    pub fn coming(&self) -> impl Iterator<Item = String> {
        let coming = self.list().into_iter().filter(|(_, promised)| matches!(promised, Promised::Coming));
        coming.map(|(key, _)| key)
    }

    pub fn withdraw_all(&self, why: &Failure) -> io::Result<()> {
        for key in self.coming() {
            files::write_json(&end_path(&self.folder.join(key)), why)?;
        }
        Ok(())
    }

    pub fn forget_before(&self, key: &str) {
        for other in self.keys() {
            if *other < *key {
                remove(&self.folder.join(other));
            }
        }
    }

    fn keys(&self) -> Vec<String> {
        let mut keys = files::names_in(&self.folder);
        keys.retain(|name| !name.contains('.'));
        keys.sort();
        keys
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
        // A file that has gone since it was listed has just become a turn.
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
