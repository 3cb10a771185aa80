//! Starting or resuming a run. All that can be checked is checked here, before anything is spent.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::arguments::GivenArguments;
use super::definition::{self, Workflow};
use super::library;
use crate::backend::{Account, Backend, LoginStatus, registry};
use crate::blocking::blocking;
use crate::config::{Config, MAX_TIMEOUT_MS};
use crate::domain::{Budget, Engine, Failure, Remedy, RunSettings, ScriptOrigin, SessionId, Task, TurnId};
use crate::session::{self, NewRun, Rejection, Sessions, StoredRun, check_prompt_size, workspace_for};
use crate::store::Prompt;

const USUAL_MAX_AGENTS: u64 = 50;
const MOST_AGENTS: u64 = 1000;

/// On a resumed run, what is unset stays as it was.
#[derive(Default)]
pub struct RunRequest {
    pub name: Option<String>,
    pub script: Option<String>,
    /// A file that a person has named.
    pub file: Option<PathBuf>,
    pub args: GivenArguments,
    pub cwd: Option<PathBuf>,
    pub backend: Option<String>,
    pub budget: Budget,
    pub max_agents: Option<u64>,
    pub session_id: Option<SessionId>,
    pub dry_run: Option<bool>,
    pub detach: Option<bool>,
}

pub enum Launched {
    Started(TurnId),
    /// Nothing about the run was to change, and it was still going or had a result that nobody had seen.
    Joined(TurnId),
}

pub async fn start(sessions: &Sessions, request: RunRequest, project: &Path) -> Result<Launched, Rejection> {
    let mut stored = None;
    if let Some(id) = &request.session_id {
        stored = session::stored_run(sessions, id).await?;
        match &stored {
            Some(run) if (run.is_pending || run.has_unseen_result) && request.changes_nothing() => {
                return Ok(Launched::Joined(sessions.latest_turn(id).await?));
            }
            Some(run) if run.is_pending => {
                return Err(Failure::invalid(
                    format!("Run '{id}' has not ended."),
                    "Wait for it, or stop it first.",
                )
                .into());
            }
            None if !request.has_workflow() => sessions.check_exists(id)?,
            Some(_) | None => {}
        }
    }
    let config = sessions.config()?;
    let project = project.to_owned();
    let run = blocking(move || request.resolve(stored, &project, &config)).await?;
    session::start_run(sessions, run).await.map(Launched::Started)
}

/// The script's `args`, from the prompt of a run's turn.
pub(super) fn args_in(prompt: &Prompt) -> Option<Value> {
    serde_json::from_str(&prompt.attachments).ok()
}

impl RunRequest {
    fn has_workflow(&self) -> bool {
        self.name.is_some() || self.script.is_some() || self.file.is_some()
    }

    fn changes_nothing(&self) -> bool {
        let has_limit = !self.budget.is_unlimited() || self.max_agents.is_some();
        !self.has_workflow()
            && !has_limit
            && self.dry_run.is_none()
            && self.backend.is_none()
            && matches!(self.args, GivenArguments::Nothing)
    }

    fn resolve(self, stored: Option<StoredRun>, project: &Path, config: &Config) -> Result<NewRun, Failure> {
        let workspace = self.workspace(stored.as_ref(), project, config)?;
        let config = &config.in_project(&workspace);
        let names_workflow = self.has_workflow();
        let (workflow, origin) = self.workflow(stored.as_ref(), config, &workspace)?;
        let args = self
            .args
            .resolve(workflow.parameters.as_ref(), stored.as_ref().and_then(|run| args_in(&run.prompt)))?;
        let attachments = args.map(|args| format!("{args}\n")).unwrap_or_default();
        check_prompt_size(attachments.len())?;

        let last = stored.map(|run| run.task);
        let limits = &workflow.limits;
        let last_run = last.as_ref().and_then(|task| task.run.as_ref());
        let callers_max_agents = self.max_agents.or(last_run.and_then(|run| run.callers_max_agents));
        let max_agents = callers_max_agents.or(limits.max_agents).unwrap_or(USUAL_MAX_AGENTS);
        if !(1..=MOST_AGENTS).contains(&max_agents) {
            return Err(Failure::invalid(
                format!("max_agents is {max_agents}."),
                Remedy::KeepWithin { least: 1, most: MOST_AGENTS },
            ));
        }
        let callers_budget = self.budget.or(last_run.map(|run| run.callers_budget).unwrap_or_default());
        let budget = callers_budget.or(limits.budget);
        // A resumed script has to see the same list, or it would make other calls.
        let (backend, backends) = match (self.backend, last_run) {
            (None, Some(run)) => (run.backend.clone(), run.backends.clone()),
            (named, _) => (named.clone(), backends_for(named.as_deref(), budget, config)?),
        };
        let run = RunSettings {
            name: workflow.name,
            origin,
            format: workflow.format,
            backend,
            backends,
            max_agents,
            callers_max_agents,
            callers_budget,
            dry_run: self.dry_run.unwrap_or(!names_workflow && last_run.is_some_and(|run| run.dry_run)),
        };
        let task = Task {
            engine: Engine { backend: "workflow".to_owned(), ..Engine::default() },
            permission: limits.permission.map_or(config.ceiling, |level| level.min(config.ceiling)),
            timeout_ms: MAX_TIMEOUT_MS,
            detach: self.detach.or(last.map(|task| task.detach)).unwrap_or(false),
            budget,
            run: Some(run),
            ..Task::default()
        };
        Ok(NewRun {
            id: self.session_id,
            workspace,
            task,
            prompt: Prompt { attachments, request: workflow.text },
        })
    }

    fn workspace(
        &self,
        stored: Option<&StoredRun>,
        project: &Path,
        config: &Config,
    ) -> Result<PathBuf, Failure> {
        let stored = stored.map(|run| run.workspace.as_path());
        let workspace = workspace_for(self.cwd.as_deref().or(stored), project, config)?;
        match stored.filter(|stored| *stored != workspace) {
            Some(stored) => Err(Failure::invalid(
                format!("That run works in {}.", stored.display()),
                "Leave out `cwd` to resume it.",
            )),
            None => Ok(workspace),
        }
    }

    fn workflow(
        &self,
        stored: Option<&StoredRun>,
        config: &Config,
        workspace: &Path,
    ) -> Result<(Workflow, ScriptOrigin), Failure> {
        let last = stored.and_then(|run| Some((run.task.run.as_ref()?, &run.prompt.request)));
        Ok(match (&self.file, &self.name, &self.script, last) {
            (Some(path), ..) => (library::read_file(path)?, ScriptOrigin::File(path.clone())),
            (_, Some(_), Some(_), _) => {
                return Err(Failure::invalid("There is both a `name` and a `script`.", "Give one of them."));
            }
            (_, Some(name), ..) => {
                (library::find(name, config, workspace)?, ScriptOrigin::Name(name.clone()))
            }
            (_, _, Some(text), _) => {
                (Workflow::parse("script", text, definition::format_of(text))?.checked()?, ScriptOrigin::Text)
            }
            (.., Some((run, text))) => {
                let workflow = match &run.origin {
                    ScriptOrigin::Name(name) => library::find(name, config, workspace)?,
                    ScriptOrigin::File(path) if path.is_file() => library::read_file(path)?,
                    ScriptOrigin::File(_) | ScriptOrigin::Text => {
                        Workflow::parse(&run.name, text, run.format)?
                    }
                };
                (workflow, run.origin.clone())
            }
            (.., None) => {
                return Err(Failure::invalid(
                    "No workflow is named.",
                    "Give a `name` from list_agents, or a `script`.",
                ));
            }
        })
    }
}

/// The named or default backend, and then the others that can be used. Those whose login has worked come first.
fn backends_for(named: Option<&str>, budget: Budget, config: &Config) -> Result<Vec<String>, Failure> {
    let counts_dollars = budget.usd.is_some() || config.settings.daily_budget_usd.is_some();
    let has_budget = counts_dollars || budget.tokens.is_some();
    let check = |backend: &Backend| {
        backend.ready(config).and_then(|_| if has_budget { backend.check_metering() } else { Ok(()) })
    };
    let first =
        named.map_or_else(|| registry::default_for(config), |name| registry::named(name.trim(), config))?;
    check(&first)?;
    let others = registry::names(config)
        .into_iter()
        .filter(|name| *name != first.name)
        .flat_map(|name| registry::named(&name, config));
    let mut others: Vec<_> = others
        .filter(|it| check(it).is_ok() && !(counts_dollars && it.may_lack_price(config)))
        .map(|it| (Account::of(&it, config, None).login_status(), it.name))
        .collect();
    others.retain(|(standing, _)| *standing != LoginStatus::Refused);
    others.sort_by_key(|(standing, _)| *standing != LoginStatus::Worked);
    Ok([first.name].into_iter().chain(others.into_iter().map(|(_, name)| name)).collect())
}
