//! The `run_command` tool, for a command that the rules have allowed.

use std::rc::Rc;

use super::output::ToolOutput;
use super::running::RunningTool;
use crate::agent::setup::AgentSetup;
use crate::blocking::blocking;
use crate::domain::Permission;
use crate::domain::text::{one_line, tail};
use crate::policy::Masker;
use crate::process::{self, Tail, tree};

pub struct Shell {
    setup: Rc<AgentSetup>,
}

impl Shell {
    pub fn new(setup: Rc<AgentSetup>) -> Self {
        Self { setup }
    }

    /// At `read-only` it runs commands only where the kernel keeps them from writing.
    pub fn is_usable(&self) -> bool {
        self.setup.level > Permission::ReadOnly || self.setup.sandboxed_shell.is_some()
    }

    /// `masker` learns the credentials in the secret files, as the command might copy them elsewhere.
    pub async fn run(&self, line: &str, masker: &mut Masker, call: &RunningTool<'_>) -> ToolOutput {
        let cannot = |error: &dyn std::fmt::Display| format!("The command could not be started: {error}");
        let mut env = self.setup.env.clone();
        env.set("NO_COLOR", "1");
        let command = match &self.setup.sandboxed_shell {
            Some(shell) => shell(line, env).map_err(|failure| cannot(&failure))?,
            None => process::shell(line, env, &self.setup.cwd),
        };
        let config = self.setup.config.clone();
        let rules = call.turn.rules().clone();
        let credentials = blocking(move || rules.credentials_in_files(&config)).await;
        masker.learn(credentials);

        let limit = self.setup.call_timeout();
        let output = Tail::default();
        let ending = match tokio::time::timeout(limit, process::run_keeping(command, &output)).await {
            Ok(Ok(Some(code))) => format!("Exit code {code}."),
            Ok(Ok(None)) => "Ended by a signal.".to_owned(),
            Ok(Err(error)) => return Err(cannot(&error)),
            Err(_) => {
                tree::stop_own().await;
                let text = format!(
                    "`{}` was stopped after {} s (command_timeout_secs).",
                    one_line(line, 100),
                    limit.as_secs()
                );
                call.turn.note(text.clone());
                text
            }
        };
        let exact = output.text();
        let output = masker.mask_known(&exact);
        if output != exact {
            call.turn.note_masks();
        }
        let kept = tail(&output, call.max_bytes);
        let cut = if kept.len() < output.len() { " Only the end of its output is shown." } else { "" };
        Ok(format!("{ending}{cut}\n{kept}"))
    }
}
