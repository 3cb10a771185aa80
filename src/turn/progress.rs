//! Adding a turn's events up. A running turn and a reader of its log both go through this.

use crate::domain::{Event, Outcome, Task};

/// Of refusals, notes and calls at once, so that a backend cannot make a result grow without end.
pub const MAX_LISTED: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub struct Progress {
    /// All but its ending, its changes and its time.
    pub outcome: Outcome,
    /// The agent's latest whole message.
    pub said: String,
}

impl Progress {
    pub fn new(task: &Task) -> Self {
        Self {
            outcome: Outcome { backend: task.engine.backend.clone(), ..Outcome::default() },
            said: String::new(),
        }
    }

    /// Returns whether the event is news, and so worth a line in the log.
    pub fn record(&mut self, event: &Event) -> bool {
        let outcome = &mut self.outcome;
        match event {
            Event::Text { .. } | Event::Retracted | Event::Thinking => return false,
            Event::Denied { action } => return add(&mut outcome.denied, action),
            Event::Unasked { action } => return add(&mut outcome.unasked, action),
            Event::Blocked(blocked) => return add(&mut outcome.blocked, blocked),
            Event::RuleWanted { rule } => return add(&mut outcome.wanted_rules, rule),
            Event::Opened { backend_session_id, model } => {
                let is_new_id = update(&mut outcome.backend_session_id, backend_session_id);
                let is_new_model = update(&mut outcome.model, model);
                return is_new_id || is_new_model;
            }
            // Of an earlier backend's attempt there remain its notes, its cost and its failed check.
            Event::Attempt { backend, model } => {
                *outcome = Outcome {
                    backend: backend.clone(),
                    model: model.clone(),
                    notes: std::mem::take(&mut outcome.notes),
                    usage: outcome.usage,
                    check: outcome.check.take(),
                    ..Outcome::default()
                };
                self.said.clear();
            }
            Event::Unblocked { command } => outcome.blocked.retain(|blocked| blocked.command != *command),
            Event::Note { text } | Event::Warned { text } => _ = add(&mut outcome.notes, text),
            Event::Usage(total) => outcome.usage = *total,
            Event::Checked(report) => outcome.check = Some(report.clone()),
            Event::Said { text } => self.said.clone_from(text),
            Event::Step(step) => match outcome.steps.binary_search_by_key(&step.number, |known| known.number)
            {
                Ok(at) => outcome.steps[at] = step.clone(),
                Err(at) => outcome.steps.insert(at, step.clone()),
            },
            Event::Phase { .. }
            | Event::Progress { .. }
            | Event::Delayed { .. }
            | Event::Started { .. }
            | Event::Printed { .. }
            | Event::Steered { .. }
            | Event::Finished { .. }
            | Event::Protection { .. }
            | Event::Retry { .. }
            | Event::Asked { .. }
            | Event::Answered { .. } => {}
        }
        true
    }
}

fn add<T: PartialEq + Clone>(list: &mut Vec<T>, item: &T) -> bool {
    let is_added = !list.contains(item) && list.len() < MAX_LISTED;
    if is_added {
        list.push(item.clone());
    }
    is_added
}

fn update(known: &mut Option<String>, given: &Option<String>) -> bool {
    let is_new = given.is_some() && given != known;
    if is_new {
        known.clone_from(given);
    }
    is_new
}
