//! Asking a backend for its version and its login, without a model request.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::timeout;

use super::{Account, Backend, Launch, diagnose};
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Billing, Failure, Reason};
use crate::process::{self, Exit, Program};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub struct Probe {
    /// `None` for a backend that is no program.
    pub program: Option<PathBuf>,
    /// An error means that the program does not run.
    pub version: Result<Option<String>, Failure>,
    pub login: Login,
}

/// What the backend has to sign in with. Only a model request would show that it is still valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Present(Option<Billing>),
    Missing,
    /// Its settings may say who pays, but the credentials are where we cannot look.
    Unseen(Option<Billing>),
}

impl Login {
    pub fn billing(self) -> Option<Billing> {
        match self {
            Self::Present(billing) | Self::Unseen(billing) => billing,
            Self::Missing => None,
        }
    }
}

impl Backend {
    /// Each program that this starts is given `patience`. `folder` should be empty, so that no
    /// project's hooks run.
    pub async fn probe(&self, config: &Config, folder: &Path, patience: Duration) -> Result<Probe, Failure> {
        let Some(program) = self.ready(config)? else {
            return Ok(Probe { program: None, version: Ok(None), login: Login::Unseen(None) });
        };
        let launch = Launch::plain(self, config, folder);
        // After arguments of the user's own, ours could be taken for a prompt.
        if self.settings.args.is_some() {
            return Ok(Probe { program: Some(program), version: Ok(None), login: Login::Unseen(None) });
        }
        let (version, login) = tokio::join!(version(&launch, patience), self.driver.login(&launch, patience));
        if login == Some(Login::Present(Some(Billing::Subscription))) {
            Account::of(self, config, None).note_quota(self.driver.quota(&launch, patience).await);
        }
        Ok(Probe { program: Some(program), version, login: login.unwrap_or(Login::Unseen(None)) })
    }
}

impl Launch {
    /// The failure of a backend that has not become ready in time.
    pub async fn never_started(&self) -> Failure {
        const PATIENCE: Duration = Duration::from_secs(3);
        let (name, seconds) = (&self.backend.name, self.config.settings.start_timeout_secs);
        let printed = match one_line(tail(self.stderr.text().trim(), 600), 600) {
            printed if printed.is_empty() => "It printed nothing".to_owned(),
            printed => format!("It printed: {printed}"),
        };
        let version = if self.backend.settings.args.is_none() {
            version(self, PATIENCE).await.ok().flatten()
        } else {
            None
        };
        let version = version.map(|number| format!(" {number}")).unwrap_or_default();
        Failure::new(
            Reason::Stalled,
            format!("{name}{version} did not become ready within {seconds} s. {printed}."),
        )
        .and("Run it in a terminal to see what it waits for, or raise start_timeout_secs.")
    }
}

async fn version(launch: &Launch, patience: Duration) -> Result<Option<String>, Failure> {
    // A program that we do not know need not have this flag.
    let is_known = !launch.backend.profile().programs.is_empty();
    match ask(launch, launch.program()?, &["--version"], patience).await {
        Ok((Exit { code: Some(0), .. }, stdout)) => {
            let number =
                stdout.split_whitespace().find(|word| word.contains('.') && word.contains(char::is_numeric));
            Ok(number.map(|number| one_line(number.trim_end_matches('.'), 40)))
        }
        Ok((exit, _)) if is_known => {
            Err(diagnose::ended(&exit)
                .and(format!("It may be damaged. {}", launch.backend.profile().install)))
        }
        Ok(_) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// Runs the program to its end, and returns its stdout too.
pub(super) async fn ask(
    launch: &Launch,
    mut program: Program,
    args: &[&str],
    patience: Duration,
) -> Result<(Exit, String), Failure> {
    program.args(args);
    launch.backend.driver.hasten(&mut program);
    let run = async {
        let (mut file, mut stdout) = (tempfile::tempfile()?, Vec::new());
        let ran = process::run_into(program.command(), file.try_clone()?).await?;
        file.rewind()?;
        file.take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout)?;
        Ok((Exit { code: ran.code, stderr: ran.output }, String::from_utf8_lossy(&stdout).into_owned()))
    };
    let silent = |_| {
        let (args, limit) = (args.join(" "), humantime::format_duration(patience));
        Failure::failed(format!("it did not answer {args} within {limit}."))
            .and("Run that yourself to see why.")
    };
    timeout(patience, run).await.map_err(silent)?.map_err(|error| launch.cannot_start(&program, &error))
}
