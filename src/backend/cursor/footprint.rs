//! What cursor keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".cursor"],
    controls: &[".cursor/cli*.json", ".cursor/hooks*", ".cursor/mcp.json", ".cursor/sandbox.json"],
    credentials: &[
        Credentials { usual_folder: "~/.cursor", moved_by: None, names: &["mcp.json"] },
        Credentials { usual_folder: "~/.config", moved_by: Some("XDG_CONFIG_HOME"), names: &["cursor"] },
    ],
    install_folders: &["AppData/Local/cursor-agent"],
    variable_prefixes: &["CURSOR_"],
    session_variables: &["CURSOR_AGENT", "CURSOR_TRACE_ID", "WORKSPACE_FOLDER_PATHS"],
    needed_variables: &["CURSOR_API_KEY", "CURSOR_CONFIG_DIR"],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
