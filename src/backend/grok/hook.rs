//! grok's tools, and the hook through which it puts each call to us.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::Launch;
use crate::backend::acp::{ProposedCall, run_action};
use crate::domain::{Action, ToolKind};

pub const METHOD: &str = "_x.ai/hooks/run";
/// The most that grok allows. After that it goes on without the hook's answer, and asks for permission in the usual way.
const TIMEOUT_SECS: u32 = 600;

/// As an agent's profile names them.
const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["read_file"]),
    (ToolKind::Search, &["grep", "list_dir"]),
    (ToolKind::Edit, &["search_replace", "write"]),
    (ToolKind::Shell, &["run_terminal_cmd"]),
    (ToolKind::Web, &["web_search", "web_fetch"]),
];
/// These wait for a person, outlast the turn, or are paid for apart.
const NEVER_OFFERED: [&str; 13] = [
    "scheduler_create",
    "scheduler_delete",
    "scheduler_list",
    "monitor",
    "workflow",
    "enter_plan_mode",
    "exit_plan_mode",
    "ask_user_question",
    "send_feedback",
    "image_gen",
    "image_edit",
    "image_to_video",
    "reference_to_video",
];
const MCP_TOOLS: [&str; 2] = ["search_tool", "use_tool"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HookRequest {
    tool_use_id: String,
    tool_name: String,
    /// For a large call, the start of its JSON as a string.
    tool_input: Value,
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum HookedCall {
    RunTerminalCommand { command: String },
    ReadFile { target_file: PathBuf },
    ListDir { target_directory: PathBuf },
    Grep { pattern: String, path: Option<PathBuf> },
    SearchReplace { file_path: PathBuf },
    Write { file_path: PathBuf },
    WebSearch { query: String },
    WebFetch { url: String },
    UseTool { tool_name: String },
}

/// The `_meta` of a session with this hook, and with only the tools that the agent is offered.
pub fn session_meta(launch: &Launch) -> Value {
    // With a list of the tools to keep, it would refuse every command that runs in the background.
    let mut without = [&NEVER_OFFERED[..], &launch.withheld_tools(TOOLS)].concat();
    // It does not start with a tool to edit and none to read. The rules still refuse each read.
    without.retain(|tool| *tool != "read_file" || !launch.offers(ToolKind::Edit));
    if !launch.offers(ToolKind::Mcp) && launch.mcp_servers.is_empty() {
        without.extend(MCP_TOOLS);
    }
    json!({
        "x.ai/hooks": {"PreToolUse": [{"hookCallbackIds": ["understudy"], "timeoutS": TIMEOUT_SECS}]},
        "agentProfile": {"name": "understudy", "description": "Works on one task", "disallowedTools": without},
        "yoloMode": false,
        "autoMode": false,
    })
}

/// The error is a refusal, for the model.
pub fn read(params: Value) -> Result<ProposedCall, String> {
    let HookRequest { tool_use_id: id, tool_name: name, tool_input } =
        serde_json::from_value(params).map_err(unreadable)?;
    let content = tool_input.to_string();
    let input = tool_input.as_str().map_or(tool_input.clone(), path_at_start);
    let actions = actions(&name, input)?;
    Ok(ProposedCall { id, is_edit: name == "search_replace", actions, content, ..ProposedCall::default() })
}

fn actions(name: &str, input: Value) -> Result<Vec<Action>, String> {
    const HARMLESS: [&str; 5] = [
        "todo_write",
        "search_tool",
        "get_command_or_subagent_output",
        "kill_command_or_subagent",
        "wait_commands_or_subagents",
    ];
    const KNOWN: [&str; 9] = [
        "run_terminal_command",
        "read_file",
        "list_dir",
        "grep",
        "search_replace",
        "write",
        "web_search",
        "web_fetch",
        "use_tool",
    ];
    if HARMLESS.contains(&name) {
        return Ok(Vec::new());
    }
    if !KNOWN.contains(&name) {
        return Ok(vec![Action::Tool { name: name.to_owned() }]);
    }
    Ok(match HookedCall::deserialize(json!({"name": name, "input": input})).map_err(unreadable)? {
        HookedCall::RunTerminalCommand { command } => vec![run_action(&command)],
        HookedCall::ReadFile { target_file: path } | HookedCall::ListDir { target_directory: path } => {
            vec![Action::Read { path }]
        }
        HookedCall::Grep { pattern, path } => [Action::Search { query: pattern }]
            .into_iter()
            .chain(path.map(|path| Action::Read { path }))
            .collect(),
        HookedCall::SearchReplace { file_path: path } | HookedCall::Write { file_path: path } => {
            vec![Action::Edit { path }]
        }
        HookedCall::WebSearch { query: target } | HookedCall::WebFetch { url: target } => {
            vec![Action::Fetch { target }]
        }
        HookedCall::UseTool { tool_name: name } => vec![Action::Tool { name }],
    })
}

/// An input with only the `file_path` that the JSON in `cut` begins with.
fn path_at_start(cut: &str) -> Value {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^\{\s*"file_path"\s*:\s*"(?:[^"\\]|\\.)*""#).expect("it is valid"));
    PATH.find(cut)
        .and_then(|found| serde_json::from_str(&format!("{}}}", found.as_str())).ok())
        .unwrap_or_default()
}

fn unreadable(error: serde_json::Error) -> String {
    format!(
        "This call cannot be checked ({error}). If it is very large, give `file_path` first, or make smaller ones."
    )
}

pub fn result(decision: Result<(), String>) -> Value {
    decision.map_or_else(|why| json!({"decision": "deny", "systemMessage": why}), |()| json!({}))
}
