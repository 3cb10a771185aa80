//! Arguments that a tool does not have. None is dropped in silence.
//!
//! A caller that sends `read_only: true` believes that the turn cannot write. So a name that plainly means
//! one of ours is refused, with the right one. Any other is named in a note.

use serde_json::{Map, Value};

use super::tools::Tool;
use crate::domain::Failure;
use crate::domain::text::one_line;

/// sub-agents-mcp's callers send the first, and gemini adds the second.
const PASSED_OVER: [&str; 2] = ["extra_args", "wait_for_previous"];
const MAX_NAMED: usize = 5;

/// Other words for a parameter, in lower case and without `_`. The first that the tool has is meant.
const SYNONYMS: &[(&str, &[&str])] = &[
    (
        "prompt",
        &["message", "task", "instruction", "instructions", "input", "text", "query", "question", "request"],
    ),
    ("message", &["prompt", "answer", "reply", "response", "text", "reason"]),
    ("agent", &["agentname", "agenttype", "subagent", "subagenttype", "role"]),
    ("backend", &["provider", "engine", "cli", "vendor"]),
    (
        "cwd",
        &[
            "workdir",
            "workingdir",
            "workingdirectory",
            "workfolder",
            "directory",
            "dir",
            "folder",
            "workspace",
            "project",
        ],
    ),
    ("permission", &["readonly", "sandbox", "mode", "permissionmode", "level", "yolo"]),
    ("isolation", &["worktree", "useworktree", "isolate", "isolated"]),
    ("effort", &["reasoningeffort"]),
    ("files", &["paths", "path", "attachments", "references"]),
    ("paths", &["files", "file"]),
    ("check", &["verify", "test", "testcommand", "checkcommand"]),
    ("output_schema", &["schema", "jsonschema", "responseformat"]),
    ("timeout_ms", &["timeout", "timeoutsecs", "timeoutseconds"]),
    ("wait_ms", &["wait", "timeout", "timeoutms", "background", "runinbackground", "async"]),
    ("session_id", &["session", "id", "threadid", "conversationid", "resume"]),
    ("session_ids", &["sessions", "session", "ids", "id"]),
    ("tasks", &["prompts", "jobs"]),
    ("max_parallel", &["parallel", "concurrency"]),
    ("allow", &["approve", "approved", "deny", "accept"]),
    ("dry_run", &["preview"]),
];

/// The names in `given` that `tool` does not have, and that mean none of its parameters.
pub fn unknown(tool: Tool, given: &Map<String, Value>) -> Result<Vec<String>, Failure> {
    let own: Vec<_> = tool.parameters().into_iter().map(|parameter| parameter.name).collect();
    let is_unknown = |name: &str| !own.contains(&name) && !PASSED_OVER.contains(&name);
    let names = given.iter().filter(|(name, value)| is_unknown(name) && is_set(value));
    let names: Vec<_> = names.map(|(name, _)| one_line(name, 40)).collect();
    match names.iter().find_map(|name| Some((name, meant_by(name, &own)?))) {
        Some((name, meant)) => Err(Failure::invalid(format!(
            "{tool} has no `{name}`, so nothing was done. Use `{meant}`, and call it again."
        ))),
        None => Ok(names),
    }
}

pub fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
}

/// A sentence on these unknown names, if there are any.
pub fn note(tool: Tool, names: &[String]) -> Option<String> {
    let mut names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    names.sort();
    names.dedup();
    names.truncate(MAX_NAMED);
    (!names.is_empty()).then(|| format!("{tool} has no {}, so that had no effect.", names.join(" or ")))
}

fn meant_by(name: &str, own: &[&'static str]) -> Option<&'static str> {
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let name = plain(name);
    let by_synonym =
        SYNONYMS.iter().find(|(meant, words)| own.contains(meant) && words.contains(&name.as_str()));
    let is_near = |candidate: &&'static str| {
        let slips = if name.len() < 8 { 1 } else { 2 };
        strsim::osa_distance(&name, &plain(candidate)) <= slips
    };
    by_synonym.map(|(meant, _)| *meant).or_else(|| own.iter().copied().find(is_near))
}
