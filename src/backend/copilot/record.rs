//! copilot's own log of a session. Only this tells its model's words from its own remarks, and says why a reply ended.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::backend::diagnose;
use crate::backend::finish::Finish;
use crate::domain::Failure;

/// The kind of request that the agent itself makes. A summary, for one, has another.
const AGENTS_REQUEST: &str = "conversation-agent";

#[derive(Default)]
pub struct SessionLog {
    /// It has a folder for each session.
    folder: PathBuf,
    bytes_read: u64,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "data", rename_all_fields = "camelCase")]
enum LogEntry {
    #[serde(rename = "session.resume")]
    Resumed {},
    #[serde(rename = "user.message")]
    Prompt {},
    #[serde(rename = "session.usage_record")]
    Request { usage: LoggedRequest },
    #[serde(rename = "assistant.message")]
    Message {
        content: String,
        #[serde(default)]
        tool_requests: Vec<Value>,
    },
    #[serde(rename = "session.error")]
    Error { message: String },
    #[serde(rename = "hook.end")]
    Hook { hook_type: HookEvent, output: Objection },
}

/// The entry of any other hook, or of one that does not object, is passed over.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum HookEvent {
    UserPromptSubmitted,
}

#[derive(Deserialize)]
#[serde(tag = "decision", rename_all = "camelCase")]
enum Objection {
    Block {
        #[serde(default)]
        reason: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedRequest {
    interaction_type: Option<String>,
    finish_reason: Option<String>,
}

/// What came of one prompt of ours.
#[derive(Default)]
pub struct LoggedPrompt {
    /// Answers that an `agentStop` hook has made the model add to.
    pub earlier_answers: Vec<String>,
    pub answer: String,
    /// Why the last reply ended.
    pub finish: Option<Finish>,
    pub failure: Option<Failure>,
}

impl SessionLog {
    pub fn in_home(home: PathBuf) -> Self {
        Self { folder: home.join("session-state"), bytes_read: 0 }
    }

    /// Reads what is new. `streamed` has the text that came for each request of the prompt.
    pub fn read(&mut self, session: &str, streamed: &[String]) -> io::Result<LoggedPrompt> {
        let mut file = BufReader::new(File::open(self.folder.join(session).join("events.jsonl"))?);
        file.seek(SeekFrom::Start(self.bytes_read))?;
        let mut entries = Vec::new();
        for line in (&mut file).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(LogEntry::Resumed {}) => entries.clear(),
                Ok(LogEntry::Request { usage }) if !usage.is_agents() => {}
                entry => entries.extend(entry),
            }
        }
        self.bytes_read = file.stream_position()?;
        Ok(LoggedPrompt::of(entries, streamed))
    }
}

impl LoggedRequest {
    fn is_agents(&self) -> bool {
        self.interaction_type.as_deref().is_none_or(|kind| kind == AGENTS_REQUEST)
    }
}

impl LoggedPrompt {
    fn of(entries: Vec<LogEntry>, streamed: &[String]) -> Self {
        let mut requests_left =
            entries.iter().filter(|entry| matches!(entry, LogEntry::Request { .. })).count();
        let mut record = Self::default();
        // The log leaves out the text of a reply that was cut and then continued.
        let mut unlogged = "";
        let mut has_message = false;
        for entry in entries {
            match entry {
                LogEntry::Request { usage } => {
                    record.answer += unlogged;
                    record.finish = usage.finish_reason.as_deref().map(Finish::named);
                    requests_left -= 1;
                    let text = streamed.iter().nth_back(requests_left);
                    unlogged =
                        text.filter(|_| record.finish == Some(Finish::TokenLimit)).map_or("", String::as_str);
                    has_message = false;
                }
                LogEntry::Message { content, tool_requests } => {
                    if std::mem::replace(&mut has_message, true) && !record.answer.is_empty() {
                        record.answer += "\n\n";
                    }
                    record.answer += &content;
                    // What comes with a call, or before one, is narration.
                    if !tool_requests.is_empty() {
                        record.answer.clear();
                    }
                    unlogged = "";
                    record.failure = None;
                }
                LogEntry::Prompt {} if !record.answer.is_empty() => {
                    record.earlier_answers.push(std::mem::take(&mut record.answer));
                }
                LogEntry::Error { message } => record.failure = Some(diagnose::failure(None, &message)),
                LogEntry::Hook {
                    hook_type: HookEvent::UserPromptSubmitted,
                    output: Objection::Block { reason },
                } => {
                    record.failure = Some(diagnose::blocked_by_hook("copilot", &reason));
                }
                LogEntry::Prompt {} | LogEntry::Resumed {} => {}
            }
        }
        record.answer += unlogged;
        record
    }
}
