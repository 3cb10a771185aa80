//! The handle that a worker holds while a turn may write.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::backup::{self, Allowance, Backups};
use super::closing::{self, Tracked};
use super::commands::{CommandPurpose, RunningCommands};
use super::ignored;
use super::journal::JOURNAL_FILE;
use super::line::MAX_REPORT_DELAY;
use super::recorder::Recorder;
use super::watcher::TurnWatcher;
use crate::files;
use crate::workspace::changes::{LARGE_BYTES, Ledger, drop_old_versions};
use crate::workspace::locks::{WorkspaceLock, WritingTurn};

/// What a backend reports. Paths are absolute, and a command is named by its call's id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    WillEdit(PathBuf),
    Edited(PathBuf),
    /// A command that is held back until this is recorded, so nothing earlier can be its work.
    WillRun(String, CommandPurpose),
    /// A command that may have been running for a moment. Ignored after `WillRun` with the same id.
    CommandStarted(String, CommandPurpose),
    CommandEnded(String),
}

/// Marks a writing turn as live in its workspace. Dropping it leaves the turn for
/// [`closing::finish_abandoned`], as a kill does.
pub struct Tracking {
    ledger: Ledger,
    number: u32,
    commands: Arc<Mutex<RunningCommands>>,
    backups: Arc<Backups>,
    watcher: io::Result<Arc<TurnWatcher>>,
    lock: Option<WorkspaceLock>,
}

impl Tracking {
    /// Takes the turn's first snapshot. A problem does not stop the turn: it becomes a note.
    pub fn begin(ledger: &Ledger, number: u32) -> Self {
        closing::finish_before(ledger, number);
        let dir = ledger.turn_dir(number);
        let writer =
            WritingTurn { session: ledger.session.clone(), root: ledger.root.clone(), dir: dir.clone() };
        let mut lock = None;
        let watcher = files::private_dir(&dir).and_then(|()| {
            lock = Some(WorkspaceLock::for_turn(&ledger.config, &writer)?);
            if dir.join(JOURNAL_FILE).exists() {
                return Err(io::Error::other(format!("turn {number} was recorded before")));
            }
            TurnWatcher::begin(ledger, &dir).map(Arc::new)
        });
        let commands = Arc::new(Mutex::new(watcher.as_ref().map(RunningCommands::new).unwrap_or_default()));
        Self { ledger: ledger.clone(), number, commands, backups: Arc::default(), watcher, lock }
    }

    /// Says that every edit and command will be held until it is recorded.
    pub fn expect_reports_first(&self) {
        if let Ok(watcher) = &self.watcher {
            self.commands.lock().unwrap().expect_reports_first(watcher);
        }
    }

    /// For a backend whose every write the kernel has seen. `may_have_written` is asked about an absolute path as the
    /// turn closes. If it says no, a change there is not the turn's, though a command was running.
    pub fn rule_out_by(&self, may_have_written: impl Fn(&Path) -> bool + Send + Sync + 'static) {
        if let Ok(watcher) = &self.watcher {
            watcher.may_have_written.get_or_init(|| Box::new(may_have_written));
        }
    }

    /// `None` when the workspace could not be watched.
    pub fn recorder(&self) -> Option<Recorder> {
        self.watcher.as_ref().ok().map(|watcher| Recorder::new(watcher, &self.commands, self.backups.clone()))
    }

    /// Reads one file for an edit. For a command it scans a small workspace, which takes a few milliseconds.
    pub fn record(&self, activity: Activity) {
        let Ok(watcher) = &self.watcher else { return };
        let mut commands = self.commands.lock().unwrap();
        match activity {
            Activity::WillEdit(path) => {
                for target in watcher.targets(&path) {
                    self.backups.save_named_file(watcher, &target, Allowance::FOR_AN_EDIT);
                    backup::see_if_saved(watcher, &target);
                }
                watcher.will_edit(&path);
            }
            Activity::Edited(path) => {
                watcher.targets(&path).iter().for_each(|target| backup::see_if_saved(watcher, target));
                watcher.edited(&path);
            }
            Activity::WillRun(id, purpose) => commands.start(watcher, id, purpose, 0),
            Activity::CommandStarted(id, purpose) => commands.start(watcher, id, purpose, MAX_REPORT_DELAY),
            Activity::CommandEnded(id) => commands.end(watcher, id),
        }
    }

    /// Scans the workspace. True also when that cannot be known.
    pub fn changed_so_far(&self) -> bool {
        let is_unchanged =
            |watcher: &Arc<TurnWatcher>| watcher.scan_all(&|| false).is_ok_and(|paths| paths.is_empty());
        !self.watcher.as_ref().is_ok_and(is_unchanged)
    }

    /// Scans the workspace for the ignored files that anyone has changed in this turn. The paths are absolute.
    pub fn changed_ignored(&self) -> Vec<PathBuf> {
        self.watcher.iter().flat_map(|watcher| ignored::changed(watcher)).collect()
    }

    /// For a turn that was stopped before any backend had its task, and so has nothing to record.
    pub fn withdraw(self) -> io::Result<()> {
        let dir = self.ledger.turn_dir(self.number);
        drop(self);
        files::remove_tree(&dir)
    }

    pub fn finish(self) -> Tracked {
        let Self { ledger, number, commands, watcher, lock, .. } = self;
        drop(commands);
        let mut bytes_seen = 0;
        let record = watcher.and_then(|watcher| {
            let record = closing::close(&watcher, None);
            bytes_seen = watcher.journal().bytes_seen;
            record
        });
        let tracked = closing::store(&ledger, number, record);
        if bytes_seen >= LARGE_BYTES {
            let thinned = drop_old_versions(&ledger).map_err(io::Error::other);
            drop(lock);
            if let Err(error) = thinned.and_then(|()| ledger.cache().prune(&ledger.config)) {
                tracing::debug!("old versions stay until a later turn: {error}");
            }
        }
        tracked
    }
}
