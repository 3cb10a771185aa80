//! Holding each of claude's model requests until the last one is counted against the budget.
//!
//! A plugin calls a tool before each request. The tool's MCP server is this file: claude passes its messages to us
//! among its own, so they come after the usage of the last reply.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::{Launch, TurnHandle, cache};
use crate::domain::Failure;
use crate::process::Program;

pub const SERVER: &str = "understudy-budget";
const PLUGIN_OPTION: &str = "--plugin-dir";
const TOOL: &str = "may_request";
const FULL_TOOL_NAME: &str = "mcp__understudy-budget__may_request";
const PLUGIN: [(&str, &str); 3] = [
    (".claude-plugin/plugin.json", r#"{"name": "understudy-budget"}"#),
    ("hooks/hooks.json", r#"{"modules": ["./request_gate.js"]}"#),
    ("hooks/request_gate.js", include_str!("request_gate.js")),
];

#[derive(Deserialize)]
pub struct GateMessage {
    #[serde(default)]
    id: Value,
    method: GateMethod,
    #[serde(default)]
    params: Value,
}

#[derive(Deserialize)]
enum GateMethod {
    #[serde(rename = "initialize")]
    Initialize,
    #[serde(rename = "tools/list")]
    ListTools,
    #[serde(rename = "tools/call")]
    CallTool,
    #[serde(other)]
    Other,
}

/// The plugin makes claude slower to start, and one on another machine could not read it.
pub fn is_wanted(launch: &Launch) -> bool {
    launch.has_budget && launch.backend.runs_here()
}

pub fn add(program: &mut Program, launch: &Launch) -> Result<(), Failure> {
    program.option(PLUGIN_OPTION, Some(cache::folder(&launch.config, &PLUGIN)?));
    // This hides the tool from the model. The plugin can still call it.
    program.args([format!("--disallowedTools={FULL_TOOL_NAME}")]);
    Ok(())
}

/// Takes the plugin out of `program` if claude has refused to start with it, as managed settings can make it.
pub fn remove_if_refused(program: &mut Program, failure: &Failure) -> bool {
    let at = program.args.iter().position(|argument| argument == PLUGIN_OPTION);
    let refused = at.filter(|_| failure.cause.contains(PLUGIN_OPTION));
    refused.map(|at| program.args.drain(at..at + 2)).is_some()
}

/// The plugin's call comes to our hook like one of the model's, and is not ours to judge.
pub fn is_hook_for_own_call(request: &Value) -> bool {
    request["subtype"] == "hook_callback" && request["input"]["tool_name"] == FULL_TOOL_NAME
}

impl GateMessage {
    /// `None` for a control request that is about anything else.
    pub fn in_request(request: &Value) -> Option<Self> {
        let is_ours = request["subtype"] == "mcp_message" && request["server_name"] == SERVER;
        is_ours.then(|| Self::deserialize(&request["message"]).ok()).flatten()
    }

    /// `None` if claude has to wait, until the turn's stop reaches it.
    pub fn answer(self, turn: &dyn TurnHandle) -> Option<Value> {
        let result = match self.method {
            GateMethod::Initialize => json!({
                "protocolVersion": self.params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": SERVER, "version": env!("CARGO_PKG_VERSION")},
            }),
            GateMethod::ListTools => json!({"tools": [{"name": TOOL, "inputSchema": {"type": "object"}}]}),
            GateMethod::CallTool => turn.may_request().then(|| json!({"content": []}))?,
            GateMethod::Other => json!({}),
        };
        let id = if self.id.is_null() { json!(0) } else { self.id };
        Some(json!({"mcp_response": {"jsonrpc": "2.0", "id": id, "result": result}}))
    }
}
