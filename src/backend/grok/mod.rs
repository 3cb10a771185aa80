//! Grok's CLI over ACP. Every call comes to us first through one of its hooks, so a refusal does not end its turn.

mod denials;
mod dialect;
mod footprint;
mod hook;
mod log;
mod settings;

use std::path::Path;

use async_trait::async_trait;

use self::dialect::GrokDialect;
use super::acp::{self, AcpClient};
use super::{
    Backend, Conversation, Driver, FailedPrompt, Interactive, Launch, LoadedInstructions, Profile, Reporting,
    Standby, StartupFingerprint, Vendors, search,
};
use crate::domain::Failure;
use crate::policy::{Denial, Provided, ProvidedFiles};
use crate::process;
use crate::sandbox::{Protection, ShellHook};

pub struct Grok;

static PROFILE: Profile = Profile {
    programs: &["grok"],
    install: "Install it with `npm install -g @xai-official/grok`.",
    login: "Run `grok login`, or set a valid XAI_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| model.starts_with("grok"),
    reporting: Reporting::Before,
    failed_prompt: FailedPrompt::Kept,
    ..acp::PROFILE
};

/// grok runs `bash -O extglob -c PREPARATION -- COMMAND`.
static SHELL_HOOK: ShellHook = ShellHook {
    name: "grok",
    only_if: Some(r#"case $4 in *__grok_user_cmd*) true;; *) false;; esac"#),
    tripwire: Some(r#"[[ $BASH_EXECUTION_STRING = *__grok_user_cmd* ]]"#),
    to_usual_form: r#"set -- -c "$6""#,
    ..ShellHook::PLAIN
};

/// Each of these costs a model request, waits for a person, or works where our hook does not reach.
const SWITCHED_OFF: [&str; 6] = [
    "GROK_TURN_SUMMARY",
    "GROK_TITLE_REFRESH",
    "GROK_MEMORY",
    "GROK_ASK_USER_QUESTION",
    "GROK_SUBAGENTS",
    "GROK_WORKFLOWS",
];

#[async_trait(?Send)]
impl Driver for Grok {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(dialect::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let home = settings::home(launch);
        let claudes = launch.env().absolute("~/.claude/skills");
        let skills = [
            home.join("skills"),
            home.join("bundled"),
            home.join("plugins"),
            claudes,
            launch.shared_skills(),
        ];
        let saved_output = ProvidedFiles::InFoldersNamed { root: home.join("sessions"), name: "terminal" };
        Provided::of(skills.map(ProvidedFiles::SkillsBelow).into_iter().chain([saved_output]))
    }

    fn fingerprint(&self, launch: &Launch) -> StartupFingerprint {
        let mut fingerprint = StartupFingerprint::new(Standby::Never);
        fingerprint.value(launch.has_budget);
        fingerprint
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

    fn projects_other_denials(&self, launch: &Launch) -> Vec<Denial> {
        denials::of_project(launch)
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
        // A leader is a process that several clients share, with an environment that is not ours.
        program
            .args(["agent", "--no-leader"])
            .option("--reasoning-effort", launch.effort.take())
            .args(["stdio"]);
        SWITCHED_OFF.iter().for_each(|variable| program.env.set(variable, "0"));
        log::turn_on(&mut program.env, &launch);
        search::narrow_in_ripgrep(&mut program, &launch)?;
        if let Some(confinement) = &launch.confinement {
            // It would run commands in zsh, if that were the user's shell.
            let bash = process::find_all("bash", &program.env).next();
            if let Some(bash) = bash {
                program.env.set("SHELL", bash);
            }
            let shell = confinement.shell(&mut program.env)?;
            program.env.set("GROK_SHELL", shell);
        }
        AcpClient::start(GrokDialect::default(), program, launch, resume).await
    }
}
