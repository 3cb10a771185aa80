//! What gemini keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".gemini"],
    controls: &[".gemini/settings.json", ".gemini/policies", ".gemini/hooks", ".gemini/extensions"],
    secret_names: &["oauth_creds.json"],
    credentials: &[Credentials {
        usual_folder: "~",
        moved_by: Some("GEMINI_CLI_HOME"),
        names: &[
            ".gemini/oauth_creds.json",
            ".gemini/mcp-oauth-tokens.json",
            ".gemini/.env",
            ".gemini/settings.json",
        ],
    }],
    variable_prefixes: &["GEMINI_"],
    session_variables: &[
        "GEMINI_CLI",
        "GEMINI_CLI_IN_SHELL",
        "GEMINI_CLI_TRUST_WORKSPACE",
        "GEMINI_CLI_IDE_*",
    ],
    needed_variables: &[
        "GEMINI_API_KEY",
        "GEMINI_CLI_HOME",
        "GOOGLE_API_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_CLOUD_LOCATION",
        "GOOGLE_CLOUD_PROJECT",
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_GENAI_USE_VERTEXAI",
    ],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
