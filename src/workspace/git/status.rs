//! What `git status` says of a workspace.

use std::path::Path;

use bstr::ByteSlice;
use serde::Serialize;

use super::command::{Git, fields};
use crate::config::Env;
use crate::repository::Repository;
use crate::workspace::paths;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct GitStatus {
    /// `None` when HEAD is detached.
    pub branch: Option<String>,
    /// Changed, staged and untracked paths, relative to the workspace. An untracked folder is one entry.
    pub uncommitted: Vec<String>,
}

/// `None` outside a repository, or when git cannot be run.
pub fn status(env: &Env, root: &Path) -> Option<GitStatus> {
    let location = Repository::around(root)?;
    let git = Git::new(env, root).and_then(Git::without_local_filters).ok()?;
    // Looking into a submodule's files would run the filters of its own configuration.
    let args = [
        "status",
        "--porcelain",
        "-z",
        "--branch",
        "--no-ahead-behind",
        "--no-renames",
        "--untracked-files=normal",
        "--ignore-submodules=dirty",
        "--",
        ".",
    ];
    let output = git.run(&args).ok()?;
    // Each line begins with two marks and a blank. The first is "## BRANCH...UPSTREAM".
    let mut lines = fields(&output).filter_map(|line| line.get(3..));
    let title = lines.next()?.to_str_lossy();
    let first_word = title.trim_start_matches("No commits yet on ").split(' ').next()?;
    let branch = first_word.split("...").next()?;
    let prefix = root.strip_prefix(&location.top).ok()?;
    let relative = |line| match paths::from_bytes(line).strip_prefix(prefix).map(paths::shown) {
        Ok(path) if !path.is_empty() => path,
        _ => ".".to_owned(),
    };
    let branch = (branch != "HEAD").then(|| branch.to_owned());
    Some(GitStatus { branch, uncommitted: lines.map(relative).collect() })
}

/// Differs whenever the branch, its commit or what `git status` lists does. Empty outside a repository.
pub fn git_state(env: &Env, root: &Path) -> Vec<u8> {
    let args =
        ["status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--ignore-submodules=dirty"];
    let status = || Git::new(env, root)?.without_local_filters()?.run(&args);
    if Repository::around(root).is_none() {
        return Vec::new();
    }
    // A state that cannot be read equals no other.
    status().unwrap_or_else(|_| fastrand::u128(..).to_le_bytes().into())
}
