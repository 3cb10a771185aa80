//! Writing in the user's folder: all of it or none, and never over anything unsaved.

mod last_copy;
mod notice;
mod plan;
mod redo;
mod rewind;
mod transaction;
mod undo;
mod write;

pub use notice::take_undo_notice;
pub use plan::WritePlan;
pub use redo::{Redo, redo};
pub use transaction::{
    commit, has_interrupted, roll_back_interrupted, roll_back_unfinished, wait_for_writes,
};
pub use undo::{UndoReport, UndoRequest, undo, vanished_parts};
