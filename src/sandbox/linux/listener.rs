//! Answering the system calls of one command's processes.
//!
//! A call that is let through goes on with whatever its memory then holds, so a second thread could swap
//! the path. That is why Landlock, and not this, holds the boundary.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, poll};

use super::calls::{self, PathAt, Syscall};
use super::completion::{Completions, WriteEnd};
use super::filter::WRITING_FLAGS;
use super::target::{HeldSyscall, LastLink, ResolvedPath, SocketTarget, wake_on_the_same_core};
use super::{interruptions, signals};
use crate::domain::{Limit, Touch};
use crate::policy;
use crate::sandbox::attention::ReadAttention;
use crate::sandbox::shared::CommandWatch;
use crate::workspace::{Recorder, WriteVerdict};

/// What the rest of the worker can ask a running listener.
#[derive(Default, Clone)]
pub struct WriteWatcher(Arc<AtomicBool>);

impl WriteWatcher {
    /// Whether the command has written a file that the turn tracks.
    pub fn has_followed_writes(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub struct SyscallListener {
    descriptor: OwnedFd,
    watch: CommandWatch,
    completions: Completions,
    watcher: WriteWatcher,
    to_reads: ReadAttention,
    noted_secrets: HashSet<PathBuf>,
    large_settings_opened: usize,
}

/// Why a call does not go on.
enum SyscallRefusal {
    Limit(Limit),
    /// It would have failed so anyway, or its arguments cannot be read.
    Error(io::Error),
}

impl From<Limit> for SyscallRefusal {
    fn from(limit: Limit) -> Self {
        Self::Limit(limit)
    }
}

impl From<io::Error> for SyscallRefusal {
    fn from(error: io::Error) -> Self {
        Self::Error(error)
    }
}

impl SyscallListener {
    pub fn spawn(
        descriptor: OwnedFd,
        watch: CommandWatch,
        to_reads: ReadAttention,
    ) -> io::Result<WriteWatcher> {
        wake_on_the_same_core(&descriptor);
        let watcher = WriteWatcher::default();
        let listener = Self {
            descriptor,
            watch,
            completions: Completions::default(),
            watcher: watcher.clone(),
            to_reads,
            noted_secrets: HashSet::new(),
            large_settings_opened: 0,
        };
        std::thread::Builder::new().spawn(move || listener.run())?;
        Ok(watcher)
    }

    fn run(mut self) {
        while let Ok([calls, events]) = self.wait() {
            // First, so that a write that is over is known to be before the command does anything else.
            if !events.is_empty() {
                let ended = self.completions.take_ended();
                self.report_ended(ended);
            }
            if calls.contains(PollFlags::IN) {
                self.answer_one();
            } else if calls.contains(PollFlags::HUP) {
                break;
            }
        }
        let rest = self.completions.take_all();
        self.report_ended(rest);
    }

    fn wait(&self) -> io::Result<[PollFlags; 2]> {
        let sources = [Some(self.descriptor.as_fd()), self.completions.inotify.as_ref().map(AsFd::as_fd)];
        let mut watched: Vec<_> =
            sources.into_iter().flatten().map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        Ok([0, 1].map(|at| watched.get(at).map_or(PollFlags::empty(), PollFd::revents)))
    }

    fn answer_one(&mut self) {
        // The process may have been killed meanwhile.
        let Ok(held) = HeldSyscall::receive(&self.descriptor) else { return };
        let verdict = calls::numbered(held.number()).map_or(Ok(()), |call| self.judge(call, &held));
        let verdict = verdict.map_err(|stop| match stop {
            SyscallRefusal::Error(error) => error.raw_os_error().unwrap_or(libc::EACCES),
            SyscallRefusal::Limit(limit) => self.refuse(limit, &held),
        });
        held.answer(&self.descriptor, verdict);
    }

    /// Notes the refusal, and returns the error number that the call fails with.
    fn refuse(&self, limit: Limit, held: &HeldSyscall) -> i32 {
        let number = match limit {
            Limit::Secret { .. } | Limit::Socket { .. } => libc::EACCES,
            Limit::Address { .. } | Limit::NameLookup => libc::ENETUNREACH,
            Limit::Signal { .. } => libc::EPERM,
            _ => libc::EROFS,
        };
        if !is_index_refresh(&limit, held) {
            self.watch.refusals.add(limit);
        }
        number
    }

    /// A call that is sure to fail, such as `mkdir` of a folder that exists, goes on to get its own error.
    fn judge(&mut self, call: Syscall, held: &HeldSyscall) -> Result<(), SyscallRefusal> {
        match call {
            Syscall::Open { at, flags } => self.open(held, at, held.argument(flags) as i32),
            Syscall::OpenWithOptions { at, options } => {
                self.open(held, at, held.word(held.argument(options))? as i32)
            }
            Syscall::Creat(at) => self.open(held, at, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC),
            Syscall::Truncate(at) => {
                self.change(find_existing(held, at, LastLink::Followed)?, Touch::Overwrite)
            }
            Syscall::TruncateOpenFile => self.truncate_open_file(held),
            Syscall::MakeFolder(at) => self.change(find_new(held, at)?, Touch::MakeFolder),
            Syscall::MakeNode(at) => self.change(find_new(held, at)?, Touch::Create),
            Syscall::Remove(at) => self.change(find_existing(held, at, LastLink::Kept)?, Touch::Remove),
            Syscall::SetAttribute(at, link) => {
                self.change(find_existing(held, at, held.last_link(link))?, Touch::AppendOrSetMode)
            }
            Syscall::HardLink { from, to } => self.hard_link(held, from, to),
            Syscall::Rename { from, to, flags } => {
                let flags = flags.map_or(0, |position| held.argument(position) as u32);
                self.rename(held, from, to, flags)
            }
            Syscall::Bind => self.bind(held),
            Syscall::Connect => self.reach(held, held.address(held.argument(1), held.argument(2))?),
            Syscall::SendTo => self.reach(held, held.address(held.argument(4), held.argument(5))?),
            Syscall::SendMessage => self.send(held, 1),
            Syscall::SendMessages => self.send(held, (held.argument(2) as u32).min(1024) as usize),
            Syscall::Signal => Ok(signals::may_send(held.caller(), held.argument(0) as i32)?),
            Syscall::SignalByDescriptor => {
                Ok(signals::may_send_by_descriptor(held.caller(), held.argument(0) as i32)?)
            }
            Syscall::SetHandler => {
                interruptions::guard_against(held).ok();
                Ok(())
            }
        }
    }

    fn open(&mut self, held: &HeldSyscall, at: PathAt, flags: i32) -> Result<(), SyscallRefusal> {
        let verdict = self.judge_open(held, at, flags);
        // Such a read also goes on if we cannot follow its path, as in a program that keeps its memory private.
        let is_only_noted = self.to_reads == ReadAttention::ForMasking && flags & WRITING_FLAGS == 0;
        if is_only_noted { Ok(()) } else { verdict }
    }

    fn judge_open(&mut self, held: &HeldSyscall, at: PathAt, flags: i32) -> Result<(), SyscallRefusal> {
        let has = |wanted: i32| flags & wanted == wanted;
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        // A file with no name harms nothing until it is linked, and a path alone gives no content.
        if has(libc::O_TMPFILE) || has(libc::O_PATH) {
            return Ok(());
        }
        let last_link =
            if is_exclusive || has(libc::O_NOFOLLOW) { LastLink::Kept } else { LastLink::Followed };
        let Some(found) = held.find(at, last_link)? else { return Ok(()) };
        let touch = match found.kind {
            Some(kind) if kind.is_dir() || is_exclusive => return Ok(()),
            Some(_) if flags & WRITING_FLAGS & !libc::O_CREAT == 0 => {
                return self.read(held, at, &found.path);
            }
            Some(_) if has(libc::O_TRUNC) || (has(libc::O_WRONLY) && !has(libc::O_APPEND)) => {
                Touch::Overwrite
            }
            Some(_) if has(libc::O_WRONLY) => Touch::AppendOrSetMode,
            Some(_) => Touch::WriteInPlace,
            None if has(libc::O_CREAT) => Touch::Create,
            None => return Ok(()),
        };
        let end = if flags & libc::O_ACCMODE == libc::O_RDONLY { WriteEnd::Event } else { WriteEnd::Close };
        self.write(&[(&found.path, touch)], end)
    }

    /// `real` is where the path at `at` leads.
    fn read(&mut self, held: &HeldSyscall, at: PathAt, real: &Path) -> Result<(), SyscallRefusal> {
        let CommandWatch { limits, shared, .. } = &self.watch;
        limits.may_read(real)?;
        // A secret may be a link to a file with an ordinary name.
        let has_other_name = Path::new(&held.path(at)?).file_name() != real.file_name();
        let link = if has_other_name { held.find(at, LastLink::Kept)? } else { None };
        let paths = link.iter().map(|link| link.path.as_path()).chain([real]);
        for secret in paths.filter_map(|path| limits.secret_at(path)) {
            if self.noted_secrets.insert(secret.to_owned()) {
                shared.opened_secrets.add(policy::credential_values_below(secret));
            }
        }
        if limits.may_be_users_settings(real) && self.noted_secrets.insert(real.to_owned()) {
            let is_quick = policy::is_quick_to_check(real);
            self.large_settings_opened += usize::from(!is_quick);
            if is_quick || self.large_settings_opened <= policy::MAX_LARGE_SETTINGS {
                shared.opened_secrets.add(policy::credentials_in_settings(real, &limits.workspace));
            }
        }
        Ok(())
    }

    fn truncate_open_file(&mut self, held: &HeldSyscall) -> Result<(), SyscallRefusal> {
        // A file with no name, such as shared memory, is nobody's data.
        let file =
            held.resolve(Some(held.argument(0) as i32), Path::new(""), LastLink::Followed).unwrap_or(None);
        match file.zip(self.recorder()) {
            Some((file, recorder)) => Ok(recorder.will_cut_short(&file.path)?),
            None => Ok(()),
        }
    }

    fn hard_link(&mut self, held: &HeldSyscall, from: PathAt, to: PathAt) -> Result<(), SyscallRefusal> {
        let itself = find_existing(held, from, LastLink::Kept)?;
        let its_target = find_existing(held, from, LastLink::Followed).unwrap_or(None);
        let is_protected = |source: &ResolvedPath| {
            self.watch.limits.may_write(&source.path, Touch::AppendOrSetMode).is_err()
        };
        // A second name for a protected file would be a way to write it. Tools copy when they get this error.
        if itself.iter().chain(&its_target).any(is_protected) {
            return Err(io::Error::from_raw_os_error(libc::EXDEV).into());
        }
        self.change(find_new(held, to)?, Touch::Create)
    }

    fn rename(
        &mut self,
        held: &HeldSyscall,
        from: PathAt,
        to: PathAt,
        flags: u32,
    ) -> Result<(), SyscallRefusal> {
        let source = find_existing(held, from, LastLink::Kept)?;
        let target = held.find(to, LastLink::Kept)?;
        let Some((source, target)) = source.zip(target) else { return Ok(()) };
        if target.kind.is_some() && flags & libc::RENAME_NOREPLACE != 0 {
            return Ok(());
        }
        let on_target = if flags & libc::RENAME_EXCHANGE != 0 { Touch::MoveAway } else { Touch::MoveOnto };
        self.write(&[(&source.path, Touch::MoveAway), (&target.path, on_target)], WriteEnd::Event)?;
        self.completions.follow_rename(&source.path, &target.path);
        Ok(())
    }

    /// A write that opens no file. With no target there is nothing to judge.
    fn change(&mut self, target: Option<ResolvedPath>, touch: Touch) -> Result<(), SyscallRefusal> {
        let Some(target) = target else { return Ok(()) };
        self.write(&[(&target.path, touch)], WriteEnd::Event)
    }

    /// Checks the limits, and then lets the turn's recorder copy what would be lost.
    fn write(&mut self, targets: &[(&Path, Touch)], end: WriteEnd) -> Result<(), SyscallRefusal> {
        for &(path, touch) in targets {
            self.watch.limits.may_write(path, touch)?;
        }
        let Some(recorder) = self.recorder() else { return Ok(()) };
        let mut followed: Vec<&Path> = Vec::new();
        for &(path, touch) in targets {
            match recorder.will_write(path, touch) {
                WriteVerdict::Followed => followed.push(path),
                WriteVerdict::Unfollowed => {}
                WriteVerdict::Refused(limit) => {
                    followed.iter().for_each(|path| recorder.has_written(path));
                    return Err(limit.into());
                }
            }
        }
        for path in followed {
            self.completions.expect(path, end);
            self.watcher.0.store(true, Relaxed);
        }
        Ok(())
    }

    fn bind(&mut self, held: &HeldSyscall) -> Result<(), SyscallRefusal> {
        let name = match held.address(held.argument(1), held.argument(2))? {
            SocketTarget::Abstract(name) => Some(name).filter(|name| !is_taken(name)),
            SocketTarget::Socket(path) => {
                let found = held.resolve(None, &path, LastLink::Kept)?.filter(|found| found.kind.is_none());
                found.iter().try_for_each(|found| self.watch.limits.may_write(&found.path, Touch::Create))?;
                found.map(|found| found.path)
            }
            SocketTarget::Internet(_) | SocketTarget::Harmless => None,
        };
        self.watch.shared.own_sockets.lock().unwrap().extend(name);
        Ok(())
    }

    fn send(&self, held: &HeldSyscall, count: usize) -> Result<(), SyscallRefusal> {
        for header in (0..count).map(|at| held.argument(1).wrapping_add(at * size_of::<libc::mmsghdr>())) {
            // A header starts with its address's pointer and length.
            let pointer = held.word(header)?;
            let length = held.word(header.wrapping_add(size_of::<usize>()))?;
            self.reach(held, held.address(pointer, length)?)?;
        }
        Ok(())
    }

    fn reach(&self, held: &HeldSyscall, address: SocketTarget) -> Result<(), SyscallRefusal> {
        let socket = match address {
            SocketTarget::Harmless => return Ok(()),
            SocketTarget::Internet(address) => return Ok(self.watch.limits.may_connect(address)?),
            SocketTarget::Abstract(name) => name,
            SocketTarget::Socket(path) => match held.resolve(None, &path, LastLink::Followed)? {
                Some(ResolvedPath { path, kind: Some(_) }) => path,
                Some(_) => return Ok(()),
                None => path,
            },
        };
        if self.watch.shared.own_sockets.lock().unwrap().contains(&socket) {
            return Ok(());
        }
        Ok(self.watch.limits.may_use_socket(&socket)?)
    }

    /// That of the turn which is running now. A server may outlive the turn that started it.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        self.watch.shared.sandboxed_turn()?.setup.recorder.clone()
    }

    fn report_ended(&self, paths: Vec<PathBuf>) {
        if let Some(recorder) = self.recorder() {
            paths.iter().for_each(|path| recorder.has_written(path));
        }
    }
}

fn find_existing(held: &HeldSyscall, at: PathAt, last_link: LastLink) -> io::Result<Option<ResolvedPath>> {
    Ok(held.find(at, last_link)?.filter(|found| found.kind.is_some()))
}

fn find_new(held: &HeldSyscall, at: PathAt) -> io::Result<Option<ResolvedPath>> {
    Ok(held.find(at, LastLink::Kept)?.filter(|found| found.kind.is_none()))
}

/// git's reading commands try to refresh the index, and do without. Then their failure is not our doing.
fn is_index_refresh(limit: &Limit, held: &HeldSyscall) -> bool {
    matches!(limit, Limit::Git { path } | Limit::Write { path, .. } if path.ends_with("index.lock"))
        && held.is_by_reading_git()
}

/// Whether some process already listens under this abstract name.
fn is_taken(name: &Path) -> bool {
    let ending = format!(" {}", name.display());
    std::fs::read("/proc/net/unix")
        .is_ok_and(|all| String::from_utf8_lossy(&all).lines().any(|line| line.ends_with(&ending)))
}
