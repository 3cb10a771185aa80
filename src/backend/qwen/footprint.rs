//! What qwen keeps in projects, in the home folder and in variables.

use crate::config::{Credentials, Footprint};

const FOOTPRINT: Footprint = Footprint {
    project_folders: &[".qwen"],
    controls: &[".qwen/settings.json", ".qwen/hooks", ".qwen/extensions"],
    credentials: &[Credentials {
        usual_folder: "~/.qwen",
        moved_by: Some("QWEN_HOME"),
        names: &["oauth_creds.json", "mcp-oauth-tokens.json", ".env", "settings.json"],
    }],
    variable_prefixes: &["QWEN_", "DASHSCOPE_"],
    session_variables: &["QWEN_CODE"],
    needed_variables: &["DASHSCOPE_API_KEY", "OPENAI_MODEL", "QWEN_HOME"],
    ..Footprint::NONE
};

inventory::submit!(FOOTPRINT);
