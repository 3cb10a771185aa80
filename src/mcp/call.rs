//! One call of a tool: who made it, and how long it may take.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use super::host::{self, HostContext, WaitLimits};
use super::state::ServerState;

/// Even a call that will not wait stays this long for its tasks to start, so that it can tell of the bad ones.
pub const TIME_TO_START: Duration = Duration::from_secs(2);

pub struct ToolCall<'a> {
    pub server: &'a ServerState,
    pub context: HostContext,
    pub began: Instant,
    pub wait_ms: Option<u64>,
}

impl ToolCall<'_> {
    pub fn wait_limits(&self) -> WaitLimits {
        WaitLimits::of(&self.context, self.server.sessions.config_or_defaults().ok().as_ref())
    }

    pub fn deadline(&self) -> Instant {
        self.began + self.wait_limits().wait(self.wait_ms)
    }

    /// From then on, the host may have given up on this call without telling us.
    pub fn earliest_give_up(&self) -> Instant {
        self.began + self.wait_limits().default.max(TIME_TO_START)
    }

    /// The host is not asked when the call has named its folder in full.
    pub async fn project(&self, cwd: Option<&PathBuf>) -> PathBuf {
        match cwd.filter(|cwd| cwd.is_absolute()) {
            Some(cwd) => cwd.clone(),
            None => host::project(&self.context, self.server.sessions.env()).await,
        }
    }
}
