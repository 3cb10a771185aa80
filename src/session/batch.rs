//! Starting many tasks. They are started in the background, so that the call can keep to its wait.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::references::GitAnswers;
use super::request::Circumstances;
use super::{Reach, Rejection, Sessions, Subject, TaskRequest, lock};
use crate::blocking::blocking;
use crate::domain::{Failure, Reason, SessionId, TurnId, random_name};
use crate::process;
use crate::worker::protocol::Batch;

const ASKING_GIT_AT_ONCE: usize = 32;

/// The tasks that have not reached their workers, and the rejections that the caller has yet to see.
pub type Starts = HashMap<SessionId, Start>;

/// One task of a batch, on its way to its worker.
#[derive(Clone)]
pub struct Start {
    session: SessionId,
    label: Option<String>,
    outcome: watch::Receiver<Option<Result<TurnId, Rejection>>>,
    withdrawn: CancellationToken,
}

struct Unstarted {
    request: TaskRequest,
    circumstances: Circumstances,
    start: Start,
    outcome: watch::Sender<Option<Result<TurnId, Rejection>>>,
}

impl Start {
    /// As it stands now.
    pub fn subject(&self) -> Subject {
        let (session, label) = (self.session.clone(), self.label.clone());
        match self.outcome.borrow().clone() {
            None => Subject::Starting { session, label },
            Some(Ok(turn)) => Subject::Turn(turn),
            Some(Err(rejection)) => Subject::Rejected(Rejection { label, ..rejection }),
        }
    }

    pub async fn done(&self) {
        self.outcome.clone().wait_for(Option::is_some).await.ok();
    }

    pub fn withdraw(&self) {
        self.withdrawn.cancel();
    }

    fn is(&self, other: &Self) -> bool {
        self.outcome.same_channel(&other.outcome)
    }
}

impl Sessions {
    pub async fn start_batch(
        &self,
        requests: Vec<TaskRequest>,
        project: &Path,
        max_parallel: Option<usize>,
    ) -> Result<Vec<Start>, Failure> {
        let (config, git) = (self.config()?, Arc::new(GitAnswers::default()));
        let batch = max_parallel.map(|max_parallel| Batch { name: random_name(10), max_parallel });
        let (this, project) = (self.clone(), project.to_owned());
        let prepare = move |request: TaskRequest| {
            let circumstances =
                Circumstances { git: git.clone(), ..Circumstances::new(&this, &config, &project) };
            let (sender, outcome) = watch::channel(None);
            let (session, label) = (request.session_to_be(&circumstances), request.short_label());
            let start = Start { session, label, outcome, withdrawn: CancellationToken::new() };
            Unstarted { request, circumstances, start, outcome: sender }
        };
        let tasks: Vec<_> = blocking(move || requests.into_iter().map(prepare).collect()).await;
        let starts: Vec<_> = tasks.iter().map(|task| task.start.clone()).collect();
        lock(&self.0.starts).extend(starts.iter().map(|start| (start.session.clone(), start.clone())));
        process::allow_many_files();
        tokio::spawn(self.clone().start_in_order(tasks, batch));
        Ok(starts)
    }

    /// The caller has been told how this start went, so the session's id means the session again.
    pub fn forget_start(&self, start: &Start) {
        lock(&self.0.starts).retain(|_, known| !known.is(start));
    }

    async fn start_in_order(self, tasks: Vec<Unstarted>, batch: Option<Batch>) {
        // git is asked before any task runs, so that no task's edits count as the user's work for a later one.
        let asking = tasks.iter().filter(|task| task.request.asks_git(&task.circumstances.config));
        let asking: Vec<_> = asking.map(|task| (task.request.clone(), task.circumstances.clone())).collect();
        futures::stream::iter(asking)
            .for_each_concurrent(ASKING_GIT_AT_ONCE, |(request, circumstances)| {
                blocking(move || drop(request.resolve(&circumstances)))
            })
            .await;
        // One at a time, so that they take their places in the queue in order.
        for Unstarted { request, circumstances, start, outcome } in tasks {
            let started = match start.withdrawn.is_cancelled() {
                true => {
                    Err(Failure::new(Reason::Cancelled, "The task was stopped before it started.").into())
                }
                false => self.submit(request, circumstances, batch.clone()).await,
            };
            if let Ok(turn) = &started {
                if start.withdrawn.is_cancelled() {
                    self.cancel(&[Subject::Turn(turn.clone())], Reach::Exactly).await;
                }
                self.forget_start(&start);
            }
            outcome.send_replace(Some(started));
        }
    }
}
