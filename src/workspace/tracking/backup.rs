//! Copying a file that snapshots leave out, just before a command destroys or changes it.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ignore::WalkBuilder;

use super::line::{JournalLine, MAX_REPORT_DELAY};
use super::spare_copies::SpareCopies;
use super::watcher::TurnWatcher;
use crate::policy;
use crate::workspace::snapshot::{MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, Node, WhyUnkept};
use crate::workspace::sqlite;
use crate::workspace::stamp::{Stamp, now};

/// How much may be copied in one turn.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    pub files: usize,
    pub bytes: u64,
    /// How many files that cannot be copied the outcome may name. After that it names their folders.
    pub named_files: usize,
    occasion: Occasion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// A command is about to destroy or change the file.
    Command,
    /// An edit has been reported, and may already have been made.
    Edit,
    /// A command whose writes nobody sees is about to start, or has just started.
    InCase,
}

impl Allowance {
    pub const WHOLE: Self = Self {
        files: MAX_COPIED_FILES,
        bytes: MAX_COPIED_BYTES,
        named_files: 0,
        occasion: Occasion::Command,
    };
    /// For files that are changed in place. It leaves room for those that a command would destroy.
    pub const HALF: Self = Self { files: MAX_COPIED_FILES / 2, bytes: MAX_COPIED_BYTES / 2, ..Self::WHOLE };
    pub const FOR_AN_EDIT: Self = Self { occasion: Occasion::Edit, ..Self::WHOLE };
    /// For copies that are made in case, and that every turn would pay for.
    pub const IN_ADVANCE: Self =
        Self { files: 500, bytes: 20 << 20, named_files: 100, occasion: Occasion::InCase };
}

#[derive(Default)]
pub struct BackupOutcome {
    /// The files that undo can now bring back.
    pub saved: Vec<PathBuf>,
    /// The files and folders that hold data of which there is no copy.
    pub unsaved: Vec<PathBuf>,
}

/// What one turn has copied so far.
#[derive(Default)]
pub struct Backups {
    copied: Mutex<CopiedSoFar>,
    /// The ignored paths at which the sandbox saw a command put something.
    made: Mutex<HashSet<PathBuf>>,
    pub spare_copies: SpareCopies,
}

#[derive(Default)]
struct CopiedSoFar {
    files: usize,
    bytes: u64,
}

impl Backups {
    /// Copies the data at and below `path` that was there before the turn, and that no snapshot holds.
    pub fn save(&self, watcher: &TurnWatcher, path: &Path, allowance: Allowance) -> BackupOutcome {
        let starts = match watcher.first().node(path) {
            Node::Unkept(_) => vec![path.to_owned()],
            Node::File { .. } | Node::Link { .. } => Vec::new(),
            Node::Folder { .. } | Node::Absent => {
                let unkept = watcher.first().entries_below(path).filter(|(_, entry)| entry.node.is_unkept());
                let mut paths: Vec<_> = unkept.map(|(path, _)| path).collect();
                // Single files come first, so that one large folder does not use up the allowance.
                paths.sort_by_cached_key(|path| watcher.root().join(path).is_dir());
                paths
            }
        };
        let mut outcome = BackupOutcome::default();
        for start in starts.into_iter().filter(|start| !watcher.baseline.is_disposable(start)) {
            match self.save_below(watcher, &start, allowance, &mut outcome) {
                Some(unsaved_files) => outcome.unsaved.extend(unsaved_files),
                None => outcome.unsaved.push(start),
            }
        }
        outcome
    }

    /// Returns the files that could not be copied. `None` if they are too many to name, or cannot be listed.
    fn save_below(
        &self,
        watcher: &TurnWatcher,
        start: &Path,
        allowance: Allowance,
        outcome: &mut BackupOutcome,
    ) -> Option<Vec<PathBuf>> {
        let mut unsaved = Vec::new();
        for found in files_below(watcher, start) {
            let (path, metadata) = found?;
            if !self.save_file(watcher, path.clone(), &metadata, allowance, outcome) {
                unsaved.push(path);
            }
            if !unsaved.is_empty() && outcome.unsaved.len() + unsaved.len() > allowance.named_files {
                return None;
            }
        }
        Some(unsaved)
    }

    /// Copies one ignored file that the agent has named, even in a folder such as `build` or `vendor`. A tool can make
    /// such a folder again, but not what a person has put or changed there.
    pub fn save_named_file(&self, watcher: &TurnWatcher, path: &Path, allowance: Allowance) {
        let is_wanted = watcher.first().node(path).is_unkept() && !watcher.baseline.is_dependency(path);
        let is_file = || fs::symlink_metadata(watcher.root().join(path)).is_ok_and(|found| found.is_file());
        if is_wanted && is_file() {
            self.save_below(watcher, path, allowance, &mut BackupOutcome::default());
        }
    }

    /// Copies a file in a folder such as `build`, if it is older than the turn and may be a person's own.
    pub fn save_if_handmade(&self, watcher: &TurnWatcher, path: &Path, allowance: Allowance) {
        let is_old =
            || fs::symlink_metadata(watcher.root().join(path)).is_ok_and(|it| !watcher.baseline.is_new(&it));
        if policy::may_be_handmade(path) && is_old() {
            self.save_named_file(watcher, path, allowance);
        }
    }

    pub fn note_made(&self, path: &Path) {
        self.made.lock().unwrap().insert(path.to_owned());
    }

    /// False if it holds data that cannot be copied.
    fn save_file(
        &self,
        watcher: &TurnWatcher,
        path: PathBuf,
        metadata: &Metadata,
        allowance: Allowance,
        outcome: &mut BackupOutcome,
    ) -> bool {
        if !watcher.journal().saved.contains(&path) {
            let holds_data = metadata.is_file() || metadata.is_symlink();
            if !holds_data
                || self.is_turns_own(watcher, &path, metadata)
                || is_made_by_a_tool(&watcher.root().join(&path), &path)
            {
                return true;
            }
            let may_be_too_late =
                allowance.occasion != Occasion::Command && has_just_changed(watcher, metadata);
            // A file with a spare copy may no longer be as the turn found it.
            if may_be_too_late
                || self.spare_copies.has(watcher, &path)
                || !self.reserve_room(allowance, metadata.len())
                || !copy_with_logs(watcher, &path, metadata, allowance.occasion)
            {
                return false;
            }
        }
        outcome.saved.push(path);
        true
    }

    /// A new file need not be the turn's: that is also how an editor saves an old one.
    fn is_turns_own(&self, watcher: &TurnWatcher, path: &Path, metadata: &Metadata) -> bool {
        let made = self.made.lock().unwrap();
        let journal = watcher.journal();
        watcher.baseline.is_new(metadata)
            && (journal.has_unseen_commands
                || journal.edited.contains(path)
                || path.ancestors().any(|part| made.contains(part)))
    }

    /// Counts one more file, if it fits.
    fn reserve_room(&self, allowance: Allowance, size: u64) -> bool {
        let CopiedSoFar { files, bytes } = &mut *self.copied.lock().unwrap();
        let fits = *files < allowance.files && *bytes + size <= allowance.bytes && size <= MAX_FILE_BYTES;
        if fits {
            *files += 1;
            *bytes += size;
        }
        fits
    }
}

fn has_just_changed(watcher: &TurnWatcher, metadata: &Metadata) -> bool {
    let changed = Stamp::of(metadata).changed;
    !watcher.baseline.is_before_start(changed) && changed + MAX_REPORT_DELAY > now()
}

/// False if no sound copy could be made. A database is whole only with its logs. A log that is not there is recorded
/// too, so that undo removes a new one.
fn copy_with_logs(watcher: &TurnWatcher, path: &Path, metadata: &Metadata, occasion: Occasion) -> bool {
    let stamp_of = |path: &Path| fs::symlink_metadata(watcher.root().join(path)).ok().as_ref().map(Stamp::of);
    let mut copies =
        vec![(path.to_owned(), Some(Stamp::of(metadata)), copy_to_scratch(watcher, path, metadata))];
    let is_database = sqlite::is_database(&watcher.root().join(path));
    if is_database {
        copies.extend(sqlite::logs_of(path).map(|log| {
            let (node, stamp) = copy_as_it_is_now(watcher, &log);
            (log, stamp, node)
        }));
    }
    let is_unreadable = copies.iter().any(|(_, _, node)| node.is_unkept());
    let was_written_meanwhile = || copies.iter().any(|(path, stamp, _)| stamp_of(path) != *stamp);
    // A copy of a growing log is good enough, unless the write was the very one that it should precede.
    let must_be_exact = is_database || occasion != Occasion::Command;
    if is_unreadable || (must_be_exact && was_written_meanwhile()) {
        return false;
    }
    let mut journal = watcher.journal();
    for (path, _, node) in copies {
        journal.log(JournalLine::Saved(path.clone(), node));
        if occasion == Occasion::InCase {
            journal.log(JournalLine::SavedInCase(path));
        }
    }
    true
}

/// Logs how each saved file is now.
pub fn see_saved(watcher: &TurnWatcher) {
    let saved = watcher.journal().saved.clone();
    saved.iter().for_each(|path| see_if_saved(watcher, path));
}

/// Logs the saved files that are gone. Unlike a write, a removal leaves no time by which to credit it later.
pub fn see_removed(watcher: &TurnWatcher) {
    let saved = watcher.journal().saved.clone();
    let removed = saved.iter().filter(|path| fs::symlink_metadata(watcher.root().join(path)).is_err());
    removed.for_each(|path| see_if_saved(watcher, path));
}

pub fn see_if_saved(watcher: &TurnWatcher, path: &Path) {
    if watcher.journal().saved.contains(path) {
        let (node, stamp) = copy_as_it_is_now(watcher, path);
        watcher.journal().see_saved(path, node, stamp);
    }
}

fn copy_as_it_is_now(watcher: &TurnWatcher, path: &Path) -> (Node, Option<Stamp>) {
    match fs::symlink_metadata(watcher.root().join(path)) {
        Ok(metadata) => (copy_to_scratch(watcher, path, &metadata), Some(Stamp::of(&metadata))),
        Err(_) => (Node::Absent, None),
    }
}

/// What is at and below `start`, less dependencies. `None` stands for something that cannot be copied.
fn files_below<'a>(
    watcher: &'a TurnWatcher,
    start: &Path,
) -> Box<dyn Iterator<Item = Option<(PathBuf, Metadata)>> + 'a> {
    let absolute = watcher.root().join(start);
    let Ok(metadata) = fs::symlink_metadata(&absolute) else { return Box::new(std::iter::empty()) };
    if absolute.ancestors().take(start.iter().count()).any(|part| watcher.scanner.is_off_limits(part)) {
        return Box::new(std::iter::once(None));
    }
    if !metadata.is_dir() {
        return Box::new(std::iter::once(Some((start.to_owned(), metadata))));
    }
    let mut walk = WalkBuilder::new(&absolute);
    walk.standard_filters(false).filter_entry(|entry| !policy::is_dependency_name(entry.file_name()));
    Box::new(walk.build().map(|entry| {
        let entry = entry.ok().filter(|entry| !watcher.scanner.is_off_limits(entry.path()))?;
        Some((entry.path().strip_prefix(watcher.root()).ok()?.to_owned(), entry.metadata().ok()?))
    }))
}

/// What is at `path`, with its content copied if that can be done.
fn copy_to_scratch(watcher: &TurnWatcher, path: &Path, metadata: &Metadata) -> Node {
    let outline = Node::outline(metadata);
    if !outline.has_content() {
        return outline;
    }
    let bytes = outline.read(&watcher.root().join(path), metadata.len());
    let blob = bytes.and_then(|bytes| watcher.scratch.add(&bytes));
    blob.map_or(Node::Unkept(WhyUnkept::Unreadable), |blob| outline.with_blob(blob))
}

fn is_made_by_a_tool(absolute: &Path, relative: &Path) -> bool {
    policy::is_disposable_file(relative) || is_database_log(absolute) || is_compiled_program(absolute)
}

/// A log is saved only with its database. Put back alone, it would damage that.
fn is_database_log(file: &Path) -> bool {
    sqlite::database_of(file).is_some_and(Path::exists)
}

fn is_compiled_program(file: &Path) -> bool {
    const ELF: [u8; 4] = *b"\x7fELF";
    const MACH_O: [u8; 4] = *b"\xcf\xfa\xed\xfe";
    if file.is_symlink() {
        return false;
    }
    let mut start = [0; 4];
    let is_read = fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && matches!(start, ELF | MACH_O)
}
