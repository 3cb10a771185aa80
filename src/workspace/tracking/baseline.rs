//! The workspace as a turn found it.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::policy;
use crate::workspace::blobs::BlobId;
use crate::workspace::snapshot::{Node, Snapshot, WhyUnkept};
use crate::workspace::stamp::{Nanos, SECOND, nanos};

pub struct Baseline {
    pub root: PathBuf,
    pub snapshot: Snapshot,
    /// When the turn began, by the clock that dates files.
    began: Nanos,
    /// Few turns need this, so it is worked out on first use.
    kept: OnceLock<KeptFiles>,
}

struct KeptFiles {
    contents: HashSet<BlobId>,
    inodes: HashSet<u64>,
}

impl Baseline {
    pub fn new(root: &Path, snapshot: Snapshot, began: Nanos) -> Self {
        Self { root: root.to_owned(), snapshot, began, kept: OnceLock::new() }
    }

    /// Whether a file was made during the turn. Where the disk does not tell, it counts as older.
    pub fn is_new(&self, metadata: &Metadata) -> bool {
        metadata.created().is_ok_and(|made| !self.is_before_start(nanos(made)))
    }

    pub fn is_before_start(&self, file_time: Nanos) -> bool {
        // A time with no fraction comes from a disk that rounds down by up to two seconds.
        let rounding = if file_time % SECOND == 0 { 2 * SECOND } else { 0 };
        file_time + rounding < self.began
    }

    /// Whether a path that snapshots leave out is a dependency, a cache or build output.
    pub fn is_disposable(&self, path: &Path) -> bool {
        self.is_dependency(path)
            || self.ignored_folder(path).is_some_and(|folder| policy::is_disposable_folder(&folder))
    }

    /// As [`Self::is_disposable`], but not for a folder such as `build`, in which a report may lie too.
    pub fn is_dependency(&self, path: &Path) -> bool {
        policy::is_disposable_file(path)
            || self.ignored_folder(path).is_some_and(|folder| policy::is_dependency_folder(&folder))
            || self.snapshot.has_in_self_ignoring_cache(&self.root, path)
    }

    fn ignored_folder(&self, path: &Path) -> Option<PathBuf> {
        let (folder, entry) = path.ancestors().find_map(|part| Some((part, self.snapshot.entry(part)?)))?;
        (entry.node == Node::Unkept(WhyUnkept::IgnoredFolder)).then(|| self.root.join(folder))
    }

    pub fn keeps_content(&self, blob: BlobId) -> bool {
        self.kept().contents.contains(&blob)
    }

    pub fn keeps_inode(&self, inode: u64) -> bool {
        self.kept().inodes.contains(&inode)
    }

    fn kept(&self) -> &KeptFiles {
        self.kept.get_or_init(|| {
            let files =
                self.snapshot.entries().filter_map(|entry| Some((entry.node.blob()?, entry.stamp.inode)));
            let (contents, inodes) = files.unzip();
            KeptFiles { contents, inodes }
        })
    }
}
