//! Carrying out one turn of a run: each call of the script's becomes a step, and each result goes back to it.
//!
//! The script and the steps take turns. A result that the run already has is always given before a new one, so a resumed
//! script has caught up by the time that anything new happens.

use std::collections::{BTreeMap, HashMap, VecDeque};

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::calls::{Call, Reader, Shape};
use super::definition::Workflow;
use super::invention::Inventor;
use super::past::Past;
use super::script::{CallId, Message, Request, Response, Script, Thrown};
use super::steps::{Applied, Approach, Steps};
use super::tally::{Tally, is_of_whole_run};
use super::verdict::Work;
use super::{Given, launch, library};
use crate::domain::text::one_line;
use crate::domain::{
    Change, Ending, Event, Failure, Isolation, Outcome, Permission, Reason, Remedy, RunSettings, SessionId,
    Shortfall, Spender, ToolLimits, TurnId,
};
use crate::policy::Rules;
use crate::session::{Answered, Front, Place, Report, ReportJson};
use crate::store::Entry;
use crate::turn::{Answer, Closing, Input};
use crate::worker::Performance;

const MAX_RETURN_BYTES: usize = 1 << 20;
/// Ends a script that goes on calling although each call is refused.
const MAX_CALLS: CallId = 10_000;
const MAX_LOGGED_LINES: usize = 10_000;

pub fn conduct(performance: Performance<'_>) -> LocalBoxFuture<'_, Closing> {
    Box::pin(async move {
        let reporter = performance.reporter;
        let past = match performance.assignment.session.held.folder.journal() {
            Ok(journal) => Past::new(journal),
            Err(failure) => {
                reporter.send(Input::Stop(failure));
                performance.closing.cancelled().await;
                return Closing::default();
            }
        };
        let steps = Steps::new(performance, past.sessions.len());
        let mut conductor = Conductor::new(performance, &steps, past);
        let returned = performance.closing.run_until_cancelled(conductor.follow_script()).await;
        conductor.end_steps().await;
        conductor.tally.conclude(&steps, matches!(returned, Some(Ok(_)))).await;
        let changes = conductor.changes();
        match (conductor.tally.spent_limit(), returned) {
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
        performance.closing.cancelled().await;
        Closing { changes, ..Closing::default() }
    })
}

struct Conductor<'a> {
    performance: Performance<'a>,
    settings: &'a RunSettings,
    steps: &'a Steps<'a>,
    reader: Reader<'a>,
    past: Past,
    inventor: Inventor,
    tally: Tally<'a>,
    /// The results that the script can be given at once.
    ready: VecDeque<(CallId, Response)>,
    running: FuturesUnordered<LocalBoxFuture<'a, Finished>>,
    /// Why each of these calls threw.
    refusals: HashMap<CallId, Failure>,
    started: u64,
    logged_lines: usize,
}

struct Finished {
    id: CallId,
    row: usize,
    result: Performed,
}

enum Performed {
    /// `earlier` are the call's turns that were cut short.
    Agent {
        shape: Shape,
        earlier: Vec<TurnId>,
        result: Box<Result<Answered, Failure>>,
    },
    Apply(Result<Applied, Failure>),
}

impl<'a> Conductor<'a> {
    fn new(performance: Performance<'a>, steps: &'a Steps<'a>, past: Past) -> Self {
        let assignment = performance.assignment;
        let settings = assignment.submission.task.run.as_ref().expect("only a run is conducted");
        Self {
            performance,
            settings,
            steps,
            reader: Reader::new(&assignment.config, steps.root(), settings.backend.as_deref()),
            past,
            inventor: Inventor::default(),
            tally: Tally::new(performance.reporter),
            ready: VecDeque::new(),
            running: FuturesUnordered::new(),
            refusals: HashMap::new(),
            started: 0,
            logged_lines: 0,
        }
    }

    /// Returns the script's value, once the calls that it did not wait for have ended too.
    async fn follow_script(&mut self) -> Result<Value, Failure> {
        let (submission, settings) = (&self.performance.assignment.submission, self.settings);
        if settings.dry_run {
            self.performance.reporter.note("This is a dry run: no agent ran, and every answer is invented.");
        } else {
            self.outdate(self.steps.sessions.calls_taken_back(self.steps.run_id())?)?;
        }
        let source = Workflow::parse(&settings.name, &submission.prompt.request, settings.format)?.source;
        let (args, stop) = (launch::args_in(&submission.prompt), self.performance.closing.clone());
        let (script, mut messages) =
            Script::start(&source, args.as_ref(), submission.task.budget.tokens, &settings.backends, stop)?;
        let mut returned = None;
        loop {
            for message in messages {
                returned = self.read(message)?.or(returned);
            }
            while self.ready.is_empty() {
                match self.running.next().await {
                    Some(finished) => self.finish(finished)?,
                    None => {
                        return returned.ok_or_else(|| {
                            Failure::failed("The script waits for something that can never happen.")
                                .and("Await only its own calls.")
                        });
                    }
                }
            }
            let (id, response) = self.ready.pop_front().expect("the loop above has seen to that");
            messages = script.respond(id, response, self.tally.usage.tokens())?;
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns the script's value, if this is that.
    fn read(&mut self, message: Message) -> Result<Option<Value>, Failure> {
        let reporter = self.performance.reporter;
        let shown = |text: &str| one_line(&reporter.mask(text), 500);
        match message {
            Message::Call { id, .. } if id > MAX_CALLS => {
                return Err(Failure::failed(format!("The script has made {MAX_CALLS} calls."))
                    .and("Look for a loop that never ends."));
            }
            Message::Call { id, phase, request } => self.take_call(id, phase, request)?,
            Message::Phase { .. } | Message::Log { .. } if self.logged_lines >= MAX_LOGGED_LINES => {}
            Message::Phase { title } => {
                self.logged_lines += 1;
                reporter.event(Event::Phase { title: shown(&title) });
            }
            Message::Log { text } => {
                self.logged_lines += 1;
                reporter.event(Event::Progress { text: shown(&text) });
            }
            // A refused call has its row already.
            Message::Dropped { error: Thrown { call: Some(_), .. } } => {}
            Message::Dropped { error } => {
                self.tally.add_failure("an item of parallel() or pipeline()", error.failure())
            }
            Message::Threw { error } => return Err(self.failure_of(&error)),
            Message::Returned { json } if json.len() > MAX_RETURN_BYTES => {
                let cause = format!(
                    "The script returned {} bytes, and the limit is {} MB.",
                    json.len(),
                    MAX_RETURN_BYTES >> 20
                );
                return Err(
                    Failure::failed(cause).and("Return less. The steps' answers stay in their sessions.")
                );
            }
            Message::Returned { json } => {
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

    fn take_call(&mut self, id: CallId, phase: Option<String>, request: Request) -> Result<(), Failure> {
        let (name, taken) = match request {
            Request::Agent { prompt, options } => {
                ("agent()", self.reader.agent(prompt, options, phase).map(Some))
            }
            Request::Run { task } => ("run()", self.reader.run(task, phase).map(Some)),
            Request::Apply { session, paths } => {
                ("apply()", self.begin_apply(id, session, paths).map(|()| None))
            }
            Request::Workflow { name, args } => (
                "workflow()",
                self.nested(name, args).map(|response| self.ready.push_back((id, response))).map(|()| None),
            ),
        };
        self.reader.notes.drain(..).for_each(|note| self.tally.note(note));
        match taken {
            Ok(Some(call)) => self.begin_step(id, call)?,
            Ok(None) => {}
            Err(failure) => {
                self.tally.add_failure(name, failure.clone());
                self.refuse(id, failure);
            }
        }
        Ok(())
    }

    fn begin_step(&mut self, id: CallId, call: Call) -> Result<(), Failure> {
        let request = &call.request;
        let prompt = blake3::hash(request.prompt.as_deref().unwrap_or_default().as_bytes());
        let work = Work::Agent {
            prompt,
            check: request.check.clone(),
            is_in_worktree: request.isolation == Some(Isolation::Worktree),
        };
        let row = self.tally.add(&call.label, call.phase.as_deref(), work);
        let mut earlier = if self.settings.dry_run { Vec::new() } else { self.past.claim(&call.key) };
        let approach = match self.approach(&call, &mut earlier)? {
            Ok(approach) => approach,
            Err(step) => {
                self.tally.end_agent(row, &step, true);
                self.ready.push_back((id, Response::Value(self.value_of(step, call.shape, &earlier))));
                return Ok(());
            }
        };
        if let Err(failure) = self.count_start(&approach) {
            self.tally.end(row, Ending::Error(failure.clone()));
            self.refuse(id, failure);
        } else if self.settings.dry_run {
            self.invent(id, row, call);
        } else {
            let (steps, shown) = (self.steps, self.tally.step(row).clone());
            let performing = async move {
                let result = Box::new(steps.perform(&call, approach, shown).await);
                Finished { id, row, result: Performed::Agent { shape: call.shape, earlier, result } }
            };
            self.running.push(performing.boxed_local());
        }
        Ok(())
    }

    /// How to meet a call that has had these turns, or else the finished turn that meets it. Of `turns` there remain those
    /// that were cut short.
    fn approach(
        &mut self,
        call: &Call,
        turns: &mut Vec<TurnId>,
    ) -> Result<Result<Approach, Answered>, Failure> {
        let sessions = &self.steps.sessions;
        let Some(last) = turns.pop() else { return Ok(Ok(Approach::Start)) };
        let Ok(step) = sessions.read_step(&last) else {
            return Ok(Ok(match turns.last() {
                Some(before) if sessions.read_step(before).is_ok() => Approach::Continue(before.clone()),
                _ if last.number == 1 && !self.past.is_counted(&last) => Approach::StartAs(last),
                _ => Approach::Start,
            }));
        };
        let Some(outcome) = step.view.outcome() else { return Ok(Ok(Approach::Rejoin(last))) };
        let (is_counted, has_failed) = (self.past.is_counted(&last), outcome.ending.failure().is_some());
        if !is_counted && (has_failed || !self.still_counts(&step)) {
            self.count(&last, outcome)?;
        }
        Ok(if !self.still_counts(&step) {
            self.outdate(vec![call.key.clone()])?;
            turns.clear();
            Ok(Approach::Start)
        } else if has_failed {
            turns.push(last.clone());
            Ok(Approach::Continue(last))
        } else if is_counted {
            Err(step)
        } else {
            Ok(Approach::Rejoin(last))
        })
    }

    /// Whether a step in a worktree has its work still. Those in the workspace were seen to when the run was resumed.
    fn still_counts(&self, step: &Answered) -> bool {
        let (sessions, session) = (&self.steps.sessions, &step.view.id.session);
        let is_applied =
            |session: &SessionId| sessions.applied_files(session).is_ok_and(|files| !files.is_empty());
        step.view.place == Place::Workspace
            || !step.view.outcome().is_some_and(has_changes)
            || is_applied(session)
            || sessions.unapplied_files(session).is_some_and(|count| count > 0)
            || (self.past.is_beaten(session) && self.past.applied.iter().any(is_applied))
    }

    fn count_start(&mut self, approach: &Approach) -> Result<(), Failure> {
        if matches!(approach, Approach::Rejoin(_)) {
            return Ok(());
        }
        if self.started == self.settings.max_agents {
            let cause = format!("The run has started its limit of {} agents (max_agents).", self.started);
            return Err(Failure::new(Reason::Budget, cause).and(Remedy::RaiseBudget(Spender::Run)));
        }
        self.started += 1;
        Ok(())
    }

    fn invent(&mut self, id: CallId, row: usize, Call { mut request, shape, .. }: Call) {
        let session = request.session_id.take().map_or(format!("dry-run-{}", row + 1), |id| id.to_string());
        request.files.retain(|reference| !reference.starts_with("session:"));
        match self.steps.sessions.rehearse_step(&request, self.steps.root(), self.steps.run_id()) {
            Ok(backend) => {
                let mut result = self.inventor.result(&request, &session, &backend);
                self.tally.step(row).backend = Some(backend);
                self.tally.end(row, Ending::Success);
                let answer = if request.output_schema.is_some() { "output" } else { "result" };
                self.ready.push_back((
                    id,
                    Response::Value(if shape == Shape::Answer { result[answer].take() } else { result }),
                ));
            }
            Err(rejection) => {
                self.tally.end(row, Ending::Error(*rejection.failure.clone()));
                self.refuse(id, *rejection.failure);
            }
        }
    }

    fn begin_apply(
        &mut self,
        id: CallId,
        session: Option<Value>,
        paths: Option<Value>,
    ) -> Result<(), Failure> {
        let misused = || {
            Failure::invalid(
                "apply() was given no step of this run.",
                "Give it what run() returned for a task with isolation 'worktree'.",
            )
        };
        let session = session.and_then(|session| SessionId::deserialize(session).ok());
        let session = session
            .filter(|session| self.settings.dry_run || self.tally.has_session(session))
            .ok_or_else(misused)?;
        let paths = paths
            .map(Vec::<String>::deserialize)
            .transpose()
            .map_err(|_| Failure::invalid("`paths` is no list of strings.", Remedy::CorrectOrLeaveOut))?;
        let row = self.tally.add("apply", None, Work::Apply);
        self.tally.step(row).session = Some(session.clone()).filter(|_| !self.settings.dry_run);
        let (steps, is_dry) = (self.steps, self.settings.dry_run);
        let applying = async move {
            let report = if is_dry {
                Ok(Applied::default())
            } else {
                steps.apply(&session, paths.unwrap_or_default()).await
            };
            Finished { id, row, result: Performed::Apply(report) }
        };
        self.running.push(applying.boxed_local());
        Ok(())
    }

    fn nested(&self, name: Option<Value>, args: Option<Value>) -> Result<Response, Failure> {
        let (config, root, name) =
            (&self.performance.assignment.config, self.steps.root(), name.unwrap_or_default());
        let workflow = match (name.as_str(), name["scriptPath"].as_str()) {
            (Some(name), _) => library::find(name, config, root)?,
            (_, Some(path)) => {
                let rules = Rules::new(config, Permission::ReadOnly, root, &ToolLimits::default())?;
                library::read_file(
                    &rules
                        .readable(path.as_ref())
                        .map_err(|why| Failure::invalid(why, "Name a file in the workspace."))?,
                )?
            }
            (None, None) => {
                return Err(Failure::invalid(
                    "workflow() was given no name.",
                    "Give it one, or {scriptPath}.",
                ));
            }
        };
        let args = args.map_or(Given::Nothing, Given::Json).resolve(workflow.parameters.as_ref(), None)?;
        Ok(Response::Workflow(workflow.source, args))
    }

    fn finish(&mut self, Finished { id, row, result }: Finished) -> Result<(), Failure> {
        match result {
            Performed::Agent { shape, earlier, result } => {
                self.finish_agent(id, row, shape, &earlier, *result)
            }
            Performed::Apply(Ok(Applied { report, has_written })) => {
                let conflict = || {
                    Failure::failed(format!(
                        "Nothing was applied, because of conflicts in {}.",
                        report.conflicts.join(", ")
                    ))
                };
                self.tally.end(
                    row,
                    if report.conflicts.is_empty() { Ending::Success } else { Ending::Error(conflict()) },
                );
                report
                    .notes
                    .iter()
                    .filter(|_| report.conflicts.is_empty())
                    .for_each(|note| self.tally.note(note.clone()));
                self.ready.push_back((id, Response::Value(json!(report))));
                if has_written { self.outdate_readers() } else { Ok(()) }
            }
            Performed::Apply(Err(failure)) => {
                self.tally.end(row, Ending::Error(failure.clone()));
                self.refuse(id, failure);
                Ok(())
            }
        }
    }

    fn finish_agent(
        &mut self,
        id: CallId,
        row: usize,
        shape: Shape,
        earlier: &[TurnId],
        result: Result<Answered, Failure>,
    ) -> Result<(), Failure> {
        let failure = match &result {
            Ok(step) => {
                self.tally.end_agent(row, step, false);
                let outcome = step.view.outcome().cloned().unwrap_or_default();
                if has_changes(&outcome) {
                    self.outdate_readers()?;
                }
                self.count(&step.view.id, &outcome)?;
                self.note_spent_limits(&outcome);
                outcome.ending.failure().cloned()
            }
            Err(failure) => {
                self.tally.end(row, Ending::Error(failure.clone()));
                Some(failure.clone())
            }
        };
        // A step that died is the script's to deal with. A call that could not be made is not.
        match (
            failure.filter(|failure| failure.reason == Reason::InvalidRequest || is_of_whole_run(failure)),
            result,
        ) {
            (Some(failure), _) => self.refuse(id, failure),
            (None, Ok(step)) => {
                self.ready.push_back((id, Response::Value(self.value_of(step, shape, earlier))))
            }
            (None, Err(_)) if shape == Shape::Answer => {
                self.ready.push_back((id, Response::Value(Value::Null)))
            }
            (None, Err(failure)) => self
                .ready
                .push_back((id, Response::Value(json!(ReportJson::new(&failure.into(), Front::Run))))),
        }
        Ok(())
    }

    fn count(&mut self, turn: &TurnId, outcome: &Outcome) -> Result<(), Failure> {
        self.tally.add_usage(outcome.usage);
        self.steps.record(&Entry::Ended { turn: turn.clone(), has_changes: has_changes(outcome) })
    }

    fn note_spent_limits(&self, outcome: &Outcome) {
        let own =
            self.performance.assignment.submission.task.budget.check(&self.tally.usage, Spender::Run).err();
        let failure = outcome.ending.failure();
        if let Some(spent) = failure.filter(|failure| is_of_whole_run(failure)).cloned().or(own) {
            self.steps.spent_budget.replace(Some(spent));
        }
        // The step has waited out any limit that would pass.
        if let Some(spent) = failure.filter(|failure| failure.reason == Reason::Quota) {
            self.steps.spent_quotas.borrow_mut().insert(outcome.backend.clone(), spent.clone());
        }
    }

    fn value_of(&self, step: Answered, shape: Shape, earlier: &[TurnId]) -> Value {
        let outcome = step.view.outcome().cloned().unwrap_or_default();
        match (shape, &outcome.ending) {
            (Shape::Answer, Ending::Error(_) | Ending::Partial(Shortfall::InvalidOutput)) => Value::Null,
            (Shape::Answer, Ending::Partial(Shortfall::Limit)) if outcome.output.is_none() => Value::Null,
            (Shape::Answer, _) => outcome.output.unwrap_or(step.answer.into()),
            (Shape::WholeResult, _) => {
                let mut result =
                    ReportJson::new(&Report::Turn { turn: Box::new(step), earlier: Vec::new() }, Front::Run);
                // To the script, the turns that were cut short are part of this one.
                let cut_short = earlier
                    .iter()
                    .flat_map(|turn| self.steps.sessions.read_step(turn))
                    .filter_map(|it| it.view.outcome()?.changes.clone());
                let mut by_path = BTreeMap::new();
                cut_short
                    .flatten()
                    .chain(result.changes.iter().flatten().cloned())
                    .for_each(|change| _ = by_path.entry(change.path.clone()).or_insert(change));
                result.changes = result.changes.map(|_| by_path.into_values().collect());
                json!(result)
            }
        }
    }

    fn refuse(&mut self, id: CallId, failure: Failure) {
        self.ready.push_back((id, Response::Refusal(failure.to_string())));
        self.refusals.insert(id, failure);
    }

    /// The files have changed, so what a step once saw in them is no answer for a call that is still to come.
    fn outdate_readers(&mut self) -> Result<(), Failure> {
        let readers = self.past.take_readers();
        self.outdate(readers)
    }

    fn outdate(&mut self, calls: Vec<String>) -> Result<(), Failure> {
        self.past.forget(&calls);
        if calls.is_empty() { Ok(()) } else { self.steps.record(&Entry::Outdated { calls }) }
    }

    /// Stops whatever is still running, and counts it.
    async fn end_steps(&mut self) {
        self.steps.stopping.cancel();
        let mut failures = Vec::new();
        while let Some(finished) = self.running.next().await {
            failures.extend(self.finish(finished).err());
        }
        let strays = if self.settings.dry_run { Vec::new() } else { self.past.take_strays() };
        for step in
            futures::future::join_all(strays.iter().map(|turn| self.steps.follow(turn, "an earlier step")))
                .await
                .iter()
                .flatten()
        {
            failures.extend(step.view.outcome().and_then(|outcome| self.count(&step.view.id, outcome).err()));
        }
        failures.iter().for_each(|failure| self.tally.note(failure.to_string()));
    }

    fn changes(&mut self) -> Option<Vec<Change>> {
        if self.settings.dry_run
            || self.performance.assignment.submission.task.permission == Permission::ReadOnly
        {
            return None;
        }
        self.steps
            .sessions
            .changes_of_run(self.steps.run_id())
            .inspect_err(|failure| self.tally.note(failure.to_string()))
            .ok()
    }
}

fn has_changes(outcome: &Outcome) -> bool {
    outcome.changes.as_ref().is_some_and(|changes| !changes.is_empty())
}
