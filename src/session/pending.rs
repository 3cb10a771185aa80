//! Tasks that have been accepted from a caller, and have not reached a worker yet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::fields::TaskRequest;
use super::mutex::lock;
use super::report::{Rejection, Subject};
use crate::config::Config;
use crate::domain::{Failure, Reason, SessionId, TurnId};
use crate::store::{Promise, SessionFolder, Store};

/// How often to look at a task that another process is starting, as that process sends us no word.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
const WAIT_FOR_DETACHED: Duration = Duration::from_secs(60);

/// One task on its way to its worker.
#[derive(Clone)]
pub struct PendingStart {
    pub(super) session: SessionId,
    /// Its place in the order of arrival.
    pub(super) key: String,
    label: Option<String>,
    is_detached: bool,
    /// A follow-up leaves this in its session's folder, so that other processes know of it.
    promise: Option<Arc<Promise>>,
    state: watch::Sender<StartState>,
}

#[derive(Clone)]
enum StartState {
    Waiting,
    Submitting { is_withdrawn: bool },
    Done(Result<TurnId, Rejection>),
}

impl PendingStart {
    pub(super) fn new(
        request: &TaskRequest,
        session: SessionId,
        key: String,
        promise: Option<Promise>,
    ) -> Self {
        Self {
            session,
            key,
            label: request.short_label(),
            is_detached: request.detach == Some(true),
            promise: promise.map(Arc::new),
            state: watch::Sender::new(StartState::Waiting),
        }
    }

    /// The task as it stands now.
    pub fn subject(&self) -> Subject {
        let label = self.label.clone();
        match self.state.borrow().clone() {
            StartState::Waiting | StartState::Submitting { .. } => {
                Subject::Starting { session: self.session.clone(), label }
            }
            StartState::Done(Ok(turn)) => Subject::Turn(turn),
            StartState::Done(Err(rejection)) => Subject::Rejected(Rejection { label, ..rejection }),
        }
    }

    /// Returns once the task has become a turn, or has been rejected.
    pub async fn done(&self) {
        self.state.subscribe().wait_for(|state| matches!(state, StartState::Done(_))).await.ok();
    }

    pub fn is_done(&self) -> bool {
        matches!(*self.state.borrow(), StartState::Done(_))
    }

    /// A task that is being submitted cannot be held back. It is marked, so that its turn is cancelled once it exists.
    pub(super) fn withdraw(&self) {
        self.state.send_modify(|state| match state {
            StartState::Waiting => {
                self.end_promise(&stopped_before_start());
                *state = StartState::Done(Err(stopped_before_start().into()));
            }
            StartState::Submitting { is_withdrawn } => *is_withdrawn = true,
            StartState::Done(_) => {}
        });
    }

    /// Another process that stops the session withdraws the promise, as it cannot reach us.
    pub(super) fn withdraw_if_stopped_elsewhere(&self) {
        if self.promise.as_ref().is_some_and(|promise| promise.is_withdrawn()) {
            self.withdraw();
        }
    }

    /// False if it has been withdrawn.
    pub(super) fn begin_submitting(&self) -> bool {
        self.state.send_if_modified(|state| {
            let is_waiting = matches!(state, StartState::Waiting);
            if is_waiting {
                *state = StartState::Submitting { is_withdrawn: false };
            }
            is_waiting
        })
    }

    pub(super) fn was_withdrawn_while_submitting(&self) -> bool {
        matches!(*self.state.borrow(), StartState::Submitting { is_withdrawn: true })
    }

    pub(super) fn finish(&self, result: Result<TurnId, Rejection>) {
        if let Err(rejection) = &result {
            self.end_promise(&rejection.failure);
        }
        self.state.send_replace(StartState::Done(result));
    }

    fn end_promise(&self, failure: &Failure) {
        if let Some(promise) = &self.promise {
            promise.end(failure);
        }
    }
}

/// In order, the tasks that have not reached their workers, and those that were rejected after the caller was told of them.
/// A rejection stays until the session's next task, or an earlier turn's result would pass for this one's.
#[derive(Default)]
pub struct PendingStarts(Mutex<Vec<PendingStart>>);

impl PendingStarts {
    pub(super) fn add(&self, starts: &[PendingStart]) {
        lock(&self.0).extend_from_slice(starts);
    }

    /// The caller has been told how this start went, so the session's id refers to its stored turns again.
    pub fn forget(&self, start: &PendingStart) {
        lock(&self.0).retain(|known| !known.state.same_channel(&start.state));
        if let Some(promise) = &start.promise {
            promise.forget();
        }
    }

    /// Called when the task with this key has become a turn, which takes the place of earlier rejections.
    pub(super) fn forget_earlier(&self, folder: &SessionFolder, key: &str) {
        lock(&self.0).retain(|start| start.session != folder.id || *start.key >= *key);
        folder.forget_promises_before(key);
    }

    pub(super) fn of(&self, id: &SessionId) -> Vec<PendingStart> {
        lock(&self.0).iter().filter(|start| start.session == *id).cloned().collect()
    }

    pub(super) fn latest_of(&self, id: &SessionId) -> Option<PendingStart> {
        self.of(id).pop()
    }

    /// Whether a task for this session came before the one with this key, in any process, and has yet to start.
    pub(super) fn has_earlier(&self, id: &SessionId, key: &str, config: &Config) -> bool {
        self.of(id).iter().any(|start| *start.key < *key && !start.is_done())
            || Store::new(config).folder(id).has_promise_before(key)
    }

    /// A detached task should outlive a server that is closing, even if the task is still waiting for git.
    pub(super) async fn finish_detached(&self) {
        let detached: Vec<_> = lock(&self.0).iter().filter(|start| start.is_detached).cloned().collect();
        let all_started = futures::future::join_all(detached.iter().map(PendingStart::done));
        if tokio::time::timeout(WAIT_FOR_DETACHED, all_started).await.is_err() {
            tracing::warn!("the server closes before its detached tasks have started");
        }
    }
}

pub fn stopped_before_start() -> Failure {
    Failure::new(Reason::Cancelled, "The task was stopped before it started.")
}
