//! Removing sessions that are past their time.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{Folder, Store, TemporaryStore};
use crate::config::Config;
use crate::domain::random_name;
use crate::{files, spending, workspace};

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);

impl Store {
    /// True at most once an hour, among all the processes that ask.
    pub fn is_due_for_retention(&self) -> bool {
        let stamp = self.root.join(".swept");
        age(&stamp).is_none_or(|age| age >= BETWEEN_SWEEPS) && files::replace(&stamp, b"").is_ok()
    }

    /// Removes our own finished sessions that have not been used for `config.retention`. It may be
    /// cut short at any point.
    pub fn remove_expired(&self, config: &Config) {
        let trash = self.root.join(".trash");
        for entry in self.entries(None) {
            let is_old = entry.used.elapsed().is_ok_and(|age| age > config.retention);
            if is_old && (!entry.folder.path.exists() || entry.folder.expire(config, &trash).is_some()) {
                fs::remove_file(entry.path).ok();
            }
        }
        if let Err(error) = files::remove_tree(&trash) {
            tracing::warn!(%error, "expired sessions stay in the trash until the next sweep");
        }
        workspace::prune(config);
        spending::remove_old_shares(config);
        TemporaryStore::remove_abandoned(&config.home);
    }
}

impl Folder {
    fn has_unapplied_work(&self, config: &Config) -> bool {
        let Ok(Some(record)) = self.record() else { return false };
        record
            .worktree
            .as_ref()
            .is_some_and(|worktree| workspace::has_unapplied_work(worktree, &self.ledger(config, &record)))
    }

    /// What we cannot read may be a newer version's, or hold work, so it stays.
    fn expire(&self, config: &Config, trash: &Path) -> Option<()> {
        self.record().ok()??;
        let _held = self.hold().ok()??;
        let record = self.record().ok()??;
        if age(&self.record_path())? <= config.retention || self.live_path().exists() {
            return None;
        }
        // A run and its steps stay together, or its work could be neither found nor undone.
        let has_run =
            record.step_of.as_ref().is_some_and(|run| self.store.folder(run).record_path().exists());
        if has_run
            || self
                .journal()
                .ok()?
                .sessions()
                .iter()
                .any(|(step, _)| self.store.folder(step).has_unapplied_work(config))
        {
            return None;
        }
        if let Some(worktree) = &record.worktree {
            let ledger = self.ledger(config, &record);
            if workspace::has_unapplied_work(worktree, &ledger) {
                return None;
            }
            workspace::discard(worktree, &ledger).ok()?;
        }
        // The move makes the session vanish in one step. Windows cannot move a folder with an open file.
        #[cfg(windows)]
        drop(_held);
        files::private_dir(trash).and_then(|()| fs::rename(&self.path, trash.join(random_name(12)))).ok()
    }
}

fn age(path: &Path) -> Option<Duration> {
    SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?).ok()
}
