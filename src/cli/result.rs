//! Showing how a turn ended, or where it stands.

use std::io::IsTerminal;

use serde_json::Value;

use super::Terminal;
use super::output::{Output, Tone, cost, span};
use crate::domain::{Change, CheckReport, EndReason, Outcome, Reason, RunStep};
use crate::session::{
    Answered, Delivered, EarlierTurn, Front, Report, ReportJson, Status, TurnView, refusals,
};

const SHOWN_CHANGES: usize = 40;
const SHOWN_FAILURES: usize = 10;

/// Presents the result of a turn that has been followed to its end, with any earlier ones that nobody has seen.
pub fn deliver(terminal: &Terminal, report: &Report) -> u8 {
    terminal.sessions.note_delivered(report, Delivered { question: false, earlier_turns: true });
    present(&terminal.output, report)
}

/// The answer goes to stdout and all else to stderr. Returns the exit code.
pub fn present(output: &Output, report: &Report) -> u8 {
    let Report::Turn { turn, earlier } = report else { return output.fail(report) };
    output.json_or(&ReportJson::new(report, Front::Terminal), || {
        earlier.iter().for_each(|earlier| show_earlier(output, earlier));
        match report.outcome().and_then(|outcome| outcome.output.as_ref()) {
            Some(value) if turn.view.workflow.is_some() => show_returned(output, value),
            Some(value) => output.line(Tone::Plain, &value.to_string()),
            None if turn.answer.is_empty() => {}
            None => output.line(Tone::Plain, &turn.answer),
        }
        show_details(output, &turn.view);
        report.next_steps(Front::Terminal).iter().for_each(|step| output.message(Tone::Quiet, step));
    });
    match report.reason() {
        None => 0,
        Some(EndReason::Partial(_)) => 3,
        Some(EndReason::Error(Reason::Timeout)) => 124,
        Some(EndReason::Error(Reason::Cancelled)) => 130,
        Some(EndReason::Error(_)) => 1,
    }
}

pub fn describe_change(change: &Change) -> String {
    let lines = change.added.zip(change.removed).map(|(added, removed)| format!(" +{added} -{removed}"));
    format!("{:8} {}{}", change.change.to_string(), change.path, lines.unwrap_or_default())
}

pub fn describe_check(check: &CheckReport) -> (Tone, String) {
    match check.passed {
        true => (Tone::Good, format!("check passed: {}", check.command)),
        false => {
            let details = check
                .problem
                .iter()
                .chain([&check.output])
                .fold(String::new(), |all, part| format!("{all}\n{part}"));
            (Tone::Bad, format!("check failed: {}{}", check.command, details.trim_end()))
        }
    }
}

/// A script's value: text as it is, and anything else as JSON, or for a person as an outline.
fn show_returned(output: &Output, value: &Value) {
    match value {
        Value::Null => {}
        Value::String(text) => output.line(Tone::Plain, text),
        _ if std::io::stdout().is_terminal() => output.line(Tone::Plain, &outline(value)),
        _ => output.line(Tone::Plain, &value.to_string()),
    }
}

fn outline(value: &Value) -> String {
    let indented = |value: &Value| outline(value).replace('\n', "\n  ");
    let field = |(name, value): (&String, &Value)| match value {
        Value::Array(items) if !items.is_empty() => format!("{name}:\n  {}", indented(value)),
        Value::Object(fields) if !fields.is_empty() => format!("{name}:\n  {}", indented(value)),
        _ => format!("{name}: {}", indented(value)),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => {
            items.iter().map(|item| format!("- {}", indented(item))).collect::<Vec<_>>().join("\n")
        }
        Value::Object(fields) => fields.iter().map(field).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

fn show_earlier(output: &Output, earlier: &Answered) {
    let EarlierTurn { turn, status, reason, result, changes, denied, .. } = EarlierTurn::new(earlier);
    output.aside(Tone::of(status), &format!("turn {turn} ended as {}: {result}", state(status, reason)));
    if !changes.is_empty() {
        output.aside(Tone::Plain, &format!("  changed: {}", changes.join(", ")));
    }
    denied.iter().for_each(|action| output.aside(Tone::Warning, &format!("  refused: {action}")));
}

fn show_details(output: &Output, view: &TurnView) {
    let facts = [
        Some(state(view.status(), view.reason())),
        Some(format!("session {}", view.id.session)),
        (view.id.number > 1).then(|| format!("turn {}", view.id.number)),
        Some(view.workflow.as_deref().unwrap_or(view.backend()).to_owned()),
        view.outcome().and_then(|outcome| outcome.model.clone()),
        view.execution_ms().map(span),
        view.usage()
            .cost_usd
            .map(|usd| format!("{}{}", if view.usage().estimated { "about " } else { "" }, cost(usd))),
        Some(view.usage().unpriced_tokens)
            .filter(|count| *count > 0)
            .map(|count| format!("{count} tokens with no price")),
    ];
    output.aside(Tone::of(view.status()), &facts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
    if let Some(pending) = view.pending() {
        let question = pending.question.iter().map(|question| &question.text);
        question.chain(&pending.activity).for_each(|line| output.aside(Tone::Plain, line));
    }
    view.outcome().into_iter().for_each(|outcome| show_outcome(output, outcome));
    if let Some(path) = view.worktree() {
        output.aside(Tone::Plain, &format!("worktree: {}", path.display()));
    }
    view.notes.iter().for_each(|note| output.message(Tone::Plain, &format!("note: {note}")));
}

fn show_outcome(output: &Output, outcome: &Outcome) {
    if let Some(failure) = outcome.ending.failure() {
        output.message(Tone::Bad, &failure.to_string());
    }
    let failed = outcome.steps.iter().filter(|step| step.spoils_the_run());
    for step in failed.clone().take(SHOWN_FAILURES) {
        let session = step.session.as_ref().map(|id| format!(" [{id}]")).unwrap_or_default();
        let step = RunStep { is_reused: false, ..step.clone() };
        output.message(Tone::Bad, &format!("  {}{session}", step.line().unwrap_or_default()));
    }
    if let more @ 1.. = failed.skip(SHOWN_FAILURES).count() {
        output.aside(Tone::Bad, &format!("  and {more} more steps failed"));
    }
    let changes = outcome.changes.as_deref().unwrap_or_default();
    for change in changes.iter().take(SHOWN_CHANGES) {
        output.aside(Tone::Plain, &format!("  {}", describe_change(change)));
    }
    if changes.len() > SHOWN_CHANGES {
        output.aside(Tone::Plain, &format!("  and {} more files", changes.len() - SHOWN_CHANGES));
    }
    refusals(outcome).iter().for_each(|action| output.aside(Tone::Warning, &format!("refused: {action}")));
    if let Some((tone, text)) = outcome.check.as_ref().map(describe_check) {
        output.aside(tone, &text);
    }
}

fn state(status: Status, reason: Option<EndReason>) -> String {
    reason.map_or(status.to_string(), |reason| format!("{status} ({reason})"))
}
