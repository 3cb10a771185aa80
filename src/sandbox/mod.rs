//! Running an agent's commands inside limits that the kernel holds.
//!
//! A CLI is told to use a small script of ours as its shell. The script starts this binary as the
//! *wrapper*, which asks the worker what the command may do, confines a child, and waits for it:
//!
//! ```text
//! CLI ── wrapper ── shell ── the command's processes
//!           │         │  writes and connections wait for the listener (Linux)
//!           │         │  output goes through pipes, and downloads through the proxy
//!           └──── worker
//! ```
//!
//! The worker does all that must outlast the shell, so that a server left running keeps working.
//!
//! `server` writes the scripts and takes the wrappers' calls, and `command` follows one command from there on.
//! `limits` says what a command may do. `linux` or `seatbelt`, which is `kernel` here, makes the kernel hold that.

mod original;
mod protection;
mod sandboxed_turn;
mod setup;
mod shell_hook;
pub mod words;
mod write_watch;

#[cfg(unix)]
mod attention;
#[cfg(unix)]
mod blame;
#[cfg(unix)]
mod command;
#[cfg(unix)]
mod enforcement;
#[cfg(unix)]
mod environment;
#[cfg(unix)]
mod folder;
#[cfg(unix)]
mod limits;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod messages;
#[cfg(unix)]
mod opened_secrets;
#[cfg(unix)]
mod output;
#[cfg(unix)]
mod outside;
#[cfg(unix)]
mod places;
#[cfg(unix)]
mod proxy;
#[cfg(unix)]
mod registries;
#[cfg(any(all(unix, not(target_os = "linux")), all(unix, test)))]
mod seatbelt;
#[cfg(unix)]
mod shared;
#[cfg(unix)]
mod wire;

#[cfg_attr(not(unix), path = "unsupported.rs")]
mod server;
#[cfg(unix)]
mod wrapper;

#[cfg(target_os = "linux")]
use linux as kernel;
pub use original::OriginalWatch;
pub use protection::Protection;
pub use sandboxed_turn::{SandboxEvent, SandboxedTurn};
#[cfg(all(unix, not(target_os = "linux")))]
use seatbelt as kernel;
pub use server::{Sandbox, remove_abandoned};
pub use setup::TurnSetup;
pub use shell_hook::{BYPASSED, INSIDE_FUNCTION, INSIDE_VARIABLE, ShellHook, ShellInput};
#[cfg(unix)]
pub use wrapper::run_if_called;
pub use write_watch::WriteWatch;
