//! Spare copies of ignored files that a command is about to change in place, and that are too large for undo.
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
use crate::workspace::sqlite;
use crate::workspace::stamp::Stamp;

/// The most that one turn copies. On a disk that can clone files there is no limit.
pub const MAX_SPARE_BYTES: u64 = 2 << 30;
/// The folder, inside a turn's own, that holds the earlier versions of changed files.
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
        let copied = copy_with_logs(watcher, path, &mut bytes_copied);
        copied.inspect_err(|error| tracing::debug!(%error, "no spare copy of {}", path.display())).is_ok()
    }
}

fn copy_with_logs(watcher: &TurnWatcher, path: &Path, bytes_copied: &mut u64) -> io::Result<()> {
    let folder = watcher.dir.join(SPARE_FOLDER);
    let unfinished = watcher.dir.join(UNFINISHED);
    let size_of = |part: &Path| watcher.root().join(part).metadata().map(|found| found.len());
    let size: u64 = parts_of(path).flat_map(|part| size_of(&part)).sum();
    let has_room = size <= (MAX_SPARE_BYTES - *bytes_copied).min(fs4::available_space(&watcher.dir)? / 2);
    for part in parts_of(path).filter(|part| size_of(part).is_ok()) {
        let original = watcher.root().join(&part);
        let modified = original.metadata()?.modified()?;
        if reflink_copy::reflink(&original, &unfinished).is_err() {
            if !has_room {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            *bytes_copied = MAX_SPARE_BYTES.min(*bytes_copied + fs::copy(&original, &unfinished)?);
        }
        files::set_mode(&unfinished, 0o600)?;
        fs::File::options().write(true).open(&unfinished)?.set_modified(modified)?;
        move_to(&unfinished, &folder.join(part))?;
    }
    Ok(())
}

/// Keeps the copies of the files that have changed, and drops the rest. Returns those files.
pub fn keep_those_of_changed_files(watcher: &TurnWatcher) -> io::Result<BTreeSet<PathBuf>> {
    let folder = watcher.dir.join(SPARE_FOLDER);
    let copies = entries_below(&folder).filter(|(_, metadata)| metadata.is_file());
    let paths = copies.filter_map(|(copy, _)| Some(copy.strip_prefix(&folder).ok()?.to_owned()));
    let mut changed: BTreeSet<_> = paths.collect();
    changed.retain(|path| sqlite::database_of(path).is_none_or(|database| !folder.join(database).exists()));
    changed.retain(|path| parts_of(path).any(|part| differs_from_copy(watcher, &part)));
    for path in &changed {
        for part in parts_of(path).filter(|part| folder.join(part).exists()) {
            move_to(&folder.join(&part), &watcher.dir.join(EARLIER_FOLDER).join(&part))?;
        }
        drop_old_copies(watcher, path);
    }
    // What stays only takes up room until the session expires.
    let _ = fs::remove_file(watcher.dir.join(UNFINISHED));
    let _ = fs::remove_dir_all(folder);
    Ok(changed)
}

fn differs_from_copy(watcher: &TurnWatcher, path: &Path) -> bool {
    let original = watcher.root().join(path);
    // A program can keep a file's size and put its time back, but it cannot put back the time of its last change.
    let is_touched = original
        .metadata()
        .is_ok_and(|found| found.len() > 0 && !watcher.baseline.is_before_start(Stamp::of(&found).changed));
    // SQLite sets the owner of a log even to read it.
    let is_log = sqlite::database_of(path).is_some();
    (is_touched && !is_log) || state_of(&watcher.dir.join(SPARE_FOLDER).join(path)) != state_of(&original)
}

/// A session keeps a file's first copy and its latest, and [`MAX_SPARE_BYTES`] of those before the latest.
fn drop_old_copies(watcher: &TurnWatcher, path: &Path) {
    let turns = watcher.ledger.turn_numbers().into_iter().map(|number| watcher.ledger.turn_dir(number));
    let copies = turns.map(|turn| turn.join(EARLIER_FOLDER).join(path));
    let sized: Vec<_> = copies.filter_map(|copy| Some((copy.metadata().ok()?.len(), copy))).collect();
    for (_, copy) in beyond_limit(&sized) {
        parts_of(copy).for_each(|part| _ = fs::remove_file(part));
    }
}

/// The copies to drop. `copies` has the oldest first, each with its size.
fn beyond_limit<T>(copies: &[(u64, T)]) -> impl Iterator<Item = &(u64, T)> {
    let between = copies.get(1..copies.len().saturating_sub(1)).unwrap_or_default();
    let mut total = 0;
    between.iter().rev().filter(move |(size, _)| {
        total += size;
        total > MAX_SPARE_BYTES
    })
}

/// A database's logs and the file itself. The file comes last, so that its copy shows that all parts were copied.
fn parts_of(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    sqlite::logs_of(file).into_iter().chain([file.to_owned()])
}

/// A file's size and time. An empty file counts as missing, because reading a database can leave an empty log.
fn state_of(file: &Path) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok().filter(|found| found.len() > 0)?;
    Some((metadata.len(), metadata.modified().ok()?))
}

fn move_to(file: &Path, target: &Path) -> io::Result<()> {
    files::private_dir(target.parent().unwrap_or(target))?;
    fs::rename(file, target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_copy_and_the_latest_ones_are_kept() {
        let dropped = |size: u64, turns: u32| {
            let copies: Vec<_> = (1..=turns).map(|turn| (size, turn)).collect();
            beyond_limit(&copies).map(|(_, turn)| *turn).collect::<Vec<_>>()
        };
        assert_eq!(dropped(MAX_SPARE_BYTES / 2, 6), [3, 2]);
        assert_eq!(dropped(MAX_SPARE_BYTES * 2, 3), [2]);
        assert!(dropped(MAX_SPARE_BYTES * 2, 1).is_empty() && dropped(1 << 20, 50).is_empty());
    }
}
