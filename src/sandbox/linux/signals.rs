//! Which processes a command may signal: those that the session's commands have started.
//!
//! `pkill node` is an ordinary way to stop a test server. It must not end the user's editor, another session's tests or the
//! backend itself. Landlock's own scope for signals ends with each command, so it serves only while no other is running.

use std::fs;

use crate::domain::Limit;
use crate::process;

/// `target` is as `kill` takes it: a process, a negated group, 0 for the caller's group, or -1 for every process.
pub fn may_send(caller: u32, target: i32) -> Result<(), Limit> {
    // Such a caller counts in other numbers, and can name only the processes that it has started.
    if pid_namespace(caller).is_some_and(|namespace| Some(namespace) != pid_namespace(std::process::id())) {
        return Ok(());
    }
    match target {
        0 => Ok(()),
        -1 => Err(Limit::Signal { pid: target, program: "every program".to_owned() }),
        1.. => may_signal_any(ProcessStatus::of(target.unsigned_abs()).as_slice()),
        _ => may_signal_any(&members_of_group(target.unsigned_abs())),
    }
}

/// Whether any process that the session's commands have started is still running.
pub fn has_commands_processes() -> bool {
    let is_commands = |pid| ProcessStatus::of(pid).is_some_and(|process| process.is_commands());
    process::own_tree().is_none_or(|pids| pids.into_iter().any(is_commands))
}

pub fn may_send_by_descriptor(caller: u32, descriptor: i32) -> Result<(), Limit> {
    // It is either a pidfd or the process's folder in `/proc`.
    let of_pidfd = || {
        let details = fs::read_to_string(format!("/proc/{caller}/fdinfo/{descriptor}")).ok()?;
        field(&details, "Pid")?.parse().ok()
    };
    let of_folder = || {
        let folder = fs::read_link(format!("/proc/{caller}/fd/{descriptor}")).ok()?;
        folder.file_name()?.to_str()?.parse().ok()
    };
    may_signal_any(of_pidfd().or_else(of_folder).and_then(ProcessStatus::of).as_slice())
}

/// A command's group also holds its wrapper, so one member that is a command's is enough. With no process to signal, the
/// kernel gives its own error.
fn may_signal_any(processes: &[ProcessStatus]) -> Result<(), Limit> {
    match processes.first() {
        Some(first) if !processes.iter().any(ProcessStatus::is_commands) => {
            Err(Limit::Signal { pid: first.pid.cast_signed(), program: first.name.clone() })
        }
        _ => Ok(()),
    }
}

struct ProcessStatus {
    pid: u32,
    name: String,
    parent: u32,
    group: u32,
    seccomp_filters: u32,
}

impl ProcessStatus {
    fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let number = |name| field(&text, name)?.split_whitespace().next()?.parse().ok();
        Some(Self {
            pid,
            name: field(&text, "Name")?.to_owned(),
            parent: number("PPid")?,
            group: number("NSpgid").unwrap_or_default(),
            seccomp_filters: number("Seccomp_filters").unwrap_or_default(),
        })
    }

    /// Whether a command of this session has started it, in the sandbox or outside. Orphans fall to the worker, so all
    /// of these descend from it.
    fn is_commands(&self) -> bool {
        let Some(worker) = Self::of(std::process::id()) else { return false };
        let mut lineage = std::iter::successors(Self::of(self.pid), |process| Self::of(process.parent));
        let Some(workers_child) = lineage.find(|process| process.parent == worker.pid) else { return false };
        let is_confined = self.seccomp_filters > worker.seccomp_filters;
        let is_backends = process::is_awaited(workers_child.pid);
        is_confined || !is_backends
    }
}

fn members_of_group(group: u32) -> Vec<ProcessStatus> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(ProcessStatus::of).filter(|process| process.group == group).collect()
}

fn pid_namespace(pid: u32) -> Option<std::path::PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

/// The value on a line such as `PPid:  12`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
