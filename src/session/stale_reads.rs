//! Whether the files that a finished turn looked at have changed since.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::sessions::Sessions;
use crate::domain::{Action, Event, Timestamp, TurnId};
use crate::{policy, workspace};

/// Whether a file that the turn read, or named in a command, has been changed or removed since the turn ended.
pub fn has_stale_reads(sessions: &Sessions, turn: &TurnId) -> bool {
    let Ok(session) = sessions.read(&turn.session) else { return false };
    let events = session.folder.events(turn.number, u64::MAX);
    let Some(ended) = events.last().map(|logged| logged.at) else { return false };

    let mut paths_of_calls = HashMap::new();
    for logged in &events {
        let is_stale = match &logged.event {
            Event::Started { id, action } => {
                let paths = paths_in(action, &session.record.workspace);
                let has_changed = paths.iter().any(|path| path.is_file() && has_changed_since(path, ended));
                paths_of_calls.insert(id, paths);
                has_changed
            }
            Event::Finished { id, ok: true } => paths_of_calls
                .get(id)
                .is_some_and(|paths| paths.iter().any(|path| seems_removed(path, ended))),
            _ => false,
        };
        if is_stale {
            return true;
        }
    }
    false
}

fn paths_in(action: &Action, workspace: &Path) -> Vec<PathBuf> {
    match action {
        Action::Read { path } => vec![workspace.join(path)],
        // A word with no extension that names no file now is more likely an option or a pattern than a removed file.
        Action::Run { command } => {
            let paths = policy::named_paths(command).into_iter().map(|path| workspace.join(path));
            paths.filter(|path| path.extension().is_some() || path.exists()).collect()
        }
        _ => Vec::new(),
    }
}

/// It is not there, and the nearest folder above it has gained or lost an entry.
fn seems_removed(path: &Path, since: Timestamp) -> bool {
    let nearest = path.ancestors().find(|part| part.exists());
    nearest.is_some_and(|nearest| nearest != path && has_changed_since(nearest, since))
}

fn has_changed_since(path: &Path, since: Timestamp) -> bool {
    workspace::changed_at(path).is_some_and(|at| at > since)
}
