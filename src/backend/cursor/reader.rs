//! From the messages of one run of cursor-agent to our updates.

use super::messages::{
    CallReport, CallStage, ConnectionNotice, CursorMessage, KeySource, Retry, RunResult, Subtype, System,
};
use crate::backend::reading::{BackendUpdate, Gaps, usage_with_cache_apart};
use crate::backend::{PromptEnd, diagnose};
use crate::domain::{Billing, Event, Usage};

#[derive(Default)]
pub struct CursorReader {
    /// The chat's id, from when cursor has given it.
    pub chat: Option<String>,
    billing: Option<Billing>,
    /// The messages since the last call. `None` until the model has said or done something.
    answer: Option<Vec<String>>,
    gaps: Gaps,
}

impl CursorReader {
    pub fn read(&mut self, message: CursorMessage) -> Vec<BackendUpdate> {
        match message {
            CursorMessage::System(System::Init { session_id, model, api_key_source }) => {
                self.chat.clone_from(&session_id);
                self.billing = api_key_source.map(|source| match source {
                    KeySource::Login => Billing::Subscription,
                    KeySource::Key => Billing::ApiKey,
                });
                vec![Event::Opened { backend_session_id: session_id, model }.into()]
            }
            CursorMessage::Assistant(assistant) => {
                let text = assistant.into_text();
                self.answer.get_or_insert_default().push(text.clone());
                vec![Event::Said { text }.into()]
            }
            CursorMessage::ToolCall(call) => self.read_call(*call),
            CursorMessage::Connection(ConnectionNotice::Reconnecting) => {
                vec![BackendUpdate::Retrying {
                    cause: diagnose::no_response("the connection was lost"),
                    wait: None,
                }]
            }
            CursorMessage::Retry(Retry::Starting { is_resume }) => {
                if !is_resume {
                    self.answer = Some(Vec::new());
                }
                vec![Event::Thinking.into()]
            }
            CursorMessage::Result(Ok(outcome)) => self.read_outcome(outcome),
            CursorMessage::Result(Err(error)) => {
                vec![BackendUpdate::Ended(Err(diagnose::unreadable("result", &error)))]
            }
            CursorMessage::Unreadable(error) => {
                self.gaps.add(&error);
                vec![Event::Thinking.into()]
            }
            CursorMessage::Other => vec![Event::Thinking.into()],
        }
    }

    fn read_call(
        &mut self,
        CallReport { subtype, call_id: id, tool_call: call }: CallReport,
    ) -> Vec<BackendUpdate> {
        match subtype {
            CallStage::Started => {
                self.answer = Some(Vec::new());
                vec![Event::Started { id, action: call.action() }.into()]
            }
            CallStage::Completed => {
                let mut updates = Vec::new();
                if call.was_refused() {
                    updates.push(Event::Denied { action: call.action() }.into());
                }
                let text = call.printed();
                if !text.is_empty() {
                    updates.push(Event::Printed { id: id.clone(), text }.into());
                }
                updates.push(Event::Finished { id, ok: call.has_succeeded() }.into());
                updates
            }
            CallStage::Other => vec![Event::Thinking.into()],
        }
    }

    fn read_outcome(&mut self, outcome: RunResult) -> Vec<BackendUpdate> {
        let counts = &outcome.usage;
        let (read, written) = (counts.cache_read_tokens, counts.cache_write_tokens);
        let usage = usage_with_cache_apart(counts.input_tokens, counts.output_tokens, read, written);
        let spent = BackendUpdate::Spent(Usage { billing: self.billing, ..usage });
        if outcome.is_error || outcome.subtype != Subtype::Success {
            let words = outcome.error.or(outcome.result).filter(|words| !words.is_empty());
            let failure = diagnose::failure(
                None,
                words.as_deref().unwrap_or("it reported an error, and gave no cause"),
            );
            return vec![spent, BackendUpdate::Ended(Err(failure))];
        }
        // `result` runs all the narration together, so it serves only when nothing else has come.
        let text =
            self.answer.take().map(|messages| messages.join("\n\n")).or(outcome.result).unwrap_or_default();
        vec![
            spent,
            Event::Said { text }.into(),
            BackendUpdate::Ended(Ok(self.gaps.qualify(PromptEnd::Complete))),
        ]
    }
}
