//! Showing how a turn ended, or where it stands.

use std::io::IsTerminal;

use serde_json::Value;

use super::exit_code;
use super::output::{Output, Tone, cost, span};
use super::terminal::Terminal;
use crate::domain::{Change, CheckReport, EndReason, Outcome, Reason, RunStep};
use crate::session::{
    self, Answered, Delivered, EarlierTurn, Front, Report, ReportJson, Status, TurnView, refusals,
};

const SHOWN_CHANGES: usize = 40;
const SHOWN_FAILURES: usize = 10;

/// Presents the result of a turn that has been followed to its end, with any earlier ones that nobody has seen.
pub fn deliver(terminal: &Terminal, report: &Report) -> u8 {
    session::note_delivered(&terminal.sessions, report, Delivered { question: false, earlier_turns: true });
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
        None => exit_code::SUCCESS,
        Some(EndReason::Partial(_)) => exit_code::PARTIAL,
        Some(EndReason::Error(Reason::Timeout)) => exit_code::TIMEOUT,
        Some(EndReason::Error(Reason::Cancelled)) => exit_code::CANCELLED,
        Some(EndReason::Error(_)) => exit_code::ERROR,
    }
}

pub fn describe_change(change: &Change) -> String {
    let lines = change.added.zip(change.removed).map(|(added, removed)| format!(" +{added} -{removed}"));
    format!("{:8} {}{}", change.change.to_string(), change.path, lines.unwrap_or_default())
}

pub fn describe_check(check: &CheckReport) -> (Tone, String) {
    if check.passed {
        return (Tone::Good, format!("check passed: {}", check.command));
    }
    let problem = check.problem.as_ref().map(|problem| format!("\n{problem}")).unwrap_or_default();
    let details = format!("{problem}\n{}", check.output);
    (Tone::Bad, format!("check failed: {}{}", check.command, details.trim_end()))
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

/// How the turn stands, who ran it, and what it took.
fn headline(view: &TurnView) -> String {
    let mut facts = vec![state(view.status(), view.reason()), format!("session {}", view.id.session)];
    if view.id.number > 1 {
        facts.push(format!("turn {}", view.id.number));
    }
    facts.push(view.workflow.as_deref().unwrap_or(view.backend()).to_owned());
    facts.extend(view.outcome().and_then(|outcome| outcome.model.clone()));
    facts.extend(view.execution_ms().map(span));
    let usage = view.usage();
    if let Some(usd) = usage.cost_usd {
        let about = if usage.estimated { "about " } else { "" };
        facts.push(format!("{about}{}", cost(usd)));
    }
    if usage.unpriced_tokens > 0 {
        facts.push(format!("{} tokens with no price", usage.unpriced_tokens));
    }
    facts.join(" · ")
}

fn show_details(output: &Output, view: &TurnView) {
    output.aside(Tone::of(view.status()), &headline(view));
    if let Some(pending) = view.pending() {
        let question = pending.question.iter().map(|question| &question.text);
        question.chain(&pending.activity).for_each(|line| output.aside(Tone::Plain, line));
    }
    if let Some(outcome) = view.outcome() {
        show_outcome(output, outcome);
    }
    if let Some(path) = view.worktree() {
        output.aside(Tone::Plain, &format!("worktree: {}", path.display()));
    }
    view.notes.iter().for_each(|note| output.message(Tone::Plain, &format!("note: {note}")));
}

fn show_outcome(output: &Output, outcome: &Outcome) {
    if let Some(failure) = outcome.ending.failure() {
        output.message(Tone::Bad, &failure.to_string());
    }
    let failed = outcome.steps.iter().filter(|step| step.fails_the_run());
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
