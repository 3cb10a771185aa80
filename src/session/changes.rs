//! Undoing and applying what a session changed.

use std::io::Write;

use super::guards::{check_may_write, check_root};
use super::opened::OpenedSession;
use super::run_changes::{calls_taken_back, gather_if_ended};
use super::sessions::Sessions;
use crate::blocking::blocking;
use crate::config::{Config, StorePlace};
use crate::domain::text::one_line;
use crate::domain::{Change, Failure, Isolation, SessionId};
use crate::store::Store;
use crate::workspace::{self, ApplyReport, Ledger, Redo, UndoReport, UndoRequest};

pub async fn undo(sessions: &Sessions, id: &SessionId, request: UndoRequest) -> Result<UndoReport, Failure> {
    let opened = if request.dry_run {
        sessions.open_with_rules(id).await?
    } else {
        open_to_write(sessions, id).await?
    };
    opened.check_turn_of_changes(request.turn)?;
    let sessions = sessions.clone();
    blocking(move || {
        if opened.record.is_run() {
            undo_run(&sessions, &opened, &request)
        } else {
            undo_session(&opened, &request)
        }
    })
    .await
}

pub async fn redo(sessions: &Sessions, id: &SessionId, manner: Redo) -> Result<UndoReport, Failure> {
    let opened = open_to_write(sessions, id).await?;
    blocking(move || workspace::redo(&opened.ledger(), manner)).await
}

/// A failed check does not hold the apply back, as the caller may know better, but the report's notes tell of it.
pub async fn apply(sessions: &Sessions, id: &SessionId, paths: Vec<String>) -> Result<ApplyReport, Failure> {
    let opened = open_to_write(sessions, id).await?;
    let Some(worktree) = opened.record.worktree.clone() else {
        let remedy = match opened.record.is_run() {
            true => "Apply the session of one of its steps.",
            false => "Only `isolation: \"worktree\"` makes one.",
        };
        return Err(Failure::invalid(
            format!("Session '{id}' has no worktree, so there is nothing to apply."),
            remedy,
        ));
    };
    blocking(move || {
        let mut report = workspace::apply(&worktree, &opened.ledger(), &paths)?;
        if !report.applied.is_empty()
            && let Some((turn, check)) = opened.last_check()
            && !check.passed
        {
            let command = one_line(&check.command, 200);
            let note = format!(
                "The last check failed (turn {turn}: {command}), and the changes were applied all the same."
            );
            report.notes.insert(0, note);
        }
        Ok(report)
    })
    .await
}

/// Writes the diff as a patch for `git apply`. Returns notes on what it leaves out.
pub async fn write_patch(
    sessions: &Sessions,
    id: &SessionId,
    turn: Option<u32>,
    mut out: impl Write + Send + 'static,
) -> Result<Vec<String>, Failure> {
    let opened = sessions.open_with_rules(id).await?;
    let sessions = sessions.clone();
    blocking(move || {
        let ledger = ledger_to_show(&sessions, &opened, turn)?;
        workspace::write_patch(&ledger, turn, &opened.record.workspace, &mut out)
    })
    .await
}

/// The files of the diff, with their counts of lines.
pub async fn changes(sessions: &Sessions, id: &SessionId, turn: Option<u32>) -> Result<Vec<Change>, Failure> {
    let opened = sessions.open_with_rules(id).await?;
    let sessions = sessions.clone();
    blocking(move || workspace::changes_in_effect(&ledger_to_show(&sessions, &opened, turn)?, turn)).await
}

pub(super) fn ledger_to_show(
    sessions: &Sessions,
    opened: &OpenedSession,
    turn: Option<u32>,
) -> Result<Ledger, Failure> {
    opened.check_turn_of_changes(turn)?;
    gather_if_ended(sessions, opened)?;
    opened.ledger_so_far()
}

/// Puts right what a killed process or an earlier version left. Returns a sentence on each rollback.
pub async fn recover(sessions: &Sessions) -> Vec<String> {
    // This runs before every call, so it does not read the config file. The variables alone say where the store is.
    let Ok(config) = Config::without_file(sessions.env()) else { return Vec::new() };
    let config = match config.store_place {
        StorePlace::MovingTo(_) => {
            Store::move_out_of_project(&config);
            Config::without_file(sessions.env())
        }
        _ => Ok(config),
    };
    let Ok(config) = config.and_then(|config| sessions.with_temporary_store(config)) else {
        return Vec::new();
    };
    if workspace::has_interrupted(&config) {
        blocking(move || workspace::roll_back_interrupted(&config)).await
    } else {
        Vec::new()
    }
}

fn undo_session(opened: &OpenedSession, request: &UndoRequest) -> Result<UndoReport, Failure> {
    let record = &opened.record;
    let ledger = opened.ledger();
    // For a worktree that has been applied, a plain undo means taking that apply back.
    if record.isolation == Isolation::Worktree
        && request.turn.is_none()
        && let Some(report) =
            workspace::take_back(record.worktree.as_ref(), &record.workspace, &ledger, request)?
    {
        return Ok(report);
    }
    // With its worktree gone, the session's changes would be looked for in the workspace itself.
    if record.lacks_worktree() {
        let cause =
            format!("Session '{}' has no worktree any more, so there is nothing of it to undo.", record.id);
        let remedy = match request.turn {
            Some(_) => "To take back an apply, leave out `turn`.",
            None => "Its next turn gets a new worktree.",
        };
        return Err(Failure::invalid(cause, remedy));
    }
    workspace::undo(&ledger, request)
}

fn undo_run(sessions: &Sessions, run: &OpenedSession, request: &UndoRequest) -> Result<UndoReport, Failure> {
    let id = &run.record.id;
    if run.view(run.latest_turn())?.pending().is_some() {
        return Err(Failure::invalid(
            format!("Run '{id}' has not ended."),
            "Wait for it or stop it, then try again.",
        ));
    }
    gather_if_ended(sessions, run)?;
    let report = workspace::undo(&run.ledger(), request)?;
    // This marks the work in the run's worktrees as unapplied again, which keeps them from being removed.
    if !request.dry_run {
        calls_taken_back(sessions, id)?;
    }
    Ok(report)
}

async fn open_to_write(sessions: &Sessions, id: &SessionId) -> Result<OpenedSession, Failure> {
    let opened = sessions.open_with_rules(id).await?;
    check_may_write(&opened.config)?;
    check_root(&opened.record.workspace, &opened.config)?;
    Ok(opened)
}
