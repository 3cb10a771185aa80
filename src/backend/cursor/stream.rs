//! cursor-agent's stream-json.

use serde_json::Value;

use crate::backend::{Answer, Turn, diagnose, items_at, string_at, text_at, tokens};
use crate::domain::{Action, Billing, Event, Failure, Usage};
use crate::process::Pipe;

/// Reads to the `result` event, and no further: the process may stay, or its children hold the pipe.
pub async fn read(pipe: &mut Pipe, chat: &mut Option<String>, turn: &dyn Turn) -> Result<Answer, Failure> {
    let (mut billing, mut last_message) = (None, None);
    while let Some(event) = pipe.next().await {
        match (text_at(&event, "/type"), text_at(&event, "/subtype")) {
            ("system", "init") => {
                *chat = string_at(&event, "/session_id");
                billing = string_at(&event, "/apiKeySource")
                    .map(|source| if source == "login" { Billing::Subscription } else { Billing::ApiKey });
                turn.emit(Event::Opened {
                    backend_session_id: chat.clone(),
                    model: string_at(&event, "/model"),
                });
            }
            ("assistant", _) => {
                let text: String = items_at(&event, "/message/content")
                    .iter()
                    .map(|block| text_at(block, "/text"))
                    .collect();
                last_message = Some(text.clone());
                turn.emit(Event::Said { text });
            }
            ("tool_call", stage) => tool_call(&event, stage, turn),
            ("connection", "reconnecting") => {
                turn.retrying(diagnose::no_response("the connection was lost"), None)
            }
            ("result", _) => {
                let input = ["inputTokens", "cacheReadTokens", "cacheWriteTokens"];
                turn.spent(Usage { billing, ..tokens(&event["usage"], &input, "outputTokens") });
                if event["is_error"] == true {
                    return Err(diagnose::failure(
                        None,
                        event["result"].as_str().unwrap_or(text_at(&event, "/error")),
                    ));
                }
                // `result` runs all the narration together, so it is only the last resort.
                turn.emit(Event::Said {
                    text: last_message.unwrap_or_else(|| text_at(&event, "/result").into()),
                });
                return Ok(Answer::Complete);
            }
            _ => turn.emit(Event::Thinking),
        }
    }
    Err(diagnose::ended(&pipe.exit().await))
}

fn tool_call(event: &Value, stage: &str, turn: &dyn Turn) {
    let id = text_at(event, "/call_id").to_owned();
    // The call's key has siblings, in any order.
    let mut entries = event["tool_call"].as_object().into_iter().flatten();
    let found = entries.find_map(|(key, call)| Some((key.strip_suffix("ToolCall")?, call)));
    let (kind, call) = found.unwrap_or((text_at(event, "/tool_call/function/name"), &Value::Null));
    let refusal = ["rejected", "permissionDenied", "readPermissionDenied", "writePermissionDenied"]
        .into_iter()
        .find_map(|outcome| call["result"].get(outcome));
    // A refused call may have no `args`, but then the refusal names what was refused.
    let text = |pointer| {
        string_at(&call["args"], pointer).or_else(|| string_at(refusal?, pointer)).unwrap_or_default()
    };
    let action = match kind {
        "read" | "ls" => Action::Read { path: text("/path").into() },
        "edit" | "write" | "delete" => Action::Edit { path: text("/path").into() },
        "shell" => Action::Run { command: text("/command") },
        "grep" => Action::Search { query: text("/pattern") },
        "glob" => Action::Search { query: text("/globPattern") },
        "webFetch" => Action::Fetch { target: text("/url") },
        "mcp" => Action::Tool { name: text("/toolName") },
        other => Action::Tool { name: other.to_owned() },
    };
    match stage {
        "started" => turn.emit(Event::Started { id, action }),
        "completed" => {
            if refusal.is_some() {
                turn.emit(Event::Denied { action });
            }
            turn.emit(Event::Finished { id, ok: call["result"].get("success").is_some() });
        }
        _ => {}
    }
}
