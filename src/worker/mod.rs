//! The process that owns one live session: its turns, their deadlines and its backend's processes.
//!
//! It has two threads. The *keeper*, which is this folder, answers front ends, runs each turn's state machine and
//! keeps its deadlines. It does nothing slow. The [`executor`] does the work that the machine asks for.
//!
//! When turns are waiting, a worker whose session has ended its turn lets go of it and takes the next.

mod admission;
mod executor;
mod job;
mod keeper;
mod links;
mod main;
pub mod protocol;
mod queue;
mod recover;
mod session;
mod steering;

pub use admission::{BETWEEN_READINGS, Queues};
pub use executor::{Reporter, RunContext, RunScript, can_stand_by, rules_for_check};
pub use main::run;
pub use queue::{Barrier, Ticket};
pub use recover::{end_waiting_turn, interrupted, recover, recover_once_gone, replay};
pub use session::Session;
