//! Reading a program's stderr as it comes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::lines::MAX_LINE_BYTES;
use super::log_source::LogSource;

/// No less than a page of memory, as a narrow pipe must be read in one piece.
const BUFFER_BYTES: usize = 64 << 10;

type Judge = Box<dyn FnMut(&str) -> LineHandling + Send>;

/// Decides what becomes of each line of a program's log.
pub struct LogFilter {
    pub judge: Judge,
    /// Whether [`LineHandling::Hold`] has to make the program wait. That makes each line cost a little more.
    pub holds_program: bool,
}

pub enum LineHandling {
    Keep,
    Skip,
    /// Skips it, and has the program wait at its next line until this is answered. If the sender is dropped, the
    /// program waits for ever.
    Hold(oneshot::Receiver<()>),
}

pub struct StderrReader {
    pub task: JoinHandle<()>,
    /// Each is answered once all that the program has written is read.
    waiting: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl StderrReader {
    pub fn start(source: LogSource, tail: Tail, filter: Option<LogFilter>) -> Self {
        let (waiting, requests) = mpsc::unbounded_channel();
        let judge = filter.map(|filter| filter.judge);
        let reading = Reading { source, tail, judge, requests, line: Vec::new() };
        Self { task: tokio::spawn(reading.run()), waiting }
    }

    /// Returns when the filter has seen each line that has been written so far.
    pub async fn catch_up(&self) {
        let (sender, done) = oneshot::channel();
        if self.waiting.send(sender).is_ok() {
            done.await.ok();
        }
    }
}

struct Reading {
    source: LogSource,
    tail: Tail,
    judge: Option<Judge>,
    /// From [`StderrReader::catch_up`]. Dropping one answers it.
    requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    /// The part of a line that has come so far.
    line: Vec<u8>,
}

impl Reading {
    async fn run(mut self) {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut waiting = Vec::new();
        loop {
            tokio::select! {
                read = self.source.read(&mut buffer) => {
                    let Ok(count @ 1..) = read else { return drop(self.end_line()) };
                    for release in self.take(&buffer[..count]) {
                        waiting.clear();
                        self.hold_until(release).await;
                    }
                    self.source.let_go_on(&mut buffer[..count]);
                }
                Some(request) = self.requests.recv() => waiting.push(request),
            }
            if !waiting.is_empty() && !self.source.has_unread() {
                waiting.clear();
            }
        }
    }

    /// Returns the holds that the lines in `bytes` call for.
    fn take(&mut self, bytes: &[u8]) -> Vec<oneshot::Receiver<()>> {
        let mut holds = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            // With no filter, a prompt for a login is seen though its line has not ended.
            if piece.ends_with(b"\n") || self.line.len() > MAX_LINE_BYTES || self.judge.is_none() {
                holds.extend(self.end_line());
            }
        }
        holds
    }

    fn end_line(&mut self) -> Option<oneshot::Receiver<()>> {
        let line = std::mem::take(&mut self.line);
        match self.judge.as_mut().map_or(LineHandling::Keep, |judge| judge(&String::from_utf8_lossy(&line))) {
            LineHandling::Keep => self.tail.push(&line),
            LineHandling::Skip => {}
            LineHandling::Hold(release) => return Some(release),
        }
        None
    }

    /// A program that is held writes nothing, so there is nothing to catch up with meanwhile.
    async fn hold_until(&mut self, release: oneshot::Receiver<()>) {
        let released = async {
            if release.await.is_err() {
                self.source.hold_to_the_end().await;
            }
        };
        let answer_requests = async {
            while self.requests.recv().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = released => {}
            () = answer_requests => {}
        }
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
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(count @ 1..) = source.read(&mut buffer).await {
            self.push(&buffer[..count]);
        }
    }

    fn bytes(&self) -> std::sync::MutexGuard<'_, VecDeque<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
