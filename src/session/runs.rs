//! Starting a workflow's run, and starting and reading its steps. Each of them is a session.

use std::path::{Path, PathBuf};

use super::context::TaskContext;
use super::fields::TaskRequest;
use super::guards::{check_may_delegate, check_root};
use super::opened::OpenedSession;
use super::report::{Answered, Rejection};
use super::request::resolve;
use super::sessions::Sessions;
use super::start::{BatchRoute, submit};
use super::view::TurnView;
use super::workers::start_spare;
use crate::config::Persistence;
use crate::domain::{
    Engine, Failure, Isolation, Permission, Reason, Remedy, SessionId, Task, Timestamp, TurnId,
};
use crate::spending::SharedBudget;
use crate::store::{Prompt, SessionRecord, Store, TextForm};
use crate::worker::protocol::{IfBusy, Submission};

/// A run's next turn, with every default filled in.
#[derive(Clone)]
pub struct NewRun {
    pub id: Option<SessionId>,
    pub workspace: PathBuf,
    pub task: Task,
    pub prompt: Prompt,
}

/// A run as its last turn had it.
pub struct StoredRun {
    pub workspace: PathBuf,
    pub task: Task,
    pub prompt: Prompt,
    pub is_pending: bool,
    /// Whether it has ended by itself, and nobody has been told how.
    pub has_unseen_result: bool,
}

/// Where a step belongs in its run, and what it has to keep to.
#[derive(Clone)]
pub struct StepPlace {
    pub run: SessionId,
    pub run_submitted: Timestamp,
    /// The turn that the step is to be.
    pub turn: TurnId,
    pub shared_budgets: Vec<SharedBudget>,
    /// A level that the step may not pass, though the run may.
    pub ceiling: Option<Permission>,
    /// Set when the step only runs an earlier turn's check again: that turn's number and backend.
    pub recheck_of: Option<(u32, String)>,
}

/// `None` when there is no such session.
pub async fn stored_run(sessions: &Sessions, id: &SessionId) -> Result<Option<StoredRun>, Failure> {
    if sessions.count_turns(id)? == 0 {
        return Ok(None);
    }
    let opened = sessions.open(id).await?;
    let OpenedSession { folder, record, .. } = &opened;
    if !record.is_run() {
        return Err(Failure::invalid(
            format!("Session '{id}' is an agent's, and no workflow's run."),
            "Continue it with a prompt, or use another id.",
        ));
    }
    let view = opened.view(record.turns)?;
    let failure = view.outcome().and_then(|outcome| outcome.ending.failure());
    let was_cut_off = failure.is_some_and(|it| matches!(it.reason, Reason::Interrupted | Reason::Cancelled));
    Ok(Some(StoredRun {
        workspace: record.workspace.clone(),
        task: record.defaults.clone(),
        prompt: folder.prompt(record.turns, TextForm::Exact)?,
        is_pending: view.pending().is_some(),
        has_unseen_result: !was_cut_off && folder.unseen_turns().contains(&record.turns),
    }))
}

pub async fn start_run(sessions: &Sessions, run: NewRun) -> Result<TurnId, Rejection> {
    let context = TaskContext::new(sessions, &sessions.config()?, &run.workspace);
    submit(sessions, move |context| Ok(run.resolve(context)?), context, &BatchRoute::default()).await
}

/// A step outlives a run that is killed, so that the resumed run can rejoin it.
pub async fn start_step(
    sessions: &Sessions,
    request: TaskRequest,
    workspace: &Path,
    place: StepPlace,
) -> Result<TurnId, Rejection> {
    let mut config = sessions.config()?;
    if let Some(level) = place.ceiling.filter(|level| *level < config.ceiling) {
        config.env.set("AGENT_PERMISSION", level.to_string());
        config.ceiling = level;
    }
    let context = TaskContext {
        new_id: place.turn.session.clone(),
        run: Some(place.run.clone()),
        shared_budgets: place.shared_budgets.clone(),
        ..TaskContext::new(sessions, &config, workspace)
    };
    let prepare = move |context: &TaskContext| resolve_step(&request, &place, context);
    let turn = submit(sessions, prepare, context, &BatchRoute::default()).await?;
    tokio::spawn(start_spare(sessions.clone()));
    Ok(turn)
}

fn resolve_step(
    request: &TaskRequest,
    place: &StepPlace,
    context: &TaskContext,
) -> Result<Submission, Rejection> {
    let mut submission = resolve(request, context)?;
    if submission.session.id != place.turn.session {
        let cause = format!("Session '{}' is another agent's.", place.turn.session);
        return Err(Failure::invalid(cause, "Leave out `agent` to continue it.").into());
    }
    if !submission.session.workspace.starts_with(&context.project) {
        let cause = "A step cannot work outside the run's workspace.";
        return Err(Failure::invalid(cause, "Give the run a wider `cwd`.").into());
    }
    let task = &mut submission.task;
    if let Some((number, backend)) = &place.recheck_of {
        task.engine = Engine { backend: backend.clone(), ..Engine::default() };
        task.recheck_of = Some(*number);
        task.check_retries = 0;
        task.fallback.clear();
    }
    task.detach = context.config.persistence == Persistence::Kept;
    submission.run_submitted = Some(place.run_submitted);
    submission.as_turn = Some(place.turn.number);
    Ok(submission)
}

/// Refuses what [`start_step`] would, and starts nothing.
pub fn rehearse_step(
    sessions: &Sessions,
    request: &TaskRequest,
    workspace: &Path,
    run: &SessionId,
) -> Result<Submission, Rejection> {
    let context =
        TaskContext { run: Some(run.clone()), ..TaskContext::new(sessions, &sessions.config()?, workspace) };
    resolve(request, &context)
}

/// Whether the request's `files` hold today what they held for that turn.
pub fn has_same_material(
    sessions: &Sessions,
    turn: &TurnId,
    request: &TaskRequest,
    workspace: &Path,
    run: &SessionId,
) -> bool {
    let then = sessions.read(&turn.session).and_then(|step| step.folder.prompt(turn.number, TextForm::Exact));
    let now = rehearse_step(sessions, request, workspace, run);
    then.is_ok_and(|then| now.is_ok_and(|now| now.prompt.attachments == then.attachments))
}

pub fn view_step(sessions: &Sessions, turn: &TurnId) -> Result<TurnView, Failure> {
    sessions.read(&turn.session)?.view(turn.number)
}

/// With the exact answer, for a script to work from. The turn then counts as seen.
pub fn read_step(sessions: &Sessions, turn: &TurnId) -> Result<Answered, Failure> {
    let opened = sessions.read(&turn.session)?;
    let view = opened.view(turn.number)?;
    opened.folder.mark_seen(turn.number);
    Ok(Answered { answer: opened.answer(&view, TextForm::Exact)?, view })
}

impl NewRun {
    fn resolve(&self, TaskContext { config, new_id, .. }: &TaskContext) -> Result<Submission, Failure> {
        let config = config.in_project(&self.workspace);
        check_may_delegate(&config)?;
        check_root(&self.workspace, &config)?;
        if self.task.detach && config.persistence == Persistence::Temporary {
            return Err(Failure::invalid(
                "SESSION_ENABLED is false, so nothing outlives this server, and `detach` would lose work.",
                Remedy::LeaveOut,
            ));
        }
        let id = self.id.clone().unwrap_or_else(|| new_id.clone());
        let new =
            || SessionRecord::new(id.clone(), id.clone(), None, self.workspace.clone(), Isolation::None);
        Ok(Submission {
            env: config.env.clone(),
            session: Store::new(&config).folder(&id).record()?.unwrap_or_else(new),
            task: self.task.clone(),
            defaults: self.task.clone(),
            prompt: self.prompt.clone(),
            notes: Vec::new(),
            images: Vec::new(),
            if_busy: IfBusy::Queue,
            batch: None,
            shared_budgets: Vec::new(),
            run_submitted: None,
            as_turn: None,
            dispatched: None,
        })
    }
}
