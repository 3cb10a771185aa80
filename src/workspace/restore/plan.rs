//! Working out what to write in a user's folder, and what cannot be written.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::domain::Failure;
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::changes::PathDelta;
use crate::workspace::paths;
use crate::workspace::snapshot::{MAX_FILE_BYTES, Node, WhyUnkept};

pub struct WritePlan<'a> {
    pub root: &'a Path,
    pub blobs: &'a Blobs,
    /// Each goes from what is on disk now.
    pub writes: BTreeMap<PathBuf, PathDelta>,
    /// The paths that cannot be written, and why.
    pub refused: BTreeMap<PathBuf, String>,
}

impl<'a> WritePlan<'a> {
    pub fn new(root: &'a Path, blobs: &'a Blobs) -> Result<Self, Failure> {
        if !is_real(root) {
            let root = root.display();
            return Err(Failure::invalid(
                format!("{root} is gone or has moved."),
                "Put it back, even empty, and try again.",
            ));
        }
        Ok(Self { root, blobs, writes: BTreeMap::new(), refused: BTreeMap::new() })
    }

    /// What is at `path` now. Nothing is, if it can only be reached through a link.
    pub fn node_at(&self, path: &Path) -> Node {
        self.read(path).0
    }

    /// As [`Self::node_at`], with the content of a file or link.
    pub fn read(&self, path: &Path) -> (Node, Vec<u8>) {
        let absolute = self.root.join(path);
        let unreadable = (Node::Unkept(WhyUnkept::Unreadable), Vec::new());
        let metadata = match fs::symlink_metadata(&absolute) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return unreadable,
            Err(_) => return (Node::Absent, Vec::new()),
        };
        let resolved = if metadata.is_symlink() { absolute.parent().unwrap_or(&absolute) } else { &absolute };
        if !is_real(resolved) {
            return (Node::Absent, Vec::new());
        }
        let outline = Node::outline(&metadata);
        if !outline.has_content() {
            return (outline, Vec::new());
        }
        match outline.read(&absolute, metadata.len()) {
            Ok(bytes) => (outline.with_blob(BlobId::of(&bytes)), bytes),
            Err(_) => unreadable,
        }
    }

    pub fn add(&mut self, path: &Path, before: Node, after: Node) {
        if before != after {
            self.writes.insert(path.to_owned(), PathDelta { path: path.to_owned(), before, after });
        }
    }

    /// Plans to take back `writes`, also if they stopped half way. Returns the files that have changed since.
    pub fn reverse<'w>(&mut self, writes: &'w [PathDelta]) -> Vec<&'w PathDelta> {
        let mut changed_since = Vec::new();
        for write in writes {
            let current = self.node_at(&write.path);
            let is_cleared = current == Node::Absent && needs_removal(write);
            // A new folder gets its mode last.
            let is_new_folder = current.is_folder() && write.after.is_folder() && !write.before.is_folder();
            if current == write.after || is_cleared || is_new_folder {
                self.add(&write.path, current, write.before);
            } else if current != write.before && write.is_file() {
                changed_since.push(write);
            }
        }
        changed_since
    }

    /// Refuses the writes that would lose something, and adds the folders that the rest need.
    pub fn check(&mut self) {
        self.refuse(Self::why_content_is_missing);
        self.refuse(Self::why_folder_forbids);
        self.keep_folders_that_hold_other_files();
        self.refuse(Self::why_path_is_blocked);
        self.add_missing_folders();
    }

    /// What is overwritten must be saved first, and what takes its place must be at hand.
    fn why_content_is_missing(&self, write: &PathDelta) -> Option<String> {
        match (write.before.unkept(), write.after) {
            (Some(WhyUnkept::TooLarge), _) => {
                Some(format!("it is over {} MiB, too large to save", MAX_FILE_BYTES >> 20))
            }
            (Some(_), _) => Some("it cannot be read, so it cannot be saved first".into()),
            (_, Node::Unkept(_)) => Some("its content was not kept".into()),
            (_, after) => self.blobs.get(after.blob()?).err().map(|error| error.to_string()),
        }
    }

    fn why_folder_forbids(&self, write: &PathDelta) -> Option<String> {
        let only_changes_mode = write.before.is_folder() && write.after.is_folder();
        if only_changes_mode || is_writable(&self.nearest_folder(&write.path)) {
            return None;
        }
        Some("its folder is read-only".into())
    }

    fn why_path_is_blocked(&self, write: &PathDelta) -> Option<String> {
        if write.after == Node::Absent {
            return None;
        }
        let in_the_way = paths::folders_above(&write.path).find(|folder| self.outcome(folder).is_file())?;
        Some(format!("{} is not a folder", paths::shown(in_the_way)))
    }

    fn keep_folders_that_hold_other_files(&mut self) {
        let removes_folder = |write: &&PathDelta| write.before.is_folder() && !write.after.is_folder();
        // Deepest first, since a folder can go only if all that is in it does.
        let removals: Vec<_> = self.writes.values().rev().filter(removes_folder).cloned().collect();
        for write in removals {
            if !self.empties(&write.path) {
                self.writes.remove(&write.path);
                if write.after != Node::Absent {
                    self.refused.insert(write.path, "a folder with other files in it is in the way".into());
                }
            }
        }
    }

    fn add_missing_folders(&mut self) {
        let created = self.writes.values().filter(|write| write.after != Node::Absent);
        let above = created.flat_map(|write| paths::folders_above(&write.path));
        let missing: Vec<_> =
            above.filter(|folder| self.outcome(folder) == Node::Absent).map(Path::to_owned).collect();
        for folder in missing {
            // The plan may have meant to remove it.
            self.writes.remove(&folder);
            let present = self.node_at(&folder);
            if !present.is_folder() {
                self.add(&folder, present, Node::Folder { mode: 0o755 });
            }
        }
    }

    /// The nearest folder above `path` that exists now, with no link on the way.
    pub fn nearest_folder(&self, path: &Path) -> PathBuf {
        let mut above = paths::folders_above(path).map(|folder| self.root.join(folder));
        above.find(|folder| folder.is_dir() && is_real(folder)).unwrap_or_else(|| self.root.to_owned())
    }

    pub fn save_originals(&self) -> io::Result<()> {
        for write in self.writes.values().filter(|write| write.before.has_content()) {
            let (_, content) = self.read(&write.path);
            self.blobs.add(&content)?;
        }
        Ok(())
    }

    /// The files written, or to be written.
    pub fn files(&self) -> Vec<String> {
        self.writes.values().filter(|write| write.is_file()).map(|write| paths::shown(&write.path)).collect()
    }

    /// A sentence for each reason in `refused`.
    pub fn refusals(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (path, reason) in &self.refused {
            by_reason.entry(reason).or_default().push(path);
        }
        let note = |(reason, paths)| paths::note(&format!("Left alone because {reason}"), paths);
        by_reason.into_iter().filter_map(note).take(10).collect()
    }

    /// Takes out the writes for which there is a reason.
    pub fn refuse(&mut self, reason: impl Fn(&Self, &PathDelta) -> Option<String>) {
        let refusal = |write: &PathDelta| Some((write.path.clone(), reason(self, write)?));
        self.refused.extend(self.writes.values().filter_map(refusal).collect::<Vec<_>>());
        self.writes.retain(|path, _| !self.refused.contains_key(path));
    }

    /// What will be at `path` once the writes are made.
    pub fn outcome(&self, path: &Path) -> Node {
        self.writes.get(path).map_or_else(|| self.node_at(path), |write| write.after)
    }

    /// Whether the writes remove all that is in this folder.
    fn empties(&self, folder: &Path) -> bool {
        let goes = |item: io::Result<fs::DirEntry>| {
            let write = item.ok().and_then(|item| self.writes.get(&folder.join(item.file_name())));
            write.is_some_and(|write| write.after == Node::Absent)
        };
        fs::read_dir(self.root.join(folder)).is_ok_and(|mut items| items.all(goes))
    }
}

/// A file replaces a file in one step. Anything else needs the place cleared first.
pub fn needs_removal(PathDelta { before, after, .. }: &PathDelta) -> bool {
    *before != Node::Absent && (*after == Node::Absent || before.is_folder() != after.is_folder())
}

/// Whether the path exists with no link on the way, and is spelled in just this case.
pub fn is_real(path: &Path) -> bool {
    dunce::canonicalize(path).is_ok_and(|real| real == path)
}

#[cfg(unix)]
fn is_writable(folder: &Path) -> bool {
    nix::unistd::access(folder, nix::unistd::AccessFlags::W_OK).is_ok()
}

/// Windows tells only when the write is tried.
#[cfg(not(unix))]
fn is_writable(_: &Path) -> bool {
    true
}
