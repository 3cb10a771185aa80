//! Claude Code as a persistent stream-json process, at Anthropic or at another vendor's endpoint.

mod answer;
mod denials;
mod endpoint;
mod overrides;
mod settings;
mod shell;
mod tools;
mod usage;
mod wire;

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::Value;

use self::endpoint::{Endpoint, Vendor};
use self::settings::Settings;
use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Launch, Profile, Reporting, RolePlace, Survey,
    Vendors,
};
use crate::config::Config;
use crate::domain::{Failure, Permission, Reason, ToolKind};
use crate::process::Program;
use crate::sandbox::{Protection, Seam};

pub struct Claude {
    profile: Profile,
    vendor: Option<Vendor>,
}

const PROFILE: Profile = Profile {
    programs: &["claude"],
    install: "Install it with `npm install -g @anthropic-ai/claude-code`.",
    login: "Run `claude auth login`, or set a valid ANTHROPIC_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| {
        let alias = model.trim_end_matches("[1m]");
        // Bedrock puts a region and the vendor first, or names a profile.
        let is_bedrocks = model.contains("anthropic.claude-") || model.starts_with("arn:aws");
        model.starts_with("claude-")
            || is_bedrocks
            || ["sonnet", "opus", "haiku", "fable", "opusplan"].contains(&alias)
    },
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

    fn survey(&self, launch: &Launch) -> Survey {
        Settings::of(launch).survey(launch)
    }

    fn takes_schema(&self, schema: &Value) -> bool {
        schema["type"] == "object"
    }

    fn seam(&self, _: &Protection) -> Option<&'static Seam> {
        Some(&shell::SEAM)
    }

    fn endpoint_keys(&self) -> &'static [&'static str] {
        &["base_url", "api_key_env"]
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        Settings::of(launch).allowed_commands()
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let (mut program, settings) = (program(&launch)?, Settings::of(&launch));
        let endpoint = Endpoint::of(self.vendor.as_ref(), &launch.backend, &launch.config);
        let files = overrides::add(&mut program, &launch, &settings, endpoint.as_ref())?;
        Ok(Box::new(wire::Stream::start(launch, program, files, resume, endpoint.is_none())?))
    }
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
    // A background command would end the turn early, and then start another of its own accord.
    program.env.set("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    // Its prompt would send the model to a memory folder outside the workspace, where it may not write.
    if launch.level < Permission::Yolo {
        program.env.set("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
    }
    // The rules read a command's paths from the workspace, so a `cd` must not outlive its command.
    program.env.set("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1");
    if !launch.offers(ToolKind::Mcp) {
        program.args(["--strict-mcp-config"]);
    }
    Ok(program)
}
