//! Undoing and applying what a session changed.

use super::control::check_may_write;
use super::request::check_root;
use super::{Opened, Sessions};
use crate::blocking::blocking;
use crate::domain::{Failure, SessionId};
use crate::workspace::{ApplyReport, UndoReport, UndoRequest};

impl Sessions {
    pub async fn undo(&self, id: &SessionId, request: UndoRequest) -> Result<UndoReport, Failure> {
        let opened =
            if request.dry_run { self.open_with_rules(id).await? } else { self.open_to_write(id).await? };
        // With its worktree gone, the session's changes would be looked for in the workspace itself.
        if opened.record.lacks_worktree() {
            return Err(Failure::invalid(format!(
                "Session '{id}' has no worktree any more, so there is nothing of it to undo. To take back an apply, run `understudy undo {id} --redo`."
            )));
        }
        request.turn.map(|turn| opened.check_turn(turn)).transpose()?;
        blocking(move || opened.folder.ledger(&opened.config, &opened.record).undo(&request)).await
    }

    pub async fn redo(&self, id: &SessionId) -> Result<UndoReport, Failure> {
        let opened = self.open_to_write(id).await?;
        blocking(move || opened.folder.ledger(&opened.config, &opened.record).redo()).await
    }

    pub async fn apply(&self, id: &SessionId, paths: Vec<String>) -> Result<ApplyReport, Failure> {
        let Opened { config, folder, record } = self.open_to_write(id).await?;
        let worktree = record.worktree.clone().ok_or_else(|| {
            Failure::invalid(format!("Session '{id}' has no worktree, so there is nothing to apply. Only `isolation: \"worktree\"` makes one."))
        })?;
        blocking(move || worktree.apply(&folder.ledger(&config, &record), &paths)).await
    }

    async fn open_to_write(&self, id: &SessionId) -> Result<Opened, Failure> {
        let opened = self.open_with_rules(id).await?;
        check_may_write(&opened.config)?;
        check_root(&opened.record.workspace, &opened.config).map(|()| opened)
    }
}
