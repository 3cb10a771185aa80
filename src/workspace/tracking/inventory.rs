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

/// How many names in ignored folders of data are looked at, before a turn's first command and again at its end.
pub const MAX_COMPARED: usize = 250_000;

/// The sizes of files that a command might remove, by absolute path.
#[derive(Default)]
pub struct Inventory {
    sizes: BTreeMap<PathBuf, u64>,
    has_ignored_data: bool,
    handmade_in_builds: Vec<PathBuf>,
    /// How many names have been listed that are not ignored data.
    other_names: usize,
    /// Whether the ignored data has more names than [`MAX_COMPARED`].
    pub is_incomplete: bool,
    /// The files of which we have no copy, as they were when a command first opened them to append.
    opened_unsaved: BTreeMap<PathBuf, FileState>,
}

impl Inventory {
    /// Adds the data that snapshots leave out, once.
    pub fn add_ignored_data(&mut self, baseline: &Baseline, scanner: &Scanner) {
        if self.has_ignored_data {
            return;
        }
        self.has_ignored_data = true;
        let is_wanted = |path: &PathBuf| {
            !scanner.is_off_limits(&baseline.root.join(path)) && !baseline.is_dependency(path)
        };
        let paths = baseline.snapshot.unkept().map(|(path, _)| path).filter(is_wanted);
        let (build_output, data): (Vec<_>, Vec<_>) = paths.partition(|path| baseline.is_disposable(path));
        let mut entries = data.iter().flat_map(|path| entries_at(&baseline.root.join(path)));
        for (path, metadata) in entries.by_ref().take(MAX_COMPARED) {
            self.add_file(baseline, &path, &metadata);
        }
        self.is_incomplete = entries.next().is_some();
        build_output.iter().for_each(|path| self.add(baseline, &baseline.root.join(path)));

        let inside = self.sizes.keys().flat_map(|path| path.strip_prefix(&baseline.root));
        let in_builds = inside.filter(|path| build_output.iter().any(|folder| path.starts_with(folder)));
        self.handmade_in_builds =
            in_builds.filter(|path| policy::may_be_handmade(path)).map(Path::to_owned).collect();
    }

    /// Adds the files at and below `top` that are older than the turn, as far as there is room.
    pub fn add(&mut self, baseline: &Baseline, top: &Path) {
        for (path, metadata) in entries_at(top).take(MAX_COPIED_FILES - self.other_names) {
            self.other_names += 1;
            self.add_file(baseline, &path, &metadata);
        }
    }

    fn add_file(&mut self, baseline: &Baseline, path: &Path, metadata: &fs::Metadata) {
        if is_data_file(path, metadata) && !baseline.is_new(metadata) {
            self.sizes.insert(path.to_owned(), metadata.len());
        }
    }

    /// The files in ignored folders that were there before the turn, and have been written since. Build output is left
    /// out, and so is what [`Self::removed`] has.
    pub fn changed_in_ignored_folders(&self, baseline: &Baseline, scanner: &Scanner) -> Vec<PathBuf> {
        let ignored = baseline.snapshot.unkept().filter(|(path, entry)| {
            entry.node == Node::Unkept(WhyUnkept::IgnoredFolder) && !baseline.is_disposable(path)
        });
        let folders =
            ignored.map(|(path, _)| baseline.root.join(path)).filter(|it| !scanner.is_off_limits(it));
        let has_changed = |(path, metadata): &(PathBuf, fs::Metadata)| {
            // A file that was replaced is new to the disk, and only its listing here tells that it is old.
            let is_old =
                self.sizes.get(path).map_or(!baseline.is_new(metadata), |size| metadata.len() >= *size);
            is_old && is_data_file(path, metadata) && !baseline.is_before_start(Stamp::of(metadata).modified)
        };
        let entries = folders.flat_map(|folder| entries_below(&folder)).take(MAX_COMPARED);
        entries.filter(has_changed).map(|(path, _)| path).collect()
    }

    /// The ignored databases that were there before the turn.
    pub fn databases(&self) -> Vec<PathBuf> {
        self.sizes.keys().filter(|path| sqlite::has_database_name(path)).cloned().collect()
    }

    /// The files in folders such as `build` that may be a person's own, as paths from the workspace.
    pub fn handmade_in_builds(&mut self, baseline: &Baseline, scanner: &Scanner) -> Vec<PathBuf> {
        self.add_ignored_data(baseline, scanner);
        self.handmade_in_builds.clone()
    }

    pub fn was_opened_unsaved(&self, path: &Path) -> bool {
        self.opened_unsaved.contains_key(path)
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

/// A file, or [`entries_below`] a folder. A link is not followed.
fn entries_at(top: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
    let metadata = fs::symlink_metadata(top).ok();
    let below = metadata.as_ref().is_some_and(fs::Metadata::is_dir).then(|| entries_below(top));
    let file = metadata.filter(|metadata| !metadata.is_dir()).map(|metadata| (top.to_owned(), metadata));
    file.into_iter().chain(below.into_iter().flatten())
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
