//! Windows. A worker and all that it starts share a job object, which the system empties when the
//! worker ends, however it ends.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeServer, ServerOptions};
use tokio::process::{Child, Command};
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use win32job::{ExtendedLimitInfo, Job};
use windows_sys::Win32::Foundation::{ERROR_PIPE_BUSY, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW,
};

use super::Link;
use crate::files;

/// Out of reach of Ctrl-C, and with a console that has no window.
const APART: u32 = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW;

static OWN_JOB: OnceLock<Job> = OnceLock::new();

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

/// A thread reads the pipe here as soon as it is written.
pub fn has_unread(_: &tokio::process::ChildStderr) -> bool {
    false
}

/// The program at `path`, with its extension. `PATHEXT` is not consulted: some hosts do not pass it.
pub fn runnable(path: PathBuf) -> Option<PathBuf> {
    const EXTENSIONS: [&str; 3] = ["exe", "cmd", "bat"];
    let path: PathBuf = path.components().collect();
    let has_one =
        path.extension().is_some_and(|own| EXTENSIONS.iter().any(|one| own.eq_ignore_ascii_case(one)));
    let extended = EXTENSIONS.map(|extension| path.with_added_extension(extension));
    has_one.then_some(path).into_iter().chain(extended).find(|path| path.is_file())
}

/// The command rules read a line as bash does, so it goes to Git's bash: never to `cmd`, nor to the
/// `bash` on `PATH`, which is WSL's.
pub fn shell(
    line: &str,
    mut gits: impl Iterator<Item = PathBuf>,
    command_for: impl FnOnce(&Path) -> Command,
) -> Command {
    let beside =
        |git: PathBuf| git.ancestors().skip(2).take(2).find_map(|root| runnable(root.join("bin/bash")));
    let bash = gits.find_map(beside);
    let mut command = command_for(bash.as_deref().unwrap_or(r"C:\Program Files\Git\bin\bash.exe".as_ref()));
    // That bash splits and expands its own arguments by rules that no quoting of ours matches.
    command.args(["-c", "eval \"$UNDERSTUDY_LINE\""]).env("UNDERSTUDY_LINE", line).env_remove("BASH_ENV");
    command
}

pub fn bind_to_us(command: &mut Command) {
    // npm's `.cmd` launchers call `node` by name, which `cmd` would first look for in the workspace.
    command.creation_flags(APART).env("NoDefaultCurrentDirectoryInExePath", "1");
}

pub fn own_program() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}

/// Leaves the host's job if that job allows it. Where it does not, the worker ends with the host.
pub fn spawn_apart(command: &mut Command) -> io::Result<Child> {
    withhold_stdio();
    let free = command.creation_flags(APART | CREATE_BREAKAWAY_FROM_JOB).spawn();
    free.or_else(|_| command.creation_flags(APART).spawn())
}

/// A child inherits our own pipes besides those that it is given, and would keep them from closing.
fn withhold_stdio() {
    for handle in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        #[expect(unsafe_code)]
        // SAFETY: the call reads no memory of ours, and merely fails on a handle that is not open.
        unsafe {
            SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0);
        }
    }
}

pub fn adopt_orphans() {
    withhold_stdio();
    if let Some(job) = fatal_job().filter(|job| job.assign_current_process().is_ok()) {
        OWN_JOB.set(job).ok();
    }
}

/// A job whose processes are killed when its last handle closes.
fn fatal_job() -> Option<Job> {
    Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close()).ok()
}

pub fn reap_orphans() {}

pub fn may_have_descendants() -> bool {
    !own_roots().is_empty()
}

/// Only Linux can list these without a look at every process.
pub fn own_tree() -> Option<Vec<u32>> {
    None
}

/// The other members of our job. Our children would not do: one of them is our own console.
pub fn own_roots() -> Vec<u32> {
    let own = std::process::id();
    match OWN_JOB.get().and_then(|job| job.query_process_id_list().ok()) {
        Some(members) => members.into_iter().flat_map(u32::try_from).filter(|pid| *pid != own).collect(),
        None => vec![own],
    }
}

/// A child and what it starts, which are killed when this is dropped.
pub struct Group {
    job: Option<Job>,
}

impl Group {
    pub fn led_by(child: &Child) -> Self {
        let joins =
            |job: &Job| child.raw_handle().is_some_and(|child| job.assign_process(child as isize).is_ok());
        Self { job: fatal_job().filter(joins) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.job.take();
    }
}

/// Resolves when this process is asked to end. The handlers are in place once this has returned.
pub fn terminated() -> impl Future<Output = ()> + Send + 'static {
    let handlers = ctrl_c().and_then(|interrupt| Ok((interrupt, ctrl_break()?, ctrl_close()?)));
    async move {
        let Ok((mut interrupt, mut abort, mut close)) = handlers else { return std::future::pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = abort.recv() => {}
            _ = close.recv() => {}
        }
    }
}

pub fn ignore_file_size_signal() {}

pub fn allow_many_files() {}

/// A named pipe. By default only its owner and administrators can write to one, and only from this machine.
pub struct Listener {
    /// The instance that the next client will get.
    waiting: NamedPipeServer,
    address: PathBuf,
}

impl Listener {
    pub fn bind(folder: &Path, name: &str) -> io::Result<Self> {
        let address = PathBuf::from(format!(r"\\.\pipe\understudy-{}", files::name_for(&folder.join(name))));
        Ok(Self { waiting: ServerOptions::new().first_pipe_instance(true).create(&address)?, address })
    }

    pub fn address(&self) -> &Path {
        &self.address
    }

    /// Safe to cancel.
    pub async fn accept(&mut self) -> io::Result<Link> {
        let connected = self.waiting.connect().await;
        let taken = std::mem::replace(&mut self.waiting, ServerOptions::new().create(&self.address)?);
        let (input, output) = tokio::io::split(taken);
        connected.map(|()| Link::new(input, output))
    }

    /// A pipe goes with its process, and leaves nothing to remove.
    pub fn remove(_: &Path) {}
}

/// Connects to the address of a [`Listener`].
pub async fn connect(address: &Path) -> io::Result<Link> {
    loop {
        match ClientOptions::new().open(address) {
            // The listener has not yet replaced the instance that another client took.
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) => {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            opened => return opened.map(tokio::io::split).map(|(input, output)| Link::new(input, output)),
        }
    }
}

/// For brief work that must not stop half way: from now on Ctrl-C does not end this process.
pub fn defer_termination() {
    // The handler lets the signal through once nobody listens.
    std::mem::forget(tokio::signal::windows::ctrl_c());
}

pub fn discard_typed_input() {}

pub fn is_end_of_pipeline() -> bool {
    false
}
