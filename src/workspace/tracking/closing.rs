//! Ending a turn's record: its steps, and what it has to say about them.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::attribution::StepsByPath;
use super::backup;
use super::inventory::MAX_COMPARED;
use super::journal::TurnJournal;
use super::line::JournalLine;
use super::notes::{self, HEAD_MOVED, UnkeptChanges};
use super::precautions;
use super::spare_copies;
use super::watcher::TurnWatcher;
use crate::domain::Change;
use crate::files;
use crate::workspace::changes::{
    Credit, LOST_FILE, Ledger, LostFile, RECORD_FILE, Step, TurnChanges, count_lines, joined,
};
use crate::workspace::locks::WritingTurn;
use crate::workspace::snapshot::{FIRST_SNAPSHOT_FILE, Node, Snapshot, WhyUnkept};
use crate::workspace::stamp::Nanos;
use crate::workspace::{codec, paths, sqlite};

/// What a turn changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tracked {
    /// `None` when that is not known; a note then says why.
    pub changes: Option<Vec<Change>>,
    /// The changed files that nothing which the backend reported accounts for. The paths are absolute.
    pub unexplained: BTreeSet<PathBuf>,
    pub notes: Vec<String>,
}

impl Tracked {
    /// A turn's record has this only as a note.
    pub fn has_head_moved(&self) -> bool {
        self.notes.iter().any(|note| note == HEAD_MOVED)
    }
}

/// Closes a turn whose process died, or repeats the result of one that is closed. Its commands are taken
/// to have run until its last sign of life, so nothing done since is credited to it.
pub fn finish_abandoned(ledger: &Ledger, turn: u32) -> Tracked {
    let dir = ledger.turn_dir(turn);
    let Ok(lock) = files::private_file(&dir.join("lock")) else { return Tracked::default() };
    if let Ok(()) = lock.lock()
        && let Ok(record) = codec::read(&dir.join(RECORD_FILE))
    {
        return summary(ledger, record);
    }
    let record = TurnWatcher::reopen(ledger, &dir).and_then(|watcher| {
        let end = watcher.journal().clock;
        close(&watcher, Some(end))
    });
    store(ledger, turn, record)
}

/// Closes the abandoned turns among those before `turn`. None of them may be live.
/// Returns the notes of those that could not be closed.
pub fn finish_before(ledger: &Ledger, turn: u32) -> Vec<String> {
    let is_open = |number: &u32| *number < turn && !ledger.turn_dir(*number).join(RECORD_FILE).exists();
    let mut notes = Vec::new();
    for number in ledger.turn_numbers().into_iter().filter(is_open) {
        let tracked = finish_abandoned(ledger, number);
        if tracked.changes.is_none() {
            notes.extend(tracked.notes);
        }
    }
    notes
}

/// Stores a turn's record, or why there is none. A turn that began well and could not be closed, say on a
/// full disk, keeps its first snapshot and is tried again later.
pub fn store(ledger: &Ledger, turn: u32, record: io::Result<TurnChanges>) -> Tracked {
    let mut record = record.unwrap_or_else(|error| {
        let root = ledger.root.display();
        let note = format!("Changes in {root} were not tracked and cannot be undone: {error}.");
        TurnChanges { limits: vec![note], ..TurnChanges::default() }
    });
    let dir = ledger.turn_dir(turn);
    let is_for_later = record.steps.is_none() && dir.join(FIRST_SNAPSHOT_FILE).exists();
    if !is_for_later && !dir.join(RECORD_FILE).exists() {
        match codec::write(&dir.join(RECORD_FILE), &record) {
            // The journal stays, for the turns that overlapped this one.
            Ok(()) => {
                let _ = fs::remove_file(dir.join(FIRST_SNAPSHOT_FILE));
                let _ = fs::remove_dir_all(dir.join("scratch"));
            }
            Err(error) => record.notes.push(format!("The record for undo could not be saved: {error}.")),
        }
    }
    summary(ledger, record)
}

fn summary(ledger: &Ledger, record: TurnChanges) -> Tracked {
    let steps = record.steps.iter().flatten();
    let unexplained =
        steps.filter(|step| step.is_file() && !step.credit.is_own() && step.credit != Credit::OtherTurn);
    let unexplained = unexplained.map(|step| ledger.root.join(&step.path)).collect();
    let changes = record.steps.map(|steps| count_lines(&joined(steps.iter()), &ledger.blobs()));
    Tracked { changes, unexplained, notes: [record.limits, record.notes].concat() }
}

/// Takes the last snapshot. Commands that never ended ran until `end`, or else until now.
pub fn close(watcher: &TurnWatcher, end: Option<Nanos>) -> io::Result<TurnChanges> {
    let differences = watcher.scan_all(&|| false)?;
    backup::see_saved(watcher);
    let last = watcher.take_last_scan();
    let peers = WritingTurn::peers(&watcher.dir);
    let end = end.unwrap_or_else(|| watcher.journal().tick());
    let unkept = changed_and_unkept(watcher, &last, differences);
    let steps = final_steps(watcher, &last, end, &peers, &unkept);

    let blobs = watcher.ledger.blobs();
    let named = || steps.iter().flat_map(Step::blobs);
    named().try_for_each(|blob| blobs.adopt(blob, &watcher.scratch))?;
    watcher.ledger.fetch_blobs(named(), &blobs, watcher.first())?;
    // A stop kills git, and what that did not get to hand over would pass for lost.
    watcher.scanner.check_not_stopped()?;

    let mut limits = Vec::from_iter(record_lost_files(watcher, &unkept)?);
    let with_spare_copy = spare_copies::keep_those_of_changed_files(watcher)?;
    let mut appended_to = watcher.inventory.lock().unwrap().changed_in_place(watcher.root());
    appended_to.retain(|path| !with_spare_copy.contains(path));
    let no_copy = "Ignored files were added to, and were too large or too busy to be saved for undo";
    limits.extend(paths::note(no_copy, appended_to));
    limits.extend(precautions::keep_earlier_versions(watcher, &with_spare_copy)?);
    limits.extend(unseen_changes_to_ignored_data(watcher));
    if watcher.inventory.lock().unwrap().is_incomplete {
        limits.push(format!(
            "The ignored folders hold over {MAX_COMPARED} names, so not all were checked for changes."
        ));
    }
    limits.extend(notes::undo_limits(watcher, &last, &steps, &unkept));
    let notes = notes::circumstances(watcher, &last, &steps, &peers);
    Ok(TurnChanges { head: watcher.first().head.clone(), steps: Some(steps), limits, notes })
}

/// The steps that [`close`] would find now.
pub fn steps_so_far(watcher: &TurnWatcher) -> io::Result<Vec<Step>> {
    let differences = watcher.scan_all(&|| false)?;
    let last = watcher.take_last_scan();
    let now = watcher.journal().tick();
    let unkept = changed_and_unkept(watcher, &last, differences);
    Ok(final_steps(watcher, &last, now, &WritingTurn::peers(&watcher.dir), &unkept))
}

fn changed_and_unkept(
    watcher: &TurnWatcher,
    last: &Snapshot,
    differences: BTreeSet<PathBuf>,
) -> UnkeptChanges {
    let journal = watcher.journal();
    let mut unkept = UnkeptChanges::new();
    for path in differences {
        let after = last.node(&path);
        let Some(why) = watcher.first().node(&path).unkept().or(after.unkept()) else { continue };
        // We do not look into an ignored folder, so only its removal is worth a note.
        let is_worth_a_note = why != WhyUnkept::IgnoredFolder || after == Node::Absent;
        // A database's other files are saved with it, or can be made again.
        if is_worth_a_note && !journal.has_saved_at_or_below(journal.saved_with(&path)) {
            unkept.entry(why).or_default().insert(path);
        }
    }
    if let Some(surplus) = unkept.get_mut(&WhyUnkept::TooMany) {
        *surplus = last.folders_for(surplus.iter().map(PathBuf::as_path));
    }
    unkept
}

fn final_steps(
    watcher: &TurnWatcher,
    last: &Snapshot,
    end: Nanos,
    peers: &[WritingTurn],
    unkept: &UnkeptChanges,
) -> Vec<Step> {
    let journal = watcher.journal();
    let mut by_path = watcher.steps(&journal, end, peers);
    by_path.retain(|path, steps| {
        let is_kept = !last.node(path).is_unkept() || journal.saved.contains(path);
        is_kept
            && !precautions::is_left_alone(&journal, watcher.root(), path)
            && steps.iter().any(|step| step.credit != Credit::OtherTurn)
    });
    if let Some(may_have_written) = watcher.may_have_written.get() {
        let by_timing = by_path.values_mut().flatten().filter(|step| step.credit == Credit::Command);
        for step in by_timing.filter(|step| !may_have_written(&watcher.root().join(&step.path))) {
            step.credit = Credit::Unknown;
        }
    }
    add_databases_of_changed_logs(&mut by_path, &journal);
    // A file that is too large to keep is still listed.
    for path in unkept.get(&WhyUnkept::TooLarge).into_iter().flatten() {
        let (before, after) = (watcher.first().node(path), last.node(path));
        by_path
            .insert(path.clone(), vec![Step { path: path.clone(), before, after, credit: Credit::Unknown }]);
    }
    by_path.into_values().flatten().collect()
}

/// A database may take in its log after the turn. The earlier log would then damage it, unless the earlier database is
/// put back too. So it gets a step, though the turn has left its file as it was.
fn add_databases_of_changed_logs(by_path: &mut StepsByPath, journal: &TurnJournal) {
    for line in &journal.lines {
        let JournalLine::Saved(path, node) = line else { continue };
        let logs = sqlite::logs_of(path);
        let log_step =
            logs.iter().filter_map(|log| by_path.get(log)?.first()).find(|step| step.before.is_file());
        if let Some(credit) = log_step.map(|step| step.credit) {
            let unchanged = Step { path: path.clone(), before: *node, after: *node, credit };
            by_path.entry(path.clone()).or_insert_with(|| vec![unchanged]);
        }
    }
}

/// A note on what may be the work of commands whose writes nobody saw, in the folders that snapshots do not look into.
fn unseen_changes_to_ignored_data(watcher: &TurnWatcher) -> Option<String> {
    if !watcher.journal().has_unseen_commands {
        return None;
    }
    let changed =
        watcher.inventory.lock().unwrap().changed_in_ignored_folders(&watcher.baseline, &watcher.scanner);
    let journal = watcher.journal();
    let inside = changed.iter().filter_map(|path| paths::below(watcher.root(), path));
    let unnoted = inside.filter(|path| !journal.saved.contains(path) && !journal.edited.contains(path));
    paths::note("Files in ignored folders changed during the turn, which cannot be undone", unnoted)
}

/// Stores what undo needs to know of the files that are gone for good. Returns a note on those in the
/// workspace that `unkept` does not cover.
fn record_lost_files(watcher: &TurnWatcher, unkept: &UnkeptChanges) -> io::Result<Option<String>> {
    let inventory = watcher.inventory.lock().unwrap();
    let journal = watcher.journal();
    let inside = |path: &Path| paths::below(watcher.root(), path);
    let can_be_undone = |path: &Path| {
        inside(path).is_some_and(|path| {
            journal.saved.contains(&path) && !precautions::is_left_alone(&journal, watcher.root(), &path)
        })
    };
    // A file is not lost if one of the same name and size has been moved into the workspace.
    let mut moved_in = HashSet::new();
    for path in &journal.moved_in {
        if let Ok(metadata) = watcher.root().join(path).metadata() {
            moved_in.insert((path.file_name(), metadata.len()));
        }
    }
    let is_lost =
        |(path, size): &(&Path, u64)| !can_be_undone(path) && !moved_in.contains(&(path.file_name(), *size));
    let lost: Vec<_> = inventory.removed().filter(is_lost).collect();
    if lost.is_empty() {
        return Ok(None);
    }
    let is_data = |path: &PathBuf| !watcher.baseline.is_disposable(path);
    let files = lost.iter().map(|(path, size)| LostFile {
        name: path.file_name().unwrap_or_default().into(),
        size: *size,
        was_data: inside(path).as_ref().is_some_and(is_data),
    });
    codec::write(&watcher.dir.join(LOST_FILE), &files.collect::<Vec<_>>())?;
    let noted: HashSet<_> = unkept.values().flatten().map(PathBuf::as_path).collect();
    let needs_note = |path: &PathBuf| {
        is_data(path) && !journal.saved.contains(path) && !path.ancestors().any(|part| noted.contains(part))
    };
    let paths = lost.iter().filter_map(|(path, _)| inside(path)).filter(needs_note);
    Ok(paths::note("Ignored files were removed or cut short, which cannot be undone", paths))
}
