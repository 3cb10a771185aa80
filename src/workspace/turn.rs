//! One turn being watched: looking at the workspace as it goes, and closing its record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use std::sync::{Mutex, MutexGuard};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::blobs::Blobs;
use super::credit::{self, Credit, Step};
use super::ignored::Allowance;
use super::journal::{Journal, Line, Report};
use super::ledger::Ledger;
use super::scan::{Cancelled, Scan, Scanner};
use super::shared::BEFORE;
use super::snapshot::{MILLISECOND, Nanos, Node, Snapshot, Stamp, TICK, Why, nanos};
use super::writers::Writer;
use super::{MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, paths, record};
use crate::domain::Touch;

/// All that is kept of a finished turn, besides the blobs that its steps name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TurnRecord {
    /// The commit that was checked out when it began.
    pub head: Option<String>,
    /// By path, then in order. `None` when the turn could not be watched.
    pub steps: Option<Vec<Step>>,
    /// What cannot be undone. An undo repeats these.
    pub limits: Vec<String>,
    pub notes: Vec<String>,
}

pub struct Turn {
    ledger: Ledger,
    dir: PathBuf,
    scanner: Scanner,
    first: Snapshot,
    /// Content seen along the way. Only what the final steps name outlives the turn.
    scratch: Blobs,
    journal: Mutex<Journal>,
    /// The last full scan. Its lock also keeps scans from overlapping.
    latest: Mutex<Option<Snapshot>>,
    /// When the turn began, by the clock that dates files.
    began: Nanos,
    /// The files, and their bytes, that were copied although snapshots leave them out.
    saved: Mutex<(usize, u64)>,
}

impl Turn {
    pub fn begin(ledger: &Ledger, dir: &Path) -> io::Result<Self> {
        ledger.shared().join(&ledger.root, &ledger.turns_dir())?;
        let scanner = ledger.scanner(&ledger.root)?;
        let first = ledger.shared().snapshot(&scanner, &dir.join(BEFORE))?;
        let journal = Journal::create(dir, first.taken)?;
        Ok(Self::new(ledger, dir, scanner, first, journal))
    }

    /// Picks up a turn whose process died.
    pub fn reopen(ledger: &Ledger, dir: &Path) -> io::Result<Self> {
        let (first, journal) = (record::read(&dir.join(BEFORE))?, Journal::read(dir)?);
        Ok(Self::new(ledger, dir, ledger.scanner(&ledger.root)?, first, journal))
    }

    fn new(ledger: &Ledger, dir: &Path, scanner: Scanner, first: Snapshot, journal: Journal) -> Self {
        let (scratch, journal) = (Blobs(dir.join("scratch")), Mutex::new(journal));
        let (ledger, dir) = (ledger.clone(), dir.to_owned());
        let made = fs::metadata(dir.join("journal")).and_then(|metadata| metadata.created());
        let began = made.map_or(first.taken - TICK, nanos);
        Self {
            ledger,
            dir,
            scanner,
            first,
            scratch,
            journal,
            latest: Mutex::default(),
            began,
            saved: Mutex::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.ledger.root
    }

    pub fn first(&self) -> &Snapshot {
        &self.first
    }

    pub fn scanner(&self) -> &Scanner {
        &self.scanner
    }

    pub fn scratch(&self) -> &Blobs {
        &self.scratch
    }

    /// Whether a file was made during the turn. Where the disk does not tell, it counts as older.
    pub fn is_new(&self, metadata: &fs::Metadata) -> bool {
        metadata.created().is_ok_and(|made| !self.is_before_start(nanos(made)))
    }

    pub fn is_before_start(&self, file_time: Nanos) -> bool {
        // A time with no fraction comes from a disk that rounds down by up to two seconds.
        let rounding = if file_time % (1000 * MILLISECOND) == 0 { 2000 * MILLISECOND } else { 0 };
        file_time + rounding < self.began
    }

    /// Counts one more saved file, if the allowance has room for it.
    pub fn take_from(&self, allowance: Allowance, size: u64) -> Option<()> {
        let (files, bytes) = &mut *self.saved.lock().unwrap();
        let fits = *files < allowance.files && *bytes + size <= allowance.bytes && size <= MAX_FILE_BYTES;
        fits.then(|| (*files, *bytes) = (*files + 1, *bytes + size))
    }

    /// Notes what someone else has done to `path`, before a command writes over it or moves it.
    pub fn see_before_write(&self, path: &Path, metadata: Option<&fs::Metadata>, touch: Touch) {
        if metadata.is_some_and(fs::Metadata::is_dir) {
            if touch == Touch::MoveAway
                && let Ok(scan) = self.scanner.snapshot(Scan { only: Some(path), ..self.scan() })
            {
                self.journal().see_below(&self.first, &scan, path);
            }
            return;
        }
        let stamp = metadata.map(Stamp::of);
        let journal = self.journal();
        let is_untouched = !journal.has_seen(path)
            && stamp == self.first.entry(path).map(|entry| entry.stamp)
            && stamp.is_none_or(|stamp| stamp.settled_by(self.first.taken));
        let is_known = is_untouched || journal.writes.explain(path, stamp);
        drop(journal);
        if !is_known && let Ok(scan) = self.look_at(path) {
            self.journal().see(&self.first, &scan, path);
        }
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap()
    }

    pub fn size(&self) -> usize {
        self.first.folders.iter().map(|folder| folder.entries.len()).sum()
    }

    /// Scans the workspace, and returns the paths that differ from the first snapshot.
    pub fn look(&self, cancelled: Cancelled) -> io::Result<BTreeSet<PathBuf>> {
        let mut latest = self.latest.lock().unwrap();
        let known = latest.as_ref().unwrap_or(&self.first);
        let saved = self.saved_stamps();
        let scan = self.scanner.snapshot(Scan { known, cancelled, saved: &saved, ..self.scan() })?;
        let differences = self.first.differences(&scan);
        self.journal().see_all(&self.first, &scan, &differences);
        *latest = Some(scan);
        // At once, because the next command may rewrite history and collect the garbage.
        let replaced = differences.iter().filter_map(|path| self.first.node(path).blob());
        self.ledger.secure(replaced, &self.scratch, &self.first)?;
        Ok(differences)
    }

    /// Notes how a file is before an edit tool writes it.
    pub fn will_edit(&self, absolute: &Path) {
        for path in self.targets(absolute) {
            let Ok(scan) = self.look_at(&path) else { continue };
            let mut journal = self.journal();
            for part in with_folders(&path) {
                journal.see(&self.first, &scan, part);
            }
            journal.announce(path);
        }
    }

    /// Credits an edit tool with how a file is now, and with the folders made for it.
    pub fn edited(&self, absolute: &Path) {
        let targets = self.targets(absolute);
        if targets.is_empty() {
            self.journal().log(Line::Unwatched(absolute.to_owned()));
        }
        let mut edits = Vec::new();
        for path in targets {
            let Ok(scan) = self.look_at(&path) else { continue };
            let mut journal = self.journal();
            if scan.node(&path) == Node::Unkept(Why::IgnoredFolder) {
                journal.log(Line::Unwatched(path.clone()));
            }
            let at = journal.tick();
            with_folders(&path).for_each(|part| journal.see(&self.first, &scan, part));
            edits.push((journal.announcement(&path).unwrap_or((at, false)), path.clone()));
            journal.log(Line::Editing(path, at));
        }
        // If nothing changed after the announcement, the write was over before we heard of it.
        let report =
            if edits.iter().any(|((_, changed), _)| *changed) { Report::Timely } else { Report::Late };
        for ((announced, _), path) in edits {
            with_folders(&path).for_each(|part| self.journal().claim(part, announced, report));
        }
    }

    /// Takes the last snapshot. Commands that never ended ran until `end`, or else until now.
    pub fn close(&self, end: Option<Nanos>) -> io::Result<TurnRecord> {
        let differences = self.look(&|| false)?;
        self.see_saved();
        let last = self.latest.lock().unwrap().take().unwrap_or_default();
        let mut journal = self.journal();
        let end = end.unwrap_or_else(|| journal.tick());
        let peers = Writer::peers(&self.dir);
        let mut by_path = credit::steps(&journal, end, &self.ledger.root, &peers);
        by_path.retain(|path, steps| {
            (last.node(path).unkept().is_none() || journal.saved.contains(path))
                && steps.iter().any(|step| step.credit != Credit::OtherTurn)
        });
        self.mark_moved_in(&mut by_path, &journal);
        let mut unkept = BTreeMap::<_, Vec<_>>::new();
        for path in &differences {
            let (before, after) = (self.first.node(path), last.node(path));
            let Some(why) = before.unkept().or(after.unkept()) else { continue };
            if journal.saved.range(path.clone()..).next().is_some_and(|saved| saved.starts_with(path)) {
                continue;
            }
            if why != Why::IgnoredFolder || after == Node::Absent {
                unkept.entry(why).or_default().push(path);
            }
            if why == Why::TooLarge {
                let step = Step { path: path.clone(), before, after, credit: Credit::Unknown };
                by_path.insert(path.clone(), vec![step]);
            }
        }
        let steps: Vec<_> = by_path.into_values().flatten().collect();
        let blobs = self.ledger.blobs();
        let named = || steps.iter().flat_map(|step| [step.before, step.after]).filter_map(Node::blob);
        named().try_for_each(|blob| blobs.adopt(blob, &self.scratch))?;
        self.ledger.secure(named(), &blobs, &self.first)?;

        let mut limits: Vec<_> =
            unkept.into_iter().filter_map(|(why, paths)| paths::note(&cannot_undo(why), paths)).collect();
        let unwatched = journal.lines.iter().filter_map(|line| match line {
            Line::Unwatched(path) => Some(path),
            _ => None,
        });
        let lead = "Edits outside the workspace or in an ignored folder cannot be undone";
        limits.extend(paths::note(lead, unwatched.collect::<BTreeSet<_>>()));
        let of = |wanted: &dyn Fn(&Step) -> bool| -> BTreeSet<_> {
            steps.iter().filter(|step| wanted(step)).map(|step| &step.path).collect()
        };
        let lost = of(&|step| step.before.blob().is_some_and(|blob| !blobs.has(blob)));
        limits.extend(paths::note("Git no longer has the earlier content, so these cannot be undone", lost));
        let lead = "Moved in from an ignored folder or from outside, so undo keeps what may be the only copy";
        limits.extend(paths::note(lead, of(&|step| step.credit == Credit::MovedIn)));
        let unknown =
            of(&|step| step.credit == Credit::Unknown && step.before.blob().or(step.after.blob()).is_some());
        let lead = "Changed during the turn but not provably by it, so a plain undo keeps those changes";
        let mut notes = self.circumstances(&peers, &last);
        notes.extend(paths::note(lead, unknown));
        Ok(TurnRecord { head: self.first.head.clone(), steps: Some(steps), limits, notes })
    }

    /// Removes what only an unfinished turn needs. The journal stays for the turns that overlapped it.
    pub fn tidy(dir: &Path) {
        let _ = fs::remove_file(dir.join(BEFORE));
        let _ = fs::remove_dir_all(dir.join("scratch"));
    }

    fn circumstances(&self, peers: &[Writer], last: &Snapshot) -> Vec<String> {
        let mut notes = Vec::new();
        let sessions: BTreeSet<_> = peers.iter().map(|peer| peer.session.as_str()).collect();
        if !sessions.is_empty() {
            notes.push(format!(
                "Other sessions could write here at the same time ({}). What was clearly theirs is left out of \
                 changes. Use isolation \"worktree\" to keep writers apart.",
                paths::listed(sessions)
            ));
        }
        if last.head != self.first.head {
            notes.push(
                "HEAD moved during the turn. Undo restores files, not commits, and needs paths or force."
                    .into(),
            );
        }
        notes.extend(self.scanner.rules.git_problem.as_ref().map(|problem| {
            format!(
                "This repository was treated as a plain folder because {problem}. Changes to secret files, or to \
                 anything that .gitignore or snapshot_ignore covers, cannot be undone even if git tracks it."
            )
        }));
        notes
    }

    fn scan(&self) -> Scan<'_> {
        Scan::against(&self.first, &self.scratch)
    }

    /// Always reads the file and keeps its content, so that none has to be fetched from git.
    fn look_at(&self, path: &Path) -> io::Result<Snapshot> {
        self.scanner.snapshot(Scan { known: &Snapshot::default(), only: Some(path), ..self.scan() })
    }

    /// The paths in the workspace that a write to `absolute` can change: a tool may follow a link or replace it.
    fn targets(&self, absolute: &Path) -> BTreeSet<PathBuf> {
        let named = paths::resolve_folders(absolute);
        let spellings = dunce::canonicalize(&named).into_iter().chain([named.clone()]);
        let inside = spellings.filter_map(|path| Some(path.strip_prefix(&self.ledger.root).ok()?.to_owned()));
        inside.filter(|path| path.file_name().is_some()).collect()
    }
}

fn with_folders(path: &Path) -> impl Iterator<Item = &Path> {
    [path].into_iter().chain(paths::folders_above(path))
}

fn cannot_undo(why: Why) -> String {
    let what = match why {
        Why::Ignored => "Ignored files changed".to_owned(),
        Why::IgnoredFolder => "Ignored folders were removed".to_owned(),
        Why::TooLarge => format!("Files over {} MiB changed", MAX_FILE_BYTES >> 20),
        Why::TooMany => format!(
            "Files changed among more than {MAX_COPIED_FILES} (or {} MiB) that git neither tracks nor ignores",
            MAX_COPIED_BYTES >> 20
        ),
        Why::Unreadable => "Files that cannot be read changed".to_owned(),
    };
    format!("{what}, which cannot be undone")
}
