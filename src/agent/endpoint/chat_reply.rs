//! Putting a reply together from what a Chat Completions server sends. Any field may be absent or null.

use serde::Deserialize;
use serde_json::Value;

use super::error::{ErrorJson, ReportedError, RequestError, parse};
use super::reply::{Finish, InputDetails, ModelReply};
use crate::agent::entry::ModelCall;
use crate::domain::Usage;

/// One event of a stream, or the whole reply of a server that does not stream.
#[derive(Deserialize)]
struct ChatChunk {
    object: Option<String>,
    model: Option<String>,
    choices: Option<Vec<ChatChoice>>,
    usage: Option<Counts>,
    error: Option<ErrorJson>,
}

#[derive(Deserialize)]
struct ChatChoice {
    delta: Option<ChatDelta>,
    message: Option<ChatDelta>,
    finish_reason: Option<String>,
    /// The model's own reason, which OpenRouter may give as `stop`.
    native_finish_reason: Option<String>,
    error: Option<ErrorJson>,
}

#[derive(Deserialize)]
struct ChatDelta {
    content: Option<DeltaContent>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<CallPiece>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DeltaContent {
    Text(String),
    Parts(Vec<ContentPart>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    #[serde(alias = "output_text")]
    Text { text: String },
    /// Such as Mistral's reasoning.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct CallPiece {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionPiece>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct FunctionPiece {
    name: Option<String>,
    /// A piece of JSON text, though some servers send the whole object.
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<InputDetails>,
}

#[derive(Default)]
pub struct ChatReader {
    pub reply: ModelReply,
    /// The server's number for each of the calls.
    indexes: Vec<Option<i64>>,
    /// Whether usage has come after the last of the text, as it does at the end of a whole reply.
    pub has_closing_usage: bool,
}

impl ChatReader {
    /// Adds a chunk to the reply, and returns the new text in it.
    pub fn add(&mut self, data: &[u8]) -> Result<String, RequestError> {
        let chunk: ChatChunk = parse(data)?;
        let reported = |error| RequestError::Reported(ReportedError::in_reply(error, data));
        if let Some(error) = &chunk.error {
            return Err(reported(error));
        }
        if chunk.object.as_deref() == Some("error") {
            return Err(reported(&parse(data)?));
        }
        // Some servers repeat a running total in every chunk.
        if let Some(Counts { prompt_tokens, completion_tokens, prompt_tokens_details }) = chunk.usage {
            let cached = InputDetails::cached(prompt_tokens_details);
            self.has_closing_usage = prompt_tokens.or(completion_tokens).is_some();
            self.reply.usage = Usage {
                input_tokens: prompt_tokens,
                output_tokens: completion_tokens,
                cached,
                ..Usage::default()
            };
        }
        // Azure's first chunk has an empty name.
        if self.reply.model.is_none() {
            self.reply.model = chunk.model.filter(|name| !name.is_empty());
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(String::new()) };
        if let Some(error) = &choice.error {
            return Err(reported(error));
        }
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            self.set_finish(Finish::named(&reason));
        }
        if choice.native_finish_reason.is_some_and(|reason| Finish::named(&reason) == Finish::TokenLimit) {
            self.set_finish(Finish::TokenLimit);
        }
        let text = choice.delta.or(choice.message).map(|delta| self.add_delta(delta)).unwrap_or_default();
        self.has_closing_usage &= text.is_empty();
        Ok(text)
    }

    /// A gateway may add a last chunk that says `stop` after the model's own reason.
    fn set_finish(&mut self, finish: Finish) {
        if finish != Finish::Whole || self.reply.finish.is_none() {
            self.reply.finish = Some(finish);
        }
    }

    fn add_delta(&mut self, delta: ChatDelta) -> String {
        let mut text = delta.content.map(DeltaContent::into_text).unwrap_or_default();
        if let Some(refusal) = delta.refusal.filter(|refusal| !refusal.is_empty()) {
            text.push_str(&refusal);
            self.set_finish(Finish::Refused);
        }
        self.reply.said.text.push_str(&text);
        self.reply.said.reasoning.extend(delta.reasoning_content);
        self.reply.said.plain_reasoning.extend(delta.reasoning);
        delta.reasoning_details.into_iter().flatten().for_each(|piece| self.add_reasoning_detail(piece));
        delta.tool_calls.into_iter().flatten().for_each(|piece| self.add_to_call(piece));
        text
    }

    /// A block of text is streamed in pieces, and its signature comes with the last. The blocks stay untyped,
    /// since every field that a provider has put in one must go back.
    fn add_reasoning_detail(&mut self, piece: Value) {
        let details = &mut self.reply.said.reasoning_details;
        let is_continued = |last: &&mut Value| {
            last["type"] == piece["type"]
                && last["index"] == piece["index"]
                && piece["type"] != "reasoning.encrypted"
        };
        let Some(fields) = piece.as_object() else { return };
        let Some(last) = details.last_mut().filter(is_continued) else { return details.push(piece) };
        for (key, value) in fields {
            match (&mut last[key], value) {
                (Value::String(text), Value::String(more)) if key == "text" || key == "summary" => {
                    text.push_str(more)
                }
                (Value::String(_), blank) if blank.is_null() || blank == "" => {}
                (known, _) => *known = value.clone(),
            }
        }
    }

    /// Servers variously leave out the index, give every call index 0, and leave out the id.
    fn add_to_call(&mut self, piece: CallPiece) {
        let function = piece.function.unwrap_or_default();
        let id = piece.id.unwrap_or_default();
        let name = function.name.unwrap_or_default();
        let calls = &mut self.reply.said.calls;
        let latest = self.indexes.iter().rposition(|index| piece.index.is_none() || *index == piece.index);
        // A piece that names a tool begins a new call, unless its id or its index shows that it repeats the name.
        let is_continued = |call: &ModelCall| {
            let is_same = if id.is_empty() { piece.index.is_some() } else { id == call.id };
            name.is_empty() || call.name.is_empty() || is_same
        };
        let at = match latest {
            Some(at) if is_continued(&calls[at]) => at,
            _ => {
                self.indexes.push(piece.index);
                calls.push(ModelCall::default());
                calls.len() - 1
            }
        };
        let call = &mut calls[at];
        if call.id.is_empty() {
            call.id = id;
        }
        if call.name.is_empty() {
            call.name = name;
        }
        match function.arguments {
            None => {}
            Some(Value::String(text)) => call.arguments.push_str(&text),
            Some(object) => call.arguments.push_str(&object.to_string()),
        }
        if piece.extra_content.is_some() {
            call.extra_content = piece.extra_content;
        }
    }
}

impl DeltaContent {
    fn into_text(self) -> String {
        let text_of = |part| match part {
            ContentPart::Text { text } => Some(text),
            ContentPart::Other => None,
        };
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => parts.into_iter().filter_map(text_of).collect(),
        }
    }
}
