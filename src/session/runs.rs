//! Starting a workflow's run, and starting, reading and stopping its steps. Each of them is a session.

use std::path::{Path, PathBuf};

use super::request::{Circumstances, check_may_delegate, check_root};
use super::start::BatchRoute;
use super::{Answered, Opened, Rejection, Sessions, TaskRequest, TurnView};
use crate::config::Persistence;
use crate::domain::{Engine, Failure, Isolation, Permission, Reason, Remedy, SessionId, Task, TurnId};
use crate::spending::SharedBudget;
use crate::store::{Folder, Form, Prompt, SessionRecord, Store};
use crate::worker::protocol::{IfBusy, Submission};
use crate::workspace::Discarded;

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

#[derive(Clone)]
pub struct StepPlace {
    pub run: SessionId,
    /// The turn that the step is to be.
    pub turn: TurnId,
    pub shared_budgets: Vec<SharedBudget>,
    /// A level that the step may not pass, though the run may.
    pub ceiling: Option<Permission>,
    /// The number and the backend of a turn whose check is all that this one runs.
    pub recheck_of: Option<(u32, String)>,
}

impl Sessions {
    /// `None` when there is no such session.
    pub async fn stored_run(&self, id: &SessionId) -> Result<Option<StoredRun>, Failure> {
        if self.turns_of(id)? == 0 {
            return Ok(None);
        }
        let opened = self.open(id).await?;
        let Opened { folder, record, .. } = &opened;
        if !record.is_run() {
            return Err(Failure::invalid(
                format!("Session '{id}' is an agent's, and no workflow's run."),
                "Continue it with a prompt, or use another id.",
            ));
        }
        let view = opened.view(record.turns)?;
        let failure = view.outcome().and_then(|outcome| outcome.ending.failure());
        let was_cut_off =
            failure.is_some_and(|it| matches!(it.reason, Reason::Interrupted | Reason::Cancelled));
        Ok(Some(StoredRun {
            workspace: record.workspace.clone(),
            task: record.defaults.clone(),
            prompt: folder.prompt(record.turns, Form::Exact)?,
            is_pending: view.pending().is_some(),
            has_unseen_result: !was_cut_off && folder.unseen_turns().contains(&record.turns),
        }))
    }

    pub async fn start_run(&self, run: NewRun) -> Result<TurnId, Rejection> {
        let circumstances = Circumstances::new(self, &self.config()?, &run.workspace);
        self.submit(
            move |circumstances| Ok(run.resolve(circumstances)?),
            circumstances,
            &BatchRoute::default(),
        )
        .await
    }

    /// A step outlives a run that is killed, so that the resumed run can rejoin it.
    pub async fn start_step(
        &self,
        request: TaskRequest,
        workspace: &Path,
        place: StepPlace,
    ) -> Result<TurnId, Rejection> {
        let StepPlace { run, turn, shared_budgets, ceiling, recheck_of } = place;
        let mut config = self.config()?;
        if let Some(level) = ceiling.filter(|level| *level < config.ceiling) {
            config.env.set("AGENT_PERMISSION", level.to_string());
            config.ceiling = level;
        }
        let circumstances = Circumstances {
            new_id: turn.session.clone(),
            run: Some(run),
            shared_budgets,
            ..Circumstances::new(self, &config, workspace)
        };
        let resolve = move |circumstances: &Circumstances| {
            let mut submission = request.resolve(circumstances)?;
            if submission.session.id != turn.session {
                return Err(Failure::invalid(
                    format!("Session '{}' is another agent's.", turn.session),
                    "Leave out `agent` to continue it.",
                )
                .into());
            }
            if !submission.session.workspace.starts_with(&circumstances.project) {
                return Err(Failure::invalid(
                    "A step cannot work outside the run's workspace.",
                    "Give the run a wider `cwd`.",
                )
                .into());
            }
            if let Some((number, backend)) = &recheck_of {
                let task = &mut submission.task;
                task.engine = Engine { backend: backend.clone(), ..Engine::default() };
                (task.recheck_of, task.check_retries, task.fallback) = (Some(*number), 0, Vec::new());
            }
            submission.task.detach = circumstances.config.persistence == Persistence::Kept;
            Ok(Submission { as_turn: Some(turn.number), ..submission })
        };
        let turn = self.submit(resolve, circumstances, &BatchRoute::default()).await?;
        tokio::spawn(self.clone().start_spare());
        Ok(turn)
    }

    /// Refuses what [`Self::start_step`] would, and starts nothing.
    pub fn rehearse_step(
        &self,
        request: &TaskRequest,
        workspace: &Path,
        run: &SessionId,
    ) -> Result<Submission, Rejection> {
        let circumstances =
            Circumstances { run: Some(run.clone()), ..Circumstances::new(self, &self.config()?, workspace) };
        request.resolve(&circumstances)
    }

    /// Whether the request's `files` hold today what they held for that turn.
    pub fn has_same_material(
        &self,
        turn: &TurnId,
        request: &TaskRequest,
        workspace: &Path,
        run: &SessionId,
    ) -> bool {
        let then = self.read(&turn.session).and_then(|step| step.folder.prompt(turn.number, Form::Exact));
        let now = self.rehearse_step(request, workspace, run);
        then.is_ok_and(|then| now.is_ok_and(|now| now.prompt.attachments == then.attachments))
    }

    pub fn view_step(&self, turn: &TurnId) -> Result<TurnView, Failure> {
        self.read(&turn.session)?.view(turn.number)
    }

    /// 0 when there is no such session.
    pub fn turns_of(&self, id: &SessionId) -> Result<u32, Failure> {
        Ok(Store::new(&self.config_or_defaults()?).folder(id).record()?.map_or(0, |record| record.turns))
    }

    /// With the exact answer, for a script to work from. The turn then counts as seen.
    pub fn read_step(&self, turn: &TurnId) -> Result<Answered, Failure> {
        let opened = self.read(&turn.session)?;
        let view = opened.view(turn.number)?;
        opened.folder.mark_seen(turn.number);
        Ok(Answered { answer: opened.answer(&view, Form::Exact)?, view })
    }

    /// Stops the steps of a run whose own process has gone. With `discard`, also drops their worktrees.
    pub(super) async fn stop_steps(&self, run: &Folder, discard: bool) -> Result<Discarded, Failure> {
        let journal = run.journal()?;
        let needs_it = |id: &&SessionId| {
            self.read(id).is_ok_and(|step| {
                step.record.step_of.as_ref() == Some(&run.id)
                    && (step.folder.live().is_some() || (discard && step.record.worktree.is_some()))
            })
        };
        let steps = journal.sessions().into_iter().map(|(id, _)| id).filter(needs_it);
        let mut discarded = Discarded::default();
        for stopped in futures::future::join_all(steps.map(|id| Box::pin(self.stop(id, discard)))).await {
            let stopped = stopped?;
            let Discarded { patch, notes } = stopped.discarded;
            discarded.notes.extend(
                patch.map(|patch| {
                    format!("The changes of {} are in {}.", stopped.session_id, patch.display())
                }),
            );
            discarded.notes.extend(notes);
        }
        Ok(discarded)
    }
}

impl NewRun {
    fn resolve(&self, Circumstances { config, new_id, .. }: &Circumstances) -> Result<Submission, Failure> {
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
            as_turn: None,
            dispatched: None,
        })
    }
}
