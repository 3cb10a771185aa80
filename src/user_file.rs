//! The one way to write a file of the user's: staged beside it, and then renamed, so that neither a kill nor
//! a full disk leaves it half written.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::domain::random_name;
use crate::files;

pub const STAGED_PREFIX: &str = ".understudy-";
const STAGED_SUFFIX: &str = ".staged";
const MAX_LINKS: usize = 40;

/// Who may read a file, and the folders above it, if they have to be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfNew {
    /// For settings, which may come to hold a key.
    Private,
    /// As the umask says.
    Usual,
}

/// A file that exists keeps its mode and its owner, and a link to it stays a link.
pub fn write(path: &Path, bytes: &[u8], if_new: IfNew) -> io::Result<()> {
    // Followed by hand, because the file that a link names may not exist yet.
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let path =
        std::iter::successors(Some(path.to_owned()), target).take(MAX_LINKS).last().unwrap_or_default();
    let folder = path.parent().unwrap_or(&path);
    match if_new {
        IfNew::Private => files::private_dir(folder)?,
        IfNew::Usual => fs::create_dir_all(folder)?,
    }
    let (mode, owner_like) = match fs::metadata(&path) {
        Ok(old) => (Some(files::mode(&old)), path.as_path()),
        Err(_) => ((if_new == IfNew::Private).then_some(0o600), folder),
    };
    let staged = folder.join(format!("{STAGED_PREFIX}{}{STAGED_SUFFIX}", random_name(8)));
    let written = stage(&staged, bytes, mode, owner_like).and_then(|file| file.sync_all());
    written.and_then(|()| fs::rename(&staged, &path)).inspect_err(|_| drop(fs::remove_file(&staged)))
}

/// Whether [`write`] has made a file of this name, which it is about to rename.
pub fn is_being_written(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(STAGED_PREFIX.as_bytes()) && name.ends_with(STAGED_SUFFIX.as_bytes())
}

/// Makes the new file `staged`, to be renamed into place. With no `mode` it gets the usual one.
pub fn stage(staged: &Path, bytes: &[u8], mode: Option<u32>, owner_like: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if mode.is_some() { 0o600 } else { 0o666 });
    let mut file = options.write(true).create_new(true).open(staged)?;
    file.write_all(bytes)?;
    keep_owner(&file, owner_like);
    mode.map_or(Ok(()), |mode| files::set_mode(staged, mode))?;
    Ok(file)
}

/// In a container we may be root among another user's files. Anyone else is refused, which is harmless.
#[cfg(unix)]
fn keep_owner(file: &File, like: &Path) {
    use std::os::unix::fs::{MetadataExt, fchown};
    let _ = fs::symlink_metadata(like).and_then(|old| fchown(file, Some(old.uid()), Some(old.gid())));
}

#[cfg(not(unix))]
fn keep_owner(_file: &File, _like: &Path) {}
