use std::io;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::lines::{Lines, MAX_LINE_BYTES, ParsedLine, encode};
use super::log_source::LogSource;
use super::stderr::{LogFilter, StderrReader, Tail};
use super::{Program, os};

/// How long output is still read after a program has exited, as its children may hold the pipe.
pub(super) const DRAIN: Duration = Duration::from_millis(150);

/// A running program that speaks JSON lines on its stdin and stdout.
pub struct Pipe {
    child: Child,
    input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    output: Lines<ChildStdout>,
    stderr: Tail,
    stderr_reader: StderrReader,
    drain_until: Option<Instant>,
}

/// How a program went, for when it has ended without an answer.
pub struct ProgramExit {
    /// `None` when a signal ended it, or it only closed its output.
    pub code: Option<i32>,
    pub stderr: String,
}

impl Pipe {
    /// Its stderr, and any line of stdout that is not JSON, goes to `stderr`.
    pub fn spawn(program: &Program, stderr: Tail) -> io::Result<Self> {
        Self::of_command(program.command(), stderr, None)
    }

    pub fn of_command(mut command: Command, stderr: Tail, filter: Option<LogFilter>) -> io::Result<Self> {
        let holds_program = filter.as_ref().is_some_and(|filter| filter.holds_program);
        let (narrow, log_sink) = holds_program.then(LogSource::narrow).flatten().unzip();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_sink.unwrap_or_else(Stdio::piped));
        let mut child = os::spawn(&mut command)?;
        let log_source = narrow.or(child.stderr.take().map(LogSource::Plain));
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(log_source);
        let ((mut stdin, stdout), errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        // Writing is its own task, because a program may fill its output before it reads.
        let (input, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = queue.recv().await
                && stdin.write_all(&bytes).await.and(stdin.flush().await).is_ok()
            {}
        });
        let stderr_reader = StderrReader::start(errors, stderr.clone(), filter);
        Ok(Self {
            child,
            input: Some(input),
            output: Lines::new(stdout),
            stderr,
            stderr_reader,
            drain_until: None,
        })
    }

    /// A failed write is not reported: the program has gone, and reading tells why.
    pub fn send(&self, message: &Value) {
        self.send_bytes(encode(message).unwrap_or_default());
    }

    pub fn send_bytes(&self, bytes: Vec<u8>) {
        if let Some(input) = &self.input {
            input.send(bytes).ok();
        }
    }

    /// Closes its stdin, after what was sent before.
    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// The next JSON object, or `None` once the program has ended. Safe to cancel.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let line = match self.drain_until {
                Some(deadline) => timeout_at(deadline, self.output.next()).await.ok()?,
                None => tokio::select! {
                    line = self.output.next() => line,
                    _ = self.child.wait() => {
                        self.drain_until = Some(Instant::now() + DRAIN);
                        continue;
                    }
                },
            };
            match line? {
                ParsedLine::Json(value @ Value::Object(_)) => return Some(value),
                ParsedLine::Json(_) => {}
                ParsedLine::Other(text) => self.stderr.push(text.as_bytes()),
                ParsedLine::TooLong => {
                    let notice = format!("understudy: skipped a line of over {} MB\n", MAX_LINE_BYTES >> 20);
                    self.stderr.push(notice.as_bytes());
                }
            }
        }
    }

    /// Returns when the [`LogFilter`] has seen all that the program has logged so far.
    pub async fn catch_up_with_log(&self) {
        self.stderr_reader.catch_up().await;
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Call once [`Self::next`] has returned `None`.
    pub async fn exit(&mut self) -> ProgramExit {
        let status = timeout(Duration::from_secs(1), self.child.wait()).await;
        if !self.stderr_reader.task.is_finished() {
            timeout(DRAIN, &mut self.stderr_reader.task).await.ok();
        }
        ProgramExit {
            code: status.ok().and_then(Result::ok).and_then(|status| status.code()),
            stderr: self.stderr.text(),
        }
    }

    /// A guard that kills the program and its children when it is dropped. Take it just after the start.
    pub fn group(&self) -> impl Send + use<> {
        os::Group::led_by(&self.child)
    }

    /// Ends the program alone, and not its children.
    pub async fn kill(&mut self) {
        self.child.kill().await.ok();
    }

    /// Closes its stdin and gives it `grace` to save its state and leave.
    pub async fn close(&mut self, grace: Duration) {
        self.close_input();
        let leave = async {
            while self.next().await.is_some() {}
            self.child.wait().await
        };
        timeout(grace, leave).await.ok();
    }
}
