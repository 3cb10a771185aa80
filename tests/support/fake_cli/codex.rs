//! Just enough of `codex app-server` to reach a turn. The real one is tested in `tests/real`.

use serde_json::json;

use super::{play, receive, script, send};

pub fn serve() {
    while let Some(message) = receive() {
        if message.get("method").is_some() && message.get("id").is_some() {
            send(json!({"id": message["id"], "result": {"thread": {"id": "fake"}, "turn": {"id": "fake"}}}));
        }
        if let Some(prompt) = message["params"]["input"][0]["text"].as_str() {
            play(prompt, |step| {
                let item = json!({"type": "agentMessage", "id": "answer", "text": script::text_of(step)});
                send(json!({"method": "item/completed", "params": {"item": item}}));
            });
            send(json!({"method": "turn/completed", "params": {"turn": {"status": "completed"}}}));
        }
    }
}
