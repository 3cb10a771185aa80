//! What each tool does with its arguments.

use std::path::PathBuf;
use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::arguments::Arguments;
use super::tools::Tool;
use super::waiting::{Shape, Waiting};
use super::{Context, Server, fit, host, misnamed, repeats, wire};
use crate::domain::text::one_line;
use crate::domain::{Budget, Failure, SessionId};
use crate::session::{
    Answering, BatchLimits, CallersAnswer, MAX_BATCH, Rejection, Report, Start, Subject, TaskRequest,
    workspace_for,
};
use crate::workflow::{self, Given, Launched, RunRequest};
use crate::workspace::UndoRequest;

const LISTED_SESSIONS: usize = 40;
/// Even a call that will not wait stays this long for its tasks to start, so that it can tell of the bad ones.
pub const TIME_TO_START: Duration = Duration::from_secs(2);

const NOT_ANSWERED: &str = "Nothing was answered, because the question that is open now may not be the one that you \
    saw. Read `question`, and answer again.";

const MESSAGE_NOT_SENT: &str = "An approval carries no `message`, so the agent did not get yours. Send it with run_agent, as a follow-up.";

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
        Ok(response.await.unwrap_or_else(|failure| reply(fit::report(&failure.into()))))
    }
}

impl Call<'_> {
    async fn run(&self, tool: Tool, mut arguments: Arguments) -> Result<CallToolResponse, Failure> {
        let sessions = &self.server.sessions;
        let result = match tool {
            Tool::RunAgent => return self.run_agent(arguments).await,
            Tool::RunAgents => return self.run_agents(arguments).await,
            Tool::RunWorkflow => return self.run_workflow(arguments).await,
            Tool::WaitSessions => {
                let mut subjects = Vec::new();
                for id in ids(&mut arguments)? {
                    subjects.push(sessions.subject(&id).await?);
                }
                let (until, stop_rest) = (arguments.take("until")?, arguments.take("stop_rest")?);
                return Ok(self
                    .wait(Waiting { until, stop_rest, ..Waiting::on(subjects, Shape::Several) })
                    .await);
            }
            Tool::AnswerSession => {
                let id = id(&mut arguments)?;
                let answer = CallersAnswer {
                    allow: arguments.take("allow")?,
                    for_session: arguments.take("for_session")?,
                    message: arguments.take("message")?,
                    question_id: arguments.take("question_id")?,
                };
                let (turn, note) = match sessions.answer_for_caller(&id, answer).await? {
                    Answering::Delivered(turn) => (turn, None),
                    Answering::WithoutMessage(turn) => (turn, Some(MESSAGE_NOT_SENT.to_owned())),
                    Answering::Withheld(turn) => (turn, Some(NOT_ANSWERED.to_owned())),
                };
                return Ok(with_note(
                    self.wait(Waiting::on(vec![Subject::Turn(turn)], Shape::One)).await,
                    note,
                ));
            }
            Tool::ListAgents => {
                let cwd: Option<PathBuf> = arguments.take("cwd")?;
                let project = self.project(cwd.as_ref()).await;
                fit::overview(
                    workflow::overview(sessions, cwd.as_deref(), &project, arguments.take("query")?).await?,
                )
            }
            Tool::InspectSession => self.inspect(arguments).await?,
            Tool::StopSessions => {
                let (ids, discard) = (ids(&mut arguments)?, arguments.take("discard")?);
                for id in &ids {
                    sessions.exists(id)?;
                }
                let row = |(id, stopped): (&SessionId, Result<_, Failure>)| match stopped {
                    Ok(stopped) => json!(stopped),
                    Err(failure) => json!({"session_id": id, "error": failure.to_string()}),
                };
                let rows: Vec<_> = ids.iter().zip(sessions.stop_all(&ids, discard).await).map(row).collect();
                let mut result = json!({"sessions": rows});
                if rows.iter().any(|row| row.get("error").is_some()) {
                    (result["status"], result["error"]) =
                        ("error".into(), "Not every session was stopped. Its row says why.".into());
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
        let fingerprint = arguments.fingerprint();
        let request: TaskRequest = arguments.into()?;
        if let (None, Some(id)) = (&request.prompt, &request.session_id) {
            // The session's last result would pass for the answer to what this argument says.
            if let Some(name) = unknown {
                return Err(Failure::invalid(
                    format!("run_agent has no `{name}`, and there is no `prompt`."),
                    "Put the task in `prompt`, or leave both out to wait.",
                ));
            }
            if let Some(name) = request.field_that_needs_a_prompt() {
                return Err(Failure::invalid(
                    format!("There is `{name}`, and no `prompt` for it to go with."),
                    "Give a prompt, or leave both out to wait.",
                ));
            }
            return Ok(self.wait(Waiting::on(vec![sessions.subject(id).await?], Shape::One)).await);
        }
        if let Some(joined) = self.join_earlier(fingerprint, Shape::One).await {
            return Ok(joined);
        }
        let project = self.project(request.cwd.as_ref()).await;
        if sessions.may_start_slowly(&request) {
            let starts = sessions.start_batch(vec![request], &project, BatchLimits::default()).await?;
            self.await_starts(&starts).await;
            return Ok(self.wait_for_own(fingerprint, vec![self.subject_of(&starts[0])], Shape::One).await);
        }
        let steered = request.session_id.as_ref().filter(|_| request.steer);
        let turns_before = steered.map_or(Ok(0), |id| sessions.turns_of(id))?;
        Ok(match sessions.start(request, &project).await {
            // Cancelling this call must not stop a turn that it only added to.
            Ok(turn) if turn.number <= turns_before => {
                self.wait(Waiting::on(vec![Subject::Turn(turn)], Shape::One)).await
            }
            Ok(turn) => self.wait_for_own(fingerprint, vec![Subject::Turn(turn)], Shape::One).await,
            Err(rejection) => reply(fit::report(&Report::Rejected(rejection))),
        })
    }

    async fn run_agents(&self, mut shared: Arguments) -> Result<CallToolResponse, Failure> {
        let (sessions, fingerprint) = (&self.server.sessions, shared.fingerprint());
        let tasks: Vec<Value> = shared.take("tasks")?;
        check_count("tasks", tasks.len())?;
        if let Some(joined) = self.join_earlier(fingerprint, Shape::Several).await {
            return Ok(joined);
        }
        let max_parallel = shared.take::<Option<usize>>("max_parallel")?.filter(|limit| *limit > 0);
        let budget = Budget::new(shared.take("budget_usd")?, shared.take("budget_tokens")?)?;
        let tasks: Vec<_> = tasks.into_iter().map(|task| read_task(task, &shared)).collect();
        let requests: Vec<_> = tasks.iter().flatten().cloned().collect();
        let starts = sessions
            .start_batch(requests, &self.project(None).await, BatchLimits { max_parallel, budget })
            .await?;
        self.await_starts(&starts).await;

        let mut starts = starts.iter();
        let subject = |task: Result<TaskRequest, Rejection>| match task {
            Err(rejection) => Subject::Rejected(rejection),
            Ok(_) => self.subject_of(starts.next().expect("each request has its start")),
        };
        Ok(self.wait_for_own(fingerprint, tasks.into_iter().map(subject).collect(), Shape::Several).await)
    }

    async fn run_workflow(&self, mut arguments: Arguments) -> Result<CallToolResponse, Failure> {
        let fingerprint = arguments.fingerprint();
        let request = RunRequest {
            name: arguments.take("name")?,
            script: arguments.take("script")?,
            file: None,
            args: arguments.take::<Option<Value>>("args")?.map_or(Given::Nothing, Given::Json),
            cwd: arguments.take("cwd")?,
            backend: arguments.take("backend")?,
            budget: Budget::new(arguments.take("budget_usd")?, arguments.take("budget_tokens")?)?,
            max_agents: arguments.take("max_agents")?,
            session_id: arguments.take("session_id")?,
            dry_run: arguments.take("dry_run")?,
            detach: arguments.take("detach")?,
        };
        if let Some(joined) = self.join_earlier(fingerprint, Shape::One).await {
            return Ok(joined);
        }
        let project = self.project(request.cwd.as_ref()).await;
        Ok(match workflow::start(&self.server.sessions, request, &project).await {
            Ok(Launched::Started(turn)) => {
                self.wait_for_own(fingerprint, vec![Subject::Turn(turn)], Shape::One).await
            }
            Ok(Launched::Joined(turn)) => self.wait(Waiting::on(vec![Subject::Turn(turn)], Shape::One)).await,
            Err(rejection) => reply(fit::report(&Report::Rejected(rejection))),
        })
    }

    async fn await_starts(&self, starts: &[Start]) {
        tokio::select! {
            _ = futures::future::join_all(starts.iter().map(Start::done)) => {}
            () = tokio::time::sleep_until(self.deadline().max(self.began + TIME_TO_START)) => {}
            () = self.context.ct.cancelled() => {}
        }
    }

    /// A rejection that is in the call's own reply has never been announced as a task, so it is not kept.
    fn subject_of(&self, start: &Start) -> Subject {
        let subject = start.subject();
        if matches!(subject, Subject::Rejected(_)) {
            self.server.sessions.forget_start(start);
        }
        subject
    }

    /// Waits for an earlier call's tasks, if this call repeats one that was cut short and they are still running.
    async fn join_earlier(&self, fingerprint: blake3::Hash, shape: Shape) -> Option<CallToolResponse> {
        let subjects =
            self.server.repeats.lock().ok()?.earlier(fingerprint).filter(|_| self.wait_ms != Some(0))?;
        for subject in &subjects {
            if self.server.sessions.is_pending(subject).await {
                let response = self.wait(Waiting::on(subjects.clone(), shape)).await;
                return Some(with_note(response, Some(repeats::JOINED.to_owned())));
            }
        }
        None
    }

    /// Waits for tasks that this call has started.
    async fn wait_for_own(
        &self,
        fingerprint: blake3::Hash,
        subjects: Vec<Subject>,
        shape: Shape,
    ) -> CallToolResponse {
        let remember = |joinable_from: Option<Instant>| {
            if let Ok(mut repeats) = self.server.repeats.lock() {
                match joinable_from {
                    Some(time) => repeats.remember(fingerprint, subjects.clone(), time),
                    None => repeats.forget(fingerprint),
                }
            }
        };
        // A caller that will not wait is starting tasks on purpose, however alike they are.
        let is_waiting = self.deadline() > self.began;
        remember(is_waiting.then(|| self.end_of_sure_wait()));
        let response = self.wait(Waiting { is_starter: true, ..Waiting::on(subjects.clone(), shape) }).await;
        let was_cut_short = self.context.ct.is_cancelled() || Instant::now() >= self.deadline();
        remember((is_waiting && was_cut_short).then(Instant::now));
        response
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
        let listing = sessions.list(Some(&workspace), offset, LISTED_SESSIONS).await?;
        Ok(fit::listing(sessions.with_unapplied_work(listing).await, &workspace, offset))
    }

    /// The host is not asked when the call has named its folder in full.
    async fn project(&self, cwd: Option<&PathBuf>) -> PathBuf {
        match cwd.filter(|cwd| cwd.is_absolute()) {
            Some(cwd) => cwd.clone(),
            None => host::project(&self.context, self.server.sessions.env()).await,
        }
    }
}

/// One entry of `tasks`, with the batch's shared fields.
fn read_task(task: Value, shared: &Arguments) -> Result<TaskRequest, Rejection> {
    let label = task["label"].as_str().map(|label| one_line(label, 80));
    let request = match task {
        Value::Object(own) => Arguments::of(Tool::RunAgent, own).and_then(|own| own.over(shared).into()),
        _ => Err(Failure::invalid("This task is no object.", "Give an object with a `prompt`.")),
    };
    request.map_err(|failure| Rejection { label, ..failure.into() })
}

/// Those of the call itself, and of each of its tasks. A task with a misnamed one is refused in its own row.
fn unknown_names(arguments: &Arguments) -> Vec<String> {
    let tasks = arguments.tasks().filter_map(|task| misnamed::unknown(Tool::RunAgent, task).ok());
    let mut names: Vec<_> = arguments.unknown.iter().cloned().chain(tasks.flatten()).collect();
    // Only the batch as a whole is waited for.
    if arguments.tasks().any(|task| task.get("wait_ms").is_some_and(|wait| !wait.is_null())) {
        names.push("tasks[].wait_ms".to_owned());
    }
    names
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
    let wrong = || {
        Failure::invalid(
            format!("`{name}` has {count} entries."),
            format!("Give 1 to {MAX_BATCH} in one call."),
        )
    };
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
