//! One session's record of changes.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::blobs::{BlobId, Blobs};
use super::credit::{Credit, Step};
use super::git::Git;
use super::history::History;
use super::patch::{self, Delta};
use super::scan::Scanner;
use super::shared::{BEFORE, Shared};
use super::snapshot::Snapshot;
use super::tracking::Tracking;
use super::turn::{Turn, TurnRecord};
use super::{cannot, record};
use crate::config::Config;
use crate::domain::{Change, Failure, SessionId};
use crate::files;
use crate::policy::SecretPaths;

/// A cheap handle: all state is on disk.
#[derive(Debug, Clone)]
pub struct Ledger {
    pub(super) config: Arc<Config>,
    pub(super) dir: PathBuf,
    pub(super) session: SessionId,
    pub(super) root: PathBuf,
}

/// What a turn changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tracked {
    /// `None` when that is not known; a note then says why.
    pub changes: Option<Vec<Change>>,
    pub notes: Vec<String>,
}

impl Ledger {
    /// `root` is the canonical folder that the agent works in.
    pub fn new(config: &Config, session_dir: &Path, session: SessionId, root: &Path) -> Self {
        let (config, root) = (Arc::new(config.clone()), root.to_owned());
        Self { config, dir: session_dir.join("changes"), session, root }
    }

    /// Takes the turn's first snapshot. A problem does not stop the turn: it becomes a note.
    pub fn begin(&self, turn: u32) -> Tracking {
        self.finish_before(turn);
        Tracking::begin(self, turn)
    }

    /// Closes a turn whose process died, or repeats the result of one that is closed. Its commands are
    /// taken to have run until its last sign of life, so nothing done since is credited to it.
    pub fn finish_abandoned(&self, turn: u32) -> Tracked {
        let dir = self.turn_dir(turn);
        let Ok(lock) = files::private_file(&dir.join("lock")) else { return Tracked::default() };
        if let Ok(()) = lock.lock()
            && let Ok(record) = record::read(&dir.join("record"))
        {
            return self.summary(record);
        }
        let close = |turn: Turn| {
            let end = turn.journal().clock;
            turn.close(Some(end))
        };
        self.conclude(turn, Turn::reopen(self, &dir).and_then(close))
    }

    /// A unified diff of one finished turn, or of all that the session changed and has not had undone.
    pub fn diff(&self, turn: Option<u32>) -> Result<String, Failure> {
        let turns = self.turns(turn)?;
        let undone = if turn.is_none() { History::read(self)?.undone() } else { HashSet::new() };
        let steps = numbered(&turns).filter(|(id, _)| !undone.contains(id)).map(|(_, step)| step);
        let secrets = SecretPaths::new(&self.config.settings.secret_paths)?;
        Ok(patch::for_reading(&deltas(steps), &self.blobs(), &secrets))
    }

    /// Closes the abandoned turns among those before `turn`. None of them may be live.
    /// Returns the notes of those that could not be closed.
    pub(super) fn finish_before(&self, turn: u32) -> Vec<String> {
        let open = |number: &u32| *number < turn && !self.turn_dir(*number).join("record").exists();
        let closed = self.turn_numbers().into_iter().filter(open).map(|number| self.finish_abandoned(number));
        closed.filter(|tracked| tracked.changes.is_none()).flat_map(|tracked| tracked.notes).collect()
    }

    /// Stores a turn's record, or why there is none. A turn that began well and could not be closed,
    /// say on a full disk, keeps its first snapshot and is tried again later.
    pub(super) fn conclude(&self, turn: u32, record: io::Result<TurnRecord>) -> Tracked {
        let mut record = record.unwrap_or_else(|error| {
            let root = self.root.display();
            let note = format!("Changes in {root} were not tracked and cannot be undone: {error}.");
            TurnRecord { limits: vec![note], ..TurnRecord::default() }
        });
        let (dir, file) = (self.turn_dir(turn), self.turn_dir(turn).join("record"));
        let retry = record.steps.is_none() && dir.join(BEFORE).exists();
        if !retry && !file.exists() {
            match record::write(&file, &record) {
                Ok(()) => Turn::tidy(&dir),
                Err(error) => record.notes.push(format!("The record for undo could not be saved: {error}.")),
            }
        }
        self.summary(record)
    }

    fn summary(&self, record: TurnRecord) -> Tracked {
        let changes = record.steps.map(|steps| patch::changes(&deltas(steps.iter()), &self.blobs()));
        Tracked { changes, notes: [record.limits, record.notes].concat() }
    }

    /// The numbers of the turns that have begun.
    fn turn_numbers(&self) -> Vec<u32> {
        let folders = fs::read_dir(self.turns_dir()).into_iter().flatten().flatten();
        let mut numbers: Vec<_> = folders.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// One finished turn, or all of them.
    pub(super) fn turns(&self, only: Option<u32>) -> Result<BTreeMap<u32, TurnRecord>, Failure> {
        let mut turns = BTreeMap::new();
        for number in self.turn_numbers() {
            let record = record::read_optional(&self.turn_dir(number).join("record"));
            turns.extend(record.map_err(cannot("read the session's changes"))?.map(|it| (number, it)));
        }
        let Some(only) = only else { return Ok(turns) };
        match turns.remove(&only) {
            Some(TurnRecord { steps: None, limits, .. }) => Err(Failure::invalid(limits.join(" "))),
            Some(record) => Ok([(only, record)].into()),
            None => {
                let numbers: Vec<_> = turns.keys().map(u32::to_string).collect();
                let known = if numbers.is_empty() { "none".to_owned() } else { numbers.join(", ") };
                Err(Failure::invalid(format!(
                    "Session {} has no finished turn {only} that could write. Turns with a record: {known}.",
                    self.session
                )))
            }
        }
    }

    /// Brings blobs of `snapshot` into `target` from wherever they are. Any that are gone stay missing.
    pub(super) fn secure(
        &self,
        blobs: impl Iterator<Item = BlobId>,
        target: &Blobs,
        snapshot: &Snapshot,
    ) -> io::Result<()> {
        let mut missing: Vec<_> = blobs.filter(|blob| !target.has(*blob)).collect();
        for source in [self.shared().blobs(), self.blobs()] {
            missing.iter().try_for_each(|blob| target.adopt(*blob, &source))?;
        }
        for lender in snapshot.lenders.iter().map(Path::new).filter(|lender| lender.exists()) {
            missing.retain(|blob| !target.has(*blob));
            if !missing.is_empty()
                && let Ok(git) = Git::new(&self.config.env, lender)
            {
                git.copy_blobs(&missing, target)?;
            }
        }
        Ok(())
    }

    pub(super) fn scanner(&self, root: &Path) -> io::Result<Scanner> {
        Scanner::new(&self.config, root, &self.shared().cache())
    }

    pub(super) fn shared(&self) -> Shared {
        Shared::of(&self.config, &self.root)
    }

    pub(super) fn blobs(&self) -> Blobs {
        Blobs(self.dir.join("blobs"))
    }

    pub(super) fn turns_dir(&self) -> PathBuf {
        self.dir.join("turns")
    }

    pub(super) fn turn_dir(&self, turn: u32) -> PathBuf {
        self.turns_dir().join(turn.to_string())
    }
}

/// A turn's number, and a position among its steps.
pub type StepId = (u32, usize);

pub fn numbered(turns: &BTreeMap<u32, TurnRecord>) -> impl Iterator<Item = (StepId, &Step)> {
    turns.iter().flat_map(|(&turn, record)| {
        record.steps.iter().flatten().enumerate().map(move |(at, step)| ((turn, at), step))
    })
}

/// Joins the steps that follow on from one another. Where someone else came between, both parts stay.
fn deltas<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<Delta> {
    let mut by_path = BTreeMap::<_, Vec<Delta>>::new();
    for Step { path, before, after, .. } in steps.filter(|step| step.credit != Credit::OtherTurn) {
        let deltas = by_path.entry(path).or_default();
        let before = deltas.pop_if(|last| last.after == *before).map_or(*before, |last| last.before);
        if before != *after || before.unkept().is_some() {
            deltas.push(Delta { path: path.clone(), before, after: *after });
        }
    }
    by_path.into_values().flatten().collect()
}
