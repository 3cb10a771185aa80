//! What copilot's files say, and the rules that we give it.

use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use serde_json::{Map, json};

use crate::backend::fingerprint::read_json;
use crate::backend::{Launch, cache};
use crate::domain::Failure;
use crate::files;
use crate::repository::folders_to_top;

/// The one pattern among the secrets that has exceptions, such as `.env.example`. A deny rule can have none.
const ANY_DOTENV: &str = ".env.*";
const DOTENV_DEPTH: usize = 5;

pub fn home(launch: &Launch) -> PathBuf {
    launch.settings_folder("COPILOT_HOME", ".copilot")
}

/// Over ACP, copilot runs a project's hooks whether it trusts the folder or not.
pub fn check_trust(launch: &Launch) -> Result<(), Failure> {
    let Some(file) = folders_to_top(&launch.cwd).find_map(hooks_in) else { return Ok(()) };
    if is_trusted(launch) {
        return Ok(());
    }
    let origin = launch.origin.display();
    Err(Failure::invalid(
        format!("copilot would run what {} names, and you have not trusted this folder.", file.display()),
        format!("To trust it, run `copilot` in {origin} once and accept; or use another `backend`."),
    ))
}

fn is_trusted(launch: &Launch) -> bool {
    ["config.json", "settings.json"].into_iter().any(|name| {
        let listed = read_json(&home(launch).join(name))["trustedFolders"].take();
        let folders: Vec<PathBuf> = serde_json::from_value(listed).unwrap_or_default();
        folders.iter().any(|folder| launch.origin.starts_with(folder))
    })
}

fn hooks_in(folder: &Path) -> Option<PathBuf> {
    let github = folder.join(".github");
    let mut folders = ["hooks", "extensions"].into_iter().map(|name| github.join(name));
    let mut settings =
        ["copilot/settings.json", "copilot/settings.local.json"].into_iter().map(|name| github.join(name));
    let has_code =
        |file: &PathBuf| ["hooks", "enabledPlugins"].iter().any(|key| read_json(file).get(key).is_some());
    folders.find(|folder| !files::names_in(folder).is_empty()).or_else(|| settings.find(has_code))
}

/// It reads the workspace without asking, and runs what the user has once allowed for good.
pub fn deny_rules(launch: &Launch) -> Vec<String> {
    let commands = launch.denied_commands().map(|rule| rule.trim_end_matches([':', '*', ' ']));
    let mut rules: Vec<_> = commands.map(|command| format!("shell({command}:*)")).collect();
    let exclusions = launch.search_exclusions();
    for pattern in exclusions.iter().map(|exclusion| exclusion.trim_start_matches("!**/")) {
        match pattern {
            ANY_DOTENV => {
                rules.extend(secret_dotenv_names(launch).iter().map(|name| format!("read({name})")))
            }
            // One file, such as `!/config/prod.yml`. A relative rule would match that name in every folder.
            _ if let Some(from_top) = pattern.strip_prefix("!/") => {
                rules.push(format!("read({})", launch.cwd.join(from_top).display()));
            }
            _ => rules.extend([format!("read({pattern})"), format!("read(**/{pattern}/**)")]),
        }
    }
    rules
}

fn secret_dotenv_names(launch: &Launch) -> Vec<String> {
    let secrets = launch.secrets().unwrap_or_default();
    let mut walk = WalkBuilder::new(&launch.cwd);
    let folders = walk
        .max_depth(Some(DOTENV_DEPTH))
        .build()
        .flatten()
        .filter(|it| it.file_type().is_some_and(|it| it.is_dir()));
    let mut names: Vec<_> = folders.flat_map(|folder| files::names_in(folder.path())).collect();
    names.extend([".env.local", ".env.production"].map(String::from));
    names.retain(|name| name.starts_with(".env.") && secrets.covers(name.as_ref()));
    names.sort();
    names.dedup();
    names
}

pub fn users_mcp_servers(launch: &Launch) -> Vec<String> {
    let config = read_json(&home(launch).join("mcp-config.json"));
    config["mcpServers"].as_object().into_iter().flat_map(|servers| servers.keys().cloned()).collect()
}

/// The value of `--additional-mcp-config`. Over ACP it takes only servers that it reaches by HTTP.
pub fn handed_mcp_servers(launch: &Launch) -> Result<String, Failure> {
    let mut servers = Map::new();
    for (name, server) in &launch.mcp_servers {
        let entry =
            json!({"command": server.command, "args": server.args, "env": server.env, "tools": ["*"]});
        servers.insert(name.clone(), entry);
    }
    let file = cache::file(&launch.config, "mcp.json", &json!({"mcpServers": servers}).to_string())?;
    Ok(format!("@{}", file.display()))
}
