//! Copying a workspace's files.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use rayon::prelude::*;

use crate::files;
use crate::workspace::paths;
use crate::workspace::snapshot::{Folder, Node, Scanner, Why, matcher};

const MAX_WORKTREE_FILES: usize = 500_000;
pub const MAX_WORKTREE_BYTES: u64 = 5 << 30;

/// Copies what `scanner` does not ignore, and what `patterns` add. `prefix` is the workspace's place in it.
pub fn copy_all(scanner: &Scanner, patterns: &[String], prefix: &Path, target: &Path) -> io::Result<()> {
    let (source, folders) = (&scanner.root, scanner.outline(MAX_WORKTREE_FILES)?);
    let ignored = wanted_ignored(patterns, &folders, source, prefix);
    check_size(&folders, &ignored, source)?;
    copy_files(scanner, &folders, target)?;
    ignored.iter().try_for_each(|path| copy_tree(scanner, &source.join(path), &target.join(path)))
}

/// Refuses, before anything is copied, a workspace that is past the limits.
fn check_size(folders: &[Folder], ignored: &[PathBuf], source: &Path) -> io::Result<()> {
    let listed = folders.iter().flat_map(|folder| {
        folder.entries.iter().map(|entry| {
            let is_copied = matches!(entry.node, Node::File { .. } | Node::Unkept(Why::TooLarge));
            (folder.path.iter().next().unwrap_or(&entry.name), if is_copied { entry.stamp.size } else { 0 })
        })
    });
    let added = ignored.iter().flat_map(|path| {
        let entries = WalkBuilder::new(source.join(path)).standard_filters(false).build().flatten();
        entries.map(|entry| (path.as_os_str(), entry.metadata().map_or(0, |metadata| metadata.len())))
    });
    let (mut files, mut bytes, mut by_part) = (0, 0, HashMap::<_, (usize, u64)>::new());
    for (part, size) in listed.chain(added).take(MAX_WORKTREE_FILES + 1) {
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

fn copy_files(scanner: &Scanner, folders: &[Folder], target: &Path) -> io::Result<()> {
    let source = &scanner.root;
    folders.iter().try_for_each(|folder| fs::create_dir_all(target.join(&folder.path)))?;
    folders.par_iter().try_for_each(|folder| {
        folder.entries.iter().try_for_each(|entry| {
            scanner.check_not_stopped()?;
            let path = folder.path.join(&entry.name);
            let copied = match entry.node {
                Node::Link { .. } => copy_link(&source.join(&path), &target.join(&path)),
                Node::File { .. } | Node::Unkept(Why::TooLarge) => {
                    fs::copy(source.join(&path), target.join(&path)).map(drop)
                }
                Node::Folder { mode } => files::set_mode(&target.join(&path), mode | 0o700),
                _ => Ok(()),
            };
            match copied {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other.map_err(|error| io::Error::other(format!("{}: {error}", path.display()))),
            }
        })
    })
}

/// The ignored paths that `worktree_copy` matches, or names inside an ignored folder.
fn wanted_ignored(patterns: &[String], folders: &[Folder], source: &Path, prefix: &Path) -> Vec<PathBuf> {
    let matcher = matcher(patterns.iter().map(String::as_str), GitignoreBuilder::new(""));
    let plain = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    let named =
        patterns.iter().map(Path::new).filter(plain).flat_map(|path| [path.to_owned(), prefix.join(path)]);
    let named: Vec<_> = named.filter(|path| source.join(path).symlink_metadata().is_ok()).collect();
    let mut wanted = Vec::new();
    for folder in folders {
        for entry in folder.entries.iter().filter(|entry| entry.name != ".git") {
            let Node::Unkept(why @ (Why::Ignored | Why::IgnoredFolder)) = entry.node else { continue };
            let path = folder.path.join(&entry.name);
            if matcher.matched_path_or_any_parents(&path, why == Why::IgnoredFolder).is_ignore() {
                wanted.push(path);
            } else {
                wanted.extend(named.iter().filter(|name| name.starts_with(&path)).cloned());
            }
        }
    }
    wanted.dedup();
    wanted
}

fn copy_tree(scanner: &Scanner, source: &Path, target: &Path) -> io::Result<()> {
    scanner.check_not_stopped()?;
    let kind = source.symlink_metadata()?.file_type();
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    if target.starts_with(source) {
        Err(io::Error::other("worktree_copy covers the folder that sessions are stored in"))
    } else if kind.is_dir() {
        fs::create_dir_all(target)?;
        fs::read_dir(source)?.try_for_each(|item| {
            item.and_then(|it| copy_tree(scanner, &it.path(), &target.join(it.file_name())))
        })
    } else if kind.is_symlink() {
        copy_link(source, target)
    } else if kind.is_file() {
        fs::copy(source, target).map(drop)
    } else {
        Ok(())
    }
}

fn copy_link(source: &Path, target: &Path) -> io::Result<()> {
    files::symlink(fs::read_link(source)?, target)
}
