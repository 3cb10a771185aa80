//! Following a turn from a terminal, and showing how it ended.

use std::io::IsTerminal;

use super::Terminal;
use super::output::{Output, Tone, cost, span};
use crate::domain::{Reason, TurnId};
use crate::session::{Observer, Report, Status, Until, Waited};
use crate::store::{Audience, Question};
use crate::worker::protocol::Reply;

const SHOWN_CHANGES: usize = 40;

/// Shows the turn's steps until it ends, and puts its questions to the person.
pub async fn follow(terminal: &Terminal, turn: &TurnId) {
    let watcher = Watcher { terminal, shown: Default::default() };
    let turns = std::slice::from_ref(turn);
    while let Waited::Asks(turn, question) = terminal.sessions.wait(turns, Until::All, None, &watcher).await {
        // The turn may end, or someone else answer, while the person is thinking.
        let past = Past(&question);
        let reply = tokio::select! {
            reply = ask(&terminal.output, &question) => reply,
            _ = terminal.sessions.wait(turns, Until::All, None, &past) => continue,
        };
        if let Err(failure) = terminal.sessions.answer(&turn.session, &question.id, reply).await {
            terminal.output.aside(Tone::Warning, &failure.message);
            terminal.sessions.answer(&turn.session, &question.id, Reply::Say(String::new())).await.ok();
        }
        watcher.shown.lock().map(|mut shown| shown.restart()).ok();
    }
}

async fn ask(output: &Output, question: &Question) -> Reply {
    if !std::io::stdin().is_terminal() {
        return Reply::Unaskable(
            "The agent asked for an answer, and there was no terminal to ask at.".into(),
        );
    }
    let is_approval = question.audience != Audience::Anyone;
    output.aside(
        Tone::Warning,
        &format!("{}\n{}", question.text, if is_approval { "Allow? [y/N]" } else { "Your answer:" }),
    );
    let line = crate::blocking::blocking(|| std::io::stdin().lines().next()?.ok()).await.unwrap_or_default();
    match line.trim() {
        words if !is_approval => Reply::Say(words.to_owned()),
        word if word.eq_ignore_ascii_case("y") || word.eq_ignore_ascii_case("yes") => Reply::Allow,
        _ => Reply::Say(String::new()),
    }
}

struct Watcher<'a> {
    terminal: &'a Terminal,
    shown: std::sync::Mutex<Shown>,
}

/// A new wait is sent the recent steps again, up to the question that ended the last one.
#[derive(Default)]
struct Shown {
    last: Option<String>,
    is_catching_up: bool,
}

impl Shown {
    fn restart(&mut self) {
        self.is_catching_up = self.last.is_some();
    }
}

impl Observer for Watcher<'_> {
    fn step(&self, _: &TurnId, line: &str) {
        let Ok(mut shown) = self.shown.lock() else { return };
        if shown.is_catching_up {
            shown.is_catching_up = shown.last.as_deref() != Some(line);
        } else {
            self.terminal.output.aside(Tone::Quiet, line);
            shown.last = Some(line.to_owned());
        }
    }

    fn asked(&self, turn: &TurnId, _: &Question) -> bool {
        !std::io::stdin().is_terminal() && !self.terminal.sessions.owns(turn)
    }
}

/// Waits past one question.
struct Past<'a>(&'a Question);

impl Observer for Past<'_> {
    fn step(&self, _: &TurnId, _: &str) {}

    fn asked(&self, _: &TurnId, question: &Question) -> bool {
        question.id == self.0.id
    }
}

/// The answer goes to stdout and all else to stderr. Returns the exit code.
pub fn present(output: &Output, report: &Report) -> u8 {
    output.json_or(report, || {
        if !report.status.is_pending() && report.error.as_ref() != Some(&report.result) {
            output.line(
                Tone::Plain,
                &report.output.as_ref().map_or_else(|| report.result.clone(), ToString::to_string),
            );
        }
        details(output, report);
    });
    let is = |reason: Reason| report.reason == Some(reason.to_string());
    match report.status {
        Status::Partial => 3,
        Status::Error if is(Reason::Timeout) => 124,
        Status::Error if is(Reason::Cancelled) => 130,
        Status::Error => 1,
        Status::Success | Status::Queued | Status::Running | Status::WaitingInput => 0,
    }
}

fn details(output: &Output, report: &Report) {
    let facts = [
        Some(
            report
                .reason
                .as_ref()
                .map_or(report.status.to_string(), |reason| format!("{} ({reason})", report.status)),
        ),
        report.session_id.as_ref().map(|id| format!("session {id}")),
        report.turn.filter(|turn| *turn > 1).map(|turn| format!("turn {turn}")),
        report.backend.clone(),
        report.model.clone(),
        report.execution_time.map(span),
        report.usage.and_then(|usage| usage.cost_usd).map(cost),
    ];
    output.aside(Tone::of(report.status), &facts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
    report.error.iter().for_each(|error| output.aside(Tone::Bad, error));
    report.question.iter().chain(&report.activity).for_each(|line| output.aside(Tone::Plain, line));
    let changes = report.changes.as_deref().unwrap_or_default();
    for change in changes.iter().take(SHOWN_CHANGES) {
        let lines = change.added.zip(change.removed).map(|(added, removed)| format!(" +{added} -{removed}"));
        output.aside(
            Tone::Plain,
            &format!("  {:8} {}{}", change.change.to_string(), change.path, lines.unwrap_or_default()),
        );
    }
    if changes.len() > SHOWN_CHANGES {
        output.aside(Tone::Plain, &format!("  and {} more files", changes.len() - SHOWN_CHANGES));
    }
    report.denied.iter().for_each(|action| output.aside(Tone::Warning, &format!("refused: {action}")));
    match &report.check {
        Some(check) if check.passed => output.aside(Tone::Good, &format!("check passed: {}", check.command)),
        Some(check) => output.aside(Tone::Bad, &format!("check failed: {}\n{}", check.command, check.output)),
        None => {}
    }
    report
        .worktree
        .iter()
        .for_each(|path| output.aside(Tone::Plain, &format!("worktree: {}", path.display())));
    report.notes.iter().for_each(|note| output.aside(Tone::Plain, &format!("note: {note}")));
    report.next.iter().for_each(|next| output.aside(Tone::Quiet, next));
}
