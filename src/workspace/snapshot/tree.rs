//! A snapshot: every path, with what was there.
//!
//! A file is *kept* if its content can be had later, and *unkept* if we know only its stamp. A kept content is in our
//! own blobs, or is *borrowed*: the user's git has it in a commit, so we make no copy.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files;
use crate::policy;
use crate::workspace::blobs::BlobId;
use crate::workspace::codec::any_path;
use crate::workspace::paths;
use crate::workspace::stamp::{Nanos, Stamp};

/// The content of a larger file is not kept.
pub const MAX_FILE_BYTES: u64 = 50 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// When the scan began.
    pub taken: Nanos,
    /// The commit that was checked out.
    pub head: Option<String>,
    /// The git folders that hold the borrowed blobs.
    pub repositories: BTreeSet<OsString>,
    pub root: Stamp,
    /// Sorted by path. A folder that could not be listed is missing.
    pub folders: Vec<SnapshotFolder>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotFolder {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// Sorted by name.
    pub entries: Vec<SnapshotEntry>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotEntry {
    pub name: OsString,
    pub stamp: Stamp,
    pub node: Node,
    /// Whether the content is in the user's git instead of our own store.
    pub borrowed: bool,
}

/// What is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Absent,
    File {
        blob: BlobId,
        mode: u32,
    },
    Link {
        blob: BlobId,
    },
    Folder {
        mode: u32,
    },
    /// Something whose content we do not hold, and therefore never overwrite or delete.
    Unkept(WhyUnkept),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WhyUnkept {
    Ignored,
    IgnoredFolder,
    TooLarge,
    TooMany,
    /// Also sockets, pipes and devices.
    Unreadable,
    /// A folder that lies too deep in a very large workspace.
    Unlisted,
}

impl Snapshot {
    /// Whether `path` lies in a cache or an environment that ignores itself. `root` is the folder that this is of.
    pub fn has_in_self_ignoring_cache(&self, root: &Path, path: &Path) -> bool {
        let folder = path.ancestors().skip(1).find_map(|folder| self.folder(folder));
        folder.is_some_and(|folder| {
            folder.ignores_itself() && policy::is_dependency_folder(&root.join(&folder.path))
        })
    }

    pub fn folder(&self, path: &Path) -> Option<&SnapshotFolder> {
        let at = self.folders.binary_search_by(|folder| folder.path.as_path().cmp(path));
        at.ok().map(|at| &self.folders[at])
    }

    pub fn entry(&self, path: &Path) -> Option<&SnapshotEntry> {
        self.folder(path.parent()?)?.entry(path.file_name()?)
    }

    pub fn entries(&self) -> impl Iterator<Item = &SnapshotEntry> {
        self.folders.iter().flat_map(|folder| &folder.entries)
    }

    /// The entries of what is there and is not kept, each with its path.
    pub fn unkept(&self) -> impl Iterator<Item = (PathBuf, &SnapshotEntry)> {
        self.folders.iter().flat_map(|folder| {
            let unkept = folder.entries.iter().filter(|entry| entry.node.is_unkept());
            unkept.map(|entry| (folder.path_of(entry), entry))
        })
    }

    /// The entries in `top` and below it, each with its path.
    pub fn entries_below(&self, top: &Path) -> impl Iterator<Item = (PathBuf, &SnapshotEntry)> {
        let start = self.folders.partition_point(|folder| folder.path.as_path() < top);
        let folders = self.folders[start..].iter().take_while(move |folder| folder.path.starts_with(top));
        folders.flat_map(|folder| folder.entries.iter().map(|entry| (folder.path_of(entry), entry)))
    }

    pub fn paths_below(&self, top: &Path) -> impl Iterator<Item = PathBuf> {
        self.entries_below(top).map(|(path, _)| path)
    }

    /// Shortens a list of unkept files: each is replaced by the highest folder that holds no kept one.
    pub fn folders_for<'a>(&self, unkept: impl Iterator<Item = &'a Path>) -> BTreeSet<PathBuf> {
        let has_kept_file =
            |folder: &&SnapshotFolder| folder.entries.iter().any(|entry| entry.node.has_content());
        let in_use: HashSet<_> =
            self.folders.iter().filter(has_kept_file).flat_map(|folder| folder.path.ancestors()).collect();
        let highest =
            |path: &'a Path| paths::folders_above(path).take_while(|folder| !in_use.contains(folder)).last();
        unkept.map(|path| highest(path).unwrap_or(path).to_owned()).collect()
    }

    /// Below a folder that was not looked into, a path is unkept rather than absent.
    pub fn node(&self, path: &Path) -> Node {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Node::Absent };
        match self.folder(parent) {
            Some(folder) => folder.entry(name).map_or(Node::Absent, |entry| entry.node),
            None => match self.node(parent) {
                Node::Folder { .. } => Node::Unkept(WhyUnkept::Unreadable),
                unkept @ Node::Unkept(_) => unkept,
                _ => Node::Absent,
            },
        }
    }

    /// Whether `earlier` says all that this one does, and is as good for sparing reads.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.head == earlier.head
            && self.repositories == earlier.repositories
            && self.folders == earlier.folders
            && self.entries().all(|entry| entry.stamp.settled_by(earlier.taken))
    }

    /// The paths at which `later` differs. Unkept files can only be compared by their stamps.
    pub fn differences(&self, later: &Self) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        for (one, other) in [(self, later), (later, self)] {
            for folder in &one.folders {
                let counterpart = other.folder(&folder.path);
                if counterpart.is_some_and(|counterpart| counterpart.entries == folder.entries) {
                    continue;
                }
                for entry in &folder.entries {
                    let other_entry = counterpart.and_then(|counterpart| counterpart.entry(&entry.name));
                    if other_entry.is_none_or(|other_entry| entry.differs(other_entry)) {
                        found.insert(folder.path_of(entry));
                    }
                }
            }
        }
        found
    }

    /// When `path` last changed, given that it did after `since`. A file that was deleted, or moved
    /// along with its folder, leaves its time on a folder above it.
    pub fn changed_at(&self, path: &Path, since: Nanos) -> Option<Nanos> {
        let stamps = path.ancestors().filter_map(|path| Some(self.entry(path)?.stamp));
        stamps.chain([self.root]).find(|stamp| !stamp.settled_by(since)).map(|stamp| stamp.changed)
    }
}

impl SnapshotFolder {
    /// Whether all in it is ignored by its own `.gitignore`, that file too. Caches and environments do that.
    pub fn ignores_itself(&self) -> bool {
        self.path != Path::new("")
            && self.entry(".gitignore".as_ref()).is_some()
            && self.entries.iter().all(|entry| entry.node.is_ignored())
    }

    pub fn path_of(&self, entry: &SnapshotEntry) -> PathBuf {
        self.path.join(&entry.name)
    }

    /// The paths of its entries that are such a node.
    pub fn paths_where(&self, is_wanted: fn(Node) -> bool) -> impl Iterator<Item = PathBuf> {
        self.entries.iter().filter(move |entry| is_wanted(entry.node)).map(|entry| self.path_of(entry))
    }

    pub fn entry(&self, name: &std::ffi::OsStr) -> Option<&SnapshotEntry> {
        let at = self.entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name));
        at.ok().map(|at| &self.entries[at])
    }
}

impl SnapshotEntry {
    fn differs(&self, other: &Self) -> bool {
        let by_stamp = matches!(self.node, Node::Unkept(why) if why != WhyUnkept::IgnoredFolder);
        self.node != other.node || (by_stamp && self.stamp != other.stamp)
    }
}

impl Node {
    pub fn is_ignored(self) -> bool {
        matches!(self, Self::Unkept(WhyUnkept::Ignored | WhyUnkept::IgnoredFolder))
    }

    /// The kind of thing that `metadata` describes, with a blank where its content goes.
    pub fn outline(metadata: &Metadata) -> Self {
        let blob = BlobId::default();
        let mode = files::mode(metadata);
        match metadata.file_type() {
            kind if kind.is_symlink() => Self::Link { blob },
            kind if kind.is_dir() => Self::Folder { mode },
            kind if !kind.is_file() => Self::Unkept(WhyUnkept::Unreadable),
            _ if metadata.len() > MAX_FILE_BYTES => Self::Unkept(WhyUnkept::TooLarge),
            _ => Self::File { blob, mode },
        }
    }

    /// The bytes of a file, or the target of a link.
    pub fn read(self, path: &Path, size: u64) -> io::Result<Vec<u8>> {
        if let Self::Link { .. } = self {
            return Ok(fs::read_link(path)?.into_os_string().into_encoded_bytes());
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("{} grew while it was read", paths::shown(path))));
        }
        Ok(bytes)
    }

    pub fn with_blob(self, blob: BlobId) -> Self {
        match self {
            Self::File { mode, .. } => Self::File { blob, mode },
            Self::Link { .. } => Self::Link { blob },
            other => other,
        }
    }

    pub fn blob(self) -> Option<BlobId> {
        match self {
            Self::File { blob, .. } | Self::Link { blob } => Some(blob),
            _ => None,
        }
    }

    /// Whether it is a file or a link that is kept.
    pub fn has_content(self) -> bool {
        self.blob().is_some()
    }

    pub fn is_unkept(self) -> bool {
        matches!(self, Self::Unkept(_))
    }

    pub fn unkept(self) -> Option<WhyUnkept> {
        if let Self::Unkept(why) = self { Some(why) } else { None }
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Whether it is listed as a change. As in git, folders are implied.
    pub fn is_file(self) -> bool {
        !self.is_folder() && self != Self::Absent
    }
}
