//! What a script gets back for a step.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::calls::Shape;
use crate::domain::{Ending, Failure, Shortfall, TurnId};
use crate::session::{Answered, Front, Report, ReportJson, Sessions};

/// To the script, the call's `earlier` turns are part of this one.
pub fn of_step(step: Answered, shape: Shape, earlier: &[TurnId], sessions: &Sessions) -> Value {
    let outcome = step.view.outcome().cloned().unwrap_or_default();
    match (shape, &outcome.ending) {
        (Shape::Answer, Ending::Error(_) | Ending::Partial(Shortfall::InvalidOutput)) => Value::Null,
        (Shape::Answer, Ending::Partial(Shortfall::Limit)) if outcome.output.is_none() => Value::Null,
        (Shape::Answer, _) => outcome.output.unwrap_or(step.answer.into()),
        (Shape::WholeResult, _) => {
            let mut result =
                ReportJson::new(&Report::Turn { turn: Box::new(step), earlier: Vec::new() }, Front::Run);
            let earlier = earlier.iter().flat_map(|turn| sessions.view_step(turn));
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
pub fn of_failure(failure: Failure, shape: Shape) -> Value {
    match shape {
        Shape::Answer => Value::Null,
        Shape::WholeResult => json!(ReportJson::new(&failure.into(), Front::Run)),
    }
}
