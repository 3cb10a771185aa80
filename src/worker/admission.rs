//! Getting a turn out of the queue.

use std::path::PathBuf;
use std::time::Duration;

use super::protocol::{Dispatched, Submission};
use super::queue::{Ticket, released};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, Permission, ToolLimits};
use crate::policy::Rules;
use crate::process::tree;
use crate::store::Store;

/// There is no portable event for a file that is saved.
pub const BETWEEN_READINGS: Duration = Duration::from_millis(250);

/// A turn may run for as long as it holds this.
pub struct Admission {
    /// A turn that has waited obeys the rules as they are when it starts.
    pub config: Config,
    _tickets: Vec<Ticket>,
}

/// The turn that is being admitted.
pub trait Waiter {
    /// It has its place in a queue, and has to wait there.
    fn note_waiting(&self);

    fn has_waited(&self) -> bool;

    /// It waits for someone to correct this in the config file.
    fn note_bad_config(&self, error: &Failure);
}

/// The queues that one turn has to pass.
pub struct Queues<'a> {
    pub submission: &'a Submission,
    /// As it was when the turn was submitted.
    pub config: &'a Config,
}

impl Queues<'_> {
    pub async fn admit(&self, waiter: &impl Waiter) -> Result<Admission, Failure> {
        let mut tickets = Vec::new();
        match &self.submission.dispatched {
            Some(Dispatched::MayRun { has_waited: true }) => waiter.note_waiting(),
            Some(Dispatched::MayRun { has_waited: false }) => {}
            Some(Dispatched::MustWait { barrier }) => {
                waiter.note_waiting();
                released(barrier.clone()).await;
            }
            // A run's steps take the places in the queue, and the run would only keep one of them waiting.
            None if self.submission.task.run.is_some() => {}
            None => {
                if let Some(ticket) = self.join_batch_queue().await? {
                    tickets.push(wait_in_queue(ticket, waiter, || None).await);
                }
                let ticket = self.join_shared_queue().await?;
                tickets.push(wait_in_queue(ticket, waiter, || self.latest_shared_limit()).await);
            }
        }
        Ok(Admission { config: self.usable_config(waiter).await, _tickets: tickets })
    }

    /// `None` unless the turn is part of a batch that has a limit of its own.
    pub async fn join_batch_queue(&self) -> Result<Option<Ticket>, Failure> {
        match &self.submission.batch {
            Some(batch) => Ok(Some(self.join(batch.name.clone(), batch.max_parallel).await?)),
            None => Ok(None),
        }
    }

    /// Each depth has its own queue, or agents could fill it while they wait for their own sub-agents.
    pub async fn join_shared_queue(&self) -> Result<Ticket, Failure> {
        let queue = format!("depth{}", tree::depth_of_worker(&self.submission.env));
        let limit = self.latest_shared_limit().unwrap_or(self.config.settings.max_parallel.get());
        self.join(queue, limit).await
    }

    pub fn folder(&self) -> PathBuf {
        self.config.home.join("queue")
    }

    pub fn latest_shared_limit(&self) -> Option<usize> {
        Some(self.submission.load_config().ok()?.settings.max_parallel.get())
    }

    async fn join(&self, queue: String, limit: usize) -> Result<Ticket, Failure> {
        let folder = self.folder();
        let ticket = blocking(move || Ticket::take(&folder, &queue, limit)).await;
        ticket.map_err(|error| Store::new(self.config).unwritable(&error))
    }

    /// Someone may be in the middle of editing the file, so an error in it only holds the turn up.
    async fn usable_config(&self, waiter: &impl Waiter) -> Config {
        let mut last_error = None;
        loop {
            let error = match self.submission.load_config() {
                // A turn that has not waited is told of a bad rule at once, as it is prepared.
                Ok(config) if !waiter.has_waited() => return config,
                Ok(config) => match check_rules(&config) {
                    Ok(()) => return config,
                    Err(error) => error,
                },
                Err(error) => error,
            };
            if last_error.as_ref() != Some(&error) {
                waiter.note_bad_config(&error);
                waiter.note_waiting();
            }
            last_error = Some(error);
            tokio::time::sleep(BETWEEN_READINGS).await;
        }
    }
}

async fn wait_in_queue(
    mut ticket: Ticket,
    waiter: &impl Waiter,
    latest_limit: impl Fn() -> Option<usize>,
) -> Ticket {
    if ticket.must_wait() {
        waiter.note_waiting();
        ticket.admitted(BETWEEN_READINGS, latest_limit).await;
    }
    ticket
}

fn check_rules(config: &Config) -> Result<(), Failure> {
    Rules::new(config, Permission::SafeEdit, &config.home, &ToolLimits::default()).map(drop)
}
