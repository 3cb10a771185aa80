use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, VariantNames};

use super::{Budget, Permission, RunSettings};

/// How a turn is to be run, with every default filled in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub engine: Engine,
    pub permission: Permission,
    pub timeout_ms: u64,
    pub label: Option<String>,
    pub check: Option<String>,
    /// How often a failed check goes back to the agent.
    pub check_retries: u64,
    pub output_schema: Option<Value>,
    pub fallback: Vec<Engine>,
    pub detach: bool,
    pub budget: Budget,
    /// Set when the agent is not asked: this earlier turn's answer stands, and only the check runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recheck_of: Option<u32>,
    /// Set when the turn carries out a workflow's script, and has no backend of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunSettings>,
}

impl Task {
    /// The first choice, and then the fallbacks.
    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        std::iter::once(&self.engine).chain(&self.fallback)
    }
}

/// A backend, and what it should think with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Engine {
    pub backend: String,
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.model {
            Some(model) => write!(f, "{}:{model}", self.backend),
            None => f.write_str(&self.backend),
        }
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Isolation {
    #[default]
    None,
    Worktree,
}
