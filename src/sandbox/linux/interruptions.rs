//! Keeping a script's signals from failing a call that waits for the listener.
//!
//! A signal can interrupt that wait, though it could never interrupt the call itself. The kernel starts the call again
//! if the signal's handler asks for that, and interpreters never ask. So `kill $a $b` in dash would fail on `b` when `a`
//! ends. There are two remedies, for an interpreter that handles `SIGCHLD`:
//!
//! - A shell is made to ask, as bash does by itself.
//! - Any other runs a script's handler only once a call has returned, so asking could leave it waiting for ever. We
//!   trace it, and hold its signals back until a call that was waiting for the listener is over.
//!
//! Other handlers are no reason to trace. They seldom run, and a traced process is woken even by signals that it ignores.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::sync::mpsc;

use super::calls::{self, Syscall};
use super::target::{HeldSyscall, LastLink};
use super::tracee::{SignalMask, Stop, Tracee};

const SHELLS: [&str; 2] = ["dash", "busybox"];
/// A version may follow the name. Other programs are not traced, as a debugger may need to trace them.
const INTERPRETERS: [&str; 4] = ["perl", "php", "python", "ruby"];

/// A thread that has all signals blocked until its interrupted call has run.
struct HeldBack {
    own_mask: SignalMask,
    has_entered_call: bool,
}

/// For a call that sets the handler of `SIGCHLD`. If neither remedy can be applied, the call goes on as it is.
pub fn guard_against(held: &HeldSyscall) -> io::Result<()> {
    // The kernel's structure starts with the handler and the flags.
    let handler_at = held.argument(1);
    let flags_at = handler_at.wrapping_add(size_of::<usize>());
    let (handler, flags) = (held.word(handler_at)?, held.word(flags_at)?);
    let with_restart = flags | libc::SA_RESTART as usize;
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&handler) || flags == with_restart {
        return Ok(());
    }
    let program = held.program()?;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if SHELLS.contains(&&*name) {
        held.set_word(flags_at, with_restart)?;
    } else if INTERPRETERS.iter().any(|it| name.starts_with(it)) && !held.has_leak_checker() {
        trace(held.caller().cast_signed())?;
    }
    Ok(())
}

/// Returns once the process is traced, or has turned out to have a tracer already.
fn trace(pid: i32) -> io::Result<()> {
    let (has_tried, attempt) = mpsc::channel::<()>();
    // Only the thread that begins to trace a process may act on it.
    std::thread::Builder::new().spawn(move || {
        let is_traced = Tracee::follow(pid).is_ok();
        drop(has_tried);
        let mut held_back = HashMap::new();
        while is_traced && let Some((tracee, stop)) = Tracee::next_to_stop() {
            // This fails only if the process has been killed.
            resume(tracee, stop, &mut held_back).ok();
        }
    })?;
    attempt.recv().ok();
    Ok(())
}

fn resume(tracee: Tracee, stop: Stop, held_back: &mut HashMap<Tracee, HeldBack>) -> io::Result<()> {
    if let Some(HeldBack { own_mask, has_entered_call }) = held_back.remove(&tracee) {
        if stop == Stop::Syscall && !has_entered_call {
            held_back.insert(tracee, HeldBack { own_mask, has_entered_call: true });
            return tracee.go_on_to_syscall(None);
        }
        tracee.set_mask(own_mask)?;
    }
    match stop {
        Stop::Signal(signal) if signal != libc::SIGSTOP && was_waiting_for_listener(tracee)? => {
            held_back.insert(tracee, HeldBack { own_mask: tracee.mask()?, has_entered_call: false });
            tracee.set_mask(SignalMask::ALL)?;
            // As the signal is now blocked, the kernel keeps it for later and starts the call again.
            tracee.go_on_to_syscall(Some(signal))
        }
        Stop::Signal(signal) => tracee.go_on(Some(signal)),
        Stop::Syscall | Stop::Other => tracee.go_on(None),
        Stop::Suspended => tracee.stay_suspended(),
        // The new program has none of the old one's handlers.
        Stop::NewProgram => tracee.release(),
        Stop::Ended => Ok(()),
    }
}

/// False for a call that can also wait by itself, since a script may use an alarm to end that wait.
fn was_waiting_for_listener(tracee: Tracee) -> io::Result<bool> {
    let Some(call) = tracee.interrupted_call()? else { return Ok(false) };
    let is_named_pipe = |at| {
        let found = call.find(at, LastLink::Followed).unwrap_or(None);
        found.and_then(|found| found.kind).is_some_and(|kind| kind.is_fifo())
    };
    Ok(match calls::numbered(call.number()) {
        None | Some(Syscall::Connect | Syscall::SendTo | Syscall::SendMessage | Syscall::SendMessages) => {
            false
        }
        Some(Syscall::Open { at, .. } | Syscall::OpenWithOptions { at, .. } | Syscall::Creat(at)) => {
            !is_named_pipe(at)
        }
        Some(_) => true,
    })
}
