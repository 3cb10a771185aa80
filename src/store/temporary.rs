//! The store of `SESSION_ENABLED=false`, which goes with the process that made it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::folder::SessionFolder;
use super::root::StoreRoot;
use crate::domain::random_name;
use crate::files;
use crate::vault::Vault;

const OWNER: &str = ".owner";

pub struct TemporaryStore {
    path: PathBuf,
    _owner: File,
}

impl TemporaryStore {
    pub fn create(home: &Path) -> io::Result<Self> {
        // It takes its name only once it is locked, so that nobody takes it for abandoned.
        let path = home.join("temporary").join(random_name(12));
        files::private_dir(&path)?;
        let owner = files::private_file(&path.join(".new"))?;
        owner.lock()?;
        fs::rename(path.join(".new"), path.join(OWNER))?;
        Ok(Self { path, _owner: owner })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the stores whose owner and workers have all gone. Each of them calls this as it leaves.
    pub fn remove_abandoned(home: &Path) {
        for name in files::names_in(&home.join("temporary")) {
            let root = StoreRoot { path: home.join("temporary").join(name), vault: Vault::new(home) };
            if is_abandoned(&root)
                && let Err(error) = files::remove_tree(&root.path)
            {
                tracing::warn!(%error, "a temporary store stays");
            }
        }
    }
}

fn is_abandoned(root: &StoreRoot) -> bool {
    let owner = root.path.join(OWNER);
    let has_worker = || root.live_sessions().iter().any(|id| SessionFolder::new(root, id).is_attended());
    owner.exists() && !files::is_locked(&owner) && !has_worker()
}
