//! Session folders: versioned records, event logs, locks and retention.
//!
//! ```text
//! ID/session.json, lock            one folder for each session
//! ID/0001.json, .prompt, .events, .stderr, .answer
//! ID/0001.prompt.exact             encrypted; only where masking changed the text
//! .index/WORKSPACE/ID              empty; its time is that of the session's last turn
//! .live/ID                         how to reach the session's worker
//! ```
//! Only the holder of a session's lock writes that session, and each record appears in one step.

mod events;
mod held;
mod index;
mod record;
mod relocation;
mod retention;
mod temporary;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub use events::{EventLog, Logged};
pub use held::Held;
pub use record::{Audience, Live, Question, Resume, SessionRecord, TurnRecord, TurnState};
pub use temporary::TemporaryStore;

use crate::config::Config;
use crate::domain::{Failure, SessionId};
use crate::files;
use crate::vault::Vault;
use crate::workspace::Ledger;

/// Names the exact form of a turn's `output`, whose masked form is in the turn's record.
const OUTPUT: &str = "output";

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
    vault: Vault,
}

/// One session's folder, which need not exist.
#[derive(Debug, Clone)]
pub struct Folder {
    pub id: SessionId,
    path: PathBuf,
    store: Store,
}

/// The texts that a turn keeps beside its record.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Prompt,
    Events,
    Stderr,
    Answer,
}

impl Store {
    pub fn new(config: &Config) -> Self {
        Self { root: config.sessions_dir.clone(), vault: Vault::new(&config.home) }
    }

    pub fn folder(&self, id: &SessionId) -> Folder {
        Folder { id: id.clone(), path: self.root.join(id.as_str()), store: self.clone() }
    }

    /// The sessions that have a worker, or had one that did not leave in good order.
    pub fn live(&self) -> Vec<Folder> {
        let ids = files::names_in(&self.root.join(".live")).into_iter().flat_map(|name| name.parse());
        ids.map(|id| self.folder(&id)).collect()
    }

    pub fn unwritable(&self, error: &io::Error) -> Failure {
        Failure::failed(format!(
            "Cannot write to {}: {error}. Free some space or make it writable, or set UNDERSTUDY_HOME to another folder.",
            self.root.display()
        ))
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` when there is no such session.
    pub fn record(&self) -> Result<Option<SessionRecord>, Failure> {
        let bytes = match std::fs::read(self.record_path()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read.map_err(|error| self.damaged(&error))?,
        };
        match record::version_of(&bytes).map_err(|error| self.damaged(&error))? {
            record::VERSION => {
                let mut record: SessionRecord =
                    serde_json::from_slice(&bytes).map_err(|error| self.damaged(&error))?;
                record.worktree.iter_mut().for_each(|worktree| worktree.follow(&self.path));
                Ok(Some(record))
            }
            newer => Err(Failure::failed(format!(
                "Session '{}' is in format {newer}, from a newer Understudy. Upgrade to open it.",
                self.id
            ))),
        }
    }

    pub fn turn(&self, number: u32) -> Result<TurnRecord, Failure> {
        let mut turn: TurnRecord =
            files::read_json(&self.turn_path(number, "json")).map_err(|error| self.damaged(&error))?;
        if let Some(output) = turn.output_mut()
            && let Some(exact) =
                self.decrypt(number, OUTPUT).and_then(|json| serde_json::from_str(&json).ok())
        {
            *output = exact;
        }
        Ok(turn)
    }

    /// Empty when the turn has no such part.
    pub fn read(&self, number: u32, part: Part) -> Result<String, Failure> {
        match std::fs::read(self.turn_path(number, part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => Ok(String::from_utf8_lossy(&read.map_err(|error| self.damaged(&error))?).into_owned()),
        }
    }

    /// As [`Self::read`], with nothing masked. It is for a model to work from, and not for showing.
    pub fn read_exact(&self, number: u32, part: Part) -> Result<String, Failure> {
        self.decrypt(number, part).map_or_else(|| self.read(number, part), Ok)
    }

    /// Whether the session's model has ever been shown a mask in place of a credential.
    pub fn has_seen_masks(&self) -> bool {
        self.masks_path().exists()
    }

    /// A session is alive when its lock is held, and never because a file says so.
    pub fn is_alive(&self) -> bool {
        files::is_locked(&self.lock_path())
    }

    pub fn live(&self) -> Option<Live> {
        files::read_json(&self.live_path()).ok()
    }

    /// The record of what the session's turns changed.
    pub fn ledger(&self, config: &Config, record: &SessionRecord) -> Ledger {
        Ledger::new(config, &self.path, self.id.clone(), record.cwd())
    }

    fn damaged(&self, error: &dyn std::error::Error) -> Failure {
        Failure::failed(format!(
            "Session '{}' cannot be read: {error}. Its files are in {}. Start a new session.",
            self.id,
            self.path.display()
        ))
    }

    fn record_path(&self) -> PathBuf {
        self.path.join("session.json")
    }

    fn turn_path(&self, number: u32, extension: impl std::fmt::Display) -> PathBuf {
        self.path.join(format!("{number:04}.{extension}"))
    }

    fn decrypt(&self, number: u32, part: impl std::fmt::Display) -> Option<String> {
        self.store.vault.decrypt(std::fs::read(self.exact_path(number, part)).ok()?)
    }

    fn exact_path(&self, number: u32, part: impl std::fmt::Display) -> PathBuf {
        self.turn_path(number, format!("{part}.exact"))
    }

    fn masks_path(&self) -> PathBuf {
        self.path.join("masked")
    }

    fn lock_path(&self) -> PathBuf {
        self.path.join("lock")
    }

    fn live_path(&self) -> PathBuf {
        self.store.root.join(".live").join(self.id.as_str())
    }
}
