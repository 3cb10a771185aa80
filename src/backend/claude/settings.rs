//! What Claude Code's own files say. We only ever read them.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::backend::survey::{read, read_json};
use crate::backend::{Launch, Standby, Survey, items_at};

pub struct Settings {
    pub is_trusted: bool,
    /// The file that `AGENTS_SETTINGS_PATH` names.
    pub named: Option<PathBuf>,
    /// The user's `.claude` folder, and the project's if it is trusted.
    folders: Vec<PathBuf>,
    /// What matters of `.claude.json`, a file that claude rewrites all the time.
    state: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    projects: BTreeMap<PathBuf, Project>,
    mcp_servers: Option<Box<RawValue>>,
    oauth_account: Account,
    primary_api_key: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Project {
    has_trust_dialog_accepted: bool,
    mcp_servers: BTreeMap<String, Value>,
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
        let mut folders = vec![launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude")];
        folders.extend(is_trusted.then(|| launch.cwd.join(".claude")));
        Self {
            is_trusted,
            named: launch
                .settings_path()
                .map(|path| if path.is_dir() { path.join("settings.json") } else { path.into() }),
            folders,
            state: format!("{:?}", (is_trusted, servers.collect::<Vec<_>>(), &state.mcp_servers, account)),
        }
    }

    pub fn survey(&self, launch: &Launch) -> Survey {
        let mut survey = Survey::new(Standby::WhileGitIsUnchanged);
        survey.value(&self.state);
        let managed = MANAGED.iter().map(|folder| PathBuf::from(folder).join("managed-settings.json"));
        self.files().chain(managed).for_each(|file| survey.settings(&file));
        let (user, home) = (&self.folders[0], launch.env().absolute("~"));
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
        for folder in [&self.folders[0], &launch.cwd.join(".claude")] {
            for part in ["skills", "agents", "commands", "output-styles", "plugins/cache"] {
                survey.folder(&folder.join(part));
            }
        }
        survey.file(&self.folders[0].join("plugins/installed_plugins.json"));
        survey.value(self.folders[0].join(".credentials.json").exists());
        survey
    }

    pub fn has_credentials(&self) -> bool {
        self.files().map(|file| read_json(&file)).any(|settings| {
            let mut variables = settings["env"].as_object().into_iter().flat_map(|env| env.keys());
            settings.get("apiKeyHelper").is_some()
                || variables
                    .any(|name| name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_CODE_USE_"))
        })
    }

    /// The user's own deny rules.
    pub fn denied(&self) -> Vec<Value> {
        self.rules("/permissions/deny")
    }

    /// What the user's `Bash(npm test:*)` rules allow. One with no wildcard covers one exact command.
    pub fn allowed_commands(&self) -> Vec<String> {
        let command =
            |rule: &Value| Some(rule.as_str()?.strip_prefix("Bash(")?.strip_suffix(')')?.to_owned());
        self.rules("/permissions/allow").iter().filter_map(command).collect()
    }

    fn rules(&self, pointer: &str) -> Vec<Value> {
        self.files().flat_map(|file| items_at(&read_json(&file), pointer).to_vec()).collect()
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let names = ["settings.json", "settings.local.json"];
        self.folders
            .iter()
            .flat_map(move |folder| names.map(|name| folder.join(name)))
            .chain(self.named.clone())
    }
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
