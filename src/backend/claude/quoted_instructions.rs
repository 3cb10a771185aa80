//! Which instruction files claude gives to its model, and which we therefore have to quote.

use std::path::PathBuf;

use crate::backend::Launch;
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::unread::Unread;
use crate::instructions;
use crate::repository::folders_to_top;

const USUAL: &str = "CLAUDE.md";
const LOCAL: &str = "CLAUDE.local.md";
const AGENTS: &str = "AGENTS.md";
const HIDDEN: &str = ".claude/CLAUDE.md";
const RULES: &str = ".claude/rules/**/*.md";

/// Whether claude is started with the project's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProjectLoading {
    Loaded,
    /// It then reads the workspace's own files as those of an added folder, less [`LOCAL`] and [`AGENTS`].
    /// It reads none from the folders above.
    LeftOut,
}

impl ProjectLoading {
    /// Leaving out the project's settings keeps its hooks from running, and its keys from going to another vendor.
    pub fn of(is_trusted: bool, has_other_endpoint: bool) -> Self {
        if is_trusted && !has_other_endpoint { Self::Loaded } else { Self::LeftOut }
    }
}

pub fn loaded(launch: &Launch, project: ProjectLoading) -> LoadedInstructions {
    let files: &[&str] = match project {
        ProjectLoading::Loaded => &[USUAL, AGENTS, HIDDEN, RULES, LOCAL],
        ProjectLoading::LeftOut => &[USUAL, HIDDEN, RULES],
    };
    LoadedInstructions::new(files, Folders::Any, Imports::Followed).and_users(users_files(launch))
}

fn users_files(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(
        &launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude"),
        &[USUAL, "rules/**/*.md"],
    )
}

pub fn unread(launch: &Launch, project: ProjectLoading) -> Unread<'_> {
    let is_loaded = project == ProjectLoading::Loaded;
    Unread::new(launch)
        .users(users_files(launch))
        .files(unread_in_project(launch, is_loaded))
        .skills(&[".claude/skills"], is_loaded)
}

fn unread_in_project(launch: &Launch, is_project_loaded: bool) -> Vec<PathBuf> {
    let mut unread = Vec::new();
    let folders: Vec<_> = folders_to_top(&launch.cwd).collect();
    for folder in folders.into_iter().rev() {
        let main = if folder.join(USUAL).is_file() { USUAL } else { AGENTS };
        for pattern in [main, HIDDEN, RULES, LOCAL] {
            let is_loaded =
                is_project_loaded || (folder == launch.cwd && pattern != LOCAL && pattern != AGENTS);
            let files = instructions::find_in(folder, pattern).into_iter();
            unread.extend(files.filter(|file| !is_loaded || instructions::is_garbled(file)));
        }
    }
    unread
}
