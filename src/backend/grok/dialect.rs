//! What grok's ACP messages mean.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::Meta;
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{hook, log, settings};
use crate::backend::acp::{Dialect, MessageChunk, ProposedCall, SteeringMethod, ToolCall};
use crate::backend::finish::LatestReply;
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::reading::{BackendUpdate, usage_with_cache_apart};
use crate::backend::reply_log::ReplyLog;
use crate::backend::unread::Unread;
use crate::backend::{Launch, PromptEnd, diagnose};
use crate::domain::{Action, Event, Failure, Usage};
use crate::instructions;

const INSTRUCTION_FILES: [&str; 6] =
    ["AGENTS.md", "AGENT.md", "CLAUDE.md", ".claude/CLAUDE.md", ".grok/rules/*.md", ".claude/rules/*.md"];

/// It has no width, and keeps an `@` from naming a file.
const WORD_JOINER: char = '\u{2060}';

pub struct GrokDialect {
    /// grok takes a stream that stops short for a whole reply, and only its log tells.
    log: ReplyLog,
    /// The usage comes last. Where there is no log, its absence is the only sign of such a stream.
    lacks_usage: bool,
    /// Whether a `Stop` hook has run since the latest reply.
    has_run_stop_hook: bool,
    /// The number of the event that told of the latest retry.
    retried_at: u64,
    /// When the reply began that the latest text was of.
    reply_start: Option<u64>,
}

#[derive(Deserialize)]
struct Notification {
    update: GrokUpdate,
    #[serde(default, rename = "_meta")]
    envelope: EventMeta,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct EventMeta {
    /// It ends in a number that counts the session's events.
    event_id: Option<String>,
    stream_start_ms: Option<u64>,
}

impl EventMeta {
    fn number(&self) -> Option<u64> {
        self.event_id.as_ref()?.rsplit('-').next()?.parse().ok()
    }
}

#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
enum GrokUpdate {
    ResponseCompleted {
        usage: Option<ReplyTokens>,
    },
    /// A piece of a call. It is the only early sign of one that names no real tool.
    ToolCallDeltaChunk,
    RetryState {
        #[serde(rename = "type")]
        state: String,
        #[serde(default)]
        reason: String,
    },
    HookExecution {
        event_name: HookEvent,
        runs: Vec<HookRun>,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum HookEvent {
    UserPromptSubmit,
    Stop,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct HookRun {
    status: HookStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HookStatus {
    blocked: bool,
    error: String,
}

#[derive(Deserialize)]
struct ReplyTokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl Default for GrokDialect {
    fn default() -> Self {
        let log = ReplyLog::new(log::classify);
        Self { log, lacks_usage: false, has_run_stop_hook: false, retried_at: 0, reply_start: None }
    }
}

impl GrokDialect {
    /// Keeps the answer so far, if a `Stop` hook has made the model go on. It is called at any sign of a new reply,
    /// and not when the hook is reported, because that report may overtake the end of the answer.
    fn answer_before_stop_hook(&mut self) -> Vec<BackendUpdate> {
        if std::mem::take(&mut self.has_run_stop_hook) { vec![BackendUpdate::KeepAnswer] } else { Vec::new() }
    }
}

impl ReplyTokens {
    fn usage(self) -> Usage {
        let (read, written) = (self.cache_read_input_tokens, self.cache_creation_input_tokens);
        usage_with_cache_apart(self.input_tokens, self.output_tokens, read, written)
    }
}

fn blocked_prompt(runs: &[HookRun]) -> Option<BackendUpdate> {
    let error = &runs.iter().find(|run| run.status.blocked)?.status.error;
    Some(BackendUpdate::Ended(Err(diagnose::blocked_by_hook("grok", error.trim_start_matches("blocked: ")))))
}

#[async_trait(?Send)]
impl Dialect for GrokDialect {
    fn steering(&self) -> Option<SteeringMethod> {
        Some(SteeringMethod::IsTold("_x.ai/interject"))
    }

    fn check_capabilities(&self, meta: Option<&Meta>) -> Result<(), Failure> {
        match meta.and_then(|meta| meta.get("x.ai/hooks")) {
            Some(_) => Ok(()),
            None => {
                Err(Failure::invalid("This grok cannot put its calls to us first.", "Run `grok update`."))
            }
        }
    }

    fn session_meta(&self, launch: &Launch) -> Option<Meta> {
        hook::session_meta(launch).as_object().cloned()
    }

    /// Otherwise it moves a long prompt to a file.
    fn prompt_meta(&self) -> Option<Meta> {
        json!({"verbatim": true}).as_object().cloned()
    }

    /// grok attaches the file that follows an `@`, secret or not.
    fn as_plain_text(&self, text: String, launch: &Launch) -> String {
        let mut pieces = text.split('@');
        let mut plain = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            plain.push('@');
            if names_a_file(piece, &launch.cwd) {
                plain.push(WORD_JOINER);
            }
            plain += piece;
        }
        plain
    }

    /// In a folder that it does not trust, grok drops the instruction files along with the hooks.
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        let is_loaded = settings::is_trusted(launch);
        Unread::new(launch)
            .users(users_instructions(launch))
            .projects(&INSTRUCTION_FILES, is_loaded)
            .skills(&[".grok/skills", ".claude/skills", ".agents/skills"], is_loaded)
    }

    /// grok holds text back for a moment, so the news of a retry or of a call may overtake it.
    fn chunk(&mut self, chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        let envelope = EventMeta::deserialize(chunk.envelope).ok()?;
        if envelope.number().is_some_and(|number| number < self.retried_at) {
            return Some(Vec::new());
        }
        let is_new_reply =
            std::mem::replace(&mut self.reply_start, envelope.stream_start_ms) != envelope.stream_start_ms;
        if !is_new_reply {
            return None;
        }
        let mut updates = self.answer_before_stop_hook();
        updates.push(Event::Said { text: String::new() }.into());
        updates.push(Event::Text { text: chunk.text.to_owned() }.into());
        Some(updates)
    }

    fn notification(&mut self, method: &str, params: Value) -> Vec<BackendUpdate> {
        if method != "_x.ai/session_notification" {
            return Vec::new();
        }
        let Ok(Notification { update, envelope }) = serde_json::from_value(params) else { return Vec::new() };
        match update {
            GrokUpdate::ResponseCompleted { usage } => {
                self.lacks_usage = usage.is_none();
                let mut updates = self.answer_before_stop_hook();
                updates.extend(usage.map(|tokens| BackendUpdate::Spent(tokens.usage())));
                updates
            }
            GrokUpdate::ToolCallDeltaChunk => vec![BackendUpdate::GoingOn, Event::Thinking.into()],
            GrokUpdate::RetryState { state, reason } if state == "retrying" => {
                self.retried_at = envelope.number().unwrap_or(0);
                let cause = diagnose::retried(diagnose::failure(None, &reason));
                let mut updates = self.answer_before_stop_hook();
                updates.extend([Event::Retracted.into(), BackendUpdate::Retrying { cause, wait: None }]);
                updates
            }
            GrokUpdate::HookExecution { event_name: HookEvent::UserPromptSubmit, runs } => {
                Vec::from_iter(blocked_prompt(&runs))
            }
            GrokUpdate::HookExecution { event_name: HookEvent::Stop, .. } => {
                self.has_run_stop_hook = true;
                Vec::new()
            }
            _ => vec![Event::Thinking.into()],
        }
    }

    async fn review(&mut self, _session: &str) -> Vec<BackendUpdate> {
        self.has_run_stop_hook = false;
        match (self.log.take_latest(), std::mem::take(&mut self.lacks_usage)) {
            (LatestReply::Unseen, false) => Vec::new(),
            (LatestReply::Unseen, true) => {
                let why = format!("{}, or its endpoint does not count tokens", diagnose::BROKE_OFF);
                vec![BackendUpdate::Ended(Ok(PromptEnd::Limited(why)))]
            }
            (logged, _) => logged.review("grok"),
        }
    }

    fn reply_log(&self) -> Option<&ReplyLog> {
        Some(&self.log)
    }

    /// The hook has told what each call does. One that has got past it counts as an unknown tool.
    fn actions(&self, _: &ToolCall) -> Option<Vec<Action>> {
        Some(Vec::new())
    }

    fn hooked_call(&self, method: &str, params: Value) -> Option<Result<ProposedCall, String>> {
        (method == hook::METHOD).then(|| hook::read(params))
    }

    fn hook_result(&self, decision: Result<(), String>) -> Value {
        hook::result(decision)
    }

    fn refused(&self, _: &ToolCall, output: &str, known: Option<&Action>) -> Option<Action> {
        known.cloned().filter(|_| output.contains("Denied by permission policy"))
    }

    fn model_in(&self, meta: &Value) -> Option<String> {
        meta["modelId"].as_str().map(str::to_owned)
    }

    fn answer_despite(&self, error: &Value) -> Option<PromptEnd> {
        let is_cut = error["data"]["error_kind"] == "max_tokens_truncation";
        is_cut.then(|| PromptEnd::Limited(diagnose::OUTPUT_LIMIT.into()))
    }
}

/// Whether `text` begins with the path of a file, which lines or punctuation may follow.
fn names_a_file(text: &str, cwd: &Path) -> bool {
    let word = text.split_whitespace().next().unwrap_or_default();
    let ends = word.match_indices(|character: char| character.is_ascii_punctuation()).map(|(at, _)| at);
    word.len() < 1024 && ends.chain([word.len()]).any(|end| cwd.join(&word[..end]).is_file())
}

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(&settings::home(launch), &["AGENTS.md", "rules/*.md"])
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    LoadedInstructions::new(
        &INSTRUCTION_FILES,
        Folders::any_if(settings::is_trusted(launch)),
        Imports::Ignored,
    )
    .and_users(users_instructions(launch))
    .and_users(instructions::matching(&launch.env().absolute("~/.claude"), "CLAUDE.md"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(GrokDialect::default(), "grok"), (Some(44), Some(28)));
    }
}
