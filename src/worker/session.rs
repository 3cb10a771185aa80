//! The session that a worker holds.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::protocol::Submission;
use super::recover;
use crate::config::Config;
use crate::domain::{Failure, Task, Timestamp};
use crate::policy::Masker;
use crate::store::{LockedSession, SessionRecord, Store, TurnRecord, TurnState};

pub struct Session {
    pub held: LockedSession,
    record: Mutex<SessionRecord>,
}

impl Session {
    /// Takes the session that `submission` is for. `None` when another process has it.
    pub async fn take(config: &Config, submission: &Submission) -> Result<Option<Self>, Failure> {
        let (store, new) = (Store::new(config), &submission.session);
        let Some(held) = store.folder(&new.id).hold().map_err(|error| store.unwritable(&error))? else {
            return Ok(None);
        };
        match (held.folder.is_waiting_in_batch(), &submission.dispatched) {
            (true, Some(_)) => {}
            (true, None) => return Ok(None),
            (false, Some(_)) => return Err(Failure::failed("The turn is no longer waiting.")),
            (false, None) => recover::close_abandoned(&held, config).await?,
        }
        let record = held.folder.record()?.unwrap_or_else(|| new.clone());
        Ok(Some(Self { held, record: Mutex::new(record) }))
    }

    /// False when two callers invented one id at the same moment. The second must look again at what it names.
    pub fn is_same_as(&self, other: &SessionRecord) -> bool {
        let own = self.lock();
        own.agent_name() == other.agent_name()
            && own.workspace == other.workspace
            && own.isolation == other.isolation
    }

    pub fn record(&self) -> SessionRecord {
        self.lock().clone()
    }

    /// The change holds in this worker even if it cannot be stored.
    pub fn update(&self, change: impl FnOnce(&mut SessionRecord)) -> io::Result<()> {
        let mut record = self.lock();
        change(&mut record);
        self.held.save(&record)
    }

    /// Puts a new turn on disk. It exists once the session's record counts it. Only one call may run at a time.
    pub fn add_turn(&self, submission: &Submission, masker: &Masker) -> io::Result<TurnRecord> {
        let before = self.record();
        let turn = TurnRecord {
            number: before.turns + 1,
            task: submission.task.clone(),
            submitted: Timestamp::now(),
            started: None,
            notes: submission.notes.clone(),
            state: TurnState::Queued,
        };
        self.held.begin_turn(&turn, &submission.prompt, masker)?;
        let totals = self.held.folder.totals(&before);
        let mut record = self.lock();
        let mut counted = record.clone();
        counted.turns = turn.number;
        counted.defaults = submission.defaults.clone();
        counted.totals = totals;
        self.held.save(&counted)?;
        *record = counted;
        Ok(turn)
    }

    /// Has follow-ups go to the fallback that answered `task`, unless a later turn has chosen otherwise.
    pub fn keep_to_fallback(&self, task: &Task, backend: usize) -> io::Result<()> {
        self.update(|record| {
            let defaults = &mut record.defaults;
            if defaults.engines().eq(task.engines()) {
                defaults.engine = task.fallback[backend - 1].clone();
                defaults.fallback = task.fallback[backend..].to_vec();
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, SessionRecord> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Logs a write that has failed, and returns the note for the turn's result.
pub fn unstored(what: &str, error: &io::Error) -> String {
    tracing::error!(what, %error, "a write to the store failed");
    format!("{what} could not be stored: {error}.")
}
