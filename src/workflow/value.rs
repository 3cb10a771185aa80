//! What a script gets back for a step.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::calls::ResultShape;
use crate::domain::{Ending, Failure, Shortfall, TurnId};
use crate::session::{self, Answered, Front, Report, ReportJson, Sessions};

/// To the script, the call's `earlier` turns are part of this one.
pub fn of_step(step: Answered, shape: ResultShape, earlier: &[TurnId], sessions: &Sessions) -> Value {
    let outcome = step.view.outcome().cloned().unwrap_or_default();
    match (shape, &outcome.ending) {
        (ResultShape::Answer, Ending::Error(_) | Ending::Partial(Shortfall::InvalidOutput)) => Value::Null,
        (ResultShape::Answer, Ending::Partial(Shortfall::Limit)) if outcome.output.is_none() => Value::Null,
        (ResultShape::Answer, _) => outcome.output.unwrap_or(step.answer.into()),
        (ResultShape::WholeResult, _) => {
            let mut result =
                ReportJson::new(&Report::Turn { turn: Box::new(step), earlier: Vec::new() }, Front::Run);
            let earlier = earlier.iter().flat_map(|turn| session::view_step(sessions, turn));
            let earlier_changes = earlier.filter_map(|view| view.outcome()?.changes.clone()).flatten();
            let mut by_path = BTreeMap::new();
            for change in earlier_changes.chain(result.changes.iter().flatten().cloned()) {
                by_path.entry(change.path.clone()).or_insert(change);
            }
            result.changes = result.changes.map(|_| by_path.into_values().collect());
            json!(result)
        }
    }
}

/// For a step that never had a turn.
pub fn of_failure(failure: Failure, shape: ResultShape) -> Value {
    match shape {
        ResultShape::Answer => Value::Null,
        ResultShape::WholeResult => json!(ReportJson::new(&failure.into(), Front::Run)),
    }
}
