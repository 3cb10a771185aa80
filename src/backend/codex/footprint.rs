//! What codex keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".codex"],
    controls: &[".codex"],
    secret_names: &[".codex/auth.json"],
    credentials: &[Credentials {
        usual_folder: "~/.codex",
        moved_by: Some("CODEX_HOME"),
        names: &["auth.json", "config.toml", ".env", ".credentials.json", "shell_snapshots"],
    }],
    variable_prefixes: &["CODEX_", "OPENAI_"],
    session_variables: &["CODEX_THREAD_ID", "CODEX_SANDBOX*"],
    needed_variables: &["CODEX_HOME"],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
