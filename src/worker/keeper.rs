//! What a worker knows of its present session: the turns, and who still wants the backend kept.
//!
//! A worker starts with no session, and gets one with its first turn. It runs that session's turns one at a time, and
//! keeps the backend between them while a front end wants that. Then it *leaves*: it takes no more turns for the session.
//! After that it either exits, or *hands the session back* and starts again with another.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::executor::Executor;
use super::job::Job;
use super::protocol::{self, IfBusy, Submission};
use super::session::Session;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, Reason, Remedy, random_name};
use crate::policy::Masker;
use crate::process::{Link, Listener};
use crate::store::{Live, Store};

pub struct Keeper {
    marker: &'static str,
    /// Unset in a standby.
    session: RefCell<Option<Arc<Session>>>,
    /// Of the session's socket.
    address: RefCell<Option<PathBuf>>,
    pub executor: Executor,
    /// Held while a new turn is being stored, or the backend is being freed.
    accepting: Mutex<()>,
    /// Turns take this in the order in which they came.
    running: Mutex<()>,
    /// The turns that have not ended, and those that have but could not be stored.
    jobs: RefCell<BTreeMap<u32, Rc<Job>>>,
    /// Links whose front end wants the backend kept.
    owners: Cell<usize>,
    /// When to stop waiting for a next turn. Unset before the first request.
    keep_until: Cell<Option<Instant>>,
    changed: Notify,
    /// No more turns are taken for this session.
    pub leaving: CancellationToken,
    /// The worker has let go of this session, and lives on.
    pub handed_back: CancellationToken,
    pub next_session: Cell<Option<NextSession>>,
}

/// The first turn of the session that the worker takes after this one, and the link that it came on.
pub struct NextSession {
    pub submission: Submission,
    pub link: Link,
}

pub struct Accepted {
    pub job: Rc<Job>,
    pub ownership: Ownership,
}

/// While one exists, the worker keeps its backend between turns.
pub struct Ownership(Rc<Keeper>);

impl Keeper {
    pub fn new(marker: &'static str, executor: Executor) -> Self {
        Self {
            marker,
            session: RefCell::default(),
            address: RefCell::default(),
            executor,
            accepting: Mutex::default(),
            running: Mutex::default(),
            jobs: RefCell::default(),
            owners: Cell::new(0),
            keep_until: Cell::new(None),
            changed: Notify::new(),
            leaving: CancellationToken::new(),
            handed_back: CancellationToken::new(),
            next_session: Cell::new(None),
        }
    }

    pub fn job(&self, number: u32) -> Option<Rc<Job>> {
        self.jobs.borrow().get(&number).cloned()
    }

    pub fn unfinished(&self) -> Vec<Rc<Job>> {
        self.jobs.borrow().values().filter(|job| !job.has_ended()).cloned().collect()
    }

    /// Has [`Self::until_unneeded`] look again.
    pub fn note_change(&self) {
        self.changed.notify_one();
    }

    /// A worker that was never given anything to do has nothing to wait for.
    pub fn note_first_link_closed(&self) {
        self.keep_until.update(|until| until.or(Some(Instant::now())));
        self.note_change();
    }

    /// Stores the turn and queues it. `None` when the session is not ours to serve, and the sender should try again.
    /// `listen` is given the socket of a session that has just been taken.
    pub async fn accept(
        self: &Rc<Self>,
        mut submission: Submission,
        listen: impl FnOnce(Listener),
    ) -> Result<Option<Accepted>, Failure> {
        let _accepting = self.accepting.lock().await;
        // Our front end has just read the file. If it has been spoiled since, the turn waits for it in the queue.
        let config = submission.load_config().or_else(|_| Config::without_file(&submission.env))?;
        let ownership = Ownership::new(self, &config);
        if self.session.borrow().is_none() && !self.leaving.is_cancelled() {
            let Some(session) = Session::take(&config, &submission).await? else { return Ok(None) };
            let listener = self.announce(&session, &config);
            listen(listener.map_err(|error| Store::new(&config).unwritable(&error))?);
            self.session.replace(Some(Arc::new(session)));
        }
        let Some(session) = self.session.borrow().clone() else { return Ok(None) };
        if self.leaving.is_cancelled() || !session.is_same_as(&submission.session) {
            return Ok(None);
        }
        if submission.as_turn.is_some_and(|number| number <= session.record().turns) {
            return Err(Failure::invalid("The session has this turn already.", Remedy::WaitForSession));
        }

        let mut ahead = self.unfinished();
        ahead.retain(|job| submission.if_busy == IfBusy::Interrupt && job.is_undecided());
        if ahead.len() > 1 {
            let note = "The running turn was stopped, but prompts that were already queued come before this one. stop_sessions drops them all.";
            submission.notes.push(note.to_owned());
        }
        let submission = Arc::new(submission);
        let masker = Masker::new(&config);
        let record = if submission.dispatched.is_some() {
            session.held.folder.turn(session.record().turns)?
        } else {
            let (session, submission, masker) = (session.clone(), submission.clone(), masker.clone());
            let stored = blocking(move || session.add_turn(&submission, &masker)).await;
            stored.map_err(|error| Store::new(&config).unwritable(&error))?
        };
        if let Some(current) = ahead.first() {
            current.stop(Failure::new(
                Reason::Cancelled,
                format!("The turn was replaced by turn {}.", record.number),
            ));
        }
        let job = Rc::new(Job::new(submission, config, session, masker, record));
        self.jobs.borrow_mut().insert(job.number(), job.clone());
        spawn_local(self.clone().run(job.clone()));
        Ok(Some(Accepted { job, ownership }))
    }

    /// Readies the backend for another session, unless anyone but the caller has a use for this one.
    pub async fn free_for_next_session(&self) -> bool {
        let accepting = self.accepting.lock().await;
        let is_unused =
            self.owners.get() == 1 && self.jobs.borrow().is_empty() && !self.leaving.is_cancelled();
        let is_freed = is_unused && self.executor.free_backend().await;
        if is_freed {
            self.leaving.cancel();
        }
        drop(accepting);
        self.note_change();
        is_freed
    }

    pub async fn until_unneeded(&self) {
        loop {
            let is_busy = self.accepting.try_lock().is_err() || !self.unfinished().is_empty();
            let Some(deadline) = self.keep_until.get().filter(|_| !is_busy) else {
                self.changed.notified().await;
                continue;
            };
            let holds_result = !self.jobs.borrow().is_empty();
            let is_useful = holds_result || self.executor.has_backend();
            if self.owners.get() == 0 || !is_useful || Instant::now() >= deadline {
                return;
            }
            tokio::time::timeout_at(deadline, self.changed.notified()).await.ok();
        }
    }

    pub async fn stop_turns(&self) {
        self.leaving.cancel();
        drop(self.accepting.lock().await);
        let jobs = self.unfinished();
        jobs.iter().for_each(|job| job.stop(protocol::told_to_stop()));
        for job in jobs {
            job.ended().await;
        }
    }

    /// Lets go of the session's lock, and closes its links.
    pub fn hand_back_session(&self) {
        self.retire();
        self.session.take();
        self.handed_back.cancel();
    }

    pub async fn prepare_to_exit(&self) {
        self.executor.leave().await;
        self.jobs.borrow().values().for_each(|job| job.store_again());
        self.retire();
        // Lets the links pass on what has just happened.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    async fn run(self: Rc<Self>, job: Rc<Job>) {
        let is_stored = job.run(&self.running, &self.executor).await;
        if is_stored {
            self.jobs.borrow_mut().remove(&job.number());
        }
        self.keep_idle(&job.first_config);
        self.note_change();
    }

    /// Opens the session's socket, and tells front ends where it is.
    fn announce(&self, session: &Session, config: &Config) -> std::io::Result<Listener> {
        let listener = Listener::bind(&config.home.join("run"), &random_name(12))?;
        session.held.announce(&Live {
            pid: std::process::id(),
            address: listener.address().to_owned(),
            marker: self.marker.to_owned(),
            protocol: protocol::VERSION,
            dispatchers_lock: None,
        })?;
        self.address.replace(Some(listener.address().to_owned()));
        Ok(listener)
    }

    fn retire(&self) {
        self.address.borrow().iter().for_each(|address| Listener::remove(address));
        self.session.borrow().iter().for_each(|session| session.held.retire());
    }

    fn keep_idle(&self, config: &Config) {
        self.keep_until.set(Some(Instant::now() + Duration::from_secs(config.settings.idle_secs.into())));
    }
}

impl Ownership {
    pub fn new(keeper: &Rc<Keeper>, config: &Config) -> Self {
        keeper.owners.update(|owners| owners + 1);
        keeper.keep_idle(config);
        Self(keeper.clone())
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.owners.update(|owners| owners - 1);
        self.0.note_change();
    }
}
