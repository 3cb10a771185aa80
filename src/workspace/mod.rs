//! What a turn changed, how to take it back, and private copies of a workspace.
//!
//! A turn is two snapshots and a journal of what happened between them. Together they give *steps*: one
//! path going from one content to another, with who did it. Diff, undo and redo read only steps.
//!
//! Each folder here uses only those above it in this list:
//!
//! ```text
//! git/        asking the user's git
//! snapshot/   what a folder held at one moment
//! changes/    a session's stored steps, and showing them
//! tracking/   watching a turn, and deciding whose each change is
//! restore/    writing in the user's folder: undo and redo
//! ecosystems/ what package managers keep in a project, and where they write its path
//! worktree/   private copies: create, apply, discard
//! ```
//!
//! Everything here blocks, and nothing writes in the user's `.git`.

mod blobs;
mod changes;
mod codec;
mod ecosystems;
mod git;
mod locks;
mod paths;
mod restore;
mod snapshot;
mod sqlite;
mod stamp;
mod tracking;
mod worktree;

pub use changes::{Ledger, RunPart, TurnOrApply, changes_in_effect, diff, gather, write_patch};
pub use ecosystems::add_projects_programs;
pub use git::{GitStatus, OUR_FOLDER, diff_of, git_state, status};
pub use paths::listed as listed_paths;
pub use restore::{
    Redo, UndoReport, UndoRequest, has_interrupted, redo, roll_back_interrupted, take_undo_notice, undo,
    vanished_parts, wait_for_writes,
};
pub use snapshot::{MAX_COPIED_BYTES, MAX_COPIED_FILES, MAX_FILE_BYTES, prune};
pub use sqlite::{DATABASE_ENDINGS, has_database_name};
pub use stamp::{Stamp, changed_at};
pub use tracking::{
    Activity, CommandPurpose, MAX_SPARE_BYTES, OTHER_WRITERS, Recorder, Tracked, Tracking, WriteVerdict,
    finish_abandoned, finish_before, with_work_so_far,
};
pub use worktree::{
    ApplyReport, CommandEnvironment, DependencyCopy, Discarded, MAX_WORKTREE_BYTES, Worktree, applied_files,
    apply, count_unapplied_files, create_worktree, discard, has_unapplied_work, next_operation,
    note_reverted, take_back,
};
