//! Keeping the store out of the project in which the user has named a folder for it.

use std::path::Path;
use std::{fs, io};

use super::folder::SessionFolder;
use super::index::{self, INDEX_FOLDER};
use super::retention::SWEEP_STAMP;
use super::root::{LIVE_FOLDER, StoreRoot};
use crate::config::{Config, StorePlace};
use crate::{files, policy};

/// If the store lies in `workspace`, makes the folder that the configuration prefers from then on. Returns whether
/// it did.
pub fn create_place_outside(config: &Config, workspace: &Path) -> io::Result<bool> {
    let StorePlace::AsNamed { otherwise: Some(other_place) } = &config.store_place else { return Ok(false) };
    let is_inside = |path: &Path| policy::real_path(path).is_some_and(|real| real.starts_with(workspace));
    if !is_inside(&config.sessions_dir) || is_inside(other_place) || other_place.exists() {
        return Ok(false);
    }
    files::private_dir(other_place)?;
    Ok(true)
}

/// Does nothing while a session has a worker, which knows its path. It may be cut short at any point: the old
/// index goes last, and until then the next call carries on.
pub fn move_sessions(old_root: &StoreRoot, destination: &Path) -> io::Result<()> {
    if !old_root.live_sessions().is_empty() {
        return Ok(());
    }
    let new_root = StoreRoot { path: destination.to_owned(), vault: old_root.vault.clone() };
    files::private_dir(destination)?;
    for entry in index::entries(old_root, None) {
        let old = SessionFolder::new(old_root, &entry.id);
        let new = SessionFolder::new(&new_root, &entry.id);
        if old.path().exists() {
            fs::rename(old.path(), new.path())?;
        }
        if let Ok(Some(record)) = new.record() {
            index::note_use(&new_root, &record, entry.last_used)?;
        }
    }
    let _ = fs::remove_file(old_root.path.join(SWEEP_STAMP));
    // Only an unfinished turn needs what is in `.workspaces`, and no session here has one.
    for name in [".workspaces", LIVE_FOLDER, INDEX_FOLDER] {
        files::remove_tree(&old_root.path.join(name))?;
    }
    Ok(())
}

/// Puts a link to the store at the path that the user named, if that can be done.
pub fn leave_link(named: &Path, store: &Path) {
    // An empty folder can make way. One with other files in it stays, and so there is no link.
    let _ = fs::remove_dir(named);
    if let Some(parent) = named.parent() {
        let _ = fs::create_dir_all(parent);
    }
    let _ = files::symlink(store, named);
}
