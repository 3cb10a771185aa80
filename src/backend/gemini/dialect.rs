//! What gemini's ACP messages mean, and those that `preload.cjs` adds.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::hook::HookRun;
use super::settings::{has_users_hooks, instruction_names, is_trusted, user_folder, wants_own_sandbox};
use crate::backend::acp::{self, AcpTokens, Dialect, MessageChunk, OWN_SANDBOX_IS_OFF, ToolCall};
use crate::backend::finish::{Finish, LatestReply};
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::reading::{BackendUpdate, total};
use crate::backend::unread::Unread;
use crate::backend::{Launch, diagnose};
use crate::domain::{Action, Billing, Cached, Event, Failure, Outlook, Reason, Usage};
use crate::instructions;

const NO_MCP_SERVERS: &str = "gemini starts no MCP server in a folder that it does not trust, so the agent ran \
    without its own. To trust this one, run `gemini` in it once.";
const NO_HOOKS: &str = "gemini runs none of the hooks in your settings in a folder that it does not trust, so \
    the agent ran without them. To trust this one, run `gemini` in it once.";

pub struct GeminiDialect {
    billing: Option<Billing>,
    reply: LatestReply,
    /// What that reply says that it has used, until gemini tells of its end.
    latest: Option<Usage>,
    /// Whether that reply has made a call.
    has_called: bool,
    /// What the prompt's requests are known to have used.
    counted: Usage,
    /// The sum of input and output, for the requests of which no more is known.
    uncounted_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsageMetadata {
    prompt_token_count: u64,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
    cached_content_token_count: Option<u64>,
}

#[derive(Deserialize)]
struct Quota {
    model_usage: Vec<ModelUsage>,
}

#[derive(Deserialize)]
struct ModelUsage {
    model: String,
    token_count: TokenCount,
}

#[derive(Deserialize)]
struct TokenCount {
    input_tokens: u64,
}

impl GeminiDialect {
    pub fn new(billing: Option<Billing>) -> Self {
        Self {
            billing,
            reply: LatestReply::Unseen,
            latest: None,
            has_called: false,
            counted: Usage::default(),
            uncounted_tokens: None,
        }
    }

    fn count_latest(&mut self) -> Option<BackendUpdate> {
        let usage = self.latest.take()?;
        self.counted.add(usage);
        Some(BackendUpdate::Spent(usage))
    }
}

#[async_trait(?Send)]
impl Dialect for GeminiDialect {
    /// In a folder that it does not trust, gemini drops the instruction file along with the hooks.
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        let (user, project) = (user_folder(launch), launch.cwd.join(".gemini"));
        let is_loaded = is_trusted(launch);
        Unread::new(launch)
            .users(users_instructions(launch))
            .projects(&instruction_names(&[&project, &user]), is_loaded)
            .skills(&[".gemini/skills", ".agents/skills"], is_loaded)
    }

    fn keeps_sessions_apart(&self) -> bool {
        true
    }

    fn caveats(&self, launch: &Launch) -> Vec<String> {
        let mut caveats = Vec::new();
        if !launch.mcp_servers.is_empty() && !is_trusted(launch) {
            caveats.push(NO_MCP_SERVERS.to_owned());
        }
        if has_users_hooks(launch) && !is_trusted(launch) {
            caveats.push(NO_HOOKS.to_owned());
        }
        if wants_own_sandbox(launch) {
            caveats.push(OWN_SANDBOX_IS_OFF.to_owned());
        }
        caveats
    }

    fn notification(&mut self, method: &str, params: Value) -> Vec<BackendUpdate> {
        let mut earlier = None;
        if method == "_understudy/finish" {
            let usage = UsageMetadata::deserialize(&params["usage"]).ok().map(|counts| Usage {
                input_tokens: Some(counts.prompt_token_count),
                output_tokens: total([counts.candidates_token_count, counts.thoughts_token_count]),
                billing: self.billing,
                cached: Cached::new(counts.cached_content_token_count, None),
                ..Usage::default()
            });
            // gemini does not tell of the end of its own requests, such as those that shorten the conversation.
            let is_another_request = self.latest.map(|it| it.input_tokens) != usage.map(|it| it.input_tokens);
            if is_another_request && matches!(self.reply, LatestReply::Ended(_)) {
                earlier = self.count_latest();
            }
            self.latest = usage;
            let finish = params["reason"].as_str().map(Finish::named);
            self.reply = finish.map_or(LatestReply::UnderWay, LatestReply::Ended);
        }
        self.has_called |= method == "_understudy/call";
        if method == "_understudy/hook" {
            return HookRun::deserialize(params).iter().filter_map(HookRun::meaning).collect();
        }
        Vec::from_iter(earlier)
    }

    async fn review(&mut self, _session: &str) -> Vec<BackendUpdate> {
        std::mem::take(&mut self.reply).review("gemini")
    }

    fn waits_for_login(&self, printed: &str) -> Option<Failure> {
        let asks = printed.contains("to authorize the application")
            || printed.contains("accounts.google.com/o/oauth2");
        asks.then(|| Failure::new(Reason::SignedOut, "it is waiting for a Google login in a browser"))
    }

    fn chunk(&mut self, chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        chunk.text.starts_with("[MODE_UPDATE] ").then(Vec::new)
    }

    /// A retry is announced as the thought "[Retry 1/10] cause. Retrying in 5s...".
    fn thought(&self, chunk: &str) -> Vec<BackendUpdate> {
        let retry = chunk
            .trim()
            .strip_prefix("[Retry ")
            .and_then(|rest| rest.split_once("] ")?.1.rsplit_once("Retrying in "));
        let Some((cause, wait)) = retry else { return vec![Event::Thinking.into()] };
        let wait = humantime::parse_duration(wait.trim_end_matches('.')).ok();
        let mut failure = diagnose::retried(diagnose::failure(None, cause));
        // Google words every limit as a spent quota, and gemini retries only one that will lift.
        if failure.reason == Reason::Quota {
            failure.outlook = Outlook::Passing;
        }
        vec![BackendUpdate::Retrying { cause: failure, wait }]
    }

    fn refused(&self, call: &ToolCall, output: &str, _: Option<&Action>) -> Option<Action> {
        if let Some(rest) = output.strip_prefix("Path not in workspace: Attempted path \"") {
            return Some(acp::file_action(call.kind, rest.split_once("\" resolves")?.0.into()));
        }
        let tool = output.strip_prefix("Tool execution for \"")?.strip_suffix("\" denied by policy.")?;
        Some(Action::Tool { name: format!("{tool} (by a deny rule; gemini does not say which call)") })
    }

    /// It sends one at the end of each of the agent's own requests.
    fn context_size(&mut self, tokens: u64, _: Option<f64>) -> Vec<BackendUpdate> {
        let going_on = std::mem::take(&mut self.has_called).then_some(BackendUpdate::GoingOn);
        let Some(spent) = self.count_latest() else {
            self.uncounted_tokens = total([self.uncounted_tokens, Some(tokens)]);
            return Vec::new();
        };
        [spent].into_iter().chain(going_on).collect()
    }

    /// gemini does not tell of the end of a reply that broke off, which it asks for again.
    async fn usage_so_far(&mut self, _session: &str) -> Vec<BackendUpdate> {
        Vec::from_iter(self.count_latest())
    }

    /// It may route a prompt to another model, or fall back to one.
    fn model_in(&self, meta: &Value) -> Option<String> {
        let models = Quota::deserialize(meta.get("quota")?).ok()?.model_usage;
        models.into_iter().max_by_key(|model| model.token_count.input_tokens).map(|most_used| most_used.model)
    }

    /// It counts its model's thoughts apart from the output, although they are paid for as output.
    fn usage(&mut self, reported: AcpTokens) -> Usage {
        let output_tokens = total([reported.output_tokens, reported.thought_tokens]);
        let whole = Usage { billing: self.billing, output_tokens, ..reported.usage() };
        let rest = whole.tokens_since(&std::mem::take(&mut self.counted));
        Usage { input_tokens: rest.input_tokens.or(self.uncounted_tokens.take()), ..rest }
    }
}

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    let folder = user_folder(launch);
    instructions::matching_any(&folder, &instruction_names(&[&folder]))
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    let names = instruction_names(&[&launch.cwd.join(".gemini"), &user_folder(launch)]);
    LoadedInstructions::new(&names, Folders::any_if(is_trusted(launch)), Imports::Followed)
        .and_users(users_instructions(launch))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(GeminiDialect::new(None), "gemini"), (Some(44), Some(28)));
    }
}
