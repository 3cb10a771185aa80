//! Telling whether a repository is as it was.

use std::path::Path;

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
