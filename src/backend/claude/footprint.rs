//! What claude keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".claude"],
    controls: &[".claude/settings*.json", ".claude/hooks", ".claude.json", ".mcp.json"],
    secret_names: &[".credentials.json"],
    credentials: &[
        Credentials { usual_folder: "~", moved_by: None, names: &[".claude.json"] },
        Credentials {
            usual_folder: "~/.claude",
            moved_by: Some("CLAUDE_CONFIG_DIR"),
            names: &[".claude.json", ".credentials.json", "settings.json", "backups"],
        },
        Credentials { usual_folder: "~/.config", moved_by: Some("XDG_CONFIG_HOME"), names: &["Claude"] },
        Credentials { usual_folder: "~/Library/Application Support", moved_by: None, names: &["Claude"] },
    ],
    install_folders: &[".claude/local"],
    variable_prefixes: &["ANTHROPIC_", "CLAUDE_"],
    session_variables: &[
        "CLAUDECODE",
        "CLAUDE_PROJECT_DIR",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_SSE_PORT",
        "CLAUDE_CODE_SESSION_*",
        "CLAUDE_CODE_MESSAGING_*",
    ],
    needed_variables: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CONFIG_DIR",
        "CLAUDE_CODE_USE_BEDROCK",
        "AWS_PROFILE",
        "AWS_REGION",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "CLAUDE_CODE_USE_VERTEX",
        "ANTHROPIC_VERTEX_PROJECT_ID",
        "ANTHROPIC_VERTEX_BASE_URL",
        "CLOUD_ML_REGION",
        "CLAUDE_CODE_USE_FOUNDRY",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_RESOURCE",
    ],
};

inventory::submit!(FOOTPRINT);
