//! Reaching a session's worker.

use std::time::Duration;

use crate::domain::Failure;
use crate::process::{self, Link};
use crate::store::{Live, SessionFolder};
use crate::worker::protocol::{self, Request, Update};

/// This is more than a worker allows itself for ending a turn and leaving.
pub const REPLY_PATIENCE: Duration = Duration::from_secs(15);

/// `None` while the worker is starting, leaving or gone, and for a worker of another version of Understudy.
pub async fn connect(folder: &SessionFolder) -> Option<Link> {
    let live =
        folder.live().filter(|live| live.protocol == protocol::VERSION && live.dispatchers_lock.is_none())?;
    process::connect(&live.address).await.ok()
}

/// Returns once the dispatcher has done as asked, or cannot be reached.
pub async fn ask_dispatcher(dispatcher: &Live, request: Request) {
    if let Ok(mut link) = process::connect(&dispatcher.address).await {
        tokio::time::timeout(REPLY_PATIENCE, request.exchange(&mut link)).await.ok();
    }
}

/// The session's worker, if another version of Understudy started it.
pub fn foreign_worker(folder: &SessionFolder) -> Option<Live> {
    folder.live().filter(|live| live.protocol != protocol::VERSION && folder.is_attended())
}

pub fn held_by_another_version(folder: &SessionFolder) -> Failure {
    Failure::invalid(
        format!("Session '{}' has a turn running under another version of Understudy.", folder.id),
        "Wait for that turn or stop it, or use the host that started it.",
    )
}

pub fn taken_over(folder: &SessionFolder) -> Failure {
    let cause = format!("A person has session '{}' open in its own program.", folder.id);
    Failure::invalid(cause, "It can go on once that has been closed.")
}

/// Sends one request to the session's worker, and returns the reply. `None` when the worker is gone, or goes.
pub async fn ask_worker(folder: &SessionFolder, request: &Request) -> Option<Update> {
    let exchange = async { request.exchange(&mut connect(folder).await?).await };
    tokio::time::timeout(REPLY_PATIENCE, exchange).await.ok()?
}
