//! Handing a turn to a worker.

use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::context::TaskContext;
use super::fields::TaskRequest;
use super::front::Front;
use super::link::{ask_dispatcher, connect, foreign_worker, held_by_another_version, taken_over};
use super::pending::POLL_INTERVAL;
use super::pool::IdleWorker;
use super::recovery::recover_all_killed;
use super::report::Rejection;
use super::request::resolve;
use super::sessions::Sessions;
use super::workers::{spawn_worker, stand_by};
use crate::blocking::blocking;
use crate::config::Config;
use crate::dispatcher::Dispatcher;
use crate::domain::{Failure, Remedy, SessionId, TurnId};
use crate::process::{Link, tree};
use crate::store::{SessionFolder, Store, TurnRecord};
use crate::worker::protocol::{self, Batch, Plan, Request, ReuseKey, Submission, Update};
use crate::worker::{self};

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
    /// A worker that is idle after a turn of this other session.
    IdleWorker(SessionId),
    Dispatcher,
}

enum OfferResult {
    Taken(TurnId),
    /// The idle worker of another session does not fit. The next try can follow at once.
    Declined,
    /// The worker went without a reply.
    WorkerDied,
    /// The session is in the hands of a process that is starting or leaving.
    NotYet,
}

/// How long a session may stay in the hands of a worker that is starting, leaving or being cleared up.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(10);
const MAX_DEAD_WORKERS: u32 = 3;

/// Starts a session or gives one its next turn. When this returns, the turn is on disk.
pub async fn start(sessions: &Sessions, request: TaskRequest, project: &Path) -> Result<TurnId, Rejection> {
    let context = TaskContext::new(sessions, &sessions.config()?, project);
    if let Some(id) = &request.session_id {
        while sessions.starts().has_earlier(id, &context.key, &context.config) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    submit(sessions, move |context| resolve(&request, context), context, &BatchRoute::default()).await
}

/// Offers a turn until a worker takes it. `prepare` is called anew for each try, as the session may have changed meanwhile.
pub(super) async fn submit(
    sessions: &Sessions,
    prepare: impl Fn(&TaskContext) -> Result<Submission, Rejection> + Clone + Send + 'static,
    mut context: TaskContext,
    batch: &BatchRoute,
) -> Result<TurnId, Rejection> {
    let give_up = Instant::now() + PATIENCE;
    let mut dead_workers = 0;
    loop {
        let preparing = {
            let prepare = prepare.clone();
            let context = context.clone();
            blocking(move || prepare(&context))
        };
        let mut submission = preparing.await?;
        submission.batch.clone_from(&batch.limit);
        let config = context.config.in_project(&submission.session.workspace);
        let store = Store::new(&config);
        let store_must_move = Store::leave_workspace(&config, &submission.session.workspace);
        if store_must_move.map_err(|error| store.unwritable(&error))? {
            Store::move_out_of_project(&sessions.config()?);
            context.config = sessions.config()?;
            continue;
        }
        let folder = store.folder(&submission.session.id);
        match offer(sessions, submission, &folder, config, batch).await? {
            OfferResult::Taken(turn) => {
                sessions.starts().forget_earlier(&folder, &context.key);
                return Ok(turn);
            }
            OfferResult::Declined => continue,
            OfferResult::WorkerDied => dead_workers += 1,
            OfferResult::NotYet => {}
        }
        if dead_workers == MAX_DEAD_WORKERS {
            let failure = Failure::failed("The worker process ended before it took the task.");
            return Err(failure.and(Remedy::ReadLog).into());
        }
        if Instant::now() >= give_up {
            return Err(held_up(&folder).into());
        }
        tokio::time::sleep(BETWEEN_TRIES).await;
    }
}

/// One try at handing the turn over.
async fn offer(
    sessions: &Sessions,
    submission: Submission,
    folder: &SessionFolder,
    config: Config,
    batch: &BatchRoute,
) -> Result<OfferResult, Failure> {
    let plan = submission.shareable_plan();
    let reuse_key = submission.reuse_key();
    let Some((recipient, mut link)) = link_for(sessions, folder, &submission, batch).await? else {
        return Ok(OfferResult::NotYet);
    };
    let request = Request::Submit(Box::new(submission));
    // A worker that is only slow may yet take the turn, so the request is not sent again after a timeout.
    let reply = tokio::time::timeout(2 * PATIENCE, request.exchange(&mut link)).await;
    let reply = reply.map_err(|_| held_up(folder))?;
    Ok(match (reply, recipient) {
        (Some(Update::Accepted { turn: number }), recipient) => {
            let turn = TurnId { session: folder.id.clone(), number };
            sessions.pool().release(&folder.id);
            sessions.caller().note_started(&turn);
            if matches!(recipient, Recipient::Dispatcher) {
                sessions.caller().note_dispatched(&turn, folder);
            } else {
                sessions.pool().busy.insert(turn.clone(), CancellationToken::new());
                let holding =
                    hold_link(sessions.clone(), turn.clone(), link, plan, reuse_key, config.clone());
                let (sessions, turn) = (sessions.clone(), turn.clone());
                tokio::spawn(async move {
                    holding.await;
                    sessions.pool().busy.remove(&turn).inspect(|busy| busy.cancel());
                });
            }
            sessions.background().spawn(tidy(config));
            OfferResult::Taken(turn)
        }
        (Some(Update::Steered { turn: number }), _) => {
            OfferResult::Taken(TurnId { session: folder.id.clone(), number })
        }
        (Some(Update::Refused(failure)), _) => return Err(failure),
        (Some(Update::Declined), Recipient::IdleWorker(session)) => {
            sessions.pool().keep_idle(IdleWorker { session, link, reuse_key: None });
            OfferResult::Declined
        }
        // An idle worker may leave at any time, so its silence is no sign of a fault.
        (Some(_), _) | (None, Recipient::IdleWorker(_)) => OfferResult::NotYet,
        (None, _) if folder.is_alive() => OfferResult::NotYet,
        (None, _) => OfferResult::WorkerDied,
    })
}

/// A link to the session's worker, or else to whoever can give it one soonest. `None` means "try again".
async fn link_for(
    sessions: &Sessions,
    folder: &SessionFolder,
    submission: &Submission,
    batch: &BatchRoute,
) -> Result<Option<(Recipient, Link)>, Failure> {
    if folder.is_taken_over() {
        return Err(taken_over(folder));
    }
    if let Some(worker) = foreign_worker(folder) {
        let opened = sessions.read(&folder.id)?;
        if opened.view(opened.latest_turn())?.pending().is_some() {
            return Err(held_by_another_version(folder));
        }
        // It only keeps a backend for a follow-up, which we can resume instead.
        tree::dismiss_worker(worker.pid);
        return Ok(None);
    }
    // Only a worker can queue a turn behind another, steer it or replace it.
    if let Some(dispatcher) = folder.live().filter(|live| live.is_waiting_in_batch()) {
        ask_dispatcher(&dispatcher, Request::GiveWorker(folder.id.clone())).await;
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
    let mut pool = sessions.pool();
    if submission.starts_session() {
        if let Some(link) = submission.shareable_plan().and_then(|plan| pool.claim(&plan)) {
            return Ok(Some((Recipient::Worker, link)));
        }
        // A host's idle sessions are kept for their follow-ups. A run's next step is more likely a new session.
        if sessions.front() == Front::Run
            && let Some(idle) = submission.reuse_key().and_then(|key| pool.take_idle(&key))
        {
            return Ok(Some((Recipient::IdleWorker(idle.session), idle.link)));
        }
    }
    let flags: &[&str] = if submission.task.run.is_some() { &[tree::RUN_FLAG] } else { &[] };
    let link = pool.spare.take().map_or_else(|| spawn_worker(sessions, flags), Ok);
    Ok(Some((Recipient::Worker, link.map_err(|error| protocol::cannot_start_worker(&error))?)))
}

/// Holds the link that keeps an attached turn running, and afterwards keeps its backend alive for a follow-up.
async fn hold_link(
    sessions: Sessions,
    turn: TurnId,
    mut link: Link,
    plan: Option<Plan>,
    reuse_key: Option<ReuseKey>,
    config: Config,
) {
    let closed = sessions.pool().closed.clone();
    let folder = Store::new(&config).folder(&turn.session);
    let heard = closed.run_until_cancelled(link.receiver.next()).await;
    sessions.caller().note_ended(&turn);
    // With nothing heard, this front end is closing.
    let Some(update) = heard else { return };
    let Some(Update::Ended(unsaved)) = update else {
        return worker::recover_once_gone(&folder, &config).await;
    };
    sessions.keep_unsaved(&turn, unsaved);
    if folder.turn(turn.number).is_ok_and(|record| has_backend_worth_keeping(&record)) {
        sessions.pool().keep_idle(IdleWorker { session: turn.session, link, reuse_key });
        if let Some(plan) = plan {
            stand_by(&sessions, plan, config).await;
        }
    }
}

/// A run has no backend, and a turn that failed has ended its own.
fn has_backend_worth_keeping(record: &TurnRecord) -> bool {
    record.task.run.is_none() && record.outcome().is_some_and(|outcome| outcome.ending.failure().is_none())
}

fn held_up(folder: &SessionFolder) -> Failure {
    let cause = format!("Session '{}' is held by a process that does not take its next turn.", folder.id);
    Failure::failed(cause).and("Stop the session and try again, or start a new one.")
}

/// Clears up after killed workers, and removes what is past its time.
async fn tidy(config: Config) {
    let store = Store::new(&config);
    if store.is_due_for_retention() {
        recover_all_killed(&config).await;
        blocking(move || store.remove_expired(&config)).await;
    }
}
