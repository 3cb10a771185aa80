//! The handle through which the sandbox, from its own threads, tells a turn what commands write.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::ignored::{Allowance, Saving};
use super::journal::Line;
use super::paths;
use super::rules::Rules;
use super::snapshot::{Node, Stamp};
use super::tracking::Commands;
use super::turn::Turn;
use super::writes::Extent;
use crate::domain::Touch;

/// Does nothing once its turn has ended. Paths are absolute.
pub struct Recorder {
    turn: Weak<Turn>,
    commands: Weak<Mutex<Commands>>,
    /// The ignore rules inside each new folder; `None` for one that is ignored itself.
    folders: Mutex<HashMap<PathBuf, Option<Rules>>>,
}

/// What is to become of a write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Admission {
    /// Call [`Recorder::has_written`] when it is over.
    Followed,
    Unfollowed,
    /// It would destroy this data, and undo could not bring it back.
    Refused(PathBuf),
}

impl Recorder {
    pub(super) fn new(turn: &Arc<Turn>, commands: &Arc<Mutex<Commands>>) -> Self {
        Self { turn: Arc::downgrade(turn), commands: Arc::downgrade(commands), folders: Mutex::default() }
    }

    /// For a write that is held until this returns. No folder in `absolute` is a link.
    pub fn will_write(&self, absolute: &Path, touch: Touch) -> Admission {
        let Some(turn) = self.turn.upgrade() else { return Admission::Unfollowed };
        let Ok(path) = absolute.strip_prefix(turn.root()) else {
            note_removal(&turn, absolute, touch);
            return Admission::Unfollowed;
        };
        // The sandbox lets git write only in a worktree of ours, and in packages.
        if path.iter().any(|name| name == ".git") {
            return Admission::Unfollowed;
        }
        let before = turn.first().node(path);
        if before.unkept().is_some() && turn.is_disposable(path) {
            note_removal(&turn, absolute, touch);
            return Admission::Unfollowed;
        }
        if before == Node::Absent && self.rules_in(&turn, path.parent().unwrap_or(path)).is_none() {
            return Admission::Unfollowed;
        }
        let metadata = fs::symlink_metadata(absolute).ok();
        // A folder can be removed only when it is empty.
        let is_folder = metadata.as_ref().is_some_and(fs::Metadata::is_dir);
        if touch.destroys() && metadata.is_some() && (!is_folder || touch == Touch::MoveAway) {
            let Saving { mut unsaved, .. } = turn.save_unkept(path, Allowance::WHOLE);
            if let Some(unsaved) = unsaved.pop() {
                return Admission::Refused(turn.root().join(unsaved));
            }
        }
        if before.unkept().is_none() {
            turn.see_before_write(path, metadata.as_ref(), touch);
        } else if !touch.is_move() && !turn.journal().saved.contains(path) {
            return Admission::Unfollowed;
        }
        let mut journal = turn.journal();
        let (extent, at) = (if touch.is_move() { Extent::Tree } else { Extent::Path }, journal.tick());
        journal.log(Line::Writing(path.to_owned(), extent, at));
        Admission::Followed
    }

    pub fn has_written(&self, absolute: &Path) {
        if let Some(turn) = self.turn.upgrade()
            && let Ok(path) = absolute.strip_prefix(turn.root())
        {
            let left = fs::symlink_metadata(absolute).ok().as_ref().map(Stamp::of);
            turn.journal().log(Line::Wrote(path.to_owned(), left));
        }
    }

    /// Keeps what a command has written apart from what anyone does to the same files next.
    pub fn take_stock(&self) {
        self.with_commands(|commands, turn| _ = commands.scan(turn));
    }

    /// For a command whose writes nobody sees: all that changes until [`Self::has_run`] may be its work.
    pub fn will_run(&self, id: &str) {
        self.with_commands(|commands, turn| commands.start(turn, id.to_owned(), 0));
    }

    pub fn has_run(&self, id: &str) {
        self.with_commands(|commands, turn| commands.end(turn, id.to_owned()));
    }

    /// For such a command: copies the ignored data at these paths. Returns what could not be copied.
    pub fn save(&self, absolute: &[PathBuf]) -> Vec<PathBuf> {
        absolute.iter().flat_map(|path| self.save_within(path, Allowance::WHOLE)).collect()
    }

    /// Like [`Self::save`], for the whole workspace, as far as that is cheap.
    pub fn save_in_advance(&self) -> Vec<PathBuf> {
        let root = self.turn.upgrade().map(|turn| turn.root().to_owned());
        root.map(|root| self.save_within(&root, Allowance::IN_ADVANCE)).unwrap_or_default()
    }

    fn save_within(&self, absolute: &Path, allowance: Allowance) -> Vec<PathBuf> {
        let Some(turn) = self.turn.upgrade() else { return Vec::new() };
        // A command may replace a link, or write through it.
        let mut spellings = vec![paths::resolve_folders(absolute)];
        spellings.extend(dunce::canonicalize(absolute).ok().filter(|real| *real != spellings[0]));
        let inside = spellings.iter().flat_map(|path| path.strip_prefix(turn.root()));
        let mut unsaved = Vec::new();
        for saving in inside.map(|path| turn.save_unkept(path, allowance)) {
            self.with_commands(|commands, turn| commands.expect_writes(turn, saving.saved));
            unsaved.extend(saving.unsaved.iter().map(|path| turn.root().join(path)));
        }
        unsaved
    }

    fn with_commands(&self, act: impl FnOnce(&mut Commands, &Arc<Turn>)) {
        if let Some((commands, turn)) = self.commands.upgrade().zip(self.turn.upgrade()) {
            act(&mut commands.lock().unwrap(), &turn);
        }
    }

    fn rules_in(&self, turn: &Turn, folder: &Path) -> Option<Rules> {
        if let Some(known) = self.folders.lock().unwrap().get(folder) {
            return known.clone();
        }
        let (book, absolute) = (&turn.scanner().rules, turn.root().join(folder));
        let outer = match folder.parent() {
            Some(parent) => self.rules_in(turn, parent),
            None => Some(book.outer.clone()),
        };
        let is_watched = |outer: &Rules| {
            turn.first().folder(folder).is_some()
                || !outer.matches(&absolute, true)
                || outer.tracks(&absolute)
        };
        let rules = outer
            .filter(is_watched)
            .map(|it| book.inside(&it, &absolute, |name| absolute.join(name).exists()));
        self.folders.lock().unwrap().insert(folder.to_owned(), rules.clone());
        rules
    }
}

/// A move from another disk is a copy and then a removal.
fn note_removal(turn: &Turn, absolute: &Path, touch: Touch) {
    if touch == Touch::Remove
        && !turn.journal().has_removed_elsewhere
        && fs::symlink_metadata(absolute).is_ok_and(|metadata| metadata.is_file() && !turn.is_new(&metadata))
    {
        turn.journal().log(Line::RemovedElsewhere);
    }
}
