//! Claude Code as a persistent stream-json process, at Anthropic or at another vendor's endpoint.

mod answer;
mod approval;
mod compaction;
mod endpoint;
mod errors;
mod footprint;
mod login;
mod messages;
mod overrides;
mod quota;
mod quoted_instructions;
mod reader;
mod request_gate;
mod rules;
mod settings;
mod shell;
mod stream;
#[cfg(test)]
mod tests;
mod tools;
mod usage;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use self::endpoint::{Endpoint, Vendor};
use self::quoted_instructions::ProjectLoading;
use self::reader::Prices;
use self::settings::ClaudeSettings;
use self::stream::{ClaudeConversation, StreamSetup};
use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Interactive, Launch, LoadedInstructions, Login,
    Profile, Reporting, RolePlace, StartupFingerprint, Vendors,
};
use crate::config::Config;
use crate::domain::{Billing, Failure, QuotaWindow, Reason, ToolKind};
use crate::policy::Provided;
use crate::process::Program;
use crate::sandbox::{Protection, ShellHook};

pub struct Claude {
    profile: Profile,
    vendor: Option<Vendor>,
}

const PROFILE: Profile = Profile {
    programs: &["claude"],
    install: "Install it with `npm install -g @anthropic-ai/claude-code`.",
    login: "Run `claude auth login`, or set a valid ANTHROPIC_API_KEY.",
    vendors: Vendors::One,
    knows_model: is_anthropics,
    takes_effort: |effort| ["low", "medium", "high", "xhigh", "max"].contains(&effort),
    role: RolePlace::System,
    read_only: Enforcement::Held,
    reporting: Reporting::Before,
    takes_mcp_servers: true,
    failed_prompt: FailedPrompt::Kept,
};

pub static CLAUDE: Claude = Claude { profile: PROFILE, vendor: None };

pub static GLM: Claude = Claude {
    profile: Profile {
        login: "Set CLI_API_KEY to your Z.ai key.",
        knows_model: |model| model.starts_with("glm"),
        ..PROFILE
    },
    vendor: Some(Vendor { url: "https://api.z.ai/api/anthropic", key_variable: "ANTHROPIC_AUTH_TOKEN" }),
};

pub static KIMI: Claude = Claude {
    profile: Profile {
        login: "Set CLI_API_KEY to your Kimi key.",
        knows_model: |model| model.starts_with("kimi"),
        ..PROFILE
    },
    vendor: Some(Vendor { url: "https://api.kimi.com/coding/", key_variable: "ANTHROPIC_API_KEY" }),
};

impl Claude {
    /// `None` for a launch that uses claude's own login.
    fn endpoint(&self, launch: &Launch) -> Option<Endpoint> {
        Endpoint::of(self.vendor.as_ref(), &launch.backend, &launch.config)
    }
}

#[async_trait(?Send)]
impl Driver for Claude {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let program = backend.locate(config)?;
        let lacks_named_key = backend.settings.api_key_env.is_some() && backend.shared_key(config).is_none();
        let endpoint = Endpoint::of(self.vendor.as_ref(), backend, config);
        if endpoint.map_or(lacks_named_key, |endpoint| !endpoint.has_key()) {
            let name = &backend.name;
            return Err(Failure::new(Reason::SignedOut, format!("{name} has no key.")).and(format!(
                "Set CLI_API_KEY with AGENT_TYPE={name}, or api_key_env under [backends.{name}]."
            )));
        }
        Ok(Some(program))
    }

    async fn login(&self, launch: &Launch, patience: Duration) -> Option<Login> {
        match self.endpoint(launch) {
            // Without a key it would not be ready.
            Some(_) => Some(Login::Present(Some(Billing::ApiKey))),
            None => login::ask(launch, patience).await,
        }
    }

    async fn quota(&self, launch: &Launch, patience: Duration) -> Vec<QuotaWindow> {
        tokio::time::timeout(patience, quota::ask(launch)).await.ok().flatten().unwrap_or_default()
    }

    fn answering_tool(&self) -> Option<&'static str> {
        Some(tools::STRUCTURED_OUTPUT)
    }

    /// Its own figure replaces the estimate when a prompt ends.
    fn priced_like(&self, launch: &Launch, model: &str) -> Option<&'static str> {
        const FAMILIES: [(&str, &str); 3] =
            [("haiku", "claude-haiku-4-5"), ("sonnet", "claude-sonnet-4-6"), ("fable", "claude-fable-5")];
        if self.endpoint(launch).is_some() {
            return None;
        }
        let family = FAMILIES.into_iter().find(|(family, _)| model.contains(family));
        Some(family.map_or("claude-opus-5", |(_, like)| like))
    }

    fn fingerprint(&self, launch: &Launch) -> StartupFingerprint {
        let mut fingerprint = ClaudeSettings::of(launch).fingerprint(launch);
        fingerprint.value(request_gate::is_wanted(launch));
        fingerprint
    }

    fn takes_schema(&self, schema: &Value) -> bool {
        schema["type"] == "object"
    }

    fn takes_steering(&self) -> bool {
        true
    }

    fn meters_each_request(&self, _: &Backend) -> bool {
        true
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&shell::SHELL_HOOK)
    }

    fn endpoint_keys(&self) -> &'static [&'static str] {
        &["base_url", "api_key_env"]
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        ClaudeSettings::of(launch).allowed_commands()
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        let project =
            ProjectLoading::of(ClaudeSettings::of(launch).is_trusted, self.endpoint(launch).is_some());
        Some(quoted_instructions::loaded(launch, project))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        tools::provided(launch)
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        let mut program = launch.program()?;
        let settings = ClaudeSettings::of(launch);
        let endpoint = self.endpoint(launch);
        // claude asks a person whether to trust the project. Its keys must still not go to another vendor.
        let project = ProjectLoading::of(true, endpoint.is_some());
        let files = overrides::add(&mut program, launch, &settings, endpoint.as_ref(), project)?;
        Ok(Some(Interactive { _files: files, ..launch.interactive(program, &["--resume", id]) }))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = program(&launch)?;
        let settings = ClaudeSettings::of(&launch);
        let endpoint = self.endpoint(&launch);
        let project = ProjectLoading::of(settings.is_trusted, endpoint.is_some());
        let files = overrides::add(&mut program, &launch, &settings, endpoint.as_ref(), project)?;
        let prices = if endpoint.is_none() { Prices::Right } else { Prices::Wrong };
        if request_gate::is_wanted(&launch) {
            request_gate::add(&mut program, &launch)?;
        }
        Ok(Box::new(ClaudeConversation::start(
            launch,
            StreamSetup { program, _files: files, project, prices },
            resume,
        )?))
    }
}

fn is_anthropics(model: &str) -> bool {
    const ALIASES: [&str; 5] = ["sonnet", "opus", "haiku", "fable", "opusplan"];
    // Bedrock puts a region and the vendor first. The ARN of a profile does not say whose model it is.
    let is_bedrocks =
        model.contains("anthropic.claude-") || (model.starts_with("arn:aws") && !model.contains("openai."));
    let is_vertexs = model.contains("publishers/anthropic/models/");
    model.starts_with("claude-")
        || is_bedrocks
        || is_vertexs
        || ALIASES.contains(&model.trim_end_matches("[1m]"))
}

fn program(launch: &Launch) -> Result<Program, Failure> {
    let mut program = launch.program()?;
    program
        .args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
        .args([
            "--include-partial-messages",
            "--permission-prompt-tool",
            "stdio",
            "--permission-mode",
            "default",
        ])
        .args(["--tools", &tools::offered(launch).join(",")])
        .option("--model", launch.model.as_ref())
        .option("--effort", launch.effort.as_ref());
    if !launch.offers(ToolKind::Mcp) {
        program.args(["--strict-mcp-config"]);
    }
    Ok(program)
}
