//! The keeper's side of the executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::channel::mpsc as bounded;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::reporter::Reporter;
use super::thread::{Order, Orders, TurnOrder};
use crate::config::Config;
use crate::domain::Reply;
use crate::process::tree;
use crate::turn::{Input, Work};
use crate::worker::protocol::Plan;

/// A backend that is further ahead of the keeper than this waits, and so costs no memory.
const UNREAD_INPUTS: usize = 32;
/// More than a backend needs to leave, or to be killed.
const LEAVING_GRACE: Duration = Duration::from_secs(3);

/// The keeper's handle on the thread.
#[derive(Clone)]
pub struct Executor {
    orders: mpsc::UnboundedSender<Order>,
    has_backend: Arc<AtomicBool>,
}

/// How the keeper steers one turn.
pub struct Controls {
    work: mpsc::UnboundedSender<Work>,
    replies: mpsc::UnboundedSender<Reply>,
    scans: CancellationToken,
    closing: CancellationToken,
}

impl Executor {
    pub fn new() -> (Self, Orders) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let has_backend = Arc::new(AtomicBool::new(false));
        (Self { orders: sender, has_backend: has_backend.clone() }, Orders { orders: receiver, has_backend })
    }

    pub fn has_backend(&self) -> bool {
        self.has_backend.load(Relaxed)
    }

    /// Has a backend started ahead of its task.
    pub async fn stand_by(&self, plan: Plan, config: Config) {
        let (done, is_done) = oneshot::channel();
        // Until the executor says otherwise, so that the worker does not leave meanwhile.
        self.has_backend.store(true, Relaxed);
        self.orders.send(Order::StandBy(Box::new((plan, config)), done)).ok();
        is_done.await.ok();
    }

    /// Has the sandbox tested, which takes a process.
    pub fn get_ready(&self, config: Config) {
        self.orders.send(Order::GetReady(Box::new(config))).ok();
    }

    /// Has the turn prepared. Further work comes through the controls.
    pub fn begin(&self, assignment: Assignment) -> (Controls, bounded::Receiver<Input>) {
        let (work_sender, work) = mpsc::unbounded_channel();
        let (reply_sender, replies) = mpsc::unbounded_channel();
        let (input_sender, inputs) = bounded::channel(UNREAD_INPUTS);
        let (scans, closing) = (CancellationToken::new(), CancellationToken::new());
        let reporter = Reporter::new(input_sender, replies, assignment.masker.clone());
        self.orders
            .send(Order::Turn(Box::new(TurnOrder {
                assignment,
                work,
                reporter,
                scans: scans.clone(),
                closing: closing.clone(),
            })))
            .ok();
        (Controls { work: work_sender, replies: reply_sender, scans, closing }, inputs)
    }

    /// Has the backend readied for another session. Returns whether that could be done.
    pub async fn free_backend(&self) -> bool {
        let (result, is_freed) = oneshot::channel();
        self.orders.send(Order::FreeBackend(result)).ok();
        is_freed.await.unwrap_or(false)
    }

    /// Whether no process is running but the backend's own.
    pub async fn has_only_backend(&self) -> bool {
        let (result, answer) = oneshot::channel();
        self.orders.send(Order::HasOnlyBackend(result)).ok();
        answer.await.unwrap_or(false)
    }

    /// Ends the backend and all that it started.
    pub async fn leave(&self) {
        let (done, is_done) = oneshot::channel();
        self.orders.send(Order::Leave(done)).ok();
        if tokio::time::timeout(LEAVING_GRACE, is_done).await.is_err() {
            tracing::warn!("the worker leaves without waiting for its work to end");
            tree::stop_own_with_helpers().await;
        }
    }
}

impl Controls {
    pub fn start(&self, work: Work) {
        if matches!(work, Work::Close { .. }) {
            self.closing.cancel();
        }
        self.work.send(work).ok();
    }

    pub fn tell(&self, reply: Reply) {
        self.replies.send(reply).ok();
    }

    pub fn stop_scanning(&self) {
        self.scans.cancel();
    }
}
