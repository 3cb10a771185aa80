//! Running a command to its end.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;

use futures::future::OptionFuture;
use tokio::process::Command;

use super::pipe::DRAIN;
use super::{Program, Tail, os};
use crate::config::Env;

pub struct Ran {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    /// The last 64 KB of its stdout and stderr together.
    pub output: String,
}

/// A command line for the system's shell. Only text that the rules have judged, or that the user
/// configured, may be given to this.
pub fn shell(line: &str, env: Env, cwd: &Path) -> Command {
    os::shell(line, &env.clone(), |path| Program::new(path, env, cwd).command())
}

/// Runs a command made by [`shell`] or [`Program::command`]. When it ends, or this future is
/// dropped, its process group is killed.
pub async fn run(command: Command) -> io::Result<Ran> {
    run_into(command, Stdio::piped()).await
}

/// Like [`run`], with its stdout sent elsewhere.
pub async fn run_into(command: Command, stdout: impl Into<Stdio>) -> io::Result<Ran> {
    let output = Tail::default();
    Ok(Ran { code: run_with(command, stdout.into(), &output).await?, output: output.text() })
}

/// Like [`run`], for a caller that wants the output even if it drops this future. Returns the exit code.
pub async fn run_keeping(command: Command, output: &Tail) -> io::Result<Option<i32>> {
    run_with(command, Stdio::piped(), output).await
}

async fn run_with(mut command: Command, stdout: Stdio, output: &Tail) -> io::Result<Option<i32>> {
    let mut child = os::spawn(command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()))?;
    let group = os::Group::led_by(&child);
    let stdout = OptionFuture::from(child.stdout.take().map(|stdout| output.clone().fill_from(stdout)));
    let stderr = OptionFuture::from(child.stderr.take().map(|stderr| output.clone().fill_from(stderr)));
    let mut reading = pin!(futures::future::join(stdout, stderr));
    let status = tokio::select! {
        _ = &mut reading => child.wait().await?,
        status = child.wait() => {
            drop(group);
            tokio::time::timeout(DRAIN, reading).await.ok();
            status?
        }
    };
    Ok(status.code())
}
