//! A turn's running record of what the backend reported and what was seen on disk, in order.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::attribution::{self, FitsClues, JournalSummary, Peer, StepsByPath};
use super::line::{JournalLine, MAX_REPORT_DELAY, SeenChange};
use super::writes::CommandWrites;
use crate::files;
use crate::workspace::blobs::BlobId;
use crate::workspace::locks::WritingTurn;
use crate::workspace::snapshot::{Node, Snapshot};
use crate::workspace::stamp::{Nanos, Stamp, nanos, now};
use crate::workspace::{codec, sqlite};

/// In a turn's folder.
pub const JOURNAL_FILE: &str = "journal";

/// The lines, and what [`Self::log`] has worked out from them.
#[derive(Default)]
pub struct TurnJournal {
    /// `None` for a journal that was read back.
    file: Option<File>,
    pub lines: Vec<JournalLine>,
    /// For a journal that was read back, the last sign of life.
    pub clock: Nanos,
    /// Everything was as `latest` and the first snapshot say at this time.
    scanned: Nanos,
    /// The paths that have been looked at since the first snapshot.
    latest: BTreeMap<PathBuf, LastSeen>,
    /// When each edit that is under way was announced.
    announced: BTreeMap<PathBuf, Nanos>,
    /// The total size of the file versions seen.
    pub bytes_seen: u64,
    pub writes: CommandWrites,
    /// The files that snapshots leave out, and that were copied before a command destroyed them.
    pub saved: BTreeSet<PathBuf>,
    /// Those of them that no command or tool has named since.
    pub saved_in_case: BTreeSet<PathBuf>,
    pub moved_in: BTreeSet<PathBuf>,
    /// The paths that an edit tool has named.
    pub edited: BTreeSet<PathBuf>,
    /// Every content that has been saved or replaced, so that undo can put it back.
    pub restorable: HashSet<BlobId>,
    /// For each path, the number of the line with its last change.
    last_change: BTreeMap<PathBuf, usize>,
    pub has_removed_elsewhere: bool,
    /// Whether a command has run whose writes nobody saw.
    pub has_unseen_commands: bool,
}

/// Whether we heard of an edit before it was made.
#[derive(Clone, Copy, PartialEq)]
pub enum ReportTiming {
    Timely,
    Late,
}

/// Word that an edit tool is about to write a path.
pub struct Announcement {
    pub at: Nanos,
    pub has_changed_since: bool,
}

/// How a path was last seen, and when.
#[derive(Clone, Copy)]
struct LastSeen {
    node: Node,
    seen: Nanos,
}

impl TurnJournal {
    pub fn create(dir: &Path, began: Nanos) -> io::Result<Self> {
        let mut file = files::private_file(&dir.join(JOURNAL_FILE))?;
        file.write_all(codec::HEADER)?;
        let mut journal = Self { file: Some(file), ..Self::default() };
        journal.log(JournalLine::Scanned(began));
        Ok(journal)
    }

    /// A line that a kill cut short is left out.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let path = dir.join(JOURNAL_FILE);
        let mut journal = Self { clock: nanos(fs::metadata(&path)?.modified()?), ..Self::default() };
        let bytes = fs::read(&path)?;
        let mut rest = codec::body(&path, &bytes)?;
        while let Ok((line, tail)) = postcard::take_from_bytes(rest) {
            journal.log(line);
            rest = tail;
        }
        Ok(journal)
    }

    /// The time, always later than the last one, so that order survives a coarse or corrected clock.
    pub fn tick(&mut self) -> Nanos {
        self.clock = now().max(self.clock + 2);
        self.clock
    }

    pub fn log(&mut self, line: JournalLine) {
        self.append_to_file(&line);
        self.writes.note(&line);
        match &line {
            JournalLine::Scanned(at) => self.scanned = self.scanned.max(*at),
            JournalLine::Seen(SeenChange { path, before, after, at, .. }) => {
                self.latest.insert(path.clone(), LastSeen { node: *after, seen: *at });
                self.last_change.insert(path.clone(), self.lines.len());
                self.restorable.extend(before.blob());
                self.clock = self.clock.max(*at);
            }
            JournalLine::Editing(path, at) => {
                self.edited.insert(path.clone());
                self.note_named(path);
                self.clock = self.clock.max(*at);
            }
            JournalLine::Started(_, at) => {
                self.has_unseen_commands = true;
                self.clock = self.clock.max(*at);
            }
            JournalLine::Ended(_, at) => self.clock = self.clock.max(*at),
            JournalLine::Writing(path, _, at) => {
                self.note_named(path);
                self.clock = self.clock.max(*at);
            }
            JournalLine::SavedInCase(path) => _ = self.saved_in_case.insert(path.clone()),
            JournalLine::Saved(path, node) => {
                self.latest.insert(path.clone(), LastSeen { node: *node, seen: self.clock });
                self.saved.insert(path.clone());
                self.restorable.extend(node.blob());
            }
            JournalLine::MovedIn(number) => {
                if let Some(JournalLine::Seen(change)) = self.lines.get(*number) {
                    self.last_change.remove(&change.path);
                    self.moved_in.insert(change.path.clone());
                }
            }
            JournalLine::RemovedElsewhere => self.has_removed_elsewhere = true,
            JournalLine::Claimed(_)
            | JournalLine::Unwatched(_)
            | JournalLine::Wrote(..)
            | JournalLine::OnlyBuilds(_)
            | JournalLine::Clues(..) => {}
        }
        self.lines.push(line);
    }

    /// A database's logs are named with it.
    fn note_named(&mut self, top: &Path) {
        self.saved_in_case.retain(|path| !sqlite::main_file_of(path).starts_with(top));
    }

    /// The file only serves other processes, which credit less to a turn whose journal ends early. So a failure is
    /// no reason to stop the turn.
    fn append_to_file(&mut self, line: &JournalLine) {
        let Some(file) = &mut self.file else { return };
        let bytes = postcard::to_stdvec(line).map_err(io::Error::other);
        if let Err(error) = bytes.and_then(|bytes| file.write_all(&bytes)) {
            tracing::error!(%error, "the journal of this turn's changes ends here");
            self.file = None;
        }
    }

    /// Who made each change, going by this journal and those of the turns that overlapped it.
    pub fn steps(&self, end: Nanos, root: &Path, writers: &[WritingTurn], fits: FitsClues) -> StepsByPath {
        let journals: Vec<_> = writers.iter().map(|writer| Self::read(&writer.dir).ok()).collect();
        let peers = writers.iter().zip(&journals).map(|(writer, journal)| Peer {
            root: &writer.root,
            summary: journal
                .as_ref()
                .map(|journal| JournalSummary::new(&journal.lines, journal.clock + MAX_REPORT_DELAY)),
        });
        attribution::steps(root, &JournalSummary::new(&self.lines, end), &peers.collect::<Vec<_>>(), fits)
    }

    /// The last change to each path at or below `top`, with its line, unless it is known as moved in.
    pub fn last_changes(&self, top: &Path) -> impl Iterator<Item = (usize, &SeenChange)> {
        let below =
            self.last_change.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top));
        below.filter_map(|(_, number)| match &self.lines[*number] {
            JournalLine::Seen(change) => Some((*number, change)),
            _ => None,
        })
    }

    /// Shows that the turn is alive, so that after a kill we know until when its commands ran.
    pub fn mark_alive(&self) {
        if let Some(file) = &self.file {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    /// Logs what a scan of the whole workspace found.
    pub fn see_all(&mut self, first: &Snapshot, scan: &Snapshot, differences: &BTreeSet<PathBuf>) {
        let paths: BTreeSet<_> = differences.iter().chain(self.latest.keys()).cloned().collect();
        for path in paths {
            self.see(first, scan, &path);
        }
        self.log(JournalLine::Scanned(scan.taken));
    }

    /// Logs how `scan` found `top` and all that is, or was, below it.
    pub fn see_below(&mut self, first: &Snapshot, scan: &Snapshot, top: &Path) {
        let known = self.latest.keys().filter(|path| path.starts_with(top)).cloned();
        let paths: BTreeSet<_> = known.chain(first.paths_below(top)).chain(scan.paths_below(top)).collect();
        for path in paths {
            self.see(first, scan, &path);
        }
    }

    pub fn has_seen(&self, path: &Path) -> bool {
        self.latest.contains_key(path)
    }

    pub fn has_saved_at_or_below(&self, top: &Path) -> bool {
        self.saved.range(top.to_owned()..).next().is_some_and(|path| path.starts_with(top))
    }

    /// The database, for a log of one that has been saved. Otherwise `path` itself.
    pub fn saved_with<'a>(&self, path: &'a Path) -> &'a Path {
        sqlite::database_of(path).filter(|database| self.saved.contains(*database)).unwrap_or(path)
    }

    /// Logs how a saved file is now.
    pub fn see_saved(&mut self, path: &Path, after: Node, stamp: Option<Stamp>) {
        let Some(LastSeen { node: before, seen: since }) = self.latest.get(path).copied() else { return };
        let seen = self.tick();
        if before != after {
            let at = stamp.map_or(seen, |stamp| stamp.changed.min(seen).max(since + 1));
            self.log_change(SeenChange { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
    }

    fn log_change(&mut self, change: SeenChange, stamp: Option<Stamp>) {
        let path = change.path.clone();
        let is_new_folder = change.after.is_folder() && !change.before.is_folder();
        let is_by_command =
            self.writes.explains(&path, stamp) || (is_new_folder && self.writes.has_touched(&path));
        self.bytes_seen += stamp.map_or(0, |stamp| stamp.size);
        self.log(JournalLine::Seen(change));
        if is_by_command {
            self.log(JournalLine::Claimed(self.lines.len() - 1));
        } else {
            self.writes.disown(&path);
        }
    }

    /// Logs how `scan` found one path.
    pub fn see(&mut self, first: &Snapshot, scan: &Snapshot, path: &Path) {
        let unseen = || LastSeen { node: first.node(path), seen: 0 };
        let latest = self.latest.get(path).copied().unwrap_or_else(unseen);
        let (before, after) = (latest.node, scan.node(path));
        // A scan in the background may have passed this path before an edit that we already know of.
        let stale = (scan.taken + 1..=now()).contains(&latest.seen);
        if stale || before.is_unkept() || after.is_unkept() {
            return;
        }
        let since = latest.seen.max(self.scanned);
        let seen = self.tick();
        if before != after {
            // Whatever the file's time says, the change came after the last look and before this one.
            let at = scan.changed_at(path, since).unwrap_or(seen).min(seen).max(since + 1);
            let stamp = scan.entry(path).filter(|_| after != Node::Absent).map(|entry| entry.stamp);
            self.log_change(SeenChange { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
        self.latest.insert(path.to_owned(), LastSeen { node: after, seen: scan.taken });
    }

    /// Credits an edit tool with the changes to `path` since it was announced.
    pub fn claim(&mut self, path: &Path, announced: Nanos, report: ReportTiming) {
        let is_edit = |change: &SeenChange| {
            // A tool empties a file before it fills it, and a report can arrive in between.
            let is_half_written = change.after.blob() == Some(BlobId::of(b""));
            let may_precede_report = report == ReportTiming::Late || is_half_written;
            change.seen > announced || (may_precede_report && change.at >= announced - MAX_REPORT_DELAY)
        };
        let edits = self.changes_to(path).filter(|(_, change)| is_edit(change));
        let numbers: Vec<_> = edits.map(|(number, _)| number).collect();
        for number in numbers {
            self.log(JournalLine::Claimed(number));
        }
    }

    /// Each with the number of its line.
    fn changes_to(&self, path: &Path) -> impl Iterator<Item = (usize, &SeenChange)> {
        self.lines.iter().enumerate().filter_map(move |(number, line)| match line {
            JournalLine::Seen(change) if change.path == path => Some((number, change)),
            _ => None,
        })
    }

    /// Ends the edit of `path` that is under way. `None` if none was announced.
    pub fn take_announcement(&mut self, path: &Path) -> Option<Announcement> {
        let at = self.announced.remove(path)?;
        let has_changed_since = self.changes_to(path).any(|(_, change)| change.seen > at);
        Some(Announcement { at, has_changed_since })
    }

    pub fn announce(&mut self, path: PathBuf) {
        let at = self.tick();
        self.announced.insert(path.clone(), at);
        self.log(JournalLine::Editing(path, at));
    }
}
