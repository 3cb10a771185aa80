//! The rules and the sandbox for the commands that are running now, which are a backend's or the check's.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::backend::{Confinement, Reporting};
use crate::config::Config;
use crate::domain::{Action, Event, Failure, Permission};
use crate::policy::{self, OutsideScope, Rules};
use crate::sandbox::{self, OriginalWatch, Protection, SandboxEvent, SandboxedTurn};
use crate::worker::executor::assignment::Assignment;
use crate::worker::executor::prepared_backend::PreparedBackend;
use crate::workspace::{DependencyCopy, Recorder, Worktree};

/// Dropping it lets no more commands run in the sandbox.
pub struct Guard<'a> {
    limits: CommandLimits<'a>,
    recorder: Option<Arc<Recorder>>,
    sandboxed_turn: Option<Arc<SandboxedTurn>>,
    is_announced: Cell<bool>,
    has_any_arrived: Cell<bool>,
    has_any_succeeded: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct CommandLimits<'a> {
    pub rules: &'a Rules,
    pub confinement: Option<&'a Confinement>,
    /// Whether these commands would be in the sandbox on a machine that had a whole one.
    pub could_be_confined: bool,
    pub reporting: Reporting,
    pub is_check: bool,
}

impl<'a> CommandLimits<'a> {
    pub fn of(backend: &'a PreparedBackend) -> Self {
        let PreparedBackend { launch, rules, .. } = backend;
        Self {
            rules,
            confinement: launch.confinement.as_ref(),
            could_be_confined: launch.backend.shell_hook(&Protection::Landlock).is_some(),
            reporting: launch.backend.profile().reporting,
            is_check: false,
        }
    }
}

impl<'a> Guard<'a> {
    pub fn new(
        limits: CommandLimits<'a>,
        assignment: &Assignment,
        recorder: Option<Arc<Recorder>>,
        dependency_copy: &DependencyCopy,
    ) -> Self {
        let record = assignment.session.record();
        let sandboxed_turn = limits.confinement.map(|confinement| {
            confinement.sandbox.begin(sandbox::TurnSetup {
                config: assignment.config.clone(),
                rules: limits.rules.clone(),
                own_git: record.copy().and_then(Worktree::git_folder),
                original: record
                    .copy()
                    .filter(|_| limits.is_check)
                    .map(|it| Arc::new(OriginalWatch::new(it))),
                origin: record.workspace.clone(),
                dependency_copy: dependency_copy.clone(),
                shell_hook: confinement.shell_hook,
                masker: assignment.masker.clone(),
                recorder: recorder.clone(),
            })
        });
        Self {
            limits,
            recorder,
            sandboxed_turn,
            is_announced: Cell::new(false),
            has_any_arrived: Cell::new(false),
            has_any_succeeded: Cell::new(false),
        }
    }

    pub fn rules(&self) -> &'a Rules {
        self.limits.rules
    }

    pub fn reporting(&self) -> Reporting {
        self.limits.reporting
    }

    pub fn is_confined(&self) -> bool {
        self.sandboxed_turn.is_some()
    }

    /// Whether the sandbox tells of each file that a command writes.
    pub fn sees_writes(&self) -> bool {
        self.limits.confinement.is_some_and(|confinement| confinement.protection == Protection::Landlock)
    }

    pub fn may_write(&self, action: &Action) -> bool {
        match action {
            Action::Run { .. } if self.rules().level() == Permission::ReadOnly && self.is_confined() => false,
            Action::Run { command } => !policy::only_reads(command),
            Action::Edit { .. } | Action::Tool { .. } => true,
            Action::Read { .. } | Action::Search { .. } | Action::Fetch { .. } => false,
        }
    }

    /// Whether only the times at which it starts and ends can tell its changes from anyone else's.
    pub fn writes_unseen(&self, action: &Action) -> bool {
        match action {
            Action::Run { .. } => self.may_write(action) && !self.sees_writes(),
            _ => matches!(action, Action::Tool { .. }),
        }
    }

    /// Puts the wrapper in place, for a command that has been allowed.
    pub fn install_wrapper(&self) -> Result<(), Failure> {
        match self.limits.confinement {
            Some(confinement) => confinement.sandbox.install().map(drop).map_err(Confinement::failed),
            None => Ok(()),
        }
    }

    /// For a command that needs no verdict from the wrapper, because it has had one.
    pub fn expect(&self, command: &str, scope: OutsideScope) {
        self.sandboxed_turn.iter().for_each(|sandboxed_turn| sandboxed_turn.expect(command, scope));
    }

    /// A call to run `command` has ended. Returns whether it tried to start without the wrapper.
    pub fn end_command(&self, command: &str, ok: bool) -> bool {
        self.sandboxed_turn.iter().for_each(|sandboxed_turn| sandboxed_turn.forget(command));
        let has_bypassed =
            self.limits.confinement.is_some_and(|confinement| confinement.sandbox.take_bypass());
        self.has_any_succeeded.update(|before| before || (ok && !has_bypassed));
        has_bypassed
    }

    /// Whether the backend has reported a command as done, while none has come to the sandbox's wrapper.
    pub fn has_missed_commands(&self) -> bool {
        self.is_confined() && self.has_any_succeeded.get() && !self.has_any_arrived.get()
    }

    pub fn file_read_in_original(&self) -> Option<PathBuf> {
        self.sandboxed_turn.as_ref()?.file_read_in_original()
    }

    pub fn take_findings(&self) -> Vec<SandboxEvent> {
        let findings = self
            .sandboxed_turn
            .as_ref()
            .map(|sandboxed_turn| sandboxed_turn.take_findings())
            .unwrap_or_default();
        self.has_any_arrived.update(|before| before || findings.contains(&SandboxEvent::Arrived));
        findings
    }

    /// Copies the ignored data that a command plainly destroys. Returns what could not be copied.
    pub fn save_endangered(&self, command: &str) -> Vec<PathBuf> {
        let mut endangered = self.rules().endangered_by(command, Path::new(""));
        endangered.retain(|path| path.symlink_metadata().is_ok());
        let mut unsaved = match &self.recorder {
            Some(recorder) => {
                recorder.save_named_files(command, &endangered);
                recorder.save(&endangered)
            }
            None => endangered,
        };
        unsaved.retain(|path| self.rules().writable(path).is_ok());
        unsaved
    }

    /// For a command whose writes nobody sees, and which may destroy data that it does not name.
    pub fn save_in_advance(&self) {
        self.recorder.iter().for_each(|recorder| drop(recorder.save_in_advance()));
    }

    /// Says, at the first command, what limits it. A worker that is killed can no longer tell.
    pub fn announcement(&self, config: &Config) -> Option<Event> {
        if self.is_announced.replace(true) || self.rules().level() == Permission::Yolo {
            return None;
        }
        if !self.limits.could_be_confined {
            let text = "Its commands ran outside our sandbox, which this backend cannot use.".to_owned();
            return Some(Event::Protection { text });
        }
        let protection = Protection::of(config);
        let text = format!("The sandbox for its commands: {protection}.");
        Some(match !protection.is_whole() && config.settings.sandbox && cfg!(unix) {
            true => Event::Note { text: format!("{text} So the command rules decided what could run.") },
            false => Event::Protection { text },
        })
    }
}
