//! Claude Code's stream-json and control messages, as types.
//!
//! A field is required if a permission or the verdict on a turn rests on it. Other fields are ignored.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, from_value};

use super::errors::ErrorKind;
use super::usage::Counts;
use crate::backend::reading::or_default;
use crate::domain::Billing;

pub enum ClaudeMessage {
    System(System),
    StreamEvent(StreamEvent),
    Assistant(Assistant),
    User(User),
    RateLimit(RateLimit),
    Result(serde_json::Result<Box<PromptResult>>),
    ControlRequest(serde_json::Result<ControlRequest>),
    ControlResponse(serde_json::Result<ControlResponse>),
    ConversationReset,
    /// It is of a type that the turn's verdict could rest on.
    Unreadable(serde_json::Error),
    Other,
}

impl ClaudeMessage {
    pub fn parse(message: Value) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Type {
            System,
            StreamEvent,
            Assistant,
            User,
            RateLimitEvent,
            Result,
            ControlRequest,
            ControlResponse,
            ConversationReset,
        }
        #[derive(Deserialize)]
        struct Typed {
            r#type: Type,
        }
        #[derive(Deserialize)]
        struct WithEvent {
            event: StreamEvent,
        }
        #[derive(Deserialize)]
        struct WithLimit {
            rate_limit_info: RateLimit,
        }
        #[derive(Deserialize)]
        struct WithResponse {
            response: ControlResponse,
        }

        let Ok(typed) = Typed::deserialize(&message) else { return Self::Other };
        match typed.r#type {
            Type::System => from_value(message).map_or_else(Self::Unreadable, Self::System),
            Type::Assistant => from_value(message).map_or_else(Self::Unreadable, Self::Assistant),
            Type::User => from_value(message).map_or_else(Self::Unreadable, Self::User),
            Type::StreamEvent => {
                from_value(message).map_or(Self::Other, |WithEvent { event }| Self::StreamEvent(event))
            }
            Type::RateLimitEvent => from_value(message)
                .map_or(Self::Other, |WithLimit { rate_limit_info }| Self::RateLimit(rate_limit_info)),
            Type::ConversationReset => Self::ConversationReset,
            Type::Result => Self::Result(from_value(message)),
            Type::ControlRequest => Self::ControlRequest(from_value(message)),
            Type::ControlResponse => {
                Self::ControlResponse(from_value(message).map(|WithResponse { response }| response))
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum System {
    Init {
        session_id: Option<String>,
        model: Option<String>,
    },
    ModelFallback {
        #[serde(default)]
        original_model: String,
        fallback_model: String,
    },
    ApiRetry {
        #[serde(default, deserialize_with = "or_default")]
        error: String,
        #[serde(default, deserialize_with = "or_default")]
        error_status: Option<u64>,
        #[serde(default, deserialize_with = "or_default")]
        retry_delay_ms: Option<f64>,
    },
    Informational {
        prompt_submit_outcome: Option<PromptEnding>,
    },
    #[serde(other)]
    Other,
}

/// Why a prompt never reached the model.
#[derive(Deserialize)]
pub struct PromptEnding {
    pub kind: String,
    pub reason: Option<String>,
}

impl PromptEnding {
    /// claude says `blocked_by_hook` or `stopped_by_hook`, by how the hook has answered.
    pub fn is_by_hook(&self) -> bool {
        self.kind.ends_with("_by_hook")
    }
}

/// One of the API's own events, while a reply streams.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum StreamEvent {
    MessageStart {
        message: StartedReply,
    },
    ContentBlockDelta {
        delta: BlockDelta,
    },
    MessageDelta {
        usage: Option<Counts>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct StartedReply {
    pub usage: Option<Counts>,
}

#[derive(Deserialize)]
pub struct BlockDelta {
    /// A piece of reasoning or of a call has none.
    pub text: Option<String>,
}

#[derive(Deserialize)]
pub struct Assistant {
    pub message: AssistantMessage,
    /// An API error arrives dressed as something that the model said.
    pub error: Option<ErrorKind>,
    /// Set on what a skill's own agent says.
    pub parent_tool_use_id: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct AssistantMessage {
    /// Each block of a reply comes in a message of its own, with the same id.
    pub id: Option<String>,
    pub model: Option<String>,
    pub content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        is_error: Option<bool>,
        /// Only a plain text is of use to us.
        #[serde(default, deserialize_with = "or_default")]
        content: String,
    },
    #[serde(other)]
    Other,
}

/// What claude tells the model: the results of its calls, or words of claude's own.
#[derive(Deserialize)]
pub struct User {
    pub message: UserMessage,
    #[serde(rename = "isSynthetic", default)]
    pub is_synthetic: bool,
    pub hook_feedback: Option<HookFeedback>,
}

#[derive(Deserialize)]
pub struct UserMessage {
    content: UserContent,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum UserContent {
    Blocks(Vec<Block>),
    Text(String),
}

impl UserMessage {
    pub fn into_blocks(self) -> Vec<Block> {
        match self.content {
            UserContent::Blocks(blocks) => blocks,
            UserContent::Text(text) => vec![Block::Text { text }],
        }
    }

    pub fn blocks(&self) -> &[Block] {
        match &self.content {
            UserContent::Blocks(blocks) => blocks,
            UserContent::Text(_) => &[],
        }
    }
}

#[derive(Deserialize)]
pub struct HookFeedback {
    pub event: HookEvent,
}

#[derive(PartialEq, Eq, Deserialize)]
pub enum HookEvent {
    Stop,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    pub status: RateLimitStatus,
    pub rate_limit_type: Option<String>,
    pub utilization: Option<f64>,
    /// In seconds since 1970.
    pub resets_at: Option<u64>,
    /// Of the usage beyond the subscription, which the user may have chosen to pay for.
    pub overage_status: Option<RateLimitStatus>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RateLimitStatus {
    Rejected,
    #[serde(other)]
    Other,
}

/// The message of type `result`, which ends a prompt.
#[derive(Deserialize)]
pub struct PromptResult {
    pub subtype: Subtype,
    pub is_error: bool,
    pub permission_denials: Vec<DeniedCall>,
    /// The last block of the last reply, or the words of an error.
    pub result: Option<String>,
    pub structured_output: Option<Value>,
    /// It is null if the reply broke off.
    pub stop_reason: Option<StopReason>,
    pub terminal_reason: Option<TerminalReason>,
    pub prompt_ending: Option<PromptEnding>,
    #[serde(default, deserialize_with = "or_default")]
    pub errors: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub api_error_status: Option<u64>,
    #[serde(default, deserialize_with = "or_default")]
    pub usage: Counts,
    #[serde(default, deserialize_with = "or_default")]
    pub total_cost_usd: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subtype {
    /// A failed request has this too.
    Success,
    #[serde(untagged)]
    Error(String),
}

/// Why the model ended its last reply.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// A call is the end when it hands in a structured answer.
    #[serde(rename = "end_turn", alias = "stop_sequence", alias = "tool_use")]
    Finished,
    MaxTokens,
    Refusal,
    #[serde(untagged)]
    Other(String),
}

/// Why claude asked the model no further.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalReason {
    /// A `Stop` hook runs only once the answer is whole.
    #[serde(alias = "stop_hook_prevented")]
    Completed,
    HookStopped,
    #[serde(untagged)]
    Other(String),
}

#[derive(Deserialize)]
pub struct DeniedCall {
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
}

#[derive(Deserialize)]
pub struct ControlRequest {
    pub request_id: Value,
    /// It is read apart, so that one which cannot be read can still be answered.
    #[serde(default)]
    pub request: Value,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub enum ControlResponse {
    Success {
        request_id: String,
        #[serde(default)]
        response: Value,
    },
    Error {
        request_id: String,
        error: String,
    },
}

impl ControlResponse {
    pub fn id(&self) -> &str {
        let (Self::Success { request_id, .. } | Self::Error { request_id, .. }) = self;
        request_id
    }

    pub fn into_success(self) -> Option<Value> {
        match self {
            Self::Success { response, .. } => Some(response),
            Self::Error { .. } => None,
        }
    }
}

// Replies to our control requests

#[derive(Deserialize)]
pub struct Initialized {
    /// Only `Some(true)` means that every call will come to us.
    #[serde(default, deserialize_with = "or_default")]
    pub hooks_applied: Option<bool>,
    #[serde(default, deserialize_with = "or_default")]
    pub account: ClaudeAccount,
    #[serde(default, deserialize_with = "or_default")]
    commands: Vec<SlashCommand>,
}

#[derive(Deserialize)]
struct SlashCommand {
    name: String,
    #[serde(default)]
    builtin: bool,
}

impl Initialized {
    /// Whether claude has a command of this name, and nobody has added another that would take its place.
    pub fn has_only_built_in(&self, name: &str) -> bool {
        let named: Vec<_> = self.commands.iter().filter(|command| command.name == name).collect();
        matches!(named[..], [SlashCommand { builtin: true, .. }])
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaudeAccount {
    api_provider: Option<String>,
    api_key_source: Option<String>,
    token_source: Option<String>,
    subscription_type: Option<String>,
}

impl ClaudeAccount {
    pub fn billing(&self) -> Option<Billing> {
        let is_set =
            |field: &Option<String>| !matches!(field.as_deref(), None | Some("" | "none" | "firstParty"));
        let has_own_token =
            matches!(self.token_source.as_deref(), Some("ANTHROPIC_AUTH_TOKEN" | "apiKeyHelper"));
        if is_set(&self.api_provider) {
            Some(Billing::Cloud)
        } else if is_set(&self.api_key_source) || has_own_token {
            Some(Billing::ApiKey)
        } else {
            (is_set(&self.subscription_type) || is_set(&self.token_source)).then_some(Billing::Subscription)
        }
    }
}

#[derive(Deserialize)]
pub struct ServersSet {
    /// By the server's name.
    #[serde(default)]
    pub errors: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub struct UsageSoFar {
    pub session: SessionUsage,
}

#[derive(Deserialize)]
pub struct SessionUsage {
    pub total_cost_usd: f64,
}
