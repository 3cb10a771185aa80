//! What qwen's files say, and the settings that we lay over them.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::command_rules::{self, commands_in};
use crate::backend::fingerprint::{merge, read_json};
use crate::backend::path_rules::absolute_forms;
use crate::backend::{Launch, project, trusted_folders};
use crate::domain::ToolKind;
use crate::policy::FilePattern;
use crate::repository::folders_to_top;

/// Names the settings that outrank the user's and the project's.
pub const SYSTEM_FILE: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
const USUAL_SYSTEM_FILE: &str = if cfg!(windows) {
    r"C:\ProgramData\qwen-code\settings.json"
} else if cfg!(target_os = "macos") {
    "/Library/Application Support/QwenCode/settings.json"
} else {
    "/etc/qwen-code/settings.json"
};

const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["read_file", "zoom_image"]),
    (ToolKind::Search, &["grep_search", "glob", "list_directory"]),
    (ToolKind::Edit, &["edit", "write_file", "notebook_edit"]),
    (ToolKind::Shell, &["run_shell_command", "task_stop"]),
    (ToolKind::Web, &["web_fetch", "web_search"]),
    (ToolKind::Mcp, &["read_mcp_resource"]),
];
/// The tools whose deny rules also hold for a search.
const READING: [&str; 5] = ["Read", "ReadFile", "read_file", "Grep", "grep_search"];
/// These wait for a person, outlast the turn, or work where our rules do not reach.
const NEVER_OFFERED: [&str; 17] = [
    "agent",
    "list_agents",
    "send_message",
    "ask_user_question",
    "enter_plan_mode",
    "exit_plan_mode",
    "get_goal",
    "update_goal",
    "cron_create",
    "cron_delete",
    "cron_list",
    "loop_wakeup",
    "monitor",
    "enter_worktree",
    "exit_worktree",
    "record_artifact",
    "report_findings",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
}

pub fn home(launch: &Launch) -> PathBuf {
    launch.settings_folder("QWEN_HOME", ".qwen")
}

/// They take the place of the administrator's, and so begin with those.
pub fn ours(launch: &Launch) -> Value {
    // Without this, qwen would add it to the file.
    let mut settings = json!({"$version": 4});
    merge(&mut settings, read_json(&launch.env().path(SYSTEM_FILE).unwrap_or(USUAL_SYSTEM_FILE.into())));
    let disabled = [&NEVER_OFFERED[..], &launch.withheld_tools(TOOLS)].concat();
    let ours = json!({
        "permissions": {"ask": ["Bash", "Edit", "Read", "WebFetch"], "deny": projects_other_denials(launch)},
        "tools": {"disabled": disabled, "toolSearch": {"enabled": false}, "shell": {"enableInteractiveShell": false}},
        // Each of these costs model requests after the answer.
        "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false, "enableAutoSkill": false},
        "ui": {"enableFollowupSuggestions": false},
        "general": {"enableAutoUpdate": false},
    });
    merge(&mut settings, ours);
    // Left to itself, it runs any project's hooks and MCP servers. Where it does not trust, it runs none of the user's.
    if has_projects_settings(launch) {
        merge(&mut settings, json!({"security": {"folderTrust": {"enabled": true}}}));
    }
    settings
}

fn has_projects_settings(launch: &Launch) -> bool {
    let has_any =
        |folder: &Path| [".qwen", ".mcp.json", ".env"].iter().any(|name| folder.join(name).exists());
    folders_to_top(&launch.cwd).chain(project::folders(launch)).any(has_any)
}

pub fn is_trusted(launch: &Launch) -> bool {
    let users = read_json(&home(launch).join("settings.json"));
    if users["security"]["folderTrust"]["enabled"] != true && !has_projects_settings(launch) {
        return true;
    }
    let file = launch
        .env()
        .path("QWEN_CODE_TRUSTED_FOLDERS_PATH")
        .unwrap_or(home(launch).join("trustedFolders.json"));
    trusted_folders::covers(&file, &launch.cwd)
}

pub fn wants_own_sandbox(launch: &Launch) -> bool {
    let in_settings = &read_json(&home(launch).join("settings.json"))["tools"]["sandbox"];
    let by_variable = launch.env().text("QWEN_SANDBOX").map(|switch| !["0", "false"].contains(&switch));
    by_variable.unwrap_or(*in_settings == true || in_settings.is_string())
}

pub fn has_users_mcp_servers(launch: &Launch) -> bool {
    read_json(&home(launch).join("settings.json"))["mcpServers"]
        .as_object()
        .is_some_and(|servers| !servers.is_empty())
}

pub fn allowed_commands(launch: &Launch) -> Vec<String> {
    let mut folders = vec![home(launch)];
    folders.extend(is_trusted(launch).then(|| launch.cwd.join(".qwen")));
    folders.iter().flat_map(|folder| commands_in(&permissions(folder).allow)).collect()
}

/// qwen reads only the settings of the very folder that it runs in, and only if it trusts that.
pub fn denied_commands(launch: &Launch) -> Vec<String> {
    let folders = project::folders(launch).into_iter();
    folders.flat_map(|folder| commands_in(&permissions(&folder.join(".qwen")).deny)).collect()
}

/// The project's deny rules that name no command, written so that they hold wherever the agent works.
fn projects_other_denials(launch: &Launch) -> Vec<String> {
    let mut denials = Vec::new();
    for folder in project::folders(launch) {
        let mut rules = permissions(&folder.join(".qwen")).deny;
        rules.retain(|rule| commands_in(std::slice::from_ref(rule)).is_empty());
        denials.extend(rules.iter().flat_map(|rule| absolute_forms(rule, folder, folder, launch)));
    }
    denials
}

/// The files that the user's and the project's rules keep it from reading.
pub fn unreadable_files(launch: &Launch) -> Vec<FilePattern> {
    let users = permissions(&home(launch)).deny;
    let users = users.iter().flat_map(|rule| absolute_forms(rule, &launch.origin, &launch.origin, launch));
    let files = |rule: String| {
        let (_, glob) = command_rules::split(&rule).filter(|(tool, _)| READING.contains(tool))?;
        Some(match glob.strip_prefix("//") {
            Some(absolute) => FilePattern::new(Path::new("/"), absolute),
            None if glob.contains('/') => return None,
            None => FilePattern::new(Path::new("/"), &format!("**/{glob}")),
        })
    };
    users.chain(projects_other_denials(launch)).filter_map(files).collect()
}

fn permissions(folder: &Path) -> Permissions {
    Permissions::deserialize(&read_json(&folder.join("settings.json"))["permissions"]).unwrap_or_default()
}
