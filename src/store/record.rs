//! The stored format. Whatever a released version wrote must stay readable: add optional fields,
//! or raise [`VERSION`] and migrate. The stores in `tests/fixtures` hold it to that.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::versions::VERSION;
use crate::domain::{Agent, Grant, Isolation, Outcome, Question, SessionId, Task, Timestamp, Usage};
use crate::workspace::Worktree;

/// `session.json`. Its version covers every file in the folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SessionRecord {
    version: u32,
    pub id: SessionId,
    /// The id that the caller gave. It differs when another agent already had a session of that name.
    pub name: SessionId,
    /// As its file stood when the session began.
    pub agent: Option<Agent>,
    pub workspace: PathBuf,
    pub isolation: Isolation,
    pub worktree: Option<Worktree>,
    /// Another session's worktree, in which this one reads.
    #[serde(default)]
    pub visit: Option<Worktree>,
    /// The run whose step this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_of: Option<SessionId>,
    pub created: Timestamp,
    pub turns: u32,
    /// What a follow-up inherits. A turn's own settings may be narrower.
    pub defaults: Task,
    #[serde(default)]
    pub totals: Totals,
    pub resume: Option<BackendConversation>,
    /// What was undone, until a backend has been told and has answered.
    pub notices: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
}

impl SessionRecord {
    pub fn new(
        id: SessionId,
        name: SessionId,
        agent: Option<Agent>,
        workspace: PathBuf,
        isolation: Isolation,
    ) -> Self {
        Self {
            version: VERSION,
            id,
            name,
            agent,
            workspace,
            isolation,
            worktree: None,
            visit: None,
            step_of: None,
            created: Timestamp::now(),
            turns: 0,
            defaults: Task::default(),
            totals: Totals::default(),
            resume: None,
            notices: Vec::new(),
            grants: Vec::new(),
        }
    }

    /// Where the agent works.
    pub fn cwd(&self) -> &Path {
        self.copy().map_or(&self.workspace, Worktree::path)
    }

    /// The worktree that the agent is in, its own or another's.
    pub fn copy(&self) -> Option<&Worktree> {
        self.worktree.as_ref().or(self.visit.as_ref())
    }

    /// Whether the session works in a worktree, and has none at present.
    pub fn lacks_worktree(&self) -> bool {
        self.isolation == Isolation::Worktree && !self.worktree.as_ref().is_some_and(Worktree::exists)
    }

    pub fn is_run(&self) -> bool {
        self.defaults.run.is_some()
    }

    pub fn agent_name(&self) -> Option<&str> {
        self.agent.as_ref().map(|agent| agent.name.as_str())
    }
}

/// The sum of a session's first turns, so that a listing need not read them all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub through_turn: u32,
    pub usage: Usage,
    pub execution_ms: u64,
}

impl Totals {
    /// Adds the turn that follows `through_turn`.
    pub fn add(&mut self, usage: Usage, execution_ms: u64) {
        self.through_turn += 1;
        self.usage.add_turn(usage);
        self.execution_ms += execution_ms;
    }
}

/// How much of the conversation a backend holds by itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BackendConversation {
    pub backend: String,
    pub id: String,
    /// As the backend named it. Some do so only when a conversation opens.
    pub model: Option<String>,
    /// The last turn that it is sure to remember. Later ones are replayed.
    pub through_turn: u32,
    /// The backend's own running total.
    pub cost_usd: f64,
}

/// `0001.json`
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TurnRecord {
    pub number: u32,
    pub task: Task,
    pub submitted: Timestamp,
    pub started: Option<Timestamp>,
    /// What there was to say about the request itself.
    pub notes: Vec<String>,
    pub state: TurnState,
}

impl TurnRecord {
    pub(super) fn output_mut(&mut self) -> Option<&mut serde_json::Value> {
        match &mut self.state {
            TurnState::Ended(outcome) => outcome.output.as_mut(),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            TurnState::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// How long ago it left the queue, if it has.
    pub fn running_ms(&self) -> Option<u64> {
        self.started.map(|started| Timestamp::now().since(started).as_millis() as u64)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnState {
    Queued,
    Running,
    Waiting(Question),
    Ended(Box<Outcome>),
}

/// `.live/ID`
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Live {
    pub pid: u32,
    pub address: PathBuf,
    /// What the worker's processes carry in their environment.
    pub marker: String,
    /// The version of the protocol that the worker speaks. The first had no number.
    #[serde(default)]
    pub protocol: u32,
    /// Set while the session has no worker yet, and waits in a batch. The rest then describes the batch's
    /// dispatcher, which keeps this file locked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dispatchers_lock: Option<PathBuf>,
}

impl Live {
    /// Whether a living dispatcher has yet to give the session a worker.
    pub fn is_waiting_in_batch(&self) -> bool {
        self.dispatchers_lock.as_deref().is_some_and(crate::files::is_locked)
    }
}
