//! The deny rules of the user and the project, written so that they hold wherever the agent works.
//!
//! claude drops a project's rules along with its hooks where it is not trusted, and a worktree has no
//! `settings.local.json`. A rule's path can also be relative to the file that holds it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::settings::rules_in;
use crate::backend::Launch;
use crate::backend::path_rules::spellings;

/// `users` are the user's own settings files.
pub fn all(launch: &Launch, users: impl Iterator<Item = PathBuf>) -> BTreeSet<String> {
    let mut rules = BTreeSet::new();
    for file in users {
        let top = file.parent().unwrap_or(&file);
        rules.extend(
            rules_in(&file, "deny").iter().flat_map(|rule| spellings(rule, top, &launch.origin, launch)),
        );
    }
    for folder in launch.project_folders() {
        let files = ["settings.json", "settings.local.json"].map(|name| folder.join(".claude").join(name));
        rules.extend(
            files
                .iter()
                .flat_map(|file| rules_in(file, "deny"))
                .flat_map(|rule| spellings(&rule, folder, folder, launch)),
        );
    }
    rules
}
