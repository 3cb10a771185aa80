//! The reply to a call that is about several sessions. The caller pays for each byte, so what they share stands once.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::fit::{MAX_REPLY_BYTES, SEE_ERROR, lists, size, within};
use crate::domain::text::one_line;
use crate::domain::{Change, Usage};
use crate::session::{Report, Status};
use crate::workspace::OTHER_WRITERS;

/// The keys that move to `shared` when every result has the same value for them.
const SHAREABLE: [&str; 10] =
    ["agent", "backend", "model", "turn", "changes", "check", "denied", "error", "exit_code", "next"];
/// With less, a result that has to be cut would have no room for its answer.
const LEAST_SHARE_BYTES: usize = 1200;
const SIDE_BY_SIDE: &str =
    "Other sessions could write here at the same time. Use isolation \"worktree\" to keep writers apart.";

/// The results with their whole answers if there is room, else as rows that keep what it takes to compare them.
pub fn reply(reports: &[Report]) -> Value {
    let frame = frame(reports);
    with_answers(reports, &frame).unwrap_or_else(|| with_rows(reports, frame))
}

/// The reply without its sessions.
fn frame(reports: &[Report]) -> Value {
    let pending: Vec<_> = reports.iter().filter(|report| is_pending(report)).map(Report::session).collect();
    let mut result = json!({"sessions": [], "pending": pending, "totals": totals(reports)});
    if reports.iter().any(|report| report.status() == Status::WaitingInput) {
        result["next"] =
            "Answer each session that is waiting_input with answer_session, then call wait_sessions with the pending ids."
                .into();
    } else if !pending.is_empty() {
        result["next"] = "Call wait_sessions with the pending ids. Do not start these tasks again.".into();
    }
    result
}

/// `None` when there is no room for the answers.
fn with_answers(reports: &[Report], frame: &Value) -> Option<Value> {
    let entry = |report: &Report, budget: usize| {
        if is_pending(report) {
            return row(report, 200);
        }
        match json!(within(report, budget)) {
            Value::Object(fields) if reports.len() > 1 => in_brief(fields).into(),
            alone => alone,
        }
    };
    let room = MAX_REPLY_BYTES.saturating_sub(size(frame) + reports.len());
    let sizes: Vec<usize> = reports.iter().map(|report| size(&entry(report, MAX_REPLY_BYTES))).collect();
    let share = largest_share(&sizes, room);
    if share < LEAST_SHARE_BYTES {
        return None;
    }
    let mut entries: Vec<_> = reports.iter().map(|report| entry(report, share)).collect();
    let ended = entries.iter_mut().zip(reports).filter(|(_, report)| !is_pending(report));
    let shared = take_shared(ended.filter_map(|(entry, _)| entry.as_object_mut()).collect());
    let mut result = frame.clone();
    result["sessions"] = entries.into();
    if !shared.is_empty() {
        result["shared"] = shared.into();
    }
    (size(&result) <= MAX_REPLY_BYTES).then_some(result)
}

/// The most that each result may take so that all fit. Small results leave their share to the large ones.
fn largest_share(sizes: &[usize], room: usize) -> usize {
    let fits = |share: &usize| sizes.iter().map(|size| (*size).min(*share)).sum::<usize>() <= room;
    (0..=room).rev().step_by(100).find(fits).unwrap_or(0)
}

fn with_rows(reports: &[Report], mut result: Value) -> Value {
    let shortened =
        "The rows are shortened. run_agent with only a session_id gives that session's whole result.";
    result["notes"] = std::iter::once(shortened.to_owned()).chain(common_notes(reports)).collect();
    let has_failed_turn =
        reports.iter().any(|report| report.outcome().is_some() && report.failure().is_some());
    if result.get("next").is_none() && has_failed_turn {
        result["next"] =
            "To continue a session that failed, call run_agent with its session_id and a prompt.".into();
    }
    for detail in [800, 400, 200, 100, 50, 1, 0] {
        result["sessions"] = reports.iter().map(|report| row(report, detail)).collect();
        if size(&result) <= MAX_REPLY_BYTES {
            break;
        }
    }
    lists(result)
}

fn is_pending(report: &Report) -> bool {
    report.status().is_pending()
}

/// A result among others. `totals` has the tokens.
fn in_brief(mut result: Map<String, Value>) -> Map<String, Value> {
    let cost = result.get("usage").and_then(|usage| usage.get("cost_usd")).cloned();
    result.retain(|key, value| {
        !["usage", "backend_session_id"].contains(&key.as_str())
            && (key != "exit_code" || value != 0)
            && value != SEE_ERROR
    });
    result.extend(cost.map(|cost| ("cost_usd".to_owned(), cost)));
    for note in result.get_mut("notes").and_then(Value::as_array_mut).into_iter().flatten() {
        // Each session's own note would name all the others, so one wording stands for them all.
        if note.as_str().is_some_and(|note| note.starts_with(OTHER_WRITERS)) {
            *note = SIDE_BY_SIDE.into();
        }
    }
    result
}

/// Takes out of the results what all of them have.
fn take_shared(mut results: Vec<&mut Map<String, Value>>) -> Map<String, Value> {
    let [first, _, ..] = &results[..] else { return Map::new() };
    let is_shared = |key: &str, value: &Value| results.iter().all(|result| result.get(key) == Some(value));
    let mut shared: Map<_, _> = (*first).clone();
    shared.retain(|key, value| SHAREABLE.contains(&key.as_str()) && is_shared(key, value));
    let notes_of = |result: &Map<String, Value>| {
        result.get("notes").and_then(Value::as_array).cloned().unwrap_or_default()
    };
    let mut notes = notes_of(first);
    notes.retain(|note| results.iter().all(|result| notes_of(result).contains(note)));
    for result in &mut results {
        let own: Vec<_> = notes_of(result).into_iter().filter(|note| !notes.contains(note)).collect();
        result.retain(|key, _| !shared.contains_key(key) && key != "notes");
        if !own.is_empty() {
            result.insert("notes".to_owned(), own.into());
        }
    }
    if !notes.is_empty() {
        shared.insert("notes".to_owned(), notes.into());
    }
    shared
}

/// One line for a session. `detail` is how many characters of text it may have. At 50 it loses the turn's figures, at 1 its
/// text too, and at 0 all but its id, status and reason.
fn row(report: &Report, detail: usize) -> Value {
    let pending = report.view().and_then(|view| view.pending());
    let mut fields = vec![
        ("session_id", json!(report.session())),
        ("status", json!(report.status())),
        ("reason", json!(report.reason())),
    ];
    if detail > 0 {
        fields.push(("label", json!(report.label())));
    }
    if let Report::Turn { earlier, .. } = report
        && !earlier.is_empty()
        && detail > 0
    {
        fields.push(("unseen_turns", json!(earlier.len())));
    }
    if let Some(pending) = pending.filter(|_| detail > 1) {
        fields.extend([
            ("question", json!(pending.question.as_ref().map(|question| &question.text))),
            ("question_id", json!(pending.question.as_ref().map(|question| &question.id))),
            ("activity", json!(pending.activity.last().map(|step| [one_line(step, detail.min(80))]))),
        ]);
    }
    let is_rejected = matches!(report, Report::Rejected(_));
    if !report.status().is_pending() && (detail > 1 || (is_rejected && detail > 0)) {
        let (name, text) =
            report.failure().map_or(("result", report.text()), |failure| ("error", failure.to_string()));
        fields.push((name, one_line(&text, detail.max(50)).into()));
    }
    if let Some(outcome) = report.outcome().filter(|_| detail > 50) {
        fields.extend([
            ("backend", json!(outcome.backend)),
            ("changed", json!(outcome.changes.as_deref().map(diff_size))),
            ("check", json!(outcome.check.as_ref().map(|check| json!({"passed": check.passed})))),
            ("execution_time", json!(outcome.execution_ms)),
            ("cost_usd", json!(outcome.usage.cost_usd)),
        ]);
    }
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn diff_size(changes: &[Change]) -> String {
    let added: u64 = changes.iter().filter_map(|change| change.added).sum();
    let removed: u64 = changes.iter().filter_map(|change| change.removed).sum();
    format!("{} files +{added} -{removed}", changes.len())
}

/// What several sessions have to say, such as why they fell back, said once.
fn common_notes(reports: &[Report]) -> Vec<String> {
    let mut counts = BTreeMap::new();
    reports
        .iter()
        .filter_map(Report::view)
        .flat_map(|view| &view.notes)
        .for_each(|note| *counts.entry(note).or_insert(0) += 1);
    let mut common: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 1).collect();
    common.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    common.iter().take(3).map(|(note, count)| format!("{count} sessions: {}", one_line(note, 200))).collect()
}

fn totals(reports: &[Report]) -> Value {
    let mut counts = BTreeMap::new();
    let mut usage = Usage::default();
    for report in reports {
        *counts.entry(report.status()).or_insert(0) += 1;
        usage.add_turn(report.outcome().map(|outcome| outcome.usage).unwrap_or_default());
        if let Report::Turn { earlier, .. } = report {
            earlier
                .iter()
                .filter_map(|turn| turn.view.outcome())
                .for_each(|outcome| usage.add_turn(outcome.usage));
        }
    }
    let mut totals = json!(counts);
    for (name, count) in [("input_tokens", usage.input_tokens), ("output_tokens", usage.output_tokens)] {
        if let Some(count) = count {
            totals[name] = count.into();
        }
    }
    if let Some(cost) = usage.cost_usd {
        totals["cost_usd"] = cost.into();
    }
    if usage.estimated {
        totals["estimated"] = true.into();
    }
    if usage.unpriced_tokens > 0 {
        totals["unpriced_tokens"] = usage.unpriced_tokens.into();
    }
    totals
}
