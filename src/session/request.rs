//! Turning what a caller asks for into a submission: every default, ceiling and check.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{Rejection, engine, references};
use crate::catalog::Catalog;
use crate::config::{Config, MAX_TIMEOUT_MS, Persistence};
use crate::domain::text::{head, one_line};
use crate::domain::{Agent, Failure, Isolation, Permission, SessionId, Task};
use crate::process::tree;
use crate::store::{SessionRecord, Store};
use crate::worker::{check, protocol::Submission, schema};
use crate::{files, workspace};

/// Of a prompt together with its `files`.
pub const MAX_PROMPT_BYTES: usize = 4 << 20;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_LABEL_CHARS: usize = 80;

/// A task as a caller gives it. On a follow-up, what is unset is inherited.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct TaskRequest {
    pub prompt: Option<String>,
    pub agent: Option<String>,
    pub cwd: Option<PathBuf>,
    pub session_id: Option<SessionId>,
    pub interrupt: bool,
    pub label: Option<String>,
    pub backend: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub permission: Option<Permission>,
    pub timeout_ms: Option<u64>,
    pub files: Vec<String>,
    pub isolation: Option<Isolation>,
    pub check: Option<String>,
    pub output_schema: Option<Value>,
    pub fallback: Option<Vec<String>>,
    pub detach: Option<bool>,
    pub allow_dirty: bool,
}

/// The real path of the folder to work in. `project` is what the host or the shell implies.
pub fn workspace_for(cwd: Option<&Path>, project: &Path, config: &Config) -> Result<PathBuf, Failure> {
    let named = match cwd {
        Some(cwd) if cwd.starts_with("~") => config.env.absolute(cwd),
        Some(cwd) => project.join(cwd),
        None => project.to_owned(),
    };
    let path = dunce::canonicalize(&named)
        .ok()
        .filter(|path| path.is_dir() && path.to_str().is_some())
        .ok_or_else(|| {
            let named = one_line(&named.to_string_lossy(), 300);
            Failure::invalid(format!(
                "The folder {named} does not exist. Give the absolute path of the project as `cwd`."
            ))
        })?;
    let is_home =
        || config.env.home().and_then(|home| dunce::canonicalize(home).ok()).as_ref() == Some(&path);
    if cwd.is_none() && (path.parent().is_none() || is_home()) {
        return Err(Failure::invalid(format!(
            "No project is known, and {} is too wide to assume. Give the absolute path of the project as `cwd`.",
            path.display()
        )));
    }
    check_root(&path, config).map(|()| path)
}

pub(super) fn may_delegate(config: &Config) -> bool {
    tree::depth(&config.env) < config.settings.max_depth
}

pub(super) fn check_root(workspace: &Path, config: &Config) -> Result<(), Failure> {
    let roots = &config.settings.allowed_roots;
    if roots.is_empty() || roots.iter().flat_map(dunce::canonicalize).any(|root| workspace.starts_with(root))
    {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "{} is outside allowed_roots. Work in an allowed folder, or have the user add this one in {}.",
        workspace.display(),
        config.path.display()
    )))
}

impl TaskRequest {
    pub(super) fn resolve(&self, config: &Config, project: &Path) -> Result<Submission, Rejection> {
        let prompt = self.prompt.as_deref().filter(|prompt| !prompt.trim().is_empty());
        let prompt =
            prompt.ok_or_else(|| Failure::invalid("There is no prompt. Say what the agent should do."))?;
        references::check_size(prompt.len())?;
        if !may_delegate(config) {
            let cause = "This is already a sub-agent, and a sub-agent cannot delegate again (max_depth). Do the task yourself.";
            return Err(Failure::invalid(cause).into());
        }
        let mut notes = Vec::new();
        let session = self.session(config, project, &mut notes)?;
        let task = self.task(config, &session, &mut notes)?;
        if config.persistence == Persistence::Temporary
            && (task.detach || session.isolation == Isolation::Worktree)
        {
            let cause = "SESSION_ENABLED is false, so nothing outlives this server, and `detach` and worktrees would lose work.";
            return Err(Failure::invalid(cause).and("Leave them out, or unset the variable.").into());
        }
        if session.turns == 0
            && task.permission != Permission::ReadOnly
            && config.settings.require_clean
            && !self.allow_dirty
        {
            require_clean(config, &session.workspace)?;
        }
        let prompt = references::attach(prompt, &self.files, config, session.cwd())?;
        Ok(Submission {
            env: config.env.clone(),
            session,
            task,
            prompt,
            notes,
            interrupt: self.interrupt,
            batch: None,
        })
    }

    /// The session that the request names, or the record of a new one.
    fn session(
        &self,
        config: &Config,
        project: &Path,
        notes: &mut Vec<String>,
    ) -> Result<SessionRecord, Rejection> {
        let store = Store::new(config);
        let new = |id, name, agent: Option<Agent>, workspace| {
            let isolation =
                self.isolation.or(agent.as_ref().and_then(|agent| agent.isolation)).unwrap_or_default();
            SessionRecord::new(id, name, agent, workspace, isolation)
        };
        let found = self.session_id.as_ref().map(|id| store.folder(id).record()).transpose()?.flatten();
        let Some(found) = found else {
            let workspace = workspace_for(self.cwd.as_deref(), project, config)?;
            let id = self.session_id.clone().unwrap_or_else(SessionId::random);
            notes.extend(
                self.session_id.iter().map(|id| {
                    format!("There was no session '{id}', so this starts a new one under that name.")
                }),
            );
            return Ok(new(id.clone(), id, self.agent(config, &workspace)?, workspace));
        };
        if self.agent.is_none() || self.agent.as_deref() == found.agent_name() {
            return Ok(self.continued(found, config, project)?);
        }

        // As in sub-agents-mcp, one name has a conversation for each agent.
        let workspace = workspace_for(self.cwd.as_deref().or(Some(&found.workspace)), project, config)?;
        let agent = self.agent(config, &workspace)?;
        let agent_name = agent.as_ref().map(|agent| agent.name.as_str());
        let id = id_for_agent(&found.name, agent_name.unwrap_or_default())?;
        for candidate in [&found.name, &id] {
            if let Some(record) =
                store.folder(candidate).record()?.filter(|record| record.agent_name() == agent_name)
            {
                return Ok(self.continued(record, config, project)?);
            }
        }
        notes.push(format!(
            "Session '{}' is another agent's, so this is a separate conversation, with the id '{id}'.",
            found.id
        ));
        Ok(new(id, found.name, agent, workspace))
    }

    fn continued(
        &self,
        record: SessionRecord,
        config: &Config,
        project: &Path,
    ) -> Result<SessionRecord, Failure> {
        let (id, workspace) = (&record.id, &record.workspace);
        check_root(workspace, config)?;
        if let Some(cwd) = self.cwd.as_deref().filter(|cwd| *cwd != record.cwd())
            && workspace_for(Some(cwd), project, config)? != *workspace
        {
            return Err(Failure::invalid(format!(
                "Session '{id}' works in {}. Leave out `cwd` to continue it, or use another session_id.",
                workspace.display()
            )));
        }
        if self.isolation.is_some_and(|isolation| isolation != record.isolation) {
            return Err(Failure::invalid(format!(
                "Session '{id}' began with isolation '{}', which cannot change. Leave it out, or start a new session.",
                record.isolation
            )));
        }
        Ok(record)
    }

    fn agent(&self, config: &Config, workspace: &Path) -> Result<Option<Agent>, Rejection> {
        let found = self
            .agent
            .as_deref()
            .map(|name| Catalog::lookup(config, Some(workspace), name.trim()))
            .transpose();
        found.map(|entry| entry.map(|entry| entry.agent)).map_err(|failure| Rejection {
            failure,
            available_agents: Catalog::names(config, Some(workspace), 100),
        })
    }

    fn task(
        &self,
        config: &Config,
        session: &SessionRecord,
        notes: &mut Vec<String>,
    ) -> Result<Task, Failure> {
        let (agent, last) = (session.agent.as_ref(), (session.turns > 0).then_some(&session.task));
        let wanted = self.permission.or(last.map(|last| last.permission));
        let most = config.ceiling_for(agent);
        let permission = wanted.map_or(most, |wanted| wanted.min(most));
        if let Some(wanted) = wanted.filter(|wanted| *wanted > permission) {
            let limit =
                if most == config.ceiling { "the user's AGENT_PERMISSION" } else { "the agent's file" };
            notes.push(format!("Permission is {permission}, not {wanted}: {limit} allows no more."));
        }

        let timeout_ms =
            self.timeout_ms.or(last.map(|last| last.timeout_ms)).or(agent.and_then(|agent| agent.timeout_ms));
        let timeout_ms = timeout_ms.unwrap_or(config.timeout_ms);
        if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
            return Err(Failure::invalid(format!(
                "timeout_ms is {timeout_ms}. Use 1 to {MAX_TIMEOUT_MS}, which is seven days."
            )));
        }
        if let Some(schema) = &self.output_schema {
            if schema.to_string().len() > MAX_SCHEMA_BYTES {
                return Err(Failure::invalid("output_schema is over the limit of 64 KB. Use a smaller one."));
            }
            schema::compile(schema)?;
        }
        let inherited_check =
            last.and_then(|last| last.check.clone()).filter(|_| permission != Permission::ReadOnly);
        let check = self.check.clone().or(inherited_check);
        check.as_deref().map(|command| check::validate(command, config, permission, session)).transpose()?;

        let (engine, fallback) = engine::choose(self, config, agent, last, notes)?;
        Ok(Task {
            engine,
            fallback,
            permission,
            timeout_ms,
            check,
            label: self
                .label
                .as_ref()
                .map(|label| one_line(label, MAX_LABEL_CHARS))
                .or(last.and_then(|last| last.label.clone())),
            output_schema: self.output_schema.clone().or(last.and_then(|last| last.output_schema.clone())),
            detach: self.detach.or(last.map(|last| last.detach)).unwrap_or(false),
        })
    }
}

fn id_for_agent(name: &SessionId, agent: &str) -> Result<SessionId, Failure> {
    let hashed = || {
        format!("{}--{}", head(name.as_str(), 70), files::name_for(format!("{name}/{agent}").as_ref()))
            .parse()
    };
    format!("{name}--{agent}").parse().or_else(|_| hashed())
}

fn require_clean(config: &Config, root: &Path) -> Result<(), Failure> {
    match workspace::status(&config.env, root).map(|status| status.uncommitted) {
        Some(files) if !files.is_empty() => Err(Failure::invalid(format!(
            "require_clean is set, and {} has uncommitted work ({}). Commit or stash it, or pass `allow_dirty`.",
            root.display(),
            one_line(&files[..files.len().min(20)].join(", "), 300)
        ))),
        _ => Ok(()),
    }
}
