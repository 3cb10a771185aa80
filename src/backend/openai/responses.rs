//! OpenAI's Responses API, without which its current models cannot both reason and call tools.

use serde::Deserialize;
use serde_json::{Value, json};

use super::history::{Call, Entry, Said};
use crate::config::ToolStyle;

/// What one event of a stream, or a whole response, tells.
#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum Event {
    #[serde(rename = "response.output_text.delta")]
    Text { delta: String },
    #[serde(rename = "response.output_item.done")]
    Item { item: Value },
    #[serde(rename = "response.completed", alias = "response.incomplete", alias = "response.failed")]
    Ended { response: Response },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Response {
    pub model: Option<String>,
    #[serde(default)]
    pub output: Vec<Value>,
    #[serde(default)]
    pub usage: Value,
    #[serde(default)]
    pub error: Value,
    status: Option<String>,
    incomplete_details: Option<Incomplete>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    Message { content: Vec<Part>, phase: Option<String> },
    FunctionCall { call_id: String, name: String, arguments: String },
}

#[derive(Deserialize)]
struct Part {
    #[serde(alias = "refusal", default)]
    text: String,
}

impl Response {
    /// In the words of Chat Completions.
    pub fn finish_reason(&self) -> String {
        match (&self.incomplete_details, self.status.as_deref()) {
            (Some(details), _) => details.reason.clone(),
            (None, None | Some("completed")) => "stop".to_owned(),
            (None, Some(other)) => other.to_owned(),
        }
    }
}

pub fn said(items: Vec<Value>) -> Said {
    let (mut said, mut commentary, mut answer) = (Said::default(), Vec::new(), Vec::new());
    for item in items.iter().flat_map(Item::deserialize) {
        match item {
            Item::Message { content, phase } => {
                let text: String = content.into_iter().map(|part| part.text).collect();
                if phase.as_deref() == Some("commentary") { commentary.push(text) } else { answer.push(text) }
            }
            Item::FunctionCall { call_id, name, arguments } => {
                said.calls.push(Call { id: call_id, name, arguments, extra_content: None })
            }
        }
    }
    Said { text: if answer.is_empty() { commentary } else { answer }.join("\n\n"), items, ..said }
}

/// The conversation as a request's `input`. The server keeps nothing, so all of it is sent.
pub fn input<'a>(entries: impl Iterator<Item = &'a Entry>, style: ToolStyle) -> Vec<Value> {
    let mut input = Vec::new();
    for entry in entries {
        match (entry, style) {
            (Entry::Assistant(said), _) if !said.items.is_empty() => input.extend_from_slice(&said.items),
            (Entry::Assistant(said), ToolStyle::Native) => {
                input.extend(
                    (!said.text.is_empty()).then(|| json!({"role": "assistant", "content": said.text})),
                );
                for call in &said.calls {
                    let function = &call.wire()["function"];
                    let (name, arguments) = (&function["name"], &function["arguments"]);
                    input.push(json!({"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments}));
                }
            }
            (Entry::Tool { id, text }, ToolStyle::Native) => {
                input.push(json!({"type": "function_call_output", "call_id": id, "output": text}))
            }
            _ => input.push(entry.as_chat_message(style)),
        }
    }
    input
}

/// From its form in Chat Completions. A strict tool could have no optional input.
pub fn tool(chat_tool: &Value) -> Value {
    let mut tool = chat_tool["function"].clone();
    (tool["type"], tool["strict"]) = ("function".into(), false.into());
    tool
}
