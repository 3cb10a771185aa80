use clap::Args;

use super::exit_code;
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use crate::domain::SessionId;
use crate::{process, session};

/// Merge a worktree's changes into the workspace, all or nothing
///
/// Exits with 3 if conflicts kept them out.
#[derive(Args)]
pub struct Apply {
    /// The session: its id, the start of that, or `last`
    #[arg(value_name = "ID|last")]
    id: SessionId,
    /// Only these files or folders, from the session's workspace
    paths: Vec<String>,
}

impl Apply {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        process::defer_termination();
        let report = session::apply(sessions, &session::find(sessions, &self.id)?, self.paths).await?;
        output.json_or(&report, || {
            report.applied.iter().for_each(|path| output.line(Tone::Plain, &format!("applied {path}")));
            report.conflicts.iter().for_each(|path| output.line(Tone::Bad, &format!("conflict {path}")));
            if report.applied.is_empty() && report.conflicts.is_empty() && report.notes.is_empty() {
                output.aside(Tone::Plain, "The worktree has nothing that is not applied.");
            }
            report.notes.iter().for_each(|note| output.message(Tone::Plain, note));
        });
        Ok(if report.conflicts.is_empty() { exit_code::SUCCESS } else { exit_code::PARTIAL })
    }
}
