//! Claude Code's stream-json. `{"fail": STATUS}` ends the turn as a failed API request does, and
//! `{"result": {...}}` adds fields to the result.

use serde_json::{Value, json};

use super::{log, perform, play, receive, script, send};

pub fn serve(resume: Option<String>) {
    let is_forgetful = std::env::var_os("FAKE_FORGETS").is_some();
    if let Some(id) = resume.as_ref().filter(|_| is_forgetful) {
        let errors = [format!("No conversation found with session ID: {id}")];
        send(
            json!({"type": "result", "subtype": "error_during_execution", "is_error": true, "errors": errors, "permission_denials": []}),
        );
        std::process::exit(1);
    }
    let session = resume.unwrap_or_else(|| format!("fake-{}", std::process::id()));
    let mut turns = 0;
    while let Some(message) = receive() {
        if let Some(prompt) = message["message"]["content"].as_str() {
            turns += 1;
            turn(prompt, &session, turns);
        } else {
            log(json!({"control": message["request"]}));
            let mut reply = json!({"account": {"apiKeySource": "ANTHROPIC_API_KEY"}});
            if std::env::var_os("FAKE_IGNORES_HOOKS").is_none() {
                reply["hooks_applied"] = true.into();
            }
            send(
                json!({"type": "control_response", "response": {"subtype": "success", "request_id": message["request_id"], "response": reply}}),
            );
        }
    }
}

fn turn(prompt: &str, session: &str, number: u32) {
    send(json!({"type": "system", "subtype": "init", "session_id": session, "model": "claude-fake"}));
    let mut result = json!({
        "type": "result", "subtype": "success", "is_error": false, "result": "", "permission_denials": [],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 11, "output_tokens": 7}, "total_cost_usd": 0.01 * f64::from(number),
    });
    play(prompt, |step| {
        if step.get("text").is_some() {
            result["result"] = script::text_of(step).into();
            send(
                json!({"type": "assistant", "message": {"content": [{"type": "text", "text": result["result"]}]}}),
            );
        } else if let Some(status) = step.get("fail") {
            (result["is_error"], result["api_error_status"], result["result"]) =
                (true.into(), status.clone(), "API Error".into());
        } else if let Some(fields) = step["result"].as_object() {
            fields.iter().for_each(|(name, value)| result[name] = value.clone());
        } else {
            result["result"] = "".into();
            call(step);
        }
    });
    send(result);
}

fn call(step: &Value) {
    let (name, input) = match step["write"].as_str() {
        Some(path) => ("Write", json!({"file_path": std::env::current_dir().unwrap().join(path)})),
        None => ("Bash", json!({"command": step["shell"]})),
    };
    let id = fastrand::u64(..).to_string();
    send(
        json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": id, "name": name, "input": input}]}}),
    );
    let hook = ask(json!({"subtype": "hook_callback", "input": {"tool_name": name, "tool_input": input}}));
    let is_allowed = match hook["hookSpecificOutput"]["permissionDecision"].as_str() {
        Some(decision) => decision == "allow",
        None => {
            ask(json!({"subtype": "can_use_tool", "tool_name": name, "input": input}))["behavior"] == "allow"
        }
    };
    let is_error = !(is_allowed && perform(step));
    send(
        json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": id, "is_error": is_error}]}}),
    );
}

fn ask(request: Value) -> Value {
    send(json!({"type": "control_request", "request_id": "fake", "request": request}));
    let reply = receive()
        .filter(|reply| reply["type"] == "control_response")
        .unwrap_or_else(|| std::process::exit(1));
    log(json!({"decision": reply["response"]["response"]}));
    reply["response"]["response"].clone()
}
