//! Starting many tasks. They are started in the background, so that the call can keep to its wait.

use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::OptionFuture;

use super::context::TaskContext;
use super::fields::TaskRequest;
use super::git_answers::GitAnswers;
use super::pending::{POLL_INTERVAL, PendingStart};
use super::report::Subject;
use super::request::resolve;
use super::sessions::Sessions;
use super::start::{BatchRoute, submit};
use super::stop::{CancelScope, cancel};
use super::target::session_id_for;
use super::workers::spawn_worker;
use crate::blocking::blocking;
use crate::dispatcher::{Dispatcher, News};
use crate::domain::{Budget, Failure, Spender, random_name};
use crate::process::{self, Receiver, tree};
use crate::spending::SharedBudget;
use crate::store::Store;
use crate::worker::protocol::Batch;

pub const MAX_BATCH: usize = 256;
const ASKING_GIT_AT_ONCE: usize = 32;
/// This sorts after the key of every request.
const LAST_KEY: &str = "~";

/// What the tasks of a batch may use between them.
#[derive(Default)]
pub struct BatchLimits {
    pub max_parallel: Option<usize>,
    pub budget: Budget,
}

struct UnstartedTask {
    request: TaskRequest,
    context: TaskContext,
    start: PendingStart,
}

/// Returns at once, with a handle for each request, in their order.
pub async fn start_batch(
    sessions: &Sessions,
    requests: Vec<TaskRequest>,
    project: &Path,
    limits: BatchLimits,
) -> Result<Vec<PendingStart>, Failure> {
    let config = sessions.config()?;
    let git = Arc::new(GitAnswers::default());
    let batch = limits.max_parallel.map(|max_parallel| Batch { name: random_name(10), max_parallel });
    let shared_budget = SharedBudget::new(limits.budget, Spender::Batch);
    let prepare = {
        let sessions = sessions.clone();
        let project = project.to_owned();
        move |request| {
            let context = TaskContext {
                git: git.clone(),
                shared_budgets: Vec::from_iter(shared_budget.clone()),
                ..TaskContext::new(&sessions, &config, &project)
            };
            announce(request, context)
        }
    };
    process::allow_many_files();
    let tasks = blocking(move || requests.into_iter().map(prepare).collect::<Result<Vec<_>, _>>()).await?;
    let starts: Vec<_> = tasks.iter().map(|task| task.start.clone()).collect();
    sessions.starts().add(&starts);
    tokio::spawn(start_all(sessions.clone(), tasks, batch));
    Ok(starts)
}

/// Whether starting this may take as long as git does, for its own sake or behind an earlier task.
pub fn may_start_slowly(sessions: &Sessions, request: &TaskRequest) -> bool {
    let Ok(config) = sessions.config() else { return false };
    request.asks_git(&config)
        || request.session_id.as_ref().is_some_and(|id| sessions.starts().has_earlier(id, LAST_KEY, &config))
}

/// Gives the task its session's id. If that session exists, other processes are told that a turn is coming.
fn announce(request: TaskRequest, context: TaskContext) -> Result<UnstartedTask, Failure> {
    let session = session_id_for(&request, &context);
    let store = Store::new(&context.config);
    let folder = store.folder(&session);
    let promise = match folder.record() {
        Ok(Some(_)) => Some(folder.promise(&context.key).map_err(|error| store.unwritable(&error))?),
        // A session that cannot be read gets its error when the task is submitted.
        Ok(None) | Err(_) => None,
    };
    let start = PendingStart::new(&request, session, context.key.clone(), promise);
    Ok(UnstartedTask { request, context, start })
}

/// Returns once all have started or, if they have a dispatcher, once that has gone.
async fn start_all(sessions: Sessions, tasks: Vec<UnstartedTask>, limit: Option<Batch>) {
    let Some(first) = tasks.first() else { return };
    let shared_limit = first.context.config.settings.max_parallel.get();
    let places = limit.as_ref().map_or(shared_limit, |limit| limit.max_parallel.min(shared_limit));
    let started = if tasks.len() > places { start_dispatcher(&sessions).await } else { None };
    let (dispatcher, news) = started.unzip();
    let ids: Vec<_> = tasks.iter().map(|task| task.start.session.clone()).collect();
    let starting = async {
        let route = BatchRoute { limit, dispatcher };
        ask_git_ahead(&tasks).await;
        // One at a time, so that they take their places in the queue in order.
        for task in tasks {
            start_one(&sessions, task, &route).await;
        }
        OptionFuture::from(route.dispatcher.map(Dispatcher::finish_submitting)).await
    };
    let listening = OptionFuture::from(news.map(|news| listen_to_dispatcher(&sessions, news)));
    // The link to the dispatcher stays open while we listen, because attached turns stop when it closes.
    let (_link, _) = tokio::join!(starting, listening);
    sessions.caller().stop_expecting_news(&ids);
}

/// Without a dispatcher, each turn waits in a worker of its own.
async fn start_dispatcher(sessions: &Sessions) -> Option<(Dispatcher, Receiver)> {
    Dispatcher::on(spawn_worker(sessions, &[tree::BATCH_FLAG]).ok()?).await
}

/// Returns when the dispatcher has gone, or this front end closes.
async fn listen_to_dispatcher(sessions: &Sessions, mut receiver: Receiver) {
    let closed = sessions.pool().closed.clone();
    while let Some(Some(news)) = closed.run_until_cancelled(receiver.next()).await {
        match news {
            News::Left(turn) => sessions.caller().note_left_line(&turn),
            News::Ended(turn, unsaved) => {
                sessions.keep_unsaved(&turn, unsaved);
                sessions.caller().note_ended(&turn);
            }
        }
    }
}

/// git is asked before any task runs, so that no task's edits count as the user's work for a later one. Resolving a request
/// leaves the answers in the batch's [`GitAnswers`].
async fn ask_git_ahead(tasks: &[UnstartedTask]) {
    let asking = tasks.iter().filter(|task| task.request.asks_git(&task.context.config));
    let asking: Vec<_> = asking.map(|task| (task.request.clone(), task.context.clone())).collect();
    futures::stream::iter(asking)
        .for_each_concurrent(ASKING_GIT_AT_ONCE, |(request, context)| {
            blocking(move || drop(resolve(&request, &context)))
        })
        .await;
}

async fn start_one(sessions: &Sessions, task: UnstartedTask, route: &BatchRoute) {
    let UnstartedTask { request, context, start } = task;
    while !start.is_done() && sessions.starts().has_earlier(&start.session, &start.key, &context.config) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    start.withdraw_if_stopped_elsewhere();
    if !start.begin_submitting() {
        return;
    }
    let result = submit(sessions, move |context| resolve(&request, context), context, route).await;
    if let Ok(turn) = &result {
        start.withdraw_if_stopped_elsewhere();
        if start.was_withdrawn_while_submitting() {
            cancel(sessions, &[Subject::Turn(turn.clone())], CancelScope::OnlyThisTurn).await;
        }
        sessions.starts().forget(&start);
    }
    start.finish(result);
}
