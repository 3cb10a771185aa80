//! opencode over ACP.

mod dialect;
mod footprint;
mod permissions;
mod record;

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::{Value, json};

use self::dialect::Speech;
use self::record::Api;
use super::acp::{self, Client};
use super::survey::{merge, parse_json, read_json};
use super::{
    Backend, Confinement, Conversation, Driver, FailedPrompt, Interactive, Launch, Profile, project,
};
use crate::domain::text::quoted;
use crate::domain::{Failure, ToolKind, random_password};
use crate::instructions;
use crate::policy::{Files, Provided};
use crate::process::{self, Program};
use crate::sandbox::{Protection, Seam};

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
const NO_PROJECT: &str = "OPENCODE_DISABLE_PROJECT_CONFIG";

static SEAM: Seam = Seam {
    name: "opencode",
    follows_users_shell: true,
    // An MCP server that bash starts has its input connected.
    tripwire: Some(
        r#"[ "$PPID" = "$OPENCODE_PID" ] && [ -n "$BASH_EXECUTION_STRING" ] && [ /dev/fd/0 -ef /dev/null ]"#,
    ),
    ..Seam::PLAIN
};

#[async_trait(?Send)]
impl Driver for Opencode {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// With arguments of the user's own it may run elsewhere, out of our sight.
    fn meters_each_request(&self, backend: &Backend) -> bool {
        backend.settings.args.is_none()
    }

    fn seam(&self, _: &Protection) -> Option<&'static Seam> {
        Some(&SEAM)
    }

    fn provided(&self, launch: &Launch) -> Provided {
        let own = launch.settings_folder("XDG_CONFIG_HOME", ".config").join("opencode");
        let skills = [
            own.join("skills"),
            own.join("skill"),
            launch.env().absolute("~/.claude/skills"),
            launch.shared_skills(),
        ];
        let saved_output = Files::In(data_folder(launch).join("tool-output"));
        Provided::of(skills.map(Files::SkillsBelow).into_iter().chain([saved_output]))
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        launch
            .program()
            .map(|program| permissions::allowed_commands(&users_config(launch, &program)))
            .unwrap_or_default()
    }

    fn interactive(&self, launch: &Launch, id: &str, _: &Path) -> Result<Option<Interactive>, Failure> {
        Ok(Some(launch.interactive(launch.program()?, &["--session", id])))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        program.args(["acp", "--print-logs", "--log-level", "ERROR"]);
        let users = users_config(&launch, &program);
        let mut agent = json!({"mode": "primary", "permission": permissions::table(&launch, &users, &projects_configs(&launch))});
        if let Some(model) = users.pointer("/agent/build/model") {
            agent["model"] = model.clone();
        }
        let mut config = inline(&program, "OPENCODE_CONFIG_CONTENT");
        // A title costs a model request, and a refusal would end the turn unanswered.
        let ours = json!({
            "agent": {AGENT: agent, "title": {"disable": true}}, "default_agent": AGENT,
            "experimental": {"continue_loop_on_deny": true},
        });
        merge(&mut config, ours);
        if !launch.offers(ToolKind::Mcp) {
            for name in users["mcp"].as_object().into_iter().flat_map(|servers| servers.keys()) {
                merge(&mut config, json!({"mcp": {name: {"enabled": false}}}));
            }
        }
        // opencode has no notion of trust, and would run any project's plugins and MCP servers.
        if !is_trusted(&program) {
            program.env.set(NO_PROJECT, "true");
            let mut found =
                ["AGENTS.md", "CLAUDE.md"].into_iter().map(|name| instructions::find(&launch.cwd, name));
            merge(
                &mut config,
                json!({"instructions": found.find(|files| !files.is_empty()).unwrap_or_default()}),
            );
        }
        if let Some(confinement) = &launch.confinement {
            config["shell"] = json!(confinement.shell(&mut program.env)?.to_string_lossy());
            keep_search_from_secrets(&launch, confinement, &mut program).map_err(Confinement::failed)?;
        }
        // It serves its whole API on loopback, where any command could have it run another.
        let password = random_password();
        program.env.set("OPENCODE_SERVER_PASSWORD", &password);
        // With arguments of the user's own, it may run on another machine.
        let api = launch
            .backend
            .settings
            .args
            .is_none()
            .then(|| Api::for_program(&mut program, password))
            .transpose()?;
        program.env.set("OPENCODE_CONFIG_CONTENT", config.to_string());
        let may_use_makers_service = has_chosen_model(&launch, &users) || has_makers_key(&launch);
        Client::start(Speech { api, may_use_makers_service, ..Speech::default() }, program, launch, resume)
            .await
    }
}

/// Its search tool starts the first `rg` that it finds, with hidden files included and no config file.
fn keep_search_from_secrets(
    launch: &Launch,
    confinement: &Confinement,
    program: &mut Program,
) -> io::Result<()> {
    let downloaded = [("XDG_CACHE_HOME", ".cache"), ("XDG_DATA_HOME", ".local/share")]
        .map(|(variable, usual)| launch.settings_folder(variable, usual).join("opencode/bin/rg"));
    let Some(real) = process::find_all("rg", &program.env).chain(downloaded).find(|path| path.is_file())
    else {
        return Ok(());
    };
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

fn has_chosen_model(launch: &Launch, users: &Value) -> bool {
    let picked =
        read_json(&launch.settings_folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json"));
    launch.model.is_some()
        || users["model"].is_string()
        || users["agent"]["build"]["model"].is_string()
        || picked["recent"][0]["providerID"] == "opencode"
}

fn has_makers_key(launch: &Launch) -> bool {
    launch.env().text("OPENCODE_API_KEY").is_some()
        || read_json(&data_folder(launch).join("auth.json"))["opencode"].is_object()
}

fn data_folder(launch: &Launch) -> PathBuf {
    launch.settings_folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

fn is_trusted(program: &Program) -> bool {
    matches!(program.env.text(NO_PROJECT), Some("false" | "0"))
}

/// The user's files and variables, merged in opencode's own order.
fn users_config(launch: &Launch, program: &Program) -> Value {
    let mut folders = vec![launch.settings_folder("XDG_CONFIG_HOME", ".config").join("opencode")];
    let mut files = vec![folders[0].join("config.json")];
    if is_trusted(program) {
        let above: Vec<_> = launch.cwd.ancestors().collect();
        folders.extend(above.into_iter().rev().flat_map(|folder| [folder.into(), folder.join(".opencode")]));
    }
    folders.push(program.env.absolute("~/.opencode"));
    folders.extend(program.env.path("OPENCODE_CONFIG_DIR"));
    files.extend(
        folders.iter().flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name))),
    );
    files.splice(3..3, program.env.path("OPENCODE_CONFIG"));
    let variables = [
        inline(program, "OPENCODE_CONFIG_CONTENT"),
        json!({"permission": inline(program, "OPENCODE_PERMISSION")}),
    ];
    let mut config = json!({});
    files.iter().map(|file| read_json(file)).chain(variables).for_each(|layer| merge(&mut config, layer));
    config
}

/// The project's files, outermost first. Their deny rules hold even where their code may not run.
fn projects_configs(launch: &Launch) -> Vec<Value> {
    let names = ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
    let files =
        project::folders(launch).into_iter().rev().flat_map(|folder| names.map(|name| folder.join(name)));
    files.map(|file| read_json(&file)).collect()
}

fn inline(program: &Program, variable: &str) -> Value {
    parse_json(program.env.text(variable).unwrap_or_default())
}
