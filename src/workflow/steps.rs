//! Doing what a script has asked for: starting a step and following it to its end, or applying a worktree.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;

use tokio::sync::{Mutex, RwLock, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::calls::StepCall;
use super::nested::StepBounds;
use crate::domain::text::head;
use crate::domain::{
    Engine, Event, Failure, Isolation, Question, Reason, Reply, RunStep, SessionId, Spender, TurnId,
};
use crate::session::{
    self, Answered, CancelScope, Front, Observer, Sessions, StepPlace, Subject, TaskRequest, TurnView, Until,
};
use crate::spending::SharedBudget;
use crate::store::{RunEntry, StepStart, Store};
use crate::worker::RunContext;
use crate::workspace::ApplyReport;

const CUT_SHORT: &str = "This task was cut short before. Part of it may be done, so look before you act.";
const RECHECK: &str = "The workflow was resumed, so the check is run again. Nothing is asked of the agent.";
/// A run that is further behind than this misses lines of progress.
const MAX_UNREAD_UPDATES: usize = 256;

/// What the steps of one turn of a run share.
pub struct Steps<'a> {
    pub sessions: Sessions,
    run_context: RunContext<'a>,
    shared_budget: Option<SharedBudget>,
    /// A step that waits here costs no process.
    places: Semaphore,
    /// An apply needs the workspace to itself.
    workspace: RwLock<()>,
    /// Held from choosing a follow-up's number until its turn is stored.
    numbering: Mutex<()>,
    last_session_number: Cell<usize>,
    /// Why nothing more may start.
    pub spent_budget: RefCell<Option<Failure>>,
    /// By the backend's name.
    pub spent_quotas: RefCell<HashMap<String, Failure>>,
    pub stopping: CancellationToken,
}

/// How a call is to be met, given what the run has done before.
pub enum Approach {
    Start,
    /// It was about to become this turn when the run was killed.
    StartAs(TurnId),
    /// Its last turn ended without a whole answer.
    Continue(TurnId),
    Rejoin(TurnId),
    /// This turn's answer stands, and its check is run again.
    Recheck(Box<TurnView>),
}

impl Approach {
    pub fn starts_an_agent(&self) -> bool {
        !matches!(self, Self::Rejoin(_) | Self::Recheck(_))
    }
}

pub struct Applied {
    pub report: ApplyReport,
    /// False when it was in the workspace already.
    pub has_written: bool,
}

enum StepUpdate {
    Line(String),
    Asked(Question),
}

struct Follower {
    updates: mpsc::Sender<StepUpdate>,
    /// The id of the question that is open.
    open: tokio::sync::watch::Sender<Option<String>>,
}

impl<'a> Steps<'a> {
    pub fn new(run_context: RunContext<'a>, known_sessions: usize) -> Self {
        let submission = &run_context.assignment.submission;
        let config = &run_context.assignment.config;
        let mut env = submission.env.clone();
        // No step can pass this, whatever its call or its agent's file says.
        if submission.task.permission < config.ceiling {
            env.set("AGENT_PERMISSION", submission.task.permission.to_string());
        }
        Self {
            sessions: Sessions::new(env, Front::Run),
            run_context,
            shared_budget: SharedBudget::new(submission.task.budget, Spender::Run),
            places: Semaphore::new(config.settings.max_parallel.get().min(Semaphore::MAX_PERMITS)),
            workspace: RwLock::default(),
            numbering: Mutex::default(),
            last_session_number: Cell::new(known_sessions),
            spent_budget: RefCell::default(),
            spent_quotas: RefCell::default(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn run_id(&self) -> &SessionId {
        &self.run_context.assignment.submission.session.id
    }

    pub fn root(&self) -> &'a Path {
        &self.run_context.assignment.submission.session.workspace
    }

    pub fn record(&self, entry: &RunEntry) -> Result<(), Failure> {
        let assignment = self.run_context.assignment;
        assignment
            .session
            .held
            .add_to_journal(entry)
            .map_err(|error| Store::new(&assignment.config).unwritable(&error))
    }

    /// Returns once the step's turn has ended. An error means that it had none.
    pub async fn perform(
        &self,
        call: &StepCall,
        approach: Approach,
        bounds: StepBounds,
        row: RunStep,
    ) -> Result<Answered, Failure> {
        let _place = self.places.acquire().await;
        // A step that waits for its place holds none of the memory that this takes.
        Box::pin(self.perform_now(call, approach, bounds, row)).await
    }

    async fn perform_now(
        &self,
        call: &StepCall,
        approach: Approach,
        bounds: StepBounds,
        row: RunStep,
    ) -> Result<Answered, Failure> {
        let is_apart = call.request.isolation == Some(Isolation::Worktree);
        let _workspace = if is_apart { None } else { Some(self.workspace.read().await) };
        let turn = match approach {
            Approach::Rejoin(turn) => turn,
            approach => self.start(call, approach, bounds).await?,
        };
        let backend = session::view_step(&self.sessions, &turn).ok().map(|view| view.backend().to_owned());
        self.run_context.reporter.event(Event::Step(RunStep {
            session: Some(turn.session.clone()),
            backend,
            ..row.clone()
        }));
        self.follow(&turn, &row.label).await
    }

    /// Waits for a turn to end, and stops it if the run is stopped.
    pub async fn follow(&self, turn: &TurnId, label: &str) -> Result<Answered, Failure> {
        let (updates, mut unread) = mpsc::channel(MAX_UNREAD_UPDATES);
        let follower = Follower { updates, open: tokio::sync::watch::Sender::new(None) };
        let subjects = [Subject::Turn(turn.clone())];
        let waiting = async {
            session::wait(&self.sessions, &subjects, Until::All, None, &follower).await;
            follower.open.send_replace(None);
            session::wait_until_pooled(&self.sessions, turn).await;
        };
        let mut waiting = std::pin::pin!(waiting);
        let ended = CancellationToken::new();
        let relaying = async {
            while let Some(Some(updates)) = ended.run_until_cancelled(unread.recv()).await {
                match updates {
                    StepUpdate::Line(line) => {
                        self.run_context.reporter.event(Event::Progress { text: format!("{label}: {line}") })
                    }
                    StepUpdate::Asked(question) => {
                        self.pass_on(question, &turn.session, label, &follower).await
                    }
                }
            }
        };
        let ending = async {
            if self.stopping.run_until_cancelled(&mut waiting).await.is_none() {
                session::cancel(&self.sessions, &subjects, CancelScope::OnlyThisTurn).await;
                waiting.await;
            }
            ended.cancel();
        };
        tokio::join!(ending, relaying);
        session::read_step(&self.sessions, turn)
    }

    /// `applied` has every file of that session's that is in the workspace, so that a resumed run gets the same result.
    pub async fn apply(&self, session: &SessionId, paths: Vec<String>) -> Result<Applied, Failure> {
        let _workspace = self.workspace.write().await;
        self.check_going_on()?;
        let earlier = session::applied_files(&self.sessions, session)?;
        if !earlier.is_empty() && session::unapplied_files(&self.sessions, session).unwrap_or(0) == 0 {
            return Ok(Applied {
                report: ApplyReport { applied: earlier, ..ApplyReport::default() },
                has_written: false,
            });
        }
        let act = session::next_operation(&self.sessions, session)?;
        self.record(&RunEntry::Applying { session: session.clone(), act })?;
        let report = session::apply(&self.sessions, session, paths).await;
        let has_written = session::next_operation(&self.sessions, session)? != act;
        if !has_written {
            self.record(&RunEntry::NotApplied { session: session.clone(), act })?;
        }
        Ok(Applied { report: report?, has_written })
    }

    async fn start(
        &self,
        call: &StepCall,
        approach: Approach,
        bounds: StepBounds,
    ) -> Result<TurnId, Failure> {
        let mut request = call.request.clone();
        let mut recheck_of = None;
        self.check_may_start()?;
        match &approach {
            Approach::Continue(last) => {
                request.session_id = Some(last.session.clone());
                request.prompt = request.prompt.map(|prompt| format!("{CUT_SHORT}\n\n{prompt}"));
            }
            Approach::Recheck(last) => {
                request.session_id = Some(last.id.session.clone());
                request.prompt = Some(RECHECK.to_owned());
                request.files.clear();
                recheck_of = Some((last.id.number, last.backend().to_owned()));
            }
            _ => {}
        }
        if recheck_of.is_none() {
            self.check_quota(&request)?;
        }
        let _numbering = if request.session_id.is_some() { Some(self.numbering.lock().await) } else { None };
        let turn = match (approach, &request.session_id) {
            (Approach::StartAs(turn), None) => turn,
            (_, Some(session)) => {
                TurnId { session: session.clone(), number: self.sessions.count_turns(session)? + 1 }
            }
            (_, None) => TurnId { session: self.new_session()?, number: 1 },
        };
        self.record(&RunEntry::Starting(StepStart {
            call: call.key.clone(),
            turn: turn.clone(),
            phase: call.phase.clone(),
            reads: call.request.sessions_referred_to(),
            is_recheck: recheck_of.is_some(),
        }))?;
        let place = StepPlace {
            run: self.run_id().clone(),
            run_submitted: self.run_context.assignment.submitted,
            turn: turn.clone(),
            shared_budgets: self.shared_budget.iter().cloned().chain(bounds.budget).collect(),
            ceiling: bounds.ceiling,
            recheck_of,
        };
        match session::start_step(&self.sessions, request, self.root(), place).await {
            // The turn exists after all: the run sent the same step before it was killed, and that one arrived first.
            Err(_) if self.sessions.count_turns(&turn.session)? >= turn.number => Ok(turn),
            started => started.map_err(|rejection| *rejection.failure),
        }
    }

    fn check_may_start(&self) -> Result<(), Failure> {
        self.check_going_on()?;
        self.spent_budget.borrow().clone().map_or(Ok(()), Err)
    }

    /// Refuses a step if the quota is spent on every backend that it may go to.
    fn check_quota(&self, request: &TaskRequest) -> Result<(), Failure> {
        let spent_quotas = self.spent_quotas.borrow();
        if spent_quotas.is_empty() {
            return Ok(());
        }
        // The step's agent or its session may name the backend.
        let rehearsed = session::rehearse_step(&self.sessions, request, self.root(), self.run_id());
        let task = rehearsed.map_err(|rejection| *rejection.failure)?.task;
        let is_spent = |engine: &Engine| spent_quotas.contains_key(&engine.backend);
        match spent_quotas.get(&task.engine.backend) {
            Some(spent) if task.engines().all(is_spent) => Err(spent.clone()),
            _ => Ok(()),
        }
    }

    fn check_going_on(&self) -> Result<(), Failure> {
        if self.stopping.is_cancelled() {
            Err(Failure::new(Reason::Cancelled, "The run ended before this started."))
        } else {
            Ok(())
        }
    }

    fn new_session(&self) -> Result<SessionId, Failure> {
        loop {
            self.last_session_number.update(|number| number + 1);
            let id =
                format!("{}-{}", head(self.run_id().as_str(), 80), self.last_session_number.get()).parse()?;
            if self.sessions.count_turns(&id)? == 0 {
                return Ok(id);
            }
        }
    }

    /// A step's question is the run's. It may also be answered at the step itself, or lapse there.
    async fn pass_on(&self, question: Question, session: &SessionId, label: &str, follower: &Follower) {
        let id = question.id.clone();
        let mut open = follower.open.subscribe();
        let is_settled = |open: &Option<String>| open.as_ref() != Some(&id);
        let settled = async {
            open.wait_for(is_settled).await.ok();
            Reply::Missing(format!("A question of the step '{label}' was settled there."))
        };
        let question = Question { text: format!("{label}: {}", question.text), ..question };
        let asking = self.run_context.reporter.pass_on(question, settled);
        if let Some(reply) = self.run_context.closing.run_until_cancelled(asking).await
            && !is_settled(&follower.open.borrow().clone())
            && let Err(failure) = session::answer(&self.sessions, session, &id, reply).await
        {
            self.run_context.reporter.note(format!("An answer did not reach the step '{label}': {failure}"));
        }
    }
}

impl Observer for Follower {
    fn step(&self, _: &TurnId, line: &str) {
        // Room is left for a question.
        if self.updates.capacity() > MAX_UNREAD_UPDATES / 2 {
            self.updates.try_send(StepUpdate::Line(line.to_owned())).ok();
        }
    }

    fn asked(&self, _: &TurnId, question: &Question) -> bool {
        if self.open.send_replace(Some(question.id.clone())).as_ref() != Some(&question.id) {
            self.updates.try_send(StepUpdate::Asked(question.clone())).ok();
        }
        true
    }

    fn settled(&self) {
        self.open.send_replace(None);
    }
}
