//! Session folders: versioned records, event logs, locks and retention.
//!
//! ```text
//! ID/session.json, lock            one folder for each session
//! ID/0001.json, .prompt, .files, .events, .stderr, .answer
//! ID/0001.prompt.exact             encrypted; only where masking changed the text
//! ID/journal                       for a workflow's run: its steps, which are sessions too
//! ID/promised/KEY                  empty; a server is still reading a follow-up's material
//! ID/unseen/1                      empty; no caller has been given that turn's result
//! .index/WORKSPACE/ID              empty; its time is that of the session's last turn
//! .live/ID                         how to reach the session's worker
//! ```
//! Only the holder of a session's lock writes that session's records, and each record appears in one step.

mod events;
mod folder;
mod index;
mod journal;
mod promise;
mod record;
mod relocation;
mod retention;
mod root;
mod takeover;
mod temporary;
mod texts;
mod versions;

use std::io;
use std::path::Path;

pub use events::{EventLog, Logged};
pub use folder::{LockedSession, SessionFolder};
pub use journal::{RunEntry, RunJournal, RunTotal, StepStart, Wrote};
pub use promise::{Promise, Promised};
pub use record::{BackendConversation, Live, SessionRecord, Totals, TurnRecord, TurnState};
pub use takeover::Takeover;
pub use temporary::TemporaryStore;
pub use texts::{Prompt, TextForm, TurnText};

use self::root::StoreRoot;
use crate::config::{Config, StorePlace};
use crate::domain::{Failure, SessionId};
use crate::vault::Vault;

/// All of the user's sessions.
#[derive(Debug, Clone)]
pub struct Store {
    root: StoreRoot,
}

impl Store {
    pub fn new(config: &Config) -> Self {
        Self { root: StoreRoot { path: config.sessions_dir.clone(), vault: Vault::new(&config.home) } }
    }

    pub fn folder(&self, id: &SessionId) -> SessionFolder {
        SessionFolder::new(&self.root, id)
    }

    /// The sessions in `workspace` and the folders below it, or all of them; the latest first.
    pub fn list(&self, workspace: Option<&Path>) -> Vec<SessionFolder> {
        let mut entries = index::entries(&self.root, workspace);
        entries.retain(|entry| !entry.is_workflow_step());
        entries.sort_by(|a, b| (b.last_used, &b.id).cmp(&(a.last_used, &a.id)));
        entries.iter().map(|entry| self.folder(&entry.id)).collect()
    }

    /// The sessions that have a worker, or had one that did not leave in good order.
    pub fn live(&self) -> Vec<SessionFolder> {
        self.root.live_sessions().iter().map(|id| self.folder(id)).collect()
    }

    pub fn unwritable(&self, error: &io::Error) -> Failure {
        Failure::failed(format!("Cannot write to {}: {error}.", self.root.path.display()))
            .and("Free some space or make it writable, or set UNDERSTUDY_HOME to another folder.")
    }

    /// True at most once an hour, among all the processes that ask.
    pub fn is_due_for_retention(&self) -> bool {
        retention::claim_sweep(&self.root)
    }

    /// Removes our own finished sessions that have not been used for `config.retention`. It may be
    /// cut short at any point.
    pub fn remove_expired(&self, config: &Config) {
        retention::sweep(&self.root, config);
    }

    /// Moves the sessions to the place that the configuration has chosen outside the project, if it has.
    pub fn move_out_of_project(config: &Config) {
        let StorePlace::MovingTo(destination) = &config.store_place else { return };
        if let Err(error) = relocation::move_sessions(&Self::new(config).root, destination) {
            tracing::warn!("the sessions stay in {} for now: {error}", config.sessions_dir.display());
        }
    }

    /// For a project without git, which only a task's workspace shows to be one. Returns whether the store was
    /// in it, so that the configuration has to be read again.
    pub fn leave_workspace(config: &Config, workspace: &Path) -> io::Result<bool> {
        relocation::create_place_outside(config, workspace)
    }

    /// Lets people and scripts find the sessions under the name that they gave.
    pub fn link_from_project(config: &Config) {
        if let StorePlace::LinkedFrom(named) = &config.store_place {
            relocation::leave_link(named, &config.sessions_dir);
        }
    }
}
