use clap::Args;
use serde_json::json;

use super::exit_code;
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use crate::domain::SessionId;
use crate::session::{self, AfterStop, Status};

/// Stop sessions' turns and processes; their changes stay
#[derive(Args)]
pub struct Stop {
    /// The sessions: each an id, the start of one, or `last`
    #[arg(required = true, value_name = "ID|last")]
    ids: Vec<SessionId>,
    /// Also drop the worktree, saving its changes as a patch
    #[arg(long)]
    discard: bool,
}

impl Stop {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let Terminal { sessions, output, .. } = terminal;
        let ids = terminal.find_all(&self.ids)?;
        let stopped = session::stop_all(sessions, &ids, AfterStop::from_discard_flag(self.discard))
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        output.json_or(&json!({"sessions": stopped}), || {
            for session in &stopped {
                let state = session.reason.map_or(session.status.to_string(), |reason| reason.to_string());
                let verb = if session.status == Status::Error { "is stopped" } else { "had already ended" };
                let patch = session
                    .discarded
                    .patch
                    .as_ref()
                    .map(|path| format!("; its worktree's changes are in {}", path.display()));
                output.line(
                    Tone::Plain,
                    &format!("{} {verb} ({state}){}", session.session_id, patch.unwrap_or_default()),
                );
                session.discarded.notes.iter().for_each(|note| output.message(Tone::Plain, note));
            }
        });
        Ok(exit_code::SUCCESS)
    }
}
