//! What qwen's ACP messages mean, and those that `preload.cjs` adds.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::settings;
use crate::backend::acp::{AcpTokens, Dialect, MessageChunk, OWN_SANDBOX_IS_OFF, SteeringMethod, ToolCall};
use crate::backend::finish::{Finish, LatestReply};
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::reading::BackendUpdate;
use crate::backend::unread::Unread;
use crate::backend::{Launch, diagnose};
use crate::domain::{Action, Cached, Event, Reason, ToolKind, Usage};
use crate::instructions;

const INSTRUCTION_FILES: [&str; 2] = ["QWEN.md", "AGENTS.md"];

pub const SKILL: &str = "skill";
/// A request that is made again may differ in its limit on output. One that goes on has a whole message more.
const MAX_GROWTH_OF_REPEAT: u64 = 8;
const PROMPT_BLOCKED: &str = "✗ **UserPromptSubmit blocked**: ";
const NO_MCP_SERVERS: &str = "This project has settings for qwen, and is not among its trusted folders, so it \
    started no MCP server. To trust it, switch on security.folderTrust in qwen and run `qwen` there once.";

#[derive(Default)]
pub struct QwenDialect {
    last_request_bytes: Option<u64>,
    /// Whether a request has been made that no reply has followed yet. Some, as for a title, get none that we see.
    awaits_reply: bool,
    reply: LatestReply,
    /// Whether our script has seen the usage of a reply to this prompt. qwen's own reports then repeat that.
    has_seen_usage: bool,
    /// The id of the latest reply, and what it has been counted for. A stream may tell its usage with every piece.
    counted: Option<(String, Usage)>,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum ModelEvent {
    Request { bytes: Option<u64> },
    Status { status: u16 },
    Error { message: String },
    Finish { reason: String, has_calls: bool },
    Usage { id: String, input: u64, output: Option<u64>, cached: Option<u64> },
}

impl QwenDialect {
    /// A request of the same size as the last repeats it, and so withdraws its reply. One that follows a whole
    /// answer makes the model add to that.
    fn begin_request(&mut self, bytes: Option<u64>) -> BackendUpdate {
        let before = std::mem::replace(&mut self.last_request_bytes, bytes);
        let is_repeat =
            bytes.zip(before).is_some_and(|(now, before)| now.abs_diff(before) <= MAX_GROWTH_OF_REPEAT);
        self.awaits_reply = true;
        // Some servers give all replies one id.
        if self.reply != LatestReply::UnderWay || is_repeat {
            self.counted = None;
        }
        match self.reply {
            _ if is_repeat => Event::Retracted.into(),
            LatestReply::Ended(Finish::Whole) => BackendUpdate::KeepAnswer,
            _ => Event::Thinking.into(),
        }
    }

    fn end_reply(&mut self, finish: Finish, has_calls: bool) {
        let has_ended =
            !std::mem::take(&mut self.awaits_reply) && matches!(self.reply, LatestReply::Ended(_));
        self.reply = LatestReply::Ended(match finish {
            // A gateway may add a last piece that says `stop` after the model's own reason.
            Finish::Whole if has_ended => return,
            Finish::Whole if has_calls => Finish::Calls,
            finish => finish,
        });
    }
}

#[async_trait(?Send)]
impl Dialect for QwenDialect {
    fn steering(&self) -> Option<SteeringMethod> {
        Some(SteeringMethod::Asks("craft/drainMidTurnQueue"))
    }

    /// In a folder that it does not trust, qwen drops the instruction files along with the hooks.
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        let is_loaded = settings::is_trusted(launch);
        Unread::new(launch)
            .users(users_instructions(launch))
            .projects(&INSTRUCTION_FILES, is_loaded)
            .skills(&[".qwen/skills"], is_loaded)
    }

    fn caveats(&self, launch: &Launch) -> Vec<String> {
        let has_servers = !launch.mcp_servers.is_empty()
            || (launch.offers(ToolKind::Mcp) && settings::has_users_mcp_servers(launch));
        let mut caveats = Vec::new();
        if has_servers && !settings::is_trusted(launch) {
            caveats.push(NO_MCP_SERVERS.to_owned());
        }
        if settings::wants_own_sandbox(launch) {
            caveats.push(OWN_SANDBOX_IS_OFF.to_owned());
        }
        caveats
    }

    fn chunk(&mut self, chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        if let Some(reason) = chunk.text.strip_prefix(PROMPT_BLOCKED).filter(|_| !chunk.is_mid_message) {
            return Some(vec![BackendUpdate::Ended(Err(diagnose::blocked_by_hook("qwen", reason)))]);
        }
        if !chunk.text.is_empty() && std::mem::take(&mut self.awaits_reply) {
            self.reply = LatestReply::UnderWay;
        }
        // Each request's usage comes on an empty chunk.
        let tokens =
            AcpTokens::deserialize(chunk.meta?.get("usage")?).ok().filter(|_| chunk.text.is_empty())?;
        Some(Vec::from_iter((!self.has_seen_usage).then(|| BackendUpdate::Spent(tokens.usage()))))
    }

    fn notification(&mut self, method: &str, params: Value) -> Vec<BackendUpdate> {
        let cause = match serde_json::from_value(params).ok().filter(|_| method == "_understudy/model") {
            Some(ModelEvent::Request { bytes }) => return vec![self.begin_request(bytes)],
            Some(ModelEvent::Finish { reason, has_calls }) => {
                self.end_reply(Finish::named(&reason), has_calls);
                return Vec::new();
            }
            Some(ModelEvent::Usage { id, input, output, cached }) => {
                let (input_tokens, cached) = (Some(input), Cached::new(cached, None));
                let usage = Usage { input_tokens, output_tokens: output, cached, ..Usage::default() };
                self.has_seen_usage = true;
                let earlier = self.counted.replace((id.clone(), usage));
                let before = earlier.filter(|(earlier, _)| *earlier == id).unwrap_or_default().1;
                return vec![BackendUpdate::Spent(usage.tokens_since(&before))];
            }
            Some(ModelEvent::Status { status }) => {
                diagnose::failure(Some(status.into()), &format!("HTTP {status}"))
            }
            Some(ModelEvent::Error { message }) => diagnose::no_response(&message),
            None => return Vec::new(),
        };
        // It gives up on any other at once, and then has the provider's own words.
        let is_retried = matches!(cause.reason, Reason::Quota | Reason::Unreachable);
        if is_retried { vec![BackendUpdate::Retrying { cause, wait: None }] } else { Vec::new() }
    }

    async fn review(&mut self, _session: &str) -> Vec<BackendUpdate> {
        (self.last_request_bytes, self.counted, self.has_seen_usage) = (None, None, false);
        std::mem::take(&mut self.reply).review("qwen")
    }

    /// A call is announced before its input has arrived.
    fn actions(&self, call: &ToolCall) -> Option<Vec<Action>> {
        let meta = call.meta.as_ref()?;
        let name = meta.get("toolName")?.as_str()?;
        if name.starts_with("mcp__") || name == SKILL {
            return Some(vec![Action::Tool { name: name.to_owned() }]);
        }
        let is_preparing = meta.get("phase").is_some_and(|phase| phase == "preparing");
        (is_preparing || ["todo_write", "task_stop"].contains(&name)).then(Vec::new)
    }

    fn refused(&self, call: &ToolCall, output: &str, known: Option<&Action>) -> Option<Action> {
        let unnamed = || Action::Tool {
            name: format!("{} (by a deny rule; qwen does not say which call)", call.title),
        };
        output.contains("denied by permission rules").then(|| known.cloned().unwrap_or_else(unnamed))
    }

    /// It names a model as `$runtime|openai|NAME(openai)`.
    fn model(&self, named: Option<String>) -> Option<String> {
        let name = named.as_deref()?.rsplit('|').next()?;
        Some(name.rsplit_once('(').map_or(name, |(name, _)| name).to_owned())
    }
}

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(&settings::home(launch), &INSTRUCTION_FILES)
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    LoadedInstructions::new(
        &INSTRUCTION_FILES,
        Folders::any_if(settings::is_trusted(launch)),
        Imports::Followed,
    )
    .and_users(users_instructions(launch))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(QwenDialect::default(), "qwen"), (Some(44), Some(28)));
    }
}
