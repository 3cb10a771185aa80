//! A process or thread that this thread traces. It stops at each signal, and not at its system calls.
//!
//! nix's wrappers are not used for stops, as they cannot pass on a real-time signal.

use std::io;

use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};

use super::target::HeldSyscall;

/// How a stop at a system call is told from a real `SIGTRAP`.
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;
/// These have one number on every processor, and not every C library names them.
const GET_SIGNAL_MASK: i32 = 0x420a;
const SET_SIGNAL_MASK: i32 = 0x420b;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracee(Pid);

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub struct SignalMask(u64);

impl SignalMask {
    pub const ALL: Self = Self(u64::MAX);
}

#[derive(PartialEq)]
pub enum Stop {
    /// It is about to get this signal.
    Signal(i32),
    /// It is entering or leaving a call, after [`Tracee::go_on_to_syscall`].
    Syscall,
    /// A signal such as `SIGSTOP` has taken effect.
    Suspended,
    NewProgram,
    /// It has started a copy or a thread, has just been started, or has been told to continue.
    Other,
    Ended,
}

impl Tracee {
    /// Traces this process, and the copies and threads that it starts.
    pub fn follow(pid: i32) -> io::Result<()> {
        let options = Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACESYSGOOD;
        Ok(ptrace::seize(Pid::from_raw(pid), options)?)
    }

    /// `None` once this thread traces nothing. The children of the worker's other threads are left to them.
    pub fn next_to_stop() -> Option<(Self, Stop)> {
        let options = WaitOptions::from_bits_retain((libc::__WALL | libc::__WNOTHREAD).cast_unsigned());
        let (pid, status) = rustix::io::retry_on_intr(|| wait(options)).ok()??;
        let event = status.as_raw() >> 16;
        let stop = match (status.stopping_signal(), event) {
            (None, _) => Stop::Ended,
            (Some(SYSCALL_TRAP), _) => Stop::Syscall,
            (Some(signal), 0) => Stop::Signal(signal),
            (Some(signal), libc::PTRACE_EVENT_STOP) if signal != libc::SIGTRAP => Stop::Suspended,
            (Some(_), libc::PTRACE_EVENT_EXEC) => Stop::NewProgram,
            (Some(_), _) => Stop::Other,
        };
        Some((Self(Pid::from_raw(pid.as_raw_pid())), stop))
    }

    pub fn go_on(self, signal: Option<i32>) -> io::Result<()> {
        self.request(libc::PTRACE_CONT as _, 0, signal.unwrap_or(0) as usize)
    }

    /// It also stops as it next enters or leaves a call.
    pub fn go_on_to_syscall(self, signal: Option<i32>) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL as _, 0, signal.unwrap_or(0) as usize)
    }

    /// It stops again when it is told to continue.
    pub fn stay_suspended(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN as _, 0, 0)
    }

    pub fn release(self) -> io::Result<()> {
        Ok(ptrace::detach(self.0, None)?)
    }

    pub fn mask(self) -> io::Result<SignalMask> {
        let mut bits = 0;
        self.exchange_mask(GET_SIGNAL_MASK, &mut bits)?;
        Ok(SignalMask(bits))
    }

    pub fn set_mask(self, SignalMask(mut bits): SignalMask) -> io::Result<()> {
        self.exchange_mask(SET_SIGNAL_MASK, &mut bits)
    }

    /// For a process that has stopped at a signal.
    #[cfg(target_arch = "x86_64")]
    pub fn interrupted_call(self) -> io::Result<Option<HeldSyscall>> {
        const RESTART_IF_ASKED: i64 = -512;
        let registers = ptrace::getregs(self.0)?;
        let libc::user_regs_struct { orig_rax, rax, rdi, rsi, rdx, r10, r8, r9, .. } = registers;
        let call = HeldSyscall::from_registers(self.0, orig_rax, [rdi, rsi, rdx, r10, r8, r9]);
        Ok((rax.cast_signed() == RESTART_IF_ASKED).then_some(call))
    }

    /// For a process that has stopped at a signal. The kernel has already set it back to the start of the call.
    #[cfg(target_arch = "aarch64")]
    pub fn interrupted_call(self) -> io::Result<Option<HeldSyscall>> {
        const SYSCALL_INSTRUCTION: u32 = 0xd400_0001;
        let libc::user_regs_struct { regs, pc, .. } = ptrace::getregs(self.0)?;
        let call = HeldSyscall::from_registers(self.0, regs[8], std::array::from_fn(|at| regs[at]));
        let is_at_call =
            call.bytes(pc as usize, 4).is_ok_and(|next| next == SYSCALL_INSTRUCTION.to_le_bytes());
        Ok(is_at_call.then_some(call))
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn interrupted_call(self) -> io::Result<Option<HeldSyscall>> {
        Ok(None)
    }

    fn exchange_mask(self, request: i32, mask: &mut u64) -> io::Result<()> {
        self.request(request, size_of::<u64>(), std::ptr::from_mut(mask).expose_provenance())
    }

    #[expect(unsafe_code)]
    fn request(self, request: i32, size: usize, data: usize) -> io::Result<()> {
        // SAFETY: `data` is a signal's number, or else the address of a mask of `size` bytes that outlives the call.
        let result = unsafe { libc::ptrace(request as _, self.0.as_raw(), size, data) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
