//! The process that owns one live session: its turns, their deadlines and its backend's processes.
//!
//! It has two threads. The *keeper*, which is this folder, answers front ends, runs each turn's state machine and
//! keeps its deadlines. It does nothing slow. The [`executor`] does the work that the machine asks for.

mod admission;
mod executor;
mod job;
mod links;
pub mod protocol;
mod queue;
mod recover;
mod session;
mod steering;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use executor::{Conduct, Performance, Reporter, can_stand_by, rules_for_check};
pub use recover::{interrupted, recover, replay};
use tokio::sync::{Mutex, Notify};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::executor::Executor;
use self::job::Job;
use self::session::Session;
use crate::config::{Config, Env};
use crate::domain::{Failure, Reason};
use crate::process::{self, Link, tree};
use crate::store::TemporaryStore;

/// Serves the front end on stdin and stdout, and others through a socket, until nothing is left to do.
/// The keeper then ends the process, even if the executor is stuck.
pub async fn run(env: &Env, conduct: Conduct) {
    let marker = tree::adopt(env);
    let (executor, orders) = Executor::new();
    let env = env.clone();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("the first thread has made the same runtime");
        let tasks = LocalSet::new();
        runtime.block_on(tasks.run_until(keep(marker, executor)));
        if let Ok(home) = env.state_home() {
            TemporaryStore::remove_abandoned(&home);
        }
        // A closed link tells its front end that this process is gone, so the links close with it.
        std::process::exit(0);
    });
    // Linux hands orphans to the first thread, so this one starts the backends.
    LocalSet::new().run_until(orders.serve(conduct)).await;
    std::future::pending().await
}

async fn keep(marker: &'static str, executor: Executor) {
    let worker = Rc::new(Worker {
        marker,
        session: OnceCell::new(),
        executor,
        accepting: Mutex::default(),
        running: Mutex::default(),
        jobs: RefCell::default(),
        owners: Cell::new(0),
        keep_until: Cell::new(None),
        changed: Notify::new(),
        leaving: CancellationToken::new(),
    });
    spawn_local(links::serve_first(worker.clone(), Link::new(tokio::io::stdin(), tokio::io::stdout())));
    tokio::select! {
        () = worker.until_unneeded() => {}
        () = worker.leaving.cancelled() => {}
        () = process::terminated() => {}
    }
    worker.leave().await;
}

struct Worker {
    marker: &'static str,
    /// Unset in a standby.
    session: OnceCell<Arc<Session>>,
    executor: Executor,
    /// Held while a new turn is being stored.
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
    leaving: CancellationToken,
}

impl Worker {
    fn unfinished(&self) -> Vec<Rc<Job>> {
        self.jobs.borrow().values().filter(|job| !job.has_ended()).cloned().collect()
    }

    fn keep_idle(&self, config: &Config) {
        self.keep_until.set(Some(Instant::now() + Duration::from_secs(config.settings.idle_secs.into())));
    }

    async fn until_unneeded(&self) {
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

    async fn leave(&self) {
        self.leaving.cancel();
        drop(self.accepting.lock().await);
        let jobs = self.unfinished();
        let failure = Failure::new(Reason::Interrupted, "The session's worker was told to stop.");
        jobs.iter().for_each(|job| job.stop(failure.clone()));
        for job in jobs {
            job.ended().await;
        }
        self.executor.leave().await;
        self.jobs.borrow().values().for_each(|job| job.store_again());
        if let Some(session) = self.session.get() {
            session.release();
        }
        // Lets the links pass on what has just happened.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
