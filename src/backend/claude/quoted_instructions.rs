//! The instruction files that claude will not give to its model, and that we therefore quote.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use crate::backend::Launch;
use crate::instructions;
use crate::repository::folders_to_top;

const USUAL: &str = "CLAUDE.md";
const LOCAL: &str = "CLAUDE.local.md";
const AGENTS: &str = "AGENTS.md";

/// Whether claude is started with the project's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProjectLoading {
    Loaded,
    /// It then reads the workspace's own files as those of an added folder, less [`LOCAL`] and [`AGENTS`].
    /// It reads none from the folders above.
    LeftOut,
}

pub fn files(launch: &Launch, project: ProjectLoading) -> Vec<PathBuf> {
    let users = launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude").join(USUAL);
    let mut unread: Vec<_> = [users].into_iter().filter(|file| instructions::is_utf16(file)).collect();
    let folders: Vec<_> = folders_to_top(&launch.cwd).collect();
    for folder in folders.into_iter().rev() {
        for name in names_in(folder) {
            let is_loaded = project == ProjectLoading::Loaded
                || (folder == launch.cwd && name != LOCAL && name != AGENTS);
            let file = folder.join(&name);
            // Only the loader knows whether a link may be followed.
            if (!is_loaded || instructions::is_utf16(&file))
                && instructions::find(folder, &name).contains(&file)
            {
                unread.push(file);
            }
        }
    }
    unread
}

/// The instruction files that belong to this folder, as paths from it.
fn names_in(folder: &Path) -> Vec<String> {
    const MAX_RULES: usize = 200;
    let main = if folder.join(USUAL).is_file() { USUAL } else { AGENTS };
    let mut names = vec![main.to_owned(), format!(".claude/{USUAL}")];
    let rules = folder.join(".claude/rules");
    if rules.is_dir() {
        let walk = WalkBuilder::new(rules).standard_filters(false).sort_by_file_name(Ord::cmp).build();
        let found = walk
            .flatten()
            .filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned()));
        names.extend(found.filter(|name| name.ends_with(".md")).take(MAX_RULES));
    }
    names.push(LOCAL.to_owned());
    names.retain(|name| folder.join(name).is_file());
    names
}
