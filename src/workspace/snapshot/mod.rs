//! What a folder held at one moment.

mod cache;
mod ignore;
mod scan;
mod surplus;
mod tree;

pub use cache::{FIRST_SNAPSHOT_FILE, WorkspaceCache, prune};
pub use scan::{Cancelled, Scan, Scanner, check_not_stopped};
pub use surplus::{MAX_COPIED_BYTES, MAX_COPIED_FILES};
pub use tree::{MAX_FILE_BYTES, Node, Snapshot, SnapshotFolder, WhyUnkept};

pub use self::ignore::{IgnoreRules, matcher};
