//! The folder that holds all of the sessions.

use std::path::PathBuf;

use crate::domain::SessionId;
use crate::files;
use crate::vault::Vault;

/// Has a file for each session that has a worker.
pub const LIVE_FOLDER: &str = ".live";

/// What the sessions of one store have in common.
#[derive(Debug, Clone)]
pub struct StoreRoot {
    pub path: PathBuf,
    /// Encrypts the exact form of the texts that are stored masked.
    pub vault: Vault,
}

impl StoreRoot {
    /// The sessions that have a worker, or had one that did not leave in good order.
    pub fn live_sessions(&self) -> Vec<SessionId> {
        let names = files::names_in(&self.path.join(LIVE_FOLDER));
        names.into_iter().flat_map(|name| name.parse()).collect()
    }

    /// The file that says how to reach a session's worker.
    pub fn live_path(&self, id: &SessionId) -> PathBuf {
        self.path.join(LIVE_FOLDER).join(id.as_str())
    }
}
