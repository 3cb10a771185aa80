//! A turn from the queue to the store. This is where its outcome is decided.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::attempt::Answered;
use super::check::{self, Check};
use super::job::Job;
use super::journal::Journal;
use super::protocol::Plan;
use super::queue::Ticket;
use super::runner::Runner;
use super::session::Session;
use crate::backend::{Enforcement, Launch, Reporting};
use crate::blocking::blocking;
use crate::domain::{Ending, Failure, Outcome, Permission, Reason, Shortfall};
use crate::policy::Rules;
use crate::process::tree;
use crate::sandbox::Seam;
use crate::store::{Part, SessionRecord, Store};
use crate::workspace::{self, Tracking};

/// Runs the turn to its end, and returns whether its result is in the store.
pub async fn run(job: &Job, session: &Session, runner: &Mutex<Runner>) -> bool {
    let admitted = job.unless_stopped(async {
        if runner.try_lock().is_err() {
            job.place();
        }
        let admitted = (runner.lock().await, wait_in_line(job).await?);
        job.reload_config().map(|()| admitted)
    });
    let (mut runner, _tickets) = match admitted.await {
        Ok(admitted) => admitted,
        Err(failure) => return job.end(unstarted(job, failure), String::new(), session),
    };
    job.start(session);
    let started = Instant::now();
    let turn =
        Turn { job, session, deadline: started + Duration::from_millis(job.submission.task.timeout_ms) };
    let (mut outcome, answer) =
        turn.run(&mut runner).await.unwrap_or_else(|failure| (unstarted(job, failure), String::new()));
    outcome.execution_ms = started.elapsed().as_millis() as u64;
    if let Ending::Error(failure) = &mut outcome.ending {
        failure.message = job.masker.mask(&failure.message).into_owned();
        runner.shut_down().await;
    }
    let stderr = runner.take_stderr();
    if !stderr.is_empty() {
        session.held.write(job.number(), Part::Stderr, &job.masker.mask(&stderr)).ok();
    }
    let (id, ending) = (session.held.folder.id.as_str(), &outcome.ending);
    tracing::info!(session = id, turn = job.number(), backend = outcome.backend, ?ending, "turn ended");
    job.end(outcome, answer, session)
}

async fn wait_in_line(job: &Job) -> Result<Vec<Ticket>, Failure> {
    let batch = job.submission.batch.iter().map(|batch| (batch.name.as_str(), batch.max_parallel));
    let mut tickets = Vec::new();
    // Each depth has its own line, or agents could fill it while they wait for their own sub-agents.
    let all = format!("depth{}", tree::own_depth());
    for (line, limit) in batch.chain([(all.as_str(), job.config().settings.max_parallel.get())]) {
        let ticket = Ticket::take(&job.config().home.join("queue"), line, limit);
        let mut ticket = ticket.map_err(|error| Store::new(job.config()).unwritable(&error))?;
        if ticket.must_wait() {
            job.place();
        }
        ticket.admitted().await;
        tickets.push(ticket);
    }
    Ok(tickets)
}

fn rules_for(launch: &Launch, session: &SessionRecord) -> Result<Rules, Failure> {
    let (driver, mut rules) =
        (launch.backend.driver, Rules::new(&launch.config, launch.level, &launch.cwd, &launch.tools)?);
    rules = rules.also_denying(&driver.projects_deny_rules(launch));
    if driver.reads_through_shell() {
        rules = rules.reading_through_shell();
    }
    let Some(confinement) = &launch.confinement else { return Ok(rules) };
    // With no sandbox the CLI applies its own rules, and that is all that they need.
    rules = rules.also_allowing(&driver.users_allow_rules(launch));
    Ok(if confinement.protection.is_whole() { rules.confined(check::git_folder(session)) } else { rules })
}

fn unstarted(job: &Job, failure: Failure) -> Outcome {
    Outcome {
        ending: Ending::Error(failure),
        backend: job.submission.task.engine.backend.clone(),
        ..Outcome::default()
    }
}

pub(super) struct Turn<'a> {
    pub job: &'a Job,
    pub session: &'a Session,
    deadline: Instant,
}

impl Turn<'_> {
    /// An error means that no backend was given the task.
    async fn run(&self, runner: &mut Runner) -> Result<(Outcome, String), Failure> {
        let (job, session, task) = (self.job, self.session, &self.job.submission.task);
        Store::link_from_project(job.config());
        let (config, mut notes) = (job.config().clone(), Vec::new());
        if workspace::has_interrupted(&config) {
            notes = blocking(move || workspace::roll_back_interrupted(&config)).await;
        }
        notes.extend(self.make_worktree().await?);
        let record = session.record().clone();
        if !record.cwd().is_dir() {
            return Err(Failure::invalid(format!(
                "{} no longer exists. Start a new session.",
                record.cwd().display()
            )));
        }
        let plan = |engine| Plan::new(&job.submission.env, &record, engine, task.permission);
        let engines = std::iter::once(&task.engine).chain(&task.fallback);
        let launches: Vec<Launch> =
            engines.map(|engine| runner.launch(&plan(engine), job.config())).collect::<Result<_, _>>()?;
        let rules: Vec<Rules> =
            launches.iter().map(|launch| rules_for(launch, &record)).collect::<Result<_, _>>()?;
        // The rules may have changed while the turn waited.
        let check = task.check.as_deref().map(|command| {
            let rules = check::validate(command, job.config(), task.permission, &record)?;
            let confinement = runner.confinement(task.permission, job.config(), |_| Some(&Seam::PLAIN));
            Ok(Check { command, rules, confinement })
        });
        let check = check.transpose()?;
        let journal = Journal::new(job, session, &rules[0]);
        notes.into_iter().for_each(|note| journal.note(note));

        // The backend starts while the snapshot is taken. It gets the task only afterwards.
        if self.out_of_quota(&launches).is_none() {
            self.attempt(&journal, &launches[0]).prepare(runner).await;
        }
        let ledger = session.held.folder.ledger(job.config(), &record);
        if let Some(notice) = workspace::take_undo_notice(&ledger) {
            session.update(|record| record.notices.push(notice)).ok();
        }
        let context = session.record().notices.clone();
        let is_read_only = task.permission == Permission::ReadOnly;
        if !is_read_only || launches.iter().any(|launch| launch.read_only() == Enforcement::Unsure) {
            let number = job.number();
            let tracking = blocking(move || Tracking::begin(&ledger, number)).await;
            if launches.iter().all(|launch| launch.backend.profile().reporting == Reporting::Before) {
                tracking.expect_reports_first();
            }
            journal.state().recorder = tracking.recorder().map(Arc::new);
            journal.state().tracking = Some(tracking);
        }

        let stall = job.config().settings.stall_timeout_secs.get();
        let result = self.in_time(async {
            tokio::select! {
                result = self.attempts(&journal, &launches, &rules, check.as_ref(), runner, context) => result,
                () = journal.stalled(Duration::from_secs(stall.into())) => Err(Failure::new(
                    Reason::Stalled,
                    format!("The backend showed no sign of life for {stall} s. If its model is that slow, raise stall_timeout_secs."),
                )),
            }
        });
        let result = result.await;
        if result.is_err() {
            // Nothing may still be writing when the workspace is compared.
            runner.shut_down().await;
        }
        Ok(self.conclude(&journal, result).await)
    }

    async fn conclude(&self, journal: &Journal<'_>, result: Result<Answered, Failure>) -> (Outcome, String) {
        journal.end_commands();
        if journal.state().has_unseen_command {
            journal.note("The backend reported commands, and none came through the sandbox's wrapper. They may have run without a sandbox.");
        }
        let tracking = journal.state().tracking.take();
        if let Some(tracking) = tracking {
            let tracked = blocking(move || tracking.finish()).await;
            tracked.notes.into_iter().for_each(|note| journal.note(note));
            journal.state().outcome.changes = tracked.changes;
        }
        let result = result.and_then(|answered| self.verify_read_only(journal).map(|()| answered));
        let text_so_far = journal.text_so_far();
        let mut outcome = std::mem::take(&mut journal.state().outcome);
        let answer = match result {
            Ok(Answered { text, shortfall }) => {
                let check_failed = outcome
                    .check
                    .as_ref()
                    .is_some_and(|check| !check.passed)
                    .then_some(Shortfall::CheckFailed);
                let denied =
                    (!outcome.denied.is_empty() || !outcome.blocked.is_empty()).then_some(Shortfall::Denied);
                outcome.ending =
                    check_failed.or(shortfall).or(denied).map_or(Ending::Success, Ending::Partial);
                text
            }
            Err(failure) => {
                outcome.ending = Ending::Error(failure);
                text_so_far
            }
        };
        (outcome, answer)
    }

    /// For a backend that we cannot be sure of. A change that it did not report may be a person's.
    fn verify_read_only(&self, journal: &Journal<'_>) -> Result<(), Failure> {
        let state = journal.state();
        let (backend, has_written) = (state.outcome.backend.clone(), state.has_written);
        let changed = state
            .outcome
            .changes
            .as_ref()
            .map(Vec::len)
            .filter(|_| self.job.submission.task.permission == Permission::ReadOnly);
        drop(state);
        let doubt =
            format!("We cannot be sure that {backend} holds read-only, so the workspace was compared");
        match changed {
            None => {}
            Some(0) => journal.note(format!("{doubt}: nothing changed.")),
            Some(_) if has_written => {
                return Err(Failure::failed(format!(
                    "{backend} changed files although the turn was read-only. Restore them with undo_changes, and use another `backend`."
                )));
            }
            Some(_) => journal.note(format!("{doubt}: the files in `changes` differ. Unless someone else changed them, it broke the level.")),
        }
        Ok(())
    }

    /// Runs `work` until it ends, the deadline passes or the turn is stopped.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let limit = humantime::format_duration(Duration::from_millis(self.job.submission.task.timeout_ms));
        let late = |_| {
            Failure::new(
                Reason::Timeout,
                format!("The turn passed its limit of {limit}. Give it a larger timeout_ms."),
            )
        };
        self.job
            .unless_stopped(async { tokio::time::timeout_at(self.deadline, work).await.map_err(late)? })
            .await
    }
}
