//! The thread that does a turn's work: it prepares the workspace, runs the backends and the check, and compares.
//!
//! It decides nothing about how a turn goes on or ends. It may be slow, as the keeper does not wait for it.

mod assignment;
mod check;
mod composer;
mod exchange;
mod execution;
mod handle;
mod preparation;
mod prepared_backend;
mod prompt;
mod reporter;
mod runner;
mod supervisor;
mod thread;
mod worktree;

pub use assignment::{Assignment, RunContext, RunScript};
pub use check::rules_for_check;
pub use handle::{Controls, Executor};
pub use prompt::added_later;
pub use reporter::Reporter;
pub use runner::can_stand_by;
