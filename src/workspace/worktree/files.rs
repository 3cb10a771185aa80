//! Copying the files that git does not ignore.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use rayon::prelude::*;

use super::copier::{Copier, Rewrite, set_modified, unless_gone};
use crate::files;
use crate::workspace::paths;
use crate::workspace::snapshot::{Node, Scanner, SnapshotFolder, WhyUnkept};

const MAX_WORKTREE_FILES: usize = 500_000;
pub const MAX_WORKTREE_BYTES: u64 = 5 << 30;

/// Lists them. A workspace that is past the limits is refused.
pub fn outline(scanner: &Scanner) -> io::Result<Vec<SnapshotFolder>> {
    let folders = scanner.outline(MAX_WORKTREE_FILES)?;
    check_size(&folders)?;
    Ok(folders)
}

#[derive(Default)]
struct Volume {
    files: usize,
    bytes: u64,
}

impl Volume {
    fn add_file(&mut self, size: u64) {
        self.files += 1;
        self.bytes += size;
    }
}

fn check_size(folders: &[SnapshotFolder]) -> io::Result<()> {
    let entries = folders.iter().flat_map(|folder| folder.entries.iter().map(move |entry| (folder, entry)));
    let mut total = Volume::default();
    let mut by_top_name = HashMap::<_, Volume>::new();
    for (folder, entry) in entries.take(MAX_WORKTREE_FILES + 1) {
        let is_copied = matches!(entry.node, Node::File { .. } | Node::Unkept(WhyUnkept::TooLarge));
        let size = if is_copied { entry.stamp.size } else { 0 };
        let top_name = folder.path.iter().next().unwrap_or(&entry.name);
        total.add_file(size);
        by_top_name.entry(top_name).or_default().add_file(size);
    }
    let largest = if total.files > MAX_WORKTREE_FILES {
        by_top_name.into_iter().max_by_key(|(_, volume)| volume.files)
    } else if total.bytes > MAX_WORKTREE_BYTES {
        by_top_name.into_iter().max_by_key(|(_, volume)| volume.bytes)
    } else {
        return Ok(());
    };
    Err(io::Error::other(format!(
        "it has more than {MAX_WORKTREE_FILES} files or {} GiB, the most in {}. Have git ignore what the agent \
         does not need, or use no worktree",
        MAX_WORKTREE_BYTES >> 30,
        paths::listed(largest.map(|(part, _)| part))
    )))
}

/// A folder that ignores itself is left out like any other that is ignored. A tool that found it there, empty, would
/// not put its `.gitignore` back.
pub fn make_folders(folders: &[SnapshotFolder], target: &Path) -> io::Result<()> {
    folders
        .iter()
        .filter(|folder| !folder.ignores_itself())
        .try_for_each(|folder| fs::create_dir_all(target.join(&folder.path)))
}

/// The copies are dated now, so that no build which comes along counts as up to date.
pub fn copy_files(
    scanner: &Scanner,
    folders: &[SnapshotFolder],
    target: &Path,
    copier: &Copier,
) -> io::Result<()> {
    let left_out: HashSet<_> =
        folders.iter().filter(|folder| folder.ignores_itself()).map(|folder| &folder.path).collect();
    folders.par_iter().try_for_each(|folder| {
        folder.entries.par_iter().with_min_len(256).try_for_each(|entry| {
            scanner.check_not_stopped()?;
            let path = folder.path.join(&entry.name);
            let from = scanner.root.join(&path);
            let to = target.join(&path);
            let copied = match entry.node {
                Node::Link { .. } => copier.link(&from, &to),
                Node::File { .. } | Node::Unkept(WhyUnkept::TooLarge) => {
                    copier.file(&from, &to, entry.stamp.size, Rewrite::Installed).and_then(|_| date_now(&to))
                }
                Node::Folder { mode } if !left_out.contains(&path) => files::set_mode(&to, mode | 0o700),
                _ => Ok(()),
            };
            unless_gone(copied, &path)
        })
    })
}

/// Only on Linux does a copy not keep its original's time.
fn date_now(file: &Path) -> io::Result<()> {
    if cfg!(target_os = "linux") { Ok(()) } else { set_modified(file, SystemTime::now()) }
}
