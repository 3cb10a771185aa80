//! A session's stored steps, and showing them.

mod gather;
mod history;
mod hunks;
mod ledger;
mod old_versions;
mod patch;
mod render;
mod step;

pub use gather::{RunPart, TurnOrApply, changes_in_effect, gather, vanished};
pub use history::{AppliedWrite, Operation, OperationHistory};
pub use ledger::{LOST_FILE, Ledger, LostFile, RECORD_FILE, RunningTurn, TurnChanges, numbered};
pub use old_versions::{LARGE_BYTES, drop_old_versions};
pub use patch::{write_deltas, write_patch};
pub use render::{count_lines, diff};
pub use step::{Credit, PathDelta, Step, StepId, joined};
