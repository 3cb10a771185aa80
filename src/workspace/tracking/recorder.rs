//! The handle through which the sandbox, from its own threads, tells a turn what commands write.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::backup::{Allowance, BackupOutcome, Backups};
use super::commands::{CommandPurpose, RunningCommands};
use super::line::{Extent, JournalLine};
use super::watcher::TurnWatcher;
use crate::domain::{Limit, Touch};
use crate::policy;
use crate::workspace::snapshot::{IgnoreRules, Node};
use crate::workspace::stamp::Stamp;
use crate::workspace::{paths, sqlite};

/// Does nothing once its turn has ended. Paths are absolute.
pub struct Recorder {
    watcher: Weak<TurnWatcher>,
    commands: Weak<Mutex<RunningCommands>>,
    backup: Arc<Backups>,
    home: PathBuf,
    /// The ignore rules inside each new folder; `None` for one that is ignored itself.
    folders: Mutex<HashMap<PathBuf, Option<IgnoreRules>>>,
}

/// What is to become of a write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WriteVerdict {
    /// Call [`Recorder::has_written`] when it is over.
    Followed,
    Unfollowed,
    /// It could destroy data of which there is no copy.
    Refused(Limit),
}

impl Recorder {
    pub(super) fn new(
        watcher: &Arc<TurnWatcher>,
        commands: &Arc<Mutex<RunningCommands>>,
        backup: Arc<Backups>,
    ) -> Self {
        Self {
            watcher: Arc::downgrade(watcher),
            commands: Arc::downgrade(commands),
            backup,
            home: watcher.ledger.config.env.absolute("~"),
            folders: Mutex::default(),
        }
    }

    /// For a write that is held until this returns. No folder in `absolute` is a link.
    pub fn will_write(&self, absolute: &Path, touch: Touch) -> WriteVerdict {
        let Some(watcher) = self.watcher.upgrade() else { return WriteVerdict::Unfollowed };
        let Ok(path) = absolute.strip_prefix(watcher.root()) else {
            // All that a command can remove in the home folder is caches.
            let is_cache =
                || absolute.starts_with(&self.home) || absolute.iter().any(policy::is_dependency_name);
            note_removal(&watcher, absolute, touch, is_cache);
            return WriteVerdict::Unfollowed;
        };
        // The sandbox lets git write only in a worktree of ours, and in packages.
        if path.iter().any(|name| name == ".git") {
            return WriteVerdict::Unfollowed;
        }
        let before = watcher.first().node(path);
        if before.is_unkept() && watcher.baseline.is_disposable(path) {
            if touch.destroys() || touch == Touch::WriteInPlace {
                self.backup.save_if_handmade(&watcher, path, Allowance::HALF);
            }
            if !watcher.journal().saved.contains(path) {
                note_removal(&watcher, absolute, touch, || watcher.baseline.is_dependency(path));
                return WriteVerdict::Unfollowed;
            }
        }
        if before == Node::Absent && self.rules_in(&watcher, path.parent().unwrap_or(path)).is_none() {
            return WriteVerdict::Unfollowed;
        }
        self.admit(&watcher, absolute, path, touch)
    }

    /// For a write in the workspace that may matter: copies what it would destroy, and logs it.
    fn admit(&self, watcher: &TurnWatcher, absolute: &Path, path: &Path, touch: Touch) -> WriteVerdict {
        let metadata = fs::symlink_metadata(absolute).ok();
        if touch.destroys() && !self.save_database_of_log(watcher, path, metadata.as_ref()) {
            return WriteVerdict::Refused(Limit::Irreplaceable { path: absolute.to_owned() });
        }
        // A folder can be removed only when it is empty.
        let is_folder = metadata.as_ref().is_some_and(fs::Metadata::is_dir);
        if touch.destroys() && metadata.is_some() && (!is_folder || touch == Touch::MoveAway) {
            let BackupOutcome { mut unsaved, .. } = self.backup.save(watcher, path, Allowance::WHOLE);
            if let Some(unsaved) = unsaved.pop() {
                return WriteVerdict::Refused(Limit::Irreplaceable { path: watcher.root().join(unsaved) });
            }
        }
        if watcher.first().node(path).is_unkept() {
            let is_update = matches!(touch, Touch::AppendOrSetMode | Touch::WriteInPlace)
                && metadata.as_ref().is_some_and(fs::Metadata::is_file);
            if is_update && !self.save_before_update(watcher, path, touch) {
                return WriteVerdict::Refused(Limit::TooLargeToCopy { path: absolute.to_owned() });
            }
            if matches!(touch, Touch::Create | Touch::MakeFolder | Touch::MoveOnto) {
                self.backup.note_made(path);
            }
            if !touch.is_move() && !watcher.journal().saved.contains(path) {
                return WriteVerdict::Unfollowed;
            }
        } else {
            watcher.see_before_write(path, metadata.as_ref(), touch);
        }
        let extent = if touch.is_move() { Extent::Tree } else { Extent::Path };
        let mut journal = watcher.journal();
        let at = journal.tick();
        journal.log(JournalLine::Writing(path.to_owned(), extent, at));
        WriteVerdict::Followed
    }

    /// A database's latest rows may be in its log alone. False if `path` is such a log, and no copy can be made.
    fn save_database_of_log(
        &self,
        watcher: &TurnWatcher,
        path: &Path,
        metadata: Option<&fs::Metadata>,
    ) -> bool {
        let has_earlier_rows = metadata.is_some_and(|log| log.len() > 0 && !watcher.baseline.is_new(log));
        match sqlite::database_of(path) {
            Some(database) if has_earlier_rows && sqlite::is_database(&watcher.root().join(database)) => {
                self.save_before_update(watcher, database, Touch::WriteInPlace)
            }
            _ => true,
        }
    }

    /// False if the write could destroy data of which there is no copy.
    fn save_before_update(&self, watcher: &TurnWatcher, path: &Path, touch: Touch) -> bool {
        if self.backup.save(watcher, path, Allowance::HALF).unsaved.is_empty() {
            return true;
        }
        if touch == Touch::WriteInPlace {
            return self.backup.spare_copies.make(watcher, path);
        }
        watcher.inventory.lock().unwrap().note_opened_unsaved(watcher.root(), path);
        true
    }

    /// For a file that a command has open already. It may have opened it only to append, for which no copy is made.
    pub fn will_cut_short(&self, absolute: &Path) -> Result<(), Limit> {
        let Some(watcher) = self.watcher.upgrade() else { return Ok(()) };
        let Ok(path) = absolute.strip_prefix(watcher.root()) else { return Ok(()) };
        let lacks_copy = watcher.inventory.lock().unwrap().was_opened_unsaved(path);
        if lacks_copy && !self.backup.spare_copies.make(&watcher, path) {
            return Err(Limit::Irreplaceable { path: absolute.to_owned() });
        }
        Ok(())
    }

    pub fn has_written(&self, absolute: &Path) {
        if let Some(watcher) = self.watcher.upgrade()
            && let Ok(path) = absolute.strip_prefix(watcher.root())
        {
            let left = fs::symlink_metadata(absolute).ok().as_ref().map(Stamp::of);
            watcher.journal().log(JournalLine::Wrote(path.to_owned(), left));
        }
    }

    /// Whether nothing of the user's is at this path: it is new in this turn, or lies in a dependency.
    pub fn is_spare(&self, absolute: &Path) -> bool {
        let Some(watcher) = self.watcher.upgrade() else { return false };
        let is_disposable = |path: &Path| watcher.baseline.is_disposable(path);
        absolute.strip_prefix(watcher.root()).is_ok_and(is_disposable)
            || fs::symlink_metadata(absolute).map_or(true, |metadata| watcher.baseline.is_new(&metadata))
    }

    /// Keeps what a command has written apart from what anyone does to the same files next.
    pub fn scan_now(&self) {
        self.with_commands(|commands, watcher| _ = commands.scan(watcher));
    }

    /// For a command whose writes nobody sees: all that changes until [`Self::has_run`] may be its work.
    pub fn will_run(&self, id: &str, purpose: CommandPurpose) {
        self.with_commands(|commands, watcher| commands.start(watcher, id.to_owned(), purpose, 0));
    }

    pub fn has_run(&self, id: &str) {
        self.with_commands(|commands, watcher| commands.end(watcher, id.to_owned()));
    }

    /// For such a command: copies the data at these paths that undo would lack. Returns what could not be copied.
    pub fn save(&self, absolute: &[PathBuf]) -> Vec<PathBuf> {
        if let Some(watcher) = self.watcher.upgrade()
            && absolute.iter().any(|path| watcher.borrows_from(&paths::resolve_folders(path)))
        {
            watcher.copy_borrowed_contents();
        }
        absolute.iter().flat_map(|path| self.save_within(path)).collect()
    }

    /// Copies the files in build folders that `command` plainly destroys, if it names them one by one.
    pub fn save_named_files(&self, command: &str, endangered: &[PathBuf]) {
        let Some(watcher) = self.watcher.upgrade() else { return };
        let is_named =
            |path: &PathBuf| path.file_name().is_some_and(|name| command.contains(&*name.to_string_lossy()));
        for path in endangered.iter().filter(|path| is_named(path)).flat_map(|path| watcher.targets(path)) {
            if watcher.baseline.is_disposable(&path) {
                self.backup.save_named_file(&watcher, &path, Allowance::HALF);
            }
        }
    }

    /// For a command that may destroy what it does not name: copies the workspace's ignored data, as far as that is
    /// cheap. Returns what was not copied.
    pub fn save_in_advance(&self) -> Vec<PathBuf> {
        let Some(watcher) = self.watcher.upgrade() else { return Vec::new() };
        let outcome = self.backup.save(&watcher, Path::new(""), Allowance::IN_ADVANCE);
        let in_builds =
            watcher.inventory.lock().unwrap().handmade_in_builds(&watcher.baseline, &watcher.scanner);
        in_builds.iter().for_each(|path| self.backup.save_if_handmade(&watcher, path, Allowance::IN_ADVANCE));
        outcome.unsaved.iter().map(|path| watcher.root().join(path)).collect()
    }

    /// Makes spare copies of the databases at or below `unsaved`, which a program must be able to change in place.
    /// Returns what is then still without a copy, with each such database named.
    pub fn copy_databases_among(&self, unsaved: Vec<PathBuf>) -> Vec<PathBuf> {
        let Some(watcher) = self.watcher.upgrade().filter(|_| !unsaved.is_empty()) else { return unsaved };
        let mut inventory = watcher.inventory.lock().unwrap();
        inventory.add_ignored_data(&watcher.baseline, &watcher.scanner);
        let mut databases = inventory.databases();
        drop(inventory);
        databases.retain(|database| unsaved.iter().any(|top| database.starts_with(top)));

        let mut without_copy: Vec<_> = unsaved.into_iter().filter(|path| !databases.contains(path)).collect();
        for database in databases {
            let path = database.strip_prefix(watcher.root()).unwrap_or(&database);
            if !self.backup.spare_copies.make(&watcher, path) {
                without_copy.push(database);
            }
        }
        without_copy
    }

    fn save_within(&self, absolute: &Path) -> Vec<PathBuf> {
        let Some(watcher) = self.watcher.upgrade() else { return Vec::new() };
        // A command may replace a link, or write through it.
        let named = paths::resolve_folders(absolute);
        let behind_link = dunce::canonicalize(absolute).ok().filter(|real| *real != named);
        if !named.starts_with(watcher.root()) {
            watcher.inventory.lock().unwrap().add(&watcher.baseline, &named);
        }
        let inside =
            [&named].into_iter().chain(&behind_link).flat_map(|path| path.strip_prefix(watcher.root()));
        let mut unsaved = Vec::new();
        for outcome in inside.map(|path| self.backup.save(&watcher, path, Allowance::WHOLE)) {
            self.with_commands(|commands, watcher| commands.expect_writes(watcher, outcome.saved));
            unsaved.extend(outcome.unsaved.iter().map(|path| watcher.root().join(path)));
        }
        unsaved
    }

    fn with_commands(&self, operation: impl FnOnce(&mut RunningCommands, &Arc<TurnWatcher>)) {
        if let Some((commands, watcher)) = self.commands.upgrade().zip(self.watcher.upgrade()) {
            operation(&mut commands.lock().unwrap(), &watcher);
        }
    }

    /// The ignore rules inside `folder`. `None` if it is ignored itself, or lies in a folder that is.
    fn rules_in(&self, watcher: &TurnWatcher, folder: &Path) -> Option<IgnoreRules> {
        if let Some(known) = self.folders.lock().unwrap().get(folder) {
            return known.clone();
        }
        let loader = &watcher.scanner.rules;
        let absolute = watcher.root().join(folder);
        let outer = match folder.parent() {
            Some(parent) => self.rules_in(watcher, parent),
            None => Some(loader.outer.clone()),
        };
        let is_watched = |outer: &IgnoreRules| {
            watcher.first().folder(folder).is_some()
                || !outer.matches(&absolute, true)
                || outer.tracks(&absolute)
        };
        let has = |name: &str| absolute.join(name).exists();
        let rules = outer.filter(is_watched).map(|outer| loader.inside(&outer, &absolute, has));
        self.folders.lock().unwrap().insert(folder.to_owned(), rules.clone());
        rules
    }
}

/// For a file of which we keep no copy. It may have been copied in first, as by a move from another disk.
fn note_removal(watcher: &TurnWatcher, absolute: &Path, touch: Touch, is_dependency: impl Fn() -> bool) {
    if touch != Touch::Remove {
        return;
    }
    let is_first_removal = !watcher.journal().has_removed_elsewhere;
    let may_be_data = !is_dependency();
    let is_old_file = |found: fs::Metadata| found.is_file() && !watcher.baseline.is_new(&found);
    if !(is_first_removal || may_be_data) || !fs::symlink_metadata(absolute).is_ok_and(is_old_file) {
        return;
    }
    if is_first_removal {
        watcher.journal().log(JournalLine::RemovedElsewhere);
    }
    if may_be_data {
        watcher.inventory.lock().unwrap().add(&watcher.baseline, absolute);
    }
}
