//! Reading a program's stderr as it comes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::ChildStderr;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::lines::MAX_LINE_BYTES;
use super::os;

const BUFFER_BYTES: usize = 16 << 10;

/// Is given each line, and returns whether to keep it.
pub type LogFilter = Box<dyn FnMut(&str) -> bool + Send>;

pub struct StderrReader {
    pub task: JoinHandle<()>,
    /// Each is answered once all that the program has written is read.
    waiting: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl StderrReader {
    pub fn start(source: ChildStderr, tail: Tail, filter: Option<LogFilter>) -> Self {
        let (waiting, requests) = mpsc::unbounded_channel();
        let task = match filter {
            Some(filter) => tokio::spawn(read_through(filter, source, tail, requests)),
            None => tokio::spawn(tail.fill_from(source)),
        };
        Self { task, waiting }
    }

    /// Returns when the filter has seen each line that has been written so far.
    pub async fn catch_up(&self) {
        let (sender, done) = oneshot::channel();
        if self.waiting.send(sender).is_ok() {
            done.await.ok();
        }
    }
}

async fn read_through(
    mut filter: LogFilter,
    mut source: ChildStderr,
    tail: Tail,
    mut requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) {
    let (mut buffer, mut line) = (vec![0; BUFFER_BYTES], Vec::new());
    let mut pass_on = |line: &mut Vec<u8>| {
        if filter(&String::from_utf8_lossy(line)) {
            tail.push(line);
        }
        line.clear();
    };
    // Dropping one answers it.
    let mut waiting = Vec::new();
    loop {
        tokio::select! {
            read = source.read(&mut buffer) => {
                let Ok(count @ 1..) = read else { return pass_on(&mut line) };
                for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
                    line.extend(piece);
                    if piece.ends_with(b"\n") || line.len() > MAX_LINE_BYTES {
                        pass_on(&mut line);
                    }
                }
            }
            Some(request) = requests.recv() => waiting.push(request),
        }
        if !waiting.is_empty() && !os::has_unread(&source) {
            waiting.clear();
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
