//! Copying one file or link, so that it leads into the copy wherever it led into the original.
//!
//! The system clones a file where its disk can. Nothing is ever hard-linked, as a write would reach the original.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use crate::files;
use crate::workspace::ecosystems;
use crate::workspace::ecosystems::relocation::Relocation;

/// yarn's map of a large project is the largest file that holds paths.
const MAX_RELOCATED_BYTES: u64 = 64 << 20;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// In which files the original's path is replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rewrite {
    /// Those in which an installer has written it.
    Installed,
    /// Any text, for what is never applied: settings and hooks.
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyOutcome {
    SameBytes,
    /// The copy was rewritten, or was left out because it could not be.
    Altered,
}

pub struct Copier {
    pub relocation: Relocation,
}

impl Copier {
    pub fn file(&self, from: &Path, to: &Path, size: u64, rewrite: Rewrite) -> io::Result<CopyOutcome> {
        fs::copy(from, to)?;
        let limit = if ecosystems::node::is_yarn_map(from) { MAX_RELOCATED_BYTES } else { MAX_SCRIPT_BYTES };
        if size > limit || !(rewrite == Rewrite::Any || ecosystems::may_hold_paths(from)) {
            return Ok(CopyOutcome::SameBytes);
        }
        let content = fs::read(to)?;
        if content.contains(&0) {
            // A launcher of Windows would start the original's Python, and cannot be rewritten.
            let is_launcher = to.extension().is_some_and(|ending| ending == "exe")
                && self.relocation.text(&content) != content;
            if is_launcher {
                fs::remove_file(to)?;
                return Ok(CopyOutcome::Altered);
            }
            return Ok(CopyOutcome::SameBytes);
        }
        let relocated = ecosystems::relocate(from, &content, &self.relocation);
        if relocated == content {
            return Ok(CopyOutcome::SameBytes);
        }
        let mode = files::mode(&to.metadata()?);
        files::set_mode(to, mode | 0o200)?;
        fs::write(to, relocated)?;
        files::set_mode(to, mode)?;
        Ok(CopyOutcome::Altered)
    }

    pub fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let content = self.relocation.link(from, &fs::read_link(from)?);
        // Anyone may make a junction, which is how package managers link a folder there.
        #[cfg(windows)]
        if from.is_dir() {
            return junction::create(crate::files::destination(to, &content), to);
        }
        files::symlink(content, to)
    }

    /// For a file, a link or a small folder.
    pub fn all(&self, from: &Path, to: &Path, rewrite: Rewrite) -> io::Result<()> {
        let found = from.symlink_metadata()?;
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        if found.is_dir() {
            fs::read_dir(from)?.try_for_each(|entry| {
                let name = entry?.file_name();
                self.all(&from.join(&name), &to.join(&name), rewrite)
            })
        } else if found.is_symlink() {
            self.link(from, to)
        } else if found.is_file() {
            self.file(from, to, found.len(), rewrite).map(drop)
        } else {
            Ok(())
        }
    }
}

/// A file that has gone since it was listed is no loss. Any other error gains the file's name.
pub fn unless_gone(copied: io::Result<()>, path: &Path) -> io::Result<()> {
    match copied {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}

#[cfg(unix)]
pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, Timestamps, utimensat};
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let time = since.try_into().map_err(io::Error::other)?;
    Ok(utimensat(CWD, path, &Timestamps { last_access: time, last_modification: time }, AtFlags::empty())?)
}

#[cfg(windows)]
pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    use std::os::windows::fs::OpenOptionsExt;
    /// `FILE_WRITE_ATTRIBUTES`, which a read-only file allows too.
    const ACCESS: u32 = 0x100;
    fs::File::options().access_mode(ACCESS).open(path)?.set_modified(time)
}
