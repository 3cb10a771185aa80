//! Removing sessions that are past their time.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::folder::SessionFolder;
use super::index;
use super::record::SessionRecord;
use super::root::StoreRoot;
use super::temporary::TemporaryStore;
use crate::config::Config;
use crate::domain::random_name;
use crate::{files, spending, workspace};

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);

/// A file whose time is that of the last sweep.
pub const SWEEP_STAMP: &str = ".swept";

/// Returns whether a sweep is due, and if so keeps other processes from finding one due too.
pub fn claim_sweep(root: &StoreRoot) -> bool {
    let stamp = root.path.join(SWEEP_STAMP);
    let is_due = age(&stamp).is_none_or(|age| age >= BETWEEN_SWEEPS);
    is_due && files::replace(&stamp, b"").is_ok()
}

pub fn sweep(root: &StoreRoot, config: &Config) {
    let trash = root.path.join(".trash");
    for entry in index::entries(root, None) {
        let is_old = entry.last_used.elapsed().is_ok_and(|age| age > config.retention);
        if !is_old {
            continue;
        }
        let folder = SessionFolder::new(root, &entry.id);
        if !folder.path().exists() || move_to_trash(root, &folder, config, &trash) {
            fs::remove_file(entry.marker).ok();
        }
    }
    if let Err(error) = files::remove_tree(&trash) {
        tracing::warn!(%error, "expired sessions stay in the trash until the next sweep");
    }
    workspace::prune(config);
    spending::remove_old_shares(config);
    TemporaryStore::remove_abandoned(&config.home);
}

/// Returns whether it did. A session that we cannot read may be a newer version's, or hold work, so it stays.
fn move_to_trash(root: &StoreRoot, folder: &SessionFolder, config: &Config, trash: &Path) -> bool {
    // Taking the lock makes a file, so a folder that is not a readable session is left before that.
    let Ok(Some(_)) = folder.record() else { return false };
    let Ok(Some(_held)) = folder.hold() else { return false };
    let Ok(Some(record)) = folder.record() else { return false };

    let is_old = age(&folder.record_path()).is_some_and(|age| age > config.retention);
    if !is_old || root.live_path(&folder.id).exists() || stays_with_its_run(root, folder, &record, config) {
        return false;
    }
    if let Some(worktree) = &record.worktree {
        let ledger = folder.ledger(config, &record);
        if workspace::has_unapplied_work(worktree, &ledger) || workspace::discard(worktree, &ledger).is_err()
        {
            return false;
        }
    }
    // The move makes the session vanish in one step. Windows cannot move a folder with an open file.
    #[cfg(windows)]
    drop(_held);
    files::private_dir(trash).is_ok() && fs::rename(folder.path(), trash.join(random_name(12))).is_ok()
}

/// A step stays as long as its run, and a run as long as a step has unapplied work. Otherwise that work could be
/// neither found nor undone.
fn stays_with_its_run(
    root: &StoreRoot,
    folder: &SessionFolder,
    record: &SessionRecord,
    config: &Config,
) -> bool {
    if record.step_of.as_ref().is_some_and(|run| SessionFolder::new(root, run).record_path().exists()) {
        return true;
    }
    let Ok(journal) = folder.journal() else { return true };
    journal.sessions().iter().any(|(step, _)| has_unapplied_work(&SessionFolder::new(root, step), config))
}

fn has_unapplied_work(folder: &SessionFolder, config: &Config) -> bool {
    let Ok(Some(record)) = folder.record() else { return false };
    let Some(worktree) = &record.worktree else { return false };
    workspace::has_unapplied_work(worktree, &folder.ledger(config, &record))
}

fn age(path: &Path) -> Option<Duration> {
    SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?).ok()
}
