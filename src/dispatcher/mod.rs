//! The process that holds the waiting turns of a batch, so that they need no process or descriptor of their own.
//!
//! ```text
//! front end ── stores each turn with ──► dispatcher ── gives the next turn to ──► a worker that has finished, or a new one
//! ```
//! A waiting turn is on disk like any other, and its session's `.live` file names the dispatcher. The dispatcher holds
//! one place in the queue for all of them. It outlives its front end for as long as it has detached turns.

mod handle;
mod main;
mod messages;
mod waiting;
mod waiting_list;
mod workers;

pub use handle::Dispatcher;
pub use main::run;
pub use messages::News;
