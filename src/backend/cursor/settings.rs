//! Print mode cannot ask us about a call, so our rules go into cursor's own settings.

use std::path::Path;

use serde_json::{Value, json};

use crate::backend::survey::read_json;
use crate::backend::{Launch, items_at};
use crate::domain::{Failure, Permission, ToolKind};
use crate::files;
use crate::policy::Rules;

const RULES: &[(ToolKind, &str)] = &[
    (ToolKind::Read, "Read(**)"),
    (ToolKind::Edit, "Write(**)"),
    (ToolKind::Shell, "Shell(*)"),
    (ToolKind::Web, "WebFetch(*)"),
    (ToolKind::Mcp, "Mcp(*:*)"),
];

/// Writes the user's settings, with this turn's rules, into our private folder.
pub fn write(folder: &Path, launch: &Launch, rules: &Rules) -> Result<(), Failure> {
    let users = launch
        .settings_path()
        .map_or_else(|| launch.settings_folder("CURSOR_CONFIG_DIR", ".cursor"), Path::to_owned);
    let seed = read_json(&if users.is_file() { users } else { users.join("cli-config.json") });
    let own = |pointer| items_at(&seed, pointer).iter().cloned();

    let mut allow: Vec<Value> = rules.allowed_prefixes().iter().map(|prefix| shell(prefix)).collect();
    if launch.level != Permission::ReadOnly {
        allow.extend(own("/permissions/allow"));
    }
    let withheld = RULES.iter().filter(|(kind, _)| !launch.offers(*kind)).map(|(_, rule)| json!(rule));
    let deny: Vec<Value> = own("/permissions/deny")
        .chain(rules.denied_prefixes().iter().map(|prefix| shell(prefix)))
        .chain(withheld)
        .collect();

    let mut settings =
        if seed.is_object() { seed } else { json!({"version": 1, "editor": {"vimMode": false}}) };
    settings["permissions"] = json!({"allow": allow, "deny": deny});
    // With `unrestricted`, every print run would behave as if given `--force`.
    settings["approvalMode"] = "allowlist".into();
    files::private_dir(folder)
        .and_then(|()| files::write_json(&folder.join("cli-config.json"), &settings))
        .map_err(|error| {
            Failure::failed(format!("cannot write its settings in {}: {error}", folder.display()))
        })
}

fn shell(prefix: &str) -> Value {
    format!("Shell({prefix})").into()
}

/// We must pass `--trust` for cursor to run at all, and that would also start a project's hooks.
pub fn check_trust(launch: &Launch) -> Result<(), Failure> {
    let repository = launch.cwd.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let home = launch.env().absolute("~");
    let folders = launch.cwd.ancestors().take(repository + 1).filter(|folder| *folder != home);
    let found = folders
        .flat_map(|folder| [".cursor/hooks.json", ".cursor/cli.json"].map(|name| folder.join(name)))
        .find(|file| file.exists());
    // cursor marks a trusted folder under a name made of its path's letters and digits.
    let is_trusted = |folder: &Path| {
        let path = folder.to_string_lossy();
        let name = path
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        let marker = home.join(".cursor/projects").join(&name).join(".workspace-trusted");
        !name.is_empty()
            && marker.exists()
            && read_json(&marker)["workspacePath"].as_str().is_none_or(|named| folder == Path::new(named))
    };
    match found {
        Some(file) if !launch.origin.ancestors().any(is_trusted) => Err(Failure::invalid(format!(
            "cursor would obey {}, and you have not trusted this folder. To trust it, run `cursor-agent` in {} \
             once and accept; or use another `backend`.",
            file.display(),
            launch.origin.display()
        ))),
        _ => Ok(()),
    }
}
