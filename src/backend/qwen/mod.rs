//! Qwen Code over ACP.

mod dialect;
mod footprint;
mod settings;

use std::path::Path;

use async_trait::async_trait;

use self::dialect::QwenDialect;
use super::acp::{self, AcpClient};
use super::{
    Backend, Confinement, Conversation, Driver, FailedPrompt, Interactive, Launch, LoadedInstructions,
    Profile, cache, search,
};
use crate::domain::{Failure, ToolKind};
use crate::policy::{Denial, Provided, ProvidedFiles};
use crate::sandbox::{Protection, ShellHook};

pub struct Qwen;

static PROFILE: Profile = Profile {
    programs: &["qwen"],
    install: "Install it with `npm install -g @qwen-code/qwen-code`.",
    login: "Run `qwen` once to sign in, or set a valid key for its provider.",
    knows_model: |model| model.starts_with("qwen"),
    failed_prompt: FailedPrompt::KeptOnceActedOn,
    ..acp::PROFILE
};

/// qwen looks for `bash` on its `PATH`, for hooks and MCP servers too. Only commands get this variable.
const IS_COMMAND: &str = r#"[ "$QWEN_CODE" = 1 ]"#;

static SHELL_HOOK: ShellHook =
    ShellHook { name: "qwen", only_if: Some(IS_COMMAND), tripwire: Some(IS_COMMAND), ..ShellHook::PLAIN };

#[async_trait(?Send)]
impl Driver for Qwen {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(dialect::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let home = settings::home(launch);
        let skills = [home.join("skills"), home.join("extensions"), launch.shared_skills()];
        let saved_output = ProvidedFiles::WithExtension { root: home.join("tmp"), extension: "output" };
        let files = skills.map(ProvidedFiles::SkillsBelow).into_iter().chain([saved_output]);
        Provided { tools: vec![dialect::SKILL.to_owned()], ..Provided::of(files) }
    }

    fn meters_each_request(&self, _: &Backend) -> bool {
        true
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&SHELL_HOOK)
    }

    fn asks_about_every_command(&self) -> bool {
        true
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        settings::allowed_commands(launch)
    }

    fn projects_deny_rules(&self, launch: &Launch) -> Vec<String> {
        settings::denied_commands(launch)
    }

    /// It holds a rule only against the folder in which a search starts.
    fn projects_other_denials(&self, launch: &Launch) -> Vec<Denial> {
        settings::unreadable_files(launch).into_iter().map(Denial::Search).collect()
    }

    fn takes_steering(&self) -> bool {
        true
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        Ok(Some(launch.interactive(launch.program()?, &["--resume", id])))
    }

    async fn start(
        &self,
        mut launch: Launch,
        resume: Option<String>,
    ) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        // Over ACP it can select only the models that its settings list.
        program.args(["--acp", "--approval-mode", "default"]).option("--model", launch.model.take());
        if !launch.offers(ToolKind::Mcp) {
            let handed = launch.mcp_servers.keys().map(String::as_str).chain(["__none__"]);
            program.args(handed.flat_map(|name| ["--allowed-mcp-server-names", name]));
        }
        let ours = cache::file(&launch.config, "settings.json", &settings::ours(&launch).to_string())?;
        program.env.set(settings::SYSTEM_FILE, ours);
        // In its own sandbox it would start again in a container.
        program.env.set("QWEN_SANDBOX", "false");
        search::narrow_in_node(&mut program, &launch, &[include_str!("preload.cjs"), acp::REQUEST_GATE])?;
        search::narrow_in_ripgrep(&mut program, &launch)?;
        if let Some(confinement) = &launch.confinement {
            let shell = confinement.shell(&mut program.env)?;
            confinement.sandbox.put_on_path(&shell, &mut program.env).map_err(Confinement::failed)?;
        }
        AcpClient::start(QwenDialect::default(), program, launch, resume).await
    }
}
