use std::io::IsTerminal;

use clap::Args;
use serde_json::json;

use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use crate::domain::{Failure, SessionId};
use crate::process::{self, Program};
use crate::session;

/// Open a session in its own CLI, to take it over
///
/// The CLI runs under its own rules. Once you leave it, the session can go on, and knows what was said.
#[derive(Args)]
pub struct ResumeCommand {
    /// The session: its id, the start of that, or `last`
    #[arg(default_value = "last")]
    id: SessionId,
}

impl ResumeCommand {
    pub async fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let id = session::find(sessions, &self.id)?;
        if !std::io::stdin().is_terminal() {
            let remedy = format!("In a script, use `understudy run --session {id} PROMPT`.");
            return Err(Failure::invalid("resume needs a terminal.", remedy));
        }
        let handed = session::hand_over(sessions, &id).await?;
        let Program { path, args, env, cwd } = &handed.interactive.program;
        output.aside(
            Tone::Warning,
            &format!("Opening {id} in {}, in {}. What is changed there counts as your own work, and undo leaves it.", handed.backend, cwd.display()),
        );
        // Ctrl-C is for the CLI.
        process::defer_termination();
        let mut command = tokio::process::Command::new(path);
        let status = command.args(args).current_dir(cwd).env_clear().envs(env.vars()).status().await;
        let status = status.map_err(Failure::cannot(&format!("start {}", path.display())))?;
        output.json_or(&json!({"session_id": id, "exit_code": status.code()}), || {
            output.aside(Tone::Quiet, &format!("To continue: understudy run --session {id} PROMPT"));
        });
        Ok(u8::from(!status.success()))
    }
}
