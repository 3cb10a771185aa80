//! Writing stored content into a user's folder: never through a link, and never over anything unsaved.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::blobs::{BlobId, Blobs};
use super::patch::Delta;
use super::snapshot::{Node, Why};
use super::{MAX_FILE_BYTES, paths};
use crate::domain::Failure;
use crate::files::set_mode;

pub struct Plan<'a> {
    pub root: &'a Path,
    blobs: &'a Blobs,
    /// Each goes from what is on disk now.
    pub writes: BTreeMap<PathBuf, Delta>,
    /// The paths that cannot be written, and why.
    pub refused: BTreeMap<PathBuf, String>,
}

impl<'a> Plan<'a> {
    pub fn new(root: &'a Path, blobs: &'a Blobs) -> Result<Self, Failure> {
        if !is_real(root) {
            let root = root.display();
            return Err(Failure::invalid(format!(
                "{root} is gone or has moved. Put it back, even empty, and try again."
            )));
        }
        Ok(Self { root, blobs, writes: BTreeMap::new(), refused: BTreeMap::new() })
    }

    /// What is at `path` now. Nothing is, if it can only be reached through a link.
    pub fn look(&self, path: &Path) -> Node {
        self.read(path).0
    }

    pub fn read(&self, path: &Path) -> (Node, Vec<u8>) {
        let absolute = self.root.join(path);
        let unreadable = (Node::Unkept(Why::Unreadable), Vec::new());
        let metadata = match fs::symlink_metadata(&absolute) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return unreadable,
            Err(_) => return (Node::Absent, Vec::new()),
        };
        let resolved = if metadata.is_symlink() { absolute.parent().unwrap_or(&absolute) } else { &absolute };
        match Node::outline(&metadata) {
            _ if !is_real(resolved) => (Node::Absent, Vec::new()),
            node if node.blob().is_none() => (node, Vec::new()),
            node => {
                let bytes = node.read(&absolute, metadata.len());
                bytes.map_or(unreadable, |bytes| (node.with_blob(BlobId::of(&bytes)), bytes))
            }
        }
    }

    pub fn add(&mut self, path: &Path, before: Node, after: Node) {
        if before != after {
            self.writes.insert(path.to_owned(), Delta { path: path.to_owned(), before, after });
        }
    }

    /// Plans to take back `writes`, also if they stopped half way.
    pub fn reverse(&mut self, writes: &[Delta]) {
        for write in writes {
            let current = self.look(&write.path);
            if current == write.after || (current == Node::Absent && needs_removal(write)) {
                self.add(&write.path, current, write.before);
            } else if current != write.before && write.is_file() {
                self.refused.insert(write.path.clone(), "it has changed since".into());
            }
        }
        self.check();
    }

    /// Refuses the writes that would lose something, and adds the folders that the rest need.
    pub fn check(&mut self) {
        self.refuse(|plan, write| match (write.before.unkept(), write.after) {
            (Some(Why::TooLarge), _) => {
                Some(format!("it is over {} MiB, too large to save", MAX_FILE_BYTES >> 20))
            }
            (Some(_), _) => Some("it cannot be read, so it cannot be saved first".into()),
            (_, Node::Unkept(_)) => Some("its content was not kept".into()),
            (_, after) => plan.blobs.get(after.blob()?).err().map(|error| error.to_string()),
        });
        // Deepest first, since a folder can go only if all that is in it does.
        let folders = self.writes.values().rev().filter(|it| it.before.is_folder() && !it.after.is_folder());
        for write in folders.cloned().collect::<Vec<_>>() {
            if !self.empties(&write.path) {
                self.writes.remove(&write.path);
                if write.after != Node::Absent {
                    self.refused.insert(write.path, "a folder with other files in it is in the way".into());
                }
            }
        }
        self.refuse(|plan, write| {
            let in_the_way = |folder: &&Path| plan.outcome(folder).is_file();
            let folder = paths::folders_above(&write.path).find(in_the_way)?;
            (write.after != Node::Absent).then(|| format!("{} is not a folder", paths::shown(folder)))
        });
        let created = self.writes.values().filter(|write| write.after != Node::Absent);
        let above = created.flat_map(|write| paths::folders_above(&write.path));
        let missing: Vec<_> =
            above.filter(|it| self.outcome(it) == Node::Absent).map(Path::to_owned).collect();
        for folder in missing {
            self.writes.remove(&folder);
            let before = self.look(&folder);
            self.add(&folder, before, if before.is_folder() { before } else { Node::Folder { mode: 0o755 } });
        }
    }

    pub fn save_originals(&self) -> io::Result<()> {
        let mut files = self.writes.values().filter(|write| write.before.blob().is_some());
        files.try_for_each(|write| self.blobs.add(&self.read(&write.path).1).map(drop))
    }

    /// Makes the writes. Those that fail move to `refused`.
    pub fn execute(&mut self) {
        let writes: Vec<_> = self.writes.values().cloned().collect();
        let removals = writes.iter().rev().map(|write| (write, Self::remove as Stage));
        let creations = writes.iter().map(|write| (write, Self::create as Stage));
        // Last, because a folder's mode may forbid writing in it.
        let modes = writes.iter().rev().map(|write| (write, Self::set_folder_mode as Stage));
        for (write, stage) in removals.chain(creations).chain(modes) {
            if self.writes.contains_key(&write.path)
                && let Err(error) = stage(self, write, &self.root.join(&write.path))
            {
                self.writes.remove(&write.path);
                self.refused.insert(write.path.clone(), error.to_string());
            }
        }
    }

    /// The files written, or to be written.
    pub fn files(&self) -> Vec<String> {
        self.writes.values().filter(|write| write.is_file()).map(|write| paths::shown(&write.path)).collect()
    }

    /// A sentence for each reason in `refused`.
    pub fn refusals(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        self.refused.iter().for_each(|(path, reason)| by_reason.entry(reason).or_default().push(path));
        let note = |(reason, paths)| paths::note(&format!("Left alone because {reason}"), paths);
        by_reason.into_iter().filter_map(note).take(10).collect()
    }

    fn refuse(&mut self, reason: impl Fn(&Self, &Delta) -> Option<String>) {
        let refusal = |write: &Delta| Some((write.path.clone(), reason(self, write)?));
        self.refused.extend(self.writes.values().filter_map(refusal).collect::<Vec<_>>());
        self.writes.retain(|path, _| !self.refused.contains_key(path));
    }

    fn outcome(&self, path: &Path) -> Node {
        self.writes.get(path).map_or_else(|| self.look(path), |write| write.after)
    }

    fn empties(&self, folder: &Path) -> bool {
        let goes = |item: io::Result<fs::DirEntry>| {
            let write = item.ok().and_then(|item| self.writes.get(&folder.join(item.file_name())));
            write.is_some_and(|write| write.after == Node::Absent)
        };
        fs::read_dir(self.root.join(folder)).is_ok_and(|mut items| items.all(goes))
    }

    fn remove(&self, write: &Delta, absolute: &Path) -> io::Result<()> {
        if !needs_removal(write) {
            return Ok(());
        }
        self.expect(&write.path, write.before)?;
        if write.before.is_folder() { fs::remove_dir(absolute) } else { fs::remove_file(absolute) }
    }

    fn create(&self, write: &Delta, absolute: &Path) -> io::Result<()> {
        let standing = if needs_removal(write) { Node::Absent } else { write.before };
        if write.after == Node::Absent || standing.is_folder() {
            return Ok(());
        }
        let folder = absolute.parent().filter(|folder| is_real(folder));
        let folder = folder.ok_or_else(|| io::Error::other("its folder is missing or is a link"))?;
        let Some(blob) = write.after.blob() else { return fs::create_dir(absolute) };
        let bytes = self.blobs.get(blob)?;
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix(".understudy-");
        let staged = if let Node::File { mode, .. } = write.after {
            let mut file = builder.tempfile_in(folder)?;
            file.write_all(&bytes)?;
            keep_owner(file.as_file(), if standing == Node::Absent { folder } else { absolute });
            set_mode(file.path(), mode)?;
            file.into_temp_path()
        } else {
            builder.make_in(folder, |link| symlink(paths::from_bytes(&bytes), link))?.into_temp_path()
        };
        self.expect(&write.path, standing)?;
        // Where case is ignored, a name that looks free may be another file's.
        let moved = if standing == Node::Absent {
            staged.persist_noclobber(absolute)
        } else {
            staged.persist(absolute)
        };
        moved.map_err(|error| error.error)
    }

    fn set_folder_mode(&self, write: &Delta, absolute: &Path) -> io::Result<()> {
        match write.after {
            Node::Folder { mode } if is_real(absolute) => set_mode(absolute, mode),
            _ => Ok(()),
        }
    }

    /// Checked at the last moment, for a person may be saving the same file.
    fn expect(&self, path: &Path, node: Node) -> io::Result<()> {
        if self.look(path) == node { Ok(()) } else { Err(io::Error::other("it changed just now")) }
    }
}

type Stage<'a> = fn(&Plan<'a>, &Delta, &Path) -> io::Result<()>;

/// A file replaces a file in one step. Anything else needs the place cleared first.
fn needs_removal(Delta { before, after, .. }: &Delta) -> bool {
    *before != Node::Absent && (*after == Node::Absent || before.is_folder() != after.is_folder())
}

/// Whether the path exists with no link on the way, and is spelt in just this case.
fn is_real(path: &Path) -> bool {
    dunce::canonicalize(path).is_ok_and(|real| real == path)
}

#[cfg(unix)]
pub use std::os::unix::fs::symlink;
#[cfg(windows)]
pub use std::os::windows::fs::symlink_file as symlink;

/// In a container we may be root among another user's files. Anyone else is refused, which is harmless.
#[cfg(unix)]
fn keep_owner(file: &fs::File, like: &Path) {
    use std::os::unix::fs::{MetadataExt, fchown};
    let _ = fs::symlink_metadata(like).and_then(|old| fchown(file, Some(old.uid()), Some(old.gid())));
}

#[cfg(not(unix))]
fn keep_owner(_file: &fs::File, _like: &Path) {}
