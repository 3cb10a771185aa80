//! What grok's files say of trust, and of commands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::backend::Launch;
use crate::backend::command_rules::commands_in;
use crate::backend::survey::read;
use crate::repository::folders_to_top;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    permission: Permissions,
    folder_trust: FolderTrust,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    action: String,
    tool: Option<String>,
    pattern: Option<String>,
}

#[derive(Default, Deserialize)]
struct FolderTrust {
    enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
struct TrustedFolders {
    folders: BTreeMap<PathBuf, Trust>,
}

#[derive(Deserialize)]
struct Trust {
    trusted: bool,
}

pub fn home(launch: &Launch) -> PathBuf {
    launch.settings_folder("GROK_HOME", ".grok")
}

/// Trust covers a repository's subfolders, and neither a repository inside it nor our worktree of it.
pub fn is_trusted(launch: &Launch) -> bool {
    let home = home(launch);
    let is_off = launch.env().text("GROK_FOLDER_TRUST") == Some("0")
        || parse::<Config>(&home.join("config.toml")).folder_trust.enabled == Some(false);
    let TrustedFolders { folders } = parse(&home.join("trusted_folders.toml"));
    is_off || folders_to_top(&launch.cwd).find_map(|folder| folders.get(folder)).is_some_and(|it| it.trusted)
}

pub fn allowed_commands(launch: &Launch) -> Vec<String> {
    let Permissions { allow, rules, .. } = parse::<Config>(&home(launch).join("config.toml")).permission;
    commands(&allow, rules, "allow")
}

/// grok reads no rule of a project that it does not trust.
pub fn denied_commands(launch: &Launch) -> Vec<String> {
    let denied = |folder: &Path| {
        let Permissions { deny, rules, .. } = parse::<Config>(&folder.join(".grok/config.toml")).permission;
        commands(&deny, rules, "deny")
    };
    launch.project_folders().into_iter().flat_map(denied).collect()
}

fn commands(short_rules: &[String], rules: Vec<Rule>, action: &str) -> Vec<String> {
    let long_rules =
        rules.into_iter().filter(|rule| rule.action == action && rule.tool.as_deref() == Some("bash"));
    commands_in(short_rules).into_iter().chain(long_rules.filter_map(|rule| rule.pattern)).collect()
}

fn parse<T: DeserializeOwned + Default>(file: &Path) -> T {
    read(file).and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
}
