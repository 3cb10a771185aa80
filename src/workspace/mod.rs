//! What a turn changed, how to take it back, and private copies of a workspace.
//!
//! A turn is two snapshots and a journal of what the backend reported between them. Together they
//! give *steps*: one path going from one content to another, with who did it. Diff, undo and redo
//! read only steps. Everything here blocks, and nothing writes in the user's `.git`.

mod apply;
mod blobs;
mod credit;
mod git;
mod history;
mod ignored;
mod journal;
mod ledger;
mod moved_in;
mod patch;
mod paths;
mod record;
mod recorder;
mod repo;
mod restore;
mod rules;
mod scan;
mod shared;
mod snapshot;
mod state;
mod status;
mod tracking;
mod turn;
mod undo;
mod worktree;
mod writers;
mod writes;

pub use apply::ApplyReport;
pub use ledger::{Ledger, Tracked};
pub use recorder::{Admission, Recorder};
pub use scan::{MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES};
pub use shared::prune;
pub use state::{git_folders, git_state};
pub use status::{GitStatus, diff_of, status};
pub use tracking::{Activity, Tracking};
pub use undo::{UndoReport, UndoRequest};
pub use worktree::Worktree;

use crate::domain::Failure;

/// Turns an I/O error into a failure that says what could not be done.
fn cannot(action: &str) -> impl Fn(std::io::Error) -> Failure {
    move |error| Failure::failed(format!("Cannot {action}: {error}.")).and("Correct that and try again.")
}
