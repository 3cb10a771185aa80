//! Any program that speaks the Agent Client Protocol. Several of the built-in backends are dialects of this.

mod calls;
mod client;
mod dialect;
mod files;
mod listeners;
mod options;
mod proposed_call;
mod reader;
#[cfg(test)]
pub mod testing;

pub use agent_client_protocol_schema::v1::{ToolCall, ToolCallUpdateFields, ToolKind as CallKind};
use async_trait::async_trait;
pub use calls::{file_action, run_action};
pub use client::AcpClient;
pub use dialect::{AcpTokens, Dialect, MessageChunk, OWN_SANDBOX_IS_OFF, SteeringMethod};
pub use proposed_call::ProposedCall;

use super::reading::BackendUpdate;
use super::{
    Conversation, Driver, Enforcement, FailedPrompt, Launch, Profile, Reporting, RolePlace, Vendors, diagnose,
};
use crate::domain::{Event, Failure, Reason};

/// A script that has a program in node or bun ask us before each model request, if the turn has a budget.
pub const REQUEST_GATE: &str = include_str!("request_gate.cjs");

/// A backend with `kind = "acp"`.
pub struct AnyProgram;

pub const PROFILE: Profile = Profile {
    programs: &[],
    install: "Install it, or correct its command in the config.",
    login: "Sign in with the program itself, or put its key in env under its [backends] table.",
    vendors: Vendors::Many,
    knows_model: |_| false,
    takes_effort: |_| true,
    role: RolePlace::FirstPrompt,
    read_only: Enforcement::Unsure,
    reporting: Reporting::Alongside,
    takes_mcp_servers: true,
    failed_prompt: FailedPrompt::MayBeLost,
};

#[async_trait(?Send)]
impl Driver for AnyProgram {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn may_act_unasked(&self) -> bool {
        true
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let program = launch.program()?;
        let is_cursor =
            program.path.file_stem().is_some_and(|name| name == "cursor-agent" || name == "agent");
        AcpClient::start(GenericDialect { is_cursor }, program, launch, resume).await
    }
}

struct GenericDialect {
    is_cursor: bool,
}

impl Dialect for GenericDialect {
    fn wants_files(&self) -> bool {
        true
    }

    /// cursor and copilot give an error as their model's words, and then end the turn as usual.
    fn chunk(&mut self, chunk: &MessageChunk) -> Option<Vec<BackendUpdate>> {
        let words = chunk.text.trim_start().strip_prefix("Error:")?;
        let failure = diagnose::failure(None, words);
        let is_error = self.is_cursor || (failure.reason != Reason::Failed && !chunk.is_mid_message);
        if !is_error {
            return None;
        }
        Some(vec![Event::Text { text: chunk.text.to_owned() }.into(), BackendUpdate::Ended(Err(failure))])
    }
}
