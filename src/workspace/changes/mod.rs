//! A session's stored steps, and showing them.

mod history;
mod hunks;
mod ledger;
mod patch;
mod render;
mod step;
mod thinning;

pub use history::{Act, History};
pub use ledger::{Ledger, LostFile, TurnRecord, numbered};
pub use patch::{write_deltas, write_patch};
pub use render::{count_lines, diff};
pub use step::{Credit, Delta, Step, StepId, joined};
pub use thinning::{LARGE_BYTES, drop_old_versions};
