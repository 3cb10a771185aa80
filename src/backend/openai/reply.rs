//! Reading a model's reply, in the forms that different servers give it.

use std::error::Error;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use serde_json::{Value, json};
use sse_stream::SseByteStream;

use super::history::{Call, Said};
use super::responses;
use crate::backend::{Turn, diagnose, items_at, string_at, text_at, tokens};
use crate::config::Api;
use crate::domain::text::one_line;
use crate::domain::{Event, Failure, Reason, random_name};

/// On the wire, where each token takes some 200 bytes.
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// A connection is used again only if its body was read to the end.
const LINGER: Duration = Duration::from_millis(20);

pub const CHECK_ADDRESS: &str = "Check the base URL, which usually ends in /v1.";

#[derive(Default)]
pub struct Reply {
    pub said: Said,
    pub finish_reason: Option<String>,
    pub model: Option<String>,
    /// The server's number for each of the calls.
    indexes: Vec<Option<u64>>,
    usage: Value,
}

pub async fn streamed(response: Response, api: Api, turn: &dyn Turn) -> Result<Reply, Failure> {
    let (mut reply, mut size) = (Reply::default(), 0);
    let bytes = response.bytes_stream().map_err(reqwest::Error::without_url).take_while(|bytes| {
        size += bytes.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(size <= MAX_REPLY_BYTES)
    });
    let mut events = SseByteStream::new(bytes);
    let mut cause = "the server closed it".to_owned();
    while let Some(event) = events.next().await {
        match event.as_ref().map(|event| event.data.as_deref().unwrap_or_default().trim()) {
            Ok("") => {}
            Ok("[DONE]") => {
                if api == Api::Chat {
                    reply.finish_reason.get_or_insert_default();
                }
                tokio::time::timeout(LINGER, events.next()).await.ok();
                break;
            }
            Ok(data) if api == Api::Responses => reply.add_event(parse(data.as_bytes())?, turn)?,
            Ok(data) => reply.add(data.as_bytes(), "delta", turn)?,
            Err(error) => cause = root_cause(error),
        }
    }
    drop(events);
    if size > MAX_REPLY_BYTES {
        reply.finish_reason = Some("length".to_owned());
    }
    match reply.finish_reason {
        Some(_) => reply.finished(turn),
        None => Err(broke_off(&cause)),
    }
}

/// For a server that ignores `stream`.
pub async fn whole(response: Response, api: Api, turn: &dyn Turn) -> Result<Reply, Failure> {
    let body = body(response, MAX_REPLY_BYTES).await.map_err(|error| broke_off(&root_cause(&error)))?;
    let mut reply = Reply::default();
    match api {
        Api::Chat => reply.add(&body, "message", turn)?,
        Api::Responses => {
            reply.add_event(json!({"type": "response.completed", "response": parse(&body)?}), turn)?
        }
    }
    reply.finished(turn)
}

/// What a response with an error status says.
pub async fn refusal(response: Response) -> Failure {
    let status = response.status().as_u16();
    let body = body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let words = serde_json::from_slice(&body).map_or_else(|_| shown(&body), |error| error_words(&error));
    // Google gives the end of a limit only among the details.
    let details = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let details =
        details.pointer("/error/details").or(details.pointer("/0/error/details")).and_then(Value::as_array);
    let delay = details.into_iter().flatten().find_map(|detail| detail["retryDelay"].as_str());
    let delay = delay.map(|delay| format!(" Retry in {delay}.")).unwrap_or_default();
    let plain = Failure::failed(format!("HTTP {status} {words}{delay}"));
    // llama.cpp gives a full context the status of a fault that would pass.
    if status == 500 && is_overflow(&plain) {
        plain
    } else {
        diagnose::failure(Some(status.into()), &plain.cause)
    }
}

pub fn is_overflow(failure: &Failure) -> bool {
    const SIGNS: [&str; 6] = [
        "context length",
        "context size",
        "context window",
        "too long",
        "maximum number of tokens",
        "http 413",
    ];
    let message = failure.cause.to_lowercase().replace('_', " ");
    failure.reason == Reason::Failed && SIGNS.iter().any(|sign| message.contains(sign))
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

impl Reply {
    pub fn prompt_tokens(&self) -> Option<usize> {
        self.usage["prompt_tokens"].as_u64()?.try_into().ok()
    }

    fn add(&mut self, data: &[u8], part: &str, turn: &dyn Turn) -> Result<(), Failure> {
        let mut chunk = parse(data)?;
        // Some servers repeat a running total in every chunk.
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].take();
        }
        self.model = self.model.take().or_else(|| string_at(&chunk, "/model"));
        let choice = &chunk["choices"][0];
        self.finish_reason = string_at(choice, "/finish_reason").or(self.finish_reason.take());
        let message = &choice[part];
        let parts = items_at(message, "/content").iter().map(|part| text_at(part, "/text"));
        let text: String =
            parts.chain(["/content", "/refusal"].map(|field| text_at(message, field))).collect();
        self.said.text.push_str(&text);
        self.said.reasoning.push_str(text_at(message, "/reasoning_content"));
        self.said.plain_reasoning.push_str(text_at(message, "/reasoning"));
        items_at(message, "/reasoning_details").iter().for_each(|piece| self.add_reasoning_detail(piece));
        items_at(message, "/tool_calls").iter().for_each(|piece| self.add_to_call(piece));
        turn.emit(if text.is_empty() { Event::Thinking } else { Event::Text { text } });
        Ok(())
    }

    fn add_event(&mut self, event: Value, turn: &dyn Turn) -> Result<(), Failure> {
        let unreadable =
            |error| Failure::failed(format!("the reply is not valid for the Responses API: {error}"));
        match serde_json::from_value(event).map_err(unreadable)? {
            responses::Event::Text { delta } => turn.emit(Event::Text { text: delta }),
            responses::Event::Item { item } => self.said.items.push(item),
            responses::Event::Ended { response } if !response.error.is_null() => {
                let words =
                    format!("{} ({})", error_words(&response.error), text_at(&response.error, "/code"));
                return Err(diagnose::failure(None, &words));
            }
            responses::Event::Ended { response } => {
                self.finish_reason = Some(response.finish_reason());
                let streamed = std::mem::take(&mut self.said.items);
                self.said = responses::said(if streamed.is_empty() { response.output } else { streamed });
                let usage = &response.usage;
                self.usage = json!({"prompt_tokens": usage["input_tokens"], "completion_tokens": usage["output_tokens"]});
                self.model = response.model;
            }
            responses::Event::Other => turn.emit(Event::Thinking),
        }
        Ok(())
    }

    /// A block of text is streamed in pieces, and its signature comes with the last.
    fn add_reasoning_detail(&mut self, piece: &Value) {
        let is_continued = |last: &&mut Value| {
            ["type", "index"].iter().all(|key| last[key] == piece[key])
                && piece["type"] != "reasoning.encrypted"
        };
        let Some(last) = self.said.reasoning_details.last_mut().filter(is_continued) else {
            return self.said.reasoning_details.extend(piece.is_object().then(|| piece.clone()));
        };
        for (key, value) in piece.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            match (&mut last[key], value) {
                (Value::String(text), Value::String(more)) if key == "text" || key == "summary" => {
                    text.push_str(more)
                }
                (known, _) => *known = value.clone(),
            }
        }
    }

    /// Servers variously leave out the index, give every call index 0, and leave out the id.
    fn add_to_call(&mut self, piece: &Value) {
        let (index, id, name) =
            (piece["index"].as_u64(), text_at(piece, "/id"), text_at(piece, "/function/name"));
        let calls = &mut self.said.calls;
        let is_continued = |at: &usize| {
            let is_same = if id.is_empty() { index.is_some() } else { id == calls[*at].id };
            name.is_empty() || calls[*at].name.is_empty() || is_same
        };
        let known = self.indexes.iter().rposition(|other| index.is_none() || *other == index);
        let at = known.filter(is_continued).unwrap_or_else(|| {
            self.indexes.push(index);
            calls.push(Call::default());
            calls.len() - 1
        });
        let call = &mut calls[at];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(value);
            }
        }
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(text) => call.arguments.push_str(text),
            object => call.arguments.push_str(&object.to_string()),
        }
        call.extra_content = piece.get("extra_content").cloned().or(call.extra_content.take());
    }

    fn finished(mut self, turn: &dyn Turn) -> Result<Self, Failure> {
        turn.spent(tokens(&self.usage, &["prompt_tokens"], "completion_tokens"));
        if self.finish_reason.as_deref() == Some("insufficient_system_resource") {
            return Err(broke_off("the endpoint is overloaded"));
        }
        let Said { text, calls, .. } = &mut self.said;
        *text = without_reasoning(text).to_owned();
        let mut ids = std::collections::HashSet::from([String::new()]);
        for call in calls.iter_mut().filter(|call| !ids.insert(call.id.clone())) {
            call.id = new_call_id();
        }
        Ok(self)
    }
}

/// A server with no parser for its model's reasoning leaves that in the text. The opening tag may be in the prompt.
fn without_reasoning(text: &str) -> &str {
    match text.split_once("</think>") {
        Some((_, answer)) if text.trim_start().starts_with("<think>") => answer.trim_start(),
        None if text.trim_start().starts_with("<think>") => "",
        Some((before, answer)) => {
            let is_quoted = before.matches('`').count() % 2 == 1 || before.contains("<think>");
            let stands_apart = before.is_empty() || before.ends_with('\n') || answer.starts_with('\n');
            if stands_apart && !is_quoted { answer.trim_start() } else { text }
        }
        None => text,
    }
}

/// One event, or a whole reply. It fails if that holds an error.
fn parse(data: &[u8]) -> Result<Value, Failure> {
    let chunk = serde_json::from_slice(data).ok().filter(Value::is_object).ok_or_else(|| {
        Failure::failed(format!("the reply is not Chat Completions JSON: {}", shown(data))).and(CHECK_ADDRESS)
    })?;
    if !chunk["error"].is_null() || chunk["object"] == "error" || chunk["type"] == "error" {
        return Err(diagnose::failure(chunk["error"]["code"].as_u64(), &error_words(&chunk)));
    }
    Ok(chunk)
}

/// Mistral takes no other length.
pub fn new_call_id() -> String {
    random_name(9)
}

async fn body(mut response: Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < max_bytes
        && let Some(bytes) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        body.extend_from_slice(&bytes);
    }
    Ok(body)
}

fn broke_off(cause: &str) -> Failure {
    Failure::new(Reason::Unreachable, format!("the reply broke off before its end ({cause})"))
}

fn error_words(error: &Value) -> String {
    let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
    let words = places.iter().find_map(|place| string_at(error, place));
    // OpenRouter only says that its provider failed, and passes on how.
    let providers = string_at(error, "/error/metadata/raw").map(|raw| format!(": {raw}")).unwrap_or_default();
    shown((words.unwrap_or_else(|| error.to_string()) + &providers).as_bytes())
}

fn shown(bytes: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(bytes), 600)
}
