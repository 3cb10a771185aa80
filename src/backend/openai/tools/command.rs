//! The `run_command` tool, for a command that the rules have allowed.

use std::sync::Arc;
use std::time::Duration;

use super::{Output, Use};
use crate::backend::Launch;
use crate::blocking::blocking;
use crate::config::Env;
use crate::domain::text::{one_line, tail};
use crate::domain::{Event, Permission};
use crate::policy::Masker;
use crate::process::{self, Tail, tree};

const DEFAULT_TIMEOUT_SECS: u32 = 300;

pub struct Shell {
    launch: Arc<Launch>,
    env: Env,
}

impl Shell {
    pub fn new(launch: &Launch) -> Self {
        let mut env = launch.commands_env();
        env.set("NO_COLOR", "1");
        Self { launch: Arc::new(launch.clone()), env }
    }

    /// At `read-only` it runs commands only where the kernel keeps them from writing.
    pub fn is_usable(&self) -> bool {
        self.launch.level > Permission::ReadOnly || self.launch.confinement.is_some()
    }

    /// `masker` learns the credentials in the secret files, as the command might copy them elsewhere.
    pub async fn run(&self, line: &str, masker: &mut Arc<Masker>, call: &Use<'_>) -> Output {
        let cannot = |error: &dyn std::fmt::Display| format!("The command could not be started: {error}");
        let (env, cwd) = (self.env.clone(), &self.launch.cwd);
        let command = match &self.launch.confinement {
            Some(confinement) => confinement.command(line, env, cwd).map_err(|failure| cannot(&failure))?,
            None => process::shell(line, env, cwd),
        };
        let (launch, rules) = (self.launch.clone(), call.turn.rules().clone());
        let credentials = blocking(move || rules.credentials_in_files(&launch.config)).await;
        Arc::make_mut(masker).learn(credentials);

        let seconds =
            self.launch.backend.settings.command_timeout_secs.map_or(DEFAULT_TIMEOUT_SECS, u32::from);
        let (limit, output) = (Duration::from_secs(seconds.into()), Tail::default());
        let ending = match tokio::time::timeout(limit, process::run_keeping(command, &output)).await {
            Ok(code) => code
                .map_err(|error| cannot(&error))?
                .map_or("Ended by a signal.".to_owned(), |code| format!("Exit code {code}.")),
            Err(_) => {
                tree::stop_own().await;
                let text = format!(
                    "`{}` was stopped after {seconds} s (command_timeout_secs).",
                    one_line(line, 100)
                );
                call.turn.emit(Event::Note { text: text.clone() });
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
