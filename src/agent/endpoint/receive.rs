//! Reading a response's body, in bounded memory.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use sse_stream::SseByteStream;

use super::chat_reply::ChatReader;
use super::error::{ReportedError, RequestError, root_cause};
use super::reply::{Finish, ModelReply};
use super::responses::ResponsesReader;
use crate::agent::setup::AgentSupervisor;
use crate::config::Api;
use crate::domain::Event;

/// On the wire, where each token takes some 200 bytes.
const MAX_REPLY_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// A connection is used again only if its body was read to the end.
const LINGER: Duration = Duration::from_millis(20);

enum ReplyReader {
    Chat(ChatReader),
    Responses(ResponsesReader),
}

pub async fn reply(
    response: Response,
    api: Api,
    turn: &dyn AgentSupervisor,
) -> Result<ModelReply, RequestError> {
    let status = response.status();
    if status.is_redirection() {
        return Err(RequestError::Redirected { status: status.as_u16() });
    }
    if !status.is_success() {
        // The status says enough if the body breaks off.
        let body = body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        return Err(RequestError::Reported(ReportedError::in_body(status.as_u16(), &body)));
    }
    let reader = match api {
        Api::Chat => ReplyReader::Chat(ChatReader::default()),
        Api::Responses => ReplyReader::Responses(ResponsesReader::default()),
    };
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is_streamed = !kind.contains("/json") && !kind.contains("/html");
    let mut reply =
        if is_streamed { streamed(response, reader, turn).await? } else { whole(response, reader).await? };
    turn.spent(reply.usage);
    if reply.finish == Some(Finish::Overloaded) {
        return Err(RequestError::BrokeOff("the endpoint is overloaded".to_owned()));
    }
    reply.make_call_ids_unique();
    Ok(reply)
}

/// The comment lines that keep a connection open yield no event, so they do not pass for progress.
async fn streamed(
    response: Response,
    mut reader: ReplyReader,
    turn: &dyn AgentSupervisor,
) -> Result<ModelReply, RequestError> {
    let mut size = 0;
    let bytes = response.bytes_stream().map_err(reqwest::Error::without_url).take_while(|bytes| {
        size += bytes.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(size <= MAX_REPLY_BYTES)
    });
    let mut events = SseByteStream::new(bytes);
    // Why the stream is over, unless the server has closed it properly.
    let interruption = loop {
        let data = match events.next().await {
            Some(Ok(event)) => event.data.unwrap_or_default(),
            // To read on would leave a hole in the reply.
            Some(Err(error)) => break Some(root_cause(&error)),
            None => break Some("the server closed it".to_owned()),
        };
        match data.trim() {
            "" => {}
            "[DONE]" => {
                tokio::time::timeout(LINGER, events.next()).await.ok();
                break matches!(reader, ReplyReader::Responses(_)).then(|| "it had no last event".to_owned());
            }
            data => {
                let text = reader.add(data.as_bytes())?;
                turn.emit(if text.is_empty() { Event::Thinking } else { Event::Text { text } });
            }
        }
    };
    drop(events);
    let has_closing_usage = matches!(&reader, ReplyReader::Chat(chat) if chat.has_closing_usage);
    let mut reply = reader.into_reply();
    if size > MAX_REPLY_BYTES {
        reply.finish = Some(Finish::TokenLimit);
    }
    match interruption {
        Some(cause) if reply.finish.is_none() => Err(RequestError::BrokeOff(cause)),
        // A gateway closes its own stream properly even when the model's has broken off.
        None if reply.finish.is_none() && !has_closing_usage => {
            Ok(ModelReply { finish: Some(Finish::Unstated), ..reply })
        }
        _ => Ok(reply),
    }
}

/// For a server that ignores `stream`.
async fn whole(response: Response, mut reader: ReplyReader) -> Result<ModelReply, RequestError> {
    let body = body(response, MAX_REPLY_BYTES).await;
    let body = body.map_err(|error| RequestError::BrokeOff(root_cause(&error)))?;
    match &mut reader {
        ReplyReader::Chat(reader) => drop(reader.add(&body)?),
        ReplyReader::Responses(reader) => reader.add_whole(&body)?,
    }
    Ok(reader.into_reply())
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

impl ReplyReader {
    fn add(&mut self, data: &[u8]) -> Result<String, RequestError> {
        match self {
            Self::Chat(reader) => reader.add(data),
            Self::Responses(reader) => reader.add(data),
        }
    }

    fn into_reply(self) -> ModelReply {
        match self {
            Self::Chat(reader) => reader.reply,
            Self::Responses(reader) => reader.reply,
        }
    }
}
