//! What an ACP program's messages mean. This has no process and no turn.

use agent_client_protocol_schema::v1::{
    ContentBlock, ContentChunk, MessageId, SessionNotification, SessionUpdate, StopReason, UsageUpdate,
};
use serde::Deserialize;
use serde_json::Value;

use super::calls::OpenCalls;
use super::{AcpTokens, Dialect, MessageChunk};
use crate::backend::reading::{BackendUpdate, Gaps, or_default};
use crate::backend::{PromptEnd, diagnose, rpc};
use crate::domain::{Event, Failure, Outlook, Reason};

const AUTH_REQUIRED: i64 = -32000;
/// An update of another kind that cannot be read has no part in the answer.
const NEEDED_UPDATES: [&str; 3] = ["agent_message_chunk", "tool_call", "tool_call_update"];

pub struct AcpReader {
    pub dialect: Box<dyn Dialect>,
    pub calls: OpenCalls,
    prompt: PromptState,
}

/// What has happened since the latest prompt was sent.
#[derive(Default)]
struct PromptState {
    message: Option<MessageId>,
    is_mid_message: bool,
    follows_context_size: bool,
    /// How many messages have followed another since the last call.
    further_messages: u32,
    /// An ending that the program gave in passing, and that nothing of its model's has followed.
    ending: Option<Result<PromptEnd, Failure>>,
    /// Why we refused a call, if the model has said nothing since.
    refusal: Option<String>,
    /// Whether it has said what the prompt has cost.
    has_cost: bool,
    gaps: Gaps,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PromptReply {
    stop_reason: StopReason,
    #[serde(default, deserialize_with = "or_default")]
    usage: AcpTokens,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

impl AcpReader {
    pub fn new(dialect: impl Dialect + 'static) -> Self {
        Self { dialect: Box::new(dialect), calls: OpenCalls::default(), prompt: PromptState::default() }
    }

    pub fn begin_prompt(&mut self) {
        self.calls.clear();
        self.prompt = PromptState::default();
    }

    pub fn note_refusal(&mut self, why: String) {
        self.prompt.refusal = Some(why);
    }

    /// Several programs end their turn when a call is refused, and never ask their model again.
    pub fn unanswered_refusal(&self) -> Option<&str> {
        self.prompt.refusal.as_deref().filter(|_| self.prompt.ending.is_none())
    }

    /// Whether the program keeps asking its model again, as no reply says that it has ended.
    pub fn is_asking_without_end(&self) -> bool {
        self.dialect.max_messages_in_a_row().is_some_and(|most| self.prompt.further_messages >= most)
    }

    pub fn notification(&mut self, method: &str, params: Value) -> Vec<BackendUpdate> {
        let updates = match method {
            "session/update" => self.session_update(&params),
            _ => self.dialect.notification(method, params),
        };
        updates.into_iter().filter_map(|update| self.track(update)).collect()
    }

    pub async fn with_logged_usage(&self, updates: Vec<BackendUpdate>, rpc: &rpc::Rpc) -> Vec<BackendUpdate> {
        match self.dialect.reply_log() {
            Some(log) => log.add_unreported(updates, &rpc.pipe).await,
            None => updates,
        }
    }

    /// `response` is the result or the error of a prompt, or `None` for one that never ended.
    pub fn end_prompt(&mut self, response: Option<Result<Value, Value>>) -> Vec<BackendUpdate> {
        let mut tokens = AcpTokens::default();
        let mut model = None;
        let ending = match response {
            Some(_) if self.is_asking_without_end() => {
                Some(Ok(PromptEnd::Limited(diagnose::BROKE_OFF.into())))
            }
            Some(Ok(result)) => match serde_json::from_value::<PromptReply>(result) {
                Ok(response) => {
                    tokens = response.usage;
                    model = self.dialect.model_in(&response.meta);
                    Some(self.prompt.ending.take().unwrap_or_else(|| answer(response.stop_reason)))
                }
                Err(error) => Some(Err(diagnose::unreadable("reply to the prompt", &error))),
            },
            Some(Err(error)) => Some(self.dialect.answer_despite(&error).ok_or_else(|| failure(&error))),
            None => None,
        };
        let mut usage = self.dialect.usage(tokens);
        // If the program has said what the prompt cost, these tokens must not be priced on top of that.
        usage.cost_usd = self.prompt.has_cost.then_some(0.0);
        let mut updates = self.calls.left_open();
        updates.push(BackendUpdate::Spent(usage));
        updates.push(Event::Opened { backend_session_id: None, model }.into());
        if let Some(ending) = ending {
            updates.push(BackendUpdate::Ended(ending.map(|answer| self.prompt.gaps.qualify(answer))));
        }
        updates
    }

    fn session_update(&mut self, params: &Value) -> Vec<BackendUpdate> {
        match SessionNotification::deserialize(params).map(|notification| notification.update) {
            Ok(SessionUpdate::AgentMessageChunk(chunk)) => self.message_chunk(chunk, &params["_meta"]),
            Ok(SessionUpdate::AgentThoughtChunk(ContentChunk {
                content: ContentBlock::Text(content),
                ..
            })) => self.dialect.thought(&content.text),
            Ok(SessionUpdate::ToolCall(call)) => {
                self.prompt.follows_context_size = false;
                self.prompt.further_messages = 0;
                let mut updates = self.calls.update(call.into(), &*self.dialect);
                updates.push(BackendUpdate::GoingOn);
                updates
            }
            Ok(SessionUpdate::ToolCallUpdate(update)) => self.calls.update(update, &*self.dialect),
            Ok(SessionUpdate::UsageUpdate(usage)) => self.usage_update(&usage),
            Err(error) if NEEDED_UPDATES.iter().any(|kind| params["update"]["sessionUpdate"] == *kind) => {
                self.prompt.gaps.add(&error);
                Vec::new()
            }
            Ok(_) | Err(_) => vec![Event::Thinking.into()],
        }
    }

    fn message_chunk(&mut self, chunk: ContentChunk, envelope: &Value) -> Vec<BackendUpdate> {
        let ContentBlock::Text(content) = chunk.content else { return Vec::new() };
        let mut updates = Vec::new();
        let mut metas = [&chunk.meta, &content.meta].into_iter().flatten();
        if metas.any(|meta| meta.get("reset") == Some(&Value::Bool(true))) {
            updates.push(Event::Retracted.into());
        }
        let previous = std::mem::replace(&mut self.prompt.message, chunk.message_id);
        if previous.is_some() && self.prompt.message.is_some() && previous != self.prompt.message {
            self.prompt.further_messages += 1;
            updates.push(Event::Said { text: String::new() }.into());
        }
        let is_mid_message = self.prompt.is_mid_message && !self.calls.has_open();
        match self.dialect.chunk(&MessageChunk {
            text: &content.text,
            meta: chunk.meta.as_ref(),
            envelope,
            is_mid_message,
            follows_context_size: self.prompt.follows_context_size,
        }) {
            Some(meaning) => updates.extend(meaning),
            None => updates.push(Event::Text { text: content.text }.into()),
        }
        updates
    }

    fn usage_update(&mut self, usage: &UsageUpdate) -> Vec<BackendUpdate> {
        self.prompt.follows_context_size = true;
        let cost = usage.cost.as_ref().filter(|cost| cost.currency == "USD").map(|cost| cost.amount);
        let updates = self.dialect.context_size(usage.used, cost);
        self.prompt.has_cost |= updates.iter().any(|update| matches!(update, BackendUpdate::CostSoFar(_)));
        updates
    }

    /// Keeps track of what the model did last. An ending is held back until the response.
    fn track(&mut self, update: BackendUpdate) -> Option<BackendUpdate> {
        let prompt = &mut self.prompt;
        match update {
            BackendUpdate::Ended(ending) => {
                prompt.ending = Some(ending);
                return None;
            }
            BackendUpdate::Event(Event::Text { ref text }) if !text.trim().is_empty() => {
                prompt.is_mid_message = true;
                prompt.ending = None;
                prompt.refusal = None;
            }
            BackendUpdate::Event(Event::Started { .. }) => {
                prompt.is_mid_message = false;
                prompt.ending = None;
            }
            BackendUpdate::Event(Event::Retracted) => prompt.is_mid_message = false,
            _ => {}
        }
        Some(update)
    }
}

fn answer(stop_reason: StopReason) -> Result<PromptEnd, Failure> {
    match stop_reason {
        StopReason::EndTurn => Ok(PromptEnd::Complete),
        StopReason::MaxTokens => Ok(PromptEnd::Limited(diagnose::OUTPUT_LIMIT.into())),
        StopReason::MaxTurnRequests => Ok(PromptEnd::Limited("the agent reached its limit on steps".into())),
        StopReason::Refusal => Err(Failure::failed("its model refused the task")),
        _ => Err(Failure::failed("it gave up the turn before finishing")),
    }
}

/// The failure that an error object stands for.
pub fn failure(error: &Value) -> Failure {
    let failure = rpc::failure(error);
    let is_unexplained = failure.reason == Reason::Failed && failure.outlook == Outlook::Final;
    if error["code"] == AUTH_REQUIRED && is_unexplained {
        Failure { reason: Reason::SignedOut, ..failure }
    } else {
        failure
    }
}
