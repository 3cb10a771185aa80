//! The executor's thread: it takes the keeper's orders one at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::assignment::{Assignment, RunContext, RunScript};
use super::reporter::Reporter;
use super::runner::Runner;
use super::{execution, preparation};
use crate::config::Config;
use crate::process;
use crate::sandbox::Protection;
use crate::turn::{Closing, Input, Work};
use crate::worker::protocol::Plan;

/// The thread's own end.
pub struct Orders {
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub has_backend: Arc<AtomicBool>,
}

pub enum Order {
    StandBy(Box<(Plan, Config)>, oneshot::Sender<()>),
    GetReady(Box<Config>),
    Turn(Box<TurnOrder>),
    FreeBackend(oneshot::Sender<bool>),
    HasOnlyBackend(oneshot::Sender<bool>),
    Leave(oneshot::Sender<()>),
}

pub struct TurnOrder {
    pub assignment: Assignment,
    pub work: mpsc::UnboundedReceiver<Work>,
    pub reporter: Reporter,
    pub scans: CancellationToken,
    pub closing: CancellationToken,
}

impl Orders {
    pub async fn serve(mut self, run_script: RunScript) {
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
                    let closing = turn.run(&mut runner, run_script).instrument(span).await;
                    self.has_backend.store(runner.has_backend(), Relaxed);
                    turn.reporter.send(Input::Closed(closing));
                }
                Order::FreeBackend(result) => drop(result.send(runner.free_for_next_session().await)),
                Order::HasOnlyBackend(result) => drop(result.send(runner.has_only_backend())),
                Order::Leave(done) => {
                    runner.shut_down().await;
                    runner.remove_sandbox();
                    done.send(()).ok();
                }
            }
        }
    }
}

impl TurnOrder {
    async fn run(&mut self, runner: &mut Runner, run_script: RunScript) -> Closing {
        let Self { assignment, work, reporter, scans, closing } = self;
        if assignment.submission.task.run.is_some() {
            reporter.send(Input::Prepared(Ok(vec![None])));
            return run_script(RunContext { assignment, reporter, closing }).await;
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
