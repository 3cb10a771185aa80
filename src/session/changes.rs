//! Undoing and applying what a session changed.

use std::io::Write;

use super::control::check_may_write;
use super::request::check_root;
use super::{Opened, Sessions};
use crate::blocking::blocking;
use crate::config::{Config, StorePlace};
use crate::domain::{Change, Failure, Isolation, SessionId};
use crate::store::Store;
use crate::workspace::{self, ApplyReport, Ledger, Redo, UndoReport, UndoRequest};

impl Sessions {
    pub async fn undo(&self, id: &SessionId, request: UndoRequest) -> Result<UndoReport, Failure> {
        let opened =
            if request.dry_run { self.open_with_rules(id).await? } else { self.open_to_write(id).await? };
        opened.check_turn_of_changes(request.turn)?;
        let this = self.clone();
        blocking(move || {
            if opened.record.is_run() {
                return this.undo_run(&opened, &request);
            }
            let (record, ledger) = (&opened.record, opened.ledger());
            if record.isolation == Isolation::Worktree
                && request.turn.is_none()
                && let Some(report) =
                    workspace::take_back(record.worktree.as_ref(), &record.workspace, &ledger, &request)?
            {
                return Ok(report);
            }
            // With its worktree gone, the session's changes would be looked for in the workspace itself.
            if record.lacks_worktree() {
                let cause = format!(
                    "Session '{}' has no worktree any more, so there is nothing of it to undo.",
                    record.id
                );
                let remedy = match request.turn {
                    Some(_) => "To take back an apply, leave out `turn`.",
                    None => "Its next turn gets a new worktree.",
                };
                return Err(Failure::invalid(cause, remedy));
            }
            workspace::undo(&ledger, &request)
        })
        .await
    }

    pub async fn redo(&self, id: &SessionId, manner: Redo) -> Result<UndoReport, Failure> {
        let opened = self.open_to_write(id).await?;
        blocking(move || workspace::redo(&opened.ledger(), manner)).await
    }

    pub async fn apply(&self, id: &SessionId, paths: Vec<String>) -> Result<ApplyReport, Failure> {
        let Opened { config, folder, record, .. } = self.open_to_write(id).await?;
        let worktree = record.worktree.clone().ok_or_else(|| {
            let remedy = match record.is_run() {
                true => "Apply the session of one of its steps.",
                false => "Only `isolation: \"worktree\"` makes one.",
            };
            Failure::invalid(format!("Session '{id}' has no worktree, so there is nothing to apply."), remedy)
        })?;
        blocking(move || workspace::apply(&worktree, &folder.ledger(&config, &record), &paths)).await
    }

    /// Writes the diff as a patch for `git apply`. Returns notes on what it leaves out.
    pub async fn write_patch(
        &self,
        id: &SessionId,
        turn: Option<u32>,
        mut out: impl Write + Send + 'static,
    ) -> Result<Vec<String>, Failure> {
        let opened = self.open_with_rules(id).await?;
        let this = self.clone();
        blocking(move || {
            workspace::write_patch(
                &this.ledger_to_show(&opened, turn)?,
                turn,
                &opened.record.workspace,
                &mut out,
            )
        })
        .await
    }

    /// The files of the diff, with their counts of lines.
    pub async fn changes(&self, id: &SessionId, turn: Option<u32>) -> Result<Vec<Change>, Failure> {
        let (this, opened) = (self.clone(), self.open_with_rules(id).await?);
        blocking(move || workspace::changes_in_effect(&this.ledger_to_show(&opened, turn)?, turn)).await
    }

    pub(super) fn ledger_to_show(&self, opened: &Opened, turn: Option<u32>) -> Result<Ledger, Failure> {
        opened.check_turn_of_changes(turn)?;
        self.gather_if_ended(opened)?;
        opened.ledger_so_far()
    }

    /// Puts right what a killed process or an earlier version left. Returns a sentence on each rollback.
    pub async fn recover(&self) -> Vec<String> {
        // Every call comes this way, and the variables alone say where the store is.
        let Ok(config) = Config::without_file(self.env()) else { return Vec::new() };
        let config = match config.store_place {
            StorePlace::MovingTo(_) => {
                Store::move_out_of_project(&config);
                Config::without_file(self.env())
            }
            _ => Ok(config),
        };
        let Ok(config) = config.and_then(|config| self.placed(config)) else { return Vec::new() };
        if workspace::has_interrupted(&config) {
            blocking(move || workspace::roll_back_interrupted(&config)).await
        } else {
            Vec::new()
        }
    }

    fn undo_run(&self, run: &Opened, request: &UndoRequest) -> Result<UndoReport, Failure> {
        let id = &run.record.id;
        if run.view(run.latest_turn())?.pending().is_some() {
            return Err(Failure::invalid(
                format!("Run '{id}' has not ended."),
                "Wait for it or stop it, then try again.",
            ));
        }
        self.gather_if_ended(run)?;
        let report = workspace::undo(&run.ledger(), request)?;
        // Its worktrees then have unapplied work again, which keeps them from being removed.
        if !request.dry_run {
            self.calls_taken_back(id)?;
        }
        Ok(report)
    }

    async fn open_to_write(&self, id: &SessionId) -> Result<Opened, Failure> {
        let opened = self.open_with_rules(id).await?;
        check_may_write(&opened.config)?;
        check_root(&opened.record.workspace, &opened.config).map(|()| opened)
    }
}
