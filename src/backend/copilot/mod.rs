//! GitHub Copilot CLI over ACP.

mod dialect;
mod footprint;
mod record;
mod settings;
mod shell_hook;

use std::path::Path;

use async_trait::async_trait;

use self::dialect::CopilotDialect;
use self::record::SessionLog;
use super::acp::{self, AcpClient};
use super::{Conversation, Driver, FailedPrompt, Interactive, Launch, LoadedInstructions, Profile, search};
use crate::domain::{Failure, ToolKind};
use crate::policy::{Provided, ProvidedFiles};
use crate::sandbox::{Protection, ShellHook};

pub struct Copilot;

static PROFILE: Profile = Profile {
    programs: &["copilot"],
    install: "Install it with `npm install -g @github/copilot`.",
    login: "Run `copilot login`, or set a valid COPILOT_GITHUB_TOKEN.",
    takes_effort: |effort| ["none", "minimal", "low", "medium", "high", "xhigh", "max"].contains(&effort),
    failed_prompt: FailedPrompt::Kept,
    ..acp::PROFILE
};

/// Which of these it has depends on the model.
const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["view"]),
    (ToolKind::Search, &["grep", "rg", "glob"]),
    (ToolKind::Edit, &["create", "edit", "apply_patch", "str_replace_editor"]),
    (ToolKind::Shell, &["bash", "powershell"]),
    (ToolKind::Web, &["web_fetch", "web_search"]),
];
const SUB_AGENT_TOOLS: [&str; 4] = ["task", "read_agent", "write_agent", "list_agents"];

#[async_trait(?Send)]
impl Driver for Copilot {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(dialect::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let home = settings::home(launch);
        let skills = [home.join("skills"), home.join("installed-plugins"), launch.shared_skills()];
        Provided::of(skills.map(ProvidedFiles::SkillsBelow))
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&shell_hook::SHELL_HOOK)
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        Ok(Some(launch.interactive(launch.program()?, &[&format!("--resume={id}")])))
    }

    async fn start(
        &self,
        mut launch: Launch,
        resume: Option<String>,
    ) -> Result<Box<dyn Conversation>, Failure> {
        settings::check_trust(&launch)?;
        let mut program = launch.program()?;
        program.env.remove("COPILOT_ALLOW_ALL");
        let model = launch.model.take();
        program.args(["--acp", "--no-ask-user", "--no-auto-update"]);
        program.option("--model", model.as_ref()).option("--reasoning-effort", launch.effort.take());
        program.args(["--excluded-tools"]).args(SUB_AGENT_TOOLS).args(launch.withheld_tools(TOOLS));
        program.args(settings::deny_rules(&launch).iter().map(|rule| format!("--deny-tool={rule}")));
        if !launch.offers(ToolKind::Mcp) {
            program.args(["--disable-builtin-mcps"]);
            let servers = settings::users_mcp_servers(&launch);
            program.args(servers.iter().map(|name| format!("--disable-mcp-server={name}")));
        }
        if !launch.mcp_servers.is_empty() {
            program.option("--additional-mcp-config", Some(settings::handed_mcp_servers(&launch)?));
        }
        search::narrow_in_ripgrep(&mut program, &launch)?;
        if let Some(confinement) = &launch.confinement {
            shell_hook::install(&mut program, &launch, confinement)?;
        }
        let model = model.or_else(|| program.env.text("COPILOT_MODEL").map(str::to_owned));
        let dialect = CopilotDialect::new(model, SessionLog::in_home(settings::home(&launch)), &launch);
        AcpClient::start(dialect, program, launch, resume).await
    }
}
