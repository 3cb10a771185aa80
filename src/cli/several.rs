//! Following several turns, and showing their results in order.

use serde_json::json;

use super::follow::follow;
use super::output::Tone;
use super::{Exit, Terminal, result};
use crate::domain::text::one_line;
use crate::session::{Delivered, Front, Reach, Report, ReportJson, Status, Subject};

/// What Ctrl-C does to the turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnInterrupt {
    Stop,
    LeaveRunning,
}

/// Each result is shown as soon as those before it have been. Returns the exit code of the worst.
pub async fn attend(terminal: &Terminal, subjects: &[Subject], on_interrupt: OnInterrupt) -> Exit {
    let Terminal { sessions, output, .. } = terminal;
    let mut reports = Vec::new();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    let mut is_interrupted = false;
    for at in 0..subjects.len() {
        if !is_interrupted {
            tokio::select! {
                biased;
                _ = &mut interrupt => is_interrupted = true,
                () = follow(terminal, &subjects[at], &subjects[at + 1..]) => {}
            }
            if is_interrupted && on_interrupt == OnInterrupt::LeaveRunning {
                return Ok(130);
            } else if is_interrupted {
                sessions.cancel(&subjects[at..], Reach::Exactly).await;
            }
        }
        let report = sessions.report(&subjects[at]).await;
        if !output.is_json {
            output.line(Tone::Strong, &format!("==> {} <==", heading(&report)));
            result::present(output, &report);
        }
        sessions.note_delivered(&report, Delivered { question: false, earlier_turns: true });
        reports.push(report);
    }
    let results: Vec<_> = reports.iter().map(|report| ReportJson::new(report, Front::Terminal)).collect();
    let count = |status| reports.iter().filter(|report| report.status() == status).count();
    let (failed, partial) = (count(Status::Error), count(Status::Partial));
    output.json_or(&json!({"sessions": results}), || {
        let tone = Tone::of(if failed > 0 {
            Status::Error
        } else if partial > 0 {
            Status::Partial
        } else {
            Status::Success
        });
        output.aside(
            tone,
            &format!("{} succeeded, {partial} fell short, {failed} failed", count(Status::Success)),
        );
    });
    Ok(match (is_interrupted, failed, partial) {
        (true, ..) => 130,
        (_, 1.., _) => 1,
        (_, _, 1..) => 3,
        _ => 0,
    })
}

fn heading(report: &Report) -> String {
    let name = report.label().cloned().or(report.session().map(ToString::to_string));
    one_line(&name.unwrap_or_default(), 200)
}
