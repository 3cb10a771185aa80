//! A turn's commands: whether each may run, what limits it, and what the sandbox found.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Journal, MAX_LISTED};
use crate::backend::{Confinement, Turn};
use crate::domain::{Action, Blocked, Event, Permission};
use crate::policy::{Leave, Rules, Verdict};
use crate::sandbox::{Assignment, Duty, Finding, Protection, words};

/// What stands round the commands that are running now: a backend's, or the check.
#[derive(Default)]
pub struct Guard {
    confined: Option<(Confinement, Arc<Duty>)>,
    /// Whether these commands would be in the sandbox on a machine that had a whole one.
    could_be_confined: bool,
    is_announced: bool,
    has_any_arrived: bool,
}

impl Guard {
    /// Whether the sandbox tells of each file that a command writes.
    pub fn sees_writes(&self) -> bool {
        self.confined.as_ref().is_some_and(|(confinement, _)| confinement.protection == Protection::Landlock)
    }

    pub fn is_confined(&self) -> bool {
        self.confined.is_some()
    }
}

impl<'a> Journal<'a> {
    /// Commands from now on obey these rules, and run in this sandbox if there is one.
    pub fn guard_commands(
        &self,
        rules: &'a Rules,
        confinement: Option<&Confinement>,
        could_be_confined: bool,
    ) {
        self.collect_findings();
        self.rules.set(rules);
        let record = self.session.record().clone();
        let confined = confinement.map(|confinement| {
            let duty = confinement.sandbox.begin(Assignment {
                config: self.job.config().clone(),
                rules: rules.clone(),
                origin: record.workspace.clone(),
                own_git: record.worktree.as_ref().and_then(|worktree| worktree.git_folder()),
                seam: confinement.seam,
                masker: self.job.masker.clone(),
                recorder: self.state().recorder.clone(),
            });
            (confinement.clone(), duty)
        });
        self.state().guard = Guard { confined, could_be_confined, ..Guard::default() };
    }

    /// Lets no more commands run.
    pub fn end_commands(&self) {
        self.collect_findings();
        self.state().guard = Guard::default();
    }

    /// For a command that needs no verdict, because it has had one.
    pub fn expect_command(&self, command: &str, leave: Leave) {
        self.duty().into_iter().for_each(|duty| duty.expect(command, leave));
    }

    pub(super) async fn permit_command(&self, action: &Action, command: &str) -> Result<(), String> {
        self.collect_findings();
        self.check_content(action, command)?;
        let rules = self.rules();
        let leave = match rules.judge(action) {
            Verdict::Forbid { why } => return Err(why),
            Verdict::Open { .. } => self.approve(action).await.map(|()| rules.leave_when_allowed())?,
            Verdict::Allow
                if self.was_blocked(command) && words::can_ask(rules.level(), self.job.config()) =>
            {
                self.approve(action).await?;
                let shown = self.shown_command(command);
                self.state().outcome.blocked.retain(|blocked| blocked.command != shown);
                Leave::Everywhere
            }
            Verdict::Allow => {
                self.keep_data_safe(action, command).await?;
                Leave::ByRule
            }
        };
        let confinement = self.state().guard.confined.as_ref().map(|(confinement, _)| confinement.clone());
        if let Some(Err(error)) = confinement.map(|confinement| confinement.sandbox.install()) {
            let failure = Confinement::failed(error);
            self.note(&failure.message);
            return Err(failure.message);
        }
        self.expect_command(command, leave);
        Ok(())
    }

    /// Copies the ignored data that a command plainly destroys. Returns what could not be copied.
    pub(super) fn save_endangered(&self, command: &str) -> Vec<PathBuf> {
        let mut endangered = self.rules().endangered_by(command, Path::new(""));
        let recorder = self.state().recorder.clone();
        endangered.retain(|path| path.symlink_metadata().is_ok());
        let mut unsaved = recorder.map_or_else(|| endangered.clone(), |recorder| recorder.save(&endangered));
        unsaved.retain(|path| self.rules().writable(path).is_ok());
        unsaved
    }

    /// Says, at the first command, what limits it. A worker that is killed can no longer tell.
    pub(super) fn announce_protection(&self) {
        if std::mem::replace(&mut self.state().guard.is_announced, true)
            || self.rules().level() == Permission::Yolo
        {
            return;
        }
        let (config, could_be_confined) = (self.job.config(), self.state().guard.could_be_confined);
        let protection = Protection::of(config);
        let text = match could_be_confined {
            true => format!("The sandbox for its commands: {protection}."),
            false => "Its commands ran outside our sandbox, which this backend cannot use.".to_owned(),
        };
        if could_be_confined && !protection.is_whole() && config.settings.sandbox && cfg!(unix) {
            self.note(format!("{text} So the command rules decided what could run."));
        } else {
            self.emit(Event::Protection { text });
        }
    }

    /// A call to run `command` has ended.
    pub(super) fn command_ended(&self, command: &str, ok: bool) {
        self.collect_findings();
        let Some((confinement, duty)) = self.state().guard.confined.clone() else { return };
        duty.forget(command);
        if confinement.sandbox.take_bypass() {
            self.emit(Event::Denied { action: Action::Run { command: command.to_owned() } });
            self.note(
                "A command was started without the sandbox's wrapper, so it was not run. If this backend must use a \
                 shell of its own, set sandbox = false.",
            );
        } else if ok && !self.state().guard.has_any_arrived {
            self.state().has_unseen_command = true;
        }
    }

    pub(super) fn collect_findings(&self) {
        for finding in self.duty().iter().flat_map(|duty| duty.take_findings()) {
            match finding {
                Finding::Arrived => {
                    let mut state = self.state();
                    (state.guard.has_any_arrived, state.has_unseen_command) = (true, false);
                }
                Finding::Masked => self.note_masks(),
                Finding::Refused(command) => self.emit(Event::Denied { action: Action::Run { command } }),
                Finding::Blocked(blocked) => self.emit(Event::Blocked(blocked)),
            }
        }
    }

    /// The entry as people read it, if it is news.
    pub(super) fn blocked(&self, Blocked { command, limit }: Blocked) -> Option<Blocked> {
        let wanted =
            if words::needs_rule(&limit) { self.rules().rules_to_leave(&command) } else { Vec::new() };
        let shown = Blocked { command: self.shown_command(&command), limit };
        let listed = self.state().outcome.blocked.clone();
        if listed.contains(&shown) || listed.len() >= MAX_LISTED {
            return None;
        }
        self.state().outcome.blocked.push(shown.clone());
        self.want_rules(wanted);
        Some(shown)
    }

    /// Where the kernel does not hold a write until its data is safe, the command's text has to tell.
    async fn keep_data_safe(&self, action: &Action, command: &str) -> Result<(), String> {
        if self.state().guard.sees_writes() || self.rules().level() != Permission::SafeEdit {
            return Ok(());
        }
        let unsaved = self.save_endangered(command);
        let Some(path) = unsaved.first().filter(|_| !self.rules().has_rule_for(command)) else {
            return Ok(());
        };
        self.approve(action).await.map_err(|refusal| {
            let why = format!("Undo could not bring back {}.", path.display());
            self.note(format!("{why} So a command that would remove or overwrite it was refused."));
            format!("{why} {refusal}")
        })
    }

    fn was_blocked(&self, command: &str) -> bool {
        let shown = self.shown_command(command);
        self.state().outcome.blocked.iter().any(|blocked| blocked.command == shown)
    }

    fn shown_command(&self, command: &str) -> String {
        self.shown(Action::Run { command: command.trim().to_owned() }).to_string()
    }

    fn duty(&self) -> Option<Arc<Duty>> {
        self.state().guard.confined.as_ref().map(|(_, duty)| duty.clone())
    }
}
