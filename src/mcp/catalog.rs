//! The agents and the workflows as MCP resources and prompts. The resources read as sub-agents-mcp's did.

use std::path::PathBuf;

use rmcp::ErrorData;
use rmcp::model::{GetPromptRequestParams, PaginatedRequestParams};
use serde_json::{Value, json};

use super::host;
use crate::blocking::blocking;
use crate::catalog::{Catalog, CatalogEntry};
use crate::config::{Config, Env};
use crate::domain::Timestamp;
use crate::session::workspace_for;
use crate::workflow::{self, Workflow};

const LIST: &str = "agents://list";
const GUIDE: &str = "workflows://guide";
const PAGE_ENTRIES: usize = 1000;
const NAMED_IN_TOOLS: usize = 40;

pub type PageRequest = Option<PaginatedRequestParams>;

/// Hosts list tools as they start, so this reads few files and asks the host nothing.
pub fn agent_names(env: &Env) -> Vec<String> {
    config_and_workspace(env)
        .map(|(config, root)| Catalog::names(&config, root.as_deref(), NAMED_IN_TOOLS))
        .unwrap_or_default()
}

pub async fn resources(env: &Env, page: PageRequest) -> Result<Value, ErrorData> {
    let list =
        json!({"uri": LIST, "name": "Agent List", "description": "Every agent", "mimeType": "text/plain"});
    let guide = json!({"uri": GUIDE, "name": "Workflow Guide", "description": "How to write a script for run_workflow", "mimeType": "text/markdown"});
    paged(env, "resources", page, Some(list), |_| vec![guide], |entry| {
        let name = format!("Agent: {}", entry.agent.name);
        json!({"uri": uri(entry), "name": name, "description": entry.summary(), "mimeType": "text/markdown"})
    })
    .await
}

pub async fn resource(env: &Env, asked: &str) -> Result<Value, ErrorData> {
    if asked == GUIDE {
        return Ok(
            json!({"contents": [{"uri": asked, "mimeType": "text/markdown", "text": workflow::GUIDE}]}),
        );
    }
    let name = asked
        .strip_prefix("agents://")
        .ok_or_else(|| ErrorData::resource_not_found(format!("Read {LIST} for the resources."), None))?;
    let (kind, text) = if asked == LIST {
        (
            "text/plain",
            catalog(env).await.map_or_else(|error| error.message.into_owned(), |catalog| listing(&catalog)),
        )
    } else {
        let entry = entry(env, name.trim_end_matches('/'))
            .await
            .map_err(|error| ErrorData::resource_not_found(error.message, None))?;
        ("text/markdown", definition(&entry))
    };
    Ok(json!({"contents": [{"uri": asked, "mimeType": kind, "text": text}]}))
}

pub async fn prompts(env: &Env, page: PageRequest) -> Result<Value, ErrorData> {
    let workflows = workflows(env).await;
    let of_workflows =
        |agents: &[CatalogEntry]| workflows.iter().map(|workflow| prompt_for(workflow, agents)).collect();
    paged(env, "prompts", page, None, of_workflows, |entry| {
        let task = json!({"name": "task", "description": "What the agent should do", "required": false});
        json!({"name": entry.agent.name, "description": entry.summary(), "arguments": [task]})
    })
    .await
}

pub async fn prompt(env: &Env, request: GetPromptRequestParams) -> Result<Value, ErrorData> {
    let entry = match entry(env, &request.name).await {
        Ok(entry) => entry,
        Err(no_agent) => {
            let name = request.name.strip_prefix("workflow:").unwrap_or(&request.name);
            let workflow =
                workflows(env).await.into_iter().find(|workflow| workflow.name == name).ok_or(no_agent)?;
            return Ok(request_to_run(&workflow, request.arguments.unwrap_or_default()));
        }
    };
    let task = request
        .arguments
        .as_ref()
        .and_then(|arguments| arguments.get("task")?.as_str())
        .filter(|task| !task.trim().is_empty());
    let text = format!(
        "Delegate to the agent \"{}\" with understudy's run_agent tool. It sees none of this conversation, so put all \
         that it needs in the prompt. Then tell me its answer, its status and what it changed.\n\nThe task: {}",
        entry.agent.name,
        task.unwrap_or("what we are working on now.")
    );
    Ok(
        json!({"description": entry.summary(), "messages": [{"role": "user", "content": {"type": "text", "text": text}}]}),
    )
}

/// One page of a list that has an `item` for each agent. `first` opens the first page, and `last` closes the last. With a bad
/// configuration there are no agents, and the tools say why.
async fn paged(
    env: &Env,
    key: &str,
    page: PageRequest,
    first: Option<Value>,
    last: impl FnOnce(&[CatalogEntry]) -> Vec<Value>,
    item: impl Fn(&CatalogEntry) -> Value,
) -> Result<Value, ErrorData> {
    let cursor = page.and_then(|page| page.cursor).map(|cursor| cursor.parse::<usize>()).transpose();
    let start =
        cursor.map_err(|_| ErrorData::invalid_params("That cursor is not one of ours.", None))?.unwrap_or(0);
    let catalog = catalog(env).await.ok();
    let all_entries = catalog.as_ref().map_or(&[][..], Catalog::entries);
    let remaining = all_entries.get(start..).unwrap_or_default();
    let mut items = Vec::new();
    if start == 0 {
        items.extend(first);
    }
    items.extend(remaining.iter().take(PAGE_ENTRIES).map(item));
    let next_cursor = if remaining.len() > PAGE_ENTRIES {
        Some((start + PAGE_ENTRIES).to_string())
    } else {
        items.extend(last(all_entries));
        None
    };
    Ok(json!({key: items, "nextCursor": next_cursor}))
}

async fn catalog(env: &Env) -> Result<Catalog, ErrorData> {
    let (config, root) = config_and_workspace(env)?;
    Ok(blocking(move || Catalog::load(&config, root.as_deref())).await)
}

async fn workflows(env: &Env) -> Vec<Workflow> {
    let Ok((config, root)) = config_and_workspace(env) else { return Vec::new() };
    blocking(move || workflow::list(&config, root.as_deref()).0).await
}

async fn entry(env: &Env, name: &str) -> Result<CatalogEntry, ErrorData> {
    let (config, root) = config_and_workspace(env)?;
    let name = name.to_owned();
    let found = blocking(move || Catalog::lookup(&config, root.as_deref(), &name)).await;
    found.map_err(|failure| ErrorData::invalid_params(failure.to_string(), None))
}

fn config_and_workspace(env: &Env) -> Result<(Config, Option<PathBuf>), ErrorData> {
    let config = Config::load(env).map_err(|failure| ErrorData::internal_error(failure.to_string(), None))?;
    let project = host::declared_project(env).unwrap_or_else(|| env.cwd().to_owned());
    let workspace = workspace_for(None, &project, &config).ok();
    Ok((config, workspace))
}

/// Where an agent and a workflow have the same name, the agent keeps it, and the workflow gets a prefix.
fn prompt_for(workflow: &Workflow, agents: &[CatalogEntry]) -> Value {
    let prefix = if agents.iter().any(|entry| entry.agent.name == workflow.name) { "workflow:" } else { "" };
    let arguments: Vec<_> = match &workflow.parameters {
        Some(declared) => declared
            .all()
            .iter()
            .map(|it| json!({"name": it.name, "description": it.summary(), "required": it.is_required()}))
            .collect(),
        None => vec![json!({"name": "args", "description": "What its script is given", "required": false})],
    };
    json!({"name": format!("{prefix}{}", workflow.name), "description": workflow.description, "arguments": arguments})
}

fn request_to_run(workflow: &Workflow, mut given: serde_json::Map<String, Value>) -> Value {
    given.retain(|_, value| value != "");
    let args = if workflow.parameters.is_some() { Some(given.into()) } else { given.remove("args") };
    let text = format!(
        "Call understudy's run_workflow tool with the arguments below. Its agents see none of this conversation, so add to a task \
         what they need of it. Then tell me its status, its output and what it changed.\n\n{}",
        json!({"name": workflow.name, "args": args})
    );
    json!({"description": workflow.description, "messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
}

/// The slash keeps an agent called `list` apart from the list.
fn uri(entry: &CatalogEntry) -> String {
    let uri = format!("agents://{}", entry.agent.name);
    if uri == LIST { format!("{LIST}/") } else { uri }
}

fn listing(catalog: &Catalog) -> String {
    let mut text = format!("Available Claude Code Sub-Agents ({} total):\n\n", catalog.entries().len());
    for entry in catalog.entries() {
        let (file, modified) = origin(entry);
        let name = &entry.agent.name;
        let summary = entry.summary();
        let uri = uri(entry);
        text += &format!(
            "## {name}\n**Description:** {summary}\n**File:** {file}\n**Last Modified:** {modified}\n**Resource URI:** {uri}\n\n"
        );
    }
    text
}

fn definition(entry: &CatalogEntry) -> String {
    let (file, modified) = origin(entry);
    let source = &entry.source;
    format!(
        "# Agent: {}\n\n**Description:** {}\n**File Path:** {file}\n**Last Modified:** {modified}\n\
         **Content Length:** {} characters\n\n## Agent Definition\n\n{source}",
        entry.agent.name,
        entry.summary(),
        source.chars().count()
    )
}

fn origin(entry: &CatalogEntry) -> (String, String) {
    let file = entry.path.as_ref().map_or("built in".to_owned(), |path| path.display().to_string());
    (file, entry.modified.map_or("unknown".to_owned(), |time| Timestamp::from(time).to_string()))
}
