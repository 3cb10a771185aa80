//! Grok's CLI, run once for each turn. It reports nothing until it ends.

use std::fs::File;
use std::path::PathBuf;

use async_trait::async_trait;

use super::survey::read;
use super::{
    Answer, Conversation, Driver, Enforcement, FailedPrompt, Launch, Memory, Opening, Profile, Reporting,
    RolePlace, Turn, Vendors, diagnose, string_at, text_at,
};
use crate::domain::{Action, Event, Failure, Permission, Remedy};
use crate::files;
use crate::process::{self, Exit};

pub struct Grok;

static PROFILE: Profile = Profile {
    programs: &["grok"],
    install: "Install xAI's Grok CLI.",
    login: "Run `grok login`, or set a valid XAI_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| model.starts_with("grok"),
    takes_effort: |_| true,
    role: RolePlace::FirstPrompt,
    read_only: Enforcement::Unsure,
    reporting: Reporting::Before,
    takes_mcp_servers: false,
    failed_prompt: FailedPrompt::MayBeLost,
};

#[async_trait(?Send)]
impl Driver for Grok {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    async fn start(&self, launch: Launch, _: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        if launch.must_see_commands() {
            return Err(Failure::invalid(
                "grok cannot be kept from single commands, and some are denied.",
                Remedy::OtherBackend,
            ));
        }
        Ok(Box::new(Run { launch, folder: PathBuf::new() }))
    }
}

struct Run {
    launch: Launch,
    folder: PathBuf,
}

#[async_trait(?Send)]
impl Conversation for Run {
    async fn open(&mut self, opening: &Opening<'_>, _: &dyn Turn) -> Result<Memory, Failure> {
        self.folder = opening.folder.join("grok");
        Ok(Memory::Fresh)
    }

    async fn prompt(&mut self, text: &str, turn: &dyn Turn) -> Result<Answer, Failure> {
        let launch = &self.launch;
        let unwritable =
            |error| Failure::failed(format!("cannot write in {}: {error}", self.folder.display()));
        files::private_dir(&self.folder).map_err(unwritable)?;
        let scratch = tempfile::tempdir_in(&self.folder).map_err(unwritable)?;
        let (prompt, output) = (scratch.path().join("prompt"), scratch.path().join("output"));
        files::replace(&prompt, text.as_bytes()).map_err(unwritable)?;
        let sandbox = match launch.level {
            Permission::ReadOnly => "read-only",
            Permission::SafeEdit => "workspace",
            Permission::Yolo => "off",
        };
        let mut program = launch.program()?;
        program
            .args([
                "--permission-mode",
                "bypassPermissions",
                "--sandbox",
                sandbox,
                "--output-format",
                "json",
                "--verbatim",
            ])
            .option("--model", launch.model.as_ref())
            .option("--reasoning-effort", launch.effort.as_ref())
            .option("--cwd", Some(&launch.cwd))
            .option("--prompt-file", Some(&prompt));

        // The whole run counts as one command: its silence is no stall, and its edits are the turn's.
        turn.emit(Event::Started { id: "grok".into(), action: Action::Run { command: "grok".into() } });
        let ran = process::run_into(program.command(), File::create(&output).map_err(unwritable)?).await;
        let ran = ran.map_err(|error| launch.cannot_start(&program, &error))?;
        turn.emit(Event::Finished { id: "grok".into(), ok: ran.code == Some(0) });
        launch.stderr.push(ran.output.as_bytes());

        let output = read(&output).unwrap_or_default();
        let documents = std::iter::once(output.as_str()).chain(output.lines().rev());
        let mut replies = documents.flat_map(serde_json::from_str::<serde_json::Value>);
        let Some(reply) = replies.find(|reply| reply["type"] == "error" || reply.get("stopReason").is_some())
        else {
            return Err(diagnose::ended(&Exit { code: ran.code, stderr: ran.output }));
        };
        turn.emit(Event::Opened { backend_session_id: string_at(&reply, "/sessionId"), model: None });
        turn.emit(Event::Said { text: text_at(&reply, "/text").into() });
        match text_at(&reply, "/stopReason") {
            "EndTurn" | "end_turn" => Ok(Answer::Complete),
            "" => Err(diagnose::failure(None, text_at(&reply, "/message"))),
            other => Ok(Answer::Limited(format!("grok stopped early ({other})"))),
        }
    }

    fn is_running(&mut self) -> bool {
        false
    }

    async fn close(&mut self, _: Option<&dyn Turn>) {}
}
