//! A request in Chat Completions.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::agent::definition::{ToolDefinition, is_valid_name};
use crate::agent::entry::{AssistantEntry, HistoryEntry, ModelCall};
use crate::config::ToolStyle;

/// About 1,000 tokens.
const BYTES_FOR_AN_IMAGE: usize = 3000;

#[skip_serializing_none]
#[derive(Serialize)]
pub struct ChatRequest<'a> {
    pub model: Option<&'a str>,
    pub stream: bool,
    pub stream_options: Option<StreamOptions>,
    pub reasoning_effort: Option<&'a str>,
    pub tools: Option<&'a RawValue>,
    pub messages: Vec<&'a RawValue>,
}

#[derive(Serialize)]
pub struct StreamOptions {
    pub include_usage: bool,
}

/// An entry with its JSON for a request, which is made once and sent at every step.
pub struct EncodedEntry {
    pub entry: HistoryEntry,
    json: Box<RawValue>,
}

/// How this endpoint wants the entries written.
#[derive(Clone, Copy)]
pub struct Style {
    pub tools: ToolStyle,
    /// DeepSeek wants `reasoning_content` on every reply, even one that had none. Other servers refuse the field.
    pub has_reasoning_content: bool,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum ChatMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    /// The two APIs write the parts differently.
    #[serde(rename = "user")]
    UserWithImages {
        content: Vec<Value>,
    },
    Assistant(ChatAssistantMessage<'a>),
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct ChatAssistantMessage<'a> {
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<SentCall<'a>>,
    reasoning_content: Option<&'a str>,
    reasoning_details: Option<&'a [Value]>,
    reasoning: Option<&'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct SentCall<'a> {
    id: &'a str,
    function: Function<'a>,
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
pub struct Function<'a> {
    pub name: &'a str,
    pub arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ChatTool<'a> {
    function: &'a ToolDefinition,
}

pub fn system(instructions: &str) -> Box<RawValue> {
    encode(&ChatMessage::System { content: instructions })
}

pub fn tools(definitions: &[ToolDefinition]) -> Box<RawValue> {
    encode(&definitions.iter().map(|function| ChatTool { function }).collect::<Vec<_>>())
}

impl EncodedEntry {
    pub fn new(entry: HistoryEntry, style: Style) -> Self {
        Self { json: encode_entry(&entry, style), entry }
    }

    /// Call this after changing the entry or the style.
    pub fn encode_again(&mut self, style: Style) {
        self.json = encode_entry(&self.entry, style);
    }

    /// What it takes of the context. An image takes far less than its encoding.
    pub fn bytes(&self) -> usize {
        let images = if let HistoryEntry::User { images, .. } = &self.entry { &images[..] } else { &[] };
        let encoded: usize = images.iter().map(|image| image.base64.len()).sum();
        self.json.get().len() - encoded + images.len() * BYTES_FOR_AN_IMAGE
    }

    pub(super) fn json(&self) -> &RawValue {
        &self.json
    }
}

impl<'a> ChatMessage<'a> {
    /// Without any reasoning.
    pub fn of(entry: &'a HistoryEntry, style: ToolStyle) -> Self {
        match (entry, style) {
            (HistoryEntry::User { text, images, .. }, _) if images.is_empty() => {
                Self::User { content: text.into() }
            }
            (HistoryEntry::User { text, images, .. }, _) => {
                let images = images
                    .iter()
                    .map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
                Self::UserWithImages {
                    content: images.chain([json!({"type": "text", "text": text})]).collect(),
                }
            }
            (HistoryEntry::Tool { id, text }, ToolStyle::Native) => {
                Self::Tool { tool_call_id: id, content: text }
            }
            (HistoryEntry::Tool { text, .. }, ToolStyle::Json) => {
                Self::User { content: format!("<tool_result>\n{text}\n</tool_result>").into() }
            }
            (HistoryEntry::Assistant(said), ToolStyle::Native) => Self::Assistant(ChatAssistantMessage {
                tool_calls: said.calls.iter().map(SentCall::of).collect(),
                ..ChatAssistantMessage::saying(&said.text)
            }),
            (HistoryEntry::Assistant(said), ToolStyle::Json) => {
                let mut lines = vec![said.text.clone()];
                lines.extend(said.calls.iter().map(as_action));
                Self::Assistant(ChatAssistantMessage::saying(lines.join("\n").trim().to_owned()))
            }
        }
    }
}

impl<'a> ChatAssistantMessage<'a> {
    pub fn saying(text: impl Into<Cow<'a, str>>) -> Self {
        Self { content: text.into(), ..Self::default() }
    }

    /// Each server wants the reasoning back in the form that it sent.
    fn add_reasoning(&mut self, said: &'a AssistantEntry, style: Style) {
        if style.has_reasoning_content {
            self.reasoning_content = Some(&said.reasoning);
        }
        if !said.reasoning_details.is_empty() {
            self.reasoning_details = Some(&said.reasoning_details);
        } else if !said.plain_reasoning.is_empty() && !said.calls.is_empty() {
            self.reasoning = Some(&said.plain_reasoning);
        }
    }
}

impl<'a> SentCall<'a> {
    fn of(call: &'a ModelCall) -> Self {
        Self { id: &call.id, function: Function::of(call), extra_content: call.extra_content.as_ref() }
    }
}

impl<'a> Function<'a> {
    /// Servers check the calls in a request, so a malformed one goes back in a form that passes.
    pub fn of(call: &'a ModelCall) -> Self {
        let is_object =
            serde_json::from_str::<&RawValue>(&call.arguments).is_ok_and(|raw| raw.get().starts_with('{'));
        Self {
            name: if is_valid_name(&call.name) { &call.name } else { "invalid" },
            arguments: if is_object { &call.arguments } else { "{}" },
        }
    }
}

/// The call as a model writes it with `tool_style = "json"`.
fn as_action(call: &ModelCall) -> String {
    match call.name.as_str() {
        "" => call.arguments.clone(),
        name => format!(r#"{{"tool": {}, "input": {}}}"#, Value::from(name), call.arguments),
    }
}

fn encode_entry(entry: &HistoryEntry, style: Style) -> Box<RawValue> {
    let mut message = ChatMessage::of(entry, style.tools);
    if let (ChatMessage::Assistant(reply), HistoryEntry::Assistant(said)) = (&mut message, entry) {
        reply.add_reasoning(said, style);
    }
    encode(&message)
}

fn encode(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("its keys are all strings")
}
