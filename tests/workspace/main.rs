//! Change tracking, undo and worktrees, through the library.

mod attribution;
mod changes;
mod desk;
mod discard;
mod git;
mod layout;
mod limits;
mod patches;
mod property;
#[path = "../support/trees.rs"]
mod trees;
mod undo;
mod worktree;
