//! Session folders: versioned records, event logs, locks and retention.
//!
//! ```text
//! ID/session.json, lock            one folder for each session
//! ID/0001.json, .prompt, .files, .events, .stderr, .answer
//! ID/0001.prompt.exact             encrypted; only where masking changed the text
//! ID/journal                       for a workflow's run: its steps, which are sessions too
//! ID/promised/KEY                  empty; a server is still reading a follow-up's material
//! ID/unseen/1                      empty; no caller has been given that turn's result
//! .index/WORKSPACE/ID              empty; its time is that of the session's last turn
//! .live/ID                         how to reach the session's worker
//! ```
//! Only the holder of a session's lock writes that session's records, and each record appears in one step.

mod events;
mod held;
mod index;
mod journal;
mod promise;
mod record;
mod relocation;
mod retention;
mod takeover;
mod temporary;
mod versions;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub use events::{EventLog, Logged};
pub use held::Held;
pub use journal::{Entry, Journal, Start, Wrote};
pub use promise::{Promise, Promised};
pub use record::{Live, Resume, SessionRecord, Totals, TurnRecord, TurnState};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use takeover::Takeover;
pub use temporary::TemporaryStore;

use crate::config::Config;
use crate::domain::{Failure, Remedy, SessionId};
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
    /// What was attached to the prompt.
    Files,
    Events,
    Stderr,
    Answer,
    /// The output of a check that failed.
    Check,
}

/// What a caller sent. The model gets the attachments first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    pub attachments: String,
    pub request: String,
}

impl Prompt {
    pub fn whole(&self) -> String {
        [self.attachments.as_str(), &self.request].concat()
    }
}

/// Which form of a stored text is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Masked,
    /// With nothing masked. It is for a model to work from, and not for showing.
    Exact,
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
        Failure::failed(format!("Cannot write to {}: {error}.", self.root.display()))
            .and("Free some space or make it writable, or set UNDERSTUDY_HOME to another folder.")
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` when there is no such session.
    pub fn record(&self) -> Result<Option<SessionRecord>, Failure> {
        let Some(json) = self.record_json()? else { return Ok(None) };
        let mut record = SessionRecord::deserialize(json).map_err(|error| self.damaged(&error))?;
        record.worktree.iter_mut().for_each(|worktree| worktree.follow(&self.path));
        Ok(Some(record))
    }

    /// The session's totals, brought forward over the turns that have ended since.
    pub fn totals(&self, record: &SessionRecord) -> Totals {
        let mut totals = record.totals;
        while totals.through_turn < record.turns
            && let Ok(turn) = self.turn(totals.through_turn + 1)
            && let Some(outcome) = turn.outcome()
        {
            totals.add(outcome.usage, outcome.execution_ms);
        }
        totals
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
    pub fn read(&self, number: u32, part: Part, form: Form) -> Result<String, Failure> {
        if form == Form::Exact
            && let Some(exact) = self.decrypt(number, part)
        {
            return Ok(exact);
        }
        match std::fs::read(self.turn_path(number, part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => Ok(String::from_utf8_lossy(&read.map_err(|error| self.damaged(&error))?).into_owned()),
        }
    }

    pub fn prompt(&self, number: u32, form: Form) -> Result<Prompt, Failure> {
        Ok(Prompt { attachments: self.attachments(number, form)?, request: self.request(number, form)? })
    }

    /// The caller's own words.
    pub fn request(&self, number: u32, form: Form) -> Result<String, Failure> {
        let stored = self.read(number, Part::Prompt, form)?;
        Ok(if self.has_files_apart(number) { stored } else { versions::split_prompt(&stored).1.to_owned() })
    }

    /// The turns whose result no caller has been given, in order.
    pub fn unseen_turns(&self) -> Vec<u32> {
        let mut turns: Vec<u32> =
            files::names_in(&self.unseen_path()).iter().flat_map(|name| name.parse()).collect();
        turns.sort_unstable();
        turns
    }

    /// This needs no lock. If it fails, the turn is only reported once more.
    pub fn mark_seen(&self, number: u32) {
        if let Err(error) = std::fs::remove_file(self.unseen_path().join(number.to_string()))
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!(session = %self.id, turn = number, %error, "cannot mark a turn as seen");
        }
    }

    /// Whether the session's model has ever been shown a mask in place of a credential.
    pub fn has_seen_masks(&self) -> bool {
        self.masks_path().exists()
    }

    /// A session is alive when its lock is held, and never because a file says so.
    pub fn is_alive(&self) -> bool {
        files::is_locked(&self.lock_path())
    }

    pub fn is_waiting_in_batch(&self) -> bool {
        self.live().is_some_and(|live| live.is_waiting_in_batch())
    }

    /// Whether some process will see the session's turns to their end.
    pub fn is_attended(&self) -> bool {
        // In this order, as a worker takes the lock before it takes the dispatcher's place on record.
        self.is_waiting_in_batch() || self.is_alive()
    }

    pub fn live(&self) -> Option<Live> {
        files::read_json(&self.live_path()).ok()
    }

    /// The record of what the session's turns changed.
    pub fn ledger(&self, config: &Config, record: &SessionRecord) -> Ledger {
        Ledger::new(&config.in_project(&record.workspace), &self.path, self.id.clone(), record.cwd())
    }

    /// In the present format.
    fn record_json(&self) -> Result<Option<Value>, Failure> {
        let mut json = match files::read_json(&self.record_path()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read.map_err(|error| self.damaged(&error))?,
        };
        versions::migrate_session(&mut json).map_err(|newer| {
            Failure::failed(format!("Session '{}' is in format {newer}, from a newer Understudy.", self.id))
                .and("Upgrade to open it.")
        })?;
        Ok(Some(json))
    }

    fn attachments(&self, number: u32, form: Form) -> Result<String, Failure> {
        match self.has_files_apart(number) {
            true => self.read(number, Part::Files, form),
            false => Ok(versions::split_prompt(&self.read(number, Part::Prompt, form)?).0.to_owned()),
        }
    }

    fn has_files_apart(&self, number: u32) -> bool {
        self.turn_path(number, Part::Files).exists()
    }

    fn unseen_path(&self) -> PathBuf {
        self.path.join("unseen")
    }

    fn damaged(&self, error: &dyn std::error::Error) -> Failure {
        Failure::failed(format!(
            "Session '{}' cannot be read: {error}. Its files are in {}.",
            self.id,
            self.path.display()
        ))
        .and(Remedy::NewSession)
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
