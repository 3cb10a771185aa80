//! What qwen's ACP messages mean, and those that `preload.cjs` adds.

use serde::Deserialize;
use serde_json::Value;

use super::settings;
use crate::backend::acp::{Chunk, Dialect, Tokens, ToolCall};
use crate::backend::reading::Update;
use crate::backend::{Launch, OWN_SANDBOX_IS_OFF, diagnose, instructions};
use crate::domain::{Action, Event, Reason, ToolKind};

pub const SKILL: &str = "skill";
/// A request that is made again may differ in its limit on output. One that goes on has a whole message more.
const MAX_GROWTH_OF_REPEAT: u64 = 8;

#[derive(Default)]
pub struct Speech {
    last_request_bytes: Option<u64>,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum ModelEvent {
    Request { bytes: Option<u64> },
    Status { status: u16 },
    Error { message: String },
}

impl Dialect for Speech {
    /// In a folder that it does not trust, qwen drops the instruction files along with the hooks.
    fn preamble(&self, launch: &Launch) -> Option<String> {
        instructions::quote_unread(&launch.cwd, &["QWEN.md", "AGENTS.md"], settings::is_trusted(launch))
    }

    fn caveats(&self, launch: &Launch) -> Vec<String> {
        let has_servers = !launch.mcp_servers.is_empty()
            || (launch.offers(ToolKind::Mcp) && settings::has_users_mcp_servers(launch));
        let lacks_servers = (has_servers && !settings::is_trusted(launch)).then_some(
            "This project has settings for qwen, and is not among its trusted folders, so it started no MCP server. To trust \
             it, switch on security.folderTrust in qwen and run `qwen` there once."
                );
        let lacks_sandbox = settings::wants_own_sandbox(launch).then_some(OWN_SANDBOX_IS_OFF);
        lacks_servers.into_iter().chain(lacks_sandbox).map(str::to_owned).collect()
    }

    /// Each request's usage comes on an empty chunk.
    fn chunk(&mut self, chunk: &Chunk) -> Option<Vec<Update>> {
        let tokens = Tokens::deserialize(chunk.meta?.get("usage")?).ok().filter(|_| chunk.text.is_empty())?;
        Some(vec![Update::Spent(tokens.usage())])
    }

    fn notification(&mut self, method: &str, params: Value) -> Vec<Update> {
        let cause = match serde_json::from_value(params).ok().filter(|_| method == "_understudy/model") {
            Some(ModelEvent::Request { bytes }) => {
                let before = std::mem::replace(&mut self.last_request_bytes, bytes);
                let is_repeat = bytes
                    .zip(before)
                    .is_some_and(|(now, before)| now.abs_diff(before) <= MAX_GROWTH_OF_REPEAT);
                return vec![if is_repeat { Event::Retracted } else { Event::Thinking }.into()];
            }
            Some(ModelEvent::Status { status }) => {
                diagnose::failure(Some(status.into()), &format!("HTTP {status}"))
            }
            Some(ModelEvent::Error { message }) => diagnose::no_response(&message),
            None => return Vec::new(),
        };
        // It gives up on any other at once, and then has the provider's own words.
        let is_retried = matches!(cause.reason, Reason::Quota | Reason::Unreachable);
        is_retried.then_some(Update::Retrying { cause, wait: None }).into_iter().collect()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(Speech::default(), "qwen"), (Some(44), Some(28)));
    }
}
