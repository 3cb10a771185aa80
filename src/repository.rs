//! Finding the git repository that a folder is in, without running git.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

/// Where a repository's parts are.
#[derive(Debug, Clone)]
pub struct Repository {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest one whose top is `folder` or lies above it.
    pub fn around(folder: &Path) -> Option<Self> {
        folder.ancestors().find_map(Self::at)
    }

    /// The one whose top folder is `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let follow = |folder: &Path, file: &str, prefix: &str| {
            let line = read_line(&folder.join(file))?;
            dunce::canonicalize(folder.join(line.strip_prefix(prefix.as_bytes())?.to_path_lossy())).ok()
        };
        let git_dir = follow(top, ".git", "gitdir: ").unwrap_or_else(|| top.join(".git"));
        let common_dir = follow(&git_dir, "commondir", "").unwrap_or_else(|| git_dir.clone());
        git_dir.join("HEAD").is_file().then(|| Self { top: top.to_owned(), git_dir, common_dir })
    }
}

/// `folder` and those above it, up to the top of its repository. Outside one, `folder` alone.
pub fn folders_to_top(folder: &Path) -> impl Iterator<Item = &Path> {
    let top = Repository::around(folder).map_or_else(|| folder.to_owned(), |repository| repository.top);
    folder.ancestors().take_while(move |above| above.starts_with(&top))
}

/// One of git's one-line files, such as `HEAD`.
pub fn read_line(file: &Path) -> Option<Vec<u8>> {
    // Opening a named pipe would wait for ever.
    if !file.is_file() {
        return None;
    }
    Some(fs::read(file).ok()?.trim_ascii_end().to_vec())
}
