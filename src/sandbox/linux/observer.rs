//! Hearing of each write of a program, and refusing none.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};

use super::calls::{self, PathAt, Syscall};
use super::filter::{Filter, WRITING_FLAGS};
use super::interruptions;
use super::target::{HeldSyscall, LastLink, wake_on_the_same_core};
use crate::sandbox::wire;

/// `on_write` is called before each write of the process that `command` starts, and of its children.
pub fn report_writes(command: &mut Command, on_write: impl Fn(PathBuf) + Send + 'static) -> io::Result<()> {
    let filter = Filter::for_writes()?;
    let (ours, childs) = UnixStream::pair()?;
    std::thread::Builder::new().spawn(move || {
        // Nothing arrives if the program could not be started.
        if let Some(listener) = wire::receive_header(&ours).ok().and_then(|(_, mut sent)| sent.pop()) {
            drop(ours);
            listen(&listener, on_write);
        }
    })?;
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        filter.install(&childs)
    };
    #[expect(unsafe_code)]
    // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(install);
    }
    Ok(())
}

/// Returns when no process uses the filter any more.
fn listen(listener: &OwnedFd, on_write: impl Fn(PathBuf)) {
    wake_on_the_same_core(listener);
    let mut watched = [PollFd::new(listener, PollFlags::IN)];
    while rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok() {
        let events = watched[0].revents();
        if events.contains(PollFlags::HUP) {
            return;
        }
        // The process may have been killed meanwhile.
        if events.contains(PollFlags::IN)
            && let Ok(held) = HeldSyscall::receive(listener)
        {
            if matches!(calls::numbered(held.number()), Some(Syscall::SetHandler)) {
                interruptions::guard_against(&held).ok();
            }
            let found = targets(&held).into_iter().filter_map(|(at, link)| held.find(at, link).ok()?);
            let is_index_refresh = |path: &PathBuf| path.ends_with("index") && held.is_by_reading_git();
            found.map(|target| target.path).filter(|path| !is_index_refresh(path)).for_each(&on_write);
            held.answer(listener, Ok(()));
        }
    }
}

fn targets(held: &HeldSyscall) -> Vec<(PathAt, LastLink)> {
    let is_writing =
        |options| held.word(held.argument(options)).is_ok_and(|it| it as i32 & WRITING_FLAGS != 0);
    match calls::numbered(held.number()) {
        Some(Syscall::OpenWithOptions { at, options }) if is_writing(options) => {
            vec![(at, LastLink::Followed)]
        }
        Some(Syscall::Open { at, .. } | Syscall::Creat(at) | Syscall::Truncate(at)) => {
            vec![(at, LastLink::Followed)]
        }
        Some(Syscall::SetAttribute(at, link)) => vec![(at, held.last_link(link))],
        Some(
            Syscall::MakeFolder(at)
            | Syscall::MakeNode(at)
            | Syscall::Remove(at)
            | Syscall::HardLink { to: at, .. },
        ) => vec![(at, LastLink::Kept)],
        Some(Syscall::Rename { from, to, .. }) => vec![(from, LastLink::Kept), (to, LastLink::Kept)],
        _ => Vec::new(),
    }
}
