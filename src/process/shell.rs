//! Running a command to its end.

use std::io;
use std::path::Path;
use std::process::Stdio;

use futures::future::OptionFuture;
use tokio::process::Command;

use super::pipe::DRAIN;
use super::{Program, Tail, find_all, os};
use crate::config::Env;

pub struct RanCommand {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    /// The last 64 KB of its stdout and stderr together.
    pub output: String,
}

/// A command line for bash, on Windows too, since that is how the rules read one. Only text that they have
/// judged, or that the user configured, may be given to this.
pub fn shell(line: &str, env: Env, cwd: &Path) -> Command {
    os::shell(line, find_all("git", &env), |path| Program::new(path, env.clone(), cwd).command())
}

/// Runs a command made by [`shell`] or [`Program::command`]. When it ends, or this future is
/// dropped, its process group is killed.
pub async fn run(command: Command) -> io::Result<RanCommand> {
    run_into(command, Stdio::piped()).await
}

/// Like [`run`], with its stdout sent elsewhere.
pub async fn run_into(command: Command, stdout: impl Into<Stdio>) -> io::Result<RanCommand> {
    let output = Tail::default();
    Ok(RanCommand {
        code: run_with(command, stdout.into(), &output, Background::Stopped).await?,
        output: output.text(),
    })
}

/// Like [`run`], for a caller that wants the output even if it drops this future. Returns the exit code.
pub async fn run_watching(command: Command, output: &Tail) -> io::Result<Option<i32>> {
    run_with(command, Stdio::piped(), output, Background::Stopped).await
}

/// Like [`run_watching`], but what the command leaves running in the background stays.
pub async fn run_keeping(command: Command, output: &Tail) -> io::Result<Option<i32>> {
    run_with(command, Stdio::piped(), output, Background::Kept).await
}

#[derive(PartialEq)]
enum Background {
    Stopped,
    Kept,
}

async fn run_with(
    mut command: Command,
    stdout: Stdio,
    output: &Tail,
    background: Background,
) -> io::Result<Option<i32>> {
    let mut child = os::spawn(command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()))?;
    let group = os::Group::led_by(&child);
    let stdout = OptionFuture::from(child.stdout.take().map(|stdout| output.clone().fill_from(stdout)));
    let stderr = OptionFuture::from(child.stderr.take().map(|stderr| output.clone().fill_from(stderr)));
    // A task of its own, since a process in the background is killed by writing to a pipe that nobody reads.
    let reading = tokio::spawn(futures::future::join(stdout, stderr));
    let status = child.wait().await?;
    if background == Background::Kept {
        std::mem::forget(group);
    } else {
        drop(group);
    }
    tokio::time::timeout(DRAIN, reading).await.ok();
    Ok(status.code())
}
