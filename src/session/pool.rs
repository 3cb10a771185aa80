//! The workers that this front end keeps alive by holding a link to them.

use std::collections::{HashMap, VecDeque};

use tokio_util::sync::CancellationToken;

use crate::domain::{SessionId, TurnId};
use crate::process::Link;
use crate::worker::protocol::{Plan, ReuseKey};

const MAX_IDLE: usize = 2;
const MAX_STANDBYS: usize = 2;

/// In both lists the oldest comes first.
#[derive(Default)]
pub struct Pool {
    idle: VecDeque<IdleWorker>,
    standbys: VecDeque<(Plan, Link)>,
    /// A worker with no backend, which a run starts ahead of its next step.
    pub spare: Option<Link>,
    /// The turns whose workers are busy. Each token is cancelled once that worker is in the pool, or will not come to it.
    pub busy: HashMap<TurnId, CancellationToken>,
    pub closed: CancellationToken,
}

/// A worker that keeps its backend for a follow-up.
pub struct IdleWorker {
    pub session: SessionId,
    pub link: Link,
    /// `None` when it cannot take another session.
    pub reuse_key: Option<ReuseKey>,
}

impl Pool {
    pub fn close(&mut self) {
        self.closed.cancel();
        self.idle.clear();
        self.standbys.clear();
        self.spare = None;
    }

    pub fn keep_idle(&mut self, worker: IdleWorker) {
        self.release(&worker.session);
        if !self.closed.is_cancelled() {
            push(&mut self.idle, worker, MAX_IDLE);
        }
    }

    pub fn take_idle(&mut self, key: &ReuseKey) -> Option<IdleWorker> {
        let at = self.idle.iter().position(|worker| worker.reuse_key.as_ref() == Some(key))?;
        self.idle.remove(at)
    }

    pub fn release(&mut self, id: &SessionId) {
        self.idle.retain(|worker| worker.session != *id);
    }

    /// Replaces any other standby with the same plan.
    pub fn keep_standby(&mut self, plan: Plan, link: Link) {
        drop(self.claim(&plan));
        push(&mut self.standbys, (plan, link), MAX_STANDBYS);
    }

    /// A standby serves one session, so it leaves the pool. Its worker has the last word on whether it fits.
    pub fn claim(&mut self, plan: &Plan) -> Option<Link> {
        let at = self.standbys.iter().position(|(kept, _)| kept == plan)?;
        self.standbys.remove(at).map(|(_, link)| link)
    }
}

/// Drops the oldest entries when there are too many.
fn push<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    list.push_back(item);
    list.drain(..list.len().saturating_sub(most));
}
