//! What a folder held at one moment.

mod cache;
mod ignore;
mod scan;
mod surplus;
mod tree;

pub use cache::{BEFORE, Cache, prune};
pub use scan::{Cancelled, Scan, Scanner, check_not_stopped};
pub use surplus::{MAX_COPIED_BYTES, MAX_COPIED_FILES};
pub use tree::{Folder, MAX_FILE_BYTES, Node, Snapshot, Why};

pub use self::ignore::{Rules, matcher};
