//! The tools that start work: `run_agent`, `run_agents` and `run_workflow`.

use rmcp::model::CallToolResponse;
use serde_json::Value;
use tokio::time::Instant;

use super::arguments::{Arguments, check_count};
use super::call::{TIME_TO_START, ToolCall};
use super::reply::{reply, with_note};
use super::tools::Tool;
use super::waiting::{ReplyShape, Waiting, wait, wait_for_one};
use super::{fit, repeats};
use crate::domain::text::one_line;
use crate::domain::{Budget, Failure};
use crate::session::{self, BatchLimits, PendingStart, Rejection, Report, Subject, TaskRequest};
use crate::workflow::{self, GivenArguments, Launched, RunRequest};

pub async fn run_agent(call: &ToolCall<'_>, arguments: Arguments) -> Result<CallToolResponse, Failure> {
    let sessions = &call.server.sessions;
    let unknown = arguments.unknown.first().cloned();
    let fingerprint = arguments.fingerprint();
    let request: TaskRequest = arguments.into()?;
    if let (None, Some(id)) = (&request.prompt, &request.session_id) {
        check_only_waits(&request, unknown)?;
        return Ok(wait_for_one(call, session::subject_of(sessions, id).await?).await);
    }
    if let Some(joined) = join_earlier(call, fingerprint, ReplyShape::One).await {
        return Ok(joined);
    }
    let project = call.project(request.cwd.as_ref()).await;
    if session::may_start_slowly(sessions, &request) {
        let starts = session::start_batch(sessions, vec![request], &project, BatchLimits::default()).await?;
        await_starts(call, &starts).await;
        let subject = subject_for_reply(call, &starts[0]);
        return Ok(wait_for_own(call, fingerprint, vec![subject], ReplyShape::One).await);
    }
    let steered = request.session_id.as_ref().filter(|_| request.steer);
    let turns_before = steered.map_or(Ok(0), |id| sessions.count_turns(id))?;
    Ok(match session::start(sessions, request, &project).await {
        // Cancelling this call must not stop a turn that it only added to.
        Ok(turn) if turn.number <= turns_before => wait_for_one(call, Subject::Turn(turn)).await,
        Ok(turn) => wait_for_own(call, fingerprint, vec![Subject::Turn(turn)], ReplyShape::One).await,
        Err(rejection) => reply(fit::report(&Report::Rejected(rejection))),
    })
}

/// A call with a session and no prompt only waits. `unknown` is the name of an argument that the tool does not have.
fn check_only_waits(request: &TaskRequest, unknown: Option<String>) -> Result<(), Failure> {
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
    Ok(())
}

pub async fn run_agents(call: &ToolCall<'_>, mut shared: Arguments) -> Result<CallToolResponse, Failure> {
    let sessions = &call.server.sessions;
    let fingerprint = shared.fingerprint();
    let tasks: Vec<Value> = shared.take("tasks")?;
    check_count("tasks", tasks.len())?;
    if let Some(joined) = join_earlier(call, fingerprint, ReplyShape::Several).await {
        return Ok(joined);
    }
    let max_parallel = shared.take::<Option<usize>>("max_parallel")?.filter(|limit| *limit > 0);
    let budget = Budget::new(shared.take("budget_usd")?, shared.take("budget_tokens")?)?;
    let tasks: Vec<_> = tasks.into_iter().map(|task| read_task(task, &shared)).collect();
    let requests: Vec<_> = tasks.iter().flatten().cloned().collect();
    let project = call.project(None).await;
    let limits = BatchLimits { max_parallel, budget };
    let starts = session::start_batch(sessions, requests, &project, limits).await?;
    await_starts(call, &starts).await;

    let mut starts = starts.iter();
    let subject = |task: Result<TaskRequest, Rejection>| match task {
        Err(rejection) => Subject::Rejected(rejection),
        Ok(_) => subject_for_reply(call, starts.next().expect("each request has its start")),
    };
    Ok(wait_for_own(call, fingerprint, tasks.into_iter().map(subject).collect(), ReplyShape::Several).await)
}

pub async fn run_workflow(
    call: &ToolCall<'_>,
    mut arguments: Arguments,
) -> Result<CallToolResponse, Failure> {
    let fingerprint = arguments.fingerprint();
    let request = RunRequest {
        name: arguments.take("name")?,
        script: arguments.take("script")?,
        file: None,
        args: arguments.take::<Option<Value>>("args")?.map_or(GivenArguments::Nothing, GivenArguments::Json),
        cwd: arguments.take("cwd")?,
        backend: arguments.take("backend")?,
        budget: Budget::new(arguments.take("budget_usd")?, arguments.take("budget_tokens")?)?,
        max_agents: arguments.take("max_agents")?,
        session_id: arguments.take("session_id")?,
        dry_run: arguments.take("dry_run")?,
        detach: arguments.take("detach")?,
    };
    if let Some(joined) = join_earlier(call, fingerprint, ReplyShape::One).await {
        return Ok(joined);
    }
    let project = call.project(request.cwd.as_ref()).await;
    Ok(match workflow::start(&call.server.sessions, request, &project).await {
        Ok(Launched::Started(turn)) => {
            wait_for_own(call, fingerprint, vec![Subject::Turn(turn)], ReplyShape::One).await
        }
        Ok(Launched::Joined(turn)) => wait_for_one(call, Subject::Turn(turn)).await,
        Err(rejection) => reply(fit::report(&Report::Rejected(rejection))),
    })
}

async fn await_starts(call: &ToolCall<'_>, starts: &[PendingStart]) {
    tokio::select! {
        _ = futures::future::join_all(starts.iter().map(PendingStart::done)) => {}
        () = tokio::time::sleep_until(call.deadline().max(call.began + TIME_TO_START)) => {}
        () = call.context.ct.cancelled() => {}
    }
}

/// A rejection that is in the call's own reply has never been announced as a task, so it is not kept.
fn subject_for_reply(call: &ToolCall<'_>, start: &PendingStart) -> Subject {
    let subject = start.subject();
    if matches!(subject, Subject::Rejected(_)) {
        call.server.sessions.starts().forget(start);
    }
    subject
}

/// Waits for an earlier call's tasks, if this call repeats one that was cut short and they are still running.
async fn join_earlier(
    call: &ToolCall<'_>,
    fingerprint: blake3::Hash,
    shape: ReplyShape,
) -> Option<CallToolResponse> {
    if call.wait_ms == Some(0) {
        return None;
    }
    let subjects = call.server.repeats.lock().ok()?.earlier(fingerprint)?;
    for subject in &subjects {
        if session::is_pending(&call.server.sessions, subject).await {
            let response = wait(call, Waiting::on(subjects.clone(), shape)).await;
            return Some(with_note(response, repeats::JOINED));
        }
    }
    None
}

/// Waits for tasks that this call has started.
async fn wait_for_own(
    call: &ToolCall<'_>,
    fingerprint: blake3::Hash,
    subjects: Vec<Subject>,
    shape: ReplyShape,
) -> CallToolResponse {
    // From the given time on, a call with the same arguments joins these tasks. With `None`, it never does.
    let remember = |joinable_from: Option<Instant>| {
        if let Ok(mut repeats) = call.server.repeats.lock() {
            match joinable_from {
                Some(time) => repeats.remember(fingerprint, subjects.clone(), time),
                None => repeats.forget(fingerprint),
            }
        }
    };
    // A caller that will not wait is starting tasks on purpose, however alike they are.
    let is_waiting = call.deadline() > call.began;
    remember(is_waiting.then(|| call.earliest_give_up()));
    let response = wait(call, Waiting { is_starter: true, ..Waiting::on(subjects.clone(), shape) }).await;
    let was_cut_short = call.context.ct.is_cancelled() || Instant::now() >= call.deadline();
    remember((is_waiting && was_cut_short).then(Instant::now));
    response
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
