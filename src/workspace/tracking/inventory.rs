//! Noticing that data was removed or changed of which we have no copy.
//!
//! With no sandbox, a script can copy an ignored file into the workspace and then remove the original. We
//! cannot bring that back. But from its name and size, undo can tell that it must not delete the copy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::baseline::Baseline;
use crate::policy;
use crate::workspace::snapshot::{MAX_COPIED_FILES, Node, Scanner, WhyUnkept};
use crate::workspace::sqlite;
use crate::workspace::stamp::{Nanos, Stamp};

/// How many names in ignored folders are looked at when a turn ends. That takes a few seconds.
pub const MAX_COMPARED: usize = 1_000_000;

/// The sizes of files that a command might remove, by absolute path.
#[derive(Default)]
pub struct Inventory {
    sizes: BTreeMap<PathBuf, u64>,
    has_ignored_data: bool,
    /// The folders for whose files there was not enough room.
    partly_listed: Vec<PathBuf>,
    /// The files of which we have no copy, as they were when a command first opened them to write in place.
    opened_unsaved: BTreeMap<PathBuf, FileState>,
}

/// What has happened in the ignored folders. The paths are absolute.
#[derive(Default)]
pub struct IgnoredChanges {
    /// The files that were there before the turn, and have been written since. [`Inventory::removed`] has the rest.
    pub files: Vec<PathBuf>,
    /// Those folders whose names have changed, and which may have lost a file that was not listed.
    pub folders: Vec<PathBuf>,
    pub has_too_many_names: bool,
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
        let Ok(metadata) = fs::symlink_metadata(top) else { return };
        if !metadata.is_dir() {
            return self.add_file(baseline, top, &metadata);
        }
        let mut entries = entries_below(top);
        for (path, metadata) in entries.by_ref().take(room) {
            self.add_file(baseline, &path, &metadata);
        }
        if entries.next().is_some() {
            self.partly_listed.push(top.to_owned());
        }
    }

    fn add_file(&mut self, baseline: &Baseline, path: &Path, metadata: &fs::Metadata) {
        if is_data_file(path, metadata) && !baseline.is_new(metadata) {
            self.sizes.insert(path.to_owned(), metadata.len());
        }
    }

    /// Build output is left out.
    pub fn changed_in_ignored_folders(&self, baseline: &Baseline, scanner: &Scanner) -> IgnoredChanges {
        let ignored = baseline.snapshot.unkept().filter(|(path, entry)| {
            entry.node == Node::Unkept(WhyUnkept::IgnoredFolder) && !baseline.is_disposable(path)
        });
        let folders =
            ignored.map(|(path, _)| baseline.root.join(path)).filter(|it| !scanner.is_off_limits(it));
        let is_partly_listed = |path: &Path| self.partly_listed.iter().any(|top| path.starts_with(top));
        let (present, gone): (Vec<_>, Vec<_>) = folders.partition(|folder| folder.is_dir());
        let mut changes = IgnoredChanges::default();
        changes.folders.extend(gone.into_iter().filter(|folder| is_partly_listed(folder)));

        let mut entries = present.iter().flat_map(|folder| entries_below(folder));
        for (path, metadata) in entries.by_ref().take(MAX_COMPARED) {
            if baseline.is_before_start(Stamp::of(&metadata).modified) {
                continue;
            }
            // A file that was replaced is new to the disk, and only its listing here tells that it is old.
            let is_old =
                self.sizes.get(&path).map_or(!baseline.is_new(&metadata), |size| metadata.len() >= *size);
            if is_old && is_data_file(&path, &metadata) {
                changes.files.push(path);
            } else if metadata.is_dir() && is_old && is_partly_listed(&path) {
                changes.folders.push(path);
            }
        }
        changes.has_too_many_names = entries.next().is_some();
        changes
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

/// `top` and what is below it, less repositories and dependencies.
pub fn entries_below(top: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
    let mut walk = WalkBuilder::new(top);
    walk.standard_filters(false);
    walk.filter_entry(|entry| entry.file_name() != ".git" && !policy::is_dependency_name(entry.file_name()));
    walk.build().flatten().filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?)))
}

fn is_data_file(path: &Path, metadata: &fs::Metadata) -> bool {
    metadata.is_file() && !policy::is_disposable_file(path.file_name().unwrap_or_default().as_ref())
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
