//! What each tool does with its arguments.

use std::path::PathBuf;

use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::arguments::Arguments;
use super::tools::Tool;
use super::waiting::{Row, Shape, Waiting};
use super::{Context, Server, fit, host, misnamed, wire};
use crate::domain::text::one_line;
use crate::domain::{Failure, SessionId, random_name};
use crate::process;
use crate::session::{Report, TaskRequest, workspace_for};
use crate::worker::protocol::Batch;
use crate::workspace::UndoRequest;

const MAX_BATCH: usize = 256;
const LISTED_SESSIONS: usize = 40;

/// One call of a tool.
pub struct Call<'a> {
    pub server: &'a Server,
    pub context: Context,
    pub began: Instant,
    pub wait_ms: Option<u64>,
}

impl Server {
    pub(super) async fn call(
        &self,
        mut request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = |_| {
            ErrorData::invalid_params(
                format!("There is no tool called '{}'.", one_line(&request.name, 80)),
                None,
            )
        };
        let tool: Tool = request.name.parse().map_err(unknown)?;
        tracing::debug!(%tool, "call");
        let began = Instant::now();
        let response = async {
            let mut arguments = Arguments::of(tool, request.arguments.take().unwrap_or_default())?;
            let call = Call { server: self, context, began, wait_ms: arguments.take("wait_ms")? };
            let note = misnamed::note(tool, &unknown_names(&arguments));
            let response = match request.request_state {
                Some(state) => call.resume(&state, request.input_responses.unwrap_or_default()).await?,
                None => call.run(tool, arguments).await?,
            };
            Ok::<_, Failure>(with_note(response, note))
        };
        Ok(response.await.unwrap_or_else(|failure| reply(fit::report(failure.into()))))
    }
}

impl Call<'_> {
    async fn run(&self, tool: Tool, mut arguments: Arguments) -> Result<CallToolResponse, Failure> {
        let sessions = &self.server.sessions;
        let result = match tool {
            Tool::RunAgent => return self.run_agent(arguments).await,
            Tool::RunAgents => return self.run_agents(arguments).await,
            Tool::WaitSessions => {
                let mut rows = Vec::new();
                for id in ids(&mut arguments)? {
                    rows.push(Row::Turn(sessions.latest(&id).await?));
                }
                let (until, stop_rest) = (arguments.take("until")?, arguments.take("stop_rest")?);
                return Ok(self
                    .wait(Waiting { until, stop_rest, ..Waiting::on(rows, Shape::Several) })
                    .await);
            }
            Tool::AnswerSession => {
                let id = id(&mut arguments)?;
                let turn = sessions
                    .answer_for_caller(&id, arguments.take("allow")?, arguments.take("message")?)
                    .await?;
                return Ok(self.wait(Waiting::on(vec![Row::Turn(turn)], Shape::One)).await);
            }
            Tool::ListAgents => {
                let cwd: Option<PathBuf> = arguments.take("cwd")?;
                let project = self.project(cwd.as_ref()).await;
                fit::overview(sessions.overview(cwd.as_deref(), &project, arguments.take("query")?).await?)
            }
            Tool::InspectSession => self.inspect(arguments).await?,
            Tool::StopSessions => {
                let (ids, discard) = (ids(&mut arguments)?, arguments.take("discard")?);
                for id in &ids {
                    sessions.exists(id)?;
                }
                let stop = async |id| match sessions.stop(id, discard).await {
                    Ok(stopped) => json!(stopped),
                    Err(failure) => json!({"session_id": id, "error": failure.message}),
                };
                let rows = futures::future::join_all(ids.iter().rev().map(stop)).await;
                let mut result = json!({"sessions": rows.iter().rev().collect::<Vec<_>>()});
                if let Some(failed) = rows.iter().find(|row| row.get("error").is_some()) {
                    (result["status"], result["error"]) = ("error".into(), failed["error"].clone());
                }
                fit::lists(result)
            }
            Tool::UndoChanges => {
                let (turn, paths) = (arguments.take("turn")?, arguments.take("paths")?);
                let request = UndoRequest {
                    turn,
                    paths,
                    force: arguments.take("force")?,
                    dry_run: arguments.take("dry_run")?,
                };
                fit::lists(json!(sessions.undo(&id(&mut arguments)?, request).await?))
            }
            Tool::ApplyChanges => {
                fit::lists(json!(sessions.apply(&id(&mut arguments)?, arguments.take("paths")?).await?))
            }
        };
        Ok(reply(result))
    }

    async fn run_agent(&self, arguments: Arguments) -> Result<CallToolResponse, Failure> {
        let (sessions, unknown) = (&self.server.sessions, arguments.unknown.first().cloned());
        let request: TaskRequest = arguments.into()?;
        if let (None, Some(id)) = (&request.prompt, &request.session_id) {
            // The session's last result would pass for the answer to what this argument says.
            if let Some(name) = unknown {
                return Err(Failure::invalid(format!(
                    "run_agent has no `{name}`, and there is no `prompt`. Put the task in `prompt`, or leave both out to wait."
                )));
            }
            return Ok(self.wait(Waiting::on(vec![Row::Turn(sessions.latest(id).await?)], Shape::One)).await);
        }
        let project = self.project(request.cwd.as_ref()).await;
        Ok(match sessions.start(request, &project, None).await {
            Ok(turn) => {
                self.wait(Waiting { is_starter: true, ..Waiting::on(vec![Row::Turn(turn)], Shape::One) })
                    .await
            }
            Err(rejection) => reply(fit::report(rejection.into())),
        })
    }

    async fn run_agents(&self, mut shared: Arguments) -> Result<CallToolResponse, Failure> {
        let tasks: Vec<Value> = shared.take("tasks")?;
        check_count("tasks", tasks.len())?;
        self.server.sessions.config()?;
        let limit: Option<usize> = shared.take("max_parallel")?;
        let batch = limit
            .filter(|limit| *limit > 0)
            .map(|max_parallel| Batch { name: random_name(10), max_parallel });
        let project = self.project(None).await;
        process::allow_many_files();

        let mut rows = Vec::new();
        // One at a time, so that they take their places in the queue in order.
        for task in tasks.into_iter().take_while(|_| !self.context.ct.is_cancelled()) {
            let label = task["label"].as_str().map(|label| one_line(label, 80));
            let started = async {
                let Value::Object(own) = task else {
                    return Err(Failure::invalid("A task must be an object with a `prompt`.").into());
                };
                let request = Arguments::of(Tool::RunAgent, own)?.over(&shared).into()?;
                self.server.sessions.start(request, &project, batch.clone()).await
            };
            rows.push(started.await.map_or_else(|rejection| Row::Rejected { label, rejection }, Row::Turn));
        }
        Ok(self.wait(Waiting { is_starter: true, ..Waiting::on(rows, Shape::Several) }).await)
    }

    async fn inspect(&self, mut arguments: Arguments) -> Result<Value, Failure> {
        let sessions = &self.server.sessions;
        let offset = arguments.take("offset")?;
        if let Some(id) = arguments.take::<Option<SessionId>>("session_id")? {
            return fit::page(
                sessions.inspect(&id, arguments.take("view")?, arguments.take("turn")?).await?,
                offset,
            );
        }
        let cwd: Option<PathBuf> = arguments.take("cwd")?;
        let workspace =
            workspace_for(cwd.as_deref(), &self.project(cwd.as_ref()).await, &sessions.config()?)?;
        Ok(fit::listing(sessions.list(Some(&workspace), offset, LISTED_SESSIONS).await?, &workspace, offset))
    }

    /// The host is not asked when the call has named its folder in full.
    async fn project(&self, cwd: Option<&PathBuf>) -> PathBuf {
        match cwd.filter(|cwd| cwd.is_absolute()) {
            Some(cwd) => cwd.clone(),
            None => host::project(&self.context, self.server.sessions.env()).await,
        }
    }
}

/// Those of the call itself, and of each of its tasks. A task with a misnamed one is refused in its own row.
fn unknown_names(arguments: &Arguments) -> Vec<String> {
    let tasks = arguments.tasks().filter_map(|task| misnamed::unknown(Tool::RunAgent, task).ok());
    arguments.unknown.iter().cloned().chain(tasks.flatten()).collect()
}

fn with_note(response: CallToolResponse, note: Option<String>) -> CallToolResponse {
    match (response, note) {
        (
            CallToolResponse::Complete(CallToolResult { structured_content: Some(mut result), .. }),
            Some(note),
        ) => {
            let earlier = result["notes"].as_array().into_iter().flatten().cloned();
            result["notes"] = earlier.chain([note.into()]).collect();
            reply(result)
        }
        (response, _) => response,
    }
}

fn id(arguments: &mut Arguments) -> Result<SessionId, Failure> {
    arguments.take::<String>("session_id")?.parse()
}

fn ids(arguments: &mut Arguments) -> Result<Vec<SessionId>, Failure> {
    let mut ids: Vec<SessionId> = arguments.take("session_ids")?;
    check_count("session_ids", ids.len())?;
    let mut seen = std::collections::HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    Ok(ids)
}

fn check_count(name: &str, count: usize) -> Result<(), Failure> {
    let wrong =
        || Failure::invalid(format!("`{name}` has {count} entries. Give 1 to {MAX_BATCH} in one call."));
    (1..=MAX_BATCH).contains(&count).then_some(()).ok_or_else(wrong)
}

/// One object as both text and structure, since each host shows its model only one of the two.
pub fn reply(result: Value) -> CallToolResponse {
    let mut reply = CallToolResult::success(vec![ContentBlock::text(result.to_string())]);
    reply.is_error = Some(result.get("error").is_some());
    reply.meta = result.get("session_id").map(|id| wire(json!({"session_id": id})));
    reply.structured_content = Some(result);
    reply.into()
}

impl Row {
    pub async fn report(&self, server: &Server) -> Report {
        match self {
            Self::Turn(turn) => server.sessions.report(turn).await,
            Self::Rejected { label, rejection } => {
                Report { label: label.clone(), ..rejection.clone().into() }
            }
        }
    }
}
