//! Making rmcp's replies from JSON.

use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// One object as both text and structure, since each host shows its model only one of the two.
pub fn reply(result: Value) -> CallToolResponse {
    let mut reply = CallToolResult::success(vec![ContentBlock::text(result.to_string())]);
    reply.is_error = Some(result.get("error").is_some());
    reply.meta = result.get("session_id").map(|id| wire(json!({"session_id": id})));
    reply.structured_content = Some(result);
    reply.into()
}

/// Adds a note to a complete reply. One that asks the host for input has no place for it.
pub fn with_note(response: CallToolResponse, note: &str) -> CallToolResponse {
    let CallToolResponse::Complete(CallToolResult { structured_content: Some(mut result), .. }) = response
    else {
        return response;
    };
    let mut notes = result["notes"].as_array().cloned().unwrap_or_default();
    notes.push(note.into());
    result["notes"] = notes.into();
    reply(result)
}

/// One of rmcp's types, from the JSON that the specification gives for it.
pub fn wire<T: DeserializeOwned>(message: Value) -> T {
    serde_json::from_value(message).expect("our own messages follow the specification")
}
