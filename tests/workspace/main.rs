//! Change tracking, undo and worktrees, through the library.

mod attribution;
mod changes;
mod desk;
mod git;
mod property;
mod undo;
mod worktree;
