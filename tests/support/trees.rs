//! Whole folders: reading them byte for byte, and changing them at random.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fastrand::Rng;

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn remove(path: &Path) {
    let is_folder = path.symlink_metadata().unwrap().is_dir();
    if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
}

#[cfg(unix)]
pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

pub type Tree = BTreeMap<PathBuf, Item>;

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    File(Vec<u8>, fs::Permissions),
    Link(PathBuf),
    Folder(fs::Permissions),
}

/// Everything below `root`, byte for byte, except in `.git` folders.
pub fn tree(root: &Path) -> Tree {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
    let read = |entry: ignore::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let item = match metadata.file_type() {
            kind if kind.is_symlink() => Item::Link(fs::read_link(path).unwrap()),
            kind if kind.is_dir() => Item::Folder(metadata.permissions()),
            _ => Item::File(fs::read(path).unwrap(), metadata.permissions()),
        };
        (path.strip_prefix(root).unwrap().to_owned(), item)
    };
    walk.build().skip(1).map(Result::unwrap).map(read).collect()
}

/// Few names, so that operations keep meeting at the same paths.
pub fn random_path(root: &Path, rng: &mut Rng) -> PathBuf {
    (0..rng.usize(1..=3)).fold(root.to_owned(), |path, _| path.join(["a", "b c", "日"][rng.usize(..3)]))
}

pub fn content(rng: &mut Rng) -> String {
    format!("{}{}", rng.u64(..), ["", "\n", "\r\n", "\0"][rng.usize(..4)])
}

pub fn mutate(root: &Path, rng: &mut Rng) {
    let existing =
        rng.choice(tree(root).into_iter().collect::<Vec<_>>()).map(|(path, item)| (root.join(path), item));
    let path = random_path(root, rng);
    let make_room = || {
        let in_the_way = |it: &&Path| it.symlink_metadata().is_ok_and(|found| *it == path || !found.is_dir());
        path.ancestors().filter(in_the_way).for_each(remove);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    };
    match (rng.u8(..10), existing) {
        (0, Some((old, _))) => remove(&old),
        (1, Some((old, _))) if !path.starts_with(&old) && !old.starts_with(&path) => {
            make_room();
            fs::rename(old, &path).unwrap();
        }
        (2 | 3, Some((old, Item::File(..)))) => write(&old, content(rng)),
        (4, _) => {
            make_room();
            fs::create_dir(&path).unwrap();
        }
        #[cfg(unix)]
        (5, Some((old, Item::File(..) | Item::Folder(_)))) => chmod(&old, 0o700 | rng.u32(..0o100)),
        #[cfg(unix)]
        (6, _) => {
            make_room();
            std::os::unix::fs::symlink(format!("nowhere-{}", rng.u32(..)), &path).unwrap();
        }
        _ => {
            make_room();
            write(&path, content(rng));
        }
    }
}

/// Returns once a new file would be dated after everything so far, on the file system's coarser clock.
pub fn wait_for_the_file_clock(folder: &Path) {
    let (now, probe) = (SystemTime::now(), folder.join("clock"));
    while fs::write(&probe, "tick").and_then(|()| probe.metadata()?.modified()).unwrap() <= now {
        std::thread::yield_now();
    }
}
