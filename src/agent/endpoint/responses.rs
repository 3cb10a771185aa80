//! OpenAI's Responses API, without which its current models cannot both reason and call tools.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::chat_request::{ChatAssistantMessage, ChatMessage, Function};
use super::error::{ErrorJson, ReportedError, RequestError, parse, unreadable};
use super::reply::{Finish, InputDetails, ModelReply, ReplyPhase};
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::{HistoryEntry, ModelCall};
use crate::config::ToolStyle;
use crate::domain::Usage;

pub const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

#[skip_serializing_none]
#[derive(Serialize)]
pub struct ResponsesRequest<'a> {
    pub model: Option<&'a str>,
    pub stream: bool,
    pub store: bool,
    pub include: Option<[&'static str; 1]>,
    pub reasoning: Option<Reasoning<'a>>,
    pub instructions: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ResponsesTool<'a>>,
    pub input: Vec<InputItem<'a>>,
}

#[derive(Serialize)]
pub struct Reasoning<'a> {
    pub effort: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
pub struct ResponsesTool<'a> {
    #[serde(flatten)]
    definition: &'a ToolDefinition,
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputItem<'a> {
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
    #[serde(untagged)]
    Message(ChatMessage<'a>),
    /// An item of an earlier reply, exactly as it came.
    #[serde(untagged)]
    Item(&'a Value),
}

impl<'a> ResponsesTool<'a> {
    pub fn of(definition: &'a ToolDefinition) -> Self {
        // A strict tool could have no optional input.
        Self { definition, strict: false }
    }
}

/// The conversation as a request's `input`. The server keeps nothing, so all of it is sent.
pub fn input<'a>(entries: impl Iterator<Item = &'a HistoryEntry>, style: ToolStyle) -> Vec<InputItem<'a>> {
    let mut input = Vec::new();
    for entry in entries {
        match (entry, style) {
            (HistoryEntry::Assistant(said), _) if !said.items.is_empty() => {
                input.extend(said.items.iter().map(InputItem::Item));
            }
            (HistoryEntry::Assistant(said), ToolStyle::Native) => {
                if !said.text.is_empty() {
                    input.push(InputItem::Message(ChatMessage::Assistant(ChatAssistantMessage::saying(
                        &said.text,
                    ))));
                }
                for call in &said.calls {
                    let Function { name, arguments } = Function::of(call);
                    input.push(InputItem::FunctionCall { call_id: &call.id, name, arguments });
                }
            }
            (HistoryEntry::Tool { id, text }, ToolStyle::Native) => {
                input.push(InputItem::FunctionCallOutput { call_id: id, output: text });
            }
            (HistoryEntry::User { text, images, .. }, _) if !images.is_empty() => {
                let images =
                    images.iter().map(|image| json!({"type": "input_image", "image_url": image.data_url()}));
                let content = images.chain([json!({"type": "input_text", "text": text})]).collect();
                input.push(InputItem::Message(ChatMessage::UserWithImages { content }));
            }
            _ => input.push(InputItem::Message(ChatMessage::of(entry, style))),
        }
    }
    input
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum ResponseEvent {
    #[serde(rename = "response.output_text.delta")]
    Text { delta: String },
    #[serde(rename = "response.output_item.done")]
    Item { item: Value },
    #[serde(rename = "response.completed")]
    Completed { response: ResponseBody },
    #[serde(rename = "response.incomplete", alias = "response.failed")]
    CutShort { response: ResponseBody },
    #[serde(rename = "error")]
    Error,
    #[serde(other)]
    Other,
}

/// A gateway may send an error that is no event of this API.
#[derive(Deserialize)]
struct BareError {
    error: ErrorJson,
}

#[derive(Deserialize)]
struct ResponseBody {
    model: Option<String>,
    output: Option<Vec<Value>>,
    usage: Option<Counts>,
    error: Option<ErrorJson>,
    status: Option<String>,
    incomplete_details: Option<Incomplete>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<InputDetails>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputItem {
    Message {
        content: Vec<TextPart>,
        phase: Option<ReplyPhase>,
    },
    FunctionCall {
        call_id: String,
        name: String,
        arguments: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct TextPart {
    text: Option<String>,
    refusal: Option<String>,
}

#[derive(Default)]
pub struct ResponsesReader {
    pub reply: ModelReply,
}

impl ResponsesReader {
    /// Adds an event to the reply, and returns the new text in it.
    pub fn add(&mut self, data: &[u8]) -> Result<String, RequestError> {
        let reported = |error: &ErrorJson| RequestError::Reported(ReportedError::in_reply(error, data));
        let event = parse(data).map_err(|unreadable| match parse(data) {
            Ok(BareError { error }) => reported(&error),
            Err(_) => unreadable,
        })?;
        match event {
            ResponseEvent::Text { delta } => {
                self.reply.said.text.push_str(&delta);
                return Ok(delta);
            }
            ResponseEvent::Item { item } => self.reply.said.items.push(item),
            ResponseEvent::Completed { response } => self.end(response, Finish::Whole, data)?,
            ResponseEvent::CutShort { response } => self.end(response, Finish::named("incomplete"), data)?,
            ResponseEvent::Error => return Err(reported(&parse(data)?)),
            ResponseEvent::Other => {}
        }
        Ok(String::new())
    }

    /// For a server that does not stream.
    pub fn add_whole(&mut self, body: &[u8]) -> Result<(), RequestError> {
        self.end(parse(body)?, Finish::Whole, body)
    }

    /// `by_default` is how it ended if `response` does not say.
    fn end(&mut self, response: ResponseBody, by_default: Finish, data: &[u8]) -> Result<(), RequestError> {
        if let Some(error) = &response.error {
            return Err(RequestError::Reported(ReportedError::in_reply(error, data)));
        }
        let reason = response.incomplete_details.and_then(|details| details.reason).or(response.status);
        self.reply.finish = Some(reason.map_or(by_default, |reason| Finish::named(&reason)));
        self.reply.model = response.model;
        if let Some(Counts { input_tokens, output_tokens, input_tokens_details }) = response.usage {
            let cached = InputDetails::cached(input_tokens_details);
            self.reply.usage = Usage { input_tokens, output_tokens, cached, ..Usage::default() };
        }
        // Some servers list the items only here, and some only as they stream.
        let listed = response.output.unwrap_or_default();
        if listed.len() > self.reply.said.items.len() {
            self.reply.said.items = listed;
        }
        self.read_items()
    }

    fn read_items(&mut self) -> Result<(), RequestError> {
        let said = &mut self.reply.said;
        let mut commentary = Vec::new();
        let mut answer = Vec::new();
        said.calls.clear();
        for item in &said.items {
            if item["status"] == "incomplete" && self.reply.finish == Some(Finish::Whole) {
                self.reply.finish = Some(Finish::named("incomplete"));
            }
            match OutputItem::deserialize(item)
                .map_err(|error| unreadable(&error, item.to_string().as_bytes()))?
            {
                OutputItem::Message { content, phase } => {
                    if content.iter().any(|part| part.refusal.as_ref().is_some_and(|it| !it.is_empty())) {
                        self.reply.finish = Some(Finish::Refused);
                    }
                    let text: String =
                        content.into_iter().filter_map(|part| part.text.or(part.refusal)).collect();
                    let phase = phase.unwrap_or_default();
                    if phase == ReplyPhase::Commentary {
                        commentary.push(text)
                    } else {
                        answer.push(text)
                    }
                    if phase != ReplyPhase::Commentary || answer.is_empty() {
                        self.reply.phase = phase;
                    }
                }
                OutputItem::FunctionCall { call_id, name, arguments } => {
                    said.calls.push(ModelCall { id: call_id, name, arguments, extra_content: None });
                }
                OutputItem::Other => {}
            }
        }
        let messages = if answer.is_empty() { commentary } else { answer };
        if !messages.is_empty() {
            said.text = messages.join("\n\n");
        } else if !said.text.is_empty() {
            // The text was streamed and its item never ended, so the items do not hold all that was said.
            said.items.clear();
        }
        Ok(())
    }
}
