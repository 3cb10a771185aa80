//! The thread that does a turn's work: it prepares the workspace, runs the backends and the check, and compares.
//!
//! It decides nothing about how a turn goes on or ends. It may be slow, as the keeper does not wait for it.

mod check;
mod exchange;
mod execution;
mod preparation;
mod prompt;
mod reporter;
mod runner;
mod supervisor;
mod worktree;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use check::rules_for_check;
use futures::channel::mpsc as bounded;
use futures::future::LocalBoxFuture;
pub use prompt::added_later;
pub use runner::can_stand_by;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

pub use self::reporter::Reporter;
use self::runner::Runner;
use super::protocol::{Plan, Submission};
use super::session::Session;
use super::steering::Steering;
use crate::config::Config;
use crate::domain::{Reply, Timestamp};
use crate::policy::Masker;
use crate::process::{self, tree};
use crate::sandbox::Protection;
use crate::spending::{Meter, Payer};
use crate::turn::{Closing, Input, Work};

/// A backend that is further ahead of the keeper than this waits, and so costs no memory.
const UNREAD_INPUTS: usize = 32;
/// More than a backend needs to leave, or to be killed.
const LEAVING_GRACE: Duration = Duration::from_secs(3);

/// The keeper's handle on the thread.
#[derive(Clone)]
pub struct Executor {
    orders: mpsc::UnboundedSender<Order>,
    has_backend: Arc<AtomicBool>,
}

/// The thread's own end.
pub struct Orders {
    orders: mpsc::UnboundedReceiver<Order>,
    has_backend: Arc<AtomicBool>,
}

enum Order {
    StandBy(Box<(Plan, Config)>, oneshot::Sender<()>),
    GetReady(Box<Config>),
    Turn(Box<Turn>),
    FreeBackend(oneshot::Sender<bool>),
    Leave(oneshot::Sender<()>),
}

/// All that is fixed once a turn has left the queue.
pub struct Assignment {
    pub submission: Arc<Submission>,
    pub config: Config,
    pub session: Arc<Session>,
    pub steering: Arc<Steering>,
    pub masker: Masker,
    pub number: u32,
    pub submitted: Timestamp,
    pub span: Span,
}

/// Carries out a workflow's script, in place of a backend. It sends the script's answer or a stop, and returns once it has
/// been told to close and its steps have ended.
pub type Conduct = fn(Performance<'_>) -> LocalBoxFuture<'_, Closing>;

#[derive(Clone, Copy)]
pub struct Performance<'a> {
    pub assignment: &'a Assignment,
    pub reporter: &'a Reporter,
    pub closing: &'a CancellationToken,
}

/// How the keeper steers one turn.
pub struct Controls {
    work: mpsc::UnboundedSender<Work>,
    replies: mpsc::UnboundedSender<Reply>,
    scans: CancellationToken,
    closing: CancellationToken,
}

struct Turn {
    assignment: Assignment,
    work: mpsc::UnboundedReceiver<Work>,
    reporter: Reporter,
    scans: CancellationToken,
    closing: CancellationToken,
}

impl Assignment {
    pub fn meter(&self) -> Meter {
        let Submission { task, session, shared_budgets, .. } = &*self.submission;
        let payer = Payer {
            backend: task.engine.backend.clone(),
            agent: session.agent_name().map(str::to_owned),
            folder: session.workspace.clone(),
        };
        Meter::new(&self.config, payer, task.budget, shared_budgets)
    }
}

impl Executor {
    pub fn new() -> (Self, Orders) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let has_backend = Arc::new(AtomicBool::new(false));
        (Self { orders: sender, has_backend: has_backend.clone() }, Orders { orders: receiver, has_backend })
    }

    pub fn has_backend(&self) -> bool {
        self.has_backend.load(Relaxed)
    }

    /// Has a backend started ahead of its task.
    pub async fn stand_by(&self, plan: Plan, config: Config) {
        let (done, is_done) = oneshot::channel();
        // Until the executor says otherwise, so that the worker does not leave meanwhile.
        self.has_backend.store(true, Relaxed);
        self.orders.send(Order::StandBy(Box::new((plan, config)), done)).ok();
        is_done.await.ok();
    }

    /// Has the sandbox tested, which takes a process.
    pub fn get_ready(&self, config: Config) {
        self.orders.send(Order::GetReady(Box::new(config))).ok();
    }

    /// Has the turn prepared. Further work comes through the controls.
    pub fn begin(&self, assignment: Assignment) -> (Controls, bounded::Receiver<Input>) {
        let (work_sender, work) = mpsc::unbounded_channel();
        let (reply_sender, replies) = mpsc::unbounded_channel();
        let (input_sender, inputs) = bounded::channel(UNREAD_INPUTS);
        let (scans, closing) = (CancellationToken::new(), CancellationToken::new());
        let reporter = Reporter::new(input_sender, replies, assignment.masker.clone());
        self.orders
            .send(Order::Turn(Box::new(Turn {
                assignment,
                work,
                reporter,
                scans: scans.clone(),
                closing: closing.clone(),
            })))
            .ok();
        (Controls { work: work_sender, replies: reply_sender, scans, closing }, inputs)
    }

    /// Has the backend readied for another session. Returns whether that could be done.
    pub async fn free_backend(&self) -> bool {
        let (result, is_freed) = oneshot::channel();
        self.orders.send(Order::FreeBackend(result)).ok();
        is_freed.await.unwrap_or(false)
    }

    /// Ends the backend and all that it started.
    pub async fn leave(&self) {
        let (done, is_done) = oneshot::channel();
        self.orders.send(Order::Leave(done)).ok();
        if tokio::time::timeout(LEAVING_GRACE, is_done).await.is_err() {
            tracing::warn!("the worker leaves without waiting for its work to end");
            tree::stop_own_with_helpers().await;
        }
    }
}

impl Controls {
    pub fn start(&self, work: Work) {
        if matches!(work, Work::Close { .. }) {
            self.closing.cancel();
        }
        self.work.send(work).ok();
    }

    pub fn tell(&self, reply: Reply) {
        self.replies.send(reply).ok();
    }

    pub fn stop_scanning(&self) {
        self.scans.cancel();
    }
}

impl Orders {
    pub async fn serve(mut self, conduct: Conduct) {
        let mut runner = Runner::default();
        while let Some(order) = self.orders.recv().await {
            match order {
                Order::StandBy(order, done) => {
                    let (plan, mut config) = *order;
                    config.env = process::with_users_path(config.env, &config.home).await;
                    runner.stand_by(&plan, &config).await;
                    self.has_backend.store(runner.has_backend(), Relaxed);
                    done.send(()).ok();
                }
                Order::GetReady(config) => drop(Protection::of(&config)),
                Order::Turn(mut turn) => {
                    let span = turn.assignment.span.clone();
                    let closing = turn.run(&mut runner, conduct).instrument(span).await;
                    self.has_backend.store(runner.has_backend(), Relaxed);
                    turn.reporter.send(Input::Closed(closing));
                }
                Order::FreeBackend(result) => drop(result.send(runner.free().await)),
                Order::Leave(done) => {
                    runner.shut_down().await;
                    runner.remove_sandbox();
                    done.send(()).ok();
                }
            }
        }
    }
}

impl Turn {
    async fn run(&mut self, runner: &mut Runner, conduct: Conduct) -> Closing {
        let Self { assignment, work, reporter, scans, closing } = self;
        if assignment.submission.task.run.is_some() {
            reporter.send(Input::Prepared(Ok(vec![None])));
            return conduct(Performance { assignment, reporter, closing }).await;
        }
        let config = &mut assignment.config;
        if let Some(env) =
            scans.run_until_cancelled(process::with_users_path(config.env.clone(), &config.home)).await
        {
            config.env = env;
        }
        match preparation::prepare(assignment, runner, reporter, scans).await {
            Ok((prepared, tracking)) => {
                reporter.send(Input::Prepared(Ok(prepared.spent_quotas.clone())));
                execution::run(assignment, &prepared, tracking, runner, reporter, work).await
            }
            Err(failure) => {
                runner.shut_down().await;
                reporter.send(Input::Prepared(Err(reporter.masked(failure))));
                Closing::default()
            }
        }
    }
}
