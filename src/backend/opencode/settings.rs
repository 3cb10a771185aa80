//! What opencode's files and variables say.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::backend::fingerprint::{merge, parse_json, read_json};
use crate::backend::{Launch, project};
use crate::process::Program;

/// Keeps opencode from reading the project's settings. A user trusts projects by setting it to `false`.
pub const NO_PROJECT: &str = "OPENCODE_DISABLE_PROJECT_CONFIG";

pub fn has_chosen_model(launch: &Launch, users: &Value) -> bool {
    let picked =
        read_json(&launch.settings_folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json"));
    launch.model.is_some()
        || users["model"].is_string()
        || users["agent"]["build"]["model"].is_string()
        || picked["recent"][0]["providerID"] == "opencode"
}

pub fn has_makers_key(launch: &Launch) -> bool {
    launch.env().text("OPENCODE_API_KEY").is_some()
        || read_json(&data_folder(launch).join("auth.json"))["opencode"].is_object()
}

pub fn data_folder(launch: &Launch) -> PathBuf {
    launch.settings_folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

pub fn is_trusted(program: &Program) -> bool {
    matches!(program.env.text(NO_PROJECT), Some("false" | "0"))
}

pub fn config_folder(launch: &Launch) -> PathBuf {
    launch.settings_folder("XDG_CONFIG_HOME", ".config").join("opencode")
}

/// The user's files and variables, merged in opencode's own order.
pub fn users_config(launch: &Launch, program: &Program) -> Value {
    let mut folders = vec![config_folder(launch)];
    let mut files = vec![folders[0].join("config.json")];
    if is_trusted(program) {
        let above: Vec<_> = launch.cwd.ancestors().collect();
        folders.extend(above.into_iter().rev().flat_map(|folder| [folder.into(), folder.join(".opencode")]));
    }
    folders.push(program.env.absolute("~/.opencode"));
    folders.extend(program.env.path("OPENCODE_CONFIG_DIR"));
    files.extend(
        folders.iter().flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name))),
    );
    // This file comes after the three in the user's own folder, and before the project's.
    files.splice(3..3, program.env.path("OPENCODE_CONFIG"));
    let variables = [
        inline(program, "OPENCODE_CONFIG_CONTENT"),
        json!({"permission": inline(program, "OPENCODE_PERMISSION")}),
    ];
    let mut config = json!({});
    files.iter().map(|file| read_json(file)).chain(variables).for_each(|layer| merge(&mut config, layer));
    config
}

/// The project's files, outermost first. Their deny rules hold even where their code may not run.
pub fn projects_configs(launch: &Launch) -> Vec<Value> {
    let names = ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
    let files =
        project::folders(launch).into_iter().rev().flat_map(|folder| names.map(|name| folder.join(name)));
    files.map(|file| read_json(&file)).collect()
}

/// The JSON in a variable.
pub fn inline(program: &Program, variable: &str) -> Value {
    parse_json(program.env.text(variable).unwrap_or_default())
}
