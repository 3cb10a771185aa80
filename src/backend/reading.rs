//! What the readers of a CLI's messages share. A reader has no process and no [`TurnHandle`], so a recorded stream can test it.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{PromptEnd, TurnHandle};
use crate::domain::text::one_line;
use crate::domain::{Action, Cached, Event, Failure, QuotaReport, Usage};

/// One thing that a message tells the turn.
#[derive(Debug, PartialEq)]
pub enum BackendUpdate {
    Event(Event),
    /// See [`TurnHandle::keep_answer`].
    KeepAnswer,
    Spent(Usage),
    /// See [`TurnHandle::note_reply_began`].
    ReplyBegan,
    /// See [`TurnHandle::note_going_on`].
    GoingOn,
    CostSoFar(f64),
    Quota(QuotaReport),
    Retrying {
        cause: Failure,
        wait: Option<Duration>,
    },
    Ended(Result<PromptEnd, Failure>),
}

impl From<Event> for BackendUpdate {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

/// Passes the updates on. Returns how the prompt has ended, if it has.
pub fn deliver(updates: Vec<BackendUpdate>, turn: &dyn TurnHandle) -> Option<Result<PromptEnd, Failure>> {
    let mut ending = None;
    for update in updates {
        match update {
            BackendUpdate::Event(event) => turn.emit(event),
            BackendUpdate::KeepAnswer => turn.keep_answer(),
            BackendUpdate::Spent(usage) => turn.spent(usage),
            BackendUpdate::ReplyBegan => turn.note_reply_began(),
            BackendUpdate::GoingOn => turn.note_going_on(),
            BackendUpdate::CostSoFar(total_usd) => turn.cost_so_far(total_usd),
            BackendUpdate::Quota(report) => turn.quota(report),
            BackendUpdate::Retrying { cause, wait } => turn.retrying(cause, wait),
            BackendUpdate::Ended(ended) => ending = Some(ended),
        }
    }
    ending
}

/// Keeps only what tells of tokens and cost.
pub fn only_usage(mut updates: Vec<BackendUpdate>) -> Vec<BackendUpdate> {
    updates.retain(|update| matches!(update, BackendUpdate::Spent(_) | BackendUpdate::CostSoFar(_)));
    updates
}

/// A message that could not be read may have held a part of the answer, or a refusal.
#[derive(Default)]
pub struct Gaps {
    first: Option<String>,
}

impl Gaps {
    pub fn add(&mut self, error: &serde_json::Error) {
        self.first.get_or_insert_with(|| one_line(&error.to_string(), 200));
    }

    /// An answer from a stream with a gap is not known to be whole.
    pub fn qualify(&self, answer: PromptEnd) -> PromptEnd {
        match (&self.first, answer) {
            (Some(error), PromptEnd::Complete | PromptEnd::Structured(_)) => {
                PromptEnd::Limited(format!("one of the backend's messages could not be read ({error})"))
            }
            (_, answer) => answer,
        }
    }
}

/// What is named as refused, when we cannot tell what a CLI asked to do.
pub fn unreadable_request() -> Action {
    Action::Tool { name: "call that could not be read".to_owned() }
}

/// For a field that decides nothing, such as a count of tokens. In an unknown form it counts as absent.
pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(field)?).unwrap_or_default())
}

/// A count of tokens from its parts. `None` when no part is known.
pub fn total<const N: usize>(parts: [Option<u64>; N]) -> Option<u64> {
    parts.into_iter().flatten().reduce(u64::saturating_add)
}

/// For counts in Anthropic's form, whose input leaves out what was read from the cache or written to it.
pub fn usage_with_cache_apart(
    input: Option<u64>,
    output: Option<u64>,
    read: Option<u64>,
    written: Option<u64>,
) -> Usage {
    Usage {
        input_tokens: total([input, read, written]),
        output_tokens: output,
        cached: Cached::new(read, written),
        ..Usage::default()
    }
}

/// Short ways to write what a test expects.
#[cfg(test)]
pub mod testing {
    use std::path::Path;

    use super::*;

    /// The messages in `tests/fixtures/streams/NAME.jsonl`.
    pub fn stream(name: &str) -> Vec<Value> {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/streams/{name}.jsonl"));
        std::fs::read_to_string(file)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Without signs of life, pieces of text, names, output and usage, which one test of each reader covers.
    pub fn outline(mut updates: Vec<BackendUpdate>) -> Vec<BackendUpdate> {
        updates.retain(|update| {
            !matches!(
                update,
                BackendUpdate::Event(
                    Event::Thinking | Event::Text { .. } | Event::Opened { .. } | Event::Printed { .. }
                ) | BackendUpdate::Spent(_)
                    | BackendUpdate::ReplyBegan
                    | BackendUpdate::GoingOn
                    | BackendUpdate::CostSoFar(_)
                    | BackendUpdate::Quota(_)
            )
        });
        updates
    }

    pub fn run(command: &str) -> Action {
        Action::Run { command: command.into() }
    }

    pub fn edit(path: &str) -> Action {
        Action::Edit { path: path.into() }
    }

    pub fn said(text: &str) -> BackendUpdate {
        Event::Said { text: text.into() }.into()
    }

    pub fn started(id: &str, action: Action) -> BackendUpdate {
        Event::Started { id: id.into(), action }.into()
    }

    pub fn succeeded(id: &str) -> BackendUpdate {
        Event::Finished { id: id.into(), ok: true }.into()
    }

    pub fn failed(id: &str) -> BackendUpdate {
        Event::Finished { id: id.into(), ok: false }.into()
    }

    pub fn denied(action: Action) -> BackendUpdate {
        Event::Denied { action }.into()
    }

    pub fn complete() -> BackendUpdate {
        BackendUpdate::Ended(Ok(PromptEnd::Complete))
    }

    pub fn limited(why: &str) -> BackendUpdate {
        BackendUpdate::Ended(Ok(PromptEnd::Limited(why.into())))
    }

    pub fn ended_in(failure: Failure) -> BackendUpdate {
        BackendUpdate::Ended(Err(failure))
    }
}
