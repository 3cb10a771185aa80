//! Our own agent, for any endpoint that speaks Chat Completions or Responses. It runs inside the worker.

mod actions;
mod agent;
mod client;
mod endpoint;
mod history;
mod instructions;
mod repetition;
mod reply;
mod responses;
mod tagged;
mod tools;

use std::path::PathBuf;

use async_trait::async_trait;
pub(super) use endpoint::uses_variables;

use self::agent::Agent;
use self::endpoint::Endpoint;
use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Launch, Profile, Reporting, RolePlace, Vendors,
};
use crate::config::Config;
use crate::domain::Failure;
use crate::policy::listed;
use crate::sandbox::{Protection, Seam};

pub struct Openai;

static PROFILE: Profile = Profile {
    programs: &[],
    install: "Set OPENAI_BASE_URL to an endpoint such as http://localhost:11434/v1.",
    login: "Set its key: OPENAI_API_KEY goes with OPENAI_BASE_URL, and the variable that api_key_env names with a base_url.",
    vendors: Vendors::Many,
    // Only the endpoint knows its models, so one from an agent file for another CLI is not tried.
    knows_model: |_| false,
    takes_effort: |effort| listed("none minimal low medium high xhigh", effort),
    role: RolePlace::System,
    // Where the kernel cannot keep a command from writing, none is run at that level.
    read_only: Enforcement::Held,
    reporting: Reporting::Before,
    takes_mcp_servers: false,
    failed_prompt: FailedPrompt::Kept,
};

#[async_trait(?Send)]
impl Driver for Openai {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn runs_its_own_commands(&self) -> bool {
        false
    }

    fn endpoint_keys(&self) -> &'static [&'static str] {
        &["base_url", "api_key_env"]
    }

    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        Endpoint::of(backend, config).map(|_| None)
    }

    fn seam(&self, _: &Protection) -> Option<&'static Seam> {
        Some(&Seam::PLAIN)
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(Agent::new(launch, resume)?))
    }
}
