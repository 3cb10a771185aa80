//! From claude's messages to our updates.

use std::time::Duration;

use super::answer::WholeAnswer;
use super::errors::{self, ErrorKind};
use super::messages::{
    Assistant, Block, ClaudeMessage, DeniedCall, HookEvent, PromptEnding, PromptResult, RateLimitStatus,
    StopReason, StreamEvent, Subtype, System, TerminalReason, User,
};
use super::quota;
use super::tools::ToolUse;
use super::usage::TokenCounter;
use crate::backend::reading::{BackendUpdate, Gaps};
use crate::backend::{PromptEnd, diagnose};
use crate::domain::{Action, Billing, Event, Failure, Timestamp, Usage};

pub struct ClaudeReader {
    /// The names of claude's tools that the agent is not offered.
    withheld: Vec<&'static str>,
    prices: Prices,
    pub billing: Option<Billing>,
    quota_back_at: Option<Timestamp>,
    tokens: TokenCounter,
    prompt: PromptState,
}

/// claude prices every turn as Anthropic would, which is wrong at another endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prices {
    Right,
    Wrong,
}

/// What is known of the prompt that is being answered.
#[derive(Default)]
struct PromptState {
    answer: WholeAnswer,
    /// The kind of the error that the result will report.
    error: Option<ErrorKind>,
    /// Unlike the result's, this has the hook's own words.
    ending: Option<PromptEnding>,
    gaps: Gaps,
}

impl ClaudeReader {
    pub fn new(withheld: Vec<&'static str>, prices: Prices) -> Self {
        Self {
            withheld,
            prices,
            billing: None,
            quota_back_at: None,
            tokens: TokenCounter::default(),
            prompt: PromptState::default(),
        }
    }

    /// Control messages tell the turn nothing. They are for the owner of the process.
    pub fn read(&mut self, message: ClaudeMessage) -> Vec<BackendUpdate> {
        match message {
            ClaudeMessage::System(system) => self.read_system(system),
            ClaudeMessage::StreamEvent(event) => self.read_stream_event(event),
            ClaudeMessage::Assistant(assistant) => self.read_assistant(assistant),
            ClaudeMessage::User(user) => self.read_user(user),
            ClaudeMessage::Result(Ok(outcome)) => self.read_outcome(*outcome),
            ClaudeMessage::Result(Err(error)) => {
                self.prompt = PromptState::default();
                self.tokens = TokenCounter::default();
                vec![BackendUpdate::Ended(Err(diagnose::unreadable("result", &error)))]
            }
            ClaudeMessage::RateLimit(limit) => {
                let seconds = limit.resets_at.filter(|_| limit.status == RateLimitStatus::Rejected);
                self.quota_back_at = seconds.map(Timestamp::from_seconds);
                Vec::from_iter(quota::in_event(&limit).map(BackendUpdate::Quota))
            }
            ClaudeMessage::Unreadable(error) => {
                self.prompt.gaps.add(&error);
                Vec::new()
            }
            ClaudeMessage::ControlRequest(_)
            | ClaudeMessage::ControlResponse(_)
            | ClaudeMessage::ConversationReset
            | ClaudeMessage::Other => Vec::new(),
        }
    }

    fn read_system(&mut self, system: System) -> Vec<BackendUpdate> {
        match system {
            System::Init { session_id, model } => {
                vec![Event::Opened { backend_session_id: session_id, model }.into()]
            }
            System::ModelFallback { original_model, fallback_model } => vec![
                Event::Note {
                    text: format!("claude fell back from model {original_model} to {fallback_model}"),
                }
                .into(),
                Event::Opened { backend_session_id: None, model: Some(fallback_model) }.into(),
            ],
            System::ApiRetry { error, error_status, retry_delay_ms } => vec![BackendUpdate::Retrying {
                cause: errors::retried(&error, error_status),
                wait: retry_delay_ms.map(|ms| Duration::from_millis(ms as u64)),
            }],
            System::Informational { prompt_submit_outcome: Some(ending) } => {
                self.prompt.ending = Some(ending);
                Vec::new()
            }
            System::Informational { .. } | System::Other => vec![Event::Thinking.into()],
        }
    }

    fn read_stream_event(&mut self, event: StreamEvent) -> Vec<BackendUpdate> {
        let added = match event {
            StreamEvent::ContentBlockDelta { delta } => {
                let text = delta.text.filter(|text| !text.is_empty());
                return vec![text.map_or(Event::Thinking, |text| Event::Text { text }).into()];
            }
            StreamEvent::MessageStart { message } => {
                let input = self.tokens.start_request(&message.usage.unwrap_or_default());
                return vec![BackendUpdate::ReplyBegan, self.spent(input), Event::Thinking.into()];
            }
            StreamEvent::MessageDelta { usage } => self.tokens.advance_request(&usage.unwrap_or_default()),
            StreamEvent::Other => return vec![Event::Thinking.into()],
        };
        vec![self.spent(added), Event::Thinking.into()]
    }

    fn read_assistant(
        &mut self,
        Assistant { message: reply, error, parent_tool_use_id }: Assistant,
    ) -> Vec<BackendUpdate> {
        self.prompt.error = error;
        if error.is_some() {
            return Vec::new();
        }
        let is_the_agents = parent_tool_use_id.is_none();
        // A gateway may answer with another model than the one that was asked for.
        let model = reply.model.filter(|model| is_the_agents && model != "<synthetic>");
        let mut updates = vec![Event::Opened { backend_session_id: None, model }.into()];
        for block in reply.content {
            match block {
                Block::Text { text } if is_the_agents => {
                    self.prompt.answer.add_text(reply.id.as_deref(), &text);
                    updates.push(Event::Said { text }.into());
                }
                Block::ToolUse { id, name, input } => {
                    self.prompt.answer.note_call();
                    // claude runs no call whose input is wrong. It tells the model so.
                    let action = ToolUse::parse(&name, &input).map(|call| call.action());
                    let is_withheld = self.withheld.contains(&name.as_str());
                    let action = action.unwrap_or(Action::Tool { name });
                    if is_withheld {
                        updates.extend([Event::Denied { action }.into(), BackendUpdate::GoingOn]);
                    } else {
                        updates.push(Event::Started { id, action }.into());
                    }
                }
                Block::Text { .. } | Block::ToolResult { .. } | Block::Other => {}
            }
        }
        updates
    }

    fn read_user(&mut self, user: User) -> Vec<BackendUpdate> {
        if user.hook_feedback.is_some_and(|hook| hook.event == HookEvent::Stop) {
            self.prompt.answer.note_stop_hook();
        }
        let mut updates = Vec::new();
        for block in user.message.into_blocks() {
            match block {
                Block::ToolResult { tool_use_id, is_error, content } => {
                    let ok = is_error != Some(true);
                    updates.push(Event::Printed { id: tool_use_id.clone(), text: content }.into());
                    updates.push(Event::Finished { id: tool_use_id, ok }.into());
                    // The model is told of any call that fails, even the one that was to hand in its answer.
                    if !ok {
                        updates.push(BackendUpdate::GoingOn);
                    }
                }
                Block::Text { text } if user.is_synthetic => self.prompt.answer.note_instruction(&text),
                Block::Text { .. } | Block::ToolUse { .. } | Block::Other => {}
            }
        }
        updates
    }

    fn read_outcome(&mut self, mut outcome: PromptResult) -> Vec<BackendUpdate> {
        let added = self.tokens.end_prompt(&outcome.usage);
        let mut updates = vec![self.spent(added)];
        if self.prices == Prices::Right {
            updates.extend(outcome.total_cost_usd.map(BackendUpdate::CostSoFar));
        }
        for DeniedCall { tool_name, tool_input } in std::mem::take(&mut outcome.permission_denials) {
            let action = ToolUse::parse(&tool_name, &tool_input).map(|call| call.action_to_permit());
            updates.push(Event::Denied { action: action.unwrap_or(Action::Tool { name: tool_name }) }.into());
        }
        let prompt = std::mem::take(&mut self.prompt);
        let last_block = outcome.result.as_deref().filter(|_| !outcome.is_error).unwrap_or_default();
        let text = prompt.answer.whole(last_block);
        let ending = self.verdict(outcome, &prompt).map(|answer| prompt.gaps.qualify(answer));
        match ending {
            Ok(_) => updates.push(Event::Said { text }.into()),
            // After a failure, a process is only ever told to carry on. The model then does not repeat itself.
            Err(_) => self.prompt.answer = prompt.answer,
        }
        updates.push(BackendUpdate::Ended(ending));
        updates
    }

    fn verdict(&self, outcome: PromptResult, prompt: &PromptState) -> Result<PromptEnd, Failure> {
        let limited = |why: &str| Ok(PromptEnd::Limited(why.to_owned()));
        match &outcome.subtype {
            Subtype::Error(name) if name.starts_with("error_max_") => {
                return limited(&self.failure(&outcome, prompt).cause);
            }
            _ if prompt.error == Some(ErrorKind::MaxOutputTokens) => return limited(diagnose::OUTPUT_LIMIT),
            Subtype::Success if !outcome.is_error => {}
            Subtype::Success | Subtype::Error(_) => return Err(self.failure(&outcome, prompt)),
        }
        // claude calls this a success, with its own notice as the answer.
        if let Some(ending) = prompt.ending.as_ref().or(outcome.prompt_ending.as_ref()) {
            let reason = ending.reason.as_ref().or(outcome.result.as_ref()).unwrap_or(&ending.kind);
            if ending.is_by_hook() {
                return Err(diagnose::blocked_by_hook("claude", reason));
            }
            return Err(diagnose::failure(
                None,
                &format!("it did not send the prompt to its model: {reason}"),
            ));
        }
        match (outcome.stop_reason, outcome.terminal_reason) {
            (Some(StopReason::Refusal), _) => Err(Failure::failed("its model refused the task")),
            (Some(StopReason::MaxTokens), _) => limited(diagnose::OUTPUT_LIMIT),
            (_, Some(TerminalReason::HookStopped)) => limited("a hook in claude's settings ended the turn"),
            (_, Some(TerminalReason::Other(reason))) => {
                limited(&format!("claude ended the turn as '{reason}'"))
            }
            (Some(StopReason::Other(reason)), _) => {
                limited(&format!("the model ended its reply as '{reason}'"))
            }
            (None, _) if outcome.structured_output.is_none() => limited(diagnose::BROKE_OFF),
            (Some(StopReason::Finished) | None, Some(TerminalReason::Completed) | None) => {
                Ok(outcome.structured_output.map_or(PromptEnd::Complete, PromptEnd::Structured))
            }
        }
    }

    fn failure(&self, outcome: &PromptResult, prompt: &PromptState) -> Failure {
        let words: Vec<&str> = outcome.result.iter().chain(&outcome.errors).map(String::as_str).collect();
        let words = match (words.join("; "), &outcome.subtype) {
            (words, _) if !words.is_empty() => words,
            (_, Subtype::Error(name)) => name.clone(),
            (_, Subtype::Success) => "it reported an error, and gave no cause".to_owned(),
        };
        let failure = prompt.error.unwrap_or(ErrorKind::Other).failure(outcome.api_error_status, &words);
        diagnose::back_at(failure, self.quota_back_at)
    }

    fn spent(&self, usage: Usage) -> BackendUpdate {
        BackendUpdate::Spent(Usage { billing: self.billing, ..usage })
    }
}
