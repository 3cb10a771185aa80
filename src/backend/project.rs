//! The folders of the project that a launch works in. With a worktree, there are two of each.

use std::path::{Path, PathBuf};

use super::Launch;
use crate::repository::folders_to_top;

/// The folders whose settings are the project's, from the workspace up. A worktree has no ignored files,
/// so the origin's folders follow its own.
pub fn folders(launch: &Launch) -> Vec<&Path> {
    let home = launch.config.env.absolute("~");
    let is_project_folder = |folder: &&Path| !home.starts_with(folder);
    let mut folders = Vec::new();
    if launch.cwd != launch.origin {
        let levels_in_worktree = folders_to_top(&launch.origin).take_while(is_project_folder).count();
        folders.extend(launch.cwd.ancestors().take(levels_in_worktree));
    }
    folders.extend(launch.origin.ancestors().take_while(is_project_folder));
    folders
}

/// Where a path of the origin lies in the worktree. `None` for any other path, or with no worktree.
pub fn in_worktree(launch: &Launch, path: &Path) -> Option<PathBuf> {
    if launch.cwd == launch.origin {
        return None;
    }
    let mut pairs = launch.cwd.ancestors().zip(folders_to_top(&launch.origin));
    pairs.find_map(|(copy, origin)| Some(copy.join(path.strip_prefix(origin).ok()?)))
}
