//! `check`: the one command that a caller supplies.

use std::path::Path;

use super::Assignment;
use super::runner::Runner;
use super::supervisor::{CHECK_ID, Supervisor};
use crate::backend::{Confinement, Turn};
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Action, CheckReport, Event, Failure, Isolation, Permission, ToolLimits};
use crate::policy::{self, GitFolder, Rules, Verdict};
use crate::process;
use crate::sandbox::{Protection, Seam};
use crate::store::SessionRecord;
use crate::turn::CheckResult;

const MAX_CHECK_OUTPUT_BYTES: usize = 3000;

pub struct Check {
    pub command: String,
    pub rules: Rules,
    pub confinement: Option<Confinement>,
}

/// The rules that the check runs under, if they allow it.
pub fn rules_for_check(
    command: &str,
    config: &Config,
    level: Permission,
    session: &SessionRecord,
) -> Result<Rules, Failure> {
    if level == Permission::ReadOnly {
        return Err(Failure::invalid(
            "A read-only turn cannot have a `check`, which could change files. Leave it out.",
        ));
    }
    let mut rules = Rules::new(config, level, session.cwd(), &ToolLimits::default())?;
    if Protection::of(config).is_whole() {
        rules = rules.confined(git_folder(session));
    }
    let refused =
        Failure::invalid(format!("The check `{}` is not an allowed command", one_line(command, 200)));
    match rules.judge_command(command, Path::new("")) {
        Verdict::Allow => Ok(rules),
        Verdict::Forbid { why } => Err(refused.and(why).and("Use another.")),
        Verdict::Open { rules } => {
            Err(refused.and(policy::allow_hint(&rules).unwrap_or("Use a simpler one.".into())))
        }
    }
}

pub fn git_folder(session: &SessionRecord) -> GitFolder {
    match session.isolation {
        Isolation::Worktree => GitFolder::Ours,
        Isolation::None => GitFolder::Users,
    }
}

impl Check {
    pub fn new(
        command: &str,
        config: &Config,
        level: Permission,
        session: &SessionRecord,
        runner: &Runner,
    ) -> Result<Self, Failure> {
        Ok(Self {
            command: command.to_owned(),
            rules: rules_for_check(command, config, level, session)?,
            confinement: runner.confinement(level, config, |_| Some(&Seam::PLAIN)),
        })
    }

    /// Runs it as an agent's command runs, without the keys that a backend gets.
    pub async fn run<'a>(&'a self, assignment: &Assignment, supervisor: &Supervisor<'a>) -> CheckResult {
        let Assignment { config, masker, .. } = assignment;
        let (command, cwd, id) = (self.command.as_str(), self.rules.root(), CHECK_ID.to_owned());
        supervisor.watch_check(self);
        supervisor
            .emit(Event::Started { id: id.clone(), action: Action::Run { command: command.to_owned() } });
        let ran = async {
            let env = policy::without_credentials(&process::inherited(&config.env), config);
            let shell = match &self.confinement {
                Some(confinement) => confinement.command(command, env, cwd).map_err(std::io::Error::other)?,
                None => process::shell(command, env, cwd),
            };
            process::run(shell).await
        };
        let (passed, output) = match ran.await {
            Ok(ran) => (ran.code == Some(0), ran.output),
            Err(error) => (false, format!("It could not be started: {error}")),
        };
        supervisor.emit(Event::Finished { id, ok: passed });
        let end = |text: &str| tail(text.trim(), MAX_CHECK_OUTPUT_BYTES).to_owned();
        let report = CheckReport { command: command.to_owned(), passed, output: end(&masker.mask(&output)) };
        let for_model = masker.mask_known(&output);
        CheckResult { report, hides_a_secret: for_model != output, output: end(&for_model) }
    }
}
