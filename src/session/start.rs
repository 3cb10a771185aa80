//! Handing a turn to a worker.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::BETWEEN_LOOKS;
use super::link::{connect, foreign_worker, held_by_another_version};
use super::request::Circumstances;
use super::takeover::taken_over;
use super::{Rejection, Sessions, TaskRequest, lock, settle, settle_all};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, Isolation, Remedy, TurnId};
use crate::process::{Link, tree};
use crate::store::{Folder, Store, TurnRecord};
use crate::worker::protocol::{Batch, Plan, Request, Submission, Update};

/// How long a session may stay in the hands of a worker that is starting, leaving or being cleared up.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(10);
const MAX_SILENT_WORKERS: u32 = 3;

impl Sessions {
    /// Starts a session or gives one its next turn. When this returns, the turn is on disk.
    pub async fn start(&self, request: TaskRequest, project: &Path) -> Result<TurnId, Rejection> {
        let circumstances = Circumstances::new(self, &self.config()?, project);
        while request
            .session_id
            .as_ref()
            .is_some_and(|id| self.has_earlier_start(id, &circumstances.key, &circumstances.config))
        {
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        self.submit(move |circumstances| request.resolve(circumstances), circumstances, None).await
    }

    /// `resolve` is asked anew for each try, as the session may have changed meanwhile.
    pub(super) async fn submit(
        &self,
        resolve: impl Fn(&Circumstances) -> Result<Submission, Rejection> + Clone + Send + 'static,
        mut circumstances: Circumstances,
        batch: Option<Batch>,
    ) -> Result<TurnId, Rejection> {
        let (give_up, mut silent_workers) = (Instant::now() + PATIENCE, 0);
        loop {
            let submission = blocking({
                let (resolve, circumstances) = (resolve.clone(), circumstances.clone());
                move || resolve(&circumstances)
            });
            let submission = submission.await?;
            let config = circumstances.config.in_project(&submission.session.workspace);
            let has_left = Store::leave_workspace(&config, &submission.session.workspace);
            if has_left.map_err(|error| Store::new(&config).unwritable(&error))? {
                Store::move_out_of_project(&self.config()?);
                circumstances.config = self.config()?;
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
            let is_run = submission.task.run.is_some();
            let flags: &[&str] = if is_run { &[tree::RUN_FLAG] } else { &[] };
            let plan = Some(plan).filter(|_| {
                !is_run
                    && submission.session.isolation == Isolation::None
                    && submission.session.visit.is_none()
            });

            if let Some(mut link) =
                self.link_to(&folder, plan.as_ref().filter(|_| submission.session.turns == 0), flags).await?
            {
                let reply = async {
                    Request::Submit(Box::new(submission)).send(&mut link).await.ok();
                    link.receiver.next().await
                };
                // A worker that is only slow may yet take the turn, so this is not sent again.
                match tokio::time::timeout(2 * PATIENCE, reply).await.map_err(|_| held_up(&folder))? {
                    Some(Update::Accepted { turn }) => {
                        lock(&self.0.pool).release(&folder.id);
                        self.forget_earlier_starts(&folder, &circumstances.key);
                        let turn = TurnId { session: folder.id.clone(), number: turn };
                        lock(&self.0.caller).note_started(&turn);
                        tokio::spawn(self.clone().own(turn.clone(), link, plan, config.clone()));
                        self.0.chores.spawn(tidy(config));
                        return Ok(turn);
                    }
                    Some(Update::Steered { turn }) => {
                        self.forget_earlier_starts(&folder, &circumstances.key);
                        return Ok(TurnId { session: folder.id.clone(), number: turn });
                    }
                    Some(Update::Refused(failure)) => return Err(failure.into()),
                    Some(_) => {}
                    None => silent_workers += u32::from(!folder.is_alive()),
                }
            }
            if silent_workers == MAX_SILENT_WORKERS {
                return Err(Failure::failed("The worker process ended before it took the task.")
                    .and(Remedy::ReadLog)
                    .into());
            }
            if Instant::now() >= give_up {
                return Err(held_up(&folder).into());
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }

    /// A link to the session's worker, else to a standby, else to a new worker.
    async fn link_to(
        &self,
        folder: &Folder,
        standby: Option<&Plan>,
        flags: &[&str],
    ) -> Result<Option<Link>, Failure> {
        if folder.is_taken_over() {
            return Err(taken_over(folder));
        }
        if let Some(worker) = foreign_worker(folder) {
            let opened = self.read(&folder.id)?;
            if opened.view(opened.latest_turn())?.pending().is_some() {
                return Err(held_by_another_version(folder));
            }
            // It only keeps a backend for a follow-up, which we can resume instead.
            tree::dismiss_worker(worker.pid);
            return Ok(None);
        }
        if folder.is_alive() {
            return Ok(connect(folder).await);
        }
        let claimed = standby.and_then(|plan| lock(&self.0.pool).claim(plan));
        let claimed = claimed.or_else(|| lock(&self.0.pool).spare.take());
        let link = claimed.map_or_else(|| self.spawn_worker(flags), Ok);
        link.map(Some).map_err(|error| {
            Failure::failed(format!("Cannot start a worker process: {error}."))
                .and("Stop some sessions and try again.")
        })
    }

    /// Holds the link that keeps an attached turn running, and afterwards its backend alive.
    async fn own(self, turn: TurnId, mut link: Link, plan: Option<Plan>, config: Config) {
        let closed = lock(&self.0.pool).closed.clone();
        let folder = Store::new(&config).folder(&turn.session);
        let last = closed.run_until_cancelled(link.receiver.next()).await;
        lock(&self.0.caller).note_ended(&turn);
        match last {
            Some(Some(Update::Ended(unsaved))) => {
                lock(&self.0.unsaved).extend(unsaved.map(|unsaved| (turn.clone(), *unsaved)));
                let has_answered = |record: TurnRecord| {
                    record.task.run.is_none()
                        && record.outcome().is_some_and(|it| it.ending.failure().is_none())
                };
                if folder.turn(turn.number).is_ok_and(has_answered) {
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

/// Clears up after killed workers, and removes what is past its time.
async fn tidy(config: Config) {
    let store = Store::new(&config);
    if store.is_due_for_retention() {
        settle_all(&config).await;
        blocking(move || store.remove_expired(&config)).await;
    }
}
