//! What the sandbox knows of the turn whose commands it runs, and what it has to tell that turn.

#![cfg_attr(not(unix), allow(dead_code))]

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::setup::TurnSetup;
use crate::domain::Blocked;
use crate::policy::{Masker, OutsideCall, OutsideScope, Verdict};

/// A turn whose commands may run in the sandbox for as long as this is kept.
pub struct SandboxedTurn {
    pub(super) setup: TurnSetup,
    /// The commands that the turn has allowed, and that have not come to the wrapper yet.
    expected: Mutex<Vec<(String, OutsideScope)>>,
    findings: Mutex<Vec<SandboxEvent>>,
    #[cfg(unix)]
    /// Worked out when the first command comes.
    pub(super) limits: std::sync::OnceLock<std::sync::Arc<super::limits::SandboxLimits>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SandboxEvent {
    /// A command has come to the wrapper.
    Arrived,
    /// The rules stopped a command that the CLI had not asked about.
    Refused(String),
    Blocked(Blocked),
    /// A command met a limit and failed, but its output does not say that this was why.
    MaybeBlocked(Blocked),
    /// A credential in a command's output was masked.
    Masked,
}

impl SandboxedTurn {
    pub(super) fn new(setup: TurnSetup) -> Self {
        Self {
            setup,
            expected: Mutex::default(),
            findings: Mutex::default(),
            #[cfg(unix)]
            limits: Default::default(),
        }
    }

    /// Notes that the turn has allowed this command, and which of its calls may run outside.
    pub fn expect(&self, command: &str, scope: OutsideScope) {
        self.forget(command);
        self.expected.lock().unwrap().push((command.trim().to_owned(), scope));
    }

    /// For a call that has ended, whether or not it came.
    pub fn forget(&self, command: &str) {
        self.expected.lock().unwrap().retain(|(expected, _)| expected != command.trim());
    }

    pub fn take_findings(&self) -> Vec<SandboxEvent> {
        std::mem::take(&mut self.findings.lock().unwrap())
    }

    pub fn file_read_in_original(&self) -> Option<PathBuf> {
        self.setup.original.as_ref()?.first_read()
    }

    pub(super) fn report(&self, finding: SandboxEvent) {
        self.findings.lock().unwrap().push(finding);
    }

    /// Judges a command again as it starts, since a CLI runs some without asking. The error is for the model.
    pub(super) fn admit(&self, command: &str, folder: &Path) -> Result<Vec<OutsideCall>, String> {
        self.report(SandboxEvent::Arrived);
        if self.setup.dependency_copy.has_folders() {
            self.setup.dependency_copy.wait();
        }
        if self.setup.dependency_copy.is_abandoned() {
            return Err("The turn is over.".to_owned());
        }
        let rules = &self.setup.rules;
        let expected = self.expected.lock().unwrap().clone();
        let granted =
            expected.iter().find(|(expected, _)| expected == command.trim()).map(|(_, scope)| *scope);
        let scope = match (rules.judge_command(command, folder), granted) {
            (Verdict::Forbid { why }, _) => Err(why),
            (Verdict::Allow, granted) => Ok(granted.unwrap_or(OutsideScope::ByRule)),
            (Verdict::Open { .. }, Some(scope)) if scope > OutsideScope::ByRule => Ok(scope),
            // Nobody asked us, so one of the user's rules in the CLI has allowed it.
            (Verdict::Open { .. }, None) if expected.is_empty() => Ok(rules.scope_when_allowed()),
            (Verdict::Open { .. }, _) => Err(super::words::NOT_ALLOWED.to_owned()),
        };
        let scope = scope.inspect_err(|_| self.report(SandboxEvent::Refused(command.to_owned())))?;
        Ok(rules.outside_calls(command, folder, scope))
    }

    /// Hides the credentials of the environment, and those that the user's settings and the workspace's secret files hold now.
    pub(super) fn masker(&self) -> Masker {
        let TurnSetup { rules, config, masker, .. } = &self.setup;
        let mut masker = masker.clone();
        masker.learn(rules.credentials_in_files(config));
        #[cfg(unix)]
        masker.learn(
            super::places::settings_with_tokens(&config.env)
                .flat_map(|path| crate::policy::tokens_in_settings(&path)),
        );
        masker
    }
}
