//! cursor-agent in print mode: one process for each turn.

mod footprint;
mod messages;
mod reader;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use self::messages::CursorMessage;
use self::reader::CursorReader;
use super::conversation::CLOSE_GRACE;
use super::reading::deliver;
use super::{
    Backend, Conversation, Driver, Enforcement, FailedPrompt, Interactive, Launch, Login, Opening, Profile,
    PromptEnd, Reporting, Resumption, RolePlace, TurnHandle, Vendors, diagnose, probe, spawn,
};
use crate::config::Config;
use crate::domain::text::json_in;
use crate::domain::{Billing, Failure, Image, Permission};
use crate::process::{self, Pipe, Program};

pub struct CursorAgent;

static PROFILE: Profile = Profile {
    programs: &["cursor-agent"],
    install: "Install it as https://cursor.com/cli describes.",
    login: "Run `cursor-agent login`, or set a valid CURSOR_API_KEY.",
    vendors: Vendors::Many,
    // Its ids carry a version. Other CLIs' aliases, such as `sonnet`, would end the run.
    knows_model: |model| {
        model == "auto" || (model.contains(|c: char| c.is_ascii_digit()) && !model.contains('/'))
    },
    takes_effort: |_| false,
    role: RolePlace::FirstPrompt,
    read_only: Enforcement::Unsure,
    reporting: Reporting::Alongside,
    takes_mcp_servers: false,
    failed_prompt: FailedPrompt::MayBeLost,
};

#[async_trait(?Send)]
impl Driver for CursorAgent {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// Cursor also installs itself as `agent`, but so does Grok: only where the file lives tells.
    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let is_cursors = |path: &PathBuf| {
            dunce::canonicalize(path).is_ok_and(|real| real.iter().any(|part| part == "cursor-agent"))
        };
        let renamed = || {
            process::find_all("agent", &config.env)
                .find(is_cursors)
                .filter(|_| backend.settings.command.is_none())
        };
        backend.locate(config).or_else(|failure| renamed().ok_or(failure)).map(Some)
    }

    async fn login(&self, launch: &Launch, patience: Duration) -> Option<Login> {
        if launch.env().text("CURSOR_API_KEY").is_some()
            || launch.backend.shared_key(&launch.config).is_some()
        {
            return Some(Login::Present(Some(Billing::ApiKey)));
        }
        let program = launch.program().ok()?;
        let (_, stdout) =
            probe::ask(launch, program, &["status", "--format", "json"], patience).await.ok()?;
        let is_signed_in = json_in(&stdout).pop()?["isAuthenticated"].as_bool()?;
        Some(if is_signed_in { Login::Present(Some(Billing::Subscription)) } else { Login::Missing })
    }

    fn endpoint_keys(&self) -> &'static [&'static str] {
        &["api_key_env"]
    }

    fn interactive(&self, launch: &Launch, id: &str, folder: &Path) -> Result<Option<Interactive>, Failure> {
        let mut program = launch.program()?;
        program.env.set("CURSOR_CONFIG_DIR", folder.join("cursor"));
        Ok(Some(launch.interactive(program, &[&format!("--resume={id}")])))
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        Ok(Box::new(CursorConversation { launch, id: resume, folder: PathBuf::new(), pipe: None }))
    }
}

struct CursorConversation {
    launch: Launch,
    id: Option<String>,
    /// Our private `CURSOR_CONFIG_DIR`, which also holds the chat. `--model` would otherwise
    /// overwrite the user's default.
    folder: PathBuf,
    pipe: Option<Pipe>,
}

#[async_trait(?Send)]
impl Conversation for CursorConversation {
    async fn open(&mut self, opening: &Opening<'_>, _: &dyn TurnHandle) -> Result<Resumption, Failure> {
        self.folder = opening.folder.join("cursor");
        // Given an id that it does not know, cursor starts an empty chat and says nothing.
        self.id = self.id.take().filter(|_| self.folder.is_dir());
        Ok(if self.id.is_some() { Resumption::Kept } else { Resumption::Fresh })
    }

    async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        if !images.is_empty() {
            return Err(self.launch.backend.takes_no_images());
        }
        // The last turn's process may still be saving the chat, and two cannot share one.
        self.close(None).await;
        settings::check_trust(&self.launch)?;
        settings::write(&self.folder, &self.launch, turn.rules())?;
        let pipe = self.pipe.insert(spawn::piped(&self.launch, self.program()?)?);
        pipe.send_bytes(text.into());
        pipe.close_input();
        let mut reader = CursorReader::default();
        let patience = self.launch.config.start_timeout();
        let Ok(mut next) = tokio::time::timeout(patience, pipe.next()).await else {
            return Err(super::probe::never_started(&self.launch).await);
        };
        // Nothing after the result is read: the process may stay, or its children may hold the pipe.
        while let Some(message) = next {
            let updates = reader.read(CursorMessage::parse(message));
            self.id = reader.chat.take().or(self.id.take());
            if let Some(ending) = deliver(updates, turn) {
                return ending;
            }
            next = pipe.next().await;
        }
        Err(diagnose::ended(&pipe.exit().await))
    }

    fn is_running(&mut self) -> bool {
        true
    }

    async fn close(&mut self, _: Option<&dyn TurnHandle>) {
        if let Some(mut pipe) = self.pipe.take() {
            pipe.close(CLOSE_GRACE).await;
            pipe.kill().await;
        }
    }
}

impl CursorConversation {
    fn program(&self) -> Result<Program, Failure> {
        let launch = &self.launch;
        let mut program = launch.program()?;
        program
            .args(["-p", "--output-format", "stream-json", "--trust"])
            .option("--workspace", Some(&launch.cwd));
        // Leaving out `--force` does not stop edits, and plan mode loses the answer.
        match launch.level {
            Permission::ReadOnly => program.args(["--mode", "ask"]),
            Permission::SafeEdit => &mut program,
            Permission::Yolo => program.args(["--force"]),
        };
        program
            .option("--model", launch.model.as_ref())
            .args(self.id.iter().map(|id| format!("--resume={id}")));
        program.env.set("CURSOR_CONFIG_DIR", &self.folder);
        program.env.set("NO_OPEN_BROWSER", "1");
        if program.env.text("CURSOR_API_KEY").is_none()
            && let Some(key) = launch.backend.shared_key(&launch.config)
        {
            program.env.set("CURSOR_API_KEY", key);
        }
        Ok(program)
    }
}
