//! A private copy of a workspace for one session.
//!
//! It is a repository of its own that reads the origin's objects, not a linked `git worktree`. So
//! nothing is registered in the user's repository, and the agent's commits, branches and stashes stay here.
//!
//! The *origin* is the user's workspace, and the *source* is the folder that is copied: the origin's whole repository,
//! if it is in one. The *top* is the copy of the source. The *base* is a snapshot of that before any work.

mod apply;
mod caveats;
mod contents;
mod copier;
mod create;
mod delivery;
mod dependencies;
mod dependency_tree;
mod discard;
mod files;
mod fixed_paths;
mod ignored;
mod layout;
mod repository;
mod surroundings;
mod take_back;
mod work;

pub use apply::{ApplyReport, apply};
pub use create::create_worktree;
pub use delivery::DependencyCopy;
pub use discard::{Discarded, discard};
pub use files::MAX_WORKTREE_BYTES;
pub use layout::Worktree;
pub use surroundings::CommandEnvironment;
pub use take_back::{applied_files, next_operation, note_reverted, take_back};
pub use work::{count_unapplied_files, has_unapplied_work};
