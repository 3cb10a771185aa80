//! Claude Code as a persistent stream-json process, at Anthropic or at another vendor's endpoint.

mod settings;
mod shell;
mod tools;
mod wire;

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Value, json};

use self::settings::Settings;
use super::survey::read_json;
use super::{
    Backend, Confinement, Conversation, Driver, Enforcement, Launch, Profile, Reporting, RolePlace, Survey,
    Vendors,
};
use crate::config::Config;
use crate::domain::{Failure, Reason, ToolKind};
use crate::files;
use crate::process::Program;
use crate::sandbox::{Protection, Seam};

pub struct Claude {
    profile: Profile,
    endpoint: Option<Endpoint>,
}

/// Another vendor's service that speaks Anthropic's protocol.
struct Endpoint {
    url: &'static str,
    key_variable: &'static str,
}

/// Has claude read the CLAUDE.md of an added folder, though not those of the folders above it.
const ADDED_INSTRUCTIONS: &str = "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD";

const PROFILE: Profile = Profile {
    programs: &["claude"],
    install: "Install it with `npm install -g @anthropic-ai/claude-code`.",
    login: "Run `claude auth login`, or set a valid ANTHROPIC_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| {
        let alias = model.trim_end_matches("[1m]");
        model.starts_with("claude-") || ["sonnet", "opus", "haiku", "fable", "opusplan"].contains(&alias)
    },
    takes_effort: |effort| ["low", "medium", "high", "xhigh", "max"].contains(&effort),
    role: RolePlace::System,
    read_only: Enforcement::Held,
    reporting: Reporting::Before,
    takes_mcp_servers: true,
};

pub static CLAUDE: Claude = Claude { profile: PROFILE, endpoint: None };

pub static GLM: Claude = Claude {
    profile: Profile {
        login: "Set CLI_API_KEY to your Z.ai key.",
        knows_model: |model| model.starts_with("glm"),
        ..PROFILE
    },
    endpoint: Some(Endpoint { url: "https://api.z.ai/api/anthropic", key_variable: "ANTHROPIC_AUTH_TOKEN" }),
};

pub static KIMI: Claude = Claude {
    profile: Profile {
        login: "Set CLI_API_KEY to your Kimi key.",
        knows_model: |model| model.starts_with("kimi"),
        ..PROFILE
    },
    endpoint: Some(Endpoint { url: "https://api.kimi.com/coding/", key_variable: "ANTHROPIC_API_KEY" }),
};

#[async_trait(?Send)]
impl Driver for Claude {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let program = backend.locate(config)?;
        if self.endpoint.is_some() && backend.shared_key(config).is_none() {
            let name = &backend.name;
            return Err(Failure::new(
                Reason::SignedOut,
                format!(
                    "{name} has no key. Set CLI_API_KEY with AGENT_TYPE={name}, or in env under [backends.{name}]."
                ),
            ));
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

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        let settings = Settings::of(launch);
        if self.endpoint.is_some() && settings.has_credentials() {
            Vec::new()
        } else {
            settings.allowed_commands()
        }
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let program = self.program(&launch)?;
        Ok(Box::new(wire::Stream::start(launch, program, resume, self.endpoint.is_none())?))
    }
}

impl Claude {
    fn program(&self, launch: &Launch) -> Result<Program, Failure> {
        let settings = Settings::of(launch);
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
        // The rules read a command's paths from the workspace, so a `cd` must not outlive its command.
        program.env.set("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1");
        if !launch.offers(ToolKind::Mcp) {
            program.args(["--strict-mcp-config"]);
        }

        let mut extra = json!({"deniedMcpServers": [{"serverName": "understudy"}]});
        let mut sources = (!settings.is_trusted).then_some("user");
        if let Some(endpoint) = &self.endpoint {
            endpoint.redirect(launch, &mut program);
            // A settings file outranks the environment, and would send its key to this other vendor.
            if settings.has_credentials() {
                sources = Some("");
                extra["permissions"] = json!({"deny": settings.denied()});
            }
        }
        if let Some(sources) = sources {
            // Leaving out the project's settings keeps its hooks from running, but loses CLAUDE.md too.
            program.args(["--setting-sources", sources]).option("--add-dir", Some(&launch.cwd));
            program.env.set(ADDED_INSTRUCTIONS, "1");
        }
        let named = settings.named.filter(|_| self.endpoint.is_none());
        let Some(confinement) = &launch.confinement else {
            program.option(
                "--settings",
                Some(named.map_or_else(|| extra.to_string().into(), PathBuf::into_os_string)),
            );
            return Ok(program);
        };
        let mut merged = named.map(|file| read_json(&file)).filter(Value::is_object).unwrap_or(extra);
        // Each script ends by writing claude's folder to a temporary file, and fails if it cannot.
        let (shell, temporary) = (confinement.shell(&mut program.env)?, confinement.sandbox.temporary());
        for (name, value) in [("CLAUDE_CODE_SHELL", shell.as_path()), ("CLAUDE_CODE_TMPDIR", temporary)] {
            program.env.set(name, value);
            // The user's settings outrank the environment, and these outrank the user's.
            if !merged["env"].is_object() {
                merged["env"] = json!({});
            }
            merged["env"][name] = value.to_string_lossy().into();
        }
        // In a file, since the user's may hold keys.
        let file = shell.with_file_name("settings.json");
        files::write_json(&file, &merged).map_err(Confinement::failed)?;
        program.option("--settings", Some(file));
        Ok(program)
    }
}

impl Endpoint {
    fn redirect(&self, launch: &Launch, program: &mut Program) {
        let own = &launch.backend.settings;
        let is_anthropics = |name: &str| {
            ["ANTHROPIC_", "CLAUDE_CODE_OAUTH_", "CLAUDE_CODE_USE_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        };
        program.env.retain(|name| own.env.contains_key(name) || !is_anthropics(name));
        if !own.env.contains_key("ANTHROPIC_BASE_URL") {
            program.env.set("ANTHROPIC_BASE_URL", own.base_url.as_deref().unwrap_or(self.url));
        }
        program.env.set(self.key_variable, launch.backend.shared_key(&launch.config).unwrap_or_default());
    }
}
