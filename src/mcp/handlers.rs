//! What each tool does with its arguments.

use std::path::PathBuf;

use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResponse};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::arguments::{Arguments, check_count};
use super::call::ToolCall;
use super::host::HostContext;
use super::reply::{reply, with_note};
use super::state::ServerState;
use super::tools::Tool;
use super::waiting::{ReplyShape, Waiting, resume, wait, wait_for_one};
use super::{fit, misnamed, starting};
use crate::domain::text::one_line;
use crate::domain::{Failure, SessionId};
use crate::session::{self, AfterStop, Answering, CallersAnswer, Sessions, Subject, workspace_for};
use crate::workflow;
use crate::workspace::UndoRequest;

const LISTED_SESSIONS: usize = 40;
const NOT_ANSWERED: &str = "Nothing was answered, because the question that is open now may not be the one that you \
    saw. Read `question`, and answer again.";
const MESSAGE_NOT_SENT: &str = "An approval carries no `message`, so the agent did not get yours. Send it with run_agent, as a follow-up.";

/// Only an unknown tool is an error of the protocol. Any other failure is a reply, which the model can read.
pub async fn call_tool(
    server: &ServerState,
    request: CallToolRequestParams,
    context: HostContext,
) -> Result<CallToolResponse, ErrorData> {
    let Ok(tool) = request.name.parse::<Tool>() else {
        let message = format!("There is no tool called '{}'.", one_line(&request.name, 80));
        return Err(ErrorData::invalid_params(message, None));
    };
    tracing::debug!(%tool, "call");
    let response = respond(server, tool, request, context).await;
    Ok(response.unwrap_or_else(|failure| reply(fit::report(&failure.into()))))
}

async fn respond(
    server: &ServerState,
    tool: Tool,
    request: CallToolRequestParams,
    context: HostContext,
) -> Result<CallToolResponse, Failure> {
    let began = Instant::now();
    let mut arguments = Arguments::of(tool, request.arguments.unwrap_or_default())?;
    let call = ToolCall { server, context, began, wait_ms: arguments.take("wait_ms")? };
    let note = misnamed::note(tool, &unknown_names(&arguments));
    let response = match request.request_state {
        Some(state) => resume(&call, &state, request.input_responses.unwrap_or_default()).await?,
        None => run_tool(&call, tool, arguments).await?,
    };
    Ok(match note {
        Some(note) => with_note(response, &note),
        None => response,
    })
}

async fn run_tool(
    call: &ToolCall<'_>,
    tool: Tool,
    arguments: Arguments,
) -> Result<CallToolResponse, Failure> {
    let sessions = &call.server.sessions;
    match tool {
        Tool::RunAgent => starting::run_agent(call, arguments).await,
        Tool::RunAgents => starting::run_agents(call, arguments).await,
        Tool::RunWorkflow => starting::run_workflow(call, arguments).await,
        Tool::WaitSessions => wait_sessions(call, arguments).await,
        Tool::AnswerSession => answer_session(call, arguments).await,
        Tool::ListAgents => list_agents(call, arguments).await.map(reply),
        Tool::InspectSession => inspect_session(call, arguments).await.map(reply),
        Tool::StopSessions => stop_sessions(sessions, arguments).await.map(reply),
        Tool::UndoChanges => undo_changes(sessions, arguments).await.map(reply),
        Tool::ApplyChanges => apply_changes(sessions, arguments).await.map(reply),
    }
}

async fn wait_sessions(call: &ToolCall<'_>, mut arguments: Arguments) -> Result<CallToolResponse, Failure> {
    let mut subjects = Vec::new();
    for id in take_ids(&mut arguments)? {
        subjects.push(session::subject_of(&call.server.sessions, &id).await?);
    }
    let until = arguments.take("until")?;
    let stop_rest = arguments.take("stop_rest")?;
    Ok(wait(call, Waiting { until, stop_rest, ..Waiting::on(subjects, ReplyShape::Several) }).await)
}

async fn answer_session(call: &ToolCall<'_>, mut arguments: Arguments) -> Result<CallToolResponse, Failure> {
    let id = take_id(&mut arguments)?;
    let answer = CallersAnswer {
        allow: arguments.take("allow")?,
        for_session: arguments.take("for_session")?,
        message: arguments.take("message")?,
        question_id: arguments.take("question_id")?,
    };
    let wait_for = async |turn| wait_for_one(call, Subject::Turn(turn)).await;
    Ok(match session::answer_for_caller(&call.server.sessions, &id, answer).await? {
        Answering::Delivered(turn) => wait_for(turn).await,
        Answering::WithoutMessage(turn) => with_note(wait_for(turn).await, MESSAGE_NOT_SENT),
        Answering::Withheld(turn) => with_note(wait_for(turn).await, NOT_ANSWERED),
    })
}

async fn list_agents(call: &ToolCall<'_>, mut arguments: Arguments) -> Result<Value, Failure> {
    let cwd: Option<PathBuf> = arguments.take("cwd")?;
    let project = call.project(cwd.as_ref()).await;
    let query = arguments.take("query")?;
    let overview = workflow::overview(&call.server.sessions, cwd.as_deref(), &project, query).await?;
    Ok(fit::overview(overview))
}

async fn inspect_session(call: &ToolCall<'_>, mut arguments: Arguments) -> Result<Value, Failure> {
    let sessions = &call.server.sessions;
    let offset = arguments.take("offset")?;
    if let Some(id) = arguments.take::<Option<SessionId>>("session_id")? {
        return fit::page(
            session::inspect(sessions, &id, arguments.take("view")?, arguments.take("turn")?).await?,
            offset,
        );
    }
    let cwd: Option<PathBuf> = arguments.take("cwd")?;
    let workspace = workspace_for(cwd.as_deref(), &call.project(cwd.as_ref()).await, &sessions.config()?)?;
    let listing = session::list(sessions, Some(&workspace), offset, LISTED_SESSIONS).await?;
    Ok(fit::listing(session::with_unapplied_work(sessions, listing).await, &workspace, offset))
}

async fn stop_sessions(sessions: &Sessions, mut arguments: Arguments) -> Result<Value, Failure> {
    let ids = take_ids(&mut arguments)?;
    let after = AfterStop::from_discard_flag(arguments.take("discard")?);
    for id in &ids {
        sessions.check_exists(id)?;
    }
    let results = session::stop_all(sessions, &ids, after).await;
    let has_failure = results.iter().any(Result::is_err);
    let mut rows = Vec::new();
    for (id, stopped) in ids.iter().zip(results) {
        rows.push(match stopped {
            Ok(stopped) => json!(stopped),
            Err(failure) => json!({"session_id": id, "error": failure.to_string()}),
        });
    }
    let mut result = json!({"sessions": rows});
    if has_failure {
        result["status"] = "error".into();
        result["error"] = "Not every session was stopped. Its row says why.".into();
    }
    Ok(fit::lists(result))
}

async fn undo_changes(sessions: &Sessions, mut arguments: Arguments) -> Result<Value, Failure> {
    let request = UndoRequest {
        turn: arguments.take("turn")?,
        paths: arguments.take("paths")?,
        force: arguments.take("force")?,
        dry_run: arguments.take("dry_run")?,
    };
    let report = session::undo(sessions, &take_id(&mut arguments)?, request).await?;
    Ok(fit::lists(json!(report)))
}

async fn apply_changes(sessions: &Sessions, mut arguments: Arguments) -> Result<Value, Failure> {
    let id = take_id(&mut arguments)?;
    let report = session::apply(sessions, &id, arguments.take("paths")?).await?;
    Ok(fit::lists(json!(report)))
}

/// The unknown arguments of the call itself, and of each of its tasks. A task with a misnamed one is refused in its own row.
fn unknown_names(arguments: &Arguments) -> Vec<String> {
    let tasks = arguments.tasks().filter_map(|task| misnamed::unknown(Tool::RunAgent, task).ok());
    let mut names: Vec<_> = arguments.unknown.iter().cloned().chain(tasks.flatten()).collect();
    // Only the batch as a whole is waited for.
    if arguments.tasks().any(|task| task.get("wait_ms").is_some_and(|wait| !wait.is_null())) {
        names.push("tasks[].wait_ms".to_owned());
    }
    names
}

fn take_id(arguments: &mut Arguments) -> Result<SessionId, Failure> {
    arguments.take::<String>("session_id")?.parse()
}

/// Each id once, in the order given.
fn take_ids(arguments: &mut Arguments) -> Result<Vec<SessionId>, Failure> {
    let mut ids: Vec<SessionId> = arguments.take("session_ids")?;
    check_count("session_ids", ids.len())?;
    let mut seen = std::collections::HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    Ok(ids)
}
