//! Noticing that data was removed of which we have no copy.
//!
//! With no sandbox, a script can copy an ignored file into the workspace and then remove the original. We
//! cannot bring that back. But from its name and size, undo can tell that it must not delete the copy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::baseline::Baseline;
use crate::policy;
use crate::workspace::snapshot::{MAX_COPIED_FILES, Scanner};
use crate::workspace::sqlite;
use crate::workspace::stamp::{Nanos, Stamp};

/// The sizes of files that a command might remove, by absolute path.
#[derive(Default)]
pub struct Inventory {
    sizes: BTreeMap<PathBuf, u64>,
    has_ignored_data: bool,
    /// The files of which we have no copy, as they were when a command first opened them to write in place.
    opened_unsaved: BTreeMap<PathBuf, FileState>,
}

impl Inventory {
    /// Adds the data that snapshots leave out, once.
    pub fn add_ignored_data(&mut self, baseline: &Baseline, scanner: &Scanner) {
        if self.has_ignored_data {
            return;
        }
        self.has_ignored_data = true;
        // Build output comes last, in case there is no room for all.
        let mut paths: Vec<_> = baseline.snapshot.unkept().map(|(path, _)| path).collect();
        paths.sort_by_cached_key(|path| baseline.is_disposable(path));
        for path in paths {
            let absolute = baseline.root.join(&path);
            if !scanner.is_off_limits(&absolute) && !baseline.is_dependency(&path) {
                self.add(baseline, &absolute);
            }
        }
    }

    /// Adds the files at and below `top` that are older than the turn, as far as there is room.
    pub fn add(&mut self, baseline: &Baseline, top: &Path) {
        let room = MAX_COPIED_FILES.saturating_sub(self.sizes.len());
        if room == 0 {
            return;
        }
        let Ok(metadata) = fs::symlink_metadata(top) else { return };
        if !metadata.is_dir() {
            return self.add_file(baseline, top, &metadata);
        }
        let mut walk = WalkBuilder::new(top);
        walk.standard_filters(false);
        walk.filter_entry(|entry| {
            entry.file_name() != ".git" && !policy::is_dependency_name(entry.file_name())
        });
        for entry in walk.build().flatten().take(room) {
            if let Ok(metadata) = entry.metadata() {
                self.add_file(baseline, entry.path(), &metadata);
            }
        }
    }

    fn add_file(&mut self, baseline: &Baseline, path: &Path, metadata: &fs::Metadata) {
        let is_data = !policy::is_disposable_file(path.file_name().unwrap_or_default().as_ref());
        if metadata.is_file() && is_data && !baseline.is_new(metadata) {
            self.sizes.insert(path.to_owned(), metadata.len());
        }
    }

    /// `path` is relative to `root`.
    pub fn note_opened_unsaved(&mut self, root: &Path, path: &Path) {
        self.opened_unsaved.entry(path.to_owned()).or_insert_with(|| state_of(&root.join(path)));
    }

    /// Those of the opened files that have changed since.
    pub fn changed_in_place(&self, root: &Path) -> Vec<PathBuf> {
        let changed =
            self.opened_unsaved.iter().filter(|(path, before)| state_of(&root.join(path)) != **before);
        changed.map(|(path, _)| path.clone()).collect()
    }

    /// Those that are no longer there, or have been cut short.
    pub fn removed(&self) -> impl Iterator<Item = (&Path, u64)> {
        let is_whole =
            |path: &Path, size: u64| path.symlink_metadata().is_ok_and(|found| found.len() >= size);
        let files = self.sizes.iter().map(|(path, size)| (path.as_path(), *size));
        files.filter(move |(path, size)| !is_whole(path, *size))
    }
}

/// The sizes and times of a file and of its logs, since a change to a database may be in a log alone.
type FileState = [Option<(u64, Nanos)>; 3];

fn state_of(file: &Path) -> FileState {
    let [wal, journal] = sqlite::logs_of(file);
    [file, &wal, &journal].map(|file| {
        let stamp = Stamp::of(&file.metadata().ok()?);
        Some((stamp.size, stamp.modified))
    })
}
