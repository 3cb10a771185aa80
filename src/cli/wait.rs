use clap::Args;

use super::follow::follow;
use super::result;
use super::several::{self, OnInterrupt};
use super::terminal::{CommandResult, Terminal};
use crate::domain::SessionId;
use crate::session::{self, Subject};

/// Wait for sessions, and show their results
///
/// Exits as `run` would; for several, with 1 if any failed, else with 3 if any fell short. Ctrl-C leaves them running.
#[derive(Args)]
pub struct Wait {
    /// The sessions: each an id, the start of one, or `last`
    #[arg(default_value = "last")]
    ids: Vec<SessionId>,
}

impl Wait {
    pub async fn run(self, terminal: &Terminal) -> CommandResult {
        let mut subjects = Vec::new();
        for id in terminal.find_all(&self.ids)? {
            subjects.push(session::subject_of(&terminal.sessions, &id).await?);
        }
        let [only] = &subjects[..] else {
            return several::attend(terminal, &subjects, OnInterrupt::LeaveRunning).await;
        };
        for_one(terminal, only).await
    }
}

pub async fn for_one(terminal: &Terminal, subject: &Subject) -> CommandResult {
    follow(terminal, subject).await;
    Ok(result::deliver(terminal, &session::report(&terminal.sessions, subject).await))
}
