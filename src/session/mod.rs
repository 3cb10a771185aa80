//! What the server and the command line both do: start, continue, wait, inspect, stop, undo.
//!
//! Nothing that matters is kept here. The truth about a session is in the store and its worker.

mod batch;
mod caller;
mod changes;
mod control;
mod engine;
mod fields;
mod inspect;
mod json;
mod link;
mod named_files;
mod naming;
mod next;
mod opened;
mod overview;
mod pool;
mod references;
mod report;
mod request;
mod run_changes;
mod runs;
mod start;
mod takeover;
mod view;
mod wait;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use batch::{BatchLimits, MAX_BATCH, Start};
pub use control::{Answering, CallersAnswer, Reach, Stopped};
pub use fields::{InBatch, Kind, Parameter, TASK_FIELDS, TaskRequest};
pub use inspect::{Branch, Listing, Page, Summary, View};
pub use json::{EarlierTurn, ReportJson, StepRow, refusals};
pub use naming::{LAST, SHORTEST_SURE_PREFIX};
pub use overview::{Overview, WorkflowRow};
pub use references::check_size as check_prompt_size;
pub use report::{Answered, Rejection, Report, Subject};
pub use request::{MAX_PROMPT_BYTES, workspace_for};
pub use runs::{NewRun, StepPlace, StoredRun};
use tokio_util::task::TaskTracker;
pub use view::{Place, Status, TurnView};
pub use wait::{Delivered, Observer, Until, Waited};

use self::batch::Starts;
use self::caller::Caller;
use self::opened::{Opened, UnsavedResults};
use self::pool::Pool;
use crate::config::{Config, Env, Persistence, StorePlace};
use crate::domain::{Failure, SessionId, TurnId};
use crate::process::tree;
use crate::store::{Folder, Promised, Store, TemporaryStore};
use crate::worker;

#[derive(Clone)]
pub struct Sessions(Arc<Shared>);

struct Shared {
    env: Env,
    front: Front,
    pool: Mutex<Pool>,
    temporary: Mutex<Option<TemporaryStore>>,
    caller: Mutex<Caller>,
    starts: Mutex<Starts>,
    unsaved: UnsavedResults,
    /// What a command should see finished before it exits: its workers, and retention.
    chores: TaskTracker,
}

/// Who is asking. A server is worth keeping backends for, and is told of tools, not commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Front {
    Server,
    Terminal,
    /// A workflow's run, for its steps. It uses the store of whoever started it.
    Run,
}

impl Sessions {
    pub fn new(env: Env, front: Front) -> Self {
        Self(Arc::new(Shared {
            env,
            front,
            pool: Mutex::default(),
            temporary: Mutex::default(),
            caller: Mutex::default(),
            starts: Mutex::default(),
            unsaved: UnsavedResults::default(),
            chores: TaskTracker::new(),
        }))
    }

    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// The shell's folder, if the caller is a person at a terminal and no agent of ours.
    fn persons_folder(&self) -> Option<&Path> {
        (self.0.front == Front::Terminal && tree::depth(self.env()) == 0).then(|| self.env().cwd())
    }

    /// The configuration as it is now.
    pub fn config(&self) -> Result<Config, Failure> {
        self.placed(Config::load(&self.0.env)?)
    }

    /// A slip in the config file must not keep a turn from being read or stopped.
    pub fn config_or_defaults(&self) -> Result<Config, Failure> {
        self.config().or_else(|_| self.placed(Config::without_file(&self.0.env)?))
    }

    /// Points the configuration at our temporary store, if it asks for one.
    fn placed(&self, mut config: Config) -> Result<Config, Failure> {
        if config.persistence == Persistence::Kept || self.0.front == Front::Run {
            return Ok(config);
        }
        let mut temporary = lock(&self.0.temporary);
        let store = match &mut *temporary {
            Some(store) => store,
            none => none.insert(
                TemporaryStore::create(&config.home)
                    .map_err(|error| Store::new(&config).unwritable(&error))?,
            ),
        };
        config.env.set("SESSION_DIR", store.path());
        config.sessions_dir = store.path().to_owned();
        config.store_place = StorePlace::AsNamed { otherwise: None };
        Ok(config)
    }

    /// Lets go of everything, and waits a moment for the workers that this ends.
    pub async fn close(&self) {
        lock(&self.0.pool).close();
        self.finish_detached_starts().await;
        if self.0.chores.close() && self.0.front != Front::Server {
            tokio::time::timeout(std::time::Duration::from_secs(3), self.0.chores.wait()).await.ok();
        }
        if lock(&self.0.temporary).take().is_some()
            && let Ok(home) = self.0.env.state_home()
        {
            TemporaryStore::remove_abandoned(&home);
        }
    }

    /// Keeps [`Self::close`] from waiting, as a detached worker will outlive us.
    pub fn leave_workers(&self) {
        self.0.chores.close();
    }

    /// The session's latest turn.
    pub async fn latest(&self, id: &SessionId) -> Result<TurnId, Failure> {
        Ok(TurnId { session: id.clone(), number: self.open(id).await?.latest_turn() })
    }

    /// What a wait for this session is for. Unlike [`Self::latest`], it does not wait for a task to start.
    pub async fn subject(&self, id: &SessionId) -> Result<Subject, Failure> {
        let subject = match self.start_of(id) {
            Some(start) => start.subject(),
            None => self.stored_subject(id).await?,
        };
        Ok(match subject {
            Subject::Rejected(rejection) => {
                Subject::Rejected(Rejection { session: Some(id.clone()), ..rejection })
            }
            subject => subject,
        })
    }

    async fn stored_subject(&self, id: &SessionId) -> Result<Subject, Failure> {
        // First, as a promise goes only once its turn is stored.
        let promised = self.read(id)?.folder.promises().pop();
        Ok(match promised {
            Some((_, Promised::Coming)) => Subject::Starting { session: id.clone(), label: None },
            Some((_, Promised::Never(failure))) => Subject::Rejected(failure.into()),
            None => Subject::Turn(self.latest(id).await?),
        })
    }

    /// Only whoever started a turn may refuse its questions for want of someone to ask.
    pub fn owns(&self, turn: &TurnId) -> bool {
        lock(&self.0.caller).owns(turn)
    }

    pub fn exists(&self, id: &SessionId) -> Result<(), Failure> {
        if self.start_of(id).is_some() { Ok(()) } else { self.read(id).map(drop) }
    }

    /// The latest.
    fn start_of(&self, id: &SessionId) -> Option<Start> {
        self.starts_of(id).pop()
    }

    /// Reads a session, first closing the books of its worker if that has been killed.
    async fn open(&self, id: &SessionId) -> Result<Opened, Failure> {
        if let Some(start) = self.start_of(id) {
            start.done().await;
        }
        self.open_as_it_is(id).await
    }

    /// For a turn that is known to exist, while a later task of its session may be starting.
    async fn open_as_it_is(&self, id: &SessionId) -> Result<Opened, Failure> {
        let opened = self.read(id)?;
        settle(&opened.folder, &opened.config).await;
        Ok(opened)
    }

    /// For what the config's rules bear on.
    async fn open_with_rules(&self, id: &SessionId) -> Result<Opened, Failure> {
        self.config()?;
        self.open(id).await
    }

    fn read(&self, id: &SessionId) -> Result<Opened, Failure> {
        let config = self.config_or_defaults()?;
        let folder = Store::new(&config).folder(id);
        let record = folder.record()?.ok_or_else(|| {
            let list = self.0.front.pick("inspect_session with only a cwd", "`understudy sessions`");
            Failure::invalid(
                format!("There is no session '{id}'."),
                format!("Check the id: {list} lists the sessions."),
            )
        })?;
        Ok(Opened {
            config: config.in_project(&record.workspace),
            folder,
            record,
            unsaved: self.0.unsaved.clone(),
        })
    }
}

impl Front {
    fn pick<T>(self, server: T, terminal: T) -> T {
        match self {
            Self::Server | Self::Run => server,
            Self::Terminal => terminal,
        }
    }
}

async fn settle(folder: &Folder, config: &Config) {
    if folder.live().is_some() && !folder.is_attended() {
        worker::recover(folder, config).await;
    }
}

/// Clears up after every worker that has been killed.
async fn settle_all(config: &Config) {
    for folder in Store::new(config).live() {
        settle(&folder, config).await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
