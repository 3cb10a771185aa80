//! Passing a command's output on to the CLI, with credentials masked.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::opened_secrets::OpenedSecrets;
use crate::policy::{self, Masker};
use crate::process::Tail;

const CHUNK_BYTES: usize = 64 << 10;
/// An unfinished line is held this long, in case the rest of a credential follows. Then it is a prompt.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub struct OutputRelay {
    streams: Vec<RelayedStream>,
    masker: Masker,
    opened_secrets: Arc<OpenedSecrets>,
    /// How many of those the masker has learnt.
    secrets_learnt: usize,
    /// git can show a key that no file has any more, so its output is also searched for vendors' keys.
    pub is_from_git: bool,
    pub has_masked: bool,
    tail: Tail,
}

struct RelayedStream {
    /// `None` once every writer has closed it.
    source: Option<PipeReader>,
    target: File,
    /// What has been read and not passed on yet.
    held: Vec<u8>,
    is_mid_line: bool,
}

/// The pipes that processes left in the background still hold.
pub struct Leftovers(Vec<PipeReader>);

impl OutputRelay {
    /// Given the wrapper's stdout and stderr, returns those that the command gets in their place.
    pub fn new(
        targets: Vec<OwnedFd>,
        masker: Masker,
        opened_secrets: Arc<OpenedSecrets>,
    ) -> io::Result<(Self, Vec<OwnedFd>)> {
        let [stdout, stderr] =
            <[OwnedFd; 2]>::try_from(targets).map_err(|_| io::ErrorKind::InvalidData)?.map(File::from);
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        // Two streams that end in one place share a pipe, which keeps their order. macOS numbers no pipes.
        let is_merged = identity(&stdout)? == identity(&stderr)? && identity(&stdout)?.1 != 0;
        let mut streams = Vec::new();
        let mut writers: Vec<OwnedFd> = Vec::new();
        for target in [stdout, stderr].into_iter().take(if is_merged { 1 } else { 2 }) {
            let (source, writer) = io::pipe()?;
            streams.push(RelayedStream {
                source: Some(source),
                target,
                held: Vec::new(),
                is_mid_line: false,
            });
            writers.push(writer.into());
        }
        if is_merged {
            writers.push(writers[0].try_clone()?);
        }
        Ok((
            Self {
                streams,
                masker,
                opened_secrets,
                secrets_learnt: 0,
                is_from_git: false,
                has_masked: false,
                tail: Tail::default(),
            },
            writers,
        ))
    }

    pub fn pass_on_until_readable(&mut self, wrapper: &UnixStream) -> io::Result<()> {
        loop {
            let open: Vec<usize> =
                (0..self.streams.len()).filter(|&at| self.streams[at].source.is_some()).collect();
            let sources = self.streams.iter().filter_map(|stream| stream.source.as_ref()).map(AsFd::as_fd);
            let mut watched: Vec<_> = sources
                .chain([wrapper.as_fd()])
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
                .collect();
            let pause = self.streams.iter().any(|stream| !stream.held.is_empty()).then_some(&PAUSE);
            let count = retry_on_intr(|| poll(&mut watched, pause))?;
            let ready: Vec<bool> = watched.iter().map(|it| !it.revents().is_empty()).collect();
            let has_wrapper_spoken = ready[open.len()];
            if has_wrapper_spoken {
                return Ok(());
            }
            for (at, _) in open.into_iter().zip(ready).filter(|(_, is_ready)| *is_ready) {
                self.read(at, CHUNK_BYTES);
            }
            let has_paused = count == 0;
            if has_paused {
                self.flush();
            }
        }
    }

    /// Takes only what is in the pipes now, as a process in the background may never stop writing.
    pub fn pass_on_what_is_waiting(&mut self) {
        for at in 0..self.streams.len() {
            let waiting = self.streams[at].source.as_ref().and_then(|source| ioctl_fionread(source).ok());
            let mut left = waiting.unwrap_or(0) as usize;
            while left > 0 && self.streams[at].source.is_some() {
                left -= self.read(at, left.min(CHUNK_BYTES));
            }
        }
        self.flush();
    }

    /// The last of what was passed on.
    pub fn tail(&self) -> String {
        self.tail.text()
    }

    /// Adds lines of our own to stderr.
    pub fn append(&mut self, lines: &str) {
        if let Some(stream) = self.streams.last_mut().filter(|_| !lines.is_empty()) {
            let start = if stream.is_mid_line { "\n" } else { "" };
            stream.write(format!("{start}{lines}").as_bytes());
        }
    }

    /// Lets go of the CLI's streams, whose end it may be waiting for.
    pub fn close(self) -> Leftovers {
        Leftovers(self.streams.into_iter().filter_map(|stream| stream.source).collect())
    }

    fn read(&mut self, at: usize, most: usize) -> usize {
        let stream = &mut self.streams[at];
        let mut chunk = [0; CHUNK_BYTES];
        let count = match stream.source.as_mut().map(|source| source.read(&mut chunk[..most])) {
            Some(Ok(count @ 1..)) => count,
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => return 0,
            _ => {
                stream.source = None;
                return 0;
            }
        };
        stream.held.extend(&chunk[..count]);
        let length = stream.ready_length();
        self.pass_on(at, length);
        count
    }

    fn flush(&mut self) {
        (0..self.streams.len()).for_each(|at| self.pass_on(at, self.streams[at].held.len()));
    }

    fn learn_opened_secrets(&mut self) {
        let credentials = self.opened_secrets.after(self.secrets_learnt);
        if !credentials.is_empty() {
            self.secrets_learnt += credentials.len();
            self.masker.learn(credentials);
        }
    }

    fn pass_on(&mut self, at: usize, length: usize) {
        self.learn_opened_secrets();
        let stream = &mut self.streams[at];
        let mut masked = Vec::with_capacity(length);
        for piece in stream.held[..length].utf8_chunks() {
            if self.is_from_git {
                self.masker.learn(policy::vendor_keys(piece.valid()));
            }
            masked.extend(self.masker.mask_known(piece.valid()).as_bytes());
            masked.extend(piece.invalid());
        }
        self.has_masked |= masked != stream.held[..length];
        stream.held.drain(..length);
        self.tail.push(&masked);
        stream.write(&masked);
    }
}

impl RelayedStream {
    /// How much of what is held can be passed on without cutting a credential in two.
    fn ready_length(&self) -> usize {
        if let Some(line_end) = self.held.iter().rposition(|byte| *byte == b'\n') {
            return line_end + 1;
        }
        if self.held.len() <= CHUNK_BYTES {
            return 0;
        }
        // A line without end is cut between words.
        let word_end = self.held.iter().rposition(|byte| b" \t\r\",".contains(byte));
        word_end.map_or(self.held.len(), |at| at + 1)
    }

    /// If the CLI no longer reads, the output is dropped. Stopping the command is up to the CLI.
    fn write(&mut self, mut bytes: &[u8]) {
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        while !bytes.is_empty() {
            match self.target.write(bytes) {
                Ok(count @ 1..) => bytes = &bytes[count..],
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    poll(&mut [PollFd::new(&self.target, PollFlags::OUT)], None).ok();
                }
                _ => return,
            }
        }
    }
}

impl Leftovers {
    /// Reads until they are closed. A server would be killed by its first write to a pipe that nobody reads.
    pub fn discard(self) {
        std::thread::scope(|scope| {
            for mut pipe in self.0 {
                scope.spawn(move || io::copy(&mut pipe, &mut io::sink()));
            }
        });
    }
}
