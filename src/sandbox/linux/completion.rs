//! Learning when a write that the listener let through is over.
//!
//! The listener sees only that a file is opened. inotify tells when it is closed, and from then on a
//! change to it is no longer the command's.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// The event that ends a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteEnd {
    Close,
    /// Anything else that happens to the name.
    Event,
}

/// A write whose end cannot be seen, as when the user has no inotify watches left, lasts as long as the command.
#[derive(Default)]
pub struct Completions {
    pub inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    awaited: HashMap<PathBuf, Vec<WriteEnd>>,
}

impl Completions {
    pub fn expect(&mut self, path: &Path, end: WriteEnd) {
        self.awaited.entry(path.to_owned()).or_default().push(end);
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let events = WatchFlags::CLOSE_WRITE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB;
        if let Some((inotify, folder)) = self.inotify.as_ref().zip(path.parent())
            && let Ok(watch) = inotify::add_watch(inotify, folder, events)
        {
            self.folders.insert(watch, folder.to_owned());
        }
    }

    /// A file that is renamed while it is open will be closed under its new name.
    pub fn follow_rename(&mut self, from: &Path, to: &Path) {
        let open =
            self.awaited.get_mut(from).map(|ends| ends.extract_if(.., |end| *end == WriteEnd::Close).count());
        if let Some(ends) = self.awaited.get_mut(to) {
            ends.extend(std::iter::repeat_n(WriteEnd::Close, open.unwrap_or(0)));
        }
    }

    /// The paths whose last write has ended since the previous call.
    pub fn take_ended(&mut self) -> Vec<PathBuf> {
        let mut ended = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let Some(inotify) = &self.inotify else { return ended };
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else { continue };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            let end = if event.events().contains(ReadFlags::CLOSE_WRITE) {
                WriteEnd::Close
            } else {
                WriteEnd::Event
            };
            let Some(ends) = self.awaited.get_mut(&path) else { continue };
            if let Some(at) = ends.iter().position(|awaited| *awaited == end) {
                ends.swap_remove(at);
            }
            if ends.is_empty() {
                self.awaited.remove(&path);
                ended.push(path);
            }
        }
        ended
    }

    /// For when every process of the command has gone.
    pub fn take_all(&mut self) -> Vec<PathBuf> {
        std::mem::take(&mut self.awaited).into_keys().collect()
    }
}
