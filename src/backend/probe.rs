//! Asking a backend for its version and its login, without a model request.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::timeout;

use super::{Account, Backend, Launch, Login, diagnose, spawn};
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Billing, Failure, Reason};
use crate::process::{self, Program, ProgramExit};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;
/// How long a backend that did not start has to tell its version, for the message that says so.
const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Probe {
    /// `None` for a backend that is no program.
    pub program: Option<PathBuf>,
    /// An error means that the program does not run.
    pub version: Result<Option<String>, Failure>,
    pub login: Login,
}

impl Probe {
    /// Each program that this starts is given `patience`. `folder` should be empty, so that no
    /// project's hooks run.
    pub async fn of(
        backend: &Backend,
        config: &Config,
        folder: &Path,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let program = backend.ready(config)?;
        // After arguments of the user's own, ours could be taken for a prompt.
        if program.is_none() || backend.settings.args.is_some() {
            return Ok(Self { program, version: Ok(None), login: Login::Unseen(None) });
        }
        let launch = Launch::plain(backend, config, folder);
        let (version, login) =
            tokio::join!(version(&launch, patience), backend.driver.login(&launch, patience));
        if login == Some(Login::Present(Some(Billing::Subscription))) {
            let windows = backend.driver.quota(&launch, patience).await;
            Account::of(backend, config, None).note_quota(windows);
        }
        Ok(Self { program, version, login: login.unwrap_or(Login::Unseen(None)) })
    }
}

/// The failure of a backend that has not become ready in time.
pub async fn never_started(launch: &Launch) -> Failure {
    let printed = match one_line(tail(launch.stderr.text().trim(), 600), 600) {
        printed if printed.is_empty() => "It printed nothing".to_owned(),
        printed => format!("It printed: {printed}"),
    };
    let mut name = launch.backend.name.clone();
    if launch.backend.settings.args.is_none()
        && let Ok(Some(number)) = version(launch, VERSION_TIMEOUT).await
    {
        name += &format!(" {number}");
    }
    let seconds = launch.config.settings.start_timeout_secs;
    Failure::new(Reason::Stalled, format!("{name} did not become ready within {seconds} s. {printed}."))
        .and("Run it in a terminal to see what it waits for, or raise start_timeout_secs.")
}

async fn version(launch: &Launch, patience: Duration) -> Result<Option<String>, Failure> {
    // A program that we do not know need not have this flag.
    let is_known = !launch.backend.profile().programs.is_empty();
    match ask(launch, launch.program()?, &["--version"], patience).await {
        Ok((ProgramExit { code: Some(0), .. }, stdout)) => {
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
) -> Result<(ProgramExit, String), Failure> {
    program.args(args);
    launch.backend.driver.speed_up_probe(&mut program);
    let run = async {
        let mut file = tempfile::tempfile()?;
        let ran = process::run_into(program.command(), file.try_clone()?).await?;
        file.rewind()?;
        let mut stdout = Vec::new();
        file.take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout)?;
        Ok((
            ProgramExit { code: ran.code, stderr: ran.output },
            String::from_utf8_lossy(&stdout).into_owned(),
        ))
    };
    match timeout(patience, run).await {
        Ok(ran) => ran.map_err(|error| spawn::failure(launch, &program, &error)),
        Err(_) => {
            let limit = humantime::format_duration(patience);
            let cause = format!("it did not answer {} within {limit}.", args.join(" "));
            Err(Failure::failed(cause).and("Run that yourself to see why."))
        }
    }
}
