//! A private copy of a workspace for one session.
//!
//! It is a repository of its own that reads the origin's objects, not a linked `git worktree`. So
//! nothing is registered in the user's repository, and the agent's commits, branches and stashes stay here.

mod apply;
mod copy;
mod discard;
mod files;
mod repository;
mod work;

pub use apply::{ApplyReport, apply};
pub use copy::Worktree;
pub use discard::{Discarded, discard};
pub use files::MAX_WORKTREE_BYTES;
pub use work::has_unapplied_work;
