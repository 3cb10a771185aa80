//! The pipe from which a program's log is read.

use std::io;
use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;

#[cfg(unix)]
use super::narrow_pipe::NarrowPipe;
use super::os;

pub enum LogSource {
    Plain(ChildStderr),
    #[cfg(unix)]
    Narrow(NarrowPipe),
}

impl LogSource {
    /// A source that can make the program wait, and the program's end of it. Windows has none.
    pub fn narrow() -> Option<(Self, Stdio)> {
        #[cfg(unix)]
        return NarrowPipe::new().ok().map(|(pipe, sink)| (Self::Narrow(pipe), sink));
        #[cfg(windows)]
        None
    }

    /// Safe to cancel. Call [`Self::let_go_on`] before the next read.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(pipe) => pipe.read(buffer).await,
            #[cfg(unix)]
            Self::Narrow(pipe) => pipe.peek(buffer).await,
        }
    }

    #[cfg_attr(windows, expect(unused_variables))]
    pub fn let_go_on(&self, read: &mut [u8]) {
        match self {
            Self::Plain(_) => {}
            #[cfg(unix)]
            Self::Narrow(pipe) => pipe.make_room(read),
        }
    }

    /// Keeps the program waiting until it is gone. If the pipe were closed, it would go on without its log.
    #[cfg_attr(windows, expect(clippy::unused_async))]
    pub async fn hold_to_the_end(&self) {
        match self {
            Self::Plain(_) => {}
            #[cfg(unix)]
            Self::Narrow(pipe) => pipe.until_closed().await,
        }
    }

    pub fn has_unread(&self) -> bool {
        match self {
            Self::Plain(pipe) => os::has_unread(pipe),
            #[cfg(unix)]
            Self::Narrow(pipe) => pipe.has_unread(),
        }
    }
}
