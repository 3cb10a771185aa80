//! Reading a model's reply, in the forms that different servers give it.

use std::error::Error;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use serde_json::Value;
use sse_stream::SseByteStream;

use super::history::{Call, Said};
use crate::backend::{Turn, diagnose, items_at, string_at, text_at, tokens};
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

pub async fn streamed(response: Response, turn: &dyn Turn) -> Result<Reply, Failure> {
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
                reply.finish_reason.get_or_insert_default();
                tokio::time::timeout(LINGER, events.next()).await.ok();
                break;
            }
            Ok(data) => reply.add(data.as_bytes(), "delta", turn)?,
            Err(error) => cause = root_cause(error),
        }
    }
    drop(events);
    if size > MAX_REPLY_BYTES {
        reply.finish_reason = Some("length".to_owned());
    }
    match reply.finish_reason {
        Some(_) => Ok(reply.finished(turn)),
        None => Err(broke_off(&cause)),
    }
}

/// For a server that ignores `stream`.
pub async fn whole(response: Response, turn: &dyn Turn) -> Result<Reply, Failure> {
    let body = body(response, MAX_REPLY_BYTES).await.map_err(|error| broke_off(&root_cause(&error)))?;
    let mut reply = Reply::default();
    reply.add(&body, "message", turn)?;
    Ok(reply.finished(turn))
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
    diagnose::failure(Some(status.into()), &format!("HTTP {status} {words}{delay}"))
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

impl Reply {
    pub fn prompt_tokens(&self) -> Option<usize> {
        self.usage["prompt_tokens"].as_u64()?.try_into().ok()
    }

    fn add(&mut self, data: &[u8], part: &str, turn: &dyn Turn) -> Result<(), Failure> {
        let mut chunk = serde_json::from_slice(data).ok().filter(Value::is_object).ok_or_else(|| {
            Failure::failed(format!("the reply is not Chat Completions JSON: {}", shown(data)))
                .and(CHECK_ADDRESS)
        })?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(diagnose::failure(chunk["error"]["code"].as_u64(), &error_words(&chunk)));
        }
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
        items_at(message, "/tool_calls").iter().for_each(|piece| self.add_to_call(piece));
        turn.emit(if text.is_empty() { Event::Thinking } else { Event::Text { text } });
        Ok(())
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

    fn finished(mut self, turn: &dyn Turn) -> Self {
        turn.spent(tokens(&self.usage, &["prompt_tokens"], "completion_tokens"));
        let Said { text, calls, .. } = &mut self.said;
        // A server with no parser for its model's reasoning leaves that in the text.
        if text.trim_start().starts_with("<think>") {
            *text = text.split_once("</think>").map_or("", |(_, answer)| answer.trim_start()).to_owned();
        }
        let mut ids = std::collections::HashSet::from([String::new()]);
        for call in calls.iter_mut().filter(|call| !ids.insert(call.id.clone())) {
            call.id = new_call_id();
        }
        self
    }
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
    shown(words.unwrap_or_else(|| error.to_string()).as_bytes())
}

fn shown(bytes: &[u8]) -> String {
    one_line(&String::from_utf8_lossy(bytes), 600)
}
