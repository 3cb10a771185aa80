//! A run of a workflow is a session whose turns each carry out a script.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::text::one_line;
use super::{Budget, Ending, SessionId, Shortfall};

/// How a script is to be run. Its text is the turn's prompt, and its arguments are that prompt's attachment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSettings {
    pub name: String,
    pub origin: ScriptOrigin,
    pub format: ScriptFormat,
    /// For the steps that name none.
    pub backend: Option<String>,
    /// Those that a script may choose from, with the default first.
    pub backends: Vec<String>,
    pub max_agents: u64,
    /// The limits that callers have set, which replace the header's.
    pub callers_max_agents: Option<u64>,
    pub callers_budget: Budget,
    pub dry_run: bool,
}

/// Where a resumed run looks for its script.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptOrigin {
    /// It was passed as text, which the run has stored.
    #[default]
    Text,
    Name(String),
    File(PathBuf),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptFormat {
    #[default]
    JavaScript,
    Markdown,
}

/// One call of a script's: an agent, an apply, or an item that threw.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunStep {
    /// From 1, in the order of the calls.
    pub number: usize,
    pub label: String,
    pub phase: Option<String>,
    pub session: Option<SessionId>,
    pub backend: Option<String>,
    /// `None` while it runs.
    pub ending: Option<Ending>,
    pub check_passed: Option<bool>,
    pub cost_usd: Option<f64>,
    /// Its result is from before the run was resumed.
    pub is_reused: bool,
    /// It fell short, and another step has done its work.
    pub is_made_good: bool,
}

impl RunStep {
    /// A refused command alone is no failure, as the agent has answered all the same.
    pub fn has_failed(&self) -> bool {
        !matches!(self.ending, None | Some(Ending::Success | Ending::Partial(Shortfall::Denied)))
    }

    pub fn fails_the_run(&self) -> bool {
        self.has_failed() && !self.is_made_good
    }

    /// For someone who is following the run. `None` when that is no news.
    pub fn line(&self) -> Option<String> {
        let state = match &self.ending {
            _ if self.is_made_good => return None,
            None => "started".to_owned(),
            Some(_) if self.is_reused => "done already".to_owned(),
            Some(Ending::Success) => "done".to_owned(),
            Some(Ending::Partial(shortfall)) => format!("partial ({shortfall})"),
            Some(Ending::Error(failure)) => format!("failed: {}", failure.clause()),
        };
        let backend = self.backend.as_ref().map(|backend| format!(" ({backend})")).unwrap_or_default();
        Some(format!("{}{backend}: {state}", one_line(&self.label, 60)))
    }
}
