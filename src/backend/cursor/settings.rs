//! Print mode cannot ask us about a call, so our rules go into cursor's own settings.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::fingerprint::read_json;
use crate::backend::reading::or_default;
use crate::backend::{Launch, project};
use crate::domain::{Failure, Reason, ToolKind};
use crate::files;
use crate::policy::{Rules, UnreadablePatterns};
use crate::repository::folders_to_top;

const FILE: &str = "cli-config.json";

const RULES: &[(ToolKind, &str)] = &[
    (ToolKind::Read, "Read(**)"),
    (ToolKind::Edit, "Write(**)"),
    (ToolKind::Shell, "Shell(*)"),
    (ToolKind::Web, "WebFetch(*)"),
    (ToolKind::Mcp, "Mcp(*:*)"),
];

/// The rules in one of cursor's settings files.
#[derive(Default, Deserialize)]
struct Permissions {
    #[serde(default, deserialize_with = "or_default")]
    allow: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    deny: Vec<Value>,
}

impl Permissions {
    fn of(settings: &Value) -> Self {
        Self::deserialize(&settings["permissions"]).unwrap_or_default()
    }
}

/// Writes the user's settings, with this turn's rules, into our private folder.
pub fn write(folder: &Path, launch: &Launch, rules: &Rules) -> Result<(), Failure> {
    let users = launch.backend.settings_path.as_deref().map_or_else(|| users_folder(launch), Path::to_owned);
    let seed = read_json(&if users.is_file() { users } else { users.join(FILE) });
    let own = Permissions::of(&seed);

    let mut allow: Vec<Value> = rules.allowed_prefixes().iter().map(|prefix| shell(prefix)).collect();
    let is_admitted = |rule: &Value| kind_of(rule).is_some_and(|kind| rules.admits_cli_rules_for(kind));
    allow.extend(own.allow.into_iter().filter(is_admitted));

    let mut deny = own.deny;
    for folder in project::folders(launch) {
        deny.extend(Permissions::of(&read_json(&folder.join(".cursor/cli.json"))).deny);
    }
    deny.extend(rules.denied_prefixes().iter().map(|prefix| shell(prefix)));
    let UnreadablePatterns { by_name, settings, .. } = rules.unreadable_patterns(&launch.config);
    for pattern in by_name.iter().chain(&settings) {
        deny.extend([format!("Read({pattern})"), format!("Write({pattern})")].map(Value::from));
    }
    deny.extend(RULES.iter().filter(|(kind, _)| !launch.offers(*kind)).map(|(_, rule)| json!(rule)));

    let mut settings =
        if seed.is_object() { seed } else { json!({"version": 1, "editor": {"vimMode": false}}) };
    settings["permissions"] = json!({"allow": allow, "deny": deny});
    // With `unrestricted`, every print run would behave as if given `--force`.
    settings["approvalMode"] = "allowlist".into();
    files::private_dir(folder).and_then(|()| files::write_json(&folder.join(FILE), &settings)).map_err(
        |error| Failure::failed(format!("cannot write its settings in {}: {error}", folder.display())),
    )
}

/// The kind of tool that a rule such as `Shell(git)` is for. One that we do not know counts as any other tool.
fn kind_of(rule: &Value) -> Option<ToolKind> {
    let tool = |rule: &str| rule.split('(').next().map(|name| name.trim().to_lowercase());
    let named = tool(rule.as_str()?);
    Some(RULES.iter().find(|(_, known)| tool(known) == named).map_or(ToolKind::Mcp, |(kind, _)| *kind))
}

fn users_folder(launch: &Launch) -> PathBuf {
    let env = launch.env();
    // That folder may hold only the login, while the settings are in the usual one.
    let has_settings = |folder: &PathBuf| cfg!(target_os = "linux") && folder.join(FILE).is_file();
    let on_linux = env.path("XDG_CONFIG_HOME").map(|folder| folder.join("cursor")).filter(has_settings);
    env.path("CURSOR_CONFIG_DIR").or(on_linux).unwrap_or_else(|| env.absolute("~/.cursor"))
}

/// A file in this folder that cursor would obey. It runs the hooks in claude's settings too.
fn obeyed_file(folder: &Path) -> Option<PathBuf> {
    let own =
        [".cursor/hooks.json", ".cursor/cli.json", ".cursor/sandbox.json"].map(|name| folder.join(name));
    let claudes = [".claude/settings.json", ".claude/settings.local.json"].map(|name| folder.join(name));
    // A file that we cannot read may still be one that cursor can.
    let may_have_hooks = |file: &PathBuf| match read_json(file) {
        Value::Object(settings) => settings.get("hooks").is_some_and(|hooks| *hooks != json!({})),
        _ => file.metadata().is_ok_and(|found| found.len() > 0),
    };
    own.into_iter().find(|file| file.exists()).or_else(|| claudes.into_iter().find(may_have_hooks))
}

fn shell(prefix: &str) -> Value {
    format!("Shell({prefix})").into()
}

/// We must pass `--trust` for cursor to run at all, and that would also start a project's hooks.
pub fn check_trust(launch: &Launch) -> Result<(), Failure> {
    let home = launch.env().absolute("~");
    let mut folders = folders_to_top(&launch.cwd).filter(|folder| *folder != home);
    let Some(file) = folders.find_map(obeyed_file) else { return Ok(()) };
    if launch.origin.ancestors().any(|folder| is_trusted(folder, &home)) {
        return Ok(());
    }
    let cause = format!("cursor would obey {}, and you have not trusted this folder.", file.display());
    let origin = launch.origin.display();
    let remedy =
        format!("To trust it, run `cursor-agent` in {origin} once and accept; or use another `backend`.");
    Err(Failure::new(Reason::InvalidRequest, cause).and(remedy))
}

/// cursor marks a trusted folder under a name made of its path's letters and digits.
fn is_trusted(folder: &Path, home: &Path) -> bool {
    let path = folder.to_string_lossy();
    let parts: Vec<_> =
        path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).collect();
    let marker = home.join(".cursor/projects").join(parts.join("-")).join(".workspace-trusted");
    if parts.is_empty() || !marker.exists() {
        return false;
    }
    // Two folders can have the same such name, so the marker's own path decides if it has one.
    read_json(&marker)["workspacePath"].as_str().is_none_or(|named| folder == Path::new(named))
}
