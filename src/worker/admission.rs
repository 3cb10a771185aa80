//! Getting a turn out of the queue.

use std::time::Duration;

use super::job::Job;
use super::queue::Ticket;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Event, Failure, Permission, ToolLimits};
use crate::policy::{Masker, Rules};
use crate::process::tree;
use crate::store::Store;

/// There is no portable event for a file that is saved.
const BETWEEN_READINGS: Duration = Duration::from_millis(250);

/// A turn may run for as long as it holds this.
pub struct Admission {
    /// A turn that has waited obeys the rules as they are when it starts.
    pub config: Config,
    _tickets: Vec<Ticket>,
}

pub async fn admit(job: &Job) -> Result<Admission, Failure> {
    let mut tickets = Vec::new();
    // Its steps take the places in the queue, and it would only keep one of them waiting.
    if job.submission.task.run.is_some() {
        return Ok(Admission { config: usable_config(job).await, _tickets: tickets });
    }
    if let Some(batch) = &job.submission.batch {
        tickets.push(wait_in_line(job, batch.name.clone(), batch.max_parallel, || None).await?);
    }
    // Each depth has its own line, or agents could fill it while they wait for their own sub-agents.
    let line = format!("depth{}", tree::own_depth());
    let latest_limit = || job.submission.load_config().ok().map(|config| config.settings.max_parallel.get());
    let limit = latest_limit().unwrap_or(job.first_config.settings.max_parallel.get());
    tickets.push(wait_in_line(job, line, limit, latest_limit).await?);
    Ok(Admission { config: usable_config(job).await, _tickets: tickets })
}

async fn wait_in_line(
    job: &Job,
    line: String,
    limit: usize,
    latest_limit: impl Fn() -> Option<usize>,
) -> Result<Ticket, Failure> {
    let folder = job.first_config.home.join("queue");
    let ticket = blocking(move || Ticket::take(&folder, &line, limit)).await;
    let mut ticket = ticket.map_err(|error| Store::new(&job.first_config).unwritable(&error))?;
    if ticket.must_wait() {
        job.note_waiting();
        ticket.admitted(BETWEEN_READINGS, latest_limit).await;
    }
    Ok(ticket)
}

/// Someone may be in the middle of editing the file, so a slip in it only holds the turn up.
async fn usable_config(job: &Job) -> Config {
    let mut last_slip = None;
    loop {
        // A turn that has not waited is told of a bad rule at once, as it is prepared.
        let slip = match job.submission.load_config() {
            Ok(config) if !job.has_waited() => return config,
            Ok(config) => {
                match Rules::new(&config, Permission::SafeEdit, &config.home, &ToolLimits::default()) {
                    Ok(_) => return config,
                    Err(slip) => slip,
                }
            }
            Err(slip) => slip,
        };
        if last_slip.as_ref() != Some(&slip) {
            job.tell(Event::Delayed {
                cause: Masker::new(&job.first_config).mask(&slip.to_string()).into_owned(),
            });
            job.note_waiting();
        }
        last_slip = Some(slip);
        tokio::time::sleep(BETWEEN_READINGS).await;
    }
}
