//! What copilot's ACP messages mean.

use std::path::PathBuf;

use serde::Deserialize;

use super::seam::FIRST_LINE;
use crate::backend::acp::{CallKind, Chunk, Dialect, Tokens, ToolCall, ToolCallUpdateFields, run_action};
use crate::backend::reading::Update;
use crate::backend::{Launch, diagnose, instructions};
use crate::domain::{Action, Event, Usage};

pub struct Speech {
    model: Option<String>,
    is_confined: bool,
    /// What this process had used by the end of its last prompt.
    used: Usage,
}

#[derive(Default, Deserialize)]
struct Input {
    command: Option<String>,
    /// Of a search.
    pattern: Option<String>,
    /// Of a query on the session's own list of things to do.
    database: Option<String>,
    skill: Option<String>,
    #[serde(rename = "shellId")]
    shell_id: Option<String>,
}

impl Speech {
    pub fn new(model: Option<String>, is_confined: bool) -> Self {
        Self { model, is_confined, used: Usage::default() }
    }
}

fn input(call: &ToolCall) -> Input {
    call.raw_input.as_ref().and_then(|input| Input::deserialize(input).ok()).unwrap_or_default()
}

impl Dialect for Speech {
    fn preamble(&self, launch: &Launch) -> Option<String> {
        instructions::quote_unread(
            &launch.cwd,
            &["AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md"],
            true,
        )
    }

    /// Its own remarks come as if its model had made them. After an error it ends the turn as usual.
    fn chunk(&mut self, &Chunk { text, is_mid_message, .. }: &Chunk) -> Option<Vec<Update>> {
        let (kind, words) = text.split_once(": ").filter(|(_, words)| !words.is_empty())?;
        match (kind, words.strip_suffix(" Retrying...")) {
            ("Info", Some(cause)) => {
                // It has the same words for a stream that broke and for an endpoint that is not there.
                let cause = match cause.contains("interrupted") {
                    true => diagnose::no_response(cause),
                    false => diagnose::retried(diagnose::failure(None, cause)),
                };
                Some(vec![Event::Retracted.into(), Update::Retrying { cause, wait: None }])
            }
            ("Info" | "Warning", None) if !is_mid_message => Some(vec![Event::Thinking.into()]),
            ("Error", None) => {
                let as_text = is_mid_message.then(|| Event::Text { text: text.to_owned() }.into());
                Some(
                    as_text.into_iter().chain([Update::Ended(Err(diagnose::failure(None, words)))]).collect(),
                )
            }
            _ => None,
        }
    }

    fn actions(&self, call: &ToolCall) -> Option<Vec<Action>> {
        let input = input(call);
        match (call.kind, input) {
            (CallKind::Execute, Input { command: Some(command), .. }) => {
                Some(vec![run_action(command.strip_prefix(FIRST_LINE).unwrap_or(&command))])
            }
            (CallKind::Read | CallKind::Other, Input { pattern: Some(query), .. })
                if call.title.starts_with("Searching") =>
            {
                Some(vec![Action::Search { query }])
            }
            (
                _,
                Input { database: Some(_), .. }
                | Input { skill: Some(_), .. }
                | Input { shell_id: Some(_), .. },
            ) => Some(Vec::new()),
            _ => None,
        }
    }

    fn objection(&self, call: &ToolCall) -> Option<String> {
        let command = input(call).command.filter(|_| call.kind == CallKind::Execute)?;
        (self.is_confined && !command.starts_with(FIRST_LINE)).then(|| {
            "A command was about to start without the sandbox's wrapper, so it was refused. Switch copilot's hooks on, \
             or set sandbox = false."
                .to_owned()
        })
    }

    /// The tool's own request follows this one.
    fn reaching_out(&self, request: &ToolCallUpdateFields) -> Vec<PathBuf> {
        let is_for_paths = request.title.as_deref() == Some("Access paths outside trusted directories");
        request
            .locations
            .iter()
            .flatten()
            .filter(|_| is_for_paths)
            .map(|location| location.path.clone())
            .collect()
    }

    fn refused(&self, call: &ToolCall, _: &str, known: Option<&Action>) -> Option<Action> {
        known.cloned().filter(|_| call.raw_output.as_ref().is_some_and(|output| output["code"] == "denied"))
    }

    /// Its figures are those of the whole process.
    fn usage(&mut self, reported: Tokens) -> Usage {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::acp::testing::assert_reads_calls;

    #[test]
    fn a_recorded_turn_gives_its_calls_its_words_and_its_tokens() {
        assert_eq!(assert_reads_calls(Speech::new(None, true), "copilot"), (Some(44), Some(28)));
    }
}
