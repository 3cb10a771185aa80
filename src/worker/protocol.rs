//! What a front end and a worker say to each other. A link carries one request, except that the
//! link of a worker that was started ahead later carries its task.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::config::{Config, Env};
use crate::domain::{Engine, Failure, Image, Permission, Question, Reply, Task, ToolLimits};
use crate::process::Link;
use crate::spending::SharedBudget;
use crate::store::{Prompt, SessionRecord, TurnRecord};

/// Raise this with any change to the messages. Each host may have its own copy of us.
pub const VERSION: u32 = 4;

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
    /// It is refused if the session has a turn with this number already. So it can be sent twice and run once.
    pub as_turn: Option<u32>,
}

/// What becomes of a follow-up while another turn of its session is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum IfBusy {
    Queue,
    Interrupt,
    Steer,
}

impl Submission {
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
