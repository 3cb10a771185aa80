//! Finding out what this kernel holds, by confining a shell and watching it try to write.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::calls::{self, Syscall};
use super::target::{HeldSyscall, LastLink};
use super::{Jail, ruleset};
use crate::sandbox::attention::Attention;
use crate::sandbox::enforcement::SelfTestFailure;
use crate::sandbox::wire;

/// The shell exits with this when its write is refused.
const REFUSED: i32 = 7;
const TARGET: &str = "/dev/zero";
const PATIENCE: Timespec = Timespec { tv_sec: 20, tv_nsec: 0 };

pub fn self_test() -> Result<(), SelfTestFailure> {
    let Err(error) = try_jail(&Jail { listener: Some(Attention::default()) }) else { return Ok(()) };
    Err(match try_jail(&Jail { listener: None }) {
        Ok(()) if error.raw_os_error() == Some(libc::EBUSY) => SelfTestFailure::NoListener(
            "a seccomp listener is already installed, as in WSL2 or another sandbox".to_owned(),
        ),
        Ok(()) => SelfTestFailure::NoListener(format!("a seccomp listener does not work here ({error})")),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => SelfTestFailure::NoSandbox(
            "this kernel has no Landlock, which needs Linux 6.2 or later".to_owned(),
        ),
        Err(error) => SelfTestFailure::NoSandbox(format!("Landlock does not work here ({error})")),
    })
}

/// The listener lets the write go on, so only Landlock can refuse it.
fn try_jail(jail: &Jail) -> io::Result<()> {
    let ruleset =
        ruleset::create([PathBuf::from("/")].into_iter(), std::iter::empty(), ruleset::SignalScope::Anyone);
    let ruleset = ruleset.map_err(|_| io::ErrorKind::Unsupported)?;
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = jail.command("/bin/sh".as_ref(), Some(ruleset), &theirs)?;
    command.args(["-c", &format!("true >{TARGET} || exit {REFUSED}")]).env_clear();
    let mut shell = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // Both hold the shell's end of the socket. With that open, we would wait for ever on a shell that was killed.
    drop((command, theirs));
    let heard = if jail.listener.is_some() { hear_the_write(&ours) } else { Ok(()) };
    let status = shell.wait()?;
    heard?;
    match status.code() {
        Some(REFUSED) => Ok(()),
        Some(_) => Err(io::Error::other("a write was not refused")),
        None => Err(io::Error::other(format!("the shell that tests it ended with {status}"))),
    }
}

fn hear_the_write(shell: &UnixStream) -> io::Result<()> {
    let listener = wire::receive_header(shell)?.1.pop().ok_or(io::ErrorKind::InvalidData)?;
    loop {
        let mut watched = [PollFd::new(&listener, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&PATIENCE)))?;
        if !watched[0].revents().contains(PollFlags::IN) {
            return Err(io::Error::other("it did not hear of a write"));
        }
        let held = HeldSyscall::receive(&listener)?;
        let found = match calls::numbered(held.number()) {
            Some(Syscall::Open { at, .. }) => held.find(at, LastLink::Followed),
            _ => Ok(None),
        };
        held.answer(&listener, Ok(()));
        if found?.is_some_and(|found| found.path == Path::new(TARGET)) {
            return Ok(());
        }
    }
}
