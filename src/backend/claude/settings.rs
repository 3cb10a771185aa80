//! What Claude Code's own files say. We only ever read them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::endpoint;
use super::rules::{self, SETTINGS_FILES};
use crate::backend::command_rules::commands_in;
use crate::backend::fingerprint::{read, read_json};
use crate::backend::reading::or_default;
use crate::backend::{Launch, Standby, StartupFingerprint, project};
use crate::repository::Repository;

pub struct ClaudeSettings {
    pub is_trusted: bool,
    /// The file that `AGENTS_SETTINGS_PATH` names.
    pub named: Option<PathBuf>,
    pub denied: BTreeSet<String>,
    /// The MCP servers that `.claude.json` defines for the user and this project, and those that it turns off.
    servers: Map<String, Value>,
    disabled_servers: Vec<String>,
    /// The user's `.claude` folder.
    users_folder: PathBuf,
    /// The settings files that claude would read, with the project's if it is trusted. A later one outranks the others.
    files: Vec<PathBuf>,
    /// The variables that `.claude.json` sets.
    variables: Map<String, Value>,
    /// What matters of `.claude.json`, a file that claude rewrites all the time.
    state_summary: String,
}

/// The content of `.claude.json`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaudeState {
    projects: BTreeMap<PathBuf, ProjectState>,
    mcp_servers: Map<String, Value>,
    #[serde(deserialize_with = "or_default")]
    env: Map<String, Value>,
    oauth_account: OauthAccount,
    primary_api_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProjectState {
    has_trust_dialog_accepted: bool,
    mcp_servers: Map<String, Value>,
    enabled_mcpjson_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    disabled_mcp_servers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OauthAccount {
    account_uuid: String,
    organization_uuid: String,
}

const MANAGED: &[&str] =
    &["/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode"];

impl ClaudeState {
    fn read(launch: &Launch) -> Self {
        let file = launch.settings_folder("CLAUDE_CONFIG_DIR", "").join(".claude.json");
        read(&file).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The entries for this folder and for those above it.
    fn projects_around(&self, folder: &Path) -> Vec<&ProjectState> {
        folder.ancestors().filter_map(|folder| self.projects.get(folder)).collect()
    }

    /// A text that changes when a running claude would be out of date.
    fn summary(&self, projects: &[&ProjectState], is_trusted: bool) -> String {
        let mut projects_servers = Vec::new();
        for project in projects {
            let lists = [
                &project.enabled_mcpjson_servers,
                &project.disabled_mcpjson_servers,
                &project.disabled_mcp_servers,
            ];
            for (list, names) in lists.into_iter().enumerate() {
                projects_servers.extend(names.iter().map(|name| format!("{list}{name}")));
            }
            projects_servers.extend(project.mcp_servers.iter().map(|server| format!("{server:?}")));
        }
        let OauthAccount { account_uuid, organization_uuid } = &self.oauth_account;
        let account = (account_uuid, organization_uuid, &self.primary_api_key);
        format!("{:?}", (is_trusted, projects_servers, &self.mcp_servers, &self.env, account))
    }
}

impl ClaudeSettings {
    pub fn of(launch: &Launch) -> Self {
        let state = ClaudeState::read(launch);
        let projects = state.projects_around(&launch.origin);
        let is_trusted = projects.iter().any(|project| project.has_trust_dialog_accepted);

        let mut servers = state.mcp_servers.clone();
        let mut disabled_servers = Vec::new();
        for project in &projects {
            servers.extend(project.mcp_servers.clone());
            disabled_servers.extend_from_slice(&project.disabled_mcp_servers);
            disabled_servers.extend_from_slice(&project.disabled_mcpjson_servers);
        }

        let users_folder = launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude");
        let users_files = SETTINGS_FILES.map(|name| users_folder.join(name));
        let named = named_file(launch);
        let mut files = users_files.to_vec();
        if is_trusted {
            files.extend(projects_files(&launch.cwd));
        }
        files.extend(named.clone());

        Self {
            is_trusted,
            denied: rules::denied(launch, users_files.into_iter().chain(named.clone())),
            named,
            servers,
            disabled_servers,
            users_folder,
            files,
            variables: state.env.clone(),
            state_summary: state.summary(&projects, is_trusted),
        }
    }

    pub fn fingerprint(&self, launch: &Launch) -> StartupFingerprint {
        let mut fingerprint = StartupFingerprint::new(Standby::WhileGitIsUnchanged);
        fingerprint.value((&self.state_summary, &self.denied));
        for file in &self.files {
            fingerprint.settings(file);
        }
        for folder in MANAGED {
            fingerprint.settings(&Path::new(folder).join("managed-settings.json"));
        }
        for folder in launch.cwd.ancestors() {
            fingerprint.file(&folder.join(".mcp.json"));
            let project = folder.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            fingerprint.file(&self.users_folder.join("projects").join(project).join("memory/MEMORY.md"));
        }
        self.survey_instructions(launch, &mut fingerprint);
        // `--add-dir` brings in an untrusted project's skills too.
        for folder in [&self.users_folder, &launch.cwd.join(".claude")] {
            for part in ["skills", "agents", "commands", "output-styles", "plugins/cache"] {
                fingerprint.folder(&folder.join(part));
            }
        }
        fingerprint.file(&self.users_folder.join("plugins/installed_plugins.json"));
        fingerprint.value(self.users_folder.join(".credentials.json").exists());
        fingerprint
    }

    fn survey_instructions(&self, launch: &Launch, fingerprint: &mut StartupFingerprint) {
        let mut folders: Vec<PathBuf> = MANAGED.iter().map(PathBuf::from).collect();
        folders.push(self.users_folder.clone());
        for folder in launch.cwd.ancestors() {
            folders.extend([folder.to_owned(), folder.join(".claude")]);
        }
        let mut files = Vec::new();
        for folder in folders {
            files.extend(["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"].map(|name| folder.join(name)));
            if folder.ends_with(".claude") || folder == self.users_folder {
                fingerprint.folder(&folder.join("rules"));
            }
        }
        survey_with_imports(files, &launch.env().absolute("~"), fingerprint);
    }

    pub fn users_folder(&self) -> &Path {
        &self.users_folder
    }

    /// The parts of the settings files that cannot name a key or an endpoint, as one object.
    pub fn without_credentials(&self) -> Value {
        let mut carried = json!({"permissions": {}});
        for list in ["allow", "ask"] {
            carried["permissions"][list] = self.rules(list).into();
        }
        let in_state = json!({"env": self.variables});
        for settings in [in_state].into_iter().chain(self.files.iter().map(|file| read_json(file))) {
            let entries = |key: &str| settings[key].as_object().into_iter().flatten();
            for (name, value) in entries("env") {
                if !endpoint::is_routing(name) && value.is_string() {
                    carried["env"][name] = value.clone();
                }
            }
            for (name, is_on) in entries("enabledPlugins") {
                carried["enabledPlugins"][name] = is_on.clone();
            }
            for (event, hooks) in entries("hooks") {
                let lists = [&carried["hooks"][event], hooks];
                carried["hooks"][event] =
                    lists.into_iter().filter_map(Value::as_array).flatten().cloned().collect();
            }
        }
        carried
    }

    /// The MCP servers that claude would start with the user's own configuration.
    pub fn mcp_servers(&self, launch: &Launch) -> Map<String, Value> {
        let files = project::folders(launch).into_iter().rev().filter(|_| self.is_trusted);
        let projects = files
            .filter_map(|folder| read_json(&folder.join(".mcp.json"))["mcpServers"].as_object().cloned());
        let servers = projects.flatten().chain(self.servers.clone());
        servers.filter(|(name, _)| !self.disabled_servers.contains(name)).collect()
    }

    /// What the user's `Bash(npm test:*)` rules allow. One with no wildcard covers one exact command.
    pub fn allowed_commands(&self) -> Vec<String> {
        commands_in(&self.rules("allow"))
    }

    fn rules(&self, list: &str) -> Vec<String> {
        self.files.iter().flat_map(|file| rules::in_file(file, list)).collect()
    }
}

/// `AGENTS_SETTINGS_PATH` may name the file or its folder.
fn named_file(launch: &Launch) -> Option<PathBuf> {
    let path = launch.backend.settings_path.as_ref()?;
    Some(if path.is_dir() { path.join("settings.json") } else { path.clone() })
}

/// Started in a subfolder, claude also reads the local settings at the top of the repository.
fn projects_files(cwd: &Path) -> Vec<PathBuf> {
    let top = Repository::around(cwd).map(|repository| repository.top).filter(|top| top != cwd);
    let at_top = top.map(|top| top.join(".claude/settings.local.json"));
    SETTINGS_FILES.iter().map(|name| cwd.join(".claude").join(name)).chain(at_top).collect()
}

/// Fingerprints instruction files, and any file that an `@path` in them may bring in.
fn survey_with_imports(mut files: Vec<PathBuf>, home: &Path, fingerprint: &mut StartupFingerprint) {
    const MAX_FILES: usize = 1000;
    let mut seen = HashSet::new();
    while let Some(file) = files.pop() {
        let Some(file) = dunce::canonicalize(file).ok().filter(|real| seen.insert(real.clone())) else {
            continue;
        };
        if seen.len() > MAX_FILES {
            fingerprint.standby = Standby::Never;
            return;
        }
        let text = read(&file).unwrap_or_default();
        let named = text.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next());
        for path in named {
            files.push(match path.strip_prefix("~/") {
                Some(rest) => home.join(rest),
                None => file.with_file_name(path),
            });
        }
        fingerprint.value((file, text));
    }
}
