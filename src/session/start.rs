//! Handing a turn to a worker.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::BETWEEN_LOOKS;
use super::link::{ask_dispatcher, connect, foreign_worker, held_by_another_version};
use super::pool::IdleWorker;
use super::request::Circumstances;
use super::takeover::taken_over;
use super::{Front, Rejection, Sessions, TaskRequest, lock, settle_all};
use crate::blocking::blocking;
use crate::config::Config;
use crate::dispatcher::Dispatcher;
use crate::domain::{Failure, Remedy, SessionId, TurnId};
use crate::process::{Link, tree};
use crate::store::{Folder, Store, TurnRecord};
use crate::worker;
use crate::worker::protocol::{self, Batch, Plan, Request, ReuseKey, Submission, Update};

/// What the turns of one batch share.
#[derive(Default)]
pub(super) struct BatchRoute {
    pub limit: Option<Batch>,
    /// For a batch that has more turns than can run at once.
    pub dispatcher: Option<Dispatcher>,
}

/// Who is at the other end of the link on which a turn is submitted.
enum Recipient {
    Worker,
    /// It has ended a turn of this other session.
    IdleWorker(SessionId),
    Dispatcher,
}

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
        self.submit(
            move |circumstances| request.resolve(circumstances),
            circumstances,
            &BatchRoute::default(),
        )
        .await
    }

    /// `resolve` is asked anew for each try, as the session may have changed meanwhile.
    pub(super) async fn submit(
        &self,
        resolve: impl Fn(&Circumstances) -> Result<Submission, Rejection> + Clone + Send + 'static,
        mut circumstances: Circumstances,
        batch: &BatchRoute,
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
            let submission = Submission { batch: batch.limit.clone(), ..submission };
            let folder = Store::new(&config).folder(&submission.session.id);
            let (plan, reuse_key) = (submission.shareable_plan(), submission.reuse_key());

            if let Some((recipient, mut link)) = self.link_for(&folder, &submission, batch).await? {
                let request = Request::Submit(Box::new(submission));
                // A worker that is only slow may yet take the turn, so this is not sent again.
                let reply = tokio::time::timeout(2 * PATIENCE, request.exchange(&mut link)).await;
                match (reply.map_err(|_| held_up(&folder))?, recipient) {
                    (Some(Update::Accepted { turn }), recipient) => {
                        lock(&self.0.pool).release(&folder.id);
                        self.forget_earlier_starts(&folder, &circumstances.key);
                        let turn = TurnId { session: folder.id.clone(), number: turn };
                        lock(&self.0.caller).note_started(&turn);
                        match recipient {
                            Recipient::Dispatcher => lock(&self.0.caller).note_dispatched(&turn, &folder),
                            _ => drop(tokio::spawn(self.clone().own(
                                turn.clone(),
                                link,
                                plan,
                                reuse_key,
                                config.clone(),
                            ))),
                        }
                        self.0.chores.spawn(tidy(config));
                        return Ok(turn);
                    }
                    (Some(Update::Steered { turn }), _) => {
                        self.forget_earlier_starts(&folder, &circumstances.key);
                        return Ok(TurnId { session: folder.id.clone(), number: turn });
                    }
                    (Some(Update::Refused(failure)), _) => return Err(failure.into()),
                    (Some(Update::Declined), Recipient::IdleWorker(session)) => {
                        lock(&self.0.pool).keep_idle(IdleWorker { session, link, reuse_key: None });
                        continue;
                    }
                    (Some(_), _) | (None, Recipient::IdleWorker(_)) => {}
                    (None, _) => silent_workers += u32::from(!folder.is_alive()),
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

    /// A link to the session's worker, or else to whoever can give it one soonest. `None` means "try again".
    async fn link_for(
        &self,
        folder: &Folder,
        submission: &Submission,
        batch: &BatchRoute,
    ) -> Result<Option<(Recipient, Link)>, Failure> {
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
        // Only a worker can queue a turn behind another, steer it or replace it.
        if folder.is_waiting_in_batch() {
            ask_dispatcher(folder, Request::GiveWorker(folder.id.clone())).await;
            return Ok(None);
        }
        if folder.is_alive() {
            return Ok(connect(folder).await.map(|link| (Recipient::Worker, link)));
        }
        if let Some(dispatcher) = &batch.dispatcher
            && let Ok(link) = dispatcher.connect().await
        {
            return Ok(Some((Recipient::Dispatcher, link)));
        }
        let mut pool = lock(&self.0.pool);
        if submission.starts_session() {
            if let Some(link) = submission.shareable_plan().and_then(|plan| pool.claim(&plan)) {
                return Ok(Some((Recipient::Worker, link)));
            }
            // A host's idle sessions are kept for their follow-ups. A run's next step is more likely a new session.
            if self.0.front == Front::Run
                && let Some(idle) = submission.reuse_key().and_then(|key| pool.take_idle(&key))
            {
                return Ok(Some((Recipient::IdleWorker(idle.session), idle.link)));
            }
        }
        let flags: &[&str] = if submission.task.run.is_some() { &[tree::RUN_FLAG] } else { &[] };
        let link = pool.spare.take().map_or_else(|| self.spawn_worker(flags), Ok);
        Ok(Some((Recipient::Worker, link.map_err(|error| protocol::cannot_start_worker(&error))?)))
    }

    /// Holds the link that keeps an attached turn running, and afterwards its backend alive.
    async fn own(
        self,
        turn: TurnId,
        mut link: Link,
        plan: Option<Plan>,
        reuse_key: Option<ReuseKey>,
        config: Config,
    ) {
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
                    lock(&self.0.pool).keep_idle(IdleWorker { session: turn.session, link, reuse_key });
                    if let Some(plan) = plan {
                        self.stand_by(plan, config).await;
                    }
                }
            }
            Some(_) => worker::recover_once_gone(&folder, &config).await,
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
