//! What opencode keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".opencode"],
    controls: &["opencode.json", "opencode.jsonc", ".opencode/plugin*", ".opencode/tool*"],
    credentials: &[
        Credentials {
            usual_folder: "~/.local/share",
            moved_by: Some("XDG_DATA_HOME"),
            names: &["opencode/auth.json", "opencode/mcp-auth.json"],
        },
        Credentials {
            usual_folder: "~/.config",
            moved_by: Some("XDG_CONFIG_HOME"),
            names: &["opencode/opencode.json", "opencode/opencode.jsonc"],
        },
    ],
    install_folders: &[".opencode/bin"],
    variable_prefixes: &["OPENCODE_"],
    needed_variables: &["OPENCODE_API_KEY", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
