//! Marking when commands run whose writes nobody sees, and scanning around them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::backup;
use super::line::{Extent, JournalLine, MAX_REPORT_DELAY};
use super::watcher::TurnWatcher;
use crate::policy::{CommandClues, Rules};
use crate::workspace::paths;
use crate::workspace::snapshot::MAX_COPIED_BYTES;
use crate::workspace::stamp::{Nanos, Stamp};

/// A workspace with more entries than this is scanned in the background when a command starts or ends.
const MAX_ENTRIES_TO_WAIT_FOR: usize = 10_000;
/// So is one whose scan has once taken this long, as after a command that wrote a great deal.
const MAX_SCAN_TIME: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_millis(20);

/// What a command is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CommandPurpose {
    /// It builds or tests. Only a change at or below one of these absolute paths is taken for its work.
    Building(Vec<PathBuf>),
    /// It is over in a moment and may write any file, as `git reset --hard` may. Every change is taken for its work.
    BulkEdit,
    /// A change is taken for its work if it fits these clues.
    Other(CommandClues),
}

impl CommandPurpose {
    pub fn of(command: &str, folder: &Path, rules: &Rules) -> Self {
        if rules.is_bulk_edit(command, folder) {
            return Self::BulkEdit;
        }
        let clues = rules.clues_in(command, folder);
        // The script behind `npm run lint` may well fix what it finds.
        match rules.changes_beside_build(command, folder).filter(|_| !clues.has_formatter_or_fixer()) {
            Some(changed) => Self::Building(changed),
            None => Self::Other(clues),
        }
    }

    /// For a tool of which only the name is known, such as an MCP server's.
    pub fn of_tool(name: &str) -> Self {
        const EDITING: [&str; 8] =
            ["write", "edit", "patch", "replace", "insert", "rename", "append", "file"];
        let is_editing = crate::policy::words_in(name).any(|word| EDITING.contains(&word.as_str()));
        if is_editing { Self::BulkEdit } else { Self::Other(CommandClues::default()) }
    }

    fn is_building(&self) -> bool {
        matches!(self, Self::Building(_))
    }
}

#[derive(Default)]
pub struct RunningCommands {
    running: HashMap<String, CommandPurpose>,
    /// The paths that those commands may write.
    expected: HashSet<PathBuf>,
    heartbeat: Option<BackgroundThread>,
    scans: Option<BackgroundThread>,
    /// Commands no longer wait for a scan.
    slow: bool,
}

impl RunningCommands {
    pub fn new(watcher: &Arc<TurnWatcher>) -> Self {
        Self { scans: Some(background_scans(watcher, scan_period(watcher))), ..Self::default() }
    }

    /// In a small workspace each edit and command is then scanned for on the spot, and waiting costs nothing.
    pub fn expect_reports_first(&mut self, watcher: &Arc<TurnWatcher>) {
        if watcher.size() <= MAX_ENTRIES_TO_WAIT_FOR {
            self.scans = Some(background_scans(watcher, Duration::MAX));
        }
    }

    /// `lateness` is how long the command may already have been running.
    ///
    /// The scan sets apart what a person saved before the command from what the command does to the same file.
    pub fn start(
        &mut self,
        watcher: &Arc<TurnWatcher>,
        id: String,
        purpose: CommandPurpose,
        lateness: Nanos,
    ) {
        if self.running.contains_key(&id) {
            return;
        }
        self.running.insert(id.clone(), purpose.clone());
        if !purpose.is_building() {
            watcher.inventory.lock().unwrap().add_ignored_data(&watcher.baseline, &watcher.scanner);
        }
        let named = match purpose {
            CommandPurpose::Building(named) => {
                watcher.journal().log(JournalLine::OnlyBuilds(id.clone()));
                named
            }
            CommandPurpose::BulkEdit => Vec::new(),
            CommandPurpose::Other(clues) => {
                watcher.journal().log(JournalLine::Clues(id.clone(), clues));
                Vec::new()
            }
        };
        self.scan_and_log(watcher, |at, scanned| {
            JournalLine::Started(id, at - if scanned { lateness } else { MAX_REPORT_DELAY })
        });
        let inside = |path: &PathBuf| paths::below(watcher.root(), &paths::resolve_folders(path));
        self.expect(watcher, named.iter().filter_map(inside).collect(), Extent::Tree);
        if self.heartbeat.is_none() {
            self.heartbeat = Some(BackgroundThread::spawn(watcher, HEARTBEAT, |watcher, _| {
                watcher.journal().mark_alive()
            }));
        }
    }

    pub fn end(&mut self, watcher: &Arc<TurnWatcher>, id: String) {
        self.running.remove(&id);
        backup::see_removed(watcher);
        self.scan_and_log(watcher, |at, _| JournalLine::Ended(id, at));
        if self.running.is_empty() {
            self.heartbeat = None;
            for path in self.expected.drain() {
                let left = std::fs::symlink_metadata(watcher.root().join(&path)).ok();
                watcher.journal().log(JournalLine::Wrote(path, left.as_ref().map(Stamp::of)));
            }
        }
    }

    /// Scans pass over saved files, so what happens to these until the commands end is taken as their work.
    pub fn expect_writes(&mut self, watcher: &TurnWatcher, paths: Vec<PathBuf>) {
        if self.running.is_empty() || self.running.values().any(|purpose| !purpose.is_building()) {
            self.expect(watcher, paths, Extent::Path);
        }
    }

    fn expect(&mut self, watcher: &TurnWatcher, paths: Vec<PathBuf>, extent: Extent) {
        for path in paths.into_iter().filter(|path| self.expected.insert(path.clone())) {
            let mut journal = watcher.journal();
            let at = journal.tick();
            journal.log(JournalLine::Writing(path, extent, at));
        }
    }

    /// Scans a small workspace at once, and returns whether it did. Any other is scanned in the background.
    pub fn scan(&mut self, watcher: &TurnWatcher) -> bool {
        let deadline = Instant::now() + MAX_SCAN_TIME;
        let small = !self.slow && watcher.size() <= MAX_ENTRIES_TO_WAIT_FOR;
        let scanned = small && watcher.scan_all(&|| Instant::now() > deadline).is_ok();
        if !scanned {
            self.slow = true;
            self.scans.iter().for_each(BackgroundThread::wake);
        }
        scanned
    }

    /// Logs a command's start or end. `line` learns the time, and whether a scan is complete up to then.
    fn scan_and_log(&mut self, watcher: &Arc<TurnWatcher>, line: impl FnOnce(Nanos, bool) -> JournalLine) {
        let scanned = self.scan(watcher);
        let mut journal = watcher.journal();
        let at = journal.tick();
        journal.log(line(at, scanned));
        if scanned {
            journal.log(JournalLine::Scanned(at));
        }
    }
}

/// It grows with the workspace, to keep the scans cheap.
fn scan_period(watcher: &TurnWatcher) -> Duration {
    Duration::from_micros(100 * watcher.size() as u64).max(Duration::from_secs(1))
}

/// Where reports come after the fact, only these scans keep a person's save apart from the agent's
/// later change to the same file.
fn background_scans(watcher: &Arc<TurnWatcher>, period: Duration) -> BackgroundThread {
    BackgroundThread::spawn(watcher, period, |watcher, cancelled| {
        // Each version of a growing log is a new copy, so there has to be an end to it.
        if watcher.journal().bytes_seen <= MAX_COPIED_BYTES {
            // A scan that fails here fails again at the end of the turn, where it is reported.
            let _ = watcher.scan_all(&|| cancelled.load(Relaxed));
        }
    })
}

/// A thread that works when woken or when its period has passed. Dropping it cancels and joins it.
struct BackgroundThread {
    cancelled: Arc<AtomicBool>,
    waker: SyncSender<()>,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundThread {
    fn spawn(watcher: &Arc<TurnWatcher>, period: Duration, work: fn(&TurnWatcher, &AtomicBool)) -> Self {
        let (waker, wakes) = mpsc::sync_channel(1);
        let cancelled = Arc::new(AtomicBool::new(false));
        let watcher = watcher.clone();
        let flag = cancelled.clone();
        let thread = thread::Builder::new().spawn(move || {
            while wakes.recv_timeout(period) != Err(RecvTimeoutError::Disconnected) && !flag.load(Relaxed) {
                work(&watcher, &flag);
            }
        });
        Self { cancelled, waker, thread: thread.ok() }
    }

    fn wake(&self) {
        let _ = self.waker.try_send(());
    }
}

impl Drop for BackgroundThread {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        self.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
