//! What grok keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".grok"],
    controls: &[".grok/config.toml", ".grok/hooks", ".grok/plugins", ".grok/lsp.json", ".grok/sandbox.toml"],
    secret_names: &[".grok/auth.json"],
    credentials: &[Credentials {
        usual_folder: "~/.grok",
        moved_by: Some("GROK_HOME"),
        names: &[
            "auth.json",
            "mcp_credentials.json",
            "config.toml",
            "managed_config.toml",
            "user-settings.json",
        ],
    }],
    install_folders: &[".grok/bin"],
    variable_prefixes: &["GROK_", "XAI_"],
    needed_variables: &["GROK_HOME", "XAI_API_KEY"],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
