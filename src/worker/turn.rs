//! A turn from the queue to the store. This is where its outcome is decided.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::attempt::{Answered, Attempt};
use super::job::Job;
use super::journal::Journal;
use super::protocol::Plan;
use super::queue::Ticket;
use super::runner::Runner;
use super::session::Session;
use super::{prompt, quota};
use crate::backend::{Enforcement, Launch};
use crate::blocking::blocking;
use crate::domain::text::tail;
use crate::domain::{Ending, Engine, Failure, Isolation, Outcome, Permission, Reason, Shortfall};
use crate::policy::Rules;
use crate::process;
use crate::store::{Part, Store};
use crate::workspace::{Tracking, Worktree};

/// Runs the turn to its end, and returns whether its result is in the store.
pub async fn run(job: &Job, session: &Session, runner: &Mutex<Runner>) -> bool {
    let admitted = job.unless_stopped(async {
        if runner.try_lock().is_err() {
            job.place();
        }
        Ok((runner.lock().await, wait_in_line(job).await?))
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
    job.end(outcome, job.masker.mask_known(&answer).into_owned(), session)
}

async fn wait_in_line(job: &Job) -> Result<Vec<Ticket>, Failure> {
    let batch = job.submission.batch.iter().map(|batch| (batch.name.as_str(), batch.max_parallel));
    let mut tickets = Vec::new();
    for (line, limit) in batch.chain([("all", job.config.settings.max_parallel.get())]) {
        let ticket = Ticket::take(&job.config.home.join("queue"), line, limit);
        let mut ticket = ticket.map_err(|error| Store::new(&job.config).unwritable(&error))?;
        if ticket.must_wait() {
            job.place();
        }
        ticket.admitted().await;
        tickets.push(ticket);
    }
    Ok(tickets)
}

fn unstarted(job: &Job, failure: Failure) -> Outcome {
    Outcome {
        ending: Ending::Error(failure),
        backend: job.submission.task.engine.backend.clone(),
        ..Outcome::default()
    }
}

struct Turn<'a> {
    job: &'a Job,
    session: &'a Session,
    deadline: Instant,
}

impl Turn<'_> {
    /// An error means that no backend was given the task.
    async fn run(&self, runner: &mut Runner) -> Result<(Outcome, String), Failure> {
        let (job, session, task) = (self.job, self.session, &self.job.submission.task);
        self.make_worktree().await?;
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
            engines.map(|engine| runner.launch(&plan(engine), &job.config)).collect::<Result<_, _>>()?;
        let rules = Rules::new(&job.config, task.permission, record.cwd(), &launches[0].tools)?;
        let journal = Journal::new(job, session, rules);

        // The backend starts while the snapshot is taken. It gets the task only afterwards.
        if self.out_of_quota(&launches).is_none() {
            self.attempt(&journal, &launches[0]).prepare(runner).await;
        }
        let ledger = session.held.folder.ledger(&job.config, &record);
        let context = Vec::from_iter(ledger.take_undo_notice());
        let is_read_only = task.permission == Permission::ReadOnly;
        if !is_read_only || launches.iter().any(|launch| launch.read_only() == Enforcement::Unsure) {
            let number = job.number();
            let tracking = blocking(move || ledger.begin(number)).await;
            journal.state().tracking = Some(tracking);
        }

        let stall = job.config.settings.stall_timeout_secs.get();
        let result = self.in_time(async {
            tokio::select! {
                result = self.attempts(&journal, &launches, runner, context) => result,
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

    /// Tries each backend in turn, for as long as the fallback rules say.
    async fn attempts(
        &self,
        journal: &Journal<'_>,
        launches: &[Launch],
        runner: &mut Runner,
        mut context: Vec<String>,
    ) -> Result<Answered, Failure> {
        let task = &self.job.submission.task;
        // An answer whose check failed is worth more than a later backend's being unavailable.
        let mut best: Option<(Answered, Outcome)> = None;
        for (index, launch) in launches.iter().enumerate() {
            let (attempt, name, next) =
                (self.attempt(journal, launch), &launch.backend.name, launches.get(index + 1));
            let handing_over = |why: &str| {
                next.inspect(|next| {
                    journal.note(format!("Fell back from {name} to {}: {why}", next.backend.name))
                })
            };
            self.reset(&mut journal.state().outcome, launch);
            journal.state().reporting = launch.backend.profile().reporting;
            let result = match self.out_of_quota(&launches[index..]) {
                Some(failure) => Err(failure),
                None => {
                    if index > 0 {
                        attempt.prepare(runner).await;
                    }
                    let result = attempt.run(runner, &context).await;
                    result.map_err(|failure| self.explain(launch, failure))
                }
            };
            let answered = match result {
                Ok(answered) => answered,
                Err(failure) if failure.reason.is_unavailable() && (next.is_some() || best.is_some()) => {
                    runner.shut_down().await;
                    if has_changed(journal, best.is_some()) {
                        journal.note(format!(
                            "No fallback was tried, because {name} had already changed files."
                        ));
                        return Err(failure);
                    }
                    if handing_over(&format!("{} ({failure})", failure.reason)).is_none() {
                        journal.note(format!("The fallback could not run: {failure}"));
                    }
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            if index > 0 {
                let engine = Engine {
                    backend: name.clone(),
                    model: launch.model.clone(),
                    effort: launch.effort.clone(),
                };
                let rest = task.fallback[index..].to_vec();
                self.session
                    .update(|record| (record.task.engine, record.task.fallback) = (engine, rest))
                    .ok();
            }
            let Some(command) = &task.check else { return Ok(answered) };
            let check = attempt.check(command).await;
            journal.state().outcome.check = Some(check.clone());
            if check.passed || handing_over(&format!("check_failed (`{command}`)")).is_none() {
                return Ok(answered);
            }
            context.push(prompt::failed_check(name, &check));
            let mut state = journal.state();
            state.has_written = false;
            best = Some((answered, state.outcome.clone()));
        }
        let (answered, earlier) =
            best.expect("the last backend ends the turn unless one before it has answered");
        let outcome = &mut journal.state().outcome;
        *outcome = Outcome { notes: std::mem::take(&mut outcome.notes), usage: outcome.usage, ..earlier };
        Ok(answered)
    }

    fn attempt<'a>(&'a self, journal: &'a Journal<'a>, launch: &'a Launch) -> Attempt<'a> {
        Attempt { job: self.job, session: self.session, journal, launch }
    }

    /// Leaves of an earlier backend's attempt only its notes and what it cost.
    fn reset(&self, outcome: &mut Outcome, launch: &Launch) {
        let (backend, model, notes) =
            (launch.backend.name.clone(), launch.model.clone(), std::mem::take(&mut outcome.notes));
        *outcome = Outcome { backend, model, notes, usage: outcome.usage, ..Outcome::default() };
    }

    /// Whether the first of these is known to be out of quota.
    fn out_of_quota(&self, launches: &[Launch]) -> Option<Failure> {
        quota::recall(&launches[0], self.job.submitted(), launches.len() > 1)
    }

    fn explain(&self, launch: &Launch, failure: Failure) -> Failure {
        let mut failure = launch.backend.explain(failure);
        failure.message = self.job.masker.mask(&failure.message).into_owned();
        quota::remember(launch, &failure);
        failure
    }

    async fn conclude(&self, journal: &Journal<'_>, result: Result<Answered, Failure>) -> (Outcome, String) {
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
                let denied = (!outcome.denied.is_empty()).then_some(Shortfall::Denied);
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

    async fn make_worktree(&self) -> Result<(), Failure> {
        let (config, mut record) = (self.job.config.clone(), self.session.record().clone());
        if record.isolation == Isolation::None || record.worktree.is_some() {
            return Ok(());
        }
        let (folder, origin) = (self.session.held.folder.path().to_owned(), record.workspace.clone());
        let worktree = blocking(move || Worktree::create(&config, &folder, &origin)).await?;
        record.worktree = Some(worktree.clone());
        let ledger = self.session.held.folder.ledger(&self.job.config, &record);
        let is_set_up = self.in_time(self.set_up(&worktree)).await;
        let worktree = blocking(move || {
            // Settled first even if it failed, so that what setup wrote is not saved as the agent's work.
            let settled = worktree.settle(&ledger);
            is_set_up.and(settled).inspect_err(|_| drop(worktree.discard(&ledger))).map(|()| worktree)
        });
        let worktree = worktree.await?;
        let saved = self.session.update(|record| (record.worktree, record.resume) = (Some(worktree), None));
        saved.map_err(|error| Store::new(&self.job.config).unwritable(&error))
    }

    async fn set_up(&self, worktree: &Worktree) -> Result<(), Failure> {
        let Some(command) = &self.job.config.settings.worktree_setup else { return Ok(()) };
        self.job.step(format!("$ {}", self.job.masker.mask(command)));
        let output = match process::run(process::shell(
            command,
            process::inherited(&self.job.config.env),
            worktree.path(),
        ))
        .await
        {
            Ok(ran) if ran.code == Some(0) => return Ok(()),
            Ok(ran) => ran.output,
            Err(error) => error.to_string(),
        };
        let cause = format!("worktree_setup (`{command}`) failed: {}", tail(output.trim(), 1500));
        Err(Failure::failed(cause).and(format!("Correct it in {}.", self.job.config.path.display())))
    }

    /// Runs `work` until it ends, the deadline passes or the turn is stopped.
    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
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

/// Whether the attempt that just failed changed the workspace. After an earlier attempt's own
/// changes, only its reports can tell.
fn has_changed(journal: &Journal<'_>, after_answer: bool) -> bool {
    let state = journal.state();
    state.tracking.as_ref().filter(|_| !after_answer).map_or(state.has_written, Tracking::changed_so_far)
}
