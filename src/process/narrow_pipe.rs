//! A pipe that holds one line at most, and can be read without making room for the next.
//!
//! A program that logs to it cannot get further than one line past what we have seen.

use std::io;
use std::process::Stdio;

use tokio::io::Interest;
use tokio::net::unix::pipe::Receiver;

use super::os;

/// The reading end.
pub struct NarrowPipe {
    source: Receiver,
    peeker: system::Peeker,
}

impl NarrowPipe {
    /// Also returns the end that the program writes to.
    pub fn new() -> io::Result<(Self, Stdio)> {
        let (source, sink) = system::pipe()?;
        rustix::io::ioctl_fionbio(&source, true)?;
        let source = Receiver::from_owned_fd_unchecked(source)?;
        Ok((Self { source, peeker: system::Peeker::new()? }, sink.into()))
    }

    /// Copies what has been written, and leaves it in the pipe. Safe to cancel.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.source.readable().await?;
            match self.source.try_io(|| self.peeker.peek(&self.source, buffer)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                peeked => return peeked,
            }
        }
    }

    /// Takes out what [`Self::peek`] has put in `peeked`, so that the program can go on.
    pub fn make_room(&self, peeked: &mut [u8]) {
        rustix::io::read(&self.source, peeked).ok();
    }

    pub fn has_unread(&self) -> bool {
        os::has_unread(&self.source)
    }

    pub async fn until_closed(&self) {
        while self.source.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            // This has the runtime wait for the next event, though there is a line to read.
            self.source.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};

    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, tee};

    /// It has the least size, which is one page. In packet mode, each write takes up a page of its own.
    pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        let (source, sink) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::DIRECT)?;
        fcntl_setpipe_size(&sink, 1)?;
        Ok((source, sink))
    }

    /// A second pipe, as a pipe's content can be copied only to another.
    pub struct Peeker {
        source: OwnedFd,
        sink: OwnedFd,
    }

    impl Peeker {
        pub fn new() -> io::Result<Self> {
            let (source, sink) = pipe_with(PipeFlags::CLOEXEC)?;
            Ok(Self { source, sink })
        }

        pub fn peek(&self, pipe: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
            let count = tee(pipe, &self.sink, buffer.len(), SpliceFlags::NONBLOCK)?;
            Ok(rustix::io::read(&self.source, &mut buffer[..count])?)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::net::UnixStream;

    use rustix::net::sockopt::set_socket_send_buffer_size;
    use rustix::net::{RecvFlags, recv};

    /// Less than a line of a log, with its time and its source.
    const BYTES: usize = 128;

    /// Here only a socket's size can be set.
    pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
        let (source, sink) = UnixStream::pair()?;
        set_socket_send_buffer_size(&sink, BYTES)?;
        Ok((source.into(), sink.into()))
    }

    pub struct Peeker;

    impl Peeker {
        #[expect(clippy::unnecessary_wraps, reason = "it can fail on Linux")]
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        #[expect(clippy::unused_self, reason = "it has a state on Linux")]
        pub fn peek(&self, socket: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
            Ok(recv(socket, buffer, RecvFlags::PEEK)?.0)
        }
    }
}
