//! Handing a turn to a worker.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Sessions, TaskRequest, lock, settle, settle_all};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Ending, Failure, Isolation, TurnId};
use crate::process::{self, Link};
use crate::store::{Folder, Store, TurnState};
use crate::worker::protocol::{Batch, Plan, Request, Submission, Update};

/// How long a session may stay in the hands of a worker that is starting, leaving or being cleared up.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(10);
const MAX_SILENT_WORKERS: u32 = 3;

/// Why a task was not started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub failure: Failure,
    pub available_agents: Vec<String>,
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self { failure, available_agents: Vec::new() }
    }
}

impl Sessions {
    /// Starts a session or gives one its next turn. When this returns, the turn is on disk.
    pub async fn start(
        &self,
        request: TaskRequest,
        project: &Path,
        batch: Option<Batch>,
    ) -> Result<TurnId, Rejection> {
        let mut config = self.config()?;
        let (give_up, mut silent_workers) = (Instant::now() + PATIENCE, 0);
        loop {
            let resolving = (request.clone(), config.clone(), project.to_owned());
            let submission = blocking(move || resolving.0.resolve(&resolving.1, &resolving.2)).await?;
            let has_left = Store::leave_workspace(&config, &submission.session.workspace);
            if has_left.map_err(|error| Store::new(&config).unwritable(&error))? {
                Store::move_out_of_project(&self.config()?);
                config = self.config()?;
                continue;
            }
            let submission = Submission { batch: batch.clone(), ..submission };
            let folder = Store::new(&config).folder(&submission.session.id);
            let plan = Plan::new(
                &submission.env,
                &submission.session,
                &submission.task.engine,
                submission.task.permission,
            );
            // A worktree is a new folder each time, so no standby can be started in it.
            let plan = Some(plan).filter(|_| submission.session.isolation == Isolation::None);

            if let Some(mut link) =
                self.link_to(&folder, plan.as_ref().filter(|_| submission.session.turns == 0)).await?
            {
                let reply = async {
                    link.sender.send(&Request::Submit(Box::new(submission))).await.ok();
                    link.receiver.next().await
                };
                // A worker that is only slow may yet take the turn, so this is not sent again.
                match tokio::time::timeout(2 * PATIENCE, reply).await.map_err(|_| held_up(&folder))? {
                    Some(Update::Accepted { turn }) => {
                        lock(&self.0.pool).release(&folder.id);
                        let turn = TurnId { session: folder.id.clone(), number: turn };
                        lock(&self.0.owned).insert(turn.clone());
                        tokio::spawn(self.clone().own(turn.clone(), link, plan, config.clone()));
                        self.0.chores.spawn(tidy(config));
                        return Ok(turn);
                    }
                    Some(Update::Refused(failure)) => return Err(failure.into()),
                    Some(_) => {}
                    None => silent_workers += u32::from(!folder.is_alive()),
                }
            }
            if silent_workers == MAX_SILENT_WORKERS {
                return Err(Failure::failed(
                    "The worker process ended before it took the task. Set LOG_FILE to see why.",
                )
                .into());
            }
            if Instant::now() >= give_up {
                return Err(held_up(&folder).into());
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }

    /// A link to the session's worker, else to a standby, else to a new worker.
    async fn link_to(&self, folder: &Folder, standby: Option<&Plan>) -> Result<Option<Link>, Failure> {
        if folder.is_alive() {
            return Ok(connect(folder).await);
        }
        let claimed = standby.and_then(|plan| lock(&self.0.pool).claim(plan));
        let link = claimed.map_or_else(|| self.spawn_worker(), Ok);
        link.map(Some).map_err(|error| {
            Failure::failed(format!(
                "Cannot start a worker process: {error}. Stop some sessions and try again."
            ))
        })
    }

    /// Holds the link that keeps an attached turn running, and afterwards its backend alive.
    async fn own(self, turn: TurnId, mut link: Link, plan: Option<Plan>, config: Config) {
        let closed = lock(&self.0.pool).closed.clone();
        let folder = Store::new(&config).folder(&turn.session);
        let last = closed.run_until_cancelled(link.receiver.next()).await;
        lock(&self.0.owned).remove(&turn);
        match last {
            Some(Some(Update::Ended(unsaved))) => {
                lock(&self.0.unsaved).extend(unsaved.map(|unsaved| (turn.clone(), *unsaved)));
                let state = folder.turn(turn.number).map(|turn| turn.state);
                if matches!(state, Ok(TurnState::Ended(outcome)) if !matches!(outcome.ending, Ending::Error(_)))
                {
                    lock(&self.0.pool).keep_idle(turn.session, link);
                    if let Some(plan) = plan {
                        self.stand_by(plan, config).await;
                    }
                }
            }
            // The worker has died. Its pipes may close a moment before its lock does.
            Some(_) => {
                for _ in 0..100 {
                    if !folder.is_alive() {
                        return settle(&folder, &config).await;
                    }
                    tokio::time::sleep(BETWEEN_TRIES).await;
                }
            }
            None => {}
        }
    }
}

fn held_up(folder: &Folder) -> Failure {
    let cause = format!("Session '{}' is held by a process that does not take its next turn.", folder.id);
    Failure::failed(cause).and("Stop the session and try again, or start a new one.")
}

/// `None` while the worker is not listening: it is starting, leaving or gone.
pub(super) async fn connect(folder: &Folder) -> Option<Link> {
    process::connect(&folder.live()?.address).await.ok()
}

/// Clears up after killed workers, and removes what is past its time.
async fn tidy(config: Config) {
    let store = Store::new(&config);
    if store.is_due_for_retention() {
        settle_all(&config).await;
        blocking(move || store.remove_expired(&config)).await;
    }
}
