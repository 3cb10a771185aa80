//! `check`: the one command that a caller supplies.

mod counting;
mod script;
mod syntax;

use std::cell::RefCell;
use std::path::Path;

use super::assignment::Assignment;
use super::prepared_backend::git_folder;
use super::runner::Runner;
use super::supervisor::{CHECK_ID, Supervisor};
use crate::backend::{Confinement, Launch, TurnHandle};
use crate::config::{Config, Env};
use crate::domain::text::{one_line, tail};
use crate::domain::{Action, CheckReport, Event, Failure, Permission, Remedy, ToolLimits};
use crate::policy::{self, OutsideScope, Rules, Verdict};
use crate::process::{self, Tail};
use crate::sandbox::Protection;
use crate::store::{SessionRecord, TurnText};
use crate::turn::CheckResult;
use crate::workspace::{CommandEnvironment, add_projects_programs};

const MAX_CHECK_OUTPUT_BYTES: usize = 3000;

pub struct Check {
    /// As it runs, which in a worktree may differ from what the caller wrote.
    pub command: String,
    pub rules: Rules,
    pub confinement: Option<Confinement>,
    env: Env,
    environment: CommandEnvironment,
    /// Of the run that is under way.
    output: RefCell<Option<Tail>>,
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
            "A read-only turn cannot have a `check`, which could change files.",
            Remedy::LeaveOut,
        ));
    }
    let mut rules = Rules::new(config, level, session.cwd(), &ToolLimits::default())?;
    if Protection::of(config).is_whole() {
        rules = rules.confined(git_folder(session));
    }
    let cause = format!("The check `{}` is not an allowed command", one_line(command, 200));
    match rules.judge_command(command, Path::new("")) {
        Verdict::Allow => Ok(rules),
        Verdict::Forbid { why } => Err(Failure::invalid(format!("{cause}. {why}"), "Use another.")),
        Verdict::Open { rules } => {
            Err(Failure::invalid(cause, policy::allow_hint(&rules).unwrap_or("Use a simpler one.".into())))
        }
    }
}

impl Check {
    /// `None` for a task that has none. It gets the variables that the commands of `agent` get.
    pub fn new(
        environment: CommandEnvironment,
        agent: &Launch,
        session: &SessionRecord,
        runner: &Runner,
    ) -> Result<Option<Self>, Failure> {
        let Some(command) = environment.check.as_deref().map(script::without_outer_shell) else {
            return Ok(None);
        };
        let (config, mut env) =
            (&agent.config, policy::without_model_keys(&agent.commands_env(), &agent.config));
        // Test runners would otherwise watch for changes, or ask questions.
        env.set("CI", "1");
        Ok(Some(Self {
            rules: rules_for_check(&command, config, agent.level, session)?,
            confinement: runner.confinement(agent.level, config, |_| Some(&script::SHELL_HOOK)),
            command,
            env,
            environment,
            output: RefCell::default(),
        }))
    }

    pub fn known_way_to_original(&self) -> Option<String> {
        self.way_to_original_in(&self.environment)
    }

    /// Where the kernel tells what it reads, nothing has to be assumed.
    fn way_to_original_in(&self, environment: &CommandEnvironment) -> Option<String> {
        let has_listener = self.confinement.as_ref().is_some_and(|it| it.protection == Protection::Landlock);
        let is_watched = has_listener
            && self.rules.outside_calls(&self.command, Path::new(""), OutsideScope::ByRule).is_empty();
        if is_watched { None } else { environment.way_to_original() }
    }

    pub async fn run<'a>(&'a self, assignment: &Assignment, supervisor: &Supervisor<'a>) -> CheckResult {
        let (id, output) = (CHECK_ID.to_owned(), Tail::default());
        supervisor.watch_check(&self.command, &self.rules, self.confinement.as_ref());
        supervisor
            .emit(Event::Started { id: id.clone(), action: Action::Run { command: self.command.clone() } });
        self.output.replace(Some(output.clone()));
        let (script, mut env, cwd) = (script::script_for(&self.command), self.env.clone(), self.rules.root());
        // This turn or another may have installed the project since this one began.
        let mut environment = self.environment.clone();
        environment.import_from_copy(&mut env);
        add_projects_programs(&mut env, cwd);
        let ran = async {
            let shell = match &self.confinement {
                Some(confinement) => confinement.command(&script, env, cwd).map_err(std::io::Error::other)?,
                None => process::shell(&script, env, cwd),
            };
            process::run_watching(shell, &output).await
        };
        let ran = ran.await;
        self.output.take();

        let read = supervisor.file_read_in_original().map(|file| format!("it read {}", file.display()));
        let way_to_original = read.or_else(|| self.way_to_original_in(&environment));
        let problem = match (&ran, &way_to_original) {
            (Err(error), _) => Some(format!("It could not be started: {error}.")),
            (_, Some(why)) => Some(format!(
                "It does not count, as it may have tested the original and not the worktree: {why}."
            )),
            _ => None,
        };
        let passed = problem.is_none() && ran.is_ok_and(|code| code == Some(0));
        supervisor.emit(Event::Finished { id, ok: passed });
        result(assignment, supervisor, passed, problem, &output.text())
    }

    /// The report on a run that the end of the turn has cut short, if there is one.
    pub fn unfinished(&self, assignment: &Assignment, supervisor: &Supervisor) -> Option<CheckReport> {
        let problem = "It was still running when the turn timed out or was stopped.".to_owned();
        Some(result(assignment, supervisor, false, Some(problem), &self.output.take()?.text()).report)
    }
}

/// A failure is stored for the session's next turn too.
fn result(
    assignment: &Assignment,
    supervisor: &Supervisor,
    passed: bool,
    problem: Option<String>,
    output: &str,
) -> CheckResult {
    let Assignment { submission, session, masker, number, .. } = assignment;
    // Under `CI`, many tools colour their output.
    let output = &anstream::adapter::strip_str(output).to_string();
    let end = |text: &str| tail(text.trim(), MAX_CHECK_OUTPUT_BYTES).to_owned();
    let command = submission.task.check.clone().unwrap_or_default();
    let report = CheckReport { command, passed, problem, output: end(&masker.mask(output)) };
    let for_model = masker.mask_known(output);
    let result = CheckResult { report, hides_a_secret: for_model != **output, output: end(&for_model) };
    if !passed {
        let stored =
            session.held.write_masked(*number, TurnText::Check, &result.output, &result.report.output);
        supervisor.note_if_unstored("The check's output", stored);
    }
    result
}
