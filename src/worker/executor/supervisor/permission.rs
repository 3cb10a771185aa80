//! Decides whether a command may run, and asks for approval where the rules leave a call open.

use super::{MAX_QUESTION_BYTES, Supervisor};
use crate::backend::Turn;
use crate::domain::{Action, Approvals, Audience, Covered, Event, Grant, Permission, Reply};
use crate::policy::{Leave, Verdict};
use crate::sandbox::words;

impl Supervisor<'_> {
    pub(super) async fn permit_command(&self, action: &Action, command: &str) -> Result<(), String> {
        self.collect_findings();
        self.check_content(action, command)?;
        let (guard, shown) = (self.guard(), self.shown_command(command));
        let was_blocked = self.blocked.borrow().contains(&shown);
        let leave = match guard.rules().judge(action) {
            Verdict::Forbid { why } => return Err(why),
            Verdict::Open { .. } => {
                self.approve(action).await.map(|()| guard.rules().leave_when_allowed())?
            }
            Verdict::Allow
                if was_blocked && words::can_ask(guard.rules().level(), &self.assignment.config) =>
            {
                self.approve(action).await?;
                self.blocked.borrow_mut().retain(|blocked| *blocked != shown);
                self.reporter.event(Event::Unblocked { command: shown });
                Leave::Everywhere
            }
            Verdict::Allow => self.keep_data_safe(action, command).await.map(|()| Leave::ByRule)?,
        };
        guard
            .install_wrapper()
            .map_err(|failure| failure.to_string())
            .inspect_err(|why| self.reporter.note(why))?;
        guard.expect(command, leave);
        self.note_allowed(action);
        Ok(())
    }

    /// For a call that the backend has made without asking.
    pub(super) fn judge_afterwards(&self, action: Action) {
        if matches!(action, Action::Tool { .. }) {
            return self.has_used_unknown_tool.set(true);
        }
        if !self.guard().may_write(&action) {
            return;
        }
        match self.rules().judge(&action) {
            Verdict::Allow => self.note_allowed(&action),
            Verdict::Open { rules } => {
                self.report_wanted(rules);
                self.reporter.event(Event::Unasked { action: self.shown(action) });
            }
            Verdict::Forbid { .. } => self.reporter.event(Event::Unasked { action: self.shown(action) }),
        }
    }

    /// No level below `yolo` allows a commit by itself. Only a rule of the user's does.
    fn note_allowed(&self, action: &Action) {
        if let Action::Run { command } = action
            && self.guard().may_write(action)
            && self.rules().has_rule_for(command)
        {
            self.had_leave_to_commit.set(true);
        }
    }

    /// Where the kernel does not hold a write until its data is safe, the command's text has to tell.
    async fn keep_data_safe(&self, action: &Action, command: &str) -> Result<(), String> {
        let guard = self.guard();
        if guard.sees_writes() || guard.rules().level() != Permission::SafeEdit {
            return Ok(());
        }
        let unsaved = guard.save_endangered(command);
        let Some(path) = unsaved.first().filter(|_| !guard.rules().has_rule_for(command)) else {
            return Ok(());
        };
        self.approve(action).await.map_err(|refusal| {
            let why = format!("Undo could not bring back {}.", path.display());
            self.reporter.note(format!("{why} So a command that would remove or overwrite it was refused."));
            format!("{why} {refusal}")
        })
    }

    pub(super) async fn approve(&self, action: &Action) -> Result<(), String> {
        let can_be_shown = action.to_string().len() <= MAX_QUESTION_BYTES;
        let audience = match self.assignment.config.settings.approvals {
            Approvals::User if can_be_shown => Audience::User,
            Approvals::Caller if can_be_shown => Audience::Caller,
            _ => return Err(words::NOT_ALLOWED.to_owned()),
        };
        let covered = match self.rules().judge(action) {
            Verdict::Open { rules } if !rules.is_empty() => rules.into_iter().map(Covered::Rule).collect(),
            _ => vec![Covered::Exactly(action.clone())],
        };
        let record = self.assignment.session.record();
        let is_granted = |wanted: &Covered| {
            // What the caller allowed no longer counts once the user wants to be asked.
            record
                .grants
                .iter()
                .any(|it| it.covers == *wanted && [audience, Audience::User].contains(&it.given_by))
        };
        if covered.iter().all(is_granted) {
            self.note_approved(action);
            return Ok(());
        }
        // What a person saves while thinking it over is not the command's doing.
        let paused = self.end_calls(|call| call.action == *action, false);
        let verb = match action {
            Action::Run { .. } if self.guard().is_confined() => "run outside the sandbox: ",
            Action::Run { .. } => "run: ",
            _ => "",
        };
        let who = record.agent_name().unwrap_or("the agent");
        let question =
            format!("Allow {who}, in {}, to {verb}{}", record.cwd().display(), self.shown(action.clone()));
        // A grant is stored, and must hold no secret.
        let can_last = self.shown(action.clone()).to_string() == self.relative(action.clone()).to_string();
        let scope = can_last.then(|| describe(&covered));
        match self.reporter.ask(&question, audience, scope).await {
            reply @ (Reply::Allow | Reply::AllowForSession) => {
                if reply == Reply::AllowForSession && can_last {
                    let grants = covered.into_iter().map(|covers| Grant { given_by: audience, covers });
                    let stored = self.assignment.session.update(|record| record.grants.extend(grants));
                    self.reporter.note_if_unstored("The approval for the rest of the session", stored);
                }
                self.note_approved(action);
                paused.into_iter().for_each(|call| self.start_call(call));
                Ok(())
            }
            Reply::Say(why) => Err(format!("This was refused: {why}")),
            Reply::Refuse | Reply::Missing(_) => Err(words::NOT_ALLOWED.to_owned()),
        }
    }

    fn note_approved(&self, action: &Action) {
        if matches!(action, Action::Run { .. } | Action::Tool { .. }) {
            self.had_leave_to_commit.set(true);
        }
    }
}

fn describe(covered: &[Covered]) -> String {
    let one = |covered: &Covered| match covered {
        Covered::Rule(rule) => format!("any `{rule}` command"),
        Covered::Exactly(Action::Run { .. }) => "this very command".to_owned(),
        Covered::Exactly(Action::Read { .. }) => "reading this file".to_owned(),
        Covered::Exactly(Action::Edit { .. }) => "any edit of this file".to_owned(),
        Covered::Exactly(Action::Tool { .. }) => "any use of this tool".to_owned(),
        Covered::Exactly(Action::Fetch { .. } | Action::Search { .. }) => "this very request".to_owned(),
    };
    covered.iter().map(one).collect::<Vec<_>>().join(" and ")
}
