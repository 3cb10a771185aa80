//! Whether the files that a finished turn looked at have changed since.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::sessions::Sessions;
use crate::domain::{Action, Event, Timestamp, TurnId};
use crate::policy;

/// Whether a file that the turn read, or named in a command, has been changed or removed since the turn ended.
pub fn has_stale_reads(sessions: &Sessions, turn: &TurnId) -> bool {
    let Ok(session) = sessions.read(&turn.session) else { return false };
    let events = session.folder.events(turn.number, u64::MAX);
    let Some(ended) = events.last().map(|logged| logged.at) else { return false };
    let workspace = &session.record.workspace;
    let is_newer = |path: &Path| {
        let metadata = workspace.join(path).metadata().ok().filter(|metadata| metadata.is_file());
        metadata.and_then(|metadata| metadata.modified().ok()).is_some_and(|at| Timestamp::from(at) > ended)
    };

    let mut reads: HashMap<&str, &PathBuf> = HashMap::new();
    events.iter().any(|logged| match &logged.event {
        Event::Started { id, action: Action::Read { path } } => {
            reads.insert(id, path);
            is_newer(path)
        }
        Event::Finished { id, ok: true } => {
            reads.get(id.as_str()).is_some_and(|path| !workspace.join(path).exists())
        }
        Event::Started { action: Action::Run { command }, .. } => {
            policy::named_paths(command).iter().any(|path| is_newer(path))
        }
        _ => false,
    })
}
