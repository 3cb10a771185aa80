//! What there is to work with: agents, backends and the state of the workspace.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::engine;
use super::listing::{SessionSummary, summary};
use super::project::workspace_for;
use super::recovery::recover_all_killed;
use super::sessions::Sessions;
use super::workers::stand_by;
use crate::backend::{Account, LoginStatus, registry};
use crate::blocking::blocking;
use crate::catalog::{Catalog, CatalogEntry, Problem};
use crate::config::Config;
use crate::domain::{Failure, Permission};
use crate::sandbox::Protection;
use crate::store::{SessionFolder, Store};
use crate::worker::protocol::Plan;
use crate::workspace;

const SHOWN_FILES: usize = 20;
const SHOWN_SESSIONS: usize = 10;

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct Overview {
    pub agents: Vec<AgentRow>,
    /// The front end fills these in.
    pub workflows: Vec<WorkflowRow>,
    pub backends: Vec<BackendRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    pub workspace: Option<WorkspaceRow>,
    /// The ceiling.
    pub permission: Permission,
    pub sandbox: Protection,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct AgentRow {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The most that it gets here.
    pub permission: Permission,
}

#[derive(Debug, Clone, Serialize)]
pub struct WorkflowRow {
    pub name: String,
    pub description: String,
    /// A few words on each, by its name.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub args: serde_json::Map<String, serde_json::Value>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct BackendRow {
    pub name: String,
    pub ready: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub default: bool,
    pub model: Option<String>,
    pub why_not: Option<String>,
    /// Absent for a backend that is not set up.
    pub login: Option<LoginStatus>,
    /// What is left of a subscription, as the backend last said.
    pub quota: Option<String>,
    /// `false` for a ready backend whose commands cannot use this machine's sandbox.
    pub sandboxed: Option<bool>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize)]
pub struct WorkspaceRow {
    pub path: PathBuf,
    pub branch: Option<String>,
    /// Absent outside a repository.
    pub uncommitted: Option<Vec<String>>,
    pub uncommitted_total: Option<usize>,
    pub sessions: Vec<SessionSummary>,
}

pub async fn overview(
    sessions: &Sessions,
    cwd: Option<&Path>,
    project: &Path,
    query: Option<String>,
) -> Result<Overview, Failure> {
    let config = sessions.config()?;
    let root = match workspace_for(cwd, project, &config) {
        Err(failure) if cwd.is_some() => return Err(failure),
        found => found.ok(),
    };
    let config = root.as_ref().map_or(config.clone(), |root| config.in_project(root));
    recover_all_killed(&config).await;
    let reading_workspace = {
        let (sessions, config, root) = (sessions.clone(), config.clone(), root.clone());
        blocking(move || root.map(|root| workspace_row(&sessions, root, &config)))
    };
    let reading_the_rest = {
        let (config, root) = (config.clone(), root.clone());
        blocking(move || agents_and_backends(&config, root.as_deref(), query.as_deref()))
    };
    let (workspace, overview) = tokio::join!(reading_workspace, reading_the_rest);

    // Whoever looks at the agents is about to use one.
    if let Some(root) = root
        && let Ok(engine) = engine::default(&config)
    {
        let plan = Plan {
            env: config.env.clone(),
            engine,
            level: config.ceiling,
            cwd: root.clone(),
            origin: root,
            tools: Default::default(),
            mcp_servers: Vec::new(),
        };
        let sessions = sessions.clone();
        tokio::spawn(async move { stand_by(&sessions, plan, config).await });
    }
    Ok(Overview { workspace, ..overview })
}

fn workspace_row(sessions: &Sessions, path: PathBuf, config: &Config) -> WorkspaceRow {
    let is_step = |folder: &SessionFolder| {
        folder.record().is_ok_and(|record| record.is_some_and(|it| it.step_of.is_some()))
    };
    let live = Store::new(config)
        .live()
        .into_iter()
        .filter(|folder| !is_step(folder))
        .filter_map(|folder| summary(sessions, folder, config));
    let is_here = |summary: &SessionSummary| summary.cwd.as_ref().is_some_and(|cwd| cwd.starts_with(&path));
    let sessions =
        live.filter(|summary| summary.status.is_pending() && is_here(summary)).take(SHOWN_SESSIONS).collect();
    let (branch, mut uncommitted) =
        workspace::status(&config.env, &path).map(|status| (status.branch, status.uncommitted)).unzip();
    let uncommitted_total = uncommitted.as_ref().map(Vec::len).filter(|total| *total > SHOWN_FILES);
    uncommitted.iter_mut().for_each(|files| files.truncate(SHOWN_FILES));
    WorkspaceRow { path, branch: branch.flatten(), uncommitted, uncommitted_total, sessions }
}

fn agents_and_backends(config: &Config, root: Option<&Path>, query: Option<&str>) -> Overview {
    let catalog = Catalog::load(config, root);
    let row = |entry: &CatalogEntry| AgentRow {
        name: entry.agent.name.clone(),
        description: entry.summary(),
        permission: config.ceiling_for(Some(&entry.agent)),
    };
    let agents = match query {
        Some(query) => catalog.search(query).into_iter().map(row).collect(),
        None => catalog.entries().iter().map(row).collect(),
    };
    let default = registry::default_for(config);
    let default_name = default.as_ref().ok().map(|backend| backend.name.as_str());
    let sandbox = Protection::of(config);
    let backends = registry::names(config)
        .into_iter()
        .map(|name| backend_row(name, default_name, &sandbox, config))
        .collect();
    Overview {
        agents,
        workflows: Vec::new(),
        backends,
        problems: catalog.problems().to_vec(),
        workspace: None,
        permission: config.ceiling,
        sandbox,
        notes: default.err().map(|failure| failure.to_string()).into_iter().collect(),
    }
}

fn backend_row(
    name: String,
    default_name: Option<&str>,
    sandbox: &Protection,
    config: &Config,
) -> BackendRow {
    let backend = registry::named(&name, config);
    let model = backend.as_ref().ok().and_then(|backend| engine::default_of(backend, config).model);
    let cannot_use_sandbox =
        !sandbox.is_none() && backend.as_ref().is_ok_and(|backend| backend.shell_hook(sandbox).is_none());
    let account =
        backend.and_then(|backend| backend.ready(config).map(|_| Account::of(&backend, config, None)));
    let login = account.as_ref().map(Account::login_status);
    let why_not = match &login {
        // The remedy is left out here. It comes with the error, should anyone pick this backend.
        Err(failure) => Some(failure.clause().to_owned()),
        Ok(LoginStatus::Refused) => {
            Some("its login was just refused. It can be tried again once the user has signed in".to_owned())
        }
        Ok(LoginStatus::Worked | LoginStatus::Unchecked) => None,
    };
    let ready = why_not.is_none();
    BackendRow {
        default: default_name == Some(name.as_str()),
        name,
        ready,
        model,
        why_not,
        login: login.ok(),
        quota: account.as_ref().ok().and_then(Account::describe_quota),
        sandboxed: if ready && cannot_use_sandbox { Some(false) } else { None },
    }
}
