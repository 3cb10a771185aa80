//! Turning what a caller asks for into a submission: every default, ceiling and check.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::references::{self, GitAnswers, Material};
use super::{Rejection, Sessions, TaskRequest, engine};
use crate::catalog::Catalog;
use crate::config::{Config, MAX_TIMEOUT_MS, Persistence};
use crate::domain::text::{head, one_line};
use crate::domain::{Agent, Budget, Failure, Isolation, Permission, Remedy, SessionId, Task};
use crate::files;
use crate::process::tree;
use crate::spending::SharedBudget;
use crate::store::{Prompt, SessionRecord, Store};
use crate::turn::schema;
use crate::worker::protocol::{IfBusy, Submission};
use crate::worker::rules_for_check;

/// Of a prompt together with its `files`.
pub const MAX_PROMPT_BYTES: usize = 4 << 20;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_LABEL_CHARS: usize = 80;
const MAX_CHECK_RETRIES: u64 = 20;

/// What a request is read against.
#[derive(Clone)]
pub(super) struct Circumstances {
    pub sessions: Sessions,
    pub config: Config,
    /// The folder that the host or the shell implies.
    pub project: PathBuf,
    /// For a new session that the request gives no name.
    pub new_id: SessionId,
    pub git: Arc<GitAnswers>,
    /// It sorts after those of the requests that came before, in any process.
    pub key: String,
    pub shared_budgets: Vec<SharedBudget>,
    /// The run whose step this is.
    pub run: Option<SessionId>,
}

impl Circumstances {
    pub fn new(sessions: &Sessions, config: &Config, project: &Path) -> Self {
        Self {
            sessions: sessions.clone(),
            config: config.clone(),
            project: project.to_owned(),
            new_id: SessionId::random(),
            git: Arc::default(),
            key: next_key(),
            shared_budgets: Vec::new(),
            run: None,
        }
    }
}

fn next_key() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    format!("{micros:020}-{:010}-{}", COUNT.fetch_add(1, Relaxed), std::process::id())
}

/// The real path of the folder to work in. `project` is what the host or the shell implies.
pub fn workspace_for(cwd: Option<&Path>, project: &Path, config: &Config) -> Result<PathBuf, Failure> {
    if is_plugins_folder(project, config) && cwd.is_none_or(|cwd| cwd.is_relative() && !cwd.starts_with("~"))
    {
        return Err(Failure::invalid(
            "No project is known, as the host has started us in a plugin's folder.",
            Remedy::GiveFolder,
        ));
    }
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
            Failure::invalid(format!("There is no folder {named}."), Remedy::GiveFolder)
        })?;
    let is_home =
        || config.env.home().and_then(|home| dunce::canonicalize(home).ok()).as_ref() == Some(&path);
    if cwd.is_none() && (path.parent().is_none() || is_home()) {
        return Err(Failure::invalid(
            format!("No project is known, and {} is too wide to assume.", path.display()),
            Remedy::GiveFolder,
        ));
    }
    check_root(&path, config).map(|()| path)
}

fn is_plugins_folder(folder: &Path, config: &Config) -> bool {
    let real = |path: &Path| dunce::canonicalize(path).ok();
    let is_named = config.env.path("PLUGIN_ROOT").is_some_and(|root| real(&root) == real(folder));
    is_named
        || (folder.ancestors().any(|above| above.ends_with("plugins/cache"))
            && folder.join("plugin.json").is_file())
}

pub(super) fn may_delegate(config: &Config) -> bool {
    tree::depth(&config.env) < config.settings.max_depth
}

pub(super) fn check_may_delegate(config: &Config) -> Result<(), Failure> {
    let cause = "This is already a sub-agent, and a sub-agent cannot delegate again (max_depth).";
    if may_delegate(config) { Ok(()) } else { Err(Failure::invalid(cause, "Do the task yourself.")) }
}

pub(super) fn check_root(workspace: &Path, config: &Config) -> Result<(), Failure> {
    let roots = &config.in_project(workspace).settings.allowed_roots;
    if roots.is_empty() || roots.iter().flat_map(dunce::canonicalize).any(|root| workspace.starts_with(root))
    {
        return Ok(());
    }
    Err(Failure::invalid(
        format!("{} is outside allowed_roots.", workspace.display()),
        format!("Work in an allowed folder, or have the user add this one in {}.", config.path.display()),
    ))
}

impl TaskRequest {
    /// Whether resolving it may take as long as git does.
    pub fn asks_git(&self, config: &Config) -> bool {
        config.settings.require_clean
            || self.files.iter().any(|reference| reference.trim().starts_with("git:"))
    }

    /// One for each of its `files` that is a session's answer or diff.
    pub fn sessions_referred_to(&self) -> Vec<SessionId> {
        let named = self.files.iter().filter_map(|reference| reference.trim().strip_prefix("session:"));
        named.filter_map(|rest| rest.split('/').next()?.parse().ok()).collect()
    }

    /// One that is set, and would do nothing in a call that only waits.
    pub fn field_that_needs_a_prompt(&self) -> Option<&'static str> {
        let fields = [
            ("check", self.check.is_some()),
            ("files", !self.files.is_empty()),
            ("output_schema", self.output_schema.is_some()),
            ("interrupt", self.interrupt),
            ("steer", self.steer),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    /// The id of the session that it will start or continue.
    pub(super) fn session_to_be(&self, circumstances: &Circumstances) -> SessionId {
        let Some(named) = &self.session_id else { return circumstances.new_id.clone() };
        self.session(circumstances, &mut Vec::new()).map_or_else(|_| named.clone(), |session| session.id)
    }

    pub(super) fn short_label(&self) -> Option<String> {
        self.label.as_ref().map(|label| one_line(label, MAX_LABEL_CHARS))
    }

    pub(super) fn resolve(&self, circumstances: &Circumstances) -> Result<Submission, Rejection> {
        let prompt = self.prompt.as_deref().filter(|prompt| !prompt.trim().is_empty());
        let prompt =
            prompt.ok_or_else(|| Failure::invalid("There is no prompt.", "Say what the agent should do."))?;
        references::check_size(prompt.len())?;
        let mut notes = Vec::new();
        let mut session = self.session(circumstances, &mut notes)?;
        let if_busy = self.if_busy(&session)?;
        let config = circumstances.config.in_project(&session.workspace);
        let circumstances = &Circumstances { config, ..circumstances.clone() };
        let config = &circumstances.config;
        check_may_delegate(config)?;
        let defaults = self.defaults(config, &session, &mut notes)?;
        let task = self.narrow(defaults.clone(), config, &session, &mut notes)?;
        let defaults = self.keep_level(defaults, &task, &session);
        if config.persistence == Persistence::Temporary
            && (task.detach || session.isolation == Isolation::Worktree)
        {
            let cause = "SESSION_ENABLED is false, so nothing outlives this server, and `detach` and worktrees would lose work.";
            return Err(Failure::invalid(cause, "Leave them out, or unset the variable.").into());
        }
        if session.turns == 0
            && task.permission != Permission::ReadOnly
            && config.settings.require_clean
            && !self.allow_dirty
        {
            require_clean(circumstances, &session.workspace)?;
        }
        session.visit = references::worktree_to_read(self, &task, &session, circumstances, &mut notes);
        let Material { text: attachments, images } = references::attachments(
            self,
            task.permission,
            circumstances,
            session.cwd(),
            prompt.len(),
            &mut notes,
        )?;
        Ok(Submission {
            env: config.env.clone(),
            session,
            task,
            defaults,
            prompt: Prompt { attachments, request: prompt.to_owned() },
            notes,
            images,
            if_busy,
            batch: None,
            shared_budgets: circumstances.shared_budgets.clone(),
            as_turn: None,
            dispatched: None,
        })
    }

    fn if_busy(&self, session: &SessionRecord) -> Result<IfBusy, Failure> {
        if !self.steer {
            return Ok(if self.interrupt { IfBusy::Interrupt } else { IfBusy::Queue });
        }
        if session.turns == 0 {
            return Err(Failure::invalid("There is no such session to steer.", "Name one in `session_id`."));
        }
        let settings = [
            ("interrupt", self.interrupt),
            ("backend", self.backend.is_some()),
            ("model", self.model.is_some()),
            ("effort", self.effort.is_some()),
            ("permission", self.permission.is_some()),
            ("timeout_ms", self.timeout_ms.is_some()),
            ("budget_usd", self.budget_usd.is_some()),
            ("budget_tokens", self.budget_tokens.is_some()),
            ("check", self.check.is_some()),
            ("check_retries", self.check_retries.is_some()),
            ("output_schema", self.output_schema.is_some()),
            ("fallback", self.fallback.is_some()),
        ];
        match settings.into_iter().find(|(_, is_set)| *is_set) {
            Some((name, _)) => Err(Failure::invalid(
                format!("`steer` adds words to a running turn, so it cannot go with `{name}`."),
                "Leave out one of the two.",
            )),
            None => Ok(IfBusy::Steer),
        }
    }

    /// The session that the request names, or the record of a new one.
    fn session(
        &self,
        circumstances: &Circumstances,
        notes: &mut Vec<String>,
    ) -> Result<SessionRecord, Rejection> {
        let Circumstances { config, project, new_id, .. } = circumstances;
        let store = Store::new(config);
        let new = |id, name, agent: Option<Agent>, workspace| {
            let isolation =
                self.isolation.or(agent.as_ref().and_then(|agent| agent.isolation)).unwrap_or_default();
            let mut record = SessionRecord::new(id, name, agent, workspace, isolation);
            record.step_of.clone_from(&circumstances.run);
            record
        };
        let found = self.session_id.as_ref().map(|id| store.folder(id).record()).transpose()?.flatten();
        let Some(found) = found else {
            let workspace = workspace_for(self.cwd.as_deref(), project, config)?;
            let id = self.session_id.clone().unwrap_or_else(|| new_id.clone());
            notes.extend(
                self.session_id.iter().map(|id| {
                    format!("There was no session '{id}', so this starts a new one under that name.")
                }),
            );
            return Ok(new(id.clone(), id, self.agent(circumstances, &workspace)?, workspace));
        };
        if self.agent.is_none() || self.agent.as_deref() == found.agent_name() {
            return Ok(self.continued(found, config, project)?);
        }

        // As in sub-agents-mcp, one name has a conversation for each agent.
        let workspace = workspace_for(self.cwd.as_deref().or(Some(&found.workspace)), project, config)?;
        let agent = self.agent(circumstances, &workspace)?;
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
        if record.is_run() {
            return Err(Failure::invalid(
                format!("Session '{id}' is the run of a workflow, and takes no prompt."),
                "Resume it as a workflow, or continue the session of one of its steps.",
            ));
        }
        if let Some(cwd) = self.cwd.as_deref().filter(|cwd| *cwd != record.cwd())
            && workspace_for(Some(cwd), project, config)? != *workspace
        {
            return Err(Failure::invalid(
                format!("Session '{id}' works in {}.", workspace.display()),
                "Leave out `cwd` to continue it, or use another session_id.",
            ));
        }
        if self.isolation.is_some_and(|isolation| isolation != record.isolation) {
            return Err(Failure::invalid(
                format!("Session '{id}' began with isolation '{}', which cannot change.", record.isolation),
                "Leave it out, or start a new session.",
            ));
        }
        Ok(record)
    }

    fn agent(&self, circumstances: &Circumstances, workspace: &Path) -> Result<Option<Agent>, Rejection> {
        let config = &circumstances.config;
        let lookup = if circumstances.run.is_some() { Catalog::lookup_for_workflow } else { Catalog::lookup };
        let found =
            self.agent.as_deref().map(|name| lookup(config, Some(workspace), name.trim())).transpose();
        found.map(|entry| entry.map(|entry| entry.agent)).map_err(|failure| Rejection {
            available_agents: Catalog::names(config, Some(workspace), 100),
            ..failure.into()
        })
    }

    /// The session's settings with this request's laid over them, before the ceiling.
    fn defaults(
        &self,
        config: &Config,
        session: &SessionRecord,
        notes: &mut Vec<String>,
    ) -> Result<Task, Failure> {
        let agent = session.agent.as_ref();
        let last = (session.turns > 0).then_some(&session.defaults);
        let permission =
            self.permission.or(last.map(|last| last.permission)).unwrap_or(config.ceiling_for(agent));
        let timeout_ms =
            self.timeout_ms.or(last.map(|last| last.timeout_ms)).or(agent.and_then(|agent| agent.timeout_ms));
        let timeout_ms = timeout_ms.unwrap_or(config.timeout_ms);
        if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
            return Err(Failure::invalid(
                format!("timeout_ms is {timeout_ms}."),
                format!("Use 1 to {MAX_TIMEOUT_MS}, which is seven days."),
            ));
        }
        if let Some(schema) = &self.output_schema {
            if schema.to_string().len() > MAX_SCHEMA_BYTES {
                return Err(Failure::invalid(
                    "output_schema is over the limit of 64 KB.",
                    "Use a smaller one.",
                ));
            }
            schema::compile(schema)?;
        }
        let check_retries = self
            .check_retries
            .or(last.map(|last| last.check_retries))
            .unwrap_or(config.settings.check_retries);
        if check_retries > MAX_CHECK_RETRIES {
            let source = if self.check_retries.is_some() {
                String::new()
            } else {
                format!(" in {}", config.path.display())
            };
            return Err(Failure::invalid(
                format!("check_retries{source} is {check_retries}."),
                Remedy::KeepWithin { least: 0, most: MAX_CHECK_RETRIES },
            ));
        }
        let (engine, fallback) = engine::choose(self, config, agent, last, notes)?;
        Ok(Task {
            engine,
            fallback,
            permission,
            timeout_ms,
            check: self.check.clone().or(last.and_then(|last| last.check.clone())),
            check_retries,
            label: self.short_label().or(last.and_then(|last| last.label.clone())),
            output_schema: self.output_schema.clone().or(last.and_then(|last| last.output_schema.clone())),
            detach: self.detach.or(last.map(|last| last.detach)).unwrap_or(false),
            budget: Budget::new(self.budget_usd, self.budget_tokens)?
                .or(last.map(|last| last.budget).unwrap_or_default()),
            recheck_of: None,
            run: None,
        })
    }

    /// The settings for this one turn: within the ceiling, and with no check if it only reads.
    fn narrow(
        &self,
        mut task: Task,
        config: &Config,
        session: &SessionRecord,
        notes: &mut Vec<String>,
    ) -> Result<Task, Failure> {
        let most = config.ceiling_for(session.agent.as_ref());
        if task.permission > most {
            let limit = match most == config.ceiling {
                true => format!("the user's {}", config.ceiling_source()),
                false => "the agent's file".to_owned(),
            };
            notes.push(format!("Permission is {most}, not {}: {limit} allows no more.", task.permission));
            task.permission = most;
        }
        if task.permission == Permission::ReadOnly {
            task.check.clone_from(&self.check);
        }
        if let Some(command) = &task.check {
            rules_for_check(command, config, task.permission, session)?;
        } else if self.check_retries.is_some_and(|retries| retries > 0) {
            return Err(Failure::invalid(
                "There is `check_retries`, and no check.",
                "Give the command as `check`.",
            ));
        }
        Ok(task)
    }

    /// A level that was refused is not kept for later. Nor is one that only this host's ceiling imposed.
    fn keep_level(&self, defaults: Task, task: &Task, session: &SessionRecord) -> Task {
        let is_chosen_now = self.permission.is_some() || session.turns == 0;
        Task { permission: if is_chosen_now { task.permission } else { defaults.permission }, ..defaults }
    }
}

fn id_for_agent(name: &SessionId, agent: &str) -> Result<SessionId, Failure> {
    let hashed = || {
        format!("{}--{}", head(name.as_str(), 70), files::name_for(format!("{name}/{agent}").as_ref()))
            .parse()
    };
    format!("{name}--{agent}").parse().or_else(|_| hashed())
}

fn require_clean(circumstances: &Circumstances, root: &Path) -> Result<(), Failure> {
    let files = circumstances.git.uncommitted(&circumstances.config, root);
    if files.is_empty() {
        return Ok(());
    }
    let files = one_line(&files[..files.len().min(20)].join(", "), 300);
    Err(Failure::invalid(
        format!("require_clean is set, and {} has uncommitted work ({files}).", root.display()),
        "Commit or stash it, or pass `allow_dirty`.",
    ))
}
