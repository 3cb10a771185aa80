//! Handing a session to a person, in its backend's own program.

use super::guards::{check_may_delegate, check_may_write, check_root};
use super::link::taken_over;
use super::opened::OpenedSession;
use super::sessions::Sessions;
use super::stop::{AfterStop, stop};
use crate::backend::{Interactive, Launch, registry};
use crate::domain::{Failure, SessionId};
use crate::process;
use crate::store::{Store, Takeover};
use crate::workspace::CommandEnvironment;

/// While this exists, the session takes no turn.
pub struct HandedOver {
    pub backend: String,
    pub interactive: Interactive,
    _takeover: Takeover,
}

pub async fn hand_over(sessions: &Sessions, id: &SessionId) -> Result<HandedOver, Failure> {
    let opened = sessions.open_with_rules(id).await?;
    let OpenedSession { config, folder, record, .. } = &opened;
    check_may_delegate(config)?;
    check_may_write(config)?;
    check_root(&record.workspace, config)?;
    let go_on = format!("Go on with `understudy run --session {id} PROMPT`.");
    if record.is_run() {
        return Err(Failure::invalid(
            format!("'{id}' is the run of a workflow."),
            format!("Name one of its steps, or use `understudy workflow --session {id}`."),
        ));
    }
    if record.lacks_worktree() || !record.cwd().is_dir() {
        return Err(Failure::invalid(format!("The folder that session '{id}' worked in is gone."), go_on));
    }
    let takeover = folder.take_over().map_err(|error| Store::new(config).unwritable(&error))?;
    let takeover = takeover.ok_or_else(|| taken_over(folder))?;
    // A turn may have started before we got the lock, so the session is read again.
    let opened = sessions.read(id)?;
    if opened.view(opened.latest_turn())?.pending().is_some() {
        return Err(Failure::invalid(
            format!("Session '{id}' is still working."),
            format!("Wait for it, or run `understudy stop {id}`."),
        ));
    }
    let Some(conversation) = &opened.record.resume else {
        return Err(Failure::invalid(format!("No backend has a conversation for session '{id}'."), go_on));
    };
    let variables = match record.copy() {
        Some(worktree) => CommandEnvironment::of(worktree, process::inherited(&config.env), None)?.env,
        None => process::inherited(&config.env),
    };
    let backend = registry::named(&conversation.backend, config)?;
    let engine = &record.defaults.engine;
    let launch = Launch {
        variables,
        origin: record.workspace.clone(),
        level: config.ceiling,
        model: if engine.backend == backend.name { engine.model.clone() } else { None },
        ..Launch::plain(&backend, config, record.cwd())
    };
    let interactive = backend.driver.interactive(&launch, &conversation.id, &folder.backends_path())?;
    let interactive = interactive.ok_or_else(|| {
        Failure::invalid(format!("{} has no program for a person to use.", backend.name), go_on)
    })?;
    // A backend that is kept for a follow-up would not learn what is said now.
    stop(sessions, id, AfterStop::KeepWorktree).await?;
    Ok(HandedOver { backend: backend.name, interactive, _takeover: takeover })
}
