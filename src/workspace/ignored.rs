//! Copying a file that snapshots leave out, just before a command destroys it.

use std::fs::{self, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::journal::Line;
use super::snapshot::{Node, Stamp, Why};
use super::turn::Turn;
use super::{MAX_COPIED_BYTES, MAX_COPIED_FILES};
use crate::policy;

/// How much may be copied in one turn.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    pub files: usize,
    pub bytes: u64,
}

impl Allowance {
    pub const WHOLE: Self = Self { files: MAX_COPIED_FILES, bytes: MAX_COPIED_BYTES };
    /// For copies that are made in case, and that every turn would pay for.
    pub const IN_ADVANCE: Self = Self { files: 500, bytes: 20 << 20 };
}

#[derive(Default)]
pub struct Saving {
    /// The files that undo can now bring back.
    pub saved: Vec<PathBuf>,
    /// The files and folders that hold data of which there is no copy.
    pub unsaved: Vec<PathBuf>,
}

impl Turn {
    /// Copies the data at and below `path` that was there before the turn, and that no snapshot holds.
    pub fn save_unkept(&self, path: &Path, allowance: Allowance) -> Saving {
        let starts = match self.first().node(path) {
            Node::Unkept(_) => vec![path.to_owned()],
            Node::File { .. } | Node::Link { .. } => Vec::new(),
            Node::Folder { .. } | Node::Absent => {
                let unkept =
                    self.first().entries_below(path).filter(|(_, entry)| entry.node.unkept().is_some());
                unkept.map(|(path, _)| path).collect()
            }
        };
        let mut saving = Saving::default();
        for start in starts.into_iter().filter(|start| !self.is_disposable(start)) {
            if self.save_below(&start, allowance, &mut saving.saved).is_none() {
                saving.unsaved.push(start);
            }
        }
        saving
    }

    /// Whether a path that snapshots leave out is a dependency, a cache or build output.
    pub fn is_disposable(&self, path: &Path) -> bool {
        let ignored = path.ancestors().find_map(|part| Some((part, self.first().entry(part)?.node)));
        policy::is_disposable_file(path)
            || ignored.is_some_and(|(folder, node)| {
                node == Node::Unkept(Why::IgnoredFolder)
                    && policy::is_disposable_folder(&self.root().join(folder))
            })
    }

    /// The first snapshot's stamps for the saved files, or for the ignored folders that they were in.
    pub fn saved_stamps(&self) -> Vec<Stamp> {
        let entry = |path: &PathBuf| path.ancestors().find_map(|part| self.first().entry(part));
        let mut stamps: Vec<_> =
            self.journal().saved.iter().filter_map(entry).map(|entry| entry.stamp).collect();
        stamps.dedup();
        stamps
    }

    /// Logs how each saved file is now.
    pub fn see_saved(&self) {
        let saved = self.journal().saved.clone();
        for path in saved {
            let metadata = fs::symlink_metadata(self.root().join(&path)).ok();
            let node = metadata.as_ref().map_or(Node::Absent, |metadata| self.keep(&path, metadata));
            self.journal().see_saved(&path, node, metadata.as_ref().map(Stamp::of));
        }
    }

    /// `None` as soon as something cannot be copied.
    fn save_below(&self, start: &Path, allowance: Allowance, saved: &mut Vec<PathBuf>) -> Option<()> {
        let absolute = self.root().join(start);
        let Ok(metadata) = fs::symlink_metadata(&absolute) else { return Some(()) };
        if absolute.ancestors().take(start.iter().count()).any(|part| self.scanner().is_off_limits(part)) {
            return None;
        }
        if !metadata.is_dir() {
            return self.save(start, &metadata, allowance, saved);
        }
        let mut walk = WalkBuilder::new(&absolute);
        walk.standard_filters(false).filter_entry(|entry| !policy::is_dependency_name(entry.file_name()));
        for entry in walk.build() {
            let entry = entry.ok().filter(|entry| !self.scanner().is_off_limits(entry.path()))?;
            self.save(
                entry.path().strip_prefix(self.root()).ok()?,
                &entry.metadata().ok()?,
                allowance,
                saved,
            )?;
        }
        Some(())
    }

    fn save(
        &self,
        path: &Path,
        metadata: &Metadata,
        allowance: Allowance,
        saved: &mut Vec<PathBuf>,
    ) -> Option<()> {
        if self.journal().saved.contains(path) {
            saved.push(path.to_owned());
            return Some(());
        }
        let holds_data = metadata.is_file() || metadata.is_symlink();
        if !holds_data || self.is_new(metadata) || is_made_by_a_tool(&self.root().join(path), path) {
            return Some(());
        }
        self.take_from(allowance, metadata.len())?;
        let node = Some(self.keep(path, metadata)).filter(|node| node.blob().is_some())?;
        self.journal().log(Line::Saved(path.to_owned(), node));
        saved.push(path.to_owned());
        Some(())
    }

    /// What is at `path`, with its content copied if that can be done.
    fn keep(&self, path: &Path, metadata: &Metadata) -> Node {
        let outline = Node::outline(metadata);
        if outline.blob().is_none() {
            return outline;
        }
        let blob = outline
            .read(&self.root().join(path), metadata.len())
            .and_then(|bytes| self.scratch().add(&bytes));
        blob.map_or(Node::Unkept(Why::Unreadable), |blob| outline.with_blob(blob))
    }
}

fn is_made_by_a_tool(absolute: &Path, relative: &Path) -> bool {
    const PROGRAMS: [&[u8; 4]; 2] = [b"\x7fELF", b"\xcf\xfa\xed\xfe"];
    let mut start = [0; 4];
    // SQLite removes its log once the database holds it. Put back, the old log would damage that.
    let is_merged_log =
        absolute.to_str().and_then(|it| it.strip_suffix("-wal")).is_some_and(|it| Path::new(it).exists());
    policy::is_disposable_file(relative)
        || is_merged_log
        || (!absolute.is_symlink()
            && fs::File::open(absolute).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && PROGRAMS.contains(&&start))
}
