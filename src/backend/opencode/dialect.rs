//! What opencode's ACP messages mean.

use std::collections::HashSet;
use std::path::PathBuf;

use async_trait::async_trait;
use serde::Deserialize;

use super::record::{self, OpencodeApi};
use super::settings;
use crate::backend::acp::{AcpTokens, Dialect, ToolCall, ToolCallUpdateFields};
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::reading::{BackendUpdate, only_usage};
use crate::backend::unread::Unread;
use crate::backend::{Launch, PromptEnd, diagnose};
use crate::domain::{Action, Failure, Reason, Usage};
use crate::instructions;

const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

#[derive(Default)]
pub struct OpencodeDialect {
    pub api: Option<OpencodeApi>,
    /// The replies whose usage has been reported.
    pub counted: HashSet<String>,
    /// Whether the user has chosen a model or signed in to the service of opencode's makers.
    pub may_use_makers_service: bool,
    pub is_project_loaded: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OutsidePaths {
    parent_dir: Option<PathBuf>,
    filepath: Option<PathBuf>,
    directories: Vec<PathBuf>,
}

#[async_trait(?Send)]
impl Dialect for OpencodeDialect {
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        const SKILLS: [&str; 4] = [".opencode/skills", ".opencode/skill", ".claude/skills", ".agents/skills"];
        Unread::new(launch)
            .users(users_instructions(launch))
            .projects(&INSTRUCTION_FILES, true)
            .skills(&SKILLS, self.is_project_loaded)
    }

    /// Signed out, it would send the project to a free model that nobody chose.
    fn check_model(&self, model: &str) -> Result<(), Failure> {
        if model.starts_with("opencode/") && !self.may_use_makers_service {
            let cause = format!("it has no provider, and would send your code to the hosted model {model}");
            return Err(Failure::new(Reason::SignedOut, cause).and("If you want that, name it in `model`."));
        }
        Ok(())
    }

    /// It asks again after each reply that gives no reason for its end. Some endpoints never give one.
    fn max_messages_in_a_row(&self) -> Option<u32> {
        Some(6)
    }

    /// Its log is the only place where a failed request shows, and has no HTTP status.
    fn logged_retry(&self, line: &str) -> Option<Failure> {
        let (_, cause) = line.split_once(r#"message="stream error""#)?.1.split_once("error.error=")?;
        let cause = serde_json::Deserializer::from_str(cause).into_iter::<String>().next()?.ok()?;
        Some(diagnose::retried(diagnose::failure(None, cause.trim_start_matches("AI_APICallError: "))))
    }

    fn refused(&self, _: &ToolCall, output: &str, known: Option<&Action>) -> Option<Action> {
        known.cloned().filter(|_| output.contains("a rule which prevents you"))
    }

    /// The tool's own request follows this one.
    fn paths_outside(&self, request: &ToolCallUpdateFields) -> Vec<PathBuf> {
        let OutsidePaths { parent_dir, filepath, directories } =
            request.raw_input.iter().flat_map(OutsidePaths::deserialize).next().unwrap_or_default();
        parent_dir.map(|folder| filepath.unwrap_or(folder)).into_iter().chain(directories).collect()
    }

    /// These figures cover only the turn's last request.
    fn usage(&mut self, _: AcpTokens) -> Usage {
        Usage::default()
    }

    /// Its record has the cost of each request.
    fn context_size(&mut self, _: u64, cost_so_far: Option<f64>) -> Vec<BackendUpdate> {
        Vec::from_iter(cost_so_far.filter(|_| self.api.is_none()).map(BackendUpdate::CostSoFar))
    }

    async fn usage_so_far(&mut self, session: &str) -> Vec<BackendUpdate> {
        only_usage(self.review(session).await)
    }

    async fn review(&mut self, session: &str) -> Vec<BackendUpdate> {
        let Some(api) = &self.api else { return Vec::new() };
        match api.latest_exchange(session).await {
            Ok(messages) => record::usage(&messages, &mut self.counted)
                .into_iter()
                .chain(record::answer(&messages))
                .collect(),
            Err(error) => {
                let why =
                    format!("opencode's record cannot be read ({error}), so its answer may not be whole");
                vec![BackendUpdate::Ended(Ok(PromptEnd::Limited(why)))]
            }
        }
    }
}

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(&settings::config_folder(launch), &["AGENTS.md"])
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    LoadedInstructions::new(&INSTRUCTION_FILES, Folders::Any, Imports::Ignored)
        .and_users(users_instructions(launch))
        .and_users(instructions::matching(&launch.env().absolute("~/.claude"), "CLAUDE.md"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(OpencodeDialect::default(), "opencode"), (None, None));
    }
}
