//! Finding programs, starting them, talking to them and stopping all that they started.

mod channel;
mod command;
mod find;
mod lines;
mod log_source;
#[cfg(unix)]
mod narrow_pipe;
mod pipe;
mod shell;
mod stderr;
pub mod tree;
mod users_path;

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

pub use channel::{Link, Receiver, Sender};
pub use command::{Program, inherited, spawn_self};
pub use find::{find_all, path_for};
pub use lines::MAX_LINE_BYTES;
pub use os::{
    Listener, allow_many_files, connect, defer_termination, discard_typed_input, ignore_file_size_signal,
    is_end_of_pipeline, terminated,
};
#[cfg(target_os = "linux")]
pub use os::{is_awaited, own_tree};
pub use pipe::{Pipe, ProgramExit};
pub use shell::{RanCommand, run, run_into, run_keeping, run_watching, shell};
pub use stderr::{LineHandling, LogFilter, Tail};
pub use users_path::with_users_path;
