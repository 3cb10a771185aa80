//! Who belongs to a worker, and stopping them all.
//!
//! The CLIs put each command in a new OS session, where a signal to a group does not reach. So a
//! worker's processes are found in two ways: as its descendants, which on Linux and Windows
//! includes orphans, and by a marker in their environment, which still works once the worker is dead.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System, UpdateKind};
use tokio::process::Command;

use super::os;
use crate::config::Env;
use crate::domain::random_name;
use crate::domain::text::head;

/// The hidden command that makes this binary a worker.
pub const WORKER_ARGUMENT: &str = "__worker";

/// The flag that makes it a workflow's. Such a worker has no agent, so it adds nothing to the depth.
pub const RUN_FLAG: &str = "--workflow";

/// The flag that makes it a batch's dispatcher, which has no agent either.
pub const BATCH_FLAG: &str = "--batch";

const MARKER_VARIABLE: &str = "UNDERSTUDY_WORKER";
const DEPTH_VARIABLE: &str = "UNDERSTUDY_DEPTH";

/// How long a process has between being asked to stop and being killed.
const GRACE: Duration = Duration::from_millis(1000);
/// A process stuck in the kernel cannot be killed, and must not hold us for ever.
const GIVE_UP: Duration = Duration::from_secs(5);

/// How long a process may take to replace its program.
const EXEC_TIME: Duration = Duration::from_millis(50);

/// Set only in a worker.
static IDENTITY: OnceLock<WorkerIdentity> = OnceLock::new();

struct WorkerIdentity {
    marker: String,
    depth: u32,
}

/// Makes this process the owner of all that it starts from now on, and returns its marker.
pub fn adopt(env: &Env) -> &'static str {
    os::adopt_orphans();
    &IDENTITY.get_or_init(|| WorkerIdentity { marker: random_name(12), depth: depth_of_worker(env) }).marker
}

/// The depth of a worker that is started with this environment: 1 if a host or a person starts it.
pub fn depth_of_worker(env: &Env) -> u32 {
    declared_depth(env) + 1
}

/// Takes this process out of reach of the signals that end its parent. Windows has done so as it started.
pub fn leave_parents_session() {
    #[cfg(unix)]
    nix::unistd::setsid().ok();
}

pub(super) fn mark(command: &mut Command) {
    if let Some(WorkerIdentity { marker, depth }) = IDENTITY.get() {
        command.env(MARKER_VARIABLE, marker).env(DEPTH_VARIABLE, depth.to_string());
    }
}

/// Stops the backends and commands that this worker has started, and returns when they are gone.
pub async fn stop_own() {
    if os::may_have_descendants() {
        stop_own_with_helpers().await;
    }
}

/// Like [`stop_own`], but always goes through the list of processes, and so finds a git that another thread
/// is waiting for.
pub async fn stop_own_with_helpers() {
    if let Some(WorkerIdentity { marker, .. }) = IDENTITY.get() {
        stop(marker, os::own_roots).await;
        os::reap_orphans();
    }
}

/// How many processes [`stop_own`] would stop, apart from any that a backend has itself started from the program
/// called `helper`. `None` when that cannot be told.
pub fn count_own(helper: Option<&str>) -> Option<usize> {
    if !os::may_have_descendants() {
        return Some(0);
    }
    let marker = &IDENTITY.get()?.marker;
    let system = os::own_tree().map_or_else(all_processes, |pids| these_processes(&pids))?;
    let is_helper = |process: &sysinfo::Process| {
        let grandparent = lineage(&system, process).nth(2).map(|it| it.pid().as_u32());
        // Linux keeps only the first 15 bytes of a name.
        let has_name = |name: &str| process.name().as_encoded_bytes().starts_with(head(name, 15).as_bytes());
        helper.is_some_and(has_name) && grandparent == Some(std::process::id())
    };
    let own = members(&system, marker, &os::own_roots(), &HashMap::new());
    Some(own.into_iter().filter(|process| !is_helper(process)).count())
}

/// Stops what a dead worker left behind.
pub async fn sweep(marker: &str) {
    stop(marker, Vec::new).await;
    // A process shows no environment while it is starting another program, and only that tells that it is ours.
    tokio::time::sleep(EXEC_TIME).await;
    stop(marker, Vec::new).await;
}

/// Kills a worker that has stopped answering, if that is still what the pid is.
pub fn kill_worker(pid: u32) {
    with_worker(pid, sysinfo::Process::kill);
}

/// Asks a worker to end its turns and leave. Where the system has no way to ask, it is killed.
pub fn dismiss_worker(pid: u32) {
    with_worker(pid, ask_to_stop);
}

/// Where the system has no way to ask, the process is killed.
fn ask_to_stop(process: &sysinfo::Process) -> bool {
    process.kill_with(Signal::Term).unwrap_or_else(|| process.kill())
}

fn with_worker(pid: u32, act: fn(&sysinfo::Process) -> bool) {
    let Ok(mut system) = System::new() else { return };
    if let Some(process) = look_up(&mut system, Pid::from_u32(pid))
        && (is_worker(process) || is_worker_without_agent(process))
    {
        act(process);
    }
}

fn look_up(system: &mut System, pid: Pid) -> Option<&sysinfo::Process> {
    let details = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
    system.process(pid)
}

fn is_worker(process: &sysinfo::Process) -> bool {
    matches!(process.cmd(), [_, only] if only == WORKER_ARGUMENT)
}

fn is_worker_without_agent(process: &sysinfo::Process) -> bool {
    matches!(process.cmd(), [_, command, flag] if command == WORKER_ARGUMENT && (flag == RUN_FLAG || flag == BATCH_FLAG))
}

async fn stop(marker: &str, roots: fn() -> Vec<u32>) {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
    // With its start time, a pid stays one process. One seen once is ours even after its parent dies.
    let mut known: HashMap<Pid, u64> = HashMap::new();
    while started.elapsed() < GIVE_UP {
        let Some(system) = all_processes() else { break };
        let members = members(&system, marker, &roots(), &known);
        if members.is_empty() {
            return;
        }
        for process in members {
            let is_new = known.insert(process.pid(), process.start_time()).is_none();
            if started.elapsed() > GRACE {
                process.kill();
            } else if is_new {
                ask_to_stop(process);
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(40));
    }
    tracing::warn!("some processes of a session could not be stopped");
}

fn all_processes() -> Option<System> {
    let details = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    Some(system)
}

fn these_processes(pids: &[u32]) -> Option<System> {
    let pids: Vec<_> = pids.iter().copied().map(Pid::from_u32).collect();
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&pids),
        true,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    Some(system)
}

/// The living processes that descend from a root, from one that is `known`, or from one with the marker.
fn members<'a>(
    system: &'a System,
    marker: &str,
    roots: &[u32],
    known: &HashMap<Pid, u64>,
) -> Vec<&'a sysinfo::Process> {
    let tag = OsString::from(format!("{MARKER_VARIABLE}={marker}"));
    let is_root = |pid: Pid| roots.contains(&pid.as_u32());
    let is_origin = |process: &sysinfo::Process| {
        is_root(process.pid())
            // macOS gives an orphan another parent, but leaves it in the worker's OS session.
            || (cfg!(target_os = "macos") && process.session_id().is_some_and(is_root))
            || known.get(&process.pid()) == Some(&process.start_time())
            || process.environ().contains(&tag)
    };
    (system.processes().values())
        .filter(|process| process.pid().as_u32() != std::process::id())
        .filter(|process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead))
        .filter(|process| lineage(system, process).any(is_origin))
        .collect()
}

/// A process, its parent, and so on up. Windows reuses a dead parent's pid, hence the age test.
fn lineage<'a>(
    system: &'a System,
    process: &'a sysinfo::Process,
) -> impl Iterator<Item = &'a sysinfo::Process> {
    let parent = |child: &&sysinfo::Process| {
        system.process(child.parent()?).filter(|parent| parent.start_time() <= child.start_time())
    };
    std::iter::successors(Some(process), parent).take(256)
}

/// How many workers stand above this process. Its ancestors tell, even where a CLI has cleared
/// the environment on the way.
pub fn depth(env: &Env) -> u32 {
    static ABOVE: OnceLock<u32> = OnceLock::new();
    let above = ABOVE.get_or_init(|| {
        let Ok(mut system) = System::new() else { return 0 };
        let mut workers = 0;
        let mut next = Some(Pid::from_u32(std::process::id()));
        while let Some(pid) = next.filter(|pid| system.process(*pid).is_none()) {
            let Some(process) = look_up(&mut system, pid) else { break };
            workers += u32::from(is_worker(process));
            next = process.parent();
        }
        workers
    });
    declared_depth(env).max(*above)
}

fn declared_depth(env: &Env) -> u32 {
    env.text(DEPTH_VARIABLE).and_then(|text| text.parse::<u16>().ok()).map_or(0, u32::from)
}
