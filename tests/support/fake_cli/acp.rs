//! An ACP agent. `{"chunks": N}` streams the numbers below N, `{"request": METHOD, "params": {}}`
//! calls the client, `{"stop": REASON}` and `{"error": {}}` end the turn, and `"unasked": true` on a
//! call skips the request for permission. A call's `"kind"`, `"input"`, `"locations"` and last `"status"` replace the true ones, and `"unreported": true`
//! hides it. `FAKE_CAPABILITIES` and `FAKE_SESSION` hold JSON for its replies.

use serde_json::{Value, json};

use super::{log, name, perform, play, receive, script, send};

pub fn serve() {
    let configured =
        |name| std::env::var(name).map_or(json!({}), |text| serde_json::from_str(&text).unwrap());
    while let Some(message) = receive() {
        let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
        log(json!({"method": method, "params": params}));
        let (field, value) = match method {
            "initialize" => (
                "result",
                json!({"protocolVersion": 1, "agentCapabilities": configured("FAKE_CAPABILITIES")}),
            ),
            "session/new" => {
                let mut described = configured("FAKE_SESSION");
                described["sessionId"] = format!("fake-{}", std::process::id()).into();
                ("result", described)
            }
            "session/load" => {
                chunk("replayed history");
                ("result", json!({}))
            }
            "session/prompt" => turn(params["prompt"][0]["text"].as_str().unwrap()),
            _ => ("result", json!({})),
        };
        if let Some(id) = message.get("id") {
            send(json!({"jsonrpc": "2.0", "id": id, field: value}));
        }
    }
}

fn turn(prompt: &str) -> (&'static str, Value) {
    let mut reply = ("result", json!({"stopReason": "end_turn"}));
    play(prompt, |step| {
        if step.get("text").is_some() {
            chunk(&script::text_of(step));
        } else if let Some(count) = step["chunks"].as_u64() {
            (0..count).for_each(|number| chunk(&format!("{number} ")));
        } else if let Some(method) = step["request"].as_str() {
            request(method, step["params"].clone());
        } else if let Some(reason) = step.get("stop") {
            reply.1["stopReason"] = reason.clone();
        } else if let Some(error) = step.get("error") {
            reply = ("error", error.clone());
        } else {
            call(step);
        }
    });
    if name() == "gemini" {
        // The script that is loaded into the real one sends this.
        send(json!({"jsonrpc": "2.0", "method": "_understudy/finish", "params": {"reason": "STOP"}}));
    }
    reply
}

fn call(step: &Value) {
    if step["unreported"] == true {
        perform(step);
        return;
    }
    let mut call = match step["write"].as_str() {
        Some(path) => {
            json!({"kind": "edit", "title": "Write", "locations": [{"path": std::env::current_dir().unwrap().join(path)}]})
        }
        None => json!({"kind": "execute", "title": "Run a command", "rawInput": {"command": step["shell"]}}),
    };
    (call["toolCallId"], call["sessionUpdate"]) = (fastrand::u64(..).to_string().into(), "tool_call".into());
    if let Some(kind) = step.get("kind") {
        call["kind"] = kind.clone();
    }
    if let Some(input) = step.get("input") {
        call["rawInput"] = input.clone();
    }
    if let Some(locations) = step.get("locations") {
        call["locations"] = locations.clone();
    }
    update(call.clone());
    let options = ["allow_always", "allow_once", "reject_once"]
        .map(|kind| json!({"optionId": kind, "name": kind, "kind": kind}));
    let ask = || {
        request(
            "session/request_permission",
            json!({"toolCall": {"toolCallId": call["toolCallId"]}, "options": options}),
        )
    };
    let is_allowed = step["unasked"] == true || ask()["result"]["outcome"]["optionId"] == "allow_once";
    let status = if is_allowed && perform(step) { "completed" } else { "failed" };
    let status = step["status"].as_str().unwrap_or(status);
    update(json!({"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}));
}

fn request(method: &str, mut params: Value) -> Value {
    params["sessionId"] = "fake".into();
    // The same id as the client's own prompt, as some agents use.
    send(json!({"jsonrpc": "2.0", "id": 3, "method": method, "params": params}));
    let reply =
        receive().filter(|reply| reply.get("method").is_none()).unwrap_or_else(|| std::process::exit(1));
    log(json!({"asked": method, "reply": reply}));
    reply
}

fn chunk(text: &str) {
    update(json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}));
}

fn update(update: Value) {
    send(
        json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "fake", "update": update}}),
    );
}
