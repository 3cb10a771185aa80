//! Just enough of `codex app-server` to reach a turn. The real one is tested in `tests/real`.
//! `{"ask": REQUEST}` sends a request, and logs its result.

use serde_json::json;

use super::{log, play, receive, script, send};

pub fn serve() {
    while let Some(message) = receive() {
        if message.get("method").is_some() && message.get("id").is_some() {
            send(
                json!({"id": message["id"], "result": {"config": {}, "thread": {"id": "fake"}, "turn": {"id": "fake"}}}),
            );
        }
        if let Some(prompt) = message["params"]["input"][0]["text"].as_str() {
            play(prompt, |step| {
                if let Some(request) = step.get("ask") {
                    send(json!({"id": "ask", "method": request["method"], "params": request["params"]}));
                    return log(receive().unwrap_or_default()["result"].take());
                }
                let item = json!({"type": "agentMessage", "id": "answer", "text": script::text_of(step)});
                send(json!({"method": "item/completed", "params": {"threadId": "fake", "item": item}}));
            });
            send(
                json!({"method": "turn/completed", "params": {"threadId": "fake", "turn": {"status": "completed"}}}),
            );
        }
    }
}
