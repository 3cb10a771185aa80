//! Starting workers, some of them before there is a turn for them.

use super::front::Front;
use super::guards::may_delegate;
use super::sessions::Sessions;
use crate::blocking::blocking;
use crate::config::Config;
use crate::process::{self, Link};
use crate::worker::can_stand_by;
use crate::worker::protocol::{Plan, Request};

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
