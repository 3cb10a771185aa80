//! What opencode's ACP messages mean.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::record::{self, Api};
use crate::backend::acp::{Dialect, Tokens, ToolCall};
use crate::backend::diagnose;
use crate::backend::reading::Update;
use crate::domain::{Action, Event, Failure, Usage};

pub struct Speech {
    pub api: Option<Api>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OutsidePaths {
    parent_dir: Option<PathBuf>,
    filepath: Option<PathBuf>,
    directories: Vec<PathBuf>,
}

#[async_trait(?Send)]
impl Dialect for Speech {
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
    fn reaching_out(&self, input: &Value) -> Vec<PathBuf> {
        let OutsidePaths { parent_dir, filepath, directories } =
            OutsidePaths::deserialize(input).unwrap_or_default();
        parent_dir.map(|folder| filepath.unwrap_or(folder)).into_iter().chain(directories).collect()
    }

    /// These figures cover only the turn's last request.
    fn usage(&mut self, _: Tokens) -> Usage {
        Usage::default()
    }

    async fn review(&mut self, session: &str) -> Vec<Update> {
        let Some(api) = &self.api else { return Vec::new() };
        match api.latest_exchange(session).await {
            Ok(messages) => record::read(&messages),
            Err(error) => {
                let text = format!(
                    "opencode's record of the turn cannot be read ({error}), so its answer may not be whole."
                );
                vec![Event::Note { text }.into()]
            }
        }
    }
}
