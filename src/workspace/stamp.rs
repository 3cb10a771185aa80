//! File times, and what else tells that a file has changed.

use std::fs::Metadata;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::domain::Timestamp;

/// What the file system tells about a file without reading it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: Nanos,
    pub inode: u64,
    /// On Unix the status change time, which no program can set back.
    pub changed: Nanos,
}

/// The inode, time of modification and size, which stay the same when a file is moved.
pub type Identity = (u64, Nanos, u64);

/// Nanoseconds since the Unix epoch.
pub type Nanos = i64;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MILLISECOND;
/// How far a file's time can lag behind the clock.
pub const TICK: Nanos = 20 * MILLISECOND;

pub fn nanos(time: SystemTime) -> Nanos {
    time.duration_since(UNIX_EPOCH).map_or(0, |span| span.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

pub fn now() -> Nanos {
    nanos(SystemTime::now())
}

/// When a file was last written or put in its place.
pub fn changed_at(path: &Path) -> Option<Timestamp> {
    let changed = Stamp::of(&path.metadata().ok()?).changed;
    Some(Timestamp((changed / MILLISECOND).try_into().ok()?))
}

impl Stamp {
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let time = |seconds: i64, rest| seconds.saturating_mul(SECOND).saturating_add(rest);
        Self {
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            inode: metadata.ino(),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    #[cfg(not(unix))]
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map_or(0, nanos);
        let created = metadata.created().map_or(0, nanos);
        Self { size: metadata.len(), modified, inode: created as u64, changed: modified.max(created) }
    }

    /// Whether a write after `time` is sure to give another stamp. File times move in ticks, which
    /// last up to two seconds where they have no fraction.
    pub fn settled_by(self, time: Nanos) -> bool {
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { TICK };
        self.changed.saturating_add(tick) < time
    }

    pub fn identity(self) -> Identity {
        (self.inode, self.modified, self.size)
    }
}
