//! What every command works with.

use super::keyboard::Keyboard;
use super::output::Output;
use crate::domain::{Failure, SessionId};
use crate::session::{self, Sessions};

/// The exit code of a command that could do its job.
pub type CommandResult = Result<u8, Failure>;

pub struct Terminal {
    pub sessions: Sessions,
    pub output: Output,
    pub keyboard: tokio::sync::Mutex<Keyboard>,
}

impl Terminal {
    /// The sessions that these words mean, each once.
    pub fn find_all(&self, words: &[SessionId]) -> Result<Vec<SessionId>, Failure> {
        let mut ids = Vec::new();
        for word in words {
            let id = session::find(&self.sessions, word)?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        Ok(ids)
    }
}
