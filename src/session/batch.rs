//! Starting many tasks. They are started in the background, so that the call can keep to its wait.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;

use super::references::GitAnswers;
use super::request::Circumstances;
use super::{Reach, Rejection, Sessions, Subject, TaskRequest, lock};
use crate::blocking::blocking;
use crate::domain::{Failure, Reason, SessionId, TurnId, random_name};
use crate::process;
use crate::store::{Promise, Store};
use crate::worker::protocol::Batch;

const ASKING_GIT_AT_ONCE: usize = 32;
const PATIENCE_AT_CLOSE: Duration = Duration::from_secs(60);

/// The tasks that have not reached their workers, and those that were rejected after the caller was told of them. A
/// rejection stays until the session's next task, or an earlier turn's result would pass for this one's.
pub type Starts = HashMap<SessionId, Start>;

/// One task on its way to its worker.
#[derive(Clone)]
pub struct Start {
    session: SessionId,
    label: Option<String>,
    is_detached: bool,
    /// For a follow-up.
    promise: Option<Arc<Promise>>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone)]
enum Progress {
    Waiting,
    Submitting { is_withdrawn: bool },
    Done(Result<TurnId, Rejection>),
}

struct Unstarted {
    request: TaskRequest,
    circumstances: Circumstances,
    start: Start,
}

impl Start {
    /// As it stands now.
    pub fn subject(&self) -> Subject {
        let (session, label) = (self.session.clone(), self.label.clone());
        match self.progress.borrow().clone() {
            Progress::Waiting | Progress::Submitting { .. } => Subject::Starting { session, label },
            Progress::Done(Ok(turn)) => Subject::Turn(turn),
            Progress::Done(Err(rejection)) => Subject::Rejected(Rejection { label, ..rejection }),
        }
    }

    pub async fn done(&self) {
        self.progress.subscribe().wait_for(|progress| matches!(progress, Progress::Done(_))).await.ok();
    }

    pub fn withdraw(&self) {
        self.progress.send_modify(|progress| match progress {
            Progress::Waiting => {
                let stopped = Failure::new(Reason::Cancelled, "The task was stopped before it started.");
                *progress = Progress::Done(Err(stopped.into()));
            }
            Progress::Submitting { is_withdrawn } => *is_withdrawn = true,
            Progress::Done(_) => {}
        });
    }

    /// False if it has been withdrawn.
    fn begin_submitting(&self) -> bool {
        self.progress.send_if_modified(|progress| {
            let is_waiting = matches!(progress, Progress::Waiting);
            if is_waiting {
                *progress = Progress::Submitting { is_withdrawn: false };
            }
            is_waiting
        })
    }

    fn is(&self, other: &Self) -> bool {
        self.progress.same_channel(&other.progress)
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
            let (session, label) = (request.session_to_be(&circumstances), request.short_label());
            let folder = Store::new(&config).folder(&session);
            // A session that cannot be read gets its error when the task is submitted.
            let promise = folder.record().ok().flatten().map(|record| folder.promise(record.turns + 1));
            let start = Start {
                session,
                label,
                is_detached: request.detach == Some(true),
                promise: promise
                    .transpose()
                    .map_err(|error| Store::new(&config).unwritable(&error))?
                    .map(Arc::new),
                progress: watch::Sender::new(Progress::Waiting),
            };
            Ok(Unstarted { request, circumstances, start })
        };
        process::allow_many_files();
        let tasks =
            blocking(move || requests.into_iter().map(prepare).collect::<Result<Vec<_>, Failure>>()).await?;
        let starts: Vec<_> = tasks.iter().map(|task| task.start.clone()).collect();
        lock(&self.0.starts).extend(starts.iter().map(|start| (start.session.clone(), start.clone())));
        tokio::spawn(self.clone().start_in_order(tasks, batch));
        Ok(starts)
    }

    /// The caller has been told how this start went, so the session's id means the session again.
    pub fn forget_start(&self, start: &Start) {
        lock(&self.0.starts).retain(|_, known| !known.is(start));
        start.promise.iter().for_each(|promise| promise.settle());
    }

    /// For a server that is closing. A detached task should outlive it, even one that is still waiting for git.
    pub(super) async fn finish_detached_starts(&self) {
        let starts: Vec<_> =
            lock(&self.0.starts).values().filter(|start| start.is_detached).cloned().collect();
        let all_started = futures::future::join_all(starts.iter().map(Start::done));
        if tokio::time::timeout(PATIENCE_AT_CLOSE, all_started).await.is_err() {
            tracing::warn!("the server closes before its detached tasks have started");
        }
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
        for Unstarted { request, circumstances, start } in tasks {
            if !start.begin_submitting() {
                continue;
            }
            let started = self.submit(request, circumstances, batch.clone()).await;
            if let Ok(turn) = &started {
                if matches!(*start.progress.borrow(), Progress::Submitting { is_withdrawn: true }) {
                    self.cancel(&[Subject::Turn(turn.clone())], Reach::Exactly).await;
                }
                self.forget_start(&start);
            }
            start.progress.send_replace(Progress::Done(started));
        }
    }
}
