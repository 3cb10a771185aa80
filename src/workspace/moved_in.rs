//! Finding the files that a turn did not write but moved in, from an ignored folder or from outside.
//!
//! Undo cannot put such a file back where it came from, so it must not delete it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::path::PathBuf;

use super::credit::{Credit, Step};
use super::journal::{Journal, Line};
use super::snapshot::{Node, Stamp};
use super::turn::Turn;

impl Turn {
    /// Gives the last step of each such file the credit [`Credit::MovedIn`].
    pub fn mark_moved_in(&self, steps: &mut BTreeMap<PathBuf, Vec<Step>>, journal: &Journal) {
        // Where the sandbox saw every command, an old date alone is that of a file from an archive.
        let may_have_crossed_disks = journal.has_removed_elsewhere
            || journal.lines.iter().any(|line| matches!(line, Line::Started(..)));
        let restorable: HashSet<_> = steps.values().flatten().filter_map(|step| step.before.blob()).collect();
        let kept = LazyCell::new(|| -> (HashSet<_>, HashSet<_>) {
            self.first().entries().filter_map(|entry| Some((entry.node.blob()?, entry.stamp.inode))).unzip()
        });
        for step in steps.values_mut().filter_map(|steps| steps.last_mut()) {
            let Node::File { blob, .. } = step.after else { continue };
            let Ok(metadata) = fs::symlink_metadata(self.root().join(&step.path)) else { continue };
            let stamp = Stamp::of(&metadata);
            let has_old_content = self.is_before_start(stamp.modified);
            let came_from_elsewhere = if metadata.created().is_ok() && !self.is_new(&metadata) {
                // It is an old file. It may be one that we know, edited in place or under a new name.
                let is_same_file =
                    self.first().entry(&step.path).is_some_and(|it| it.stamp.inode == stamp.inode);
                let is_saved_file = journal.saved.contains(&step.path) && !has_old_content;
                !is_same_file && !is_saved_file && !kept.1.contains(&stamp.inode)
            } else {
                // A move from another disk makes a new file, and gives it the old one's date.
                may_have_crossed_disks && has_old_content
            };
            let has_other_copy =
                || links(&metadata) > 1 || restorable.contains(&blob) || kept.0.contains(&blob);
            if came_from_elsewhere && step.credit != Credit::OtherTurn && stamp.size > 0 && !has_other_copy()
            {
                step.credit = Credit::MovedIn;
            }
        }
    }
}

#[cfg(unix)]
fn links(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::nlink(metadata)
}

#[cfg(not(unix))]
fn links(_: &Metadata) -> u64 {
    1
}
