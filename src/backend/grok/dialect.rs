//! What grok's ACP messages mean.

use std::path::Path;

use agent_client_protocol_schema::v1::Meta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{hook, settings};
use crate::backend::acp::{Dialect, ToolCall, Wanted};
use crate::backend::reading::{Update, total};
use crate::backend::{Answer, Launch, diagnose, instructions};
use crate::domain::{Action, Event, Failure, Usage};

/// It has no width, and keeps an `@` from naming a file.
const WORD_JOINER: char = '\u{2060}';

#[derive(Default)]
pub struct Speech {
    /// Whether any reply has come with its usage.
    reports_usage: bool,
}

#[derive(Deserialize)]
struct Notification {
    update: News,
}

#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
enum News {
    ResponseCompleted {
        usage: Option<Tokens>,
    },
    RetryState {
        #[serde(rename = "type")]
        state: String,
        #[serde(default)]
        reason: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Tokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl Dialect for Speech {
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
            plain.extend(names_a_file(piece, &launch.cwd).then_some(WORD_JOINER));
            plain += piece;
        }
        plain
    }

    /// In a folder that it does not trust, grok drops the instruction files along with the hooks.
    fn preamble(&self, launch: &Launch) -> Option<String> {
        let files = ["AGENTS.md", "CLAUDE.md"].map(|name| instructions::find(&launch.cwd, name)).concat();
        instructions::quote(&files).filter(|_| !settings::is_trusted(launch))
    }

    fn notification(&mut self, method: &str, params: Value) -> Vec<Update> {
        let notification =
            serde_json::from_value(params).ok().filter(|_| method == "_x.ai/session_notification");
        match notification.map(|Notification { update }| update) {
            Some(News::ResponseCompleted { usage: Some(tokens) }) => {
                self.reports_usage = true;
                let input_tokens = total([
                    tokens.input_tokens,
                    tokens.cache_read_input_tokens,
                    tokens.cache_creation_input_tokens,
                ]);
                vec![Update::Spent(Usage {
                    input_tokens,
                    output_tokens: tokens.output_tokens,
                    ..Usage::default()
                })]
            }
            // It takes a stream that stops short for a whole reply. The usage comes last.
            Some(News::ResponseCompleted { usage: None }) if self.reports_usage => {
                vec![Update::Ended(Ok(Answer::Limited("its model's reply broke off".into())))]
            }
            Some(News::RetryState { state, reason }) if state == "retrying" => {
                let cause = diagnose::retried(diagnose::failure(None, &reason));
                vec![Event::Retracted.into(), Update::Retrying { cause, wait: None }]
            }
            Some(_) => vec![Event::Thinking.into()],
            None => Vec::new(),
        }
    }

    /// The hook has told what each call does. One that has got past it counts as an unknown tool.
    fn actions(&self, _: &ToolCall) -> Option<Vec<Action>> {
        Some(Vec::new())
    }

    fn hooked_call(&self, method: &str, params: Value) -> Option<Result<Wanted, String>> {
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

    fn answer_despite(&self, error: &Value) -> Option<Answer> {
        let is_cut = error["data"]["error_kind"] == "max_tokens_truncation";
        is_cut.then(|| Answer::Limited("the model reached its limit on tokens".into()))
    }
}

/// Whether `text` begins with the path of a file, which lines or punctuation may follow.
fn names_a_file(text: &str, cwd: &Path) -> bool {
    let word = text.split_whitespace().next().unwrap_or_default();
    let ends = word.match_indices(|character: char| character.is_ascii_punctuation()).map(|(at, _)| at);
    word.len() < 1024 && ends.chain([word.len()]).any(|end| cwd.join(&word[..end]).is_file())
}
