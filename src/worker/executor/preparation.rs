//! All that comes before a backend gets the task: the worktree, the rules and the first snapshot.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::check::Check;
use super::prepared_backend::PreparedBackend;
use super::reporter::Reporter;
use super::runner::Runner;
use super::worktree;
use crate::backend::{Enforcement, Launch, Reporting};
use crate::blocking::blocking;
use crate::domain::{Failure, Permission, Remedy};
use crate::process::tree;
use crate::store::Store;
use crate::worker::protocol::Plan;
use crate::workspace::{self, CommandEnvironment, DependencyCopy, Tracking};

pub struct Prepared {
    /// The first choice, and then the fallbacks.
    pub backends: Vec<PreparedBackend>,
    /// For each of them, the spent quota that another turn has lately met.
    pub spent_quotas: Vec<Option<Failure>>,
    pub check: Option<Check>,
    pub environment: CommandEnvironment,
    pub dependency_copy: DependencyCopy,
    /// Whether the first backend has been started.
    pub has_started_first: bool,
}

/// The tracking is `None` for a turn that is certain to leave the workspace as it is.
pub async fn prepare(
    assignment: &Assignment,
    runner: &mut Runner,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<(Prepared, Option<Tracking>), Failure> {
    tokio::select! {
        prepared = take_steps(assignment, runner, reporter, stop) => prepared,
        never = kill_helpers_once_stopped(stop) => match never {},
    }
}

/// A scan notices a stop by itself. git and a setup command do not.
async fn kill_helpers_once_stopped(stop: &CancellationToken) -> std::convert::Infallible {
    stop.cancelled().await;
    loop {
        tree::stop_own_with_helpers().await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn take_steps(
    assignment: &Assignment,
    runner: &mut Runner,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<(Prepared, Option<Tracking>), Failure> {
    let config = &assignment.config;
    assignment.meter().check()?;
    Store::link_from_project(config);
    if workspace::has_interrupted(config) {
        let config = config.clone();
        blocking(move || workspace::roll_back_interrupted(&config))
            .await
            .iter()
            .for_each(|note| reporter.note(note));
    }
    let dependency_copy = worktree::enter(assignment, reporter, stop).await?;
    let prepared = prepare_in_place(assignment, &dependency_copy, runner, reporter, stop).await;
    if prepared.is_err() {
        dependency_copy.abandon();
        worktree::await_dependencies(&dependency_copy).await;
    }
    prepared
}

async fn prepare_in_place(
    assignment: &Assignment,
    dependency_copy: &DependencyCopy,
    runner: &mut Runner,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<(Prepared, Option<Tracking>), Failure> {
    let Assignment { submission, config, session, number, .. } = assignment;
    let task = &submission.task;
    let record = session.record();
    if !record.cwd().is_dir() {
        return Err(Failure::invalid(
            format!("{} no longer exists.", record.cwd().display()),
            Remedy::NewSession,
        ));
    }

    let environment = worktree::environment(assignment)?;
    if *number == 1 || dependency_copy.has_folders() {
        environment.notes.iter().for_each(|text| reporter.warn(text));
    }
    let (mut backends, meter) = (Vec::new(), assignment.meter());
    for engine in task.engines() {
        let launch = runner.launch(&Plan::new(&submission.env, &record, engine, task.permission), config)?;
        let launch = Launch { variables: environment.env.clone(), has_budget: meter.has_limit(), ..launch };
        backends.push(PreparedBackend::new(launch, &record)?);
    }
    // The rules may have changed while the turn waited, so the check is judged again.
    let check = Check::new(environment.clone(), &backends[0].launch, &record, runner)?;
    if let Some(why) = check.as_ref().and_then(Check::known_way_to_original) {
        reporter.warn(&format!("The check cannot pass here, because {why}."));
    }
    let has_fallback = !task.fallback.is_empty();
    let spent_quotas: Vec<_> =
        backends.iter().map(|it| has_fallback.then(|| it.account.spent_quota()).flatten()).collect();

    // The backend starts while the snapshot is taken. It gets the task only afterwards.
    let has_quota = spent_quotas[0].is_none() && backends[0].quota_spent_meanwhile(assignment).is_none();
    let has_started_first = has_quota && task.recheck_of.is_none();
    if has_started_first {
        backends[0].start(assignment, runner).await;
    }
    let ledger = session.held.folder.ledger(config, &record).until(stop);
    if let Some(notice) = workspace::take_undo_notice(&ledger) {
        reporter
            .note_if_unstored("The notice of an undo", session.update(|record| record.notices.push(notice)));
    }
    let mut tracking = None;
    let is_unsure = backends.iter().any(|it| it.launch.read_only() == Enforcement::Unsure);
    if task.permission != Permission::ReadOnly || is_unsure {
        let number = *number;
        let begun = blocking(move || Tracking::begin(&ledger, number)).await;
        if backends.iter().all(|it| it.launch.backend.profile().reporting == Reporting::Before) {
            begun.expect_reports_first();
        }
        tracking = Some(begun);
    }
    if dependency_copy.has_folders() && !backends.iter().all(|it| it.launch.can_hold_commands()) {
        worktree::await_dependencies(dependency_copy).await;
    }
    Ok((
        Prepared {
            backends,
            spent_quotas,
            check,
            environment,
            dependency_copy: dependency_copy.clone(),
            has_started_first,
        },
        tracking,
    ))
}
