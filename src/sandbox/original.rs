//! Noticing that a check in a worktree reads the folder which that was copied from.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub struct OriginalWatch {
    original: PathBuf,
    copy: PathBuf,
    first_read: OnceLock<PathBuf>,
}

impl OriginalWatch {
    pub fn new(original: &Path, copy: &Path) -> Self {
        Self { original: original.to_owned(), copy: copy.to_owned(), first_read: OnceLock::new() }
    }

    /// `file` is a real path. Data that was not copied can be read nowhere else, and git reads its history there.
    pub fn note_read(&self, file: &Path) {
        let Some(inside) = file.strip_prefix(&self.original).ok().filter(|_| !file.starts_with(&self.copy))
        else {
            return;
        };
        let has_part = |name: &str| inside.iter().any(|part| part == name);
        // Python reads no source for which it has compiled code.
        if !has_part(".git") && (has_part("__pycache__") || self.copy.join(inside).exists()) {
            self.first_read.get_or_init(|| file.to_owned());
        }
    }

    pub fn first_read(&self) -> Option<PathBuf> {
        self.first_read.get().cloned()
    }
}
