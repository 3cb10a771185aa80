//! `check`: the one command that a caller supplies.

use std::path::Path;

use super::attempt::Attempt;
use crate::backend::{Reporting, Turn};
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Action, CheckReport, Event, Failure, Permission, ToolLimits};
use crate::policy::{self, Rules, Verdict};
use crate::process;

const MAX_CHECK_OUTPUT_BYTES: usize = 3000;

pub fn validate(command: &str, config: &Config, level: Permission, cwd: &Path) -> Result<(), Failure> {
    if level == Permission::ReadOnly {
        return Err(Failure::invalid(
            "A read-only turn cannot have a `check`, which could change files. Leave it out.",
        ));
    }
    let refused =
        Failure::invalid(format!("The check `{}` is not an allowed command", one_line(command, 200)));
    match Rules::new(config, level, cwd, &ToolLimits::default())?
        .judge(&Action::Run { command: command.to_owned() })
    {
        Verdict::Allow => Ok(()),
        Verdict::Forbid { why } => Err(refused.and(why).and("Use another.")),
        Verdict::Open { rules } => {
            Err(refused.and(policy::allow_hint(&rules).unwrap_or("Use a simpler one.".into())))
        }
    }
}

impl Attempt<'_> {
    /// Runs the caller's check, without the keys that a backend gets.
    pub async fn check(&self, command: &str) -> CheckReport {
        let mut env = process::inherited(&self.job.config().env);
        env.retain(|name| !policy::is_secret_variable(name));
        let id = "check".to_owned();
        self.journal.state().reporting = Reporting::Before;
        self.journal
            .emit(Event::Started { id: id.clone(), action: Action::Run { command: command.to_owned() } });
        let (passed, output) = match process::run(process::shell(command, env, &self.launch.cwd)).await {
            Ok(ran) => (ran.code == Some(0), ran.output),
            Err(error) => (false, format!("It could not be started: {error}")),
        };
        self.journal.emit(Event::Finished { id, ok: passed });
        let output = tail(self.job.masker.mask(&output).trim(), MAX_CHECK_OUTPUT_BYTES).to_owned();
        CheckReport { command: command.to_owned(), passed, output }
    }
}
