//! A turn as a state machine. Nothing here starts a process, touches a file or reads a clock.
//!
//! The worker feeds [`Machine`] its inputs, each with the time, and carries out the effects that it returns.
//! `docs/architecture.md` draws the stages.

mod backend_order;
mod machine;
mod messages;
mod patience;
mod progress;
pub mod schema;
#[cfg(test)]
mod tests;

pub use machine::Machine;
pub use messages::{
    Answer, CheckResult, Closing, Effect, Ended, FailedCheck, Fault, Findings, Input, Message, Moment,
    Timing, Work,
};
pub use progress::{MAX_LISTED, Progress};
