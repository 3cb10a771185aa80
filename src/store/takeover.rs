//! The mark of a session that a person has open in its backend's own program. It is a lock, so it ends with its process.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use crate::files;

pub struct Takeover {
    _lock: File,
}

impl Takeover {
    /// `None` when another process has the lock.
    pub(super) fn acquire(path: &Path) -> io::Result<Option<Self>> {
        let lock = files::private_file(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
