//! An MCP server. Its one argument is JSON that says how it behaves:
//! - `"start"`: steps that it plays before it reads anything
//! - `"pages"`: lists of its tools' names. With `"endless": true` the last page leads to the first.
//!
//! A call plays the `steps` of its input. It is answered with the input's `result` or `error`, else with the tool's name.

use serde_json::{Value, json};

use super::{log, play, receive, script, send};

pub fn serve(behaviour: &str) {
    let behaviour: Value = serde_json::from_str(behaviour).unwrap();
    log(json!({"mcp_server": std::process::id(), "env": std::env::vars().collect::<Value>()}));
    play_steps(&behaviour["start"]);
    while let Some(request) = receive() {
        let params = &request["params"];
        let (key, value) = match request["method"].as_str().unwrap_or_default() {
            "initialize" => {
                let about = json!({"name": "fake", "version": "1"});
                (
                    "result",
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}),
                )
            }
            "tools/list" => {
                ("result", page(&behaviour, params["cursor"].as_str().map_or(0, |at| at.parse().unwrap())))
            }
            "tools/call" => call(params),
            _ => continue,
        };
        send(json!({"jsonrpc": "2.0", "id": request["id"], key: value}));
    }
}

fn page(behaviour: &Value, at: usize) -> Value {
    let pages = behaviour["pages"].as_array().cloned().unwrap_or(vec![json!(["echo"])]);
    let tool =
        |name: &Value| json!({"name": name, "description": "Does it.", "inputSchema": {"type": "object"}});
    let mut page =
        json!({"tools": pages[at % pages.len()].as_array().unwrap().iter().map(tool).collect::<Value>()});
    if at + 1 < pages.len() || behaviour["endless"] == true {
        page["nextCursor"] = json!((at + 1).to_string());
    }
    page
}

fn call(params: &Value) -> (&'static str, Value) {
    let input = &params["arguments"];
    play_steps(&input["steps"]);
    match (input.get("error"), input.get("result")) {
        (Some(error), _) => ("error", error.clone()),
        (_, Some(result)) => ("result", result.clone()),
        _ => ("result", json!({"content": [{"type": "text", "text": params["name"]}]})),
    }
}

fn play_steps(steps: &Value) {
    if steps.is_array() {
        play(&script::script(steps.clone()), |step| assert!(super::perform(step)));
    }
}
