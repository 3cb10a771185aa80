//! Each dialect on a stream that was recorded from its CLI.

use agent_client_protocol_schema::v1::RequestPermissionRequest;

use super::Dialect;
use super::reader::AcpReader;
use crate::backend::reading::BackendUpdate;
use crate::backend::reading::testing::stream;
use crate::domain::{Action, Event, Usage};

/// All that a prompt's messages in `tests/fixtures/streams/NAME.jsonl` tell the turn.
fn read(dialect: impl Dialect + 'static, name: &str) -> Vec<BackendUpdate> {
    let mut reader = AcpReader::new(dialect);
    let mut updates = Vec::new();
    for mut message in stream(name) {
        let params = message["params"].take();
        updates.extend(match message["method"].as_str() {
            Some("session/request_permission") => {
                let request: RequestPermissionRequest = serde_json::from_value(params).unwrap();
                reader.calls.note_request(&request.tool_call, &*reader.dialect)
            }
            Some(method) => match reader.dialect.hooked_call(method, params.clone()) {
                Some(call) => {
                    call.map(|proposed| reader.calls.announce(&proposed.id, proposed.actions)).unwrap()
                }
                None => reader.notification(method, params),
            },
            None => reader.end_prompt(Some(Ok(message["result"].take()))),
        });
    }
    updates
}

/// The model made a command, an edit and a refused command, and then said "done". Returns the tokens that were counted.
pub fn assert_reads_calls(dialect: impl Dialect + 'static, cli: &str) -> (Option<u64>, Option<u64>) {
    let mut updates = read(dialect, &format!("{cli}/calls"));
    assert_eq!(updates.pop(), Some(BackendUpdate::Ended(Ok(crate::backend::PromptEnd::Complete))));
    let (mut actions, mut texts, mut usage) = (Vec::new(), Vec::new(), Usage::default());
    for update in updates {
        match update {
            BackendUpdate::Event(Event::Started { action, .. }) => actions.push(action),
            BackendUpdate::Event(Event::Text { text }) => texts.push(text),
            BackendUpdate::Spent(spent) => usage.add(spent),
            _ => {}
        }
    }
    let run = |command: &str| Action::Run { command: command.into() };
    assert_eq!(
        actions,
        [run("touch a.txt"), Action::Edit { path: "/project/b.txt".into() }, run("git tag v1")]
    );
    assert_eq!(texts, ["I begin.", "done"]);
    (usage.input_tokens, usage.output_tokens)
}
