//! Writing files so that they are private and never seen half-written.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// Creates a folder and its parents. Those that are new belong to the user alone.
pub fn private_dir(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// For a folder in a shared place such as `/tmp`, where another user may have made it first. One of our own that others
/// can only read, as after `/tmp` was restored from a copy, is closed to them.
#[cfg(unix)]
pub fn ensure_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;

    let found = folder.symlink_metadata()?;
    let is_ours = found.is_dir() && found.uid() == nix::unistd::Uid::effective().as_raw();
    if !is_ours || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!(
            "others can write in {}, so it must be removed",
            folder.display()
        )));
    }
    if found.mode() & 0o077 == 0 { Ok(()) } else { set_mode(folder, 0o700) }
}

/// Opens a file for appending or locking, creating it for the user alone.
pub fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).append(true).create(true).open(path)
}

/// Makes `bytes` the content of a private file in one step.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.as_file_mut().write_all(bytes)?;
    // On Windows the standard rename, unlike `tempfile`'s, replaces a file that a reader has open.
    let (_, staged) = file.keep()?;
    fs::rename(&staged, path).inspect_err(|_| drop(fs::remove_file(&staged)))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace(path, &serde_json::to_vec(value)?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Whether a process holds this file's exclusive lock. The probe takes a shared lock for a moment.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The names in a folder; none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<String> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|entry| entry.file_name().into_string())
        .collect()
}

/// Where a link leads, going by the names alone.
pub fn destination(link: &Path, content: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in link.parent().unwrap_or(link).join(content).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    path
}

/// Removes a folder, if it is there. Tools such as Go's leave folders that forbid deleting what is in them.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    if !top.exists() || fs::remove_dir_all(top).is_ok() {
        return Ok(());
    }
    for item in ignore::WalkBuilder::new(top).standard_filters(false).build().flatten() {
        if item.file_type().is_some_and(|kind| kind.is_dir()) {
            set_mode(item.path(), 0o700)?;
        }
    }
    fs::remove_dir_all(top)
}

#[cfg(unix)]
pub use std::os::unix::fs::symlink;
#[cfg(windows)]
pub use std::os::windows::fs::symlink_file as symlink;

#[cfg(unix)]
pub fn mode(metadata: &fs::Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o7777
}

#[cfg(not(unix))]
pub fn mode(metadata: &fs::Metadata) -> u32 {
    if metadata.permissions().readonly() { 0o444 } else { 0o644 }
}

#[cfg(unix)]
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let mut permissions = fs::metadata(path)?.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    fs::set_permissions(path, permissions)
}

/// A short, stable file name that stands for a path.
pub fn name_for(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex()[..20].to_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_shared_folder_is_closed_if_others_could_only_read_it_and_refused_if_they_could_write() {
        let top = tempfile::tempdir().unwrap();
        let (folder, link) = (top.path().join("folder"), top.path().join("link"));
        private_dir(&folder).unwrap();
        set_mode(&folder, 0o755).unwrap();
        ensure_private(&folder).unwrap();
        assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o700);

        std::os::unix::fs::symlink(&folder, &link).unwrap();
        assert!(ensure_private(&link).is_err());
        set_mode(&folder, 0o777).unwrap();
        assert!(ensure_private(&folder).is_err());
    }
}
