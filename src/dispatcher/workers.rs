//! Finding a worker for a turn.

use std::cell::RefCell;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::waiting::WaitingTurn;
use crate::domain::{Failure, Remedy};
use crate::process::{self, Link};
use crate::worker::protocol::{self, Dispatched, Request, ReuseKey, Submission, Update};

/// In a batch of several kinds of task, a worker may have to wait for the next of its kind.
const MAX_FREE: usize = 8;
/// A worker is refused its session while another process looks whether that is free.
const MAX_TRIES: u32 = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(10);

pub struct Worker {
    pub link: Link,
    /// Cancel this to stop waiting for its process to exit.
    stop_waiting: CancellationToken,
}

#[derive(Default)]
pub struct Workers {
    /// Those whose turn has ended, the oldest first.
    free: RefCell<Vec<(ReuseKey, Worker)>>,
    /// Each task ends when a worker has gone, or is known to have only an idle backend to close.
    pub processes: TaskTracker,
}

impl Workers {
    /// Returns the worker that has accepted the turn.
    pub async fn start(&self, turn: &WaitingTurn, dispatched: Dispatched) -> Result<Worker, Failure> {
        let request =
            Request::Submit(Box::new(Submission { dispatched: Some(dispatched), ..turn.submission.clone() }));
        if let Some(mut worker) = self.take_free(turn)
            && let Some(Update::Accepted { .. }) = request.exchange(&mut worker.link).await
        {
            return Ok(worker);
        }
        for _ in 0..MAX_TRIES {
            let mut worker = self.spawn()?;
            match request.exchange(&mut worker.link).await {
                Some(Update::Accepted { .. }) => return Ok(worker),
                Some(Update::Refused(failure)) => return Err(failure),
                Some(_) => tokio::time::sleep(BETWEEN_TRIES).await,
                None => break,
            }
        }
        Err(Failure::failed("The worker process ended before it took the task.").and(Remedy::ReadLog))
    }

    pub fn keep(&self, key: ReuseKey, worker: Worker) {
        let mut free = self.free.borrow_mut();
        if free.len() == MAX_FREE {
            self.dismiss(free.remove(0).1);
        }
        free.push((key, worker));
    }

    pub fn dismiss_unless(&self, is_wanted: impl Fn(&ReuseKey) -> bool) {
        let mut free = self.free.borrow_mut();
        free.extract_if(.., |(key, _)| !is_wanted(key)).for_each(|(_, worker)| self.dismiss(worker));
    }

    /// Several claudes that exit together wait up to a second for one file's lock. Nobody needs to wait for that.
    fn dismiss(&self, mut worker: Worker) {
        spawn_local(async move {
            if let Some(Update::Done) = Request::Dismiss.exchange(&mut worker.link).await {
                worker.stop_waiting.cancel();
            }
        });
    }

    fn take_free(&self, turn: &WaitingTurn) -> Option<Worker> {
        let mut free = self.free.borrow_mut();
        let at = free.iter().position(|(key, _)| turn.fits(key))?;
        Some(free.remove(at).1)
    }

    fn spawn(&self) -> Result<Worker, Failure> {
        let (mut child, link) =
            process::spawn_self(&[]).map_err(|error| protocol::cannot_start_worker(&error))?;
        let stop_waiting = CancellationToken::new();
        self.processes
            .spawn(stop_waiting.clone().run_until_cancelled_owned(async move { child.wait().await }));
        Ok(Worker { link, stop_waiting })
    }
}
