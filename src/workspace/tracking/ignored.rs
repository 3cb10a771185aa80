//! Finding what has changed among the files that snapshots keep no copy of.

use std::path::PathBuf;

use super::inventory::{MAX_COMPARED, entries_below};
use super::watcher::TurnWatcher;
use crate::workspace::snapshot::{Node, WhyUnkept};
use crate::workspace::stamp::Stamp;

/// The absolute paths, with files before folders. Dependencies and build output are left out.
pub fn changed(watcher: &TurnWatcher) -> Vec<PathBuf> {
    let baseline = &watcher.baseline;
    let differences = watcher.scan_all(&|| false).unwrap_or_default();
    let last = watcher.take_last_scan();
    let is_ignored =
        |node: Node| matches!(node.unkept(), Some(WhyUnkept::Ignored | WhyUnkept::IgnoredFolder));
    let is_data = |path: &PathBuf| {
        !baseline.is_disposable(path) && !watcher.scanner.is_off_limits(&baseline.root.join(path))
    };
    let in_snapshots = differences
        .into_iter()
        .filter(|path| is_ignored(watcher.first().node(path)) || is_ignored(last.node(path)))
        .filter(is_data)
        .map(|path| baseline.root.join(path));

    let folders = last.unkept().filter(|(_, entry)| entry.node == Node::Unkept(WhyUnkept::IgnoredFolder));
    let folders = folders.map(|(path, _)| path).filter(is_data);
    let entries = folders.flat_map(|folder| entries_below(&baseline.root.join(folder))).take(MAX_COMPARED);
    // A folder's own time shows that a file in it was removed.
    let in_folders = entries.filter(|(_, metadata)| !baseline.is_before_start(Stamp::of(metadata).changed));

    let mut changed: Vec<_> = in_snapshots.chain(in_folders.map(|(path, _)| path)).collect();
    changed.sort_by_cached_key(|path| path.is_dir());
    changed
}
