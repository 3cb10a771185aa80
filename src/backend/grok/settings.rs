//! What grok's files say of trust, and their rules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::backend::command_rules::{self, commands_in};
use crate::backend::fingerprint::{read, read_json};
use crate::backend::{Launch, project};
use crate::repository::folders_to_top;

/// The variable that holds settings to lay over the files.
pub const OVERLAY: &str = "GROK_CONFIG";

#[derive(Default, Deserialize)]
#[serde(default)]
struct GrokConfig {
    permission: Permissions,
    folder_trust: FolderTrust,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
    rules: Vec<PermissionRule>,
}

#[derive(Clone, Deserialize)]
pub struct PermissionRule {
    pub action: String,
    pub tool: Option<String>,
    pub pattern: Option<String>,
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
        || parse::<GrokConfig>(&home.join("config.toml")).folder_trust.enabled == Some(false);
    let TrustedFolders { folders } = parse(&home.join("trusted_folders.toml"));
    is_off || folders_to_top(&launch.cwd).find_map(|folder| folders.get(folder)).is_some_and(|it| it.trusted)
}

/// Whether the user or an administrator may have said which variables its commands get.
pub fn may_limit_variables(launch: &Launch) -> bool {
    let has_policy =
        |file: PathBuf| read(&file).is_some_and(|text| text.contains("shell_environment_policy"));
    let has_any = |folder: &Path| {
        ["config.toml", "managed_config.toml"].into_iter().any(|name| has_policy(folder.join(name)))
    };
    let has_overlay = [OVERLAY, "GROK_CONFIG_PATH"].iter().any(|name| launch.env().text(name).is_some());
    has_overlay || has_any(&home(launch)) || has_any(Path::new("/etc/grok"))
}

pub fn allowed_commands(launch: &Launch) -> Vec<String> {
    let Permissions { allow, rules, .. } = parse::<GrokConfig>(&home(launch).join("config.toml")).permission;
    let is_wanted = |rule: &PermissionRule| rule.action == "allow" && rule.tool.as_deref() == Some("bash");
    let mut commands = commands_in(&allow);
    commands.extend(rules.into_iter().filter(is_wanted).filter_map(|rule| rule.pattern));
    commands
}

/// grok reads no rule of a project that it does not trust.
pub fn denied_commands(launch: &Launch) -> Vec<String> {
    let rules = project::folders(launch).into_iter().flat_map(deny_rules);
    let for_commands =
        rules.filter(|rule| rule.tool.as_ref().is_some_and(|tool| tool.eq_ignore_ascii_case("bash")));
    for_commands.filter_map(|rule| rule.pattern).collect()
}

/// Those of a project's folder, in grok's own file and in claude's, which it reads too.
pub fn deny_rules(folder: &Path) -> Vec<PermissionRule> {
    let Permissions { mut deny, mut rules, .. } =
        parse::<GrokConfig>(&folder.join(".grok/config.toml")).permission;
    for file in [".claude/settings.json", ".claude/settings.local.json"] {
        let settings = read_json(&folder.join(file));
        let listed = settings["permissions"]["deny"].as_array().into_iter().flatten();
        deny.extend(listed.filter_map(|rule| rule.as_str().map(str::to_owned)));
    }
    rules.retain(|rule| rule.action == "deny");
    for rule in &deny {
        let (tool, pattern) = match command_rules::split(rule) {
            Some((tool, pattern)) => (tool, Some(pattern.to_owned())),
            None => (rule.as_str(), None),
        };
        rules.push(PermissionRule { action: "deny".to_owned(), tool: Some(tool.to_owned()), pattern });
    }
    rules
}

fn parse<T: DeserializeOwned + Default>(file: &Path) -> T {
    read(file).and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
}
