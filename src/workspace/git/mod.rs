//! Asking the user's git.

mod command;
mod diff;
mod facts;
mod line_endings;
mod status;
mod target;

pub use command::{Git, fields};
pub use diff::diff_of;
pub use facts::GitFacts;
pub use line_endings::OUR_FOLDER;
pub use status::{GitStatus, git_state, status};
pub use target::PatchTarget;
