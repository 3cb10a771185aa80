//! Where one program's use of the protocol differs from the plain reading.

use std::path::PathBuf;

use agent_client_protocol_schema::v1::{Meta, ToolCall, ToolCallUpdateFields};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::proposed_call::ProposedCall;
use crate::backend::reading::{BackendUpdate, total};
use crate::backend::reply_log::ReplyLog;
use crate::backend::unread::Unread;
use crate::backend::{Launch, PromptEnd};
use crate::domain::{Action, Cached, Event, Failure, Usage};

/// The caveat for a CLI that cannot be driven from outside while its own sandbox is on.
pub const OWN_SANDBOX_IS_OFF: &str = "The CLI's own sandbox is off for this run, as it cannot be driven inside that. \
    Our rules apply, and our sandbox where there is one.";

/// How a program takes a message during a prompt. The protocol has no way, so each names a method of its own.
#[derive(Clone, Copy)]
pub enum SteeringMethod {
    /// It asks between its steps, and we answer with `messages`.
    Asks(&'static str),
    /// We send it `text`, which it holds until its next step.
    IsTold(&'static str),
}

#[async_trait(?Send)]
pub trait Dialect {
    // What we send

    /// Whether to offer our `fs/` methods. A program with its own confined tools does better without.
    fn wants_files(&self) -> bool {
        false
    }

    /// Refuses a version of the program that lacks something we depend on.
    fn check_capabilities(&self, _meta: Option<&Meta>) -> Result<(), Failure> {
        Ok(())
    }

    /// The `_meta` of the requests that open a session.
    fn session_meta(&self, _launch: &Launch) -> Option<Meta> {
        None
    }

    fn prompt_meta(&self) -> Option<Meta> {
        None
    }

    /// A prompt, changed so that the program takes no part of it for an order to itself.
    fn as_plain_text(&self, text: String, _launch: &Launch) -> String {
        text
    }

    /// The instructions and skills that we have to quote at the head of a new conversation.
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        Unread::new(launch)
    }

    /// What the caller should be told about this launch.
    fn caveats(&self, _launch: &Launch) -> Vec<String> {
        Vec::new()
    }

    /// Refuses the model that a session would use, before any prompt is sent to it.
    fn check_model(&self, _model: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// How it takes a message during a prompt.
    fn steering(&self) -> Option<SteeringMethod> {
        None
    }

    /// Whether a new session in its process is known to see nothing of an earlier one.
    fn keeps_sessions_apart(&self) -> bool {
        false
    }

    // What it says

    /// The meaning of a piece of a message that is not simply its model's words. An ending among these counts only if
    /// the model says and does nothing more.
    fn chunk(&mut self, _chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        None
    }

    fn thought(&self, _chunk: &str) -> Vec<BackendUpdate> {
        vec![Event::Thinking.into()]
    }

    /// The meaning of a notification that is no part of the protocol.
    fn notification(&mut self, _method: &str, _params: Value) -> Vec<BackendUpdate> {
        Vec::new()
    }

    /// For a program that asks its model again without limit: the most messages that may come with no call between.
    fn max_messages_in_a_row(&self) -> Option<u32> {
        None
    }

    /// For a program whose log on stderr is read as it comes.
    fn reply_log(&self) -> Option<&ReplyLog> {
        None
    }

    /// If this line of stderr tells of a request that the program will make again, the cause.
    fn logged_retry(&self, _line: &str) -> Option<Failure> {
        None
    }

    /// The failure, if all that it has printed shows that it waits for a person to sign in.
    fn waits_for_login(&self, _printed: &str) -> Option<Failure> {
        None
    }

    // Its calls

    /// What a call does, where the plain reading is wrong.
    fn actions(&self, _call: &ToolCall) -> Option<Vec<Action>> {
        None
    }

    /// The call that a request of the program's own puts to us. The error is a refusal, for its model.
    fn hooked_call(&self, _method: &str, _params: Value) -> Option<Result<ProposedCall, String>> {
        None
    }

    /// The result that answers such a request.
    fn hook_result(&self, _decision: Result<(), String>) -> Value {
        Value::Null
    }

    /// Why a call that the program asks about must be refused, whatever the rules say.
    fn objection(&self, _call: &ToolCall) -> Option<String> {
        None
    }

    /// If this failed call is one that the program itself refused, what it refused. `output` is the call's text.
    fn refused(&self, _call: &ToolCall, _output: &str, _known: Option<&Action>) -> Option<Action> {
        None
    }

    /// If a request for permission is only about reaching outside the workspace, the paths.
    fn paths_outside(&self, _request: &ToolCallUpdateFields) -> Vec<PathBuf> {
        Vec::new()
    }

    // The end of a prompt

    /// The meaning of a report of the context's size, in tokens, and of the session's cost.
    fn context_size(&mut self, _tokens: u64, cost_so_far: Option<f64>) -> Vec<BackendUpdate> {
        Vec::from_iter(cost_so_far.map(BackendUpdate::CostSoFar))
    }

    /// Asks the program what its requests have used, for a turn with a budget. It is called when the program asks
    /// whether it may make another. One that does not ask is at least stopped as its next request begins.
    async fn usage_so_far(&mut self, _session: &str) -> Vec<BackendUpdate> {
        Vec::new()
    }

    /// The prompt's usage, given the figures in its response.
    fn usage(&mut self, reported: AcpTokens) -> Usage {
        reported.usage()
    }

    /// The model of a new session, given the name that the program has for it.
    fn model(&self, named: Option<String>) -> Option<String> {
        named
    }

    /// The model that did the work, if the `_meta` of the prompt's response says.
    fn model_in(&self, _meta: &Value) -> Option<String> {
        None
    }

    /// The answer that this error of a prompt stands for, if it only cut one short.
    fn answer_despite(&self, _error: &Value) -> Option<PromptEnd> {
        None
    }

    /// Asks the program for what its messages leave out, once a prompt is over. An ending among these replaces that
    /// of a complete answer.
    async fn review(&mut self, _session: &str) -> Vec<BackendUpdate> {
        Vec::new()
    }
}

/// A piece of the agent's message.
pub struct MessageChunk<'a> {
    pub text: &'a str,
    pub meta: Option<&'a Meta>,
    /// The `_meta` of the notification that holds it.
    pub envelope: &'a Value,
    /// Whether the model has spoken since its last call.
    pub is_mid_message: bool,
    /// Whether the context's size has been reported since the prompt was sent, and since the last call.
    pub follows_context_size: bool,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AcpTokens {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub thought_tokens: Option<u64>,
    cached_read_tokens: Option<u64>,
    cached_write_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

impl AcpTokens {
    /// Some programs count cached tokens among the input, and some apart. The total tells which.
    pub fn usage(self) -> Usage {
        let is_cache_apart = self.total_tokens.is_none()
            || self.total_tokens > total([self.input_tokens, self.output_tokens, self.thought_tokens]);
        let cached = total([self.cached_read_tokens, self.cached_write_tokens]).filter(|_| is_cache_apart);
        Usage {
            input_tokens: total([self.input_tokens, cached]),
            output_tokens: self.output_tokens,
            cached: Cached::new(self.cached_read_tokens, self.cached_write_tokens),
            ..Usage::default()
        }
    }
}
