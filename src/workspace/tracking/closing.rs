//! Ending a turn's record: its steps, and what it has to say about them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::line::Line;
use super::rescue;
use super::watcher::Watcher;
use crate::domain::Change;
use crate::files;
use crate::workspace::changes::{Credit, Ledger, LostFile, Step, TurnRecord, count_lines, joined};
use crate::workspace::locks::Writer;
use crate::workspace::snapshot::{
    BEFORE, MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, Node, Snapshot, Why,
};
use crate::workspace::stamp::Nanos;
use crate::workspace::{codec, paths};

/// How the note about them begins.
pub const OTHER_WRITERS: &str = "Other sessions could write here at the same time";
const HEAD_MOVED: &str =
    "HEAD moved during the turn. Undo restores files, not commits, and needs paths or force.";

/// What a turn changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tracked {
    /// `None` when that is not known; a note then says why.
    pub changes: Option<Vec<Change>>,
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
        && let Ok(record) = codec::read(&dir.join("record"))
    {
        return summary(ledger, record);
    }
    let record = Watcher::reopen(ledger, &dir).and_then(|watcher| {
        let end = watcher.journal().clock;
        close(&watcher, Some(end))
    });
    store(ledger, turn, record)
}

/// Closes the abandoned turns among those before `turn`. None of them may be live.
/// Returns the notes of those that could not be closed.
pub fn finish_before(ledger: &Ledger, turn: u32) -> Vec<String> {
    let is_open = |number: &u32| *number < turn && !ledger.turn_dir(*number).join("record").exists();
    let closed = ledger.turn_numbers().into_iter().filter(is_open).map(|it| finish_abandoned(ledger, it));
    closed.filter(|tracked| tracked.changes.is_none()).flat_map(|tracked| tracked.notes).collect()
}

/// Stores a turn's record, or why there is none. A turn that began well and could not be closed, say on a
/// full disk, keeps its first snapshot and is tried again later.
pub fn store(ledger: &Ledger, turn: u32, record: io::Result<TurnRecord>) -> Tracked {
    let mut record = record.unwrap_or_else(|error| {
        let root = ledger.root.display();
        let note = format!("Changes in {root} were not tracked and cannot be undone: {error}.");
        TurnRecord { limits: vec![note], ..TurnRecord::default() }
    });
    let dir = ledger.turn_dir(turn);
    let is_for_later = record.steps.is_none() && dir.join(BEFORE).exists();
    if !is_for_later && !dir.join("record").exists() {
        match codec::write(&dir.join("record"), &record) {
            // The journal stays, for the turns that overlapped this one.
            Ok(()) => {
                let _ = fs::remove_file(dir.join(BEFORE));
                let _ = fs::remove_dir_all(dir.join("scratch"));
            }
            Err(error) => record.notes.push(format!("The record for undo could not be saved: {error}.")),
        }
    }
    summary(ledger, record)
}

fn summary(ledger: &Ledger, record: TurnRecord) -> Tracked {
    let changes = record.steps.map(|steps| count_lines(&joined(steps.iter()), &ledger.blobs()));
    Tracked { changes, notes: [record.limits, record.notes].concat() }
}

/// Takes the last snapshot. Commands that never ended ran until `end`, or else until now.
pub fn close(watcher: &Watcher, end: Option<Nanos>) -> io::Result<TurnRecord> {
    let differences = watcher.look(&|| false)?;
    rescue::see_saved(watcher);
    let last = watcher.latest.lock().unwrap().take().unwrap_or_default();
    let peers = Writer::peers(&watcher.dir);
    let end = end.unwrap_or_else(|| watcher.journal().tick());
    let unkept = changed_and_unkept(watcher, &last, differences);
    let steps = final_steps(watcher, &last, end, &peers, &unkept);

    let blobs = watcher.ledger.blobs();
    let named = || steps.iter().flat_map(|step| [step.before, step.after]).filter_map(Node::blob);
    named().try_for_each(|blob| blobs.adopt(blob, &watcher.scratch))?;
    watcher.ledger.fetch_blobs(named(), &blobs, watcher.first())?;
    // A stop kills git, and what that did not get to hand over would pass for lost.
    watcher.scanner.check_not_stopped()?;

    let paths_of = |wanted: &dyn Fn(&Step) -> bool| -> BTreeSet<_> {
        steps.iter().filter(|step| wanted(step)).map(|step| &step.path).collect()
    };
    let mut limits = Vec::from_iter(record_lost_files(watcher, &unkept)?);
    let is_in_cache = |path: &PathBuf| last.has_in_self_ignoring_cache(watcher.root(), path);
    for (why, paths) in unkept {
        limits.extend(paths::note(&cannot_undo(why), paths.into_iter().filter(|path| !is_in_cache(path))));
    }
    limits.extend(unwatched(watcher));
    limits.extend(paths::note(
        "The earlier content is no longer in git or in our store, so these cannot be undone",
        paths_of(&|step| step.before.blob().is_some_and(|blob| !blobs.has(blob))),
    ));
    limits.extend(paths::note(
        "Moved in from an ignored folder or from outside, so undo keeps what may be the only copy",
        paths_of(&|step| step.credit == Credit::MovedIn),
    ));
    // Who else could write matters only to a turn that has changes.
    let mut notes = circumstances(watcher, if steps.is_empty() { &[] } else { &peers }, &last);
    notes.extend(paths::note(
        "Changed during the turn but not provably by it, so a plain undo keeps those changes",
        paths_of(&|step| {
            step.credit == Credit::Unknown && step.before.blob().or(step.after.blob()).is_some()
        }),
    ));
    Ok(TurnRecord { head: watcher.first().head.clone(), steps: Some(steps), limits, notes })
}

/// The steps that [`close`] would find now.
pub fn steps_so_far(watcher: &Watcher) -> io::Result<Vec<Step>> {
    let differences = watcher.look(&|| false)?;
    let last = watcher.latest.lock().unwrap().take().unwrap_or_default();
    let now = watcher.journal().tick();
    let unkept = changed_and_unkept(watcher, &last, differences);
    Ok(final_steps(watcher, &last, now, &Writer::peers(&watcher.dir), &unkept))
}

/// The changed paths whose content we do not hold, by the reason for that.
type Unkept = BTreeMap<Why, BTreeSet<PathBuf>>;

fn changed_and_unkept(watcher: &Watcher, last: &Snapshot, differences: BTreeSet<PathBuf>) -> Unkept {
    let (journal, mut unkept) = (watcher.journal(), Unkept::new());
    for path in differences {
        let after = last.node(&path);
        let Some(why) = watcher.first().node(&path).unkept().or(after.unkept()) else { continue };
        let is_saved =
            journal.saved.range(path.clone()..).next().is_some_and(|saved| saved.starts_with(&path));
        if !is_saved && (why != Why::IgnoredFolder || after == Node::Absent) {
            unkept.entry(why).or_default().insert(path);
        }
    }
    if let Some(surplus) = unkept.get_mut(&Why::TooMany) {
        *surplus = last.folders_for(surplus.iter().map(PathBuf::as_path));
    }
    unkept
}

fn final_steps(
    watcher: &Watcher,
    last: &Snapshot,
    end: Nanos,
    peers: &[Writer],
    unkept: &Unkept,
) -> Vec<Step> {
    let journal = watcher.journal();
    let mut by_path = journal.steps(end, watcher.root(), peers);
    by_path.retain(|path, steps| {
        (last.node(path).unkept().is_none() || journal.saved.contains(path))
            && steps.iter().any(|step| step.credit != Credit::OtherTurn)
    });
    // A file that is too large to keep is still listed.
    for path in unkept.get(&Why::TooLarge).into_iter().flatten() {
        let (before, after) = (watcher.first().node(path), last.node(path));
        by_path
            .insert(path.clone(), vec![Step { path: path.clone(), before, after, credit: Credit::Unknown }]);
    }
    by_path.into_values().flatten().collect()
}

/// Stores what undo needs to know of the files that are gone for good. Returns a note on those in the
/// workspace that `unkept` does not cover.
fn record_lost_files(watcher: &Watcher, unkept: &Unkept) -> io::Result<Option<String>> {
    let (inventory, journal) = (watcher.inventory.lock().unwrap(), watcher.journal());
    let inside = |path: &'_ Path| path.strip_prefix(watcher.root()).map(Path::to_owned).ok();
    let is_saved = |path: &Path| inside(path).is_some_and(|path| journal.saved.contains(&path));
    // One that was renamed, and is as it was, is known to be safe.
    let moved_in = journal
        .moved_in
        .iter()
        .filter_map(|path| Some((path.file_name(), watcher.root().join(path).metadata().ok()?.len())));
    let moved_in: HashSet<_> = moved_in.collect();
    let is_lost =
        |(path, size): &(&Path, u64)| !is_saved(path) && !moved_in.contains(&(path.file_name(), *size));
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
    codec::write(&watcher.dir.join("lost"), &files.collect::<Vec<_>>())?;
    let noted: HashSet<_> = unkept.values().flatten().map(PathBuf::as_path).collect();
    let is_news = |path: &PathBuf| is_data(path) && !path.ancestors().any(|part| noted.contains(part));
    let paths = lost.iter().filter_map(|(path, _)| inside(path)).filter(is_news);
    Ok(paths::note("Ignored files were removed or cut short, which cannot be undone", paths))
}

/// Notes on the places that snapshots do not look into.
fn unwatched(watcher: &Watcher) -> Vec<String> {
    let journal = watcher.journal();
    let edits = journal.lines.iter().filter_map(|line| match line {
        Line::Unwatched(path) => Some(path),
        _ => None,
    });
    let is_unlisted = |node: Node| node == Node::Unkept(Why::Unlisted);
    let unlisted =
        watcher.first().unkept().filter(|(_, entry)| is_unlisted(entry.node)).map(|(path, _)| path);
    let notes = [
        paths::note(
            "Edits outside the workspace or in an ignored folder cannot be undone",
            edits.collect::<BTreeSet<_>>(),
        ),
        paths::note(
            "The workspace is too large to watch without git, so changes here were not tracked",
            unlisted,
        ),
    ];
    notes.into_iter().flatten().collect()
}

fn circumstances(watcher: &Watcher, peers: &[Writer], last: &Snapshot) -> Vec<String> {
    let mut notes = Vec::new();
    let sessions: BTreeSet<_> = peers.iter().map(|peer| peer.session.as_str()).collect();
    if !sessions.is_empty() {
        notes.push(format!(
            "{OTHER_WRITERS} ({}). What was clearly theirs is left out of \
                 changes. Use isolation \"worktree\" to keep writers apart.",
            paths::listed(sessions)
        ));
    }
    if last.head != watcher.first().head {
        notes.push(HEAD_MOVED.into());
    }
    notes.extend(watcher.scanner.rules.git_problem.as_ref().map(|problem| {
        format!(
            "This repository was treated as a plain folder because {problem}. Changes to secret files, or to \
                 anything that .gitignore or snapshot_ignore covers, cannot be undone even if git tracks it."
        )
    }));
    notes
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
        Why::Unlisted => "Folders that were not watched changed".to_owned(),
        Why::Unreadable => "Files that cannot be read changed".to_owned(),
    };
    format!("{what}, which cannot be undone")
}
