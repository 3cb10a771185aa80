//! A turn that is stored, and has no worker yet.

use std::cell::Cell;

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, TurnId};
use crate::policy::Masker;
use crate::store::{Live, SessionFolder, Store};
use crate::worker::protocol::{ReuseKey, Submission};
use crate::worker::{self, Queues, Session};

pub struct WaitingTurn {
    pub id: TurnId,
    pub submission: Submission,
    /// As it was when the turn was submitted.
    pub config: Config,
    pub reuse_key: Option<ReuseKey>,
    pub has_waited: Cell<bool>,
    /// Cancelled once the turn has a worker, or has ended.
    pub left: CancellationToken,
    _left_when_dropped: DropGuard,
}

impl WaitingTurn {
    /// Stores the turn, with `live` as the way to reach it. `None` when another process has its session.
    pub async fn store(submission: Submission, live: Live) -> Result<Option<Self>, Failure> {
        let config = submission.load_config().or_else(|_| Config::without_file(&submission.env))?;
        let session = Session::take(&config, &submission).await?;
        let Some(session) = session.filter(|session| session.is_same_as(&submission.session)) else {
            return Ok(None);
        };
        blocking(move || {
            let stored = session
                .held
                .announce(&live)
                .and_then(|()| session.add_turn(&submission, &Masker::new(&config)));
            let record = stored.map_err(|error| {
                session.held.retire();
                Store::new(&config).unwritable(&error)
            })?;
            let left = CancellationToken::new();
            Ok(Some(Self {
                id: TurnId { session: submission.session.id.clone(), number: record.number },
                reuse_key: submission.reuse_key(),
                submission,
                config,
                has_waited: Cell::new(false),
                _left_when_dropped: left.clone().drop_guard(),
                left,
            }))
        })
        .await
    }

    pub fn queues(&self) -> Queues<'_> {
        Queues { submission: &self.submission, config: &self.config }
    }

    pub fn folder(&self) -> SessionFolder {
        Store::new(&self.config).folder(&self.id.session)
    }

    /// Whether a worker whose last turn had this key may take this one.
    pub fn fits(&self, key: &ReuseKey) -> bool {
        self.submission.starts_session() && self.reuse_key.as_ref() == Some(key)
    }

    /// If the end cannot be stored, the turn counts as interrupted once the dispatcher has left.
    pub async fn end(&self, why: Failure) {
        if let Err(failure) = worker::end_waiting_turn(&self.folder(), why, &self.config).await {
            tracing::error!(session = %self.id.session, %failure, "the end of a waiting turn cannot be stored");
        }
    }
}
