use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Isolation, Permission};

/// A role, with the backend, model and limits that its file asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub name: String,
    pub description: String,
    /// The file's body, exactly as written.
    pub role: String,
    pub backend: Option<String>,
    /// In order of preference. The first that the backend knows is used.
    pub models: Vec<String>,
    pub effort: Option<String>,
    /// The most that the file allows, in whichever dialect it said so.
    pub permission: Option<Permission>,
    pub timeout_ms: Option<u64>,
    pub max_steps: Option<u32>,
    pub isolation: Option<Isolation>,
    pub tools: ToolLimits,
    /// Names of `[mcp_servers.NAME]` tables in the user's config.
    pub mcp_servers: Vec<String>,
    /// Keys of its file that would change what it does, and that have no effect here.
    pub unapplied: Vec<String>,
}

/// What a tool does, whatever a vendor calls it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ToolKind {
    Read,
    Search,
    Edit,
    Shell,
    Web,
    /// Tools from the MCP servers that the user set up in the backend's CLI.
    Mcp,
}

/// The kinds of tool that an agent's file takes away. The default takes away none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolLimits {
    pub withheld: BTreeSet<ToolKind>,
    /// When present, only commands that start with one of these may run: `Bash(git diff:*)`.
    pub only_commands: Option<Vec<String>>,
    /// Commands that the file forbids, written like `deny_commands`.
    pub deny_commands: Vec<String>,
}

impl ToolLimits {
    pub fn allows(&self, kind: ToolKind) -> bool {
        !self.withheld.contains(&kind)
    }
}
