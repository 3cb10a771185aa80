//! The state that all calls of one front end share, and opening a session by its id.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::caller::Caller;
use super::front::Front;
use super::mutex::lock;
use super::opened::{OpenedSession, UnsavedResults};
use super::pending::PendingStarts;
use super::pool::Pool;
use super::recovery::recover_if_killed;
use crate::config::{Config, Env, Persistence, StorePlace};
use crate::domain::{Failure, SessionId, TurnId};
use crate::store::{SessionFolder, SessionRecord, Store, TemporaryStore};
use crate::worker::protocol::Unsaved;

/// How long a command waits at its exit for its workers to leave.
const WAIT_AT_CLOSE: Duration = Duration::from_secs(3);

/// One front end's handle on the sessions. It is cheap to clone.
#[derive(Clone)]
pub struct Sessions(Arc<SessionsState>);

struct SessionsState {
    env: Env,
    front: Front,
    pool: Mutex<Pool>,
    temporary_store: Mutex<Option<TemporaryStore>>,
    caller: Mutex<Caller>,
    starts: PendingStarts,
    unsaved: UnsavedResults,
    /// What a command should see finished before it exits: its workers, and the removal of old sessions.
    background: TaskTracker,
}

impl Sessions {
    pub fn new(env: Env, front: Front) -> Self {
        Self(Arc::new(SessionsState {
            env,
            front,
            pool: Mutex::default(),
            temporary_store: Mutex::default(),
            caller: Mutex::default(),
            starts: PendingStarts::default(),
            unsaved: UnsavedResults::default(),
            background: TaskTracker::new(),
        }))
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    pub fn starts(&self) -> &PendingStarts {
        &self.0.starts
    }

    pub(super) fn front(&self) -> Front {
        self.0.front
    }

    pub(super) fn pool(&self) -> MutexGuard<'_, Pool> {
        lock(&self.0.pool)
    }

    pub(super) fn caller(&self) -> MutexGuard<'_, Caller> {
        lock(&self.0.caller)
    }

    pub(super) fn background(&self) -> &TaskTracker {
        &self.0.background
    }

    /// Only whoever started a turn may refuse its questions for want of someone to ask.
    pub fn owns(&self, turn: &TurnId) -> bool {
        self.caller().owns(turn)
    }

    /// Keeps a result that the turn's worker could not store, so that it can still be reported.
    pub(super) fn keep_unsaved(&self, turn: &TurnId, result: Option<Box<Unsaved>>) {
        if let Some(result) = result {
            lock(&self.0.unsaved).insert(turn.clone(), *result);
        }
    }

    /// The configuration as it is now.
    pub fn config(&self) -> Result<Config, Failure> {
        self.with_temporary_store(Config::load(&self.0.env)?)
    }

    /// A mistake in the config file must not keep a turn from being read or stopped.
    pub fn config_or_defaults(&self) -> Result<Config, Failure> {
        self.config().or_else(|_| self.with_temporary_store(Config::without_file(&self.0.env)?))
    }

    /// Points the configuration at our temporary store, if it asks for one.
    pub(super) fn with_temporary_store(&self, mut config: Config) -> Result<Config, Failure> {
        if config.persistence == Persistence::Kept || self.0.front == Front::Run {
            return Ok(config);
        }
        let mut temporary = lock(&self.0.temporary_store);
        let store = match &mut *temporary {
            Some(store) => store,
            empty => {
                let created = TemporaryStore::create(&config.home);
                empty.insert(created.map_err(|error| Store::new(&config).unwritable(&error))?)
            }
        };
        config.env.set("SESSION_DIR", store.path());
        config.sessions_dir = store.path().to_owned();
        config.store_place = StorePlace::AsNamed { otherwise: None };
        Ok(config)
    }

    /// Drops the links to our workers, and waits a moment for those that end as a result.
    pub async fn close(&self) {
        self.pool().close();
        self.starts().finish_detached().await;
        let was_open = self.0.background.close();
        if was_open && self.0.front != Front::Server {
            tokio::time::timeout(WAIT_AT_CLOSE, self.0.background.wait()).await.ok();
        }
        if lock(&self.0.temporary_store).take().is_some()
            && let Ok(home) = self.0.env.state_home()
        {
            TemporaryStore::remove_abandoned(&home);
        }
    }

    /// Keeps [`Self::close`] from waiting, as a detached worker will outlive us.
    pub fn leave_workers(&self) {
        self.0.background.close();
    }

    /// A session whose first task is still starting counts as one that exists.
    pub fn check_exists(&self, id: &SessionId) -> Result<(), Failure> {
        if self.starts().latest_of(id).is_none() {
            self.read(id)?;
        }
        Ok(())
    }

    /// 0 when there is no such session.
    pub fn count_turns(&self, id: &SessionId) -> Result<u32, Failure> {
        let record = Store::new(&self.config_or_defaults()?).folder(id).record()?;
        Ok(record.map_or(0, |record| record.turns))
    }

    /// The session's latest turn. This waits for a task that is still starting.
    pub async fn latest_turn(&self, id: &SessionId) -> Result<TurnId, Failure> {
        Ok(TurnId { session: id.clone(), number: self.open(id).await?.latest_turn() })
    }

    /// Reads a session once its latest task has started. If its worker was killed, it clears up after that.
    pub(super) async fn open(&self, id: &SessionId) -> Result<OpenedSession, Failure> {
        if let Some(start) = self.starts().latest_of(id) {
            start.done().await;
        }
        self.open_without_waiting(id).await
    }

    /// Like [`Self::open`], for a turn that is known to exist while a later task of its session may be starting.
    pub(super) async fn open_without_waiting(&self, id: &SessionId) -> Result<OpenedSession, Failure> {
        let opened = self.read(id)?;
        recover_if_killed(&opened.folder, &opened.config).await;
        Ok(opened)
    }

    /// Like [`Self::open`], but a faulty config file is an error, as the job depends on the rules in it.
    pub(super) async fn open_with_rules(&self, id: &SessionId) -> Result<OpenedSession, Failure> {
        self.config()?;
        self.open(id).await
    }

    /// Reads a session as the store has it. This neither waits nor clears up.
    pub(super) fn read(&self, id: &SessionId) -> Result<OpenedSession, Failure> {
        let config = self.config_or_defaults()?;
        let folder = Store::new(&config).folder(id);
        let Some(record) = folder.record()? else {
            let lister = self.0.front.pick("inspect_session with only a cwd", "`understudy sessions`");
            return Err(Failure::invalid(
                format!("There is no session '{id}'."),
                format!("Check the id: {lister} lists the sessions."),
            ));
        };
        Ok(self.open_record(config.in_project(&record.workspace), folder, record))
    }

    /// For a record that the caller has read already.
    pub(super) fn open_record(
        &self,
        config: Config,
        folder: SessionFolder,
        record: SessionRecord,
    ) -> OpenedSession {
        OpenedSession { config, folder, record, unsaved: self.0.unsaved.clone() }
    }
}
