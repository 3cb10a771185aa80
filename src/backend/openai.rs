//! The driver of the built-in agent, which is in [`crate::agent`].

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use strum::VariantArray;

use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Launch, Opening, Profile, PromptEnd, Reporting,
    Resumption, RolePlace, TurnHandle, Vendors, diagnose,
};
use crate::agent::{AgentEnding, AgentSetup, AgentSupervisor, BuiltInAgent, EndpointAddress};
use crate::config::Config;
use crate::domain::{Action, Event, Failure, Image, Reason, Timestamp, ToolKind, Usage, random_name};
use crate::policy::Rules;
use crate::sandbox::{Protection, ShellHook};

pub struct Openai;

static PROFILE: Profile = Profile {
    programs: &[],
    install: "Set OPENAI_BASE_URL to an endpoint such as http://localhost:11434/v1.",
    login: "Set a valid key in OPENAI_API_KEY. For a backend with a base_url, set the variable that its api_key_env names.",
    vendors: Vendors::Many,
    // Only the endpoint knows its models, so one from an agent file for another CLI is not tried.
    knows_model: |_| false,
    takes_effort: |effort| ["none", "minimal", "low", "medium", "high", "xhigh"].contains(&effort),
    role: RolePlace::System,
    // Where the kernel cannot keep a command from writing, none is run at that level.
    read_only: Enforcement::Held,
    reporting: Reporting::Before,
    takes_mcp_servers: true,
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
        address(backend, config).map(|_| None)
    }

    fn takes_steering(&self) -> bool {
        true
    }

    fn meters_each_request(&self, _: &Backend) -> bool {
        true
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&ShellHook::PLAIN)
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(AgentConversation { launch, id: resume.unwrap_or_else(|| random_name(12)), agent: None }))
    }
}

/// Whether the `OPENAI_*` variables describe this backend. They belong together, so a backend with
/// an address of its own takes none of them.
pub(super) fn uses_variables(backend: &Backend) -> bool {
    backend.name == "openai" && backend.settings.base_url.is_none()
}

fn address(backend: &Backend, config: &Config) -> Result<EndpointAddress, Failure> {
    let address = base_address(backend, config)?;
    let Some(key) = key(backend, config)? else { return Ok(address) };
    address.with_key(key).map_err(|_| {
        Failure::invalid(format!("The key for {} holds a control character.", backend.name), "Copy it again.")
    })
}

fn base_address(backend: &Backend, config: &Config) -> Result<EndpointAddress, Failure> {
    let Backend { name, settings, .. } = backend;
    let (base, source) = if uses_variables(backend) {
        let unset = || Failure::new(Reason::NotInstalled, "openai has no endpoint").and(PROFILE.install);
        (variable(backend, config, "OPENAI_BASE_URL").ok_or_else(unset)?, "OPENAI_BASE_URL".to_owned())
    } else {
        let source = format!("base_url under [backends.{name}] in {}", config.path.display());
        (settings.base_url.as_deref().unwrap_or_default(), source)
    };
    // The text is not quoted, as it may hold a password.
    EndpointAddress::parse(base).ok_or_else(|| {
        Failure::invalid(
            format!("Bad configuration: {source} is not an http or https address."),
            "Give one such as http://localhost:11434/v1.",
        )
    })
}

/// `None` for an endpoint that gets no key.
fn key<'a>(backend: &'a Backend, config: &'a Config) -> Result<Option<&'a str>, Failure> {
    let Backend { name, settings, .. } = backend;
    if let Some(named) = &settings.api_key_env {
        return variable(backend, config, named).map(Some).ok_or_else(|| {
            let cause = format!("The variable that api_key_env names under [backends.{name}] is not set");
            Failure::new(Reason::SignedOut, cause).and("Set it where the host starts this server.")
        });
    }
    // The environment's key is for the environment's endpoint.
    let is_another_endpoint =
        settings.env.contains_key("OPENAI_BASE_URL") && !settings.env.contains_key("OPENAI_API_KEY");
    if !uses_variables(backend) || is_another_endpoint {
        return Ok(None);
    }
    Ok(variable(backend, config, "OPENAI_API_KEY"))
}

/// A variable from the backend's own table, else from the environment.
fn variable<'a>(backend: &'a Backend, config: &'a Config, name: &str) -> Option<&'a str> {
    backend.settings.env.get(name).map(|value| value.trim()).or(config.env.text(name))
}

fn setup(launch: &Launch) -> AgentSetup {
    let cwd = launch.cwd.clone();
    AgentSetup {
        config: Arc::new(launch.config.clone()),
        settings: launch.backend.settings.clone(),
        model: launch.model.clone(),
        effort: launch.effort.clone(),
        cwd: cwd.clone(),
        level: launch.level,
        tool_kinds: ToolKind::VARIANTS.iter().copied().filter(|kind| launch.offers(*kind)).collect(),
        mcp_servers: launch.mcp_servers.clone(),
        env: launch.commands_env(),
        sandboxed_shell: match launch.confinement.clone() {
            Some(confinement) => Some(Box::new(move |line, env| confinement.command(line, env, &cwd))),
            None => None,
        },
    }
}

struct AgentConversation {
    launch: Launch,
    /// Names the file that holds the conversation.
    id: String,
    /// `None` until it is opened.
    agent: Option<BuiltInAgent>,
}

#[async_trait(?Send)]
impl Conversation for AgentConversation {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn TurnHandle) -> Result<Resumption, Failure> {
        let address = address(&self.launch.backend, &self.launch.config)?;
        let file = opening.folder.join(format!("{}.jsonl", self.id));
        let role = opening.role.map(str::to_owned);
        let agent = BuiltInAgent::open(setup(&self.launch), address, file, role, opening.max_steps).await?;
        let memory = if agent.remembers_anything() { Resumption::Kept } else { Resumption::Fresh };
        self.agent = Some(agent);
        turn.emit(Event::Opened {
            backend_session_id: Some(self.id.clone()),
            model: self.launch.model.clone(),
        });
        Ok(memory)
    }

    async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        let agent = self.agent.as_mut().expect("a conversation is opened before its first prompt");
        Ok(match agent.prompt(text, images, &TurnAsSupervisor(turn)).await? {
            AgentEnding::Complete => PromptEnd::Complete,
            AgentEnding::Limited(why) => PromptEnd::Limited(why),
        })
    }

    fn is_running(&mut self) -> bool {
        true
    }

    fn processes_if_reusable(&self) -> Option<usize> {
        Some(0)
    }

    async fn forget(&mut self) -> Result<(), Failure> {
        self.close(None).await;
        self.id = random_name(12);
        self.agent = None;
        Ok(())
    }

    async fn close(&mut self, _: Option<&dyn TurnHandle>) {
        if let Some(agent) = &mut self.agent {
            agent.close().await;
        }
    }
}

struct TurnAsSupervisor<'a>(&'a dyn TurnHandle);

#[async_trait(?Send)]
impl AgentSupervisor for TurnAsSupervisor<'_> {
    fn emit(&self, event: Event) {
        self.0.emit(event);
    }

    fn take_steering(&self) -> Option<String> {
        let addition = self.0.steering()?;
        self.0.note_steered(&addition);
        Some(addition.text)
    }

    fn spent(&self, usage: Usage) {
        if usage.is_unknown() { self.0.spent_unknown() } else { self.0.spent(usage) }
    }

    async fn until_allowed_to_request(&self) {
        if !self.0.may_request() {
            std::future::pending().await
        }
    }

    fn diagnose(&self, status: Option<u16>, message: &str, wait: Option<Duration>) -> Failure {
        let failure = diagnose::failure(status.map(u64::from), message);
        diagnose::back_at(failure, wait.map(|wait| Timestamp::now() + wait))
    }

    fn retrying(&self, cause: Failure, wait: Duration) {
        self.0.retrying(cause, Some(wait));
    }

    fn rules(&self) -> &Rules {
        self.0.rules()
    }

    async fn permit(&self, action: &Action) -> Result<(), String> {
        self.0.permit(action).await
    }

    fn note_masks(&self) {
        self.0.note_masks();
    }

    fn check_content(&self, action: &Action, content: &str) -> Result<(), String> {
        self.0.check_content(action, content)
    }

    async fn ask(&self, question: &str) -> Option<String> {
        self.0.ask(question).await
    }
}
