//! Starting workers, some of them before there is a turn for them.

use std::time::Duration;

use super::front::Front;
use super::guards::may_delegate;
use super::sessions::Sessions;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::TurnId;
use crate::process::{self, Link};
use crate::worker::can_stand_by;
use crate::worker::protocol::{Plan, Request};

/// A worker says that its turn has ended just after it has stored it. Only a frozen one takes this long.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

pub fn spawn_worker(sessions: &Sessions, flags: &[&str]) -> std::io::Result<Link> {
    let (mut child, link) = process::spawn_self(flags)?;
    sessions.background().spawn(async move { child.wait().await });
    Ok(link)
}

/// Has a backend started for a next session like this one, or its standby brought up to date.
pub async fn stand_by(sessions: &Sessions, plan: Plan, config: Config) {
    if sessions.front() != Front::Server || !config.settings.standby {
        return;
    }
    let is_possible = {
        let plan = plan.clone();
        blocking(move || may_delegate(&config) && can_stand_by(&plan, &config))
    };
    if !is_possible.await {
        return;
    }
    let request = Request::StandBy(Box::new(plan.clone()));
    let kept = sessions.pool().claim(&plan);
    if let Some(mut link) = kept
        && request.send(&mut link).await.is_ok()
    {
        sessions.pool().keep_standby(plan, link);
    } else if let Ok(mut link) = spawn_worker(sessions, &[])
        && request.send(&mut link).await.is_ok()
    {
        sessions.pool().keep_standby(plan, link);
    }
}

/// Starts a worker with no backend for a run's next step, unless there is one.
pub async fn start_spare(sessions: Sessions) {
    if sessions.pool().spare.is_some() {
        return;
    }
    let Ok(mut link) = spawn_worker(&sessions, &[]) else { return };
    if Request::GetReady(Box::new(sessions.env().clone())).send(&mut link).await.is_ok() {
        let mut pool = sessions.pool();
        pool.spare = if pool.closed.is_cancelled() { None } else { Some(link) };
    }
}

/// For a turn that has ended. The store may show that before its worker is back in the pool, and the next step would then
/// start another backend.
pub async fn wait_until_pooled(sessions: &Sessions, turn: &TurnId) {
    let Some(busy) = sessions.pool().busy.get(turn).cloned() else { return };
    tokio::time::timeout(TIME_TO_REPORT, busy.cancelled()).await.ok();
}
