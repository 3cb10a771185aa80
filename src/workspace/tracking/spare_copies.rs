//! Plain copies of ignored files that a command is about to change in place, and that are too large for undo.
//!
//! A copy is made in the turn's `spare` folder, with the time of its original. When the turn closes, it is dropped if the
//! original is still the same. Otherwise it joins the earlier versions, for a person to take.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use super::inventory::entries_below;
use super::watcher::TurnWatcher;
use crate::files;
use crate::workspace::snapshot::MAX_FILE_BYTES;
use crate::workspace::sqlite;

/// For each turn. A disk that can clone files has no limit.
pub const MAX_SPARE_BYTES: u64 = 2 << 30;
/// In a turn's folder.
pub const EARLIER_FOLDER: &str = "earlier";
const SPARE_FOLDER: &str = "spare";
/// A copy has this name until it is whole.
const UNFINISHED: &str = "spare.part";

#[derive(Default)]
pub struct SpareCopies {
    bytes_copied: Mutex<u64>,
}

impl SpareCopies {
    pub fn has(&self, watcher: &TurnWatcher, path: &Path) -> bool {
        watcher.dir.join(SPARE_FOLDER).join(path).exists()
    }

    /// Copies the file, with its logs if it is a database. False if that cannot be done.
    pub fn make(&self, watcher: &TurnWatcher, path: &Path) -> bool {
        let mut bytes_copied = self.bytes_copied.lock().unwrap();
        if self.has(watcher, path) {
            return true;
        }
        let mut present = parts_of(path).filter(|part| watcher.root().join(part).is_file());
        let copied = present.try_for_each(|part| copy(watcher, &part, &mut bytes_copied));
        copied.inspect_err(|error| tracing::debug!(%error, "no spare copy of {}", path.display())).is_ok()
    }
}

fn copy(watcher: &TurnWatcher, path: &Path, bytes_copied: &mut u64) -> io::Result<()> {
    let original = watcher.root().join(path);
    let metadata = original.metadata()?;
    let unfinished = watcher.dir.join(UNFINISHED);
    if reflink_copy::reflink(&original, &unfinished).is_err() {
        let room = (MAX_SPARE_BYTES - *bytes_copied).min(fs4::available_space(&watcher.dir)? / 2);
        if metadata.len() > room {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        *bytes_copied += metadata.len();
        fs::copy(&original, &unfinished)?;
    }
    files::set_mode(&unfinished, 0o600)?;
    fs::File::options().write(true).open(&unfinished)?.set_modified(metadata.modified()?)?;
    move_to(&unfinished, &watcher.dir.join(SPARE_FOLDER).join(path))
}

/// Keeps the copies of the files that have changed, and drops the rest. Returns those files.
pub fn keep_those_of_changed_files(watcher: &TurnWatcher) -> io::Result<BTreeSet<PathBuf>> {
    let folder = watcher.dir.join(SPARE_FOLDER);
    let copies = entries_below(&folder).filter(|(_, metadata)| metadata.is_file());
    let paths = copies.filter_map(|(copy, _)| Some(copy.strip_prefix(&folder).ok()?.to_owned()));
    let mut changed: BTreeSet<_> = paths.filter(|path| sqlite::database_of(path).is_none()).collect();
    changed.retain(|path| {
        parts_of(path).any(|part| state_of(&folder.join(&part)) != state_of(&watcher.root().join(&part)))
    });
    for path in &changed {
        drop_copies_between(watcher, path);
        for part in parts_of(path).filter(|part| folder.join(part).exists()) {
            move_to(&folder.join(&part), &watcher.dir.join(EARLIER_FOLDER).join(&part))?;
        }
    }
    // What stays only takes up room until the session expires.
    let _ = fs::remove_file(watcher.dir.join(UNFINISHED));
    let _ = fs::remove_dir_all(folder);
    Ok(changed)
}

/// Of a large file, a session keeps only its first copy and its latest.
fn drop_copies_between(watcher: &TurnWatcher, path: &Path) {
    let turns = watcher.ledger.turn_numbers().into_iter().map(|number| watcher.ledger.turn_dir(number));
    let copies = turns.map(|turn| turn.join(EARLIER_FOLDER).join(path));
    let large = copies.filter(|copy| copy.metadata().is_ok_and(|found| found.len() > MAX_FILE_BYTES));
    for copy in large.skip(1) {
        parts_of(&copy).for_each(|part| _ = fs::remove_file(part));
    }
}

/// The main file comes last, so that its copy shows that all are there.
fn parts_of(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    sqlite::logs_of(file).into_iter().chain([file.to_owned()])
}

/// `None` also for an empty file, as reading a database can leave an empty log.
fn state_of(file: &Path) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok().filter(|found| found.len() > 0)?;
    Some((metadata.len(), metadata.modified().ok()?))
}

fn move_to(file: &Path, target: &Path) -> io::Result<()> {
    files::private_dir(target.parent().unwrap_or(target))?;
    fs::rename(file, target)
}
