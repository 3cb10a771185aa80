//! Whether the files that a finished turn looked at have changed since.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::sessions::Sessions;
use crate::domain::{Action, Event, Timestamp, TurnId};
use crate::{policy, workspace};

/// These look through the current folder, unless they are given a file.
const SEARCHING_PROGRAMS: [&str; 8] = ["rg", "grep", "ag", "find", "fd", "ls", "tree", "git"];

/// When anything in a folder last changed. Each folder is walked once, however many turns have searched it.
#[derive(Default)]
pub struct FolderTimes(RefCell<HashMap<PathBuf, Option<Timestamp>>>);

impl FolderTimes {
    /// Hidden and ignored files are left out, as a search leaves them out. A workflow's own script is among those.
    fn has_changed_since(&self, folder: &Path, since: Timestamp) -> bool {
        let walk = || {
            let entries = WalkBuilder::new(folder).require_git(false).build().flatten();
            entries.filter_map(|entry| workspace::changed_at(entry.path())).max()
        };
        self.0.borrow_mut().entry(folder.to_owned()).or_insert_with(walk).is_some_and(|at| at > since)
    }
}

/// Whether a file that the turn read, searched or named in a command has been changed or removed since the turn ended.
pub fn has_stale_reads(sessions: &Sessions, turn: &TurnId, folders: &FolderTimes) -> bool {
    let Ok(session) = sessions.read(&turn.session) else { return false };
    let events = session.folder.events(turn.number, u64::MAX);
    let Some(ended) = events.last().map(|logged| logged.at) else { return false };

    let mut paths_of_calls = HashMap::new();
    for logged in &events {
        let is_stale = match &logged.event {
            Event::Started { id, action } => {
                let paths = paths_in(action, &session.record.workspace);
                let has_changed = paths.iter().any(|path| match path.is_dir() {
                    true => {
                        path.starts_with(&session.record.workspace) && folders.has_changed_since(path, ended)
                    }
                    false => has_changed_since(path, ended),
                });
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
            let mut paths: Vec<_> =
                paths.filter(|path| path.extension().is_some() || path.exists()).collect();
            if !command.split_whitespace().any(|word| SEARCHING_PROGRAMS.contains(&word)) {
                paths.retain(|path| !path.is_dir());
            } else if !paths.iter().any(|path| path.exists()) {
                paths.push(workspace.to_owned());
            }
            paths
        }
        Action::Search { .. } => vec![workspace.to_owned()],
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
