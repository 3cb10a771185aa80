//! opencode over ACP.

mod dialect;
mod footprint;
mod permissions;
mod record;
mod settings;

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::{Value, json};

use self::dialect::OpencodeDialect;
use self::record::OpencodeApi;
use super::acp::{self, AcpClient};
use super::fingerprint::merge;
use super::{
    Backend, Confinement, Conversation, Driver, FailedPrompt, Interactive, Launch, LoadedInstructions,
    Profile, cache,
};
use crate::domain::text::quoted;
use crate::domain::{Failure, ToolKind, random_password};
use crate::instructions;
use crate::policy::{Provided, ProvidedFiles};
use crate::process::{self, Program};
use crate::sandbox::{Protection, ShellHook};

pub struct Opencode;

static PROFILE: Profile = Profile {
    programs: &["opencode"],
    install: "Install it with `npm install -g opencode-ai`.",
    login: "Run `opencode auth login`.",
    knows_model: |model| model.contains('/'),
    failed_prompt: FailedPrompt::KeptOnceActedOn,
    ..acp::PROFILE
};

/// An agent of our own, because a merge with the user's would put our rules in their order.
const AGENT: &str = "understudy";

static SHELL_HOOK: ShellHook = ShellHook {
    name: "opencode",
    follows_users_shell: true,
    // An MCP server that bash starts has its input connected.
    tripwire: Some(
        r#"[ "$PPID" = "$OPENCODE_PID" ] && [ -n "$BASH_EXECUTION_STRING" ] && [ /dev/fd/0 -ef /dev/null ]"#,
    ),
    ..ShellHook::PLAIN
};

#[async_trait(?Send)]
impl Driver for Opencode {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// We learn of each request's usage only from a CLI on this machine.
    fn meters_each_request(&self, backend: &Backend) -> bool {
        !backend.may_run_elsewhere()
    }

    fn shell_hook(&self, _: &Protection) -> Option<&'static ShellHook> {
        Some(&SHELL_HOOK)
    }

    fn loaded_instructions(&self, launch: &Launch) -> Option<LoadedInstructions> {
        Some(dialect::loaded_instructions(launch))
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let own = settings::config_folder(launch);
        let skills = [
            own.join("skills"),
            own.join("skill"),
            launch.env().absolute("~/.claude/skills"),
            launch.shared_skills(),
        ];
        let saved_output = ProvidedFiles::In(settings::data_folder(launch).join("tool-output"));
        Provided::of(skills.map(ProvidedFiles::SkillsBelow).into_iter().chain([saved_output]))
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        let Ok(program) = launch.program() else { return Vec::new() };
        permissions::allowed_commands(&settings::users_config(launch, &program))
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        Ok(Some(launch.interactive(launch.program()?, &["--session", id])))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        program.args(["acp", "--print-logs", "--log-level", "ERROR"]);
        let users = settings::users_config(&launch, &program);
        let mut config = settings::inline(&program, "OPENCODE_CONFIG_CONTENT");
        add_our_agent(&mut config, &launch, &users);
        // opencode has no notion of trust, and would run any project's plugins and MCP servers.
        let is_project_loaded = settings::is_trusted(&program);
        if !is_project_loaded {
            program.env.set(settings::NO_PROJECT, "true");
            merge(&mut config, json!({"instructions": instruction_files(&launch)}));
        }
        if let Some(confinement) = &launch.confinement {
            config["shell"] = json!(confinement.shell(&mut program.env)?.to_string_lossy());
            match find_ripgrep(&launch, &program) {
                Some(real) => keep_search_from_secrets(&real, &launch, confinement, &mut program)
                    .map_err(Confinement::failed)?,
                // It would download one, and search secret files too. The model can still run `grep`.
                None => config["agent"][AGENT]["permission"]["grep"] = "deny".into(),
            }
        }
        // It serves its whole API on loopback, where any command could have it run another.
        let password = random_password();
        program.env.set("OPENCODE_SERVER_PASSWORD", &password);
        let api = if launch.backend.may_run_elsewhere() {
            None
        } else {
            // The commands that opencode runs must not load it.
            let script = format!("delete process.env.BUN_INSPECT_PRELOAD;\n{}", super::acp::REQUEST_GATE);
            program.env.set("BUN_INSPECT_PRELOAD", cache::file(&launch.config, "preload.cjs", &script)?);
            Some(OpencodeApi::for_program(&mut program, password)?)
        };
        program.env.set("OPENCODE_CONFIG_CONTENT", config.to_string());
        let may_use_makers_service =
            settings::has_chosen_model(&launch, &users) || settings::has_makers_key(&launch);
        let dialect =
            OpencodeDialect { api, may_use_makers_service, is_project_loaded, ..OpencodeDialect::default() };
        AcpClient::start(dialect, program, launch, resume).await
    }
}

/// Makes our agent, with our rules, the default. `users` is the user's whole configuration.
fn add_our_agent(config: &mut Value, launch: &Launch, users: &Value) {
    let rules = permissions::table(launch, users, &settings::projects_configs(launch));
    let mut agent = json!({"mode": "primary", "permission": rules});
    if let Some(model) = users.pointer("/agent/build/model") {
        agent["model"] = model.clone();
    }
    // A title costs a model request, and a refusal would end the turn unanswered.
    let ours = json!({
        "agent": {AGENT: agent, "title": {"disable": true}}, "default_agent": AGENT,
        "experimental": {"continue_loop_on_deny": true},
    });
    merge(config, ours);
    if !launch.offers(ToolKind::Mcp) {
        for name in users["mcp"].as_object().into_iter().flat_map(|servers| servers.keys()) {
            merge(config, json!({"mcp": {name: {"enabled": false}}}));
        }
    }
}

/// The project's instruction files, which opencode leaves out along with the project's settings.
fn instruction_files(launch: &Launch) -> Vec<PathBuf> {
    let mut files = instructions::find(&launch.cwd, "AGENTS.md");
    if files.is_empty() {
        files = instructions::find(&launch.cwd, "CLAUDE.md");
    }
    for config in settings::projects_configs(launch) {
        let listed = config["instructions"].as_array().into_iter().flatten().filter_map(Value::as_str);
        files.extend(listed.flat_map(|pattern| instructions::find(&launch.cwd, pattern)));
    }
    let secrets = launch.secret_paths();
    files.retain(|file| !instructions::is_secret(file, &launch.cwd, &secrets));
    files
}

fn find_ripgrep(launch: &Launch, program: &Program) -> Option<PathBuf> {
    let downloaded = [("XDG_CACHE_HOME", ".cache"), ("XDG_DATA_HOME", ".local/share")]
        .map(|(variable, usual)| launch.settings_folder(variable, usual).join("opencode/bin/rg"));
    process::find_all("rg", &program.env).chain(downloaded).find(|path| path.is_file())
}

/// Its search tool starts the first `rg` that it finds, with hidden files included and no config file.
fn keep_search_from_secrets(
    real: &Path,
    launch: &Launch,
    confinement: &Confinement,
    program: &mut Program,
) -> io::Result<()> {
    let globs: Vec<_> =
        launch.search_exclusions().iter().map(|glob| quoted(&format!("--glob={glob}"))).collect();
    // The exclusions go just before `--`, as the last pattern that matches a file decides.
    let script = format!(
        "#!/bin/sh\nis_added=\nfor argument; do\n  shift\n  \
         if [ \"$argument$is_added\" = -- ]; then is_added=yes; set -- \"$@\" {}; fi\n  \
         set -- \"$@\" \"$argument\"\ndone\nexec {} \"$@\"\n",
        globs.join(" "),
        quoted(&real.to_string_lossy())
    );
    confinement.sandbox.stand_in("rg", script, &mut program.env)
}
