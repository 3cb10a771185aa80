//! Answering the system calls of one command's processes.
//!
//! A call that is let through goes on with whatever its memory then holds, so a second thread could swap
//! the path. That is why Landlock, and not this, holds the boundary.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, poll};

use super::calls::{self, Call, Link, PathAt};
use super::completion::{Completions, End};
use super::filter::WRITING_FLAGS;
use super::target::{Address, Found, Held};
use crate::domain::{Limit, Touch};
use crate::sandbox::command::Watch;
use crate::workspace::{Admission, Recorder};

/// What the rest of the worker can ask a running listener.
#[derive(Default, Clone)]
pub struct Watcher(Arc<AtomicBool>);

impl Watcher {
    /// Whether the command has written a file that the turn tracks.
    pub fn has_followed_writes(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub struct Listener {
    descriptor: OwnedFd,
    watch: Watch,
    completions: Completions,
    watcher: Watcher,
}

/// Why a call does not go on.
enum Stop {
    Limit(Limit),
    /// It would have failed so anyway, or its arguments cannot be read.
    Error(io::Error),
}

impl From<Limit> for Stop {
    fn from(limit: Limit) -> Self {
        Self::Limit(limit)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Error(error)
    }
}

impl Listener {
    pub fn spawn(descriptor: OwnedFd, watch: Watch) -> io::Result<Watcher> {
        wake_on_the_same_core(&descriptor);
        let watcher = Watcher::default();
        let listener =
            Self { descriptor, watch, completions: Completions::default(), watcher: watcher.clone() };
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
            } else if !calls.is_empty() {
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
        let Ok(held) = Held::receive(&self.descriptor) else { return };
        let verdict = calls::numbered(held.number()).map_or(Ok(()), |call| self.judge(call, &held));
        let verdict = verdict.map_err(|stop| match stop {
            Stop::Error(error) => error.raw_os_error().unwrap_or(libc::EACCES),
            Stop::Limit(limit) => {
                let number = match limit {
                    Limit::Secret { .. } | Limit::Socket { .. } => libc::EACCES,
                    Limit::Address { .. } | Limit::NameLookup => libc::ENETUNREACH,
                    _ => libc::EROFS,
                };
                if !is_index_refresh(&limit, &held) {
                    self.watch.refusals.add(limit);
                }
                number
            }
        });
        held.answer(&self.descriptor, verdict);
    }

    /// A call that is sure to fail, such as `mkdir` of a folder that exists, goes on to get its own error.
    fn judge(&mut self, call: Call, held: &Held) -> Result<(), Stop> {
        let existing =
            |at, follows| Ok::<_, Stop>(held.find(at, follows)?.filter(|found| found.kind.is_some()));
        let new = |at| Ok::<_, Stop>(held.find(at, false)?.filter(|found| found.kind.is_none()));
        match call {
            Call::Open { at, flags } => self.open(held, at, held.argument(flags) as i32),
            Call::OpenWithOptions { at, options } => {
                self.open(held, at, held.word(held.argument(options))? as i32)
            }
            Call::Creat(at) => self.open(held, at, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC),
            Call::Truncate(at) => self.write(&[(existing(at, true)?, Touch::Overwrite)], End::Event),
            Call::MakeFolder(at) => self.write(&[(new(at)?, Touch::MakeFolder)], End::Event),
            Call::MakeNode(at) => self.write(&[(new(at)?, Touch::Create)], End::Event),
            Call::Remove(at) => self.write(&[(existing(at, false)?, Touch::Remove)], End::Event),
            Call::SetAttribute(at, link) => {
                let follows = match link {
                    Link::Followed => true,
                    Link::Kept => false,
                    Link::ByFlags(flags) => held.argument(flags) as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
                };
                self.write(&[(existing(at, follows)?, Touch::Update)], End::Event)
            }
            Call::HardLink { from, to } => {
                // A second name for a protected file would be a way to write it. Tools copy when they get this error.
                let sources = [existing(from, false)?, existing(from, true).unwrap_or(None)];
                if sources
                    .iter()
                    .flatten()
                    .any(|it| self.watch.limits.may_write(&it.path, Touch::Update).is_err())
                {
                    return Err(io::Error::from_raw_os_error(libc::EXDEV).into());
                }
                self.write(&[(new(to)?, Touch::Create)], End::Event)
            }
            Call::Rename { from, to, flags } => {
                let (Some(from), Some(to)) = (existing(from, false)?, held.find(to, false)?) else {
                    return Ok(());
                };
                let has = |flag: u32| flags.is_some_and(|flags| held.argument(flags) as u32 & flag != 0);
                if to.kind.is_some() && has(libc::RENAME_NOREPLACE) {
                    return Ok(());
                }
                let (source, target) = (from.path.clone(), to.path.clone());
                let onto = if has(libc::RENAME_EXCHANGE) { Touch::MoveAway } else { Touch::MoveOnto };
                self.write(&[(Some(from), Touch::MoveAway), (Some(to), onto)], End::Event)?;
                self.completions.follow_rename(&source, &target);
                Ok(())
            }
            Call::Bind => self.bind(held),
            Call::Connect => self.reach(held, held.address(held.argument(1), held.argument(2))?),
            Call::SendTo => self.reach(held, held.address(held.argument(4), held.argument(5))?),
            Call::SendMessage => self.send(held, 1),
            Call::SendMessages => self.send(held, (held.argument(2) as u32).min(1024) as usize),
        }
    }

    fn open(&mut self, held: &Held, at: PathAt, flags: i32) -> Result<(), Stop> {
        let has = |wanted: i32| flags & wanted == wanted;
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        // A file with no name harms nothing until it is linked, and a path alone gives no content.
        if has(libc::O_TMPFILE) || has(libc::O_PATH) {
            return Ok(());
        }
        let Some(found) = held.find(at, !is_exclusive && !has(libc::O_NOFOLLOW))? else { return Ok(()) };
        let touch = match found.kind {
            Some(kind) if kind.is_dir() || is_exclusive => return Ok(()),
            Some(_) if flags & WRITING_FLAGS & !libc::O_CREAT == 0 => {
                return Ok(self.watch.limits.may_read(&found.path)?);
            }
            Some(_) if has(libc::O_TRUNC) || (has(libc::O_WRONLY) && !has(libc::O_APPEND)) => {
                Touch::Overwrite
            }
            Some(_) => Touch::Update,
            None if has(libc::O_CREAT) => Touch::Create,
            None => return Ok(()),
        };
        let end = if flags & libc::O_ACCMODE == libc::O_RDONLY { End::Event } else { End::Close };
        self.write(&[(Some(found), touch)], end)
    }

    fn write(&mut self, targets: &[(Option<Found>, Touch)], end: End) -> Result<(), Stop> {
        let targets =
            targets.iter().filter_map(|(found, touch)| Some((found.as_ref()?.path.as_path(), *touch)));
        targets.clone().try_for_each(|(path, touch)| self.watch.limits.may_write(path, touch))?;
        let Some(recorder) = self.recorder() else { return Ok(()) };
        let mut followed: Vec<&Path> = Vec::new();
        for (path, touch) in targets {
            match recorder.will_write(path, touch) {
                Admission::Followed => followed.push(path),
                Admission::Unfollowed => {}
                Admission::Refused(path) => {
                    followed.iter().for_each(|path| recorder.has_written(path));
                    return Err(Limit::Irreplaceable { path }.into());
                }
            }
        }
        for path in followed {
            self.completions.expect(path, end);
            self.watcher.0.store(true, Relaxed);
        }
        Ok(())
    }

    fn bind(&mut self, held: &Held) -> Result<(), Stop> {
        let name = match held.address(held.argument(1), held.argument(2))? {
            Address::Abstract(name) => Some(name).filter(|name| !is_taken(name)),
            Address::Socket(path) => {
                let found = held.resolve(None, &path, false)?.filter(|found| found.kind.is_none());
                found.iter().try_for_each(|found| self.watch.limits.may_write(&found.path, Touch::Create))?;
                found.map(|found| found.path)
            }
            Address::Internet(_) | Address::Harmless => None,
        };
        self.watch.sandbox.own_sockets.lock().unwrap().extend(name);
        Ok(())
    }

    fn send(&self, held: &Held, count: usize) -> Result<(), Stop> {
        for header in (0..count).map(|at| held.argument(1).wrapping_add(at * size_of::<libc::mmsghdr>())) {
            let (pointer, length) = (held.word(header)?, held.word(header.wrapping_add(size_of::<usize>()))?);
            self.reach(held, held.address(pointer, length)?)?;
        }
        Ok(())
    }

    fn reach(&self, held: &Held, address: Address) -> Result<(), Stop> {
        let socket = match address {
            Address::Harmless => return Ok(()),
            Address::Internet(address) => return Ok(self.watch.limits.may_connect(address)?),
            Address::Abstract(name) => name,
            Address::Socket(path) => match held.resolve(None, &path, true)? {
                Some(Found { path, kind: Some(_) }) => path,
                Some(_) => return Ok(()),
                None => path,
            },
        };
        if self.watch.sandbox.own_sockets.lock().unwrap().contains(&socket) {
            return Ok(());
        }
        Ok(self.watch.limits.may_use_socket(&socket)?)
    }

    /// That of the turn which is running now. A server may outlive the turn that started it.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        self.watch.sandbox.duty()?.assignment.recorder.clone()
    }

    fn report_ended(&self, paths: Vec<PathBuf>) {
        if let Some(recorder) = self.recorder() {
            paths.iter().for_each(|path| recorder.has_written(path));
        }
    }
}

/// git's reading commands try to refresh the index, and do without. Then their failure is not our doing.
fn is_index_refresh(limit: &Limit, held: &Held) -> bool {
    const READERS: [&[u8]; 4] = [b"diff", b"status", b"describe", b"update-index"];
    matches!(limit, Limit::Git { path } | Limit::Write { path, .. } if path.ends_with("index.lock"))
        && held.command_line().split(|byte| *byte == 0).any(|word| READERS.contains(&word))
}

/// Whether some process already listens under this abstract name.
fn is_taken(name: &Path) -> bool {
    let ending = format!(" {}", name.display());
    std::fs::read("/proc/net/unix")
        .is_ok_and(|all| String::from_utf8_lossy(&all).lines().any(|line| line.ends_with(&ending)))
}

/// From Linux 6.6 this makes each answer several times quicker. An older kernel refuses it, to no harm.
#[expect(unsafe_code)]
fn wake_on_the_same_core(listener: &OwnedFd) {
    const SET_FLAGS: u32 = 0x4008_2104;
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, SYNC_WAKE_UP) };
}
