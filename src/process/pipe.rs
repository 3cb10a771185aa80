use std::collections::VecDeque;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::lines::{Lines, MAX_LINE_BYTES, ParsedLine, encode};
use super::{Program, os};

/// How long output is still read after a program has exited, as its children may hold the pipe.
pub(super) const DRAIN: Duration = Duration::from_millis(150);

/// A running program that speaks JSON lines on its stdin and stdout.
pub struct Pipe {
    child: Child,
    input: Option<mpsc::UnboundedSender<Vec<u8>>>,
    output: Lines<ChildStdout>,
    stderr: Tail,
    stderr_reader: JoinHandle<()>,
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
        Self::of_command(program.command(), stderr)
    }

    pub fn of_command(mut command: Command, stderr: Tail) -> io::Result<Self> {
        let mut child =
            os::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        // Writing is its own task, because a program may fill its output before it reads.
        let (input, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(bytes) = queue.recv().await
                && stdin.write_all(&bytes).await.and(stdin.flush().await).is_ok()
            {}
        });
        let stderr_reader = tokio::spawn(stderr.clone().fill_from(errors));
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

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Call once [`Self::next`] has returned `None`.
    pub async fn exit(&mut self) -> ProgramExit {
        let status = timeout(Duration::from_secs(1), self.child.wait()).await;
        if !self.stderr_reader.is_finished() {
            timeout(DRAIN, &mut self.stderr_reader).await.ok();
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

/// The last 64 KB of a stream. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    const MAX_BYTES: usize = 64 << 10;

    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.bytes();
        kept.extend(&bytes[bytes.len().saturating_sub(Self::MAX_BYTES)..]);
        let excess = kept.len().saturating_sub(Self::MAX_BYTES);
        kept.drain(..excess);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes().make_contiguous()).into_owned()
    }

    pub fn take(&self) -> String {
        let text = self.text();
        self.bytes().clear();
        text
    }

    pub(super) async fn fill_from(self, mut source: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = source.read(&mut buffer).await {
            self.push(&buffer[..count]);
        }
    }

    fn bytes(&self) -> std::sync::MutexGuard<'_, VecDeque<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
