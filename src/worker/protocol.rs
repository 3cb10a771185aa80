//! What a front end and a worker say to each other. A link carries one request, except that a
//! standby's link later carries its task.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Env;
use crate::domain::{Engine, Failure, Permission, Task, ToolLimits};
use crate::store::{Question, SessionRecord, TurnRecord};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Start a backend ahead of any task.
    StandBy(Box<Plan>),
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
    /// Another worker has the session, or this one is leaving: try again.
    Busy,
    Refused(Failure),
    Step(String),
    Asked(Question),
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
    pub prompt: String,
    pub notes: Vec<String>,
    pub interrupt: bool,
    pub batch: Option<Batch>,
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    Allow,
    /// With words for the agent: its answer, or why not.
    Say(String),
    /// Nobody could be asked. The words go into the result's notes.
    Unaskable(String),
}
