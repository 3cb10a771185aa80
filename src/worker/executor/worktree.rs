//! Giving a turn its worktree: a new one, the session's own, or another session's to read.

use tokio_util::sync::CancellationToken;

use super::assignment::Assignment;
use super::reporter::Reporter;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::text::tail;
use crate::domain::{Action, Event, Failure, Remedy};
use crate::process;
use crate::store::Store;
use crate::workspace::{CommandEnvironment, DependencyCopy, Worktree, create_worktree};

/// The dependencies may still be on their way when this returns.
pub async fn enter(
    assignment: &Assignment,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<DependencyCopy, Failure> {
    let Assignment { submission, config, session, .. } = assignment;
    let record = session.record();
    let visit = submission.session.visit.clone().filter(Worktree::exists);
    if visit.is_none() && submission.session.visit.is_some() {
        reporter.note("The worktree that this session was to read is gone, so it read the workspace itself.");
    }
    if visit != record.visit {
        // A CLI keeps a conversation by its folder.
        let stored = session.update(|record| (record.visit, record.resume) = (visit, None));
        stored.map_err(|error| Store::new(config).unwritable(&error))?;
    }
    let dependency_copy = match record.worktree.clone() {
        _ if record.lacks_worktree() => create(assignment, reporter, stop).await?,
        Some(worktree) => {
            let stop = stop.clone();
            blocking(move || DependencyCopy::resume(&worktree, &stop)).await?
        }
        None => DependencyCopy::default(),
    };
    dependency_copy.notes().iter().for_each(|text| reporter.warn(text));
    Ok(dependency_copy)
}

/// Waits until the dependencies are there, or the copying has been given up.
pub async fn await_dependencies(dependency_copy: &DependencyCopy) -> Vec<String> {
    let dependency_copy = dependency_copy.clone();
    if dependency_copy.is_over() {
        dependency_copy.wait().to_vec()
    } else {
        blocking(move || dependency_copy.wait().to_vec()).await
    }
}

/// The variables of the turn's commands, and its check as it is to run.
pub fn environment(assignment: &Assignment) -> Result<CommandEnvironment, Failure> {
    let (env, check) =
        (process::inherited(&assignment.config.env), assignment.submission.task.check.as_deref());
    match assignment.session.record().copy() {
        Some(worktree) => CommandEnvironment::of(worktree, env, check),
        None => Ok(CommandEnvironment::plain(env, check)),
    }
}

async fn create(
    assignment: &Assignment,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<DependencyCopy, Failure> {
    let Assignment { config, session, .. } = assignment;
    let record = session.record();
    // Off the record first, so that a kill cannot leave half a worktree that passes for a whole one.
    let unwritable = |error| Store::new(config).unwritable(&error);
    session.update(|record| record.worktree = None).map_err(unwritable)?;
    let worktree = blocking({
        let (config, folder, stop) = (config.clone(), session.held.folder.path().to_owned(), stop.clone());
        move || create_worktree(&config, &folder, &record.workspace, &stop)
    });
    let (worktree, dependency_copy) = worktree.await?;
    if let Some(command) = &config.settings.worktree_setup {
        await_dependencies(&dependency_copy).await;
        let is_set_up = set_up(command, &worktree, config, reporter).await;
        let (worktree, config, stop) = (worktree.clone(), config.clone(), stop.clone());
        blocking(move || {
            is_set_up.and_then(|()| worktree.settle(&config, &stop)).inspect_err(|_| {
                if let Err(error) = worktree.remove() {
                    tracing::warn!(%error, "half a worktree stays until the session's next turn");
                }
            })
        })
        .await?;
    }
    if record.worktree.is_some() {
        reporter.note("The session's worktree was gone, so this turn began in a new one.");
    }
    let stored = session.update(|record| (record.worktree, record.resume) = (Some(worktree), None));
    stored.inspect_err(|_| dependency_copy.abandon()).map_err(unwritable).map(|()| dependency_copy)
}

async fn set_up(
    command: &str,
    worktree: &Worktree,
    config: &Config,
    reporter: &Reporter,
) -> Result<(), Failure> {
    let env = CommandEnvironment::of(worktree, process::inherited(&config.env), None)?.env;
    let id = "worktree_setup".to_owned();
    reporter
        .event(Event::Started { id: id.clone(), action: Action::Run { command: reporter.mask(command) } });
    let ran = process::run(process::shell(command, env, worktree.path())).await;
    let ok = ran.as_ref().is_ok_and(|ran| ran.code == Some(0));
    reporter.event(Event::Finished { id, ok });
    if ok {
        return Ok(());
    }
    let output = ran.map_or_else(|error| error.to_string(), |ran| ran.output);
    let cause = format!("worktree_setup (`{command}`) failed: {}", tail(output.trim(), 1500));
    Err(Failure::failed(cause).and(Remedy::CorrectFile { path: config.path.clone() }))
}
