//! cursor-agent's stream-json, as types. They follow its documentation and published captures.
//!
//! A field is required if the verdict on a turn rests on it. Other fields are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, from_value};

use crate::backend::reading::or_default;
use crate::domain::Action;

pub enum CursorMessage {
    System(System),
    Assistant(Assistant),
    ToolCall(Box<CallReport>),
    Connection(ConnectionNotice),
    Retry(Retry),
    Result(serde_json::Result<RunResult>),
    /// It is of a type that the turn's verdict could rest on.
    Unreadable(serde_json::Error),
    Other,
}

impl CursorMessage {
    pub fn parse(message: Value) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Type {
            System,
            Assistant,
            ToolCall,
            Connection,
            Retry,
            Result,
        }
        #[derive(Deserialize)]
        struct Typed {
            r#type: Type,
        }

        let Ok(typed) = Typed::deserialize(&message) else { return Self::Other };
        match typed.r#type {
            Type::Assistant => from_value(message).map_or_else(Self::Unreadable, Self::Assistant),
            Type::ToolCall => from_value(message).map_or_else(Self::Unreadable, Self::ToolCall),
            Type::System => from_value(message).map_or(Self::Other, Self::System),
            Type::Connection => from_value(message).map_or(Self::Other, Self::Connection),
            Type::Retry => from_value(message).map_or(Self::Other, Self::Retry),
            Type::Result => Self::Result(from_value(message)),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init {
        session_id: Option<String>,
        /// A name for display, such as `Auto`.
        model: Option<String>,
        #[serde(rename = "apiKeySource")]
        api_key_source: Option<KeySource>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    Login,
    #[serde(other)]
    Key,
}

#[derive(Deserialize)]
pub struct Assistant {
    message: AssistantMessage,
}

#[derive(Deserialize)]
struct AssistantMessage {
    content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    #[serde(other)]
    Other,
}

impl Assistant {
    pub fn into_text(self) -> String {
        let texts = self.message.content.into_iter().filter_map(|block| match block {
            Block::Text { text } => Some(text),
            Block::Other => None,
        });
        texts.collect()
    }
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum ConnectionNotice {
    Reconnecting,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum Retry {
    Starting {
        /// Whether the reply goes on from where it broke off. Otherwise it starts again.
        is_resume: bool,
    },
}

#[derive(Deserialize)]
pub struct CallReport {
    pub subtype: CallStage,
    pub call_id: String,
    pub tool_call: CallBody,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStage {
    Started,
    Completed,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct CallBody {
    kind: String,
    details: CallDetails,
}

#[derive(Default, Deserialize)]
struct CallDetails {
    /// A refused call may have none, but then the refusal names what was refused.
    #[serde(default, deserialize_with = "or_default")]
    args: CallTarget,
    #[serde(default)]
    result: CallResult,
}

#[derive(Default, Deserialize)]
struct CallResult {
    #[serde(alias = "permissionDenied", alias = "readPermissionDenied", alias = "writePermissionDenied")]
    rejected: Option<CallTarget>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// What a call acts on. Each kind of call has one of these.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallTarget {
    path: Option<PathBuf>,
    command: Option<String>,
    pattern: Option<String>,
    glob_pattern: Option<String>,
    url: Option<String>,
    tool_name: Option<String>,
}

impl TryFrom<Map<String, Value>> for CallBody {
    type Error = serde_json::Error;

    /// The call's key has siblings, in any order.
    fn try_from(fields: Map<String, Value>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Function {
            name: String,
            #[serde(default)]
            result: CallResult,
        }
        for (key, value) in fields {
            if let Some(kind) = key.strip_suffix("ToolCall") {
                return Ok(Self { kind: kind.to_owned(), details: from_value(value)? });
            }
            if key == "function" {
                let Function { name, result } = from_value(value)?;
                return Ok(Self { kind: name, details: CallDetails { result, ..CallDetails::default() } });
            }
        }
        Err(serde::de::Error::custom("a call names no tool"))
    }
}

impl CallBody {
    /// A call that does not say what it acts on counts as that of an unknown tool, which may have written anything.
    pub fn action(&self) -> Action {
        let mut subjects = std::iter::once(&self.details.args).chain(&self.details.result.rejected);
        subjects
            .find_map(|subject| subject.action(&self.kind))
            .unwrap_or_else(|| Action::Tool { name: self.kind.clone() })
    }

    pub fn was_refused(&self) -> bool {
        self.details.result.rejected.is_some()
    }

    pub fn printed(&self) -> String {
        let ends = self.details.result.others.values();
        ends.flat_map(|end| ["stdout", "stderr"].map(|stream| end[stream].as_str())).flatten().collect()
    }

    pub fn has_succeeded(&self) -> bool {
        self.details.result.others.contains_key("success")
    }
}

impl CallTarget {
    fn action(&self, kind: &str) -> Option<Action> {
        Some(match kind {
            "read" | "ls" => Action::Read { path: self.path.clone()? },
            "edit" | "write" | "delete" => Action::Edit { path: self.path.clone()? },
            "shell" => Action::Run { command: self.command.clone()? },
            "grep" => Action::Search { query: self.pattern.clone()? },
            "glob" => Action::Search { query: self.glob_pattern.clone()? },
            "webFetch" => Action::Fetch { target: self.url.clone()? },
            "mcp" => Action::Tool { name: self.tool_name.clone()? },
            _ => return None,
        })
    }
}

/// The message of type `result`, which ends the run.
#[derive(Deserialize)]
pub struct RunResult {
    pub subtype: Subtype,
    pub is_error: bool,
    /// All of the run's messages with nothing between them, or the words of an error.
    pub result: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub error: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub usage: Counts,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subtype {
    Success,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Without the cached ones.
    pub input_tokens: Option<u64>,
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
}
