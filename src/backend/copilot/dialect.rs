//! What copilot's ACP messages mean.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::Deserialize;

use super::record::{LoggedPrompt, SessionLog};
use super::shell_hook::FIRST_LINE;
use crate::backend::acp::{
    AcpTokens, CallKind, Dialect, MessageChunk, ToolCall, ToolCallUpdateFields, run_action,
};
use crate::backend::finish::{ending_unless_whole, unverified_answer};
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::reading::BackendUpdate;
use crate::backend::unread::Unread;
use crate::backend::{Launch, PromptEnd, diagnose};
use crate::domain::{Action, Event, Failure, Usage};
use crate::instructions;

const INSTRUCTION_FILES: [&str; 6] = [
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "GEMINI.md",
    ".github/copilot-instructions.md",
    ".github/instructions/**/*.instructions.md",
];

#[derive(Default)]
pub struct CopilotDialect {
    model: Option<String>,
    is_confined: bool,
    /// What this process had used by the end of its last prompt.
    used: Usage,
    log: SessionLog,
    /// Whether it runs on this machine, so that its log must be there.
    is_local: bool,
    /// The text that has come for each request of this prompt.
    streamed: Vec<String>,
    /// The latest chunk, if it reads as an error of copilot's.
    error: Option<SuspectedError>,
}

struct SuspectedError {
    failure: Failure,
    /// What has been held back from the turn, in case it is not the model's.
    withheld: String,
}

#[derive(Default, Deserialize)]
struct ToolInput {
    command: Option<String>,
    /// Of a search.
    pattern: Option<String>,
    /// Of a query on the session's own list of things to do.
    database: Option<String>,
    skill: Option<String>,
    #[serde(rename = "shellId")]
    shell_id: Option<String>,
}

impl CopilotDialect {
    pub fn new(model: Option<String>, log: SessionLog, launch: &Launch) -> Self {
        Self {
            model,
            is_confined: launch.confinement.is_some(),
            is_local: !launch.backend.may_run_elsewhere(),
            log,
            ..Self::default()
        }
    }

    /// An error ends the turn, so one that more words follow was the model's.
    fn words(&mut self, text: &str) -> Vec<BackendUpdate> {
        let withheld = self.error.take().map(|error| error.withheld).unwrap_or_default();
        vec![Event::Text { text: withheld + text }.into()]
    }

    fn retry(&mut self, cause: &str) -> Vec<BackendUpdate> {
        self.streamed.pop();
        self.error = None;
        // It has the same words for a stream that broke and for an endpoint that is not there.
        let cause = if cause.contains("interrupted") {
            diagnose::no_response(cause)
        } else {
            diagnose::retried(diagnose::failure(None, cause))
        };
        vec![Event::Retracted.into(), BackendUpdate::Retrying { cause, wait: None }]
    }

    fn without_log(&self, error: &std::io::Error) -> BackendUpdate {
        let why = format!("copilot's log of the turn cannot be read ({error})");
        if self.is_local {
            BackendUpdate::Ended(Ok(PromptEnd::Limited(why)))
        } else {
            unverified_answer(&why)
        }
    }
}

/// The answer as the log has it, in place of what was streamed.
fn logged_answer(record: LoggedPrompt) -> Vec<BackendUpdate> {
    let mut updates = vec![Event::Retracted.into()];
    for text in record.earlier_answers {
        updates.extend([Event::Said { text }.into(), BackendUpdate::KeepAnswer]);
    }
    updates.push(Event::Said { text: record.answer }.into());
    updates.extend(ending_unless_whole(record.finish.as_ref()));
    updates
}

fn input(call: &ToolCall) -> ToolInput {
    call.raw_input.as_ref().and_then(|input| ToolInput::deserialize(input).ok()).unwrap_or_default()
}

#[async_trait(?Send)]
impl Dialect for CopilotDialect {
    fn unread<'a>(&self, launch: &'a Launch) -> Unread<'a> {
        Unread::new(launch).users(users_instructions(launch)).projects(&INSTRUCTION_FILES, true)
    }

    /// Its own remarks come as if its model had made them. This is a first reading, which its log corrects.
    fn chunk(&mut self, chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        let &MessageChunk { text, is_mid_message, follows_context_size: is_in_request, .. } = chunk;
        let (kind, words) = text.split_once(": ").unwrap_or_default();
        if let ("Info", Some(cause)) = (kind, words.strip_suffix(" Retrying...")) {
            return Some(self.retry(cause));
        }
        if matches!(kind, "Info" | "Warning") && !is_in_request {
            return Some(vec![Event::Thinking.into()]);
        }
        if let Some(reply) = self.streamed.last_mut() {
            *reply += text;
        }
        if kind != "Error" || words.is_empty() {
            return Some(self.words(text));
        }
        let (updates, withheld) = if is_mid_message { (self.words(text), "") } else { (Vec::new(), text) };
        self.error =
            Some(SuspectedError { failure: diagnose::failure(None, words), withheld: withheld.to_owned() });
        Some(updates)
    }

    /// It sends one as each request begins.
    fn context_size(&mut self, _: u64, cost_so_far: Option<f64>) -> Vec<BackendUpdate> {
        self.streamed.push(String::new());
        Vec::from_iter(cost_so_far.map(BackendUpdate::CostSoFar))
    }

    /// It ends the turn as usual after an error, and after a reply that was cut.
    async fn review(&mut self, session: &str) -> Vec<BackendUpdate> {
        let suspected = self.error.take().map(|error| error.failure);
        match (self.log.read(session, &std::mem::take(&mut self.streamed)), suspected) {
            (Ok(LoggedPrompt { failure: Some(failure), .. }), _) => vec![BackendUpdate::Ended(Err(failure))],
            (Ok(record), Some(failure)) if record.answer.is_empty() => {
                vec![BackendUpdate::Ended(Err(failure))]
            }
            (Ok(record), _) => logged_answer(record),
            (Err(_), Some(failure)) => vec![BackendUpdate::Ended(Err(failure))],
            (Err(error), None) => vec![self.without_log(&error)],
        }
    }

    fn actions(&self, call: &ToolCall) -> Option<Vec<Action>> {
        let input = input(call);
        match (call.kind, input) {
            (CallKind::Execute, ToolInput { command: Some(command), .. }) => {
                Some(vec![run_action(command.strip_prefix(FIRST_LINE).unwrap_or(&command))])
            }
            (CallKind::Read | CallKind::Other, ToolInput { pattern: Some(query), .. })
                if call.title.starts_with("Searching") =>
            {
                Some(vec![Action::Search { query }])
            }
            (
                _,
                ToolInput { database: Some(_), .. }
                | ToolInput { skill: Some(_), .. }
                | ToolInput { shell_id: Some(_), .. },
            ) => Some(Vec::new()),
            _ => None,
        }
    }

    fn objection(&self, call: &ToolCall) -> Option<String> {
        const UNWRAPPED: &str = "A command was about to start without the sandbox's wrapper, so it was refused. \
            Switch copilot's hooks on, or set sandbox = false.";
        if !self.is_confined || call.kind != CallKind::Execute {
            return None;
        }
        let command = input(call).command?;
        (!command.starts_with(FIRST_LINE)).then(|| UNWRAPPED.to_owned())
    }

    /// The tool's own request follows this one.
    fn paths_outside(&self, request: &ToolCallUpdateFields) -> Vec<PathBuf> {
        if request.title.as_deref() != Some("Access paths outside trusted directories") {
            return Vec::new();
        }
        request.locations.iter().flatten().map(|location| location.path.clone()).collect()
    }

    fn refused(&self, call: &ToolCall, _: &str, known: Option<&Action>) -> Option<Action> {
        known.cloned().filter(|_| call.raw_output.as_ref().is_some_and(|output| output["code"] == "denied"))
    }

    /// Its figures are those of the whole process.
    fn usage(&mut self, reported: AcpTokens) -> Usage {
        let now = reported.usage();
        if now.is_unknown() {
            return now;
        }
        now.tokens_since(&std::mem::replace(&mut self.used, now))
    }

    fn model(&self, named: Option<String>) -> Option<String> {
        named.or(self.model.clone())
    }
}

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(
        &launch.settings_folder("COPILOT_HOME", ".copilot"),
        &["copilot-instructions.md"],
    )
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    LoadedInstructions::new(&INSTRUCTION_FILES, Folders::Any, Imports::Followed)
        .and_users(users_instructions(launch))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        let dialect = CopilotDialect { is_confined: true, is_local: true, ..CopilotDialect::default() };
        assert_eq!(assert_reads_calls(dialect, "copilot"), (Some(44), Some(28)));
    }
}
