//! What copilot keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    controls: &[".github/hooks", ".github/extensions", ".github/mcp.json", ".github/copilot/settings*.json"],
    credentials: &[
        Credentials {
            usual_folder: "~/.copilot",
            moved_by: Some("COPILOT_HOME"),
            names: &["config.json", "mcp-config.json", "mcp-oauth-config", "mcp-secrets"],
        },
        Credentials {
            usual_folder: "~/.config",
            moved_by: Some("XDG_CONFIG_HOME"),
            names: &["github-copilot"],
        },
    ],
    variable_prefixes: &["COPILOT_"],
    session_variables: &["COPILOT_CLI", "COPILOT_AGENT_SESSION_ID"],
    needed_variables: &[
        "COPILOT_GITHUB_TOKEN",
        "COPILOT_HOME",
        "COPILOT_MODEL",
        "COPILOT_PROVIDER_API_KEY",
        "COPILOT_PROVIDER_BASE_URL",
        "COPILOT_PROVIDER_TYPE",
    ],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
