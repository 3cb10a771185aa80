//! A session's stored steps, and showing them.

mod gather;
mod history;
mod hunks;
mod ledger;
mod patch;
mod render;
mod step;
mod thinning;

pub use gather::{Deed, Part, changes_in_effect, gather, vanished};
pub use history::{Act, History, Landed};
pub use ledger::{LOST_FILE, Ledger, LostFile, RECORD_FILE, RunningTurn, TurnRecord, numbered};
pub use patch::{write_deltas, write_patch};
pub use render::{count_lines, diff};
pub use step::{Credit, Delta, Step, StepId, joined};
pub use thinning::{LARGE_BYTES, drop_old_versions};
