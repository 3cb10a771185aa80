//! Codex through `codex app-server`.

mod answer;
mod approval;
mod errors;
mod footprint;
mod log;
mod messages;
mod options;
mod proposed_call;
mod reader;
mod relay;
mod rules;
mod sandbox;
mod settings;
#[cfg(test)]
mod tests;
mod thread;
mod unreported;
mod usage;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::conversation::CLOSE_GRACE;
use super::rpc::{RefusingListener, Rpc};
use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Interactive, Launch, LoadedInstructions, Login,
    Profile, Reporting, RolePlace, Standby, StartupFingerprint, Vendors, spawn,
};
use crate::domain::{Failure, QuotaWindow};
use crate::policy::{Provided, ProvidedFiles};
use crate::process::Program;
use crate::sandbox::{Protection, ShellHook};

pub struct Codex;

static PROFILE: Profile = Profile {
    programs: &["codex"],
    install: "Install it with `npm install -g @openai/codex`.",
    login: "Run `codex login`, or set the key that its config names.",
    vendors: Vendors::One,
    knows_model: |model| {
        // Bedrock puts a region and the vendor first.
        model.contains("openai.gpt-")
            || ["gpt-", "codex", "o1", "o3", "o4"].iter().any(|prefix| model.starts_with(prefix))
    },
    takes_effort: |effort| {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"].contains(&effort)
    },
    role: RolePlace::System,
    read_only: Enforcement::Held,
    reporting: Reporting::Alongside,
    takes_mcp_servers: true,
    failed_prompt: FailedPrompt::Kept,
};

#[async_trait(?Send)]
impl Driver for Codex {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// `codex login status` would say "Not logged in" of a provider that needs no login.
    async fn login(&self, launch: &Launch, patience: Duration) -> Option<Login> {
        Some(ask_once::<messages::ReadAccount>(launch, "account/read", patience).await?.login())
    }

    async fn quota(&self, launch: &Launch, patience: Duration) -> Vec<QuotaWindow> {
        let limits = ask_once::<messages::RateLimits>(launch, "account/rateLimits/read", patience).await;
        limits.map(|limits| limits.rate_limits.quota()).unwrap_or_default()
    }

    /// Its hooks and instruction files belong to a thread, which only a task starts.
    fn fingerprint(&self, launch: &Launch) -> StartupFingerprint {
        let mut fingerprint = StartupFingerprint::new(Standby::Safe);
        for folder in settings::folders(launch) {
            for name in ["config.toml", "auth.json", "hooks.json", "requirements.toml", ".env"] {
                fingerprint.file(&folder.join(name));
            }
            fingerprint.folder(&folder.join("rules"));
        }
        fingerprint.value((rules::denied_commands(launch), launch.has_budget));
        fingerprint
    }

    fn takes_schema(&self, schema: &Value) -> bool {
        schema["type"] == "object" && is_strict(schema)
    }

    fn meters_each_request(&self, _: &Backend) -> bool {
        true
    }

    /// Its own sandbox does more than Landlock alone, and cannot start inside that.
    fn shell_hook(&self, protection: &Protection) -> Option<&'static ShellHook> {
        static SHELL_HOOK: ShellHook =
            ShellHook { name: "codex", follows_users_shell: true, ..ShellHook::PLAIN };
        protection.is_whole().then_some(&SHELL_HOOK)
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        rules::allowed_commands(launch)
    }

    fn projects_deny_rules(&self, launch: &Launch) -> Vec<String> {
        rules::denied_commands(launch)
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(options::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let home = settings::home(launch);
        let skills = [
            home.join("skills"),
            home.join("plugins"),
            launch.shared_skills(),
            Path::new(settings::SYSTEM_FOLDER).join("skills"),
        ];
        Provided::of(
            skills
                .into_iter()
                .map(ProvidedFiles::SkillsBelow)
                .chain([ProvidedFiles::In(home.join("memories"))]),
        )
    }

    fn helper_program(&self) -> Option<&'static str> {
        Some("codex-code-mode-host")
    }

    fn reads_through_shell(&self) -> bool {
        true
    }

    fn takes_steering(&self) -> bool {
        true
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        // Its shared server would hold the thread after the person has left, and we could not resume it.
        Ok(Some(launch.interactive(program(launch)?, &["resume", "--no-daemon", id])))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(thread::CodexConversation::start(program(&launch)?, launch, resume).await?))
    }
}

/// Starts codex for one request about its account.
async fn ask_once<T: DeserializeOwned>(launch: &Launch, method: &str, patience: Duration) -> Option<T> {
    let mut program = program(launch).ok()?;
    program.args(["app-server"]);
    let mut rpc = Rpc::new(spawn::piped(launch, program).ok()?);
    let asking = async {
        let client = json!({"name": "understudy", "version": env!("CARGO_PKG_VERSION")});
        rpc.call::<Value>("initialize", json!({"clientInfo": client}), &mut RefusingListener).await?;
        rpc.notify("initialized", json!({}));
        rpc.call(method, json!({}), &mut RefusingListener).await
    };
    let reply = tokio::time::timeout(patience, asking).await;
    rpc.pipe.close(CLOSE_GRACE).await;
    rpc.pipe.kill().await;
    reply.ok()?.ok()
}

fn program(launch: &Launch) -> Result<Program, Failure> {
    let mut program = launch.program()?;
    program.path = native(&program.path).unwrap_or(program.path);
    if let Some(home) = launch.backend.settings_path.as_deref() {
        program.env.set("CODEX_HOME", home);
    }
    Ok(program)
}

/// The binary behind npm's launcher, which takes longer to start than codex itself.
fn native(launcher: &Path) -> Option<PathBuf> {
    let script = dunce::canonicalize(launcher).ok()?;
    if !script.ends_with("@openai/codex/bin/codex.js") {
        return None;
    }
    let package = script.parent()?.parent()?;
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = std::env::consts::ARCH.replace("x86_64", "x64").replace("aarch64", "arm64");
    let name = format!("codex-{system}-{processor}");
    let places = [package.join("node_modules/@openai").join(&name), package.with_file_name(&name)];
    let builds = places.into_iter().flat_map(|place| place.join("vendor").read_dir()).flatten().flatten();
    builds.map(|build| build.path().join("bin/codex")).find(|path| path.is_file())
}

/// codex sends a schema in OpenAI's strict mode, which rejects optional fields and most keywords.
fn is_strict(schema: &Value) -> bool {
    const KEYWORDS: &[&str] =
        &["type", "properties", "required", "additionalProperties", "items", "enum", "description"];
    let Some(object) = schema.as_object() else { return false };
    if !object.keys().all(|key| KEYWORDS.contains(&key.as_str())) {
        return false;
    }
    match schema["type"].as_str() {
        Some("object") => is_strict_object(schema),
        Some("array") => is_strict(&schema["items"]),
        other => other.is_some(),
    }
}

fn is_strict_object(schema: &Value) -> bool {
    let Some(fields) = schema["properties"].as_object() else { return false };
    let required = schema["required"].as_array();
    let is_required = |name: &String| required.is_some_and(|required| required.iter().any(|it| it == name));
    schema["additionalProperties"] == false
        && fields.iter().all(|(name, field)| is_required(name) && is_strict(field))
}
