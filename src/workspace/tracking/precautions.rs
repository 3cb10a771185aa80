//! What becomes of the ignored files that were copied only in case an unseen command destroyed them.
//!
//! Such a file is often one that changes all the time: a log, a running database, a person's settings. Timing says
//! nothing about who wrote it, and putting half of a database's files back would ruin it. So undo only brings back one
//! that is gone. The earlier version of any other is left in a folder, for a person to take.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::journal::TurnJournal;
use super::line::JournalLine;
use super::spare_copies::EARLIER_FOLDER;
use super::watcher::TurnWatcher;
use crate::files;
use crate::workspace::snapshot::Node;
use crate::workspace::{paths, sqlite};

/// Whether undo leaves this file alone, though there is a copy.
pub fn is_left_alone(journal: &TurnJournal, root: &Path, path: &Path) -> bool {
    // A log goes back only with its database.
    journal.saved_in_case.contains(path) && root.join(journal.saved_with(path)).symlink_metadata().is_ok()
}

/// Writes out the earlier versions of those that have been rewritten. Returns a note on them and on `kept_already`.
pub fn keep_earlier_versions(
    watcher: &TurnWatcher,
    kept_already: &BTreeSet<PathBuf>,
) -> io::Result<Option<String>> {
    let journal = watcher.journal();
    let mut rewritten = BTreeSet::new();
    for line in &journal.lines {
        if let JournalLine::Seen(change) = line
            && is_left_alone(&journal, watcher.root(), &change.path)
        {
            let is_database_log = sqlite::database_of(&change.path).is_some();
            if is_database_log || !has_only_grown(watcher, change.before, change.after) {
                rewritten.insert(sqlite::main_file_of(&change.path));
            }
        }
    }

    let folder = watcher.dir.join(EARLIER_FOLDER);
    for line in &journal.lines {
        if let JournalLine::Saved(path, Node::File { blob, .. }) = line
            && rewritten.contains(sqlite::main_file_of(path))
        {
            let copy = folder.join(path);
            files::private_dir(copy.parent().unwrap_or(&folder))?;
            files::replace(&copy, &watcher.scratch.get(*blob)?)?;
        }
    }
    rewritten.extend(kept_already.iter().map(PathBuf::as_path));
    let lead = format!(
        "Ignored files changed during the turn, and undo leaves them. Their earlier versions are in {}",
        folder.display()
    );
    Ok(paths::note(&lead, rewritten))
}

/// Nothing is lost when a log gets longer.
fn has_only_grown(watcher: &TurnWatcher, before: Node, after: Node) -> bool {
    let content = |node: Node| watcher.scratch.get(node.blob()?).ok();
    content(before).zip(content(after)).is_some_and(|(before, after)| after.starts_with(&before))
}
