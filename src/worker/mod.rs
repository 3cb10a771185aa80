//! The process that owns one live session: its turns, their deadlines and its backend's processes.

mod attempt;
pub mod check;
mod fallback;
mod isolation;
mod job;
mod journal;
mod links;
mod prompt;
pub mod protocol;
mod queue;
mod quota;
mod recover;
mod runner;
pub mod schema;
mod session;
mod turn;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

pub use recover::{interrupted, recover};
pub use runner::can_stand_by;
use tokio::sync::{Mutex, Notify};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::job::Job;
use self::runner::Runner;
use self::session::Session;
use crate::config::{Config, Env};
use crate::domain::{Failure, Reason};
use crate::process::{self, Link, tree};
use crate::store::TemporaryStore;

/// Serves the front end on stdin and stdout, and others through a socket, until nothing is left to do.
pub async fn run(env: &Env) {
    let worker = Rc::new(Worker {
        marker: tree::adopt(env),
        session: OnceCell::new(),
        runner: Mutex::default(),
        jobs: RefCell::default(),
        owners: Cell::new(0),
        keep_until: Cell::new(None),
        changed: Notify::new(),
        leaving: CancellationToken::new(),
    });
    let tasks = LocalSet::new();
    let life = async {
        spawn_local(links::serve_first(worker.clone(), Link::new(tokio::io::stdin(), tokio::io::stdout())));
        tokio::select! {
            () = worker.until_unneeded() => {}
            () = worker.leaving.cancelled() => {}
            () = process::terminated() => {}
        }
        worker.leave().await;
    };
    tasks.run_until(life).await;
    if let Ok(home) = env.state_home() {
        TemporaryStore::remove_abandoned(&home);
    }
    // A closed link tells its front end that this process is gone, so the links close with it.
    std::mem::forget(tasks);
}

struct Worker {
    marker: &'static str,
    /// Unset in a standby.
    session: OnceCell<Rc<Session>>,
    /// Turns take this in the order in which they came.
    runner: Mutex<Runner>,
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

    fn keep(&self, config: &Config) {
        self.keep_until.set(Some(Instant::now() + Duration::from_secs(config.settings.idle_secs.into())));
    }

    async fn until_unneeded(&self) {
        loop {
            let Some(deadline) = self.keep_until.get().filter(|_| self.unfinished().is_empty()) else {
                self.changed.notified().await;
                continue;
            };
            let holds_result = !self.jobs.borrow().is_empty();
            let is_useful =
                holds_result || self.runner.try_lock().map_or(true, |runner| runner.has_backend());
            if self.owners.get() == 0 || !is_useful || Instant::now() >= deadline {
                return;
            }
            tokio::time::timeout_at(deadline, self.changed.notified()).await.ok();
        }
    }

    async fn leave(&self) {
        self.leaving.cancel();
        let jobs = self.unfinished();
        let failure = Failure::new(Reason::Interrupted, "The session's worker was told to stop.");
        jobs.iter().for_each(|job| job.stop(failure.clone()));
        for job in jobs {
            job.ended().await;
        }
        let mut runner = self.runner.lock().await;
        runner.shut_down().await;
        runner.remove_sandbox();
        if let Some(session) = self.session.get() {
            self.jobs.borrow().values().for_each(|job| job.store_again(session));
            session.release();
        }
        // Lets the links pass on what has just happened.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
