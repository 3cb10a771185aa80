//! Finding a worker for a turn.

use std::cell::RefCell;
use std::time::Duration;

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

#[derive(Default)]
pub struct Workers {
    /// Those whose turn has ended, the oldest first. A worker leaves when its link is dropped.
    free: RefCell<Vec<(ReuseKey, Link)>>,
    pub processes: TaskTracker,
}

impl Workers {
    /// Returns the link on which a worker has accepted the turn.
    pub async fn start(&self, turn: &WaitingTurn, dispatched: Dispatched) -> Result<Link, Failure> {
        let request =
            Request::Submit(Box::new(Submission { dispatched: Some(dispatched), ..turn.submission.clone() }));
        if let Some(mut link) = self.take_free(turn)
            && let Some(Update::Accepted { .. }) = request.exchange(&mut link).await
        {
            return Ok(link);
        }
        for _ in 0..MAX_TRIES {
            let mut link = self.spawn()?;
            match request.exchange(&mut link).await {
                Some(Update::Accepted { .. }) => return Ok(link),
                Some(Update::Refused(failure)) => return Err(failure),
                Some(_) => tokio::time::sleep(BETWEEN_TRIES).await,
                None => break,
            }
        }
        Err(Failure::failed("The worker process ended before it took the task.").and(Remedy::ReadLog))
    }

    pub fn keep(&self, key: ReuseKey, link: Link) {
        let mut free = self.free.borrow_mut();
        if free.len() == MAX_FREE {
            free.remove(0);
        }
        free.push((key, link));
    }

    pub fn dismiss_unless(&self, is_wanted: impl Fn(&ReuseKey) -> bool) {
        self.free.borrow_mut().retain(|(key, _)| is_wanted(key));
    }

    fn take_free(&self, turn: &WaitingTurn) -> Option<Link> {
        let mut free = self.free.borrow_mut();
        let at = free.iter().position(|(key, _)| turn.fits(key))?;
        Some(free.remove(at).1)
    }

    fn spawn(&self) -> Result<Link, Failure> {
        let (mut child, link) =
            process::spawn_self(&[]).map_err(|error| protocol::cannot_start_worker(&error))?;
        self.processes.spawn(async move { child.wait().await });
        Ok(link)
    }
}
