//! What Claude Code's own files say. We only ever read them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::endpoint;
use super::rules::{self, SETTINGS_FILES};
use crate::backend::command_rules::commands_in;
use crate::backend::reading::or_default;
use crate::backend::survey::{read, read_json};
use crate::backend::{Launch, Standby, Survey, project};
use crate::repository::Repository;

pub struct Settings {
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
    state: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    projects: BTreeMap<PathBuf, Project>,
    mcp_servers: Map<String, Value>,
    #[serde(deserialize_with = "or_default")]
    env: Map<String, Value>,
    oauth_account: Account,
    primary_api_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Project {
    has_trust_dialog_accepted: bool,
    mcp_servers: Map<String, Value>,
    enabled_mcpjson_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    disabled_mcp_servers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Account {
    account_uuid: String,
    organization_uuid: String,
}

const MANAGED: &[&str] =
    &["/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode"];

impl Settings {
    pub fn of(launch: &Launch) -> Self {
        let file = launch.settings_folder("CLAUDE_CONFIG_DIR", "").join(".claude.json");
        let state: State = read(&file).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let projects = || launch.origin.ancestors().filter_map(|folder| state.projects.get(folder));
        let is_trusted = projects().any(|project| project.has_trust_dialog_accepted);
        let servers = projects().flat_map(|project| {
            let lists = [
                &project.enabled_mcpjson_servers,
                &project.disabled_mcpjson_servers,
                &project.disabled_mcp_servers,
            ];
            let chosen = lists
                .into_iter()
                .enumerate()
                .flat_map(|(list, names)| names.iter().map(move |name| format!("{list}{name}")));
            chosen.chain(project.mcp_servers.iter().map(|server| format!("{server:?}")))
        });
        let account = (
            &state.oauth_account.account_uuid,
            &state.oauth_account.organization_uuid,
            &state.primary_api_key,
        );
        let users_folder = launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude");
        let named = launch
            .backend
            .settings_path
            .as_deref()
            .map(|path| if path.is_dir() { path.join("settings.json") } else { path.into() });
        let users_files = SETTINGS_FILES.map(|name| users_folder.join(name));
        let projects_files = if is_trusted { projects_files(&launch.cwd) } else { Vec::new() };
        let disabled =
            projects().flat_map(|it| it.disabled_mcp_servers.iter().chain(&it.disabled_mcpjson_servers));
        let defined = state.mcp_servers.iter().chain(projects().flat_map(|project| &project.mcp_servers));
        Self {
            is_trusted,
            denied: rules::denied(launch, users_files.iter().cloned().chain(named.clone())),
            servers: defined.map(|(name, server)| (name.clone(), server.clone())).collect(),
            disabled_servers: disabled.cloned().collect(),
            files: users_files.into_iter().chain(projects_files).chain(named.clone()).collect(),
            named,
            users_folder,
            variables: state.env.clone(),
            state: format!(
                "{:?}",
                (is_trusted, servers.collect::<Vec<_>>(), &state.mcp_servers, &state.env, account)
            ),
        }
    }

    pub fn survey(&self, launch: &Launch) -> Survey {
        let mut survey = Survey::new(Standby::WhileGitIsUnchanged);
        survey.value((&self.state, &self.denied));
        let managed = MANAGED.iter().map(|folder| PathBuf::from(folder).join("managed-settings.json"));
        self.files.iter().cloned().chain(managed).for_each(|file| survey.settings(&file));
        let (user, home) = (&self.users_folder, launch.env().absolute("~"));
        let mut places: Vec<PathBuf> = MANAGED.iter().map(PathBuf::from).chain([user.clone()]).collect();
        for folder in launch.cwd.ancestors() {
            survey.file(&folder.join(".mcp.json"));
            let project = folder.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            survey.file(&user.join("projects").join(project).join("memory/MEMORY.md"));
            places.extend([folder.to_owned(), folder.join(".claude")]);
        }
        let mut files = Vec::new();
        for place in places {
            files.extend(["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"].map(|name| place.join(name)));
            if place.ends_with(".claude") || place == *user {
                survey.folder(&place.join("rules"));
            }
        }
        with_imports(files, &home, &mut survey);
        // `--add-dir` brings in an untrusted project's skills too.
        for folder in [&self.users_folder, &launch.cwd.join(".claude")] {
            for part in ["skills", "agents", "commands", "output-styles", "plugins/cache"] {
                survey.folder(&folder.join(part));
            }
        }
        survey.file(&self.users_folder.join("plugins/installed_plugins.json"));
        survey.value(self.users_folder.join(".credentials.json").exists());
        survey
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
            for (name, value) in
                entries("env").filter(|(name, it)| !endpoint::is_routing(name) && it.is_string())
            {
                carried["env"][name] = value.clone();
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

/// Started in a subfolder, claude also reads the local settings at the top of the repository.
fn projects_files(cwd: &Path) -> Vec<PathBuf> {
    let top = Repository::around(cwd).map(|repository| repository.top).filter(|top| top != cwd);
    let at_top = top.map(|top| top.join(".claude/settings.local.json"));
    SETTINGS_FILES.iter().map(|name| cwd.join(".claude").join(name)).chain(at_top).collect()
}

/// Surveys instruction files, and any file that an `@path` in them may bring in.
fn with_imports(mut files: Vec<PathBuf>, home: &Path, survey: &mut Survey) {
    const MAX_FILES: usize = 1000;
    let mut seen = HashSet::new();
    while let Some(file) = files.pop() {
        let Some(file) = dunce::canonicalize(file).ok().filter(|real| seen.insert(real.clone())) else {
            continue;
        };
        if seen.len() > MAX_FILES {
            survey.standby = Standby::Never;
            return;
        }
        let text = read(&file).unwrap_or_default();
        let named = text.split_whitespace().filter_map(|word| word.strip_prefix('@')?.split('#').next());
        files.extend(
            named.map(|path| {
                path.strip_prefix("~/").map_or(file.with_file_name(path), |rest| home.join(rest))
            }),
        );
        survey.value((file, text));
    }
}
