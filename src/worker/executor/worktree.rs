//! Giving a session its worktree, at the start of the first turn that needs one.

use tokio_util::sync::CancellationToken;

use super::Assignment;
use super::reporter::Reporter;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::text::tail;
use crate::domain::{Action, Event, Failure};
use crate::process;
use crate::store::Store;
use crate::workspace::Worktree;

pub async fn make_if_missing(
    assignment: &Assignment,
    reporter: &Reporter,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let Assignment { config, session, .. } = assignment;
    let record = session.record();
    if !record.lacks_worktree() {
        return Ok(());
    }
    // Off the record first, so that a kill cannot leave half a worktree that passes for a whole one.
    let unwritable = |error| Store::new(config).unwritable(&error);
    session.update(|record| record.worktree = None).map_err(unwritable)?;
    let worktree = blocking({
        let (config, folder, stop) = (config.clone(), session.held.folder.path().to_owned(), stop.clone());
        move || Worktree::create(&config, &folder, &record.workspace, &stop)
    });
    let worktree = worktree.await?;
    let is_set_up = set_up(&worktree, config, reporter).await;
    let worktree = blocking({
        let (config, stop) = (config.clone(), stop.clone());
        move || match is_set_up.and_then(|()| worktree.settle(&config, &stop)) {
            Ok(()) => Ok(worktree),
            Err(failure) => {
                if let Err(error) = worktree.remove() {
                    tracing::warn!(%error, "half a worktree stays until the session's next turn");
                }
                Err(failure)
            }
        }
    });
    let worktree = worktree.await?;
    if record.worktree.is_some() {
        reporter.note("The session's worktree was gone, so this turn began in a new one.");
    }
    session.update(|record| (record.worktree, record.resume) = (Some(worktree), None)).map_err(unwritable)
}

async fn set_up(worktree: &Worktree, config: &Config, reporter: &Reporter) -> Result<(), Failure> {
    let Some(command) = &config.settings.worktree_setup else { return Ok(()) };
    let id = "worktree_setup".to_owned();
    reporter
        .event(Event::Started { id: id.clone(), action: Action::Run { command: reporter.mask(command) } });
    let ran = process::run(process::shell(command, process::inherited(&config.env), worktree.path())).await;
    let ok = ran.as_ref().is_ok_and(|ran| ran.code == Some(0));
    reporter.event(Event::Finished { id, ok });
    if ok {
        return Ok(());
    }
    let output = ran.map_or_else(|error| error.to_string(), |ran| ran.output);
    let cause = format!("worktree_setup (`{command}`) failed: {}", tail(output.trim(), 1500));
    Err(Failure::failed(cause).and(format!("Correct it in {}.", config.path.display())))
}
