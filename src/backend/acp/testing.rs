//! Reading a recorded stream as the client would.

use agent_client_protocol_schema::v1::RequestPermissionRequest;

use super::Dialect;
use super::reader::Reader;
use crate::backend::reading::Update;
use crate::backend::reading::testing::stream;

/// All that a prompt's messages in `tests/fixtures/streams/NAME.jsonl` tell the turn.
pub fn read(dialect: impl Dialect + 'static, name: &str) -> Vec<Update> {
    let mut reader = Reader::new(dialect);
    let mut updates = Vec::new();
    for mut message in stream(name) {
        let params = message["params"].take();
        updates.extend(match message["method"].as_str() {
            Some("session/request_permission") => {
                let request: RequestPermissionRequest = serde_json::from_value(params).unwrap();
                reader.calls.note_request(&request.tool_call, &*reader.dialect)
            }
            Some(method) => reader.notification(method, params),
            None if message["error"].is_object() => reader.end_prompt(Some(Err(message["error"].take()))),
            None => reader.end_prompt(Some(Ok(message["result"].take()))),
        });
    }
    updates
}
