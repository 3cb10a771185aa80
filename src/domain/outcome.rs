use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::one_line;
use super::{Action, Blocked, Change, Ending, RunStep, Usage};

/// Everything known about a turn that has ended, except its answer, which can be large.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub ending: Ending,
    /// The backend that answered, or else the one that ran last. After a fallback it is not the one asked for.
    pub backend: String,
    pub model: Option<String>,
    pub backend_session_id: Option<String>,
    pub execution_ms: u64,
    pub usage: Usage,
    /// `None` when the workspace was not compared.
    pub changes: Option<Vec<Change>>,
    pub denied: Vec<Action>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked: Vec<Blocked>,
    /// What the backend did against its level, without asking.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unasked: Vec<Action>,
    /// The `allow_commands` rules that would have let the denied and the blocked commands through.
    pub wanted_rules: Vec<String>,
    pub check: Option<CheckReport>,
    /// What cut the answer short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// The answer as JSON, once it has passed `output_schema`.
    pub output: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<RunStep>,
    pub notes: Vec<String>,
}

/// The command that we ran after a turn, and how it went.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckReport {
    pub command: String,
    pub passed: bool,
    /// Why it has not passed, where that is not for its exit code to say. No change to the code would help.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The end of its stdout and stderr.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl CheckReport {
    /// For a caller, who needs no more of a pass than its summary.
    pub fn in_brief(&self) -> Self {
        if !self.passed {
            return self.clone();
        }
        let lines: Vec<_> = self.output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let is_summary = |line: &&str| line.contains("pass") && !line.contains(" 0 passed") || *line == "OK";
        let summaries: Vec<_> = lines.iter().copied().filter(is_summary).collect();
        let chosen = if summaries.is_empty() { lines } else { summaries };
        let last: Vec<_> =
            chosen[chosen.len().saturating_sub(2)..].iter().map(|line| one_line(line, 120)).collect();
        Self { output: last.join("\n"), ..self.clone() }
    }
}
