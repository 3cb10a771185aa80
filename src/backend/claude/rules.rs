//! The permission rules in claude's settings files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::backend::fingerprint::read_json;
use crate::backend::{Launch, path_rules, project};

/// The names of the settings files in a `.claude` folder. The later outranks the earlier.
pub const SETTINGS_FILES: [&str; 2] = ["settings.json", "settings.local.json"];

/// The deny rules of the user and the project, written so that they hold wherever the agent works.
///
/// claude drops a project's rules along with its hooks where it is not trusted, and a worktree has no
/// `settings.local.json`. A rule's path can also be relative to the file that holds it.
pub fn denied(launch: &Launch, users_files: impl Iterator<Item = PathBuf>) -> BTreeSet<String> {
    let mut rules = BTreeSet::new();
    for file in users_files {
        let top = file.parent().unwrap_or(&file);
        for rule in in_file(&file, "deny") {
            rules.extend(path_rules::absolute_forms(&rule, top, &launch.origin, launch));
        }
    }
    for folder in project::folders(launch) {
        for name in SETTINGS_FILES {
            for rule in in_file(&folder.join(".claude").join(name), "deny") {
                rules.extend(path_rules::absolute_forms(&rule, folder, folder, launch));
            }
        }
    }
    rules
}

/// One list of rules in a settings file. Only texts, since claude drops all of our settings if one value has the wrong type.
pub fn in_file(file: &Path, list: &str) -> Vec<String> {
    let settings = read_json(file);
    let rules = settings["permissions"][list].as_array().into_iter().flatten();
    rules.filter_map(Value::as_str).map(str::to_owned).collect()
}
