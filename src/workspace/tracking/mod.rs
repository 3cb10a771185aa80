//! Watching a turn, and deciding whose each change is.
//!
//! The worker holds a [`Tracking`], and the sandbox a [`Recorder`]. Both tell the *watcher*, which looks at
//! the workspace and writes the *journal*. When the turn closes, *attribution* turns the journal into steps.
//! It asks `evidence` about the changes that only timing connects with a command.
//!
//! Snapshots leave out ignored files, so five parts guard those. `backup` copies one just before a command destroys
//! it, and `precautions` deals with one that was copied only in case. `spare_copies` keeps one that is too large for
//! undo. `inventory` notices one that went without a copy, and `moved_in` finds one that was moved among the sources.

mod attribution;
mod backup;
mod baseline;
mod closing;
mod commands;
mod evidence;
mod handle;
mod ignored;
mod inventory;
mod journal;
mod line;
mod moved_in;
mod notes;
mod precautions;
mod recorder;
mod so_far;
mod spare_copies;
mod text_change;
mod watcher;
mod writes;

pub use closing::{Tracked, finish_abandoned, finish_before};
pub use commands::CommandPurpose;
pub use handle::{Activity, Tracking};
pub use notes::OTHER_WRITERS;
pub use recorder::{Recorder, WriteVerdict};
pub use so_far::with_work_so_far;
pub use spare_copies::MAX_SPARE_BYTES;
