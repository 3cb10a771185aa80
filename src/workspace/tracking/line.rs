//! What a journal is made of.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::policy::CommandClues;
use crate::workspace::codec::any_path;
use crate::workspace::snapshot::Node;
use crate::workspace::stamp::{MILLISECOND, Nanos, Stamp};

/// How long before we hear of it an edit or a command may already have written.
pub const MAX_REPORT_DELAY: Nanos = 500 * MILLISECOND;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum JournalLine {
    /// Every change until this time has been seen.
    Scanned(Nanos),
    Seen(SeenChange),
    /// An edit tool is about to write this path, or has.
    Editing(#[serde(with = "any_path")] PathBuf, Nanos),
    /// The change on this line of the journal was an edit tool's work, or a write that the sandbox saw.
    Claimed(usize),
    /// An edit tool wrote where snapshots do not look.
    Unwatched(#[serde(with = "any_path")] PathBuf),
    Started(String, Nanos),
    Ended(String, Nanos),
    /// A command is about to write this path, and is held until this is logged.
    Writing(#[serde(with = "any_path")] PathBuf, Extent, Nanos),
    /// That write is over, and left this stamp or nothing.
    Wrote(#[serde(with = "any_path")] PathBuf, Option<Stamp>),
    /// A file that snapshots leave out was copied, because a command was about to destroy it.
    Saved(#[serde(with = "any_path")] PathBuf, Node),
    /// A command removed a file that was there before the turn, and of which we have no copy.
    RemovedElsewhere,
    /// The command with this id only reads, builds or tests, or is the check.
    OnlyBuilds(String),
    /// The change on this line brought a file from a place that undo does not cover.
    MovedIn(usize),
    /// The file that has just been saved was not about to be written, as far as anyone knew.
    SavedInCase(#[serde(with = "any_path")] PathBuf),
    /// A change during the command with this id is its work only if it fits these clues.
    Clues(String, CommandClues),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    Path,
    /// A rename also takes along all that is below the path.
    Tree,
}

/// A path was found to differ from how it was last seen.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeenChange {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
    /// When it was last seen as `before`.
    pub since: Nanos,
    /// When it became `after`, going by its file time.
    pub at: Nanos,
    pub seen: Nanos,
}
