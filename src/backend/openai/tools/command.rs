//! The `run_command` tool, for a command that the rules have allowed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::secrets::Secrets;
use super::{Output, Use};
use crate::backend::Launch;
use crate::blocking::blocking;
use crate::config::Env;
use crate::domain::text::{one_line, tail};
use crate::domain::{Event, Permission};
use crate::policy::{self, Masker};
use crate::process::{self, Fence, Tail, tree};

const DEFAULT_TIMEOUT_SECS: u32 = 300;

pub struct Shell {
    launch: Arc<Launch>,
    env: Env,
}

impl Shell {
    pub fn new(launch: &Launch, masker: &Masker) -> Self {
        let (all, backends) = (launch.env(), &launch.config.settings.backends);
        let mut env = all.clone();
        env.retain(|name| {
            !policy::is_secret_variable(name)
                && backends.values().all(|backend| backend.api_key_env.as_deref() != Some(name))
                // Such as a database's address with its password. Without PATH nothing would run.
                && (name == "PATH" || all.text(name).is_none_or(|value| masker.mask(value) == value))
        });
        env.set("NO_COLOR", "1");
        Self { launch: Arc::new(launch.clone()), env }
    }

    pub fn is_usable(&self) -> bool {
        self.launch.level > Permission::ReadOnly || Fence::is_available()
    }

    /// `masker` learns the keys in the secret files, as the command might copy them elsewhere.
    pub async fn run(&self, line: &str, masker: &mut Arc<Masker>, call: &Use<'_>) -> Output {
        let cannot = |error: io::Error| format!("The command could not be started: {error}.");
        let (launch, rules) = (self.launch.clone(), call.turn.rules().clone());
        let is_read_only = launch.level == Permission::ReadOnly;
        // A build is not fenced: it may need its `.env`, and could not read the files that it makes.
        let is_fenced = is_read_only || (policy::only_reads(line) && Fence::is_available());
        let mut command = process::shell(line, self.env.clone(), &launch.cwd);
        let prepared = blocking(move || {
            let secrets = Secrets::find(&rules, &launch.config);
            // `sort` and the shell's here-documents need somewhere to write and read back.
            let scratch = is_fenced.then(TempDir::new).transpose()?;
            if let Some(scratch) = scratch.as_ref().map(TempDir::path) {
                let fence = Fence { hidden: &secrets.paths, only_writable: is_read_only.then_some(scratch) };
                fence.put_around(command.env("TMPDIR", scratch))?;
            }
            Ok((command, secrets, scratch))
        });
        let (command, secrets, _scratch) = prepared.await.map_err(cannot)?;
        Arc::make_mut(masker).learn(secrets.keys());

        let seconds =
            self.launch.backend.settings.command_timeout_secs.map_or(DEFAULT_TIMEOUT_SECS, u32::from);
        let (limit, output) = (Duration::from_secs(seconds.into()), Tail::default());
        let ending = match tokio::time::timeout(limit, process::run_keeping(command, &output)).await {
            Ok(code) => code
                .map_err(cannot)?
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
        let (output, masker) = (output.text(), masker.clone());
        let output = blocking(move || masker.mask_with(&output, &secrets.lines).into_owned()).await;
        let kept = tail(&output, call.max_bytes);
        let cut = if kept.len() < output.len() { " Only the end of its output is shown." } else { "" };
        let was_refused = is_fenced && kept.contains("Permission denied");
        let hint =
            if was_refused { " Secret files cannot be read; search and git_diff skip them." } else { "" };
        Ok(format!("{ending}{cut}{hint}\n{kept}"))
    }
}
