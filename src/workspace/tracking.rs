//! The handle that a worker holds while a turn may write.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::MAX_COPIED_BYTES;
use super::journal::{LATE, Line};
use super::ledger::{Ledger, Tracked};
use super::recorder::Recorder;
use super::snapshot::{Nanos, Stamp};
use super::turn::Turn;
use super::writers::{Claim, Writer};
use super::writes::Extent;
use crate::files;

/// A workspace with more entries than this is scanned in the background when a command starts or ends.
const SCANNED_AT_ONCE: usize = 10_000;
/// So is one whose scan has once taken this long, as after a command that wrote a great deal.
const PATIENCE: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_millis(20);

/// What a backend reports. Paths are absolute, and a command is named by its call's id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Activity {
    WillEdit(PathBuf),
    Edited(PathBuf),
    /// A command that is held back until this is recorded, so nothing earlier can be its work.
    WillRun(String),
    /// A command that may have been running for a moment. Ignored after `WillRun` with the same id.
    CommandStarted(String),
    CommandEnded(String),
}

/// Marks a writing turn as live in its workspace. Dropping it leaves the turn for
/// [`Ledger::finish_abandoned`], as a kill does.
pub struct Tracking {
    ledger: Ledger,
    number: u32,
    commands: Arc<Mutex<Commands>>,
    turn: io::Result<Arc<Turn>>,
    _claim: Option<Claim>,
}

#[derive(Default)]
pub(super) struct Commands {
    running: HashSet<String>,
    /// The saved files that those commands may write.
    expected: HashSet<PathBuf>,
    heartbeat: Option<Helper>,
    scans: Option<Helper>,
    /// Commands no longer wait for a scan.
    slow: bool,
}

impl Tracking {
    pub(super) fn begin(ledger: &Ledger, number: u32) -> Self {
        let dir = ledger.turn_dir(number);
        let writer = Writer { session: ledger.session.clone(), root: ledger.root.clone(), dir: dir.clone() };
        let mut claim = None;
        let turn = files::private_dir(&dir).and_then(|()| {
            claim = Some(Claim::for_turn(&ledger.config, &writer)?);
            if dir.join("journal").exists() {
                return Err(io::Error::other(format!("turn {number} was recorded before")));
            }
            Turn::begin(ledger, &dir).map(Arc::new)
        });
        let commands = Commands {
            scans: turn.as_ref().ok().map(|turn| background_scans(turn, scan_period(turn))),
            ..Commands::default()
        };
        Self { ledger: ledger.clone(), number, commands: Arc::new(Mutex::new(commands)), turn, _claim: claim }
    }

    /// Says that every edit and command will be held until it is recorded. In a small workspace each
    /// is then scanned for on the spot, and a turn that waits costs nothing.
    pub fn expect_reports_first(&self) {
        if let Some(turn) = self.turn.as_ref().ok().filter(|turn| turn.size() <= SCANNED_AT_ONCE) {
            self.commands.lock().unwrap().scans = Some(background_scans(turn, Duration::MAX));
        }
    }

    /// `None` when the workspace could not be watched.
    pub fn recorder(&self) -> Option<Recorder> {
        self.turn.as_ref().ok().map(|turn| Recorder::new(turn, &self.commands))
    }

    /// Reads one file for an edit. For a command it scans a small workspace, which takes a few milliseconds.
    pub fn record(&self, activity: Activity) {
        let Ok(turn) = &self.turn else { return };
        let mut commands = self.commands.lock().unwrap();
        match activity {
            Activity::WillEdit(path) => turn.will_edit(&path),
            Activity::Edited(path) => turn.edited(&path),
            Activity::WillRun(id) | Activity::CommandStarted(id) if commands.running.contains(&id) => {}
            Activity::WillRun(id) => commands.start(turn, id, 0),
            Activity::CommandStarted(id) => commands.start(turn, id, LATE),
            Activity::CommandEnded(id) => commands.end(turn, id),
        }
    }

    /// Scans the workspace. True also when that cannot be known.
    pub fn changed_so_far(&self) -> bool {
        !self
            .turn
            .as_ref()
            .is_ok_and(|turn| turn.look(&|| false).is_ok_and(|differences| differences.is_empty()))
    }

    pub fn finish(self) -> Tracked {
        let Self { ledger, number, commands, turn, _claim } = self;
        drop(commands);
        ledger.conclude(number, turn.and_then(|turn| turn.close(None)))
    }
}

impl Commands {
    /// The scan sets apart what a person saved before the command from what the command does to the same file.
    pub(super) fn start(&mut self, turn: &Arc<Turn>, id: String, lateness: Nanos) {
        self.running.insert(id.clone());
        self.mark(turn, |at, scanned| Line::Started(id, at - if scanned { lateness } else { LATE }));
        self.heartbeat.get_or_insert_with(|| Helper::spawn(turn, HEARTBEAT, |turn, _| turn.journal().beat()));
    }

    pub(super) fn end(&mut self, turn: &Arc<Turn>, id: String) {
        self.running.remove(&id);
        self.mark(turn, |at, _| Line::Ended(id, at));
        if self.running.is_empty() {
            self.heartbeat = None;
            for path in self.expected.drain() {
                let left = std::fs::symlink_metadata(turn.root().join(&path)).ok();
                turn.journal().log(Line::Wrote(path, left.as_ref().map(Stamp::of)));
            }
        }
    }

    /// Scans pass over saved files, so what happens to these until the commands end is taken as their work.
    pub(super) fn expect_writes(&mut self, turn: &Turn, paths: Vec<PathBuf>) {
        for path in paths.into_iter().filter(|path| self.expected.insert(path.clone())) {
            let mut journal = turn.journal();
            let at = journal.tick();
            journal.log(Line::Writing(path, Extent::Path, at));
        }
    }

    /// Scans a small workspace at once, and returns whether it did. Any other is scanned in the background.
    pub(super) fn scan(&mut self, turn: &Turn) -> bool {
        let deadline = Instant::now() + PATIENCE;
        let small = !self.slow && turn.size() <= SCANNED_AT_ONCE;
        let scanned = small && turn.look(&|| Instant::now() > deadline).is_ok();
        if !scanned {
            self.slow = true;
            self.scans.iter().for_each(Helper::wake);
        }
        scanned
    }

    /// Logs a command's start or end. `line` learns the time, and whether a scan is complete up to then.
    fn mark(&mut self, turn: &Arc<Turn>, line: impl FnOnce(Nanos, bool) -> Line) {
        let scanned = self.scan(turn);
        let mut journal = turn.journal();
        let at = journal.tick();
        journal.log(line(at, scanned));
        if scanned {
            journal.log(Line::Scanned(at));
        }
    }
}

/// It grows with the workspace, to keep the scans cheap.
fn scan_period(turn: &Turn) -> Duration {
    Duration::from_micros(100 * turn.size() as u64).max(Duration::from_secs(1))
}

/// Where reports come after the fact, only these scans keep a person's save apart from the agent's
/// later change to the same file.
fn background_scans(turn: &Arc<Turn>, period: Duration) -> Helper {
    Helper::spawn(turn, period, |turn, cancelled| {
        // Each version of a growing log is a new copy, so there has to be an end to it.
        if turn.journal().bytes_seen <= MAX_COPIED_BYTES {
            // A scan that fails here fails again at the end of the turn, where it is reported.
            let _ = turn.look(&|| cancelled.load(Relaxed));
        }
    })
}

/// A thread that works when woken or when its period has passed. Dropping it cancels and joins it.
struct Helper {
    cancelled: Arc<AtomicBool>,
    waker: SyncSender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    fn spawn(turn: &Arc<Turn>, period: Duration, work: fn(&Turn, &AtomicBool)) -> Self {
        let (waker, wakes) = mpsc::sync_channel(1);
        let cancelled = Arc::new(AtomicBool::new(false));
        let (turn, flag) = (turn.clone(), cancelled.clone());
        let thread = thread::Builder::new().spawn(move || {
            while wakes.recv_timeout(period) != Err(RecvTimeoutError::Disconnected) && !flag.load(Relaxed) {
                work(&turn, &flag);
            }
        });
        Self { cancelled, waker, thread: thread.ok() }
    }

    fn wake(&self) {
        let _ = self.waker.try_send(());
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        self.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
