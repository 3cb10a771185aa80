//! opencode's own record of a prompt, from the HTTP API that it serves beside ACP.
//!
//! Over ACP, a reply that broke off runs into the one that replaces it, a reply at the output limit ends like any
//! other, and the words that follow a compaction look like the answer.

use std::collections::HashSet;
use std::error::Error;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;

use crate::backend::reading::{BackendUpdate, or_default};
use crate::backend::{PromptEnd, diagnose};
use crate::domain::{Cached, Event, Failure, Usage};
use crate::process::Program;

const PATIENCE: Duration = Duration::from_secs(10);

pub struct OpencodeApi {
    port: u16,
    password: String,
}

#[derive(Deserialize)]
pub struct RecordedMessage {
    info: MessageInfo,
    parts: Vec<MessagePart>,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum MessageInfo {
    User {},
    Assistant {
        id: String,
        cost: Option<f64>,
        finish: Option<String>,
        /// Whether it is the summary that a compaction asked for.
        #[serde(default)]
        summary: bool,
        #[serde(default, deserialize_with = "or_default")]
        tokens: Tokens,
    },
}

#[derive(Default, Deserialize)]
struct Tokens {
    input: u64,
    output: u64,
    reasoning: u64,
    cache: CachedTokens,
}

#[derive(Default, Deserialize)]
struct CachedTokens {
    read: u64,
    write: u64,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum MessagePart {
    /// A request to the model begins.
    StepStart {},
    Text {
        text: String,
        /// Whether opencode wrote it.
        #[serde(default)]
        synthetic: bool,
    },
    Tool {},
    #[serde(other)]
    Other,
}

impl OpencodeApi {
    /// Has the program serve its API on a port that is free now.
    pub fn for_program(program: &mut Program, password: String) -> Result<Self, Failure> {
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let port = free.map_err(Failure::cannot("find a free port"))?.port();
        program.args(["--hostname", "127.0.0.1", "--port", &port.to_string()]);
        program.env.set("OPENCODE_SERVER_USERNAME", "opencode");
        Ok(Self { port, password })
    }

    /// The messages that follow the session's latest prompt.
    pub async fn latest_exchange(&self, session: &str) -> Result<Vec<RecordedMessage>, Box<dyn Error>> {
        let mut count = 8;
        loop {
            let mut messages = tokio::time::timeout(PATIENCE, self.last_messages(session, count)).await??;
            match messages.iter().rposition(RecordedMessage::is_prompt) {
                Some(prompt) => return Ok(messages.split_off(prompt + 1)),
                None if messages.len() < count => return Err("it has no prompt".into()),
                None => count *= 8,
            }
        }
    }

    async fn last_messages(
        &self,
        session: &str,
        count: usize,
    ) -> Result<Vec<RecordedMessage>, Box<dyn Error>> {
        let url = format!("http://127.0.0.1:{}/session/{session}/message?limit={count}", self.port);
        let login = BASE64_STANDARD.encode(format!("opencode:{}", self.password));
        let request = hyper::Request::get(url)
            .header("authorization", format!("Basic {login}"))
            .body(Empty::<Bytes>::new())?;
        let response = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
        if !response.status().is_success() {
            return Err(format!("HTTP {}", response.status()).into());
        }
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    }
}

/// What the replies have used that are not in `counted`, to which they are added.
pub fn usage(messages: &[RecordedMessage], counted: &mut HashSet<String>) -> Vec<BackendUpdate> {
    let new =
        messages.iter().filter_map(RecordedMessage::usage).filter(|(id, _)| counted.insert((*id).to_owned()));
    new.map(|(_, usage)| BackendUpdate::Spent(usage)).collect()
}

/// What the messages that follow a prompt tell of its answer.
pub fn answer(messages: &[RecordedMessage]) -> Vec<BackendUpdate> {
    let mut updates = Vec::new();
    let after_last_call = messages.rsplit(RecordedMessage::has_call).next().unwrap_or_default();
    let replies: Vec<_> = after_last_call.iter().filter(|message| message.finish().is_some()).collect();
    // After a compaction it has the model go on, even if that had finished.
    let Some(until_answer) = replies.split_inclusive(|reply| reply.finish() == Some("stop")).next() else {
        return updates;
    };
    let answer = until_answer[until_answer.len() - 1];
    let text = until_answer.iter().map(|reply| reply.text()).reduce(joined).unwrap_or_default();
    updates.extend([Event::Retracted.into(), Event::Said { text }.into()]);
    let ending = match answer.finish() {
        Some("length") => Some(Ok(PromptEnd::Limited(diagnose::OUTPUT_LIMIT.into()))),
        Some("content-filter") => Some(Err(Failure::failed("its provider's filter ended the reply"))),
        Some("error") => Some(Ok(PromptEnd::Limited("its provider ended the reply with an error".into()))),
        _ => None,
    };
    updates.extend(ending.map(BackendUpdate::Ended));
    updates
}

/// After a reply that did not finish, opencode asks again. The model then either starts over or goes on. Where its
/// words do not show which, both replies are kept, with a line between them that says so.
fn joined(unfinished: String, next: String) -> String {
    let goes_on = next
        .starts_with(|first: char| first.is_whitespace() || first.is_lowercase() || ",;:.)".contains(first));
    if next.starts_with(unfinished.trim_end()) {
        next
    } else if goes_on {
        unfinished + &next
    } else {
        format!("{unfinished}\n\n[The reply broke off here, and the model was asked again.]\n\n{next}")
    }
}

impl RecordedMessage {
    fn is_prompt(&self) -> bool {
        matches!(self.info, MessageInfo::User {})
            && self.parts.iter().any(|part| matches!(part, MessagePart::Text { synthetic: false, .. }))
    }

    fn has_call(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, MessagePart::Tool {}))
    }

    /// Why the model stopped, if this is a reply to the prompt.
    fn finish(&self) -> Option<&str> {
        match &self.info {
            MessageInfo::Assistant { finish, summary: false, .. } => finish.as_deref(),
            _ => None,
        }
    }

    /// Of its last request, as any before that broke off.
    fn text(&self) -> String {
        let parts =
            self.parts.rsplit(|part| matches!(part, MessagePart::StepStart {})).next().unwrap_or_default();
        parts
            .iter()
            .filter_map(
                |part| if let MessagePart::Text { text, .. } = part { Some(text.as_str()) } else { None },
            )
            .collect()
    }

    /// With the reply's id. `None` until it has ended.
    fn usage(&self) -> Option<(&str, Usage)> {
        let MessageInfo::Assistant { id, cost, tokens: Tokens { input, output, reasoning, cache }, .. } =
            &self.info
        else {
            return None;
        };
        let input_tokens = input + cache.read + cache.write;
        if input_tokens == 0 {
            return None;
        }
        let usage = Usage {
            input_tokens: Some(input_tokens),
            output_tokens: Some(output + reasoning),
            cost_usd: *cost,
            cached: Cached { read: cache.read, written: cache.write },
            ..Usage::default()
        };
        Some((id, usage))
    }
}
