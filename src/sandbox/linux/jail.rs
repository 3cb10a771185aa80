//! Confining one command: the worker builds the jail, and the wrapper's child enters it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::listener::{SyscallListener, WriteWatcher};
use super::ruleset::{self, SignalScope};
use super::signals;
use crate::sandbox::attention::{Attention, ReadAttention};
use crate::sandbox::enforcement::KernelEnforcement;
use crate::sandbox::limits::SandboxLimits;
use crate::sandbox::shared::CommandWatch;
use crate::sandbox::wire;

/// How to confine one command. The descriptor that goes with it is a Landlock ruleset.
#[derive(Clone, Serialize, Deserialize)]
pub struct Jail {
    /// What the listener hears of besides writes and connections. `None` where no listener can be installed.
    pub(super) listener: Option<Attention>,
}

impl Jail {
    pub fn build(
        limits: &SandboxLimits,
        enforcement: KernelEnforcement,
        attention: Attention,
        _unsaved: &[PathBuf],
    ) -> io::Result<(Self, Option<OwnedFd>)> {
        let attention = Attention {
            to_reads: if limits.must_see_reads() { ReadAttention::Judged } else { attention.to_reads },
            // Only the listener can let a command stop what an earlier one has started. On an old kernel it is also
            // all that protects other processes.
            to_signals: attention.to_signals
                || signals::has_commands_processes()
                || !ruleset::has_signal_scope(),
        };
        let listener = (enforcement == KernelEnforcement::Whole).then_some(attention);
        let scope = if attention.to_signals { SignalScope::Anyone } else { SignalScope::OwnProcesses };
        Ok((Self { listener }, Some(ruleset::for_limits(limits, enforcement, scope)?)))
    }

    /// A command that confines itself as it starts, and sends its listener to `worker`.
    pub fn command(
        &self,
        program: &OsStr,
        ruleset: Option<OwnedFd>,
        worker: &UnixStream,
    ) -> io::Result<Command> {
        let ruleset = ruleset.ok_or(io::ErrorKind::InvalidData)?;
        let worker = worker.try_clone()?;
        let filter = self.listener.map(Filter::for_command).transpose()?;
        let confine = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
            rustix::thread::set_no_new_privs(true)?;
            drop_capabilities()?;
            #[expect(unsafe_code)]
            // SAFETY: the call takes a descriptor and flags, and touches no memory.
            if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } != 0 {
                return Err(io::Error::last_os_error());
            }
            filter.as_ref().map_or(Ok(()), |filter| filter.install(&worker))
        };
        let mut command = Command::new(program);
        #[expect(unsafe_code)]
        // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(confine);
        }
        Ok(command)
    }

    /// Takes the listener from the wrapper's child, and answers it for as long as any process uses it.
    pub fn watch(&self, wrapper: &UnixStream, watch: CommandWatch) -> io::Result<WriteWatcher> {
        let Some(attention) = self.listener else { return Ok(WriteWatcher::default()) };
        let descriptor = wire::receive_header(wrapper)?.1.pop().ok_or(io::ErrorKind::InvalidData)?;
        SyscallListener::spawn(descriptor, watch, attention.to_reads)
    }
}

/// What output says of a refusal that we do not hear of, in lower case.
pub fn refusal_sign(enforcement: KernelEnforcement) -> Option<&'static str> {
    (enforcement == KernelEnforcement::FilesOnly).then_some("permission denied")
}

/// Root keeps what it needs to work on files that others own, as in a container. Landlock limits that too.
fn drop_capabilities() -> io::Result<()> {
    let kept = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::KILL
        | CapabilitySet::SETGID
        | CapabilitySet::SETUID
        | CapabilitySet::NET_BIND_SERVICE;
    let mut sets = rustix::thread::capabilities(None)?;
    sets.effective &= kept;
    sets.permitted &= kept;
    sets.inheritable &= kept;
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
