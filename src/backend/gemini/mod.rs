//! Gemini CLI over ACP.

mod dialect;
mod footprint;
mod hook;
mod policy;
mod settings;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use self::dialect::GeminiDialect;
use self::settings::{is_trusted, user_folder};
use super::acp::{self, AcpClient};
use super::{
    Backend, Confinement, Conversation, Driver, Enforcement, FailedPrompt, Interactive, Launch,
    LoadedInstructions, Login, Profile, Standby, StartupFingerprint, Vendors, cache, search,
};
use crate::config::Config;
use crate::domain::{Failure, Reason, ToolKind};
use crate::policy::{Provided, ProvidedFiles};
use crate::process::Program;
use crate::sandbox::{Protection, ShellHook, ShellInput};

pub struct Gemini;

static PROFILE: Profile = Profile {
    programs: &["gemini"],
    install: "Install it with `npm install -g @google/gemini-cli`.",
    login: "Run `gemini` once to sign in, or set a valid GEMINI_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| {
        ["gemini-", "gemma-"].iter().any(|prefix| model.starts_with(prefix))
            || ["pro", "flash", "flash-lite"].contains(&model)
    },
    takes_effort: |_| false,
    read_only: Enforcement::Held,
    failed_prompt: FailedPrompt::KeptOnceActedOn,
    ..acp::PROFILE
};

/// gemini looks for `bash` on its `PATH`, for hooks and MCP servers too. Only commands get this variable.
const IS_COMMAND: &str = r#"[ -n "$GEMINI_CLI_IN_SHELL" ]"#;

static SHELL_HOOK: ShellHook = ShellHook {
    name: "gemini",
    follows_users_shell: false,
    only_if: Some(IS_COMMAND),
    tripwire: Some(IS_COMMAND),
    read: |script| {
        let inner = script.split_once("' EXIT\n").and_then(|(_, rest)| rest.rsplit_once("\n)\n__code=$?"));
        ShellInput::Command(inner.map_or(script, |(command, _)| command).to_owned())
    },
    ..ShellHook::PLAIN
};

#[async_trait(?Send)]
impl Driver for Gemini {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// With an address of its own and no key, it would send the user's key or login there.
    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let has = |name: &str| backend.settings.env.contains_key(name);
        if backend.name != "gemini" && has("GOOGLE_GEMINI_BASE_URL") && !has("GEMINI_API_KEY") {
            return Err(Failure::new(
                Reason::SignedOut,
                format!("{} has an address and no key.", backend.name),
            )
            .and(format!("Set GEMINI_API_KEY in env under [backends.{}].", backend.name)));
        }
        backend.locate(config).map(Some)
    }

    async fn login(&self, launch: &Launch, _: Duration) -> Option<Login> {
        Some(settings::login(launch))
    }

    /// It would start node a second time.
    fn speed_up_probe(&self, program: &mut Program) {
        program.env.set("GEMINI_CLI_NO_RELAUNCH", "true");
    }

    /// Under these names it chooses a model for each prompt, and says which only afterwards.
    fn priced_like(&self, _: &Launch, model: &str) -> Option<&'static str> {
        match model {
            "flash" | "flash-lite" => Some("gemini-3.5-flash"),
            _ => (model.is_empty() || model == "pro" || model.starts_with("auto"))
                .then_some("gemini-3.1-pro-preview"),
        }
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(dialect::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let user = user_folder(launch);
        let skills = [user.join("skills"), user.join("extensions"), launch.shared_skills()];
        let saved_output = ProvidedFiles::InFoldersNamed { root: user.join("tmp"), name: "tool-outputs" };
        Provided::of(skills.map(ProvidedFiles::SkillsBelow).into_iter().chain([saved_output]))
    }

    fn fingerprint(&self, launch: &Launch) -> StartupFingerprint {
        let mut fingerprint = StartupFingerprint::new(Standby::Safe);
        let user = user_folder(launch);
        let project = launch.cwd.join(".gemini");
        for folder in [
            &user,
            &project,
            Path::new("/etc/gemini-cli"),
            Path::new("/Library/Application Support/GeminiCli"),
        ] {
            fingerprint.settings(&folder.join("settings.json"));
            fingerprint.file(&folder.join("system-defaults.json"));
            for part in ["policies", "extensions", "skills", "agents"] {
                fingerprint.folder(&folder.join(part));
            }
        }
        for folder in launch.cwd.ancestors().chain(user.parent()) {
            fingerprint.file(&folder.join(".env"));
            fingerprint.file(&folder.join(".gemini/.env"));
        }
        fingerprint.value((is_trusted(launch), user.join("oauth_creds.json").exists()));
        fingerprint.value(policy::projects_denials(launch, &user.join("policies")));
        fingerprint.file(&user.join("google_accounts.json"));
        fingerprint
    }

    /// We learn of each request's usage only from a CLI on this machine.
    fn meters_each_request(&self, backend: &Backend) -> bool {
        !backend.may_run_elsewhere()
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&SHELL_HOOK)
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        let mut folders = vec![user_folder(launch)];
        folders.extend(is_trusted(launch).then(|| launch.cwd.join(".gemini")));
        folders.iter().flat_map(|folder| policy::allowed_commands(folder)).collect()
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        Ok(Some(launch.interactive(launch.program()?, &["--resume", id])))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        // Over ACP, `--skip-trust` would run an untrusted project's hooks, so it is never passed.
        program.args(["--acp", "--approval-mode", "default"]);
        add_policies(&mut program, &launch)?;
        if !launch.offers(ToolKind::Mcp) {
            let handed = launch.mcp_servers.keys().map(String::as_str).chain(["__none__"]);
            program.args(handed.flat_map(|name| ["--allowed-mcp-server-names", name]));
        }
        // It reads nothing outside these folders. Each edit still comes to us.
        program
            .option("--include-directories", crate::policy::rest_of_repository(&launch.cwd, &launch.config));
        preload(&mut program, &launch)?;
        // In its own sandbox it would start again in a container, and never answer over ACP.
        program.env.set("GEMINI_SANDBOX", "false");
        if let Some(confinement) = &launch.confinement {
            let shell = confinement.shell(&mut program.env)?;
            confinement.sandbox.put_on_path(&shell, &mut program.env).map_err(Confinement::failed)?;
            // Each script writes a file in gemini's own temporary folder.
            program.env.set("TMPDIR", confinement.sandbox.temporary());
        }
        AcpClient::start(GeminiDialect::new(settings::login(&launch).billing()), program, launch, resume)
            .await
    }
}

fn add_policies(program: &mut Program, launch: &Launch) -> Result<(), Failure> {
    let users = user_folder(launch).join("policies");
    let ours = policy::text(launch, &users);
    for text in [ours].into_iter().chain(policy::projects_denials(launch, &users)) {
        program.option("--policy", Some(cache::file(&launch.config, "policy.toml", &text)?));
    }
    // Any `--policy` displaces the user's own.
    if users.is_dir() {
        program.option("--policy", Some(users));
    }
    Ok(())
}

/// Loads our scripts into gemini's node. They also halve its start-up: gemini would start node a second time only to
/// get a larger heap, which we ask for directly, and node can keep its compiled code.
fn preload(program: &mut Program, launch: &Launch) -> Result<(), Failure> {
    search::narrow_in_node(program, launch, &[include_str!("preload.cjs"), acp::REQUEST_GATE])?;
    let options = program.env.text("NODE_OPTIONS").unwrap_or_default();
    program.env.set("NODE_OPTIONS", format!("--max-old-space-size=8192 {options}"));
    Ok(())
}
