//! Watching a turn, and deciding whose each change is.
//!
//! The worker holds a [`Tracking`], and the sandbox a [`Recorder`]. Both tell the *watcher*, which looks at
//! the workspace and writes the *journal*. When the turn closes, *attribution* turns the journal into steps.

mod attribution;
mod baseline;
mod closing;
mod commands;
mod handle;
mod inventory;
mod journal;
mod line;
mod moved_in;
mod recorder;
mod rescue;
mod so_far;
mod watcher;
mod writes;

pub use closing::{OTHER_WRITERS, Tracked, finish_abandoned, finish_before};
pub use commands::Purpose;
pub use handle::{Activity, Tracking};
pub use recorder::{Admission, Recorder};
pub use so_far::with_work_so_far;
