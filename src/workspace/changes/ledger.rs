//! Where a session's changes are stored.
//!
//! ```text
//! changes/blobs/            the contents that the steps and the history name
//! changes/history           the undos and applies
//! changes/turns/1/record    a finished turn's steps
//! changes/turns/1/lost      the files that it removed for good
//! changes/turns/1/journal   what was reported and seen while it ran
//! changes/turns/1/before    its first snapshot, until it has a record
//! ```

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::history::OperationHistory;
use super::step::{PathDelta, Step, StepId, joined};
use crate::config::Config;
use crate::domain::{Failure, SessionId};
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::codec;
use crate::workspace::git::Git;
use crate::workspace::snapshot::{Scanner, Snapshot, WorkspaceCache};

/// In a turn's folder: its [`TurnChanges`].
pub const RECORD_FILE: &str = "record";
/// In a turn's folder: a list of [`LostFile`].
pub const LOST_FILE: &str = "lost";

/// A cheap handle: all state is on disk.
#[derive(Debug, Clone)]
pub struct Ledger {
    pub(in crate::workspace) config: Arc<Config>,
    pub(in crate::workspace) dir: PathBuf,
    pub(in crate::workspace) session: SessionId,
    pub(in crate::workspace) root: PathBuf,
    stop: CancellationToken,
    running: Option<Arc<RunningTurn>>,
}

/// What a turn has changed so far.
#[derive(Debug)]
pub struct RunningTurn {
    pub number: u32,
    pub steps: Vec<Step>,
    /// Holds the blobs that the steps name.
    pub folder: TempDir,
}

/// All that is kept of a finished turn, besides the blobs that its steps name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TurnChanges {
    /// The commit that was checked out when it began.
    pub head: Option<String>,
    /// By path, then in order. `None` when the turn could not be watched.
    pub steps: Option<Vec<Step>>,
    /// What cannot be undone. An undo repeats these.
    pub limits: Vec<String>,
    pub notes: Vec<String>,
}

/// A file that a turn removed, and of which there is no copy.
#[derive(Debug, Serialize, Deserialize)]
pub struct LostFile {
    pub name: OsString,
    pub size: u64,
    /// Whether it was ignored data of the workspace, and not build output or a file elsewhere.
    pub was_data: bool,
}

impl Ledger {
    /// `root` is the canonical folder that the agent works in.
    pub fn new(config: &Config, session_dir: &Path, session: SessionId, root: &Path) -> Self {
        Self {
            config: Arc::new(config.clone()),
            dir: Self::folder_in(session_dir),
            session,
            root: root.to_owned(),
            stop: CancellationToken::new(),
            running: None,
        }
    }

    /// Its scans fail once `stop` is cancelled. A turn that cannot be closed for that is closed later.
    pub fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: stop.clone(), ..self }
    }

    /// Counts that turn as finished. Its folder then stands in for the session's blobs.
    pub(in crate::workspace) fn with_running(self, running: RunningTurn) -> Result<Self, Failure> {
        let stored = self.blobs();
        let all = Blobs(running.folder.path().to_owned());
        let turns = self.turns(None)?;
        for blob in numbered(&turns).flat_map(|(_, step)| step.blobs()) {
            all.adopt(blob, &stored).map_err(Failure::cannot("read the session's changes"))?;
        }
        Ok(Self { running: Some(Arc::new(running)), ..self })
    }

    pub(in crate::workspace) fn folder_in(session_dir: &Path) -> PathBuf {
        session_dir.join("changes")
    }

    /// The changes of one finished turn, or all that the session changed and has not had undone.
    pub(super) fn deltas(&self, turn: Option<u32>) -> Result<Vec<PathDelta>, Failure> {
        let turns = self.turns(turn)?;
        let undone =
            if turn.is_none() { OperationHistory::read(&self.dir)?.undone() } else { Default::default() };
        Ok(joined(numbered(&turns).filter(|(id, _)| !undone.contains(id)).map(|(_, step)| step)))
    }

    /// The files that each turn removed for good. Most turns have no entry.
    pub(in crate::workspace) fn lost_files(&self) -> io::Result<BTreeMap<u32, Vec<LostFile>>> {
        let mut lost = BTreeMap::new();
        for number in self.turn_numbers() {
            if let Some(files) = codec::read_optional(&self.turn_dir(number).join(LOST_FILE))? {
                lost.insert(number, files);
            }
        }
        Ok(lost)
    }

    /// The numbers of the turns that have begun.
    pub(in crate::workspace) fn turn_numbers(&self) -> Vec<u32> {
        let folders = fs::read_dir(self.turns_dir()).into_iter().flatten().flatten();
        let mut numbers: Vec<_> =
            folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// One finished turn, or all of them.
    pub(in crate::workspace) fn turns(
        &self,
        only: Option<u32>,
    ) -> Result<BTreeMap<u32, TurnChanges>, Failure> {
        let mut turns = BTreeMap::new();
        for number in self.turn_numbers() {
            let record = codec::read_optional(&self.turn_dir(number).join(RECORD_FILE));
            if let Some(record) = record.map_err(Failure::cannot("read the session's changes"))? {
                turns.insert(number, record);
            }
        }
        if let Some(RunningTurn { number, steps, .. }) = self.running.as_deref() {
            turns.insert(*number, TurnChanges { steps: Some(steps.clone()), ..TurnChanges::default() });
        }
        let Some(only) = only else { return Ok(turns) };
        match turns.remove(&only) {
            Some(TurnChanges { steps: None, limits, .. }) => {
                Err(Failure::invalid(limits.join(" "), "Name another turn, or none."))
            }
            Some(record) => Ok([(only, record)].into()),
            None => {
                let numbers: Vec<_> = turns.keys().map(u32::to_string).collect();
                let known = if numbers.is_empty() { "none".to_owned() } else { numbers.join(", ") };
                Err(Failure::invalid(
                    format!("Session {} has no finished turn {only} that could write.", self.session),
                    format!("Turns with a record: {known}."),
                ))
            }
        }
    }

    /// Brings blobs of `snapshot` into `target` from wherever they are. Any that are gone stay missing.
    pub(in crate::workspace) fn fetch_blobs(
        &self,
        blobs: impl Iterator<Item = BlobId>,
        target: &Blobs,
        snapshot: &Snapshot,
    ) -> io::Result<()> {
        let mut missing: Vec<_> = blobs.filter(|blob| !target.has(*blob)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        for source in [self.cache().blobs(), self.blobs()] {
            missing.iter().try_for_each(|blob| target.adopt(*blob, &source))?;
        }
        for git in self.repositories_of(snapshot) {
            missing.retain(|blob| !target.has(*blob));
            if !missing.is_empty() {
                git.copy_blobs(&missing, target)?;
            }
        }
        Ok(())
    }

    /// Those of `blobs` that a repository of `snapshot` is known to hold.
    pub(in crate::workspace) fn blobs_in_git(
        &self,
        blobs: &[BlobId],
        snapshot: &Snapshot,
    ) -> HashSet<BlobId> {
        self.repositories_of(snapshot).flat_map(|git| git.blobs_among(blobs).unwrap_or_default()).collect()
    }

    fn repositories_of(&self, snapshot: &Snapshot) -> impl Iterator<Item = Git> {
        let folders = snapshot.repositories.iter().map(Path::new).filter(|folder| folder.exists());
        folders.filter_map(|folder| Git::new(&self.config.env, folder).ok())
    }

    pub(in crate::workspace) fn scanner(&self, root: &Path) -> io::Result<Scanner> {
        Scanner::new(&self.config, root, &self.cache().git_answers()).map(|scanner| scanner.until(&self.stop))
    }

    pub(in crate::workspace) fn cache(&self) -> WorkspaceCache {
        WorkspaceCache::of(&self.config, &self.root)
    }

    pub(in crate::workspace) fn blobs(&self) -> Blobs {
        match &self.running {
            Some(turn) => Blobs(turn.folder.path().to_owned()),
            None => Blobs(self.dir.join("blobs")),
        }
    }

    pub(in crate::workspace) fn turns_dir(&self) -> PathBuf {
        self.dir.join("turns")
    }

    pub(in crate::workspace) fn turn_dir(&self, turn: u32) -> PathBuf {
        self.turns_dir().join(turn.to_string())
    }
}

/// Every step of these turns, in order, with its id.
pub fn numbered(turns: &BTreeMap<u32, TurnChanges>) -> impl Iterator<Item = (StepId, &Step)> {
    turns.iter().flat_map(|(&turn, record)| {
        record.steps.iter().flatten().enumerate().map(move |(at, step)| ((turn, at), step))
    })
}
