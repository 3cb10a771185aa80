//! Looking at the workspace while a turn runs, and logging what has changed.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{fs, io};

use super::attribution::StepsByPath;
use super::baseline::Baseline;
use super::evidence::Evidence;
use super::inventory::Inventory;
use super::journal::{Announcement, JOURNAL_FILE, ReportTiming, TurnJournal};
use super::line::JournalLine;
use super::moved_in;
use crate::domain::Touch;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::{LARGE_BYTES, Ledger};
use crate::workspace::locks::WritingTurn;
use crate::workspace::snapshot::{Cancelled, FIRST_SNAPSHOT_FILE, Node, Scan, Scanner, Snapshot, WhyUnkept};
use crate::workspace::stamp::{Nanos, Stamp, TICK, nanos};
use crate::workspace::{codec, paths};

/// An empty file, which is dated by the same clock as the workspace's files. It is made before the first snapshot, so
/// that a file which someone writes during that snapshot counts as new, and not as an old one that was moved in.
const START_MARK: &str = "began";

/// The versions that no step needs are dropped each time that this much more has been stored.
const BYTES_BETWEEN_TRIMS: u64 = 64 << 20;

type PathTest = Box<dyn Fn(&Path) -> bool + Send + Sync>;

pub struct TurnWatcher {
    pub ledger: Ledger,
    /// The turn's own folder.
    pub dir: PathBuf,
    pub scanner: Scanner,
    pub baseline: Baseline,
    /// Content seen along the way. Only what the final steps name outlives the turn.
    pub scratch: Blobs,
    pub inventory: Mutex<Inventory>,
    /// Set if the kernel has seen all that the backend wrote.
    pub may_have_written: OnceLock<PathTest>,
    journal: Mutex<TurnJournal>,
    /// The last full scan. Its lock also keeps scans from overlapping.
    latest: Mutex<Option<Snapshot>>,
    /// The journal's `bytes_seen` at the last trim.
    trimmed_at: AtomicU64,
}

impl TurnWatcher {
    pub fn begin(ledger: &Ledger, dir: &Path) -> io::Result<Self> {
        ledger.cache().join(&ledger.root, &ledger.turns_dir())?;
        let scanner = ledger.scanner(&ledger.root)?;
        crate::files::private_file(&dir.join(START_MARK))?;
        let first = ledger.cache().snapshot(&scanner, &dir.join(FIRST_SNAPSHOT_FILE))?;
        let journal = TurnJournal::create(dir, first.taken)?;
        Ok(Self::new(ledger, dir, scanner, first, journal))
    }

    /// Picks up a turn whose process died.
    pub fn reopen(ledger: &Ledger, dir: &Path) -> io::Result<Self> {
        let first = codec::read(&dir.join(FIRST_SNAPSHOT_FILE))?;
        let journal = TurnJournal::read(dir)?;
        Ok(Self::new(ledger, dir, ledger.scanner(&ledger.root)?, first, journal))
    }

    fn new(ledger: &Ledger, dir: &Path, scanner: Scanner, first: Snapshot, journal: TurnJournal) -> Self {
        let made = |name| fs::metadata(dir.join(name)).and_then(|metadata| metadata.created());
        // A turn that was stored in format 1 has no mark.
        let made = made(START_MARK).or_else(|_| made(JOURNAL_FILE));
        let began = made.map_or(first.taken - TICK, nanos);
        Self {
            ledger: ledger.clone(),
            dir: dir.to_owned(),
            scanner,
            baseline: Baseline::new(&ledger.root, first, began),
            scratch: Blobs(dir.join("scratch")),
            inventory: Mutex::default(),
            may_have_written: OnceLock::new(),
            journal: Mutex::new(journal),
            latest: Mutex::default(),
            trimmed_at: AtomicU64::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.ledger.root
    }

    pub fn first(&self) -> &Snapshot {
        &self.baseline.snapshot
    }

    /// Before a command writes over `path` or moves it: notes a version that is not the command's own work.
    pub fn see_before_write(&self, path: &Path, metadata: Option<&fs::Metadata>, touch: Touch) {
        if metadata.is_some_and(fs::Metadata::is_dir) {
            if touch == Touch::MoveAway
                && let Ok(scan) = self.scanner.snapshot(Scan { only: Some(path), ..self.scan_options() })
            {
                self.journal().see_below(self.first(), &scan, path);
                moved_in::mark(&self.baseline, &mut self.journal(), path);
            }
            return;
        }
        let stamp = metadata.map(Stamp::of);
        let journal = self.journal();
        let is_untouched = !journal.has_seen(path)
            && stamp == self.first().entry(path).map(|entry| entry.stamp)
            && stamp.is_none_or(|stamp| stamp.settled_by(self.first().taken));
        let was_moved_in = |metadata: &fs::Metadata| {
            touch.destroys() && moved_in::came_from_elsewhere(&self.baseline, &journal, path, metadata)
        };
        let is_known =
            is_untouched || (journal.writes.explains(path, stamp) && !metadata.is_some_and(was_moved_in));
        drop(journal);
        if !is_known && let Ok(scan) = self.scan_path(path) {
            self.journal().see(self.first(), &scan, path);
            moved_in::mark(&self.baseline, &mut self.journal(), path);
        }
    }

    pub fn journal(&self) -> MutexGuard<'_, TurnJournal> {
        self.journal.lock().unwrap()
    }

    /// The snapshot that the last [`Self::scan_all`] took.
    pub fn take_last_scan(&self) -> Snapshot {
        self.latest.lock().unwrap().take().unwrap_or_default()
    }

    pub fn size(&self) -> usize {
        self.first().folders.iter().map(|folder| folder.entries.len()).sum()
    }

    /// Scans the workspace, and returns the paths that differ from the first snapshot.
    pub fn scan_all(&self, cancelled: Cancelled) -> io::Result<BTreeSet<PathBuf>> {
        let mut latest = self.latest.lock().unwrap();
        let known = latest.as_ref().unwrap_or(self.first());
        let saved = self.saved_stamps();
        let spared = self.journal().edited.clone();
        let scan = self.scanner.snapshot(Scan {
            known,
            cancelled,
            saved: &saved,
            spared: &spared,
            ..self.scan_options()
        })?;
        let differences = self.first().differences(&scan);
        self.journal().see_all(self.first(), &scan, &differences);
        moved_in::mark(&self.baseline, &mut self.journal(), Path::new(""));
        *latest = Some(scan);
        self.trim_scratch();
        // At once, because the next command may rewrite history and collect the garbage.
        let replaced = differences.iter().filter_map(|path| self.first().node(path).blob());
        self.ledger.fetch_blobs(replaced, &self.scratch, self.first())?;
        Ok(differences)
    }

    /// Who made each change in `journal`, which is this turn's. Commands that never ended ran until `end`.
    pub fn steps(&self, journal: &TurnJournal, end: Nanos, peers: &[WritingTurn]) -> StepsByPath {
        let evidence = Evidence::new(&self.ledger, &self.baseline, &self.scratch, journal);
        // Where the kernel saw every write, the text of a command need not explain a change.
        let kernel_saw_writes = self.may_have_written.get().is_some();
        journal.steps(end, self.root(), peers, &|change, clues| {
            kernel_saw_writes || evidence.command_explains(change, clues)
        })
    }

    /// Whether the first snapshot relies on git objects that would go with this path.
    pub fn borrows_from(&self, absolute: &Path) -> bool {
        let mut stores =
            self.first().repositories.iter().map(|repository| Path::new(repository).join("objects"));
        stores.any(|objects| objects.starts_with(absolute) || absolute.starts_with(&objects))
    }

    /// Copies every file's earlier content out of git, for a command that is about to destroy the repository.
    pub fn copy_borrowed_contents(&self) {
        let borrowed =
            self.first().entries().filter(|entry| entry.borrowed).filter_map(|entry| entry.node.blob());
        if let Err(error) = self.ledger.fetch_blobs(borrowed, &self.scratch, self.first()) {
            tracing::warn!(%error, "not all contents were copied out of git; the turn's notes will name any that are lost");
        }
    }

    /// Notes how a file is before an edit tool writes it.
    pub fn will_edit(&self, absolute: &Path) {
        for path in self.targets(absolute) {
            let Ok(scan) = self.scan_path(&path) else { continue };
            let mut journal = self.journal();
            for part in with_folders(&path) {
                journal.see(self.first(), &scan, part);
            }
            moved_in::mark(&self.baseline, &mut journal, &path);
            journal.announce(path);
        }
    }

    /// Credits an edit tool with how a file is now, and with the folders made for it.
    pub fn edited(&self, absolute: &Path) {
        let targets = self.targets(absolute);
        if targets.is_empty() {
            self.journal().log(JournalLine::Unwatched(absolute.to_owned()));
        }
        let mut edits = Vec::new();
        for path in targets {
            let Ok(scan) = self.scan_path(&path) else { continue };
            let mut journal = self.journal();
            let is_unseen =
                matches!(scan.node(&path), Node::Unkept(WhyUnkept::IgnoredFolder | WhyUnkept::Unlisted));
            if is_unseen && !journal.saved.contains(&path) {
                journal.log(JournalLine::Unwatched(path.clone()));
            }
            let at = journal.tick();
            with_folders(&path).for_each(|part| journal.see(self.first(), &scan, part));
            let unannounced = Announcement { at, has_changed_since: false };
            edits.push((path.clone(), journal.take_announcement(&path).unwrap_or(unannounced)));
            journal.log(JournalLine::Editing(path, at));
        }
        // If nothing changed after the announcement, the write was over before we heard of it.
        let was_in_time = edits.iter().any(|(_, announcement)| announcement.has_changed_since);
        let report = if was_in_time { ReportTiming::Timely } else { ReportTiming::Late };
        for (path, announcement) in edits {
            with_folders(&path).for_each(|part| self.journal().claim(part, announcement.at, report));
        }
    }

    /// The first snapshot's stamps for the saved files, or for the ignored folders that they were in.
    fn saved_stamps(&self) -> Vec<Stamp> {
        let entry = |path: &PathBuf| path.ancestors().find_map(|part| self.first().entry(part));
        let mut stamps: Vec<_> =
            self.journal().saved.iter().filter_map(entry).map(|entry| entry.stamp).collect();
        stamps.dedup();
        stamps
    }

    /// A large file that every command changes would otherwise be stored once for each.
    fn trim_scratch(&self) {
        let mut journal = self.journal();
        if journal.bytes_seen - self.trimmed_at.load(Relaxed) < BYTES_BETWEEN_TRIMS {
            return;
        }
        self.trimmed_at.store(journal.bytes_seen, Relaxed);
        let now = journal.tick();
        let steps = self.steps(&journal, now, &WritingTurn::peers(&self.dir)).into_values().flatten();
        let mut needed: HashSet<_> = steps.flat_map(|step| step.blobs()).collect();
        // A report may still come that sets the last change apart from those before it.
        for (_, change) in journal.last_changes(Path::new("")) {
            needed.extend(change.before.blob());
            needed.extend(change.after.blob());
        }
        for line in &journal.lines {
            if let JournalLine::Seen(change) = line
                && let Some(blob) = change.after.blob()
                && !needed.contains(&blob)
                && self.scratch.size(blob) >= LARGE_BYTES
                && !self.baseline.keeps_content(blob)
            {
                // One that stays goes at the end of the turn.
                let _ = fs::remove_file(self.scratch.path(blob));
            }
        }
    }

    fn scan_options(&self) -> Scan<'_> {
        Scan::against(self.first(), &self.scratch)
    }

    /// Always reads the file and keeps its content, so that none has to be fetched from git.
    fn scan_path(&self, path: &Path) -> io::Result<Snapshot> {
        self.scanner.snapshot(Scan { known: &Snapshot::default(), only: Some(path), ..self.scan_options() })
    }

    /// The paths in the workspace that a write to `absolute` can change: a tool may follow a link or replace it.
    pub fn targets(&self, absolute: &Path) -> BTreeSet<PathBuf> {
        let named = paths::resolve_folders(absolute);
        let spellings = dunce::canonicalize(&named).into_iter().chain([named.clone()]);
        let inside = spellings.filter_map(|path| paths::below(self.root(), &path));
        inside.filter(|path| path.file_name().is_some()).collect()
    }
}

fn with_folders(path: &Path) -> impl Iterator<Item = &Path> {
    [path].into_iter().chain(paths::folders_above(path))
}
