//! Starting many tasks. They are started in the background, so that the call can keep to its wait.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use tokio::sync::watch;

use super::references::GitAnswers;
use super::request::Circumstances;
use super::start::BatchRoute;
use super::{Reach, Rejection, Sessions, Subject, TaskRequest, lock};
use crate::blocking::blocking;
use crate::config::Config;
use crate::dispatcher::{Dispatcher, News};
use crate::domain::{Budget, Failure, Reason, SessionId, Spender, TurnId, random_name};
use crate::process::{self, Receiver, tree};
use crate::spending::SharedBudget;
use crate::store::{Folder, Promise, Store};
use crate::worker::protocol::Batch;

pub const MAX_BATCH: usize = 256;
const ASKING_GIT_AT_ONCE: usize = 32;
/// Another process tells us nothing when its task starts.
pub(super) const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// It sorts after every key.
const LAST_KEY: &str = "~";
const PATIENCE_AT_CLOSE: Duration = Duration::from_secs(60);

/// In order, the tasks that have not reached their workers, and those that were rejected after the caller was told of them. A
/// rejection stays until the session's next task, or an earlier turn's result would pass for this one's.
pub type Starts = Vec<Start>;

/// What the tasks of a batch may use between them.
#[derive(Default)]
pub struct BatchLimits {
    pub max_parallel: Option<usize>,
    pub budget: Budget,
}

/// One task on its way to its worker.
#[derive(Clone)]
pub struct Start {
    session: SessionId,
    /// See [`Circumstances::key`].
    key: String,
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
                self.promise.iter().for_each(|promise| promise.end(&stopped()));
                *progress = Progress::Done(Err(stopped().into()));
            }
            Progress::Submitting { is_withdrawn } => *is_withdrawn = true,
            Progress::Done(_) => {}
        });
    }

    pub fn is_done(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::Done(_))
    }

    /// Another process may have stopped the session.
    fn follow_promise(&self) {
        if self.promise.as_ref().is_some_and(|promise| promise.is_withdrawn()) {
            self.withdraw();
        }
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
        BatchLimits { max_parallel, budget }: BatchLimits,
    ) -> Result<Vec<Start>, Failure> {
        let (config, git) = (self.config()?, Arc::new(GitAnswers::default()));
        let batch = max_parallel.map(|max_parallel| Batch { name: random_name(10), max_parallel });
        let shared_budget = SharedBudget::new(budget, Spender::Batch);
        let (this, project) = (self.clone(), project.to_owned());
        let prepare = move |request: TaskRequest| {
            let circumstances = Circumstances {
                git: git.clone(),
                shared_budgets: Vec::from_iter(shared_budget.clone()),
                ..Circumstances::new(&this, &config, &project)
            };
            let (session, label) = (request.session_to_be(&circumstances), request.short_label());
            let folder = Store::new(&config).folder(&session);
            // A session that cannot be read gets its error when the task is submitted.
            let promise = folder.record().ok().flatten().map(|_| folder.promise(&circumstances.key));
            let start = Start {
                session,
                key: circumstances.key.clone(),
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
        lock(&self.0.starts).extend_from_slice(&starts);
        tokio::spawn(self.clone().start_all(tasks, batch));
        Ok(starts)
    }

    /// The caller has been told how this start went, so the session's id means the session again.
    pub fn forget_start(&self, start: &Start) {
        lock(&self.0.starts).retain(|known| !known.is(start));
        start.promise.iter().for_each(|promise| promise.forget());
    }

    pub(super) fn starts_of(&self, id: &SessionId) -> Vec<Start> {
        lock(&self.0.starts).iter().filter(|start| start.session == *id).cloned().collect()
    }

    /// Whether a prompt for this session came before the one with this key, in any process, and has yet to start.
    pub(super) fn has_earlier_start(&self, id: &SessionId, key: &str, config: &Config) -> bool {
        self.starts_of(id).iter().any(|start| *start.key < *key && !start.is_done())
            || Store::new(config).folder(id).has_promise_before(key)
    }

    /// For when the prompt with this key has become a turn.
    pub(super) fn forget_earlier_starts(&self, folder: &Folder, key: &str) {
        lock(&self.0.starts).retain(|start| start.session != folder.id || *start.key >= *key);
        folder.forget_promises_before(key);
    }

    /// Whether starting this may take as long as git does.
    pub fn may_start_slowly(&self, request: &TaskRequest) -> bool {
        let is_behind = |config: &Config| {
            request.session_id.as_ref().is_some_and(|id| self.has_earlier_start(id, LAST_KEY, config))
        };
        self.config().is_ok_and(|config| request.asks_git(&config) || is_behind(&config))
    }

    /// For a server that is closing. A detached task should outlive it, even one that is still waiting for git.
    pub(super) async fn finish_detached_starts(&self) {
        let starts: Vec<_> = lock(&self.0.starts).iter().filter(|start| start.is_detached).cloned().collect();
        let all_started = futures::future::join_all(starts.iter().map(Start::done));
        if tokio::time::timeout(PATIENCE_AT_CLOSE, all_started).await.is_err() {
            tracing::warn!("the server closes before its detached tasks have started");
        }
    }

    /// Returns once all have started or, if they have a dispatcher, once that has gone.
    async fn start_all(self, tasks: Vec<Unstarted>, limit: Option<Batch>) {
        let Some(first) = tasks.first() else { return };
        let shared_limit = first.circumstances.config.settings.max_parallel.get();
        let places = limit.as_ref().map_or(shared_limit, |limit| limit.max_parallel.min(shared_limit));
        let started = if tasks.len() > places { self.start_dispatcher().await } else { None };
        let (dispatcher, news) = started.unzip();
        let sessions: Vec<_> = tasks.iter().map(|task| task.start.session.clone()).collect();
        let starting = async {
            let route = BatchRoute { limit, dispatcher };
            self.start_in_order(tasks, &route).await;
            OptionFuture::from(route.dispatcher.map(Dispatcher::finish_submitting)).await
        };
        let (_lifeline, _) =
            tokio::join!(starting, OptionFuture::from(news.map(|news| self.hear_news(news))));
        lock(&self.0.caller).stop_expecting_news(&sessions);
    }

    /// Without one, each turn waits in a worker of its own.
    async fn start_dispatcher(&self) -> Option<(Dispatcher, Receiver)> {
        Dispatcher::on(self.spawn_worker(&[tree::BATCH_FLAG]).ok()?).await
    }

    /// Returns when the dispatcher has gone, or this front end closes.
    async fn hear_news(&self, mut receiver: Receiver) {
        let closed = lock(&self.0.pool).closed.clone();
        while let Some(Some(news)) = closed.run_until_cancelled(receiver.next()).await {
            match news {
                News::Left(turn) => lock(&self.0.caller).note_left_line(&turn),
                News::Ended(turn, unsaved) => {
                    lock(&self.0.unsaved).extend(unsaved.map(|unsaved| (turn.clone(), *unsaved)));
                    lock(&self.0.caller).note_ended(&turn);
                }
            }
        }
    }

    async fn start_in_order(&self, tasks: Vec<Unstarted>, route: &BatchRoute) {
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
            while !start.is_done()
                && self.has_earlier_start(&start.session, &start.key, &circumstances.config)
            {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            start.follow_promise();
            if !start.begin_submitting() {
                continue;
            }
            let started =
                self.submit(move |circumstances| request.resolve(circumstances), circumstances, route).await;
            match &started {
                Ok(turn) => {
                    start.follow_promise();
                    if matches!(*start.progress.borrow(), Progress::Submitting { is_withdrawn: true }) {
                        self.cancel(&[Subject::Turn(turn.clone())], Reach::Exactly).await;
                    }
                    self.forget_start(&start);
                }
                Err(rejection) => start.promise.iter().for_each(|promise| promise.end(&rejection.failure)),
            }
            start.progress.send_replace(Progress::Done(started));
        }
    }
}

pub(super) fn stopped() -> Failure {
    Failure::new(Reason::Cancelled, "The task was stopped before it started.")
}
