//! Cancelling turns, and stopping sessions.

use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use super::guards::check_may_write;
use super::link::{REPLY_PATIENCE, ask_dispatcher, ask_worker, foreign_worker, taken_over};
use super::opened::OpenedSession;
use super::pending::{PendingStart, stopped_before_start};
use super::recovery::recover_if_killed;
use super::report::Subject;
use super::sessions::Sessions;
use super::subject::as_of_now;
use super::view::Status;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{EndReason, Failure, SessionId, TurnId};
use crate::process::tree;
use crate::store::{Live, SessionFolder, Store};
use crate::worker;
use crate::worker::protocol::{self, Request};
use crate::workspace::{self, Discarded};

/// How often to look whether a process has done as it was asked.
const RECHECK_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CancelScope {
    OnlyThisTurn,
    /// Also the turns that it is queued behind.
    WithEarlierTurns,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AfterStop {
    KeepWorktree,
    DiscardWorktree,
}

impl AfterStop {
    /// From the `discard` argument of a tool or a command.
    pub fn from_discard_flag(discard: bool) -> Self {
        if discard { Self::DiscardWorktree } else { Self::KeepWorktree }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Stopped {
    pub session_id: SessionId,
    /// Of its last turn.
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<EndReason>,
    #[serde(flatten)]
    pub discarded: Discarded,
}

/// Stops turns. Their sessions can be continued.
pub async fn cancel(sessions: &Sessions, subjects: &[Subject], scope: CancelScope) {
    let mut turns = Vec::new();
    for subject in subjects {
        if let Subject::Starting { session, .. } = subject {
            let starts = match scope {
                CancelScope::OnlyThisTurn => Vec::from_iter(sessions.starts().latest_of(session)),
                CancelScope::WithEarlierTurns => sessions.starts().of(session),
            };
            starts.iter().for_each(PendingStart::withdraw);
        }
        if let Subject::Turn(turn) = as_of_now(sessions, subject).await {
            turns.push(turn);
        }
    }
    let Ok(config) = sessions.config_or_defaults() else { return };
    let store = Store::new(&config);
    let is_unfinished = |turn: &&TurnId| {
        store.folder(&turn.session).turn(turn.number).is_ok_and(|record| record.outcome().is_none())
    };
    let unfinished = turns.iter().filter(is_unfinished).map(|turn| &turn.session).collect();
    withdraw_all_from_batches(&config, unfinished).await;
    let cancel_turn = async |turn: &TurnId| {
        let first = if scope == CancelScope::OnlyThisTurn { turn.number } else { 1 };
        ask_worker(&store.folder(&turn.session), &Request::Cancel { turns: first..=turn.number }).await
    };
    // The last goes first, so that a place in the queue that one frees does not start another.
    futures::future::join_all(turns.iter().rev().map(cancel_turn)).await;
}

/// Does what [`stop`] does for each session, and gives the results in their order.
pub async fn stop_all(
    sessions: &Sessions,
    ids: &[SessionId],
    after: AfterStop,
) -> Vec<Result<Stopped, Failure>> {
    if let Ok(config) = sessions.config_or_defaults()
        && (after == AfterStop::KeepWorktree || check_may_write(&config).is_ok())
    {
        withdraw_all_from_batches(&config, ids.iter().collect()).await;
    }
    // The last goes first, so that a place in the queue that one frees does not start another.
    let mut results = futures::future::join_all(ids.iter().rev().map(|id| stop(sessions, id, after))).await;
    results.reverse();
    results
}

/// Stops the session's turns and processes.
pub async fn stop(sessions: &Sessions, id: &SessionId, after: AfterStop) -> Result<Stopped, Failure> {
    if let Some(stopped) = withdraw_starts(sessions, id).await {
        return Ok(stopped);
    }
    let OpenedSession { config, folder, record, .. } = sessions.open(id).await?;
    if after == AfterStop::DiscardWorktree {
        check_may_write(&config)?;
        if folder.is_taken_over() {
            return Err(taken_over(&folder));
        }
    }
    folder
        .withdraw_promises(&stopped_before_start())
        .map_err(|error| Store::new(&config).unwritable(&error))?;
    withdraw_all_from_batches(&config, vec![id]).await;
    end_worker(&folder).await?;
    sessions.pool().release(id);
    recover_if_killed(&folder, &config).await;
    let mut discarded = if record.is_run() {
        stop_steps(sessions, &folder, after).await?
    } else if after == AfterStop::DiscardWorktree {
        blocking(move || discard_worktree(&folder, &config)).await?
    } else {
        Discarded::default()
    };
    let opened = sessions.open(id).await?;
    if opened.folder.is_taken_over() {
        discarded.notes.push(taken_over(&opened.folder).cause);
    }
    let last = opened.view(opened.record.turns)?;
    Ok(Stopped { session_id: id.clone(), status: last.status(), reason: last.reason(), discarded })
}

/// Withdraws the session's tasks that have not reached a worker. If the session was never stored, that is the whole stop, and
/// its result is returned.
async fn withdraw_starts(sessions: &Sessions, id: &SessionId) -> Option<Stopped> {
    let starts = sessions.starts().of(id);
    starts.iter().for_each(PendingStart::withdraw);
    futures::future::join_all(starts.iter().map(PendingStart::done)).await;
    let Subject::Rejected(rejection) = starts.last()?.subject() else { return None };
    if sessions.read(id).is_ok() {
        return None;
    }
    Some(Stopped {
        session_id: id.clone(),
        status: Status::Error,
        reason: Some(EndReason::Error(rejection.failure.reason)),
        discarded: Discarded::default(),
    })
}

/// Asks the session's worker to leave, and kills it if it does not.
async fn end_worker(folder: &SessionFolder) -> Result<(), Failure> {
    if timeout(REPLY_PATIENCE, ask_to_leave(folder)).await.is_ok() {
        return Ok(());
    }
    // A dispatcher has other sessions too.
    if let Some(live) = folder.live().filter(|live| live.dispatchers_lock.is_none()) {
        tree::kill_worker(live.pid);
    }
    timeout(REPLY_PATIENCE, ask_to_leave(folder)).await.map_err(|_| {
        Failure::failed(format!("Session '{}' is held by a process that cannot be stopped.", folder.id))
            .and("Start a new one.")
    })
}

/// Returns once no process holds the session.
async fn ask_to_leave(folder: &SessionFolder) {
    while folder.is_attended() {
        match foreign_worker(folder).filter(|live| live.dispatchers_lock.is_none()) {
            Some(worker) => tree::dismiss_worker(worker.pid),
            None => drop(ask_worker(folder, &Request::Quit).await),
        }
        if folder.is_attended() {
            tokio::time::sleep(RECHECK_INTERVAL).await;
        }
    }
}

/// Stops the steps of a run whose own process has gone.
async fn stop_steps(
    sessions: &Sessions,
    run: &SessionFolder,
    after: AfterStop,
) -> Result<Discarded, Failure> {
    let journal = run.journal()?;
    let needs_stopping = |id: &&SessionId| {
        let Ok(step) = sessions.read(id) else { return false };
        let has_worktree_to_drop = after == AfterStop::DiscardWorktree && step.record.worktree.is_some();
        step.record.step_of.as_ref() == Some(&run.id)
            && (step.folder.live().is_some() || has_worktree_to_drop)
    };
    let steps = journal.sessions().into_iter().map(|(id, _)| id).filter(needs_stopping);
    let mut discarded = Discarded::default();
    for stopped in futures::future::join_all(steps.map(|id| Box::pin(stop(sessions, id, after)))).await {
        let stopped = stopped?;
        if let Some(patch) = stopped.discarded.patch {
            discarded.notes.push(format!(
                "The changes of {} are in {}.",
                stopped.session_id,
                patch.display()
            ));
        }
        discarded.notes.extend(stopped.discarded.notes);
    }
    Ok(discarded)
}

/// This comes before any running turn is stopped, or its place would go to one of these.
async fn withdraw_all_from_batches(config: &Config, ids: Vec<&SessionId>) {
    let store = Store::new(config);
    let mut dispatchers = Vec::new();
    for id in ids.into_iter().rev() {
        let folder = store.folder(id);
        let Some(live) = folder.live().filter(Live::is_waiting_in_batch) else { continue };
        // The store comes first, so that a dispatcher that does not answer cannot keep the turn.
        match worker::end_waiting_turn(&folder, protocol::stopped_on_request(), config).await {
            Ok(()) => dispatchers.push((live, id)),
            Err(failure) => tracing::warn!(session = %id, %failure, "a waiting turn cannot be stopped"),
        }
    }
    let tell_dispatchers = async {
        for (live, id) in dispatchers {
            ask_dispatcher(&live, Request::Withdraw(id.clone())).await;
        }
    };
    timeout(REPLY_PATIENCE, tell_dispatchers).await.ok();
}

fn discard_worktree(folder: &SessionFolder, config: &Config) -> Result<Discarded, Failure> {
    let store = Store::new(config);
    let held = folder.hold().map_err(|error| store.unwritable(&error))?;
    let held = held
        .ok_or_else(|| Failure::invalid("The session was given a new turn meanwhile.", "Stop it again."))?;
    let Some(mut record) = folder.record()? else { return Ok(Discarded::default()) };
    let ledger = folder.ledger(config, &record);
    let Some(worktree) = record.worktree.take() else { return Ok(Discarded::default()) };
    let discarded = workspace::discard(&worktree, &ledger)?;
    held.save(&record).map_err(|error| store.unwritable(&error))?;
    Ok(discarded)
}
