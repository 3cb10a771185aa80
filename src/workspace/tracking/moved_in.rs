//! Finding the files that a turn did not write but moved in, from an ignored folder or from outside.
//!
//! Undo cannot put such a file back where it came from, so it must not delete it.

use std::fs::{self, Metadata};
use std::path::Path;

use super::baseline::Baseline;
use super::journal::TurnJournal;
use super::line::{JournalLine, SeenChange};
use crate::workspace::snapshot::Node;
use crate::workspace::stamp::Stamp;

/// Logs each such file at or below `top`. Call it just after a scan: once the file is rewritten, nothing
/// shows where it came from.
pub fn mark(baseline: &Baseline, journal: &mut TurnJournal, top: &Path) {
    let found = journal.last_changes(top).filter(|(_, change)| is_only_copy(baseline, journal, change));
    let numbers: Vec<_> = found.map(|(number, _)| number).collect();
    for number in numbers {
        journal.log(JournalLine::MovedIn(number));
    }
}

pub fn came_from_elsewhere(
    baseline: &Baseline,
    journal: &TurnJournal,
    path: &Path,
    metadata: &Metadata,
) -> bool {
    let stamp = Stamp::of(metadata);
    let has_old_content = baseline.is_before_start(stamp.modified);
    if metadata.created().is_ok() && !baseline.is_new(metadata) {
        // It is an old file. It may be one that we know, edited in place or under a new name.
        let is_same_file =
            baseline.snapshot.entry(path).is_some_and(|entry| entry.stamp.inode == stamp.inode);
        let is_saved_file = journal.saved.contains(path) && !has_old_content;
        return !is_same_file && !is_saved_file && !baseline.keeps_inode(stamp.inode);
    }
    // A move from another disk makes a new file, and gives it the old one's date. So does unpacking an
    // archive, but then the sandbox has seen no removal.
    has_old_content && (journal.has_removed_elsewhere || journal.has_unseen_commands)
}

fn is_only_copy(baseline: &Baseline, journal: &TurnJournal, change: &SeenChange) -> bool {
    let Node::File { blob, .. } = change.after else { return false };
    let Ok(metadata) = fs::symlink_metadata(baseline.root.join(&change.path)) else { return false };
    // An edit in place, of a file that was moved in earlier, is an ordinary change.
    let is_edited =
        journal.moved_in.contains(&change.path) && !baseline.is_before_start(Stamp::of(&metadata).modified);
    !is_edited
        && metadata.len() > 0
        && hard_link_count(&metadata) == 1
        && came_from_elsewhere(baseline, journal, &change.path, &metadata)
        && !journal.restorable.contains(&blob)
        && !baseline.keeps_content(blob)
}

#[cfg(unix)]
fn hard_link_count(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::nlink(metadata)
}

#[cfg(not(unix))]
fn hard_link_count(_: &Metadata) -> u64 {
    1
}
