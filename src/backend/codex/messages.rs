//! What `codex app-server` sends, as types. `codex app-server generate-json-schema` writes out the whole protocol.
//!
//! A field is required if a permission or the verdict on a turn rests on it. Other fields are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, from_value};

use super::errors::TurnError;
use crate::backend::Login;
use crate::backend::reading::or_default;
use crate::domain::{Billing, QuotaReport, QuotaWindow, Timestamp};

pub enum Notification {
    ItemStarted(Item),
    ItemCompleted(Item),
    ModelItem(ModelItem),
    Text(TextDelta),
    ReplyEnded(EndedReply),
    TokenUsage(TokenUsage),
    RateLimits(RateLimits),
    Error(ErrorNotice),
    Rerouted(Rerouted),
    HookCompleted(HookRun),
    TurnCompleted(EndedTurn),
    /// Any other news of an item or a hook, such as a command's output.
    Progress,
    /// One that is of no use to us, or is about another thread.
    Other,
}

impl Notification {
    /// An error means that a notification is unreadable, and that the turn's verdict could rest on it.
    pub fn parse(method: &str, params: Value, our_thread: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Address {
            thread_id: String,
        }
        #[derive(Deserialize)]
        struct WithItem<T> {
            item: T,
        }
        #[derive(Deserialize)]
        struct WithRun {
            run: HookRun,
        }
        #[derive(Deserialize)]
        struct WithTurn {
            turn: EndedTurn,
        }

        let address = Address::deserialize(&params);
        // A child's turn ends on the same wire as ours.
        if address.as_ref().is_ok_and(|address| address.thread_id != our_thread) {
            return Ok(Self::Other);
        }
        let optional = |parsed: serde_json::Result<Self>| parsed.unwrap_or(Self::Other);
        Ok(match method {
            "item/started" => Self::ItemStarted(address.and(from_value::<WithItem<_>>(params))?.item),
            "item/completed" => Self::ItemCompleted(address.and(from_value::<WithItem<_>>(params))?.item),
            "rawResponseItem/completed" => {
                Self::ModelItem(address.and(from_value::<WithItem<_>>(params))?.item)
            }
            "hook/completed" => Self::HookCompleted(address.and(from_value::<WithRun>(params))?.run),
            "turn/completed" => Self::TurnCompleted(address.and(from_value::<WithTurn>(params))?.turn),
            "item/agentMessage/delta" => optional(from_value(params).map(Self::Text)),
            "rawResponse/completed" => optional(from_value(params).map(Self::ReplyEnded)),
            "thread/tokenUsage/updated" => optional(from_value(params).map(Self::TokenUsage)),
            "account/rateLimits/updated" => optional(from_value(params).map(Self::RateLimits)),
            "error" => optional(from_value(params).map(Self::Error)),
            "model/rerouted" => optional(from_value(params).map(Self::Rerouted)),
            _ if method.starts_with("item/") || method.starts_with("hook/") => Self::Progress,
            _ => Self::Other,
        })
    }
}

/// A step of the turn, as codex shows it to a person.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Item {
    AgentMessage(AgentMessage),
    CommandExecution {
        id: String,
        command: String,
        cwd: PathBuf,
        status: CallStatus,
        aggregated_output: Option<String>,
    },
    FileChange {
        id: String,
        changes: Vec<PatchedFile>,
        status: CallStatus,
    },
    McpToolCall {
        id: String,
        server: String,
        tool: String,
        status: CallStatus,
    },
    WebSearch {
        id: String,
        #[serde(default)]
        query: String,
    },
    /// What a `Stop` hook tells the model, to make it go on after its answer.
    HookPrompt,
    /// A step during which codex may send nothing.
    #[serde(rename = "reasoning", alias = "sleep", alias = "contextCompaction")]
    Silent {
        id: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct AgentMessage {
    pub text: String,
    /// Older models give none.
    pub phase: Option<MessagePhase>,
    /// Set on what the model sends through a tool while it works on. That too has the phase of a final answer.
    pub delivery: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessagePhase {
    Commentary,
    PartialAnswer,
    FinalAnswer,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallStatus {
    Completed,
    Failed,
    Declined,
    #[serde(other)]
    Unfinished,
}

#[derive(Deserialize)]
pub struct PatchedFile {
    pub path: PathBuf,
    pub kind: PatchKind,
    pub diff: String,
}

#[derive(Deserialize)]
pub struct PatchKind {
    pub move_path: Option<PathBuf>,
}

/// A step of the turn, as the model sees it.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ModelItem {
    FunctionCall {
        call_id: String,
        name: String,
        arguments: String,
    },
    CustomToolCall {
        call_id: String,
        name: String,
        input: String,
    },
    #[serde(rename = "function_call_output", alias = "custom_tool_call_output")]
    Output {
        call_id: Option<String>,
        output: CallOutput,
    },
    Message {
        /// codex passes it on only if the endpoint gives one.
        status: Option<MessageStatus>,
    },
    #[serde(other)]
    Other,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageStatus {
    Completed,
    #[serde(other)]
    Unfinished,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum CallOutput {
    Text(String),
    Parts(Vec<OutputPart>),
}

#[derive(Deserialize)]
pub struct OutputPart {
    /// An image has none.
    text: Option<String>,
}

impl CallOutput {
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => {
                parts.into_iter().filter_map(|part| part.text).collect::<Vec<_>>().join("\n")
            }
        }
    }
}

#[derive(Deserialize)]
pub struct TextDelta {
    pub delta: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndedReply {
    pub turn_id: String,
    pub usage: Option<Tokens>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    pub turn_id: String,
    pub token_usage: ThreadTokens,
}

#[derive(PartialEq, Deserialize)]
pub struct ThreadTokens {
    /// Of the latest model request.
    pub last: Tokens,
    /// Of the thread. It tells two requests of the same size apart.
    total: Option<Tokens>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input_tokens: u64,
    pub cached_input_tokens: Option<u64>,
    pub output_tokens: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimits {
    pub rate_limits: Windows,
}

#[derive(Deserialize)]
pub struct Windows {
    pub primary: Option<Window>,
    pub secondary: Option<Window>,
    credits: Option<Credits>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Credits {
    has_credits: bool,
    unlimited: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub used_percent: f64,
    window_duration_mins: Option<u64>,
    /// In seconds since 1970.
    pub resets_at: Option<u64>,
}

impl Windows {
    pub fn report(&self) -> QuotaReport {
        let has_credits = self.credits.as_ref().is_some_and(|it| it.has_credits || it.unlimited);
        QuotaReport { windows: self.quota(), has_credits }
    }

    pub fn quota(&self) -> Vec<QuotaWindow> {
        let describe = |(place, window): (&str, &Option<Window>)| {
            let Window { used_percent, window_duration_mins, resets_at } = *window.as_ref()?;
            let name = match window_duration_mins {
                Some(minutes) if minutes % (24 * 60) == 0 => format!("{}d", minutes / (24 * 60)),
                Some(minutes) if minutes % 60 == 0 => format!("{}h", minutes / 60),
                Some(minutes) => format!("{minutes}m"),
                None => place.to_owned(),
            };
            Some(QuotaWindow { name, used_percent, resets_at: resets_at.map(Timestamp::from_seconds) })
        };
        [("primary", &self.primary), ("secondary", &self.secondary)]
            .into_iter()
            .filter_map(describe)
            .collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorNotice {
    pub error: TurnError,
    pub will_retry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rerouted {
    pub to_model: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub event_name: HookEvent,
    pub status: HookStatus,
    #[serde(default, deserialize_with = "or_default")]
    pub entries: Vec<HookEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookEvent {
    UserPromptSubmit,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HookStatus {
    Blocked,
    Stopped,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct HookEntry {
    pub text: String,
}

#[derive(Deserialize)]
pub struct EndedTurn {
    pub status: TurnStatus,
    pub error: Option<TurnError>,
}

#[derive(Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum TurnStatus {
    Completed,
    Interrupted,
    Failed,
    #[serde(other)]
    Unknown,
}

// Requests for approval

#[derive(Deserialize)]
pub struct CommandApproval {
    pub command: String,
    pub cwd: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EditApproval {
    pub item_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    pub server_name: String,
    #[serde(rename = "_meta")]
    pub meta: Option<ElicitationMeta>,
}

#[derive(Deserialize)]
pub struct ElicitationMeta {
    pub codex_approval_kind: Option<ApprovalKind>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalKind {
    McpToolCall,
    #[serde(other)]
    Other,
}

// Replies to our requests

#[derive(Deserialize)]
pub struct Identified {
    pub id: String,
}

#[derive(Deserialize)]
pub struct OpenedThread {
    pub thread: Identified,
    pub model: Option<String>,
}

#[derive(Deserialize)]
pub struct StartedTurn {
    pub turn: Identified,
}

#[derive(Deserialize)]
pub struct ReadConfig {
    pub config: CurrentConfig,
}

#[derive(Default, Deserialize)]
pub struct CurrentConfig {
    pub mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
    pub shell_environment_policy: Option<EnvironmentPolicy>,
}

/// Which variables its commands get. A config may have only one of the two forms.
#[derive(Deserialize)]
pub struct EnvironmentPolicy {
    pub exclude: Option<Vec<String>>,
    pub filters: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadAccount {
    account: Option<CodexAccount>,
    requires_openai_auth: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum CodexAccount {
    Chatgpt,
    ApiKey,
    #[serde(other)]
    Cloud,
}

impl ReadAccount {
    pub fn login(&self) -> Login {
        match self.account {
            Some(CodexAccount::Chatgpt) => Login::Present(Some(Billing::Subscription)),
            Some(CodexAccount::ApiKey) => Login::Present(Some(Billing::ApiKey)),
            Some(CodexAccount::Cloud) => Login::Unseen(Some(Billing::Cloud)),
            // A provider of the user's own, whose key codex does not look for until it needs it.
            None if self.requires_openai_auth == Some(false) => Login::Unseen(Some(Billing::ApiKey)),
            None => Login::Missing,
        }
    }
}
