//! Reaching a session's worker.

use crate::domain::Failure;
use crate::process::{self, Link};
use crate::store::{Folder, Live};
use crate::worker::protocol;

/// `None` while the worker is not listening: it is starting, leaving or gone. Also for another version's.
pub async fn connect(folder: &Folder) -> Option<Link> {
    let live = folder.live().filter(|live| live.protocol == protocol::VERSION)?;
    process::connect(&live.address).await.ok()
}

/// The session's worker, if another version of Understudy started it.
pub fn foreign_worker(folder: &Folder) -> Option<Live> {
    folder.live().filter(|live| live.protocol != protocol::VERSION && folder.is_alive())
}

pub fn held_by_another_version(folder: &Folder) -> Failure {
    Failure::invalid(
        format!("Session '{}' has a turn running under another version of Understudy.", folder.id),
        "Wait for that turn or stop it, or use the host that started it.",
    )
}
