//! `check`: the one command that a caller supplies.

use std::path::Path;

use super::job::Job;
use super::journal::{CHECK_ID, Journal};
use crate::backend::{Confinement, Reporting, Turn};
use crate::config::Config;
use crate::domain::text::{one_line, tail};
use crate::domain::{Action, CheckReport, Event, Failure, Isolation, Permission, ToolLimits};
use crate::policy::{self, GitFolder, Leave, Rules, Verdict};
use crate::process;
use crate::sandbox::Protection;
use crate::store::SessionRecord;

const MAX_CHECK_OUTPUT_BYTES: usize = 3000;

pub struct Check<'a> {
    pub command: &'a str,
    pub rules: Rules,
    pub confinement: Option<Confinement>,
}

/// What a check gave.
pub struct Checked {
    /// For the caller and the store, with all that looks like a secret masked.
    pub report: CheckReport,
    /// The end of the output for a model to work from, with only known secrets masked.
    pub output: String,
    /// Whether `output` stands for a secret anywhere.
    pub hides_a_secret: bool,
}

/// The rules that the check runs under, if they allow it.
pub fn validate(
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

impl Check<'_> {
    /// Runs it as an agent's command runs, without the keys that a backend gets.
    pub async fn run<'a>(&'a self, job: &Job, journal: &Journal<'a>) -> Checked {
        let (command, cwd, id) = (self.command, self.rules.root(), CHECK_ID.to_owned());
        journal.guard_commands(&self.rules, self.confinement.as_ref(), true);
        journal.expect_command(command, Leave::ByRule);
        journal.state().reporting = Reporting::Before;
        journal.emit(Event::Started { id: id.clone(), action: Action::Run { command: command.to_owned() } });
        let ran = async {
            let env = policy::without_credentials(&process::inherited(&job.config().env), job.config());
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
        journal.emit(Event::Finished { id, ok: passed });
        let end = |text: &str| tail(text.trim(), MAX_CHECK_OUTPUT_BYTES).to_owned();
        let report =
            CheckReport { command: command.to_owned(), passed, output: end(&job.masker.mask(&output)) };
        let for_model = job.masker.mask_known(&output);
        Checked { report, hides_a_secret: for_model != output, output: end(&for_model) }
    }
}
