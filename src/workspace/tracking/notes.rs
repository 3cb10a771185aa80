//! What a turn's record says besides its steps: what cannot be undone, and what else a caller should know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::line::JournalLine;
use super::watcher::TurnWatcher;
use crate::workspace::changes::{Credit, Step};
use crate::workspace::locks::WritingTurn;
use crate::workspace::paths;
use crate::workspace::snapshot::{
    MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, Node, Snapshot, WhyUnkept,
};

/// How the note about them begins.
pub const OTHER_WRITERS: &str = "Other sessions could write here at the same time";
pub const HEAD_MOVED: &str =
    "HEAD moved during the turn. Undo restores files, not commits, and needs paths or force.";

/// The changed paths whose content we do not hold, by the reason for that.
pub type UnkeptChanges = BTreeMap<WhyUnkept, BTreeSet<PathBuf>>;

/// A note on each kind of change that cannot be undone. The session's blobs must already have all that they will get.
pub fn undo_limits(
    watcher: &TurnWatcher,
    last: &Snapshot,
    steps: &[Step],
    unkept: &UnkeptChanges,
) -> Vec<String> {
    let mut limits = Vec::new();
    for (why, paths) in unkept {
        let outside_caches =
            paths.iter().filter(|path| !last.has_in_self_ignoring_cache(watcher.root(), path));
        limits.extend(paths::note(&cannot_undo(*why), outside_caches));
    }
    limits.extend(unwatched(watcher));
    let blobs = watcher.ledger.blobs();
    limits.extend(paths::note(
        "The earlier content is no longer in git or in our store, so these cannot be undone",
        paths_where(steps, |step| step.before.blob().is_some_and(|blob| !blobs.has(blob))),
    ));
    limits.extend(paths::note(
        "Moved in from an ignored folder or from outside, so undo keeps what may be the only copy",
        paths_where(steps, |step| step.credit == Credit::MovedIn),
    ));
    limits
}

/// Notes on what else went on during the turn.
pub fn circumstances(
    watcher: &TurnWatcher,
    last: &Snapshot,
    steps: &[Step],
    peers: &[WritingTurn],
) -> Vec<String> {
    let mut notes = Vec::new();
    let sessions: BTreeSet<_> = peers.iter().map(|peer| peer.session.as_str()).collect();
    // Who else could write matters only to a turn that has changes.
    if !sessions.is_empty() && !steps.is_empty() {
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
    notes.extend(paths::note(
        "Changed during the turn but not provably by it, so a plain undo keeps those changes",
        paths_where(steps, |step| step.credit == Credit::Unknown && step.blobs().next().is_some()),
    ));
    notes
}

fn paths_where(steps: &[Step], is_wanted: impl Fn(&Step) -> bool) -> BTreeSet<&PathBuf> {
    steps.iter().filter(|step| is_wanted(step)).map(|step| &step.path).collect()
}

/// Notes on the places that snapshots do not look into.
fn unwatched(watcher: &TurnWatcher) -> Vec<String> {
    let journal = watcher.journal();
    let edits = journal.lines.iter().filter_map(|line| match line {
        JournalLine::Unwatched(path) => Some(path),
        _ => None,
    });
    let is_unlisted = |node: Node| node == Node::Unkept(WhyUnkept::Unlisted);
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

fn cannot_undo(why: WhyUnkept) -> String {
    let what = match why {
        WhyUnkept::Ignored => "Ignored files changed".to_owned(),
        WhyUnkept::IgnoredFolder => "Ignored folders were removed".to_owned(),
        WhyUnkept::TooLarge => format!("Files over {} MiB changed", MAX_FILE_BYTES >> 20),
        WhyUnkept::TooMany => format!(
            "Files changed among more than {MAX_COPIED_FILES} (or {} MiB) that git neither tracks nor ignores",
            MAX_COPIED_BYTES >> 20
        ),
        WhyUnkept::Unlisted => "Folders that were not watched changed".to_owned(),
        WhyUnkept::Unreadable => "Files that cannot be read changed".to_owned(),
    };
    format!("{what}, which cannot be undone")
}
