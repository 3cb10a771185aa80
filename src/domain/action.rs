use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Something that an agent does or asks to do, in no vendor's words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Read {
        path: PathBuf,
    },
    Search {
        query: String,
    },
    Edit {
        path: PathBuf,
    },
    Run {
        command: String,
    },
    Fetch {
        target: String,
    },
    /// Any other tool, MCP tools included.
    Tool {
        name: String,
    },
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { path } => write!(f, "read {}", path.display()),
            Self::Search { query } => write!(f, "search {query}"),
            Self::Edit { path } => write!(f, "edit {}", path.display()),
            Self::Run { command } => f.write_str(command),
            Self::Fetch { target } => write!(f, "fetch {target}"),
            Self::Tool { name } => write!(f, "tool {name}"),
        }
    }
}
