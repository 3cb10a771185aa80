//! Any program that speaks the Agent Client Protocol. gemini and opencode are dialects of this.

mod calls;
mod client;
mod files;
mod options;

use std::path::PathBuf;

pub use agent_client_protocol::v1::schema::ToolKind as CallKind;
use async_trait::async_trait;
pub use calls::touching;
pub use client::Client;
use serde_json::Value;

use super::{
    Conversation, Driver, Enforcement, FailedPrompt, Launch, Profile, Reporting, RolePlace, Turn, Vendors,
};
use crate::domain::{Action, Event, Failure, Usage};

/// Where one program's use of the protocol differs from the plain reading.
pub trait Dialect {
    /// Whether to offer our `fs/` methods. A program with its own confined tools does better without.
    fn wants_files(&self) -> bool {
        false
    }

    /// Text for the head of a new conversation.
    fn preamble(&self, _launch: &Launch) -> Option<String> {
        None
    }

    /// What the caller should be told about this launch.
    fn caveat(&self, _launch: &Launch) -> Option<String> {
        None
    }

    /// Whether a message chunk is the program talking, and not its model.
    fn is_noise(&self, _chunk: &str) -> bool {
        false
    }

    fn thought(&self, _chunk: &str, turn: &dyn Turn) {
        turn.emit(Event::Thinking);
    }

    /// If this line of stderr tells of a request that the program will make again, the cause.
    fn logged_retry(&self, _line: &str) -> Option<Failure> {
        None
    }

    /// The failure, if all that it has printed shows that it waits for a person to sign in.
    fn waits_for_login(&self, _printed: &str) -> Option<Failure> {
        None
    }

    /// If this output of a failed call means that the program itself refused it, what it refused.
    fn refused(&self, _output: &str, _kind: CallKind, _known: Option<&Action>) -> Option<Action> {
        None
    }

    /// If a request for leave, with this input, is only about reaching outside the workspace, the paths.
    fn reaching_out(&self, _input: &Value) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether each report of the context's size is for one model request, and so tells what that has used.
    fn sizes_each_request(&self) -> bool {
        false
    }

    /// The model that did the work, if the prompt's response says.
    fn model_in(&self, _response: &Value) -> Option<String> {
        None
    }

    /// The turn's usage, given the figures in the prompt's response.
    fn usage(&self, reported: Usage, _launch: &Launch) -> Usage {
        reported
    }
}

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

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        Client::start(&Self, launch.program()?, launch, resume).await
    }
}

impl Dialect for AnyProgram {
    fn wants_files(&self) -> bool {
        true
    }
}
