//! A turn's running record of what the backend reported and what was seen on disk, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::blobs::BlobId;
use super::record::{self, any_path};
use super::snapshot::{MILLISECOND, Nanos, Node, Snapshot, Stamp, nanos, now};
use super::writes::{Extent, Writes};
use crate::files;

/// How long before we hear of it an edit or a command may already have written.
pub const LATE: Nanos = 500 * MILLISECOND;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Line {
    /// Every change until this time has been seen.
    Scanned(Nanos),
    Seen(Sighting),
    /// An edit tool is about to write this path, or has.
    Editing(#[serde(with = "any_path")] PathBuf, Nanos),
    /// The sighting on this line of the journal was an edit tool's work, or a write that the sandbox saw.
    Claimed(usize),
    /// An edit tool wrote where snapshots do not look.
    Unwatched(#[serde(with = "any_path")] PathBuf),
    Started(String, Nanos),
    Ended(String, Nanos),
    /// A command is about to write this path, and is held until this is logged.
    Writing(#[serde(with = "any_path")] PathBuf, Extent, Nanos),
    /// That write is over, and left this stamp or nothing.
    Wrote(#[serde(with = "any_path")] PathBuf, Option<Stamp>),
    /// A file that snapshots leave out was copied, because a command was about to destroy it.
    Saved(#[serde(with = "any_path")] PathBuf, Node),
    /// A command removed a file that was there before the turn, and of which we have no copy.
    RemovedElsewhere,
}

/// A path was found to differ from how it was last seen.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
    /// When it was last seen as `before`.
    pub since: Nanos,
    /// When it became `after`, going by its file time.
    pub at: Nanos,
    pub seen: Nanos,
}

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
    pub has_removed_elsewhere: bool,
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
        file.write_all(record::HEADER)?;
        let mut journal = Self { file: Some(file), ..Self::default() };
        journal.log(Line::Scanned(began));
        Ok(journal)
    }

    /// A line that a kill cut short is left out.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let path = dir.join("journal");
        let mut journal = Self { clock: nanos(fs::metadata(&path)?.modified()?), ..Self::default() };
        let bytes = fs::read(&path)?;
        let mut rest = record::body(&path, &bytes)?;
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
        self.file = self.file.take().filter(|file| write(file).is_ok());
        match &line {
            Line::Scanned(at) => self.scanned = self.scanned.max(*at),
            Line::Seen(Sighting { path, after, at, .. }) => {
                let latest = Latest { node: *after, seen: *at };
                self.latest.insert(path.clone(), latest);
                self.clock = self.clock.max(*at);
            }
            Line::Editing(_, at) | Line::Started(_, at) | Line::Ended(_, at) => {
                self.clock = self.clock.max(*at)
            }
            Line::Writing(path, extent, at) => {
                self.writes.begin(path, *extent, *at);
                self.clock = self.clock.max(*at);
            }
            Line::Wrote(path, left) => self.writes.end(path, *left),
            Line::Saved(path, node) => {
                self.latest.insert(path.clone(), Latest { node: *node, seen: self.clock });
                self.saved.insert(path.clone());
            }
            Line::RemovedElsewhere => self.has_removed_elsewhere = true,
            Line::Claimed(_) | Line::Unwatched(_) => {}
        }
        self.lines.push(line);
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
            self.log_sighting(Sighting { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
    }

    fn log_sighting(&mut self, sighting: Sighting, stamp: Option<Stamp>) {
        let path = sighting.path.clone();
        let is_commands = self.writes.explain(&path, stamp)
            || (sighting.after.is_folder() && !sighting.before.is_folder() && self.writes.has_touched(&path));
        self.bytes_seen += stamp.map_or(0, |stamp| stamp.size);
        self.log(Line::Seen(sighting));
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
            self.log_sighting(Sighting { path: path.to_owned(), before, after, since, at, seen }, stamp);
        }
        self.latest.insert(path.to_owned(), Latest { node: after, seen: scan.taken });
    }

    /// Credits an edit tool with the changes to `path` since it was announced.
    pub fn claim(&mut self, path: &Path, announced: Nanos, report: Report) {
        let is_edit = |it: &Sighting| {
            // A tool empties a file before it fills it, and a report can arrive in between.
            let half_written = it.after.blob() == Some(BlobId::of(b""));
            it.seen > announced || ((report == Report::Late || half_written) && it.at >= announced - LATE)
        };
        let claimed = self.lines.iter().enumerate().filter_map(|(number, line)| match line {
            Line::Seen(sighting) if sighting.path == path && is_edit(sighting) => Some(Line::Claimed(number)),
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

    /// The times at which edits of `path` were reported, latest first.
    pub fn edits(&self, path: &Path) -> impl Iterator<Item = Nanos> {
        self.lines.iter().rev().filter_map(move |line| match line {
            Line::Editing(edited, at) if edited == path => Some(*at),
            _ => None,
        })
    }
}
