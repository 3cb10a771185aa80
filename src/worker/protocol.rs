//! What a front end and a worker say to each other. A link carries one request, with two exceptions. The link of a
//! worker that was started ahead later carries its task. The link of a turn that has ended may carry another session's.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::config::{Config, Env};
use crate::domain::{
    Engine, Failure, Image, Isolation, Permission, Question, Reason, Remedy, Reply, SessionId, Task,
    Timestamp, ToolLimits,
};
use crate::process::{Link, Listener};
use crate::spending::SharedBudget;
use crate::store::{Prompt, SessionRecord, TurnRecord};

/// Raise this with any change to the messages. Each host may have its own copy of us.
pub const VERSION: u32 = 5;

/// How a request travels. Every version must be able to read `protocol`, and an [`Update::Refused`].
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    #[serde(default)]
    protocol: u32,
    request: Option<T>,
}

impl Request {
    pub async fn send(&self, link: &mut Link) -> io::Result<()> {
        link.sender.send(&Envelope { protocol: VERSION, request: Some(self) }).await
    }

    /// Sends the request and returns the reply. `None` when the other end has gone.
    pub async fn exchange(&self, link: &mut Link) -> Option<Update> {
        // One that has refused the request may have closed the link before all of it was sent.
        self.send(link).await.ok();
        link.receiver.next().await
    }

    /// `None` when the link has closed, or the request is another version's and has been refused.
    pub async fn receive(link: &mut Link) -> Option<Self> {
        let envelope: Envelope<Box<RawValue>> = link.receiver.next().await?;
        if envelope.protocol == VERSION {
            return serde_json::from_str(envelope.request?.get()).ok();
        }
        // The remedy is part of the cause, as that is all that an older version reads.
        let refusal = Failure::failed(
            "Understudy has been replaced by another version since this one started. Restart the host.",
        );
        link.sender.send(&Update::Refused(refusal)).await.ok();
        None
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Start a backend ahead of any task.
    StandBy(Box<Plan>),
    /// Do ahead of a task what every task needs.
    GetReady(Box<Env>),
    /// Take a turn. Whoever sends this owns it: unless it is detached, it ends when the link closes.
    Submit(Box<Submission>),
    Watch {
        turn: u32,
    },
    Answer {
        question: String,
        reply: Reply,
    },
    Cancel {
        turns: RangeInclusive<u32>,
    },
    /// Cancel every turn and leave. The link closes when all is gone.
    Quit,
    /// For a batch's dispatcher: give this session a worker now, in which its turn goes on waiting.
    GiveWorker(SessionId),
    /// For a batch's dispatcher: drop this session's turn, which has been cancelled.
    Withdraw(SessionId),
    /// From a dispatcher that has no more turns. The reply is `Done` if nothing is left but the idle backend.
    Dismiss,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Update {
    /// The turn is on disk. Until this is seen, the request may be sent again.
    Accepted {
        turn: u32,
    },
    /// The prompt has been added to this turn, which was running.
    Steered {
        turn: u32,
    },
    /// Another worker has the session, or this one is leaving: try again.
    Busy,
    /// The worker cannot take another session, and stays with the one that it has.
    Declined,
    Refused(Failure),
    Step(String),
    Asked(Question),
    /// The question has been answered, or has lapsed.
    Settled,
    /// The outcome is in the store, or here if it could not be stored.
    Ended(Option<Box<Unsaved>>),
    Done,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unsaved {
    pub turn: TurnRecord,
    pub answer: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submission {
    pub env: Env,
    /// What to create if the session does not exist yet.
    pub session: SessionRecord,
    pub task: Task,
    /// What the session's later turns inherit.
    pub defaults: Task,
    pub prompt: Prompt,
    pub notes: Vec<String>,
    pub images: Vec<Image>,
    pub if_busy: IfBusy,
    pub batch: Option<Batch>,
    pub shared_budgets: Vec<SharedBudget>,
    /// For a workflow's step, when the workflow was asked for.
    pub run_submitted: Option<Timestamp>,
    /// It is refused if the session has a turn with this number already. So it can be sent twice and run once.
    pub as_turn: Option<u32>,
    /// Set when a batch's dispatcher has stored the turn already.
    pub dispatched: Option<Dispatched>,
}

/// The dispatcher holds the turn's place in the queue, so its worker takes none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Dispatched {
    MayRun {
        has_waited: bool,
    },
    /// It may run once the dispatcher has released the lock on this file.
    MustWait {
        barrier: PathBuf,
    },
}

/// A worker whose turn has ended is offered a new session that has the same key.
#[derive(Debug, Clone, PartialEq)]
pub struct ReuseKey {
    plan: Plan,
    role: Option<String>,
    schema: Option<serde_json::Value>,
}

/// What becomes of a follow-up while another turn of its session is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum IfBusy {
    Queue,
    Interrupt,
    Steer,
}

impl Submission {
    /// How its backend starts. `None` when no other session could share that: a worktree is a new folder each time,
    /// and a workflow's run has no backend.
    pub fn shareable_plan(&self) -> Option<Plan> {
        let is_in_workspace = self.session.isolation == Isolation::None && self.session.visit.is_none();
        (is_in_workspace && self.task.run.is_none())
            .then(|| Plan::new(&self.env, &self.session, &self.task.engine, self.task.permission))
    }

    pub fn reuse_key(&self) -> Option<ReuseKey> {
        Some(ReuseKey {
            plan: self.shareable_plan()?,
            role: self.session.agent.as_ref().map(|agent| agent.role.clone()),
            schema: self.task.output_schema.clone(),
        })
    }

    pub fn starts_session(&self) -> bool {
        self.session.turns == 0
    }

    /// The configuration as it is now, for the session's project.
    pub fn load_config(&self) -> Result<Config, Failure> {
        Ok(Config::load(&self.env)?.in_project(&self.session.workspace))
    }
}

/// Turns that share a limit of their own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    pub name: String,
    pub max_parallel: usize,
}

/// All that decides how a backend is started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub env: Env,
    pub engine: Engine,
    pub level: Permission,
    pub cwd: PathBuf,
    pub origin: PathBuf,
    pub tools: ToolLimits,
    pub mcp_servers: Vec<String>,
}

impl Plan {
    pub fn new(env: &Env, session: &SessionRecord, engine: &Engine, level: Permission) -> Self {
        let agent = session.agent.as_ref();
        Self {
            env: env.clone(),
            engine: engine.clone(),
            level,
            cwd: session.cwd().to_owned(),
            origin: session.workspace.clone(),
            tools: agent.map(|agent| agent.tools.clone()).unwrap_or_default(),
            mcp_servers: agent.map(|agent| agent.mcp_servers.clone()).unwrap_or_default(),
        }
    }
}

/// Safe to cancel.
pub async fn next_link(listener: &mut Listener) -> Link {
    loop {
        match listener.accept().await {
            Ok(link) => return link,
            // Out of descriptors, most likely, and some will be closed soon.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

pub fn stopped_on_request() -> Failure {
    Failure::new(Reason::Cancelled, "The turn was stopped on request.")
}

pub fn starter_went_away() -> Failure {
    Failure::new(Reason::Interrupted, "The host or terminal that started this turn went away.")
        .and(Remedy::Detach)
}

pub fn told_to_stop() -> Failure {
    Failure::new(Reason::Interrupted, "The session's worker was told to stop.")
}

pub fn cannot_start_worker(error: &io::Error) -> Failure {
    Failure::failed(format!("Cannot start a worker process: {error}."))
        .and("Stop some sessions and try again.")
}

/// A worker cannot tell whether the dispatcher was killed, or let go because its own front end had left.
pub fn dispatcher_went_away() -> Failure {
    let cause =
        "The host or terminal that started this turn went away, or its batch's own process was stopped.";
    Failure::new(Reason::Interrupted, cause).and(Remedy::Detach)
}
