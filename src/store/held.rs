//! Writing a session, which takes its lock.

use std::fs::{self, File, TryLockError};
use std::io;

use super::{Folder, Live, Part, SessionRecord, TurnRecord};
use crate::files;

/// Enough for a turn's record and a long answer.
const RESERVE_BYTES: usize = 256 << 10;

/// A session's folder with its lock, which the system frees however this process ends.
#[derive(Debug)]
pub struct Held {
    pub folder: Folder,
    _lock: File,
}

impl Folder {
    /// Takes the lock, creating the folder if need be. `None` when another process holds it.
    pub fn hold(&self) -> io::Result<Option<Held>> {
        let is_foreign =
            !self.lock_path().exists() && files::names_in(&self.path).iter().any(|name| name != "lock");
        if is_foreign && !self.record_path().exists() && !self.lock_path().exists() {
            return Err(io::Error::other(format!("'{}' is a folder there that is not a session", self.id)));
        }
        files::private_dir(&self.path)?;
        let lock = files::private_file(&self.lock_path())?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(Held { folder: self.clone(), _lock: lock })),
                Err(TryLockError::WouldBlock) if self.is_alive() => return Ok(None),
                // What was in the way was only someone's probe.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Held {
    pub fn save(&self, record: &SessionRecord) -> io::Result<()> {
        // The index comes first, as retention finds sessions through it.
        self.folder.store.index(record)?;
        files::write_json(&self.folder.record_path(), record)
    }

    pub fn save_turn(&self, turn: &TurnRecord) -> io::Result<()> {
        files::write_json(&self.folder.turn_path(turn.number, "json"), turn)
    }

    pub fn write(&self, number: u32, part: Part, text: &str) -> io::Result<()> {
        files::replace(&self.folder.turn_path(number, part), text.as_bytes())
    }

    /// Sets space aside, so that a disk that fills during a turn can still take its result.
    pub fn reserve(&self) -> io::Result<()> {
        let path = self.folder.path.join("reserve");
        if path.exists() { Ok(()) } else { files::replace(&path, &vec![1; RESERVE_BYTES]) }
    }

    /// Stores a turn that has ended. Its record goes last, so one that is there has its answer.
    pub fn finish_turn(&self, turn: &TurnRecord, answer: &str) -> io::Result<()> {
        let store = || self.write(turn.number, Part::Answer, answer).and_then(|()| self.save_turn(turn));
        store().or_else(|_| {
            self.free_reserve();
            store()
        })
    }

    pub fn announce(&self, live: &Live) -> io::Result<()> {
        let path = self.folder.live_path();
        files::private_dir(path.parent().unwrap_or(&path))?;
        files::write_json(&path, live)
    }

    /// Marks the session as having no worker, and none of its processes.
    pub fn retire(&self) {
        self.free_reserve();
        fs::remove_file(self.folder.live_path()).ok();
    }

    fn free_reserve(&self) {
        fs::remove_file(self.folder.path.join("reserve")).ok();
    }
}
