//! Where a repository keeps its state, and whether that is as it was.

use std::path::{Path, PathBuf};

use super::git::Git;
use super::repo::Place;
use crate::config::Env;

/// Differs whenever the branch, its commit or what `git status` lists does. Empty outside a repository.
pub fn git_state(env: &Env, root: &Path) -> Vec<u8> {
    let args =
        ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--ignore-submodules=dirty"];
    let status = || Git::new(env, root)?.without_local_filters()?.run(&args);
    // A state that cannot be read equals no other.
    let state = |_| status().unwrap_or_else(|_| fastrand::u128(..).to_le_bytes().into());
    root.ancestors().find_map(Place::at).map(state).unwrap_or_default()
}

/// The folders in which git keeps the repository that `root` is in.
pub fn git_folders(root: &Path) -> Vec<PathBuf> {
    root.ancestors()
        .find_map(Place::at)
        .map(|place| vec![place.git_dir, place.common_dir])
        .unwrap_or_default()
}
