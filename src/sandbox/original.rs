//! Noticing that a check in a worktree reads the folder which that was copied from.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::workspace::Worktree;

pub struct OriginalWatch {
    worktree: Worktree,
    /// Most checks never need them.
    starting_files: OnceLock<HashSet<PathBuf>>,
    first_read: OnceLock<PathBuf>,
}

impl OriginalWatch {
    pub fn new(worktree: &Worktree) -> Self {
        Self { worktree: worktree.clone(), starting_files: OnceLock::new(), first_read: OnceLock::new() }
    }

    /// `file` is a real path. Data that was not copied can be read nowhere else, and git reads its history there.
    pub fn note_read(&self, file: &Path) {
        let copy = self.worktree.top();
        let Some(inside) = file.strip_prefix(self.worktree.source()).ok().filter(|_| !file.starts_with(copy))
        else {
            return;
        };
        let has_part =
            |ending: &str| inside.iter().any(|part| part.as_encoded_bytes().ends_with(ending.as_bytes()));
        // pytest looks for plugins in the metadata of every package on Python's path.
        if has_part(".git") || has_part(".egg-info") {
            return;
        }
        let was_copied =
            || self.starting_files.get_or_init(|| self.worktree.starting_files()).contains(inside);
        // Python reads no source for which it has compiled code.
        if has_part("__pycache__") || copy.join(inside).exists() || was_copied() {
            self.first_read.get_or_init(|| file.to_owned());
        }
    }

    pub fn first_read(&self) -> Option<PathBuf> {
        self.first_read.get().cloned()
    }
}
