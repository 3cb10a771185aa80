//! Linux and macOS.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, Uid};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::Link;
use crate::files;

/// The children whose exit status tokio will collect.
static AWAITED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let child = command.spawn()?;
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner).extend(child.id());
    Ok(child)
}

/// Whether [`spawn`] has started this child, as it does each backend, MCP server and check.
#[cfg(target_os = "linux")]
pub fn is_awaited(pid: u32) -> bool {
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner).contains(&pid)
}

pub fn has_unread(pipe: impl std::os::fd::AsFd) -> bool {
    rustix::io::ioctl_fionread(pipe).is_ok_and(|count| count > 0)
}

pub fn runnable(path: PathBuf) -> Option<PathBuf> {
    which::which(path).ok()
}

pub fn shell(
    line: &str,
    _gits: impl Iterator<Item = PathBuf>,
    command_for: impl FnOnce(&Path) -> Command,
) -> Command {
    // The command rules read a line as bash does, and dash gives some lines another meaning.
    let bash = Path::new("/bin/bash");
    let mut command = command_for(if bash.exists() { bash } else { Path::new("/bin/sh") });
    command.args(["-c", "--", line]).env_remove("BASH_ENV");
    command
}

/// Puts a child in its own process group and, on Linux, has it told when we die.
pub fn bind_to_us(command: &mut Command) {
    command.process_group(0);
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
    }
}

pub fn own_program() -> io::Result<Command> {
    let path = std::env::current_exe()?;
    // This link leads to the running version even after the file has been replaced.
    let link = Path::new("/proc/self/exe");
    let mut command = Command::new(if link.exists() { link } else { &path });
    command.arg0(path);
    Ok(command)
}

/// The worker leaves our OS session by itself, first thing, in [`adopt_orphans`].
pub fn spawn_apart(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

pub fn adopt_orphans() {
    nix::unistd::setsid().ok();
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_name(c"understudy").ok();
        nix::sys::prctl::set_child_subreaper(true).ok();
        if let Ok(mut exits) = signal(SignalKind::child()) {
            tokio::spawn(async move {
                while exits.recv().await.is_some() {
                    reap_orphans();
                }
            });
        }
    }
}

/// Collects dead processes that fell to us, so that they do not look alive to whoever waits on them.
pub fn reap_orphans() {
    #[cfg(target_os = "linux")]
    for pid in children().unwrap_or_default() {
        let awaited = is_awaited(pid);
        let pid = Pid::from_raw(pid.cast_signed());
        // Helpers such as git stay in our group, and the thread that ran them waits for them.
        if !awaited && nix::unistd::getpgid(Some(pid)) != Ok(nix::unistd::getpgrp()) && has_ended(pid) {
            nix::sys::wait::waitpid(pid, Some(nix::sys::wait::WaitPidFlag::WNOHANG)).ok();
        }
    }
}

/// Collects nothing. A plain wait would also take the news that a process has stopped, which its tracer needs.
#[cfg(target_os = "linux")]
fn has_ended(child: Pid) -> bool {
    use rustix::process::{WaitId, WaitIdOptions};

    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let Some(child) = rustix::process::Pid::from_raw(child.as_raw()) else { return false };
    let status = rustix::process::waitid(WaitId::Pid(child), options).unwrap_or(None);
    status.is_some_and(|status| !status.trapped() && !status.stopped())
}

/// False only when it is certain, which spares a look at every process of the machine.
pub fn may_have_descendants() -> bool {
    reap_orphans();
    children().is_none_or(|children| !children.is_empty())
}

/// The processes that are ours together with all their descendants.
pub fn own_roots() -> Vec<u32> {
    vec![std::process::id()]
}

/// This process and all that descend from it, found without a look at any other process. Only Linux can tell.
pub fn own_tree() -> Option<Vec<u32>> {
    children()?;
    let mut found = vec![std::process::id()];
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        // A child is listed under the thread that started it.
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        for list in threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))) {
            found.extend(list.split_whitespace().flat_map(str::parse::<u32>));
        }
        next += 1;
    }
    Some(found)
}

/// Orphans fall to our first thread, which also starts every backend. Only Linux can tell.
fn children() -> Option<Vec<u32>> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id())).ok()?;
    Some(list.split_whitespace().flat_map(str::parse).collect())
}

/// A process group that is killed when this is dropped.
pub struct Group(Option<Pid>);

impl Group {
    pub fn led_by(child: &Child) -> Self {
        Self(child.id().map(|pid| Pid::from_raw(pid.cast_signed())))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| killpg(leader, Signal::SIGKILL));
    }
}

/// Resolves when this process is asked to end. The handlers are in place once this has returned.
pub fn terminated() -> impl Future<Output = ()> + Send + 'static {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt()];
    let mut signals: Vec<_> = kinds.into_iter().flat_map(signal).collect();
    std::future::poll_fn(move |context| {
        let arrived = signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
        if arrived { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    })
}

/// For brief work that must not stop half way: from now on neither Ctrl-C nor a closed terminal ends this process.
pub fn defer_termination() {
    drop([SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal));
}

/// Makes a write past `ulimit -f` an error, as on a full disk, and not the end of the process.
pub fn ignore_file_size_signal() {
    signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).ok();
}

/// A large batch holds a few descriptors for each task, and macOS starts us with 256.
pub fn allow_many_files() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(8192)), hard).ok();
    }
}

/// A socket that only this user can reach. Dropping it removes it.
pub struct Listener {
    socket: UnixListener,
    address: PathBuf,
}

impl Listener {
    const MAX_ADDRESS_BYTES: usize = 100;

    pub fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        let mut folder = folder.to_owned();
        let is_shared = folder.join(name).as_os_str().len() > Self::MAX_ADDRESS_BYTES;
        if is_shared {
            folder = PathBuf::from(format!("/tmp/understudy-{}", Uid::effective()));
        }
        files::private_dir(&folder)?;
        if is_shared {
            files::ensure_private(&folder)?;
        }
        let address = folder.join(name);
        let listener = Self { socket: UnixListener::bind(&address)?, address };
        std::fs::set_permissions(&listener.address, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok(listener)
    }

    pub fn address(&self) -> &Path {
        &self.address
    }

    /// Safe to cancel.
    pub async fn accept(&mut self) -> io::Result<Link> {
        self.socket.accept().await.map(|(stream, _)| link(stream))
    }

    /// Removes what a listener that was killed has left.
    pub fn remove(address: &Path) {
        std::fs::remove_file(address).ok();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        Self::remove(&self.address);
    }
}

/// Connects to the address of a [`Listener`].
pub async fn connect(address: &Path) -> io::Result<Link> {
    UnixStream::connect(address).await.map(link)
}

fn link(stream: UnixStream) -> Link {
    let (input, output) = stream.into_split();
    Link::new(input, output)
}

/// Throws away what has been typed at the terminal and not read yet.
pub fn discard_typed_input() {
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok();
}

/// Whether stdin is a pipe that was made for this process alone, as a shell makes one for `a | b`. A parent that
/// still has the pipe has either left it open or merely passed on its own. Only Linux can tell.
pub fn is_end_of_pipeline() -> bool {
    let Ok(own) = std::fs::read_link("/proc/self/fd/0") else { return false };
    let Ok(parents) = std::fs::read_dir(format!("/proc/{}/fd", nix::unistd::getppid())) else { return false };
    let mut parents = parents.flatten().flat_map(|descriptor| descriptor.path().read_link());
    own.to_string_lossy().starts_with("pipe:") && parents.all(|target| target != own)
}
