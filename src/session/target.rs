//! Finding the session that a request continues, or making the record of the one that it starts.

use std::path::{Path, PathBuf};

use super::context::TaskContext;
use super::fields::TaskRequest;
use super::guards::check_root;
use super::project::workspace_for;
use super::report::Rejection;
use crate::catalog::Catalog;
use crate::domain::text::head;
use crate::domain::{Agent, Failure, SessionId};
use crate::files;
use crate::store::{SessionRecord, Store};

/// The id of the session that the request will start or continue.
pub fn session_id_for(request: &TaskRequest, context: &TaskContext) -> SessionId {
    let Some(named) = &request.session_id else { return context.new_id.clone() };
    match session_for(request, context, &mut Vec::new()) {
        Ok(session) => session.id,
        Err(_) => named.clone(),
    }
}

/// The session that the request names, or the record of a new one.
pub fn session_for(
    request: &TaskRequest,
    context: &TaskContext,
    notes: &mut Vec<String>,
) -> Result<SessionRecord, Rejection> {
    let stored = match &request.session_id {
        Some(id) => Store::new(&context.config).folder(id).record()?,
        None => None,
    };
    match stored {
        None => new_session(request, context, notes),
        Some(stored) if request.agent.is_none() || request.agent.as_deref() == stored.agent_name() => {
            check_can_continue(request, &stored, context)?;
            Ok(stored)
        }
        Some(stored) => session_of_other_agent(request, stored, context, notes),
    }
}

fn new_session(
    request: &TaskRequest,
    context: &TaskContext,
    notes: &mut Vec<String>,
) -> Result<SessionRecord, Rejection> {
    let workspace = workspace_for(request.cwd.as_deref(), &context.project, &context.config)?;
    if let Some(id) = &request.session_id
        && !request.was_announced_as_new
    {
        notes.push(format!("There was no session '{id}', so this starts a new one under that name."));
    }
    let id = request.session_id.as_ref().unwrap_or(&context.new_id);
    let agent = find_agent(request, context, &workspace)?;
    Ok(new_record(request, context, id.clone(), id.clone(), agent, workspace))
}

/// The request names the session `named`, but an agent that is not that session's. As in sub-agents-mcp, one name then has
/// a conversation for each agent.
fn session_of_other_agent(
    request: &TaskRequest,
    named: SessionRecord,
    context: &TaskContext,
    notes: &mut Vec<String>,
) -> Result<SessionRecord, Rejection> {
    let cwd = request.cwd.as_deref().unwrap_or(&named.workspace);
    let workspace = workspace_for(Some(cwd), &context.project, &context.config)?;
    let agent = find_agent(request, context, &workspace)?;
    let agent_name = agent.as_ref().map(|agent| agent.name.as_str());
    let id = id_for_agent(&named.name, agent_name.unwrap_or_default())?;
    let store = Store::new(&context.config);
    for candidate in [&named.name, &id] {
        if let Some(record) = store.folder(candidate).record()?
            && record.agent_name() == agent_name
        {
            check_can_continue(request, &record, context)?;
            return Ok(record);
        }
    }
    notes.push(format!(
        "Session '{}' is another agent's, so this is a separate conversation, with the id '{id}'.",
        named.id
    ));
    Ok(new_record(request, context, id, named.name, agent, workspace))
}

fn new_record(
    request: &TaskRequest,
    context: &TaskContext,
    id: SessionId,
    name: SessionId,
    agent: Option<Agent>,
    workspace: PathBuf,
) -> SessionRecord {
    let agents_isolation = agent.as_ref().and_then(|agent| agent.isolation);
    let isolation = request.isolation.or(agents_isolation).unwrap_or_default();
    let mut record = SessionRecord::new(id, name, agent, workspace, isolation);
    record.step_of.clone_from(&context.run);
    record
}

fn check_can_continue(
    request: &TaskRequest,
    record: &SessionRecord,
    context: &TaskContext,
) -> Result<(), Failure> {
    let TaskContext { config, project, .. } = context;
    let SessionRecord { id, workspace, .. } = record;
    check_root(workspace, config)?;
    if record.is_run() {
        return Err(Failure::invalid(
            format!("Session '{id}' is the run of a workflow, and takes no prompt."),
            "Resume it as a workflow, or continue the session of one of its steps.",
        ));
    }
    if let Some(cwd) = request.cwd.as_deref().filter(|cwd| *cwd != record.cwd())
        && workspace_for(Some(cwd), project, config)? != *workspace
    {
        return Err(Failure::invalid(
            format!("Session '{id}' works in {}.", workspace.display()),
            "Leave out `cwd` to continue it, or use another session_id.",
        ));
    }
    if request.isolation.is_some_and(|isolation| isolation != record.isolation) {
        return Err(Failure::invalid(
            format!("Session '{id}' began with isolation '{}', which cannot change.", record.isolation),
            "Leave it out, or start a new session.",
        ));
    }
    Ok(())
}

fn find_agent(
    request: &TaskRequest,
    context: &TaskContext,
    workspace: &Path,
) -> Result<Option<Agent>, Rejection> {
    let Some(name) = &request.agent else { return Ok(None) };
    let config = &context.config;
    let lookup = if context.run.is_some() { Catalog::lookup_for_workflow } else { Catalog::lookup };
    match lookup(config, Some(workspace), name.trim()) {
        Ok(entry) => Ok(Some(entry.agent)),
        Err(failure) => {
            let available_agents = Catalog::names(config, Some(workspace), 100);
            Err(Rejection { available_agents, ..failure.into() })
        }
    }
}

/// `NAME--AGENT`. Where that is no valid id, a hash stands for the agent.
fn id_for_agent(name: &SessionId, agent: &str) -> Result<SessionId, Failure> {
    let hashed = || {
        format!("{}--{}", head(name.as_str(), 70), files::name_for(format!("{name}/{agent}").as_ref()))
            .parse()
    };
    format!("{name}--{agent}").parse().or_else(|_| hashed())
}
