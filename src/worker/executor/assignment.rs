//! What the executor is given for one turn.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::reporter::Reporter;
use crate::config::Config;
use crate::domain::Timestamp;
use crate::policy::Masker;
use crate::spending::{Meter, Payer};
use crate::turn::Closing;
use crate::worker::protocol::Submission;
use crate::worker::session::Session;
use crate::worker::steering::Steering;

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
pub type RunScript = fn(RunContext<'_>) -> LocalBoxFuture<'_, Closing>;

#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub assignment: &'a Assignment,
    pub reporter: &'a Reporter,
    pub closing: &'a CancellationToken,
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
