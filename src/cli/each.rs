//! `run --each`: one task for every line of the input.

use std::io::IsTerminal;

use serde_json::json;

use super::output::Tone;
use super::piped;
use super::several::{self, OnInterrupt};
use super::terminal::{CommandResult, Terminal};
use crate::domain::text::one_line;
use crate::domain::{Budget, Failure};
use crate::session::{self, BatchLimits, Front, MAX_BATCH, PendingStart, ReportJson, Subject, TaskRequest};

/// In the prompt or in a `--file`, either stands for the line. The second is what the workflow `each` has.
const PLACEHOLDERS: [&str; 2] = ["{}", "{item}"];

/// The budget of `task` is for all lines together.
pub async fn run(terminal: &Terminal, mut task: TaskRequest, max_parallel: Option<usize>) -> CommandResult {
    let Terminal { sessions, output, .. } = terminal;
    let budget = Budget::new(task.budget_usd.take(), task.budget_tokens.take())?;
    let tasks = read_lines().await?.iter().map(|line| for_line(&task, line)).collect();
    let starts =
        session::start_batch(sessions, tasks, sessions.env().cwd(), BatchLimits { max_parallel, budget })
            .await?;
    futures::future::join_all(starts.iter().map(PendingStart::done)).await;
    let subjects: Vec<_> = starts.iter().map(PendingStart::subject).collect();
    if task.detach != Some(true) {
        return several::attend(terminal, &subjects, OnInterrupt::Stop).await;
    }

    sessions.leave_workers();
    let mut results = Vec::new();
    for subject in &subjects {
        results.push(ReportJson::new(&session::report(sessions, subject).await, Front::Terminal));
    }
    output.json_or(&json!({"sessions": results}), || {
        for subject in &subjects {
            match subject {
                Subject::Rejected(it) => output.message(
                    Tone::Bad,
                    &format!("{}: {}", it.label.as_deref().unwrap_or_default(), it.failure),
                ),
                Subject::Turn(turn) => output.line(Tone::Plain, turn.session.as_str()),
                Subject::Starting { session, .. } => output.line(Tone::Plain, session.as_str()),
            }
        }
        output.aside(Tone::Quiet, "For the results: understudy wait ID...");
    });
    Ok(u8::from(subjects.iter().any(|subject| matches!(subject, Subject::Rejected(_)))))
}

async fn read_lines() -> Result<Vec<String>, Failure> {
    let no_lines = || {
        Failure::invalid(
            "--each got no lines on stdin.",
            "Pipe them in, as in: ls src/*.rs | understudy run --each \"Review {}\"",
        )
    };
    if std::io::stdin().is_terminal() {
        return Err(no_lines());
    }
    let text = piped::read().await?;
    let lines: Vec<_> =
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    match lines.len() {
        0 => Err(no_lines()),
        1..=MAX_BATCH => Ok(lines),
        count => Err(Failure::invalid(
            format!("--each got {count} lines."),
            format!("Give it at most {MAX_BATCH} at a time."),
        )),
    }
}

fn for_line(task: &TaskRequest, line: &str) -> TaskRequest {
    let prompt = task.prompt.clone().unwrap_or_default();
    // `{item}` comes first, for a prompt that has `{}` as code.
    let is_used = |mark: &&str| prompt.contains(mark) || task.files.iter().any(|file| file.contains(mark));
    let mark = PLACEHOLDERS.into_iter().rev().find(is_used);
    let filled = |text: &String| mark.map_or(text.clone(), |mark| text.replace(mark, line));
    TaskRequest {
        prompt: Some(match mark.filter(|mark| prompt.contains(mark)) {
            Some(_) => filled(&prompt),
            None => format!("{prompt}\n\nThe item: {line}"),
        }),
        files: task.files.iter().map(filled).collect(),
        label: Some(one_line(
            &task.label.as_ref().map_or(line.to_owned(), |label| format!("{label}: {line}")),
            200,
        )),
        has_listed_files: mark.is_some_and(|mark| task.files.iter().any(|file| file.contains(mark))),
        ..task.clone()
    }
}
