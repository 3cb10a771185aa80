//! A turn's running record of what the backend reported and what was seen on disk, in order.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::attribution::{self, Account, Peer, StepsByPath};
use super::line::{LATE, Line, SeenChange};
use super::writes::Writes;
use crate::files;
use crate::workspace::blobs::BlobId;
use crate::workspace::codec;
use crate::workspace::locks::Writer;
use crate::workspace::snapshot::{Node, Snapshot};
use crate::workspace::stamp::{Nanos, Stamp, nanos, now};

#[derive(Default)]
pub struct Journal {
    /// `None` for a journal that was read back.
    file: Option<File>,
    pub lines: Vec<Line>,
    /// For a journal that was read back, the last sign of life.
    pub clock: Nanos,
    /// Everything was as `latest` and the first snapshot say at this time.
    scanned: Nanos,
    latest: BTreeMap<PathBuf, Latest>,
    announced: BTreeMap<PathBuf, Nanos>,
    /// The total size of the file versions seen.
    pub bytes_seen: u64,
    pub writes: Writes,
    pub saved: BTreeSet<PathBuf>,
    pub moved_in: BTreeSet<PathBuf>,
    /// The paths that an edit tool has named.
    pub edited: BTreeSet<PathBuf>,
    /// Every content that has been saved or replaced, so that undo can put it back.
    pub restorable: HashSet<BlobId>,
    last_change: BTreeMap<PathBuf, usize>,
    pub has_removed_elsewhere: bool,
    /// Whether a command has run whose writes nobody saw.
    pub has_unseen_commands: bool,
}

/// Whether we heard of an edit before it was made.
#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    Timely,
    Late,
}

#[derive(Clone, Copy)]
struct Latest {
    node: Node,
    seen: Nanos,
}

impl Journal {
    pub fn create(dir: &Path, began: Nanos) -> io::Result<Self> {
        let mut file = files::private_file(&dir.join("journal"))?;
        file.write_all(codec::HEADER)?;
        let mut journal = Self { file: Some(file), ..Self::default() };
        journal.log(Line::Scanned(began));
        Ok(journal)
    }

    /// A line that a kill cut short is left out.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let path = dir.join("journal");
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

    pub fn log(&mut self, line: Line) {
        let write = |mut file: &File| file.write_all(&postcard::to_stdvec(&line).map_err(io::Error::other)?);
        // The file only serves other processes, for which a journal that ends early credits less.
        if let Some(Err(error)) = self.file.as_ref().map(write) {
            tracing::error!(%error, "the journal of this turn's changes ends here");
            self.file = None;
        }
        self.writes.note(&line);
        match &line {
            Line::Scanned(at) => self.scanned = self.scanned.max(*at),
            Line::Seen(SeenChange { path, before, after, at, .. }) => {
                self.latest.insert(path.clone(), Latest { node: *after, seen: *at });
                self.last_change.insert(path.clone(), self.lines.len());
                self.restorable.extend(before.blob());
                self.clock = self.clock.max(*at);
            }
            Line::Editing(path, at) => {
                self.edited.insert(path.clone());
                self.clock = self.clock.max(*at);
            }
            Line::Started(_, at) => {
                self.has_unseen_commands = true;
                self.clock = self.clock.max(*at);
            }
            Line::Ended(_, at) | Line::Writing(_, _, at) => self.clock = self.clock.max(*at),
            Line::Saved(path, node) => {
                self.latest.insert(path.clone(), Latest { node: *node, seen: self.clock });
                self.saved.insert(path.clone());
                self.restorable.extend(node.blob());
            }
            Line::MovedIn(number) => {
                if let Some(Line::Seen(change)) = self.lines.get(*number) {
                    self.last_change.remove(&change.path);
                    self.moved_in.insert(change.path.clone());
                }
            }
            Line::RemovedElsewhere => self.has_removed_elsewhere = true,
            Line::Claimed(_) | Line::Unwatched(_) | Line::Wrote(..) | Line::OnlyBuilds(_) => {}
        }
        self.lines.push(line);
    }

    /// Who made each change, going by this journal and those of the turns that overlapped it.
    pub fn steps(&self, end: Nanos, root: &Path, writers: &[Writer]) -> StepsByPath {
        let journals: Vec<_> = writers.iter().map(|writer| Self::read(&writer.dir).ok()).collect();
        let peers = writers.iter().zip(&journals).map(|(writer, journal)| Peer {
            root: &writer.root,
            account: journal.as_ref().map(|journal| Account::new(&journal.lines, journal.clock + LATE)),
        });
        attribution::steps(root, &Account::new(&self.lines, end), &peers.collect::<Vec<_>>())
    }

    /// The last change to each path at or below `top`, with its line, unless it is known as moved in.
    pub fn last_changes(&self, top: &Path) -> impl Iterator<Item = (usize, &SeenChange)> {
        let below =
            self.last_change.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top));
        below.filter_map(|(_, number)| match &self.lines[*number] {
            Line::Seen(change) => Some((*number, change)),
            _ => None,
        })
    }

    /// Shows that the turn is alive, so that after a kill we know until when its commands ran.
    pub fn beat(&self) {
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
        self.log(Line::Scanned(scan.taken));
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

    /// Logs how a saved file is now.
    pub fn see_saved(&mut self, path: &Path, after: Node, stamp: Option<Stamp>) {
        let Some(Latest { node: before, seen: since }) = self.latest.get(path).copied() else { return };
        let seen = self.tick();
        if before != after {
            let at = stamp.map_or(seen, |stamp| stamp.changed.min(seen).max(since + 1));
            self.log_change(SeenChange { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
    }

    fn log_change(&mut self, change: SeenChange, stamp: Option<Stamp>) {
        let path = change.path.clone();
        let is_commands = self.writes.explain(&path, stamp)
            || (change.after.is_folder() && !change.before.is_folder() && self.writes.has_touched(&path));
        self.bytes_seen += stamp.map_or(0, |stamp| stamp.size);
        self.log(Line::Seen(change));
        if is_commands {
            self.log(Line::Claimed(self.lines.len() - 1));
        } else {
            self.writes.disown(&path);
        }
    }

    /// Logs how `scan` found one path.
    pub fn see(&mut self, first: &Snapshot, scan: &Snapshot, path: &Path) {
        let unseen = || Latest { node: first.node(path), seen: 0 };
        let latest = self.latest.get(path).copied().unwrap_or_else(unseen);
        let (before, after) = (latest.node, scan.node(path));
        // A scan in the background may have passed this path before an edit that we already know of.
        let stale = (scan.taken + 1..=now()).contains(&latest.seen);
        if stale || before.unkept().or(after.unkept()).is_some() {
            return;
        }
        let (since, seen) = (latest.seen.max(self.scanned), self.tick());
        if before != after {
            let at = scan.changed_at(path, since).unwrap_or(seen).min(seen).max(since + 1);
            let stamp = scan.entry(path).filter(|_| after != Node::Absent).map(|entry| entry.stamp);
            self.log_change(SeenChange { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
        self.latest.insert(path.to_owned(), Latest { node: after, seen: scan.taken });
    }

    /// Credits an edit tool with the changes to `path` since it was announced.
    pub fn claim(&mut self, path: &Path, announced: Nanos, report: Report) {
        let is_edit = |it: &SeenChange| {
            // A tool empties a file before it fills it, and a report can arrive in between.
            let half_written = it.after.blob() == Some(BlobId::of(b""));
            it.seen > announced || ((report == Report::Late || half_written) && it.at >= announced - LATE)
        };
        let claimed = self.lines.iter().enumerate().filter_map(|(number, line)| match line {
            Line::Seen(change) if change.path == path && is_edit(change) => Some(Line::Claimed(number)),
            _ => None,
        });
        claimed.collect::<Vec<_>>().into_iter().for_each(|line| self.log(line));
    }

    /// When the edit of `path` that is under way was announced, and whether the path has changed since.
    pub fn announcement(&mut self, path: &Path) -> Option<(Nanos, bool)> {
        let announced = self.announced.remove(path)?;
        let since = |line: &Line| matches!(line, Line::Seen(it) if it.path == path && it.seen > announced);
        Some((announced, self.lines.iter().any(since)))
    }

    pub fn announce(&mut self, path: PathBuf) {
        let at = self.tick();
        self.announced.insert(path.clone(), at);
        self.log(Line::Editing(path, at));
    }
}
