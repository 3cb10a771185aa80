//! The workers that this front end keeps alive by holding a link to them.

use std::collections::VecDeque;

use tokio_util::sync::CancellationToken;

use super::request::may_delegate;
use super::{Front, Sessions, lock};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::SessionId;
use crate::process::{self, Link};
use crate::worker::can_stand_by;
use crate::worker::protocol::{Plan, Request, ReuseKey};

const MAX_IDLE: usize = 2;
const MAX_STANDBYS: usize = 2;

/// In both lists the oldest comes first.
#[derive(Default)]
pub struct Pool {
    idle: VecDeque<IdleWorker>,
    standbys: VecDeque<(Plan, Link)>,
    /// A worker with no backend, which a run starts ahead of its next step.
    pub spare: Option<Link>,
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

    /// A standby serves one session, so it leaves the pool. Its worker has the last word on whether it fits.
    pub fn claim(&mut self, plan: &Plan) -> Option<Link> {
        let at = self.standbys.iter().position(|(kept, _)| kept == plan)?;
        self.standbys.remove(at).map(|(_, link)| link)
    }
}

fn push<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    list.push_back(item);
    list.drain(..list.len().saturating_sub(most));
}

impl Sessions {
    /// Has a backend started for a next session like this one, or its standby brought up to date.
    pub(super) async fn stand_by(&self, plan: Plan, config: Config) {
        if self.0.front != Front::Server || !config.settings.standby {
            return;
        }
        let probe = plan.clone();

        if !blocking(move || may_delegate(&config) && can_stand_by(&probe, &config)).await {
            return;
        }
        let request = Request::StandBy(Box::new(plan.clone()));
        let kept = lock(&self.0.pool).claim(&plan);
        for mut link in kept.into_iter().chain(std::iter::once_with(|| self.spawn_worker(&[]).ok()).flatten())
        {
            if request.send(&mut link).await.is_ok() {
                let mut pool = lock(&self.0.pool);
                pool.claim(&plan);
                return push(&mut pool.standbys, (plan, link), MAX_STANDBYS);
            }
        }
    }

    pub(super) async fn start_spare(self) {
        if lock(&self.0.pool).spare.is_none()
            && let Ok(mut link) = self.spawn_worker(&[])
            && Request::GetReady(Box::new(self.env().clone())).send(&mut link).await.is_ok()
        {
            let mut pool = lock(&self.0.pool);
            pool.spare = Some(link).filter(|_| !pool.closed.is_cancelled());
        }
    }

    pub(super) fn spawn_worker(&self, flags: &[&str]) -> std::io::Result<Link> {
        let (mut child, link) = process::spawn_self(flags)?;
        self.0.chores.spawn(async move { child.wait().await });
        Ok(link)
    }
}
