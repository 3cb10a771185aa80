//! Carrying out one turn of a run: each call of the script's becomes a step, and each result goes back to it.
//!
//! The script and the steps take turns. A result that the run already has is always given before a new one, so a resumed
//! script has caught up by the time that anything new happens.

use std::collections::{HashMap, VecDeque};

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::GivenArguments;
use super::calls::{CallReader, ResultShape, StepCall};
use super::definition::Workflow;
use super::history::RunHistory;
use super::invention::{self, Inventor};
use super::nested::{self, Nested};
use super::recall::{Decision, Recall, Recalled, wrote};
use super::script::{CallId, RunningScript, ScriptMessage, ScriptRequest, ScriptResponse, Thrown};
use super::steps::{Applied, Approach, Steps};
use super::table::{StepTable, is_shared_budget};
use super::verdict::StepWork;
use super::{launch, value};
use crate::domain::text::one_line;
use crate::domain::{
    Change, Ending, Event, Failure, Outcome, Permission, Reason, Remedy, RunSettings, SessionId, Spender,
    TurnId,
};
use crate::session::{self, Answered, TurnView};
use crate::store::{RunEntry, RunTotal, Wrote};
use crate::turn::{Answer, Closing, Input};
use crate::worker::RunContext;

const MAX_RETURN_BYTES: usize = 1 << 20;
/// Ends a script that goes on calling although each call is refused.
const MAX_CALLS: CallId = 10_000;
const MAX_LOGGED_LINES: usize = 10_000;

pub fn run_script(run_context: RunContext<'_>) -> LocalBoxFuture<'_, Closing> {
    Box::pin(async move {
        let reporter = run_context.reporter;
        let history = match run_context.assignment.session.held.folder.journal() {
            Ok(journal) => RunHistory::new(journal),
            Err(failure) => {
                reporter.send(Input::Stop(failure));
                run_context.closing.cancelled().await;
                return Closing::default();
            }
        };
        let steps = Steps::new(run_context, history.count_sessions());
        let mut conductor = Conductor::new(run_context, &steps, history);
        let returned = run_context.closing.run_until_cancelled(conductor.follow_script()).await;
        conductor.end_steps().await;
        conductor.table.settle_failures(&steps);
        // A script that was cut short may yet choose another winner when it is resumed.
        if matches!(returned, Some(Ok(_))) {
            conductor.table.drop_beaten_worktrees(&steps).await;
        }
        conductor.table.note_unapplied_work(&steps);
        let changes = conductor.changes();
        match (conductor.table.spent_limit(), returned) {
            (_, None) => {}
            (Some(failure), _) | (None, Some(Err(failure))) => {
                reporter.send(Input::Stop(reporter.masked(failure)))
            }
            (None, Some(Ok(value))) => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                reporter.send(Input::Prompted(Ok(Answer { text, limit: None, output: Some(Ok(value)) })));
            }
        }
        steps.sessions.close().await;
        run_context.closing.cancelled().await;
        Closing { changes, ..Closing::default() }
    })
}

struct Conductor<'a> {
    run_context: RunContext<'a>,
    settings: &'a RunSettings,
    steps: &'a Steps<'a>,
    reader: CallReader<'a>,
    recall: Recall<'a>,
    /// By the id of the call of `workflow()`.
    nested: HashMap<CallId, Nested>,
    inventor: Inventor,
    table: StepTable<'a>,
    /// The results that the script can be given at once.
    ready: VecDeque<(CallId, ScriptResponse)>,
    /// Refusals for a spent limit. They wait until nothing else can happen, so that the steps before them are finished.
    deferred_refusals: VecDeque<(CallId, ScriptResponse)>,
    running: FuturesUnordered<LocalBoxFuture<'a, FinishedCall>>,
    /// Why each of these calls threw.
    refusals: HashMap<CallId, Failure>,
    started: u64,
    logged_lines: usize,
}

struct FinishedCall {
    id: CallId,
    row: usize,
    result: StepResult,
}

enum StepResult {
    /// `earlier` are the call's turns before this one.
    Agent {
        shape: ResultShape,
        earlier: Vec<TurnId>,
        result: Box<Result<Answered, Failure>>,
    },
    Apply(Result<Applied, Failure>),
}

impl<'a> Conductor<'a> {
    fn new(run_context: RunContext<'a>, steps: &'a Steps<'a>, history: RunHistory) -> Self {
        let assignment = run_context.assignment;
        let settings = assignment.submission.task.run.as_ref().expect("only a run is conducted");
        Self {
            run_context,
            settings,
            steps,
            reader: CallReader::new(run_context, steps.root(), settings.backend.as_deref()),
            recall: Recall::new(steps, history),
            nested: HashMap::new(),
            deferred_refusals: VecDeque::new(),
            inventor: Inventor::default(),
            table: StepTable::new(run_context.reporter),
            ready: VecDeque::new(),
            running: FuturesUnordered::new(),
            refusals: HashMap::new(),
            started: 0,
            logged_lines: 0,
        }
    }

    /// Returns the script's value, once the calls that it did not wait for have ended too.
    async fn follow_script(&mut self) -> Result<Value, Failure> {
        let submission = &self.run_context.assignment.submission;
        let settings = self.settings;
        if settings.dry_run {
            self.run_context.reporter.note("This is a dry run: no agent ran, and every answer is invented.");
        } else {
            self.recall.drop_what_was_taken_back()?;
        }
        let source = Workflow::parse(&settings.name, &submission.prompt.request, settings.format)?.source;
        let args = launch::args_in(&submission.prompt);
        let stop = self.run_context.closing.clone();
        let (script, mut messages) = RunningScript::start(
            &source,
            args.as_ref(),
            submission.task.budget.tokens,
            &settings.backends,
            stop,
        )?;
        let mut returned = None;
        loop {
            for message in messages {
                returned = self.handle(message)?.or(returned);
            }
            let Some((id, response)) = self.next_response().await? else {
                if let Some(error) = script.unhandled_rejection()? {
                    return Err(self.failure_of(&error));
                }
                return returned.ok_or_else(|| {
                    Failure::failed("The script waits for something that can never happen.")
                        .and("Await only its own calls.")
                });
            };
            messages = script.respond(id, response, self.table.usage.tokens())?;
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Waits until there is something to tell the script. `None` when every call has been answered.
    async fn next_response(&mut self) -> Result<Option<(CallId, ScriptResponse)>, Failure> {
        while self.ready.is_empty() {
            match self.running.next().await {
                Some(finished) => self.finish(finished)?,
                None if self.deferred_refusals.is_empty() => return Ok(None),
                None => self.ready.append(&mut self.deferred_refusals),
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Acts on one message. If it says that the script has returned, this gives the script's value.
    fn handle(&mut self, message: ScriptMessage) -> Result<Option<Value>, Failure> {
        let reporter = self.run_context.reporter;
        let shown = |text: &str| one_line(&reporter.mask(text), 500);
        match message {
            ScriptMessage::Call { id, .. } if id > MAX_CALLS => {
                return Err(Failure::failed(format!("The script has made {MAX_CALLS} calls."))
                    .and("Look for a loop that never ends."));
            }
            ScriptMessage::Call { id, phase, within, request } => {
                self.take_call(id, phase, within, request)?
            }
            ScriptMessage::Phase { .. } | ScriptMessage::Log { .. }
                if self.logged_lines >= MAX_LOGGED_LINES => {}
            ScriptMessage::Phase { title } => {
                self.logged_lines += 1;
                reporter.event(Event::Phase { title: shown(&title) });
            }
            ScriptMessage::Log { text } => {
                self.logged_lines += 1;
                reporter.event(Event::Progress { text: shown(&text) });
            }
            // A refused call has its row already.
            ScriptMessage::Dropped { error: Thrown { call: Some(_), .. } } => {}
            ScriptMessage::Dropped { error } => {
                self.table.add_failure("an item of parallel() or pipeline()", error.failure())
            }
            ScriptMessage::Threw { error } => return Err(self.failure_of(&error)),
            ScriptMessage::Returned { json } if json.len() > MAX_RETURN_BYTES => {
                let cause = format!(
                    "The script returned {} bytes, and the limit is {} MB.",
                    json.len(),
                    MAX_RETURN_BYTES >> 20
                );
                return Err(
                    Failure::failed(cause).and("Return less. The steps' answers stay in their sessions.")
                );
            }
            ScriptMessage::Returned { json } => {
                return serde_json::from_str(&json).map(Some).map_err(|error| {
                    Failure::failed(format!("The script's value cannot be read: {error}."))
                });
            }
        }
        Ok(None)
    }

    fn failure_of(&self, error: &Thrown) -> Failure {
        match (error.call.and_then(|id| self.refusals.get(&id)), error.place()) {
            (Some(refusal), Some(place)) => {
                Failure { cause: format!("{} ({place}).", refusal.clause()), ..refusal.clone() }
            }
            (Some(refusal), None) => refusal.clone(),
            (None, _) => error.failure(),
        }
    }

    /// `within` is the call of `workflow()` whose script has made this one.
    fn take_call(
        &mut self,
        id: CallId,
        phase: Option<String>,
        within: Option<CallId>,
        request: ScriptRequest,
    ) -> Result<(), Failure> {
        let name = request.label();
        let taken = match request {
            ScriptRequest::Agent { prompt, options } => self.reader.agent(prompt, options, phase).map(Some),
            ScriptRequest::Run { task } => self.reader.run(task, phase).map(Some),
            ScriptRequest::Apply { session, paths } => {
                self.begin_apply(id, within, session, paths).map(|()| None)
            }
            ScriptRequest::Workflow { name, args } => self.begin_nested(id, name, args).map(|()| None),
        };
        self.reader.notes.drain(..).for_each(|note| self.table.note(note));
        match taken {
            Ok(Some(call)) => self.begin_step(id, within, call)?,
            Ok(None) => {}
            Err(failure) => {
                self.table.add_failure(&name, failure.clone());
                self.refuse(id, failure);
            }
        }
        Ok(())
    }

    fn begin_step(&mut self, id: CallId, within: Option<CallId>, call: StepCall) -> Result<(), Failure> {
        let row = self.table.add(&call.label, call.phase.as_deref(), StepWork::of(&call.request));
        if self.settings.dry_run {
            match self.count_start(within) {
                Ok(()) => self.invent(id, row, call),
                Err(failure) => self.refuse_step(id, row, failure),
            }
            return Ok(());
        }
        let Recalled { decision, earlier, uncounted } = self.recall.recall(&call)?;
        if let Some(view) = &uncounted {
            self.count(view)?;
        }
        let approach = match decision {
            Decision::Perform(approach) => approach,
            Decision::Reuse(step) => {
                self.table.step(row).is_reused = true;
                self.table.end_agent(row, &step);
                self.give(id, value::of_step(*step, call.shape, &earlier, &self.steps.sessions));
                return Ok(());
            }
        };
        if approach.starts_an_agent()
            && let Err(failure) = self.count_start(within)
        {
            self.refuse_step(id, row, failure);
            return Ok(());
        }
        let bounds =
            within.and_then(|id| self.nested.get(&id)).map(|it| it.bounds.clone()).unwrap_or_default();
        self.table.step(row).is_reused = matches!(approach, Approach::Recheck(_));
        let steps = self.steps;
        let shown = self.table.step(row).clone();
        let performing = async move {
            let result = Box::new(steps.perform(&call, approach, bounds, shown).await);
            FinishedCall { id, row, result: StepResult::Agent { shape: call.shape, earlier, result } }
        };
        self.running.push(performing.boxed_local());
        Ok(())
    }

    fn count_start(&mut self, within: Option<CallId>) -> Result<(), Failure> {
        if self.started == self.settings.max_agents {
            let cause = format!("The run has started its limit of {} agents (max_agents).", self.started);
            return Err(Failure::new(Reason::Budget, cause).and(Remedy::RaiseBudget(Spender::Run)));
        }
        if let Some(nested) = within.and_then(|id| self.nested.get_mut(&id)) {
            nested.count_start()?;
        }
        self.started += 1;
        Ok(())
    }

    fn invent(&mut self, id: CallId, row: usize, StepCall { mut request, shape, .. }: StepCall) {
        let session = request.session_id.take().map_or(format!("dry-run-{}", row + 1), |id| id.to_string());
        request.files.retain(|reference| !reference.starts_with("session:"));
        match session::rehearse_step(&self.steps.sessions, &request, self.steps.root(), self.steps.run_id()) {
            Ok(submission) => {
                let backend = submission.task.engine.backend;
                let mut result = self.inventor.result(&request, &session, &backend);
                self.table.step(row).backend = Some(backend);
                self.table.end(row, Ending::Success);
                let answer = if request.output_schema.is_some() { "output" } else { "result" };
                self.give(id, if shape == ResultShape::Answer { result[answer].take() } else { result });
            }
            Err(rejection) => self.refuse_step(id, row, *rejection.failure),
        }
    }

    fn begin_apply(
        &mut self,
        id: CallId,
        within: Option<CallId>,
        session: Option<Value>,
        paths: Option<Value>,
    ) -> Result<(), Failure> {
        if let Some(nested) = within.and_then(|id| self.nested.get(&id)) {
            nested.check_may_apply()?;
        }
        let misused = || {
            Failure::invalid(
                "apply() was given no step of this run.",
                "Give it what run() returned for a task with isolation 'worktree'.",
            )
        };
        let session = session.and_then(|session| SessionId::deserialize(session).ok());
        let session = session
            .filter(|session| self.settings.dry_run || self.table.has_session(session))
            .ok_or_else(misused)?;
        let paths = paths
            .map(Vec::<String>::deserialize)
            .transpose()
            .map_err(|_| Failure::invalid("`paths` is no list of strings.", Remedy::CorrectOrLeaveOut))?;
        let row = self.table.add("apply", None, StepWork::Apply);
        self.table.step(row).session = Some(session.clone()).filter(|_| !self.settings.dry_run);
        let steps = self.steps;
        let is_dry = self.settings.dry_run;
        let applying = async move {
            let report = if is_dry {
                Ok(Applied { report: invention::applied(), has_written: false })
            } else {
                steps.apply(&session, paths.unwrap_or_default()).await
            };
            FinishedCall { id, row, result: StepResult::Apply(report) }
        };
        self.running.push(applying.boxed_local());
        Ok(())
    }

    fn begin_nested(&mut self, id: CallId, name: Option<Value>, args: Option<Value>) -> Result<(), Failure> {
        let workflow =
            nested::find(&name.unwrap_or_default(), &self.run_context.assignment.config, self.steps.root())?;
        let args = args
            .map_or(GivenArguments::Nothing, GivenArguments::Json)
            .resolve(workflow.parameters.as_ref(), None)?;
        self.nested.insert(id, Nested::new(&workflow));
        self.ready.push_back((id, ScriptResponse::Workflow(workflow.source, args)));
        Ok(())
    }

    fn finish(&mut self, FinishedCall { id, row, result }: FinishedCall) -> Result<(), Failure> {
        match result {
            StepResult::Agent { shape, earlier, result } => {
                self.finish_agent(id, row, shape, &earlier, *result)
            }
            StepResult::Apply(Ok(applied)) => self.finish_apply(id, row, applied),
            StepResult::Apply(Err(failure)) => {
                self.refuse_step(id, row, failure);
                Ok(())
            }
        }
    }

    fn finish_apply(&mut self, id: CallId, row: usize, applied: Applied) -> Result<(), Failure> {
        let Applied { report, has_written } = applied;
        if report.conflicts.is_empty() {
            self.table.end(row, Ending::Success);
            for note in &report.notes {
                self.table.note(note.clone());
            }
        } else {
            let cause =
                format!("Nothing was applied, because of conflicts in {}.", report.conflicts.join(", "));
            self.table.end(row, Ending::Error(Failure::failed(cause)));
        }
        self.give(id, json!(report));
        if has_written { self.recall.note_write_in_workspace() } else { Ok(()) }
    }

    fn finish_agent(
        &mut self,
        id: CallId,
        row: usize,
        shape: ResultShape,
        earlier: &[TurnId],
        result: Result<Answered, Failure>,
    ) -> Result<(), Failure> {
        // A step that failed gives the script a value, which it can deal with. A call that could not be made throws.
        let is_refusal =
            |failure: &Failure| failure.reason == Reason::InvalidRequest || is_shared_budget(failure);
        let step = match result {
            Ok(step) => step,
            Err(failure) if is_refusal(&failure) => {
                self.refuse_step(id, row, failure);
                return Ok(());
            }
            Err(failure) => {
                self.table.end(row, Ending::Error(failure.clone()));
                self.give(id, value::of_failure(failure, shape));
                return Ok(());
            }
        };
        let was_only_checked = self.table.step(row).is_reused;
        self.table.end_agent(row, &step);
        match wrote(&step.view) {
            _ if was_only_checked => {}
            Wrote::InWorkspace => self.recall.note_write_in_workspace()?,
            Wrote::InWorktree => self.recall.note_write_in_worktree(&step.view.id.session)?,
            Wrote::Nowhere => {}
        }
        self.count(&step.view)?;
        let outcome = step.view.outcome().cloned().unwrap_or_default();
        self.note_spent_limits(&outcome);
        match outcome.ending.failure().filter(|failure| is_refusal(failure)) {
            Some(failure) => self.refuse(id, failure.clone()),
            None => self.give(id, value::of_step(step, shape, earlier, &self.steps.sessions)),
        }
        Ok(())
    }

    /// Adds a turn's usage to the run's, and notes in the journal that this has been done.
    fn count(&mut self, view: &TurnView) -> Result<(), Failure> {
        self.table.add_usage(view.usage());
        let run_total = RunTotal { run_turn: self.run_context.assignment.number, usage: self.table.usage };
        self.steps.record(&RunEntry::Ended { turn: view.id.clone(), wrote: wrote(view), run_total })
    }

    fn note_spent_limits(&self, outcome: &Outcome) {
        let own =
            self.run_context.assignment.submission.task.budget.check(&self.table.usage, Spender::Run).err();
        let failure = outcome.ending.failure();
        if let Some(spent) = failure.filter(|failure| is_shared_budget(failure)).cloned().or(own) {
            self.steps.spent_budget.replace(Some(spent));
        }
        // The step has waited out any limit that would pass.
        if let Some(spent) = failure.filter(|failure| failure.reason == Reason::Quota) {
            self.steps.spent_quotas.borrow_mut().insert(outcome.backend.clone(), spent.clone());
        }
    }

    fn give(&mut self, id: CallId, value: Value) {
        self.ready.push_back((id, ScriptResponse::Value(value)));
    }

    fn refuse_step(&mut self, id: CallId, row: usize, failure: Failure) {
        self.table.end(row, Ending::Error(failure.clone()));
        self.refuse(id, failure);
    }

    fn refuse(&mut self, id: CallId, failure: Failure) {
        let queue =
            if failure.reason == Reason::Budget { &mut self.deferred_refusals } else { &mut self.ready };
        queue.push_back((id, ScriptResponse::Refusal(failure.to_string())));
        self.refusals.insert(id, failure);
    }

    /// Stops whatever is still running, and counts it.
    async fn end_steps(&mut self) {
        self.steps.stopping.cancel();
        let mut failures = Vec::new();
        while let Some(finished) = self.running.next().await {
            failures.extend(self.finish(finished).err());
        }
        let orphans = if self.settings.dry_run { Vec::new() } else { self.recall.take_orphans() };
        let following = orphans.iter().map(|turn| self.steps.follow(turn, "an earlier step"));
        for step in futures::future::join_all(following).await.iter().flatten() {
            failures.extend(self.count(&step.view).err());
        }
        failures.iter().for_each(|failure| self.table.note(failure.to_string()));
    }

    fn changes(&mut self) -> Option<Vec<Change>> {
        if self.settings.dry_run
            || self.run_context.assignment.submission.task.permission == Permission::ReadOnly
        {
            return None;
        }
        session::changes_of_run(&self.steps.sessions, self.steps.run_id())
            .inspect_err(|failure| self.table.note(failure.to_string()))
            .ok()
    }
}
