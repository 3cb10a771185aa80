//! What the agent needs from whoever runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use crate::config::{BackendConfig, Config, Env, McpServer};
use crate::domain::{Action, Event, Failure, Permission, ToolKind, Usage};
use crate::policy::Rules;

/// Makes the process that runs a command line in the sandbox.
type SandboxedShell = Box<dyn Fn(&str, Env) -> Result<Command, Failure>>;

/// Everything that is fixed when the agent starts.
pub struct AgentSetup {
    pub config: Arc<Config>,
    /// The backend's own table in the config.
    pub settings: BackendConfig,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub cwd: PathBuf,
    pub level: Permission,
    /// The kinds of tool that the level and the agent's file leave.
    pub tool_kinds: BTreeSet<ToolKind>,
    /// The servers that the agent's file names.
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// What commands and MCP servers get. It holds no credentials.
    pub env: Env,
    /// `None` where there is no sandbox.
    pub sandboxed_shell: Option<SandboxedShell>,
}

impl AgentSetup {
    /// How long a command, or a call to an MCP server, may take.
    pub(super) fn call_timeout(&self) -> Duration {
        const DEFAULT_SECS: u32 = 300;
        Duration::from_secs(self.settings.command_timeout_secs.map_or(DEFAULT_SECS, u32::from).into())
    }
}

/// Whoever watches a turn, and decides what the agent may do in it.
#[async_trait(?Send)]
pub trait AgentSupervisor {
    fn emit(&self, event: Event);

    fn note(&self, text: String) {
        self.emit(Event::Note { text });
    }

    /// What the caller has added to the task since this was last called.
    fn take_steering(&self) -> Option<String>;

    /// Adds to the turn's usage.
    fn spent(&self, usage: Usage);

    /// Returns if another request may be made. If a budget is spent, the prompt is cancelled here.
    async fn until_allowed_to_request(&self);

    /// The failure that an endpoint's error stands for. `wait` is how long the endpoint asked us to stay away.
    fn diagnose(&self, status: Option<u16>, message: &str, wait: Option<Duration>) -> Failure;

    /// The request will be sent again after `wait`. If the turn will not wait for that, the prompt is cancelled.
    fn retrying(&self, cause: Failure, wait: Duration);

    fn rules(&self) -> &Rules;

    /// Decides on an action, asking someone if need be. The error is a sentence for the model.
    async fn permit(&self, action: &Action) -> Result<(), String>;

    /// The model is being shown a mask in place of a credential.
    fn note_masks(&self);

    /// Refuses an edit whose `content` would put such a mask in a file.
    fn check_content(&self, action: &Action, content: &str) -> Result<(), String>;

    /// Puts a question to the caller. `None` when no answer came in time.
    async fn ask(&self, question: &str) -> Option<String>;
}
