//! Following several turns, and showing their results in order.

use serde_json::json;

use super::follow::GroupFollower;
use super::output::{Output, Tone};
use super::terminal::{CommandResult, Terminal};
use super::{exit_code, result};
use crate::domain::text::one_line;
use crate::session::{self, CancelScope, Delivered, Front, Report, ReportJson, Status, Subject};

/// What Ctrl-C does to the turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnInterrupt {
    Stop,
    LeaveRunning,
}

/// Each result is shown as soon as those before it have been. Returns the exit code of the worst.
pub async fn attend(terminal: &Terminal, subjects: &[Subject], on_interrupt: OnInterrupt) -> CommandResult {
    let Terminal { sessions, output, .. } = terminal;
    let mut reports = Vec::new();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let mut is_interrupted = false;
    let mut follower = GroupFollower::new(terminal, subjects);
    for at in 0..subjects.len() {
        if !is_interrupted {
            tokio::select! {
                biased;
                _ = &mut interrupt => is_interrupted = true,
                () = follower.follow(&subjects[at]) => {}
            }
            if is_interrupted && on_interrupt == OnInterrupt::LeaveRunning {
                return Ok(exit_code::CANCELLED);
            } else if is_interrupted {
                session::cancel(sessions, &subjects[at..], CancelScope::OnlyThisTurn).await;
            }
        }
        let report = session::report(sessions, &subjects[at]).await;
        if !output.is_json {
            output.line(Tone::Strong, &format!("==> {} <==", heading(&report)));
            result::present(output, &report);
        }
        session::note_delivered(sessions, &report, Delivered { question: false, earlier_turns: true });
        reports.push(report);
    }
    let worst = sum_up(output, &reports);
    Ok(match worst {
        _ if is_interrupted => exit_code::CANCELLED,
        Status::Error => exit_code::ERROR,
        Status::Partial => exit_code::PARTIAL,
        _ => exit_code::SUCCESS,
    })
}

/// Prints the counts, or all the results as JSON. Returns the worst status.
fn sum_up(output: &Output, reports: &[Report]) -> Status {
    let count = |status| reports.iter().filter(|report| report.status() == status).count();
    let succeeded = count(Status::Success);
    let partial = count(Status::Partial);
    let failed = count(Status::Error);
    let worst = match (failed, partial) {
        (1.., _) => Status::Error,
        (0, 1..) => Status::Partial,
        (0, 0) => Status::Success,
    };
    let results: Vec<_> = reports.iter().map(|report| ReportJson::new(report, Front::Terminal)).collect();
    output.json_or(&json!({"sessions": results}), || {
        output
            .aside(Tone::of(worst), &format!("{succeeded} succeeded, {partial} fell short, {failed} failed"));
    });
    worst
}

fn heading(report: &Report) -> String {
    let name = report.label().cloned().or(report.session().map(ToString::to_string));
    one_line(&name.unwrap_or_default(), 200)
}
