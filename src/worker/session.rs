//! The session that a worker holds.

use std::cell::{Ref, RefCell};
use std::io;
use std::path::PathBuf;

use super::protocol::Submission;
use super::recover;
use crate::config::Config;
use crate::domain::{Failure, Timestamp};
use crate::policy::Masker;
use crate::process::Listener;
use crate::store::{Held, Live, Part, SessionRecord, Store, TurnRecord, TurnState};

pub struct Session {
    pub held: Held,
    record: RefCell<SessionRecord>,
    address: PathBuf,
}

impl Session {
    /// `None` when another process holds the session.
    pub async fn take(
        config: &Config,
        new: &SessionRecord,
        marker: &str,
    ) -> Result<Option<(Self, Listener)>, Failure> {
        let store = Store::new(config);
        let unwritable = |error: io::Error| store.unwritable(&error);
        let Some(held) = store.folder(&new.id).hold().map_err(unwritable)? else { return Ok(None) };
        recover::close_abandoned(&held, config).await;
        let record = held.folder.record()?.unwrap_or_else(|| new.clone());
        let listener = Listener::bind(&config.home.join("run"), marker).map_err(unwritable)?;
        let address = listener.address().to_owned();
        held.announce(&Live { pid: std::process::id(), address: address.clone(), marker: marker.to_owned() })
            .map_err(unwritable)?;
        Ok(Some((Self { held, record: RefCell::new(record), address }, listener)))
    }

    pub fn record(&self) -> Ref<'_, SessionRecord> {
        self.record.borrow()
    }

    /// The change holds in this worker even if it cannot be stored.
    pub fn update(&self, change: impl FnOnce(&mut SessionRecord)) -> io::Result<()> {
        change(&mut self.record.borrow_mut());
        self.held.save(&self.record())
    }

    /// Puts a new turn on disk. It exists once the session's record counts it.
    pub fn add_turn(&self, submission: &Submission, masker: &Masker) -> io::Result<TurnRecord> {
        let turn = TurnRecord {
            number: self.record().turns + 1,
            task: submission.task.clone(),
            submitted: Timestamp::now(),
            started: None,
            notes: submission.notes.clone(),
            state: TurnState::Queued,
        };
        self.held.reserve()?;
        self.held.write_masked(
            turn.number,
            Part::Prompt,
            &submission.prompt,
            &masker.mask(&submission.prompt),
        )?;
        self.held.save_turn(&turn)?;
        let mut counted = self.record().clone();
        (counted.turns, counted.task) = (turn.number, turn.task.clone());
        self.held.save(&counted)?;
        self.record.replace(counted);
        Ok(turn)
    }

    pub fn release(&self) {
        Listener::remove(&self.address);
        self.held.retire();
    }
}
