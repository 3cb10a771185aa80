//! Answering and stopping sessions.

use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use super::link::{ask_dispatcher, connect, foreign_worker, held_by_another_version};
use super::takeover::taken_over;
use super::{Opened, Sessions, Start, Status, Subject, batch, lock, settle};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Audience, EndReason, Failure, Permission, Remedy, Reply, SessionId, TurnId};
use crate::process::tree;
use crate::store::{Folder, Store};
use crate::worker::protocol::{Request, Update};
use crate::workspace::{self, Discarded};

/// More than a worker allows itself for ending a turn and leaving.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Exactly,
    /// Also the turns that it is queued behind.
    WithEarlier,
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

/// What the calling model says to a question.
pub struct CallersAnswer {
    pub allow: Option<bool>,
    pub for_session: bool,
    pub message: Option<String>,
    /// Without it, the answer is for the last question that the caller was shown.
    pub question_id: Option<String>,
}

/// What became of the calling model's answer.
pub enum Answering {
    /// This turn goes on.
    Delivered(TurnId),
    /// It goes on with an approval, which has no place for the words that came with it.
    WithoutMessage(TurnId),
    /// The question that is open now is not the one that the caller was shown, so it was not answered.
    Withheld(TurnId),
}

impl Sessions {
    /// The calling model's answer to the session's open question.
    pub async fn answer_for_caller(
        &self,
        id: &SessionId,
        CallersAnswer { allow, for_session, message, question_id }: CallersAnswer,
    ) -> Result<Answering, Failure> {
        let opened = self.open(id).await?;
        let (asker, question) = opened.open_question().ok_or_else(|| {
            if question_id.is_some() {
                return Failure::invalid(
                    "That question has been answered, or was refused for want of an answer.",
                    Remedy::WaitForSession,
                );
            }
            Failure::invalid(
                format!("Session '{id}' is not waiting for an answer."),
                "To say something to it, give run_agent a prompt.",
            )
        })?;
        let turn = TurnId { session: id.clone(), number: asker.number };
        let is_for_this_question = match question_id {
            Some(named) => named == question.id,
            None => lock(&self.0.caller).was_shown(id, &question),
        };
        let oversteps = question.audience == Audience::User && allow == Some(true);
        if !is_for_this_question && !oversteps {
            return Ok(Answering::Withheld(turn));
        }
        let has_message = message.is_some();
        let reply = match (question.audience, allow, message) {
            (Audience::User, Some(true), _) => {
                return Err(Failure::invalid(
                    "Only the user can allow this.",
                    "Wait for the session, and they will be asked.",
                ));
            }
            (Audience::Anyone, _, Some(words)) | (_, Some(false), Some(words)) => Reply::Say(words),
            (_, Some(true), _) if for_session => Reply::AllowForSession,
            (_, Some(true), _) => Reply::Allow,
            (_, Some(false), None) => Reply::Refuse,
            (Audience::Anyone, None, None) => {
                return Err(Failure::invalid("The agent asked a question.", "Answer it in `message`."));
            }
            (_, None, _) => {
                return Err(Failure::invalid(
                    "The agent asked for approval.",
                    "Set `allow` to true or false.",
                ));
            }
        };
        // Words can steer a turn as a prompt can, so they too are bound by the ceiling.
        if matches!(reply, Reply::Say(_)) && asker.task.permission > opened.config.ceiling {
            return Err(above_ceiling(&opened.config));
        }
        let drops_message = has_message && reply.allows();
        self.answer(id, &question.id, reply).await?;
        Ok(if drops_message { Answering::WithoutMessage(turn) } else { Answering::Delivered(turn) })
    }

    pub async fn answer(&self, id: &SessionId, question: &str, reply: Reply) -> Result<(), Failure> {
        let opened = self.open(id).await?;
        if reply.allows() {
            check_may_write(&opened.config)?;
        }
        if foreign_worker(&opened.folder).is_some() {
            return Err(held_by_another_version(&opened.folder));
        }
        match ask(&opened.folder, &Request::Answer { question: question.to_owned(), reply }).await {
            Some(Update::Done) => Ok(()),
            Some(Update::Refused(failure)) => Err(failure),
            _ => Err(Failure::invalid(format!("Session '{id}' has ended its turn."), Remedy::WaitForSession)),
        }
    }

    /// Stops turns. Their sessions can be continued.
    pub async fn cancel(&self, subjects: &[Subject], reach: Reach) {
        let mut turns = Vec::new();
        for subject in subjects {
            if let Subject::Starting { session, .. } = subject {
                let starts = self.starts_of(session);
                let first = if reach == Reach::Exactly { starts.len().saturating_sub(1) } else { 0 };
                starts[first..].iter().for_each(Start::withdraw);
            }
            if let Subject::Turn(turn) = self.as_of_now(subject).await {
                turns.push(turn);
            }
        }
        let Ok(config) = self.config_or_defaults() else { return };
        let store = Store::new(&config);
        let is_unfinished = |turn: &&TurnId| {
            store.folder(&turn.session).turn(turn.number).is_ok_and(|record| record.outcome().is_none())
        };
        withdraw_all_from_batches(
            &store,
            turns.iter().filter(is_unfinished).map(|turn| &turn.session).collect(),
        )
        .await;
        let cancel = async |turn: &TurnId| {
            let first = if reach == Reach::Exactly { turn.number } else { 1 };
            ask(&store.folder(&turn.session), &Request::Cancel { turns: first..=turn.number }).await
        };
        // The last first, so that a place that one frees does not start another.
        futures::future::join_all(turns.iter().rev().map(cancel)).await;
    }

    /// Does what [`Self::stop`] does for each of them, and gives the results in their order.
    pub async fn stop_all(&self, ids: &[SessionId], discard: bool) -> Vec<Result<Stopped, Failure>> {
        if let Ok(config) = self.config_or_defaults()
            && (!discard || check_may_write(&config).is_ok())
        {
            withdraw_all_from_batches(&Store::new(&config), ids.iter().collect()).await;
        }
        // The last first, so that a place that one frees does not start another.
        let mut results = futures::future::join_all(ids.iter().rev().map(|id| self.stop(id, discard))).await;
        results.reverse();
        results
    }

    /// Stops the session's turns and processes. With `discard`, also drops its worktree.
    pub async fn stop(&self, id: &SessionId, discard: bool) -> Result<Stopped, Failure> {
        let starts = self.starts_of(id);
        starts.iter().for_each(Start::withdraw);
        futures::future::join_all(starts.iter().map(Start::done)).await;
        if let Some(start) = starts.last()
            && let (Subject::Rejected(rejection), Err(_)) = (start.subject(), self.read(id))
        {
            let reason = Some(EndReason::Error(rejection.failure.reason));
            return Ok(Stopped {
                session_id: id.clone(),
                status: Status::Error,
                reason,
                discarded: Discarded::default(),
            });
        }
        let Opened { config, folder, record, .. } = self.open(id).await?;
        if discard {
            check_may_write(&config)?;
            if folder.is_taken_over() {
                return Err(taken_over(&folder));
            }
        }
        folder
            .withdraw_promises(&batch::stopped())
            .map_err(|error| Store::new(&config).unwritable(&error))?;
        let leave = async || {
            while folder.is_attended() {
                match foreign_worker(&folder) {
                    Some(worker) => tree::dismiss_worker(worker.pid),
                    None if folder.is_waiting_in_batch() => withdraw_from_batch(&folder).await,
                    None => drop(ask(&folder, &Request::Quit).await),
                }
                if folder.is_alive() {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }
        };
        if timeout(STOP_PATIENCE, leave()).await.is_err() {
            folder.live().into_iter().for_each(|live| tree::kill_worker(live.pid));
            let stuck = |_| {
                Failure::failed(format!("Session '{id}' is held by a process that cannot be stopped."))
                    .and("Start a new one.")
            };
            timeout(STOP_PATIENCE, leave()).await.map_err(stuck)?;
        }
        lock(&self.0.pool).release(id);
        settle(&folder, &config).await;
        let mut discarded = if record.is_run() {
            self.stop_steps(&folder, discard).await?
        } else if discard {
            blocking(move || discard_worktree(&folder, &config)).await?
        } else {
            Discarded::default()
        };
        let opened = self.open(id).await?;
        if opened.folder.is_taken_over() {
            discarded.notes.push(taken_over(&opened.folder).cause);
        }
        let last = opened.view(opened.record.turns)?;
        Ok(Stopped { session_id: id.clone(), status: last.status(), reason: last.reason(), discarded })
    }
}

pub(super) fn check_may_write(config: &Config) -> Result<(), Failure> {
    if config.ceiling == Permission::ReadOnly { Err(above_ceiling(config)) } else { Ok(()) }
}

fn above_ceiling(config: &Config) -> Failure {
    Failure::invalid(
        format!("The user's {} does not allow this here.", config.ceiling_source()),
        "They can do it from a terminal, or raise it.",
    )
}

/// This comes before any running turn is stopped, or its place would go to one of these.
async fn withdraw_all_from_batches(store: &Store, ids: Vec<&SessionId>) {
    for id in ids.into_iter().rev() {
        if timeout(STOP_PATIENCE, withdraw_from_batch(&store.folder(id))).await.is_err() {
            return tracing::warn!(session = %id, "a batch's dispatcher does not answer");
        }
    }
}

/// Returns once the waiting turn has been cancelled, or has got a worker after all.
async fn withdraw_from_batch(folder: &Folder) {
    ask_dispatcher(folder, Request::Withdraw(folder.id.clone())).await;
    while folder.is_waiting_in_batch() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Sends one request, and returns the reply. `None` when the worker is gone, or goes.
async fn ask(folder: &Folder, request: &Request) -> Option<Update> {
    let exchange = async { request.exchange(&mut connect(folder).await?).await };
    timeout(STOP_PATIENCE, exchange).await.ok()?
}

fn discard_worktree(folder: &Folder, config: &Config) -> Result<Discarded, Failure> {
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
