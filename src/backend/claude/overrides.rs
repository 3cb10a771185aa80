//! The settings that we start claude with. They outrank the user's files, which outrank the environment.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use tempfile::TempPath;

use super::endpoint::{self, BASE_URL, Endpoint};
use super::quoted_instructions::ProjectLoading;
use super::settings::ClaudeSettings;
use crate::backend::fingerprint::read_json;
use crate::backend::{Confinement, Launch};
use crate::domain::{Failure, Permission, ToolKind};
use crate::files;
use crate::process::Program;

/// Has claude read the CLAUDE.md of an added folder, though not those of the folders above it.
const ADDED_INSTRUCTIONS: &str = "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD";
const API_KEY: &str = "ANTHROPIC_API_KEY";
/// With one of these on, claude passes over the address that it is given.
const CLOUDS: [&str; 3] = ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];

/// Adds the arguments and variables. Returns the files that those name, which go when they are dropped.
pub fn add(
    program: &mut Program,
    launch: &Launch,
    settings: &ClaudeSettings,
    endpoint: Option<&Endpoint>,
    project: ProjectLoading,
) -> Result<Vec<TempPath>, Failure> {
    let unwritable =
        |error| Failure::failed(format!("cannot write in {}: {error}", launch.config.home.display()));
    let mut files = Vec::new();
    let mut overrides = match endpoint {
        Some(endpoint) => {
            endpoint.redirect(&mut program.env, launch, settings.users_folder()).map_err(unwritable)?;
            let servers = settings.mcp_servers(launch);
            if launch.offers(ToolKind::Mcp) && !servers.is_empty() {
                files.push(private_file(launch, &json!({"mcpServers": servers})).map_err(unwritable)?);
                program.option("--mcp-config", files.last());
            }
            settings.without_credentials()
        }
        None => with_own_login(launch, settings),
    };
    if project == ProjectLoading::LeftOut {
        // That loses CLAUDE.md too, which the added folder brings back.
        program.args(["--setting-sources", "user"]).option("--add-dir", Some(&launch.cwd));
        program.env.set(ADDED_INSTRUCTIONS, "1");
    }
    deny_our_own_server(&mut overrides);
    table(&mut overrides, "permissions")["deny"] = json!(settings.denied);
    if let Some(confinement) = &launch.confinement {
        use_sandboxed_shell(program, confinement, &mut overrides)?;
    }
    let is_rules = |key: &String| key == "permissions" || key == "deniedMcpServers";
    let has_only_rules = overrides.as_object().is_some_and(|overrides| overrides.keys().all(is_rules));
    for name in switches(launch) {
        program.env.set(name, "1");
        table(&mut overrides, "env")[name] = "1".into();
    }
    // A claude on another machine cannot read our file. But anyone can see an argument, so that may hold only rules.
    if has_only_rules && launch.backend.may_run_elsewhere() {
        program.option("--settings", Some(overrides.to_string()));
    } else {
        files.push(private_file(launch, &overrides).map_err(unwritable)?);
        program.option("--settings", files.last());
    }
    Ok(files)
}

fn deny_our_own_server(overrides: &mut Value) {
    let mut servers = overrides["deniedMcpServers"].as_array().cloned().unwrap_or_default();
    servers.extend(["understudy", "plugin:understudy:understudy"].map(|name| json!({"serverName": name})));
    overrides["deniedMcpServers"] = servers.into();
}

fn use_sandboxed_shell(
    program: &mut Program,
    confinement: &Confinement,
    overrides: &mut Value,
) -> Result<(), Failure> {
    let shell = confinement.shell(&mut program.env)?;
    // Each script ends by writing claude's folder to a temporary file, and fails if it cannot.
    let temporary = confinement.sandbox.temporary();
    for (name, value) in [("CLAUDE_CODE_SHELL", shell.as_path()), ("CLAUDE_CODE_TMPDIR", temporary)] {
        program.env.set(name, value);
        table(overrides, "env")[name] = value.to_string_lossy().into();
    }
    Ok(())
}

/// The variables that must be on, whatever `env` in the user's settings says.
fn switches(launch: &Launch) -> Vec<&'static str> {
    let mut names = vec![
        // A background command would end the turn early, and then start another of its own accord.
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
        // The rules read a command's paths from the workspace, so a `cd` must not outlive its command.
        "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
    ];
    // Its prompt would send the model to a memory folder outside the workspace, where it may not write.
    if launch.level < Permission::Yolo {
        names.push("CLAUDE_CODE_DISABLE_AUTO_MEMORY");
    }
    names
}

/// The file that `AGENTS_SETTINGS_PATH` names, and what the backend's own table says of its endpoint.
fn with_own_login(launch: &Launch, settings: &ClaudeSettings) -> Value {
    let named = settings.named.as_deref().map(read_json).filter(Value::is_object);
    let mut overrides = named.unwrap_or_else(|| json!({}));
    let mut own: BTreeMap<_, _> = endpoint::routing(&launch.backend).into_iter().collect();
    if launch.backend.settings.api_key_env.is_some() {
        own.insert(API_KEY.to_owned(), launch.backend.shared_key(&launch.config).unwrap_or_default());
    }
    // The user's settings may point claude at another vendor, for which this key is not meant.
    if own.get(API_KEY).is_some_and(|key| key.starts_with("sk-ant-")) {
        let usual = launch.config.env.text(BASE_URL).unwrap_or("https://api.anthropic.com");
        own.entry(BASE_URL.to_owned()).or_insert(usual.to_owned());
        own.entry("ANTHROPIC_AUTH_TOKEN".to_owned()).or_default();
    }
    if own.contains_key(BASE_URL) {
        CLOUDS.iter().for_each(|name| table(&mut overrides, "env")[name] = "0".into());
    }
    own.into_iter().for_each(|(name, value)| table(&mut overrides, "env")[name] = value.into());
    overrides
}

/// The object under `key`, made if need be.
fn table<'a>(settings: &'a mut Value, key: &str) -> &'a mut Value {
    if !settings[key].is_object() {
        settings[key] = json!({});
    }
    &mut settings[key]
}

fn private_file(launch: &Launch, content: &Value) -> io::Result<TempPath> {
    let folder = launch.config.home.join("cache/claude");
    files::private_dir(&folder)?;
    let mut file = tempfile::Builder::new().suffix(".json").tempfile_in(folder)?;
    file.write_all(content.to_string().as_bytes())?;
    Ok(file.into_temp_path())
}
