//! Copying the files that git does not ignore.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;
use std::{fs, io};

use rayon::prelude::*;

use super::copier::{Copier, Rewrite, set_modified, unless_gone};
use crate::files;
use crate::workspace::paths;
use crate::workspace::snapshot::{Folder, Node, Scanner, Why};

const MAX_WORKTREE_FILES: usize = 500_000;
pub const MAX_WORKTREE_BYTES: u64 = 5 << 30;

/// Lists them. A workspace that is past the limits is refused.
pub fn outline(scanner: &Scanner) -> io::Result<Vec<Folder>> {
    let folders = scanner.outline(MAX_WORKTREE_FILES)?;
    check_size(&folders).map(|()| folders)
}

fn check_size(folders: &[Folder]) -> io::Result<()> {
    let listed = folders.iter().flat_map(|folder| {
        folder.entries.iter().map(|entry| {
            let is_copied = matches!(entry.node, Node::File { .. } | Node::Unkept(Why::TooLarge));
            (folder.path.iter().next().unwrap_or(&entry.name), if is_copied { entry.stamp.size } else { 0 })
        })
    });
    let (mut files, mut bytes, mut by_part) = (0, 0, HashMap::<_, (usize, u64)>::new());
    for (part, size) in listed.take(MAX_WORKTREE_FILES + 1) {
        files += 1;
        bytes += size;
        let share = by_part.entry(part).or_default();
        *share = (share.0 + 1, share.1 + size);
    }
    let largest = if files > MAX_WORKTREE_FILES {
        by_part.into_iter().max_by_key(|(_, share)| share.0)
    } else if bytes > MAX_WORKTREE_BYTES {
        by_part.into_iter().max_by_key(|(_, share)| share.1)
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
pub fn make_folders(folders: &[Folder], target: &Path) -> io::Result<()> {
    folders
        .iter()
        .filter(|it| !it.ignores_itself())
        .try_for_each(|folder| fs::create_dir_all(target.join(&folder.path)))
}

/// The copies are dated now, so that no build which comes along counts as up to date.
pub fn copy_files(scanner: &Scanner, folders: &[Folder], target: &Path, copier: &Copier) -> io::Result<()> {
    let left_out: HashSet<_> = folders.iter().filter(|it| it.ignores_itself()).map(|it| &it.path).collect();
    folders.par_iter().try_for_each(|folder| {
        folder.entries.par_iter().with_min_len(256).try_for_each(|entry| {
            scanner.check_not_stopped()?;
            let path = folder.path.join(&entry.name);
            let (from, to) = (scanner.root.join(&path), target.join(&path));
            let copied = match entry.node {
                Node::Link { .. } => copier.link(&from, &to),
                Node::File { .. } | Node::Unkept(Why::TooLarge) => {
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
