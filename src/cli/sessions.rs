use std::path::PathBuf;

use clap::Args;

use super::exit_code;
use super::output::{Tone, cost, span};
use super::terminal::{CommandResult, Terminal};
use crate::domain::Timestamp;
use crate::session::{self, SessionSummary, Status, workspace_for};

/// List the sessions in and below this folder, from every host
#[derive(Args)]
pub struct ListSessions {
    /// Those of every folder
    #[arg(short, long, conflicts_with = "cwd")]
    all: bool,
    /// The project's folder [default: this one]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// How many to show
    #[arg(short = 'n', long, default_value_t = 40)]
    limit: usize,
}

impl ListSessions {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let config = sessions.config()?;
        let here = sessions.env().cwd();
        let workspace = (!self.all)
            .then(|| workspace_for(Some(self.cwd.as_deref().unwrap_or(here)), here, &config))
            .transpose()?;
        let listing = session::list(sessions, workspace.as_deref(), 0, self.limit).await?;
        let listing = session::with_unapplied_work(sessions, listing).await;
        output.json_or(&listing, || {
            if listing.total == 0 {
                return output.aside(
                    Tone::Plain,
                    if self.all {
                        "No sessions."
                    } else {
                        "No sessions here. --all lists those of every folder."
                    },
                );
            }
            let tone = |summary: &SessionSummary| {
                if summary.status == Status::Success { Tone::Plain } else { Tone::of(summary.status) }
            };
            output.table(HEADER, listing.sessions.iter().map(|summary| (tone(summary), cells(summary))));
            if listing.total > self.limit {
                output
                    .aside(Tone::Quiet, &format!("{} of {}; --limit shows more.", self.limit, listing.total));
            }
        });
        Ok(exit_code::SUCCESS)
    }
}

pub const HEADER: [&str; 8] = ["SESSION", "STATE", "AGENT", "BACKEND", "AGE", "TIME", "COST", "TASK"];

pub fn cells(summary: &SessionSummary) -> [String; 8] {
    let state = summary.reason.map_or(summary.status.to_string(), |reason| reason.to_string());
    let unapplied = summary.unapplied.filter(|count| *count > 0).map(|count| format!(", {count} unapplied"));
    let task = summary.label.as_ref().or(summary.prompt.as_ref()).or(summary.error.as_ref());
    let twig = summary.step_of.as_ref().map_or("", |step_of| if step_of.is_last { "└ " } else { "├ " });
    let phase = summary.step_of.as_ref().and_then(|step_of| step_of.phase.as_ref());
    [
        Some(format!("{twig}{}", summary.session_id)),
        Some(state + &unapplied.unwrap_or_default()),
        summary.agent.clone().or(summary.workflow.clone()),
        summary.backend.clone().or(summary.workflow.as_ref().map(|_| "workflow".to_owned())),
        summary.updated.map(|updated| span(Timestamp::now().since(updated).as_secs().max(1) * 1000)),
        summary.execution_time.map(span),
        summary.cost_usd.map(cost),
        task.map(|task| phase.map_or(task.clone(), |phase| format!("{phase} › {task}"))),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
