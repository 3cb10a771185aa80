//! One turn in its worker: the state machine, with a clock, a log and watchers around it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use tokio::sync::{Mutex, broadcast, watch};
use tokio::time::Instant;
use tracing::Span;

use super::admission::{Queues, Waiter};
use super::executor::{Assignment, Controls, Executor, added_later};
use super::protocol::{Submission, Unsaved, Update};
use super::session::Session;
use super::steering::{Steering, UNDELIVERED};
use crate::backend::registry;
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Event, Failure, Reply, Task, Timestamp};
use crate::policy::Masker;
use crate::process::tree;
use crate::store::{EventLog, Prompt, TurnRecord, TurnState};
use crate::turn::{Effect, Ended, Input, Machine, Timing, Work};

/// A watcher that is further behind than this misses steps, and never holds the turn up.
const KEPT_STEPS: usize = 64;

pub struct Job {
    pub submission: Arc<Submission>,
    /// As it was when the turn was submitted.
    pub first_config: Config,
    session: Arc<Session>,
    steering: Arc<Steering>,
    masker: Masker,
    record: RefCell<TurnRecord>,
    log: RefCell<EventLog>,
    /// Puts the session and the turn on each line of `LOG_FILE`.
    span: Span,

    machine: RefCell<Machine>,
    /// The machine's times count from here.
    created: Instant,
    /// Set once the turn has left the queue.
    controls: OnceCell<Controls>,
    must_kill: Cell<bool>,
    /// Set when the machine has ended. Sending to it also has the machine's next deadline read again.
    ended: watch::Sender<Option<Box<Ended>>>,

    has_waited: Cell<bool>,
    announced: watch::Sender<Announced>,
    updates: broadcast::Sender<Update>,
    steps: RefCell<VecDeque<String>>,
    unsaved_answer: RefCell<Option<String>>,
}

/// What the turn's owner and watchers may be told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Announced {
    Nothing,
    /// It is running, or has its place in a queue.
    Acceptance,
    Result,
}

impl Job {
    pub fn new(
        submission: Arc<Submission>,
        config: Config,
        session: Arc<Session>,
        masker: Masker,
        record: TurnRecord,
    ) -> Self {
        let span = tracing::error_span!("turn", session = %session.held.folder.id, turn = record.number);
        let task = &submission.task;
        span.in_scope(|| tracing::info!(engine = %task.engine, level = %task.permission, "submitted"));
        Self {
            machine: RefCell::new(Machine::new(task.clone())),
            log: RefCell::new(session.held.event_log(record.number)),
            submission,
            first_config: config,
            steering: Arc::default(),
            session,
            masker,
            record: RefCell::new(record),
            span,
            created: Instant::now(),
            controls: OnceCell::new(),
            must_kill: Cell::new(false),
            ended: watch::Sender::new(None),
            has_waited: Cell::new(false),
            announced: watch::Sender::new(Announced::Nothing),
            updates: broadcast::Sender::new(KEPT_STEPS),
            steps: RefCell::default(),
            unsaved_answer: RefCell::default(),
        }
    }

    /// Runs the turn to its end, once it holds `running`. Returns whether its result is in the store.
    pub async fn run(&self, running: &Mutex<()>, executor: &Executor) -> bool {
        let admitted = async {
            if running.try_lock().is_err() {
                self.note_waiting();
            }
            let place = running.lock().await;
            let queues = Queues { submission: &self.submission, config: &self.first_config };
            queues.admit(self).await.map(|admission| (place, admission))
        };
        let admitted = tokio::select! {
            biased;
            () = self.until_machine_ends() => None,
            admitted = admitted => admitted.inspect_err(|failure| self.stop(failure.clone())).ok(),
        };
        if let Some((_, admission)) = &admitted {
            self.execute(&admission.config, executor).await;
        }
        if self.must_kill.get() {
            tree::stop_own_with_helpers().await;
        }
        self.store().await
    }

    pub fn number(&self) -> u32 {
        self.record.borrow().number
    }

    pub fn stop(&self, why: Failure) {
        self.feed(Input::Stop(why));
    }

    /// Returns whether that question was still open.
    pub fn answer(&self, question: &str, reply: Reply) -> bool {
        let is_open = self.machine.borrow().open_question().is_some_and(|open| open.id == question);
        self.feed(Input::Answered { question: question.to_owned(), reply });
        is_open
    }

    /// Adds the prompt of `follow_up` to this turn. The error says why it cannot.
    pub fn steer(&self, follow_up: &Submission) -> Result<(), String> {
        let Task { engine, permission, .. } = &self.submission.task;
        if !registry::named(&engine.backend, &self.first_config)
            .is_ok_and(|backend| backend.driver.takes_steering())
        {
            return Err(format!("{} takes no message during a turn", engine.backend));
        }
        // Words can do all that a prompt can.
        if follow_up.task.permission < *permission {
            return Err(format!("the running turn has the level {permission}"));
        }
        if !follow_up.images.is_empty() {
            return Err("an image cannot be added to a running turn".to_owned());
        }
        if !(self.is_undecided() && self.steering.offer(follow_up.prompt.clone())) {
            return Err("the agent had already answered".to_owned());
        }
        let (first, messages) = (&self.submission.prompt, self.steering.all());
        let prompt = Prompt {
            attachments: [first].into_iter().chain(&messages).map(|it| it.attachments.as_str()).collect(),
            request: format!(
                "{}\n\n{}",
                first.request,
                added_later(messages.iter().map(|it| it.request.clone()))
            ),
        };
        let stored = self.session.held.write_prompt(self.number(), &prompt, &self.masker);
        if let Err(error) = stored {
            self.note_unstored("The message that was sent during the turn", &error);
        }
        Ok(())
    }

    pub fn is_undecided(&self) -> bool {
        self.machine.borrow().is_undecided()
    }

    pub async fn accepted(&self) {
        self.announced.subscribe().wait_for(|announced| *announced >= Announced::Acceptance).await.ok();
    }

    /// What a new watcher has missed, and what comes from now on.
    pub fn watch(&self) -> (Vec<Update>, broadcast::Receiver<Update>) {
        let mut missed: Vec<_> = self.steps.borrow().iter().cloned().map(Update::Step).collect();
        missed.extend(self.machine.borrow().open_question().cloned().map(Update::Asked));
        (missed, self.updates.subscribe())
    }

    pub fn has_ended(&self) -> bool {
        *self.announced.borrow() == Announced::Result
    }

    pub async fn ended(&self) -> Update {
        self.announced.subscribe().wait_for(|announced| *announced == Announced::Result).await.ok();
        let answer = self.unsaved_answer.borrow().as_ref().map(|it| self.masker.mask_known(it).into_owned());
        Update::Ended(answer.map(|answer| Box::new(Unsaved { turn: self.record.borrow().clone(), answer })))
    }

    /// A last try, in case there is room by now.
    pub fn store_again(&self) {
        if let Some(answer) = self.unsaved_answer.borrow().as_ref() {
            let mut record = self.record.borrow().clone();
            record.notes.pop();
            if let Err(error) = self.session.held.finish_turn(&record, answer, &self.masker) {
                self.span
                    .in_scope(|| tracing::error!(%error, "the result is lost, as it still cannot be stored"));
            }
        }
    }

    async fn execute(&self, config: &Config, executor: &Executor) {
        let (controls, mut inputs) = executor.begin(Assignment {
            submission: self.submission.clone(),
            config: config.clone(),
            session: self.session.clone(),
            steering: self.steering.clone(),
            masker: self.masker.clone(),
            number: self.number(),
            submitted: self.record.borrow().submitted,
            span: self.span.clone(),
        });
        self.controls.get_or_init(|| controls);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        // Each step of a run watches for its own stall.
        let is_run = self.submission.task.run.is_some();
        self.feed(Input::Admitted(Timing {
            stall: seconds(if is_run { u32::MAX } else { config.settings.stall_timeout_secs.get() }),
            retry: seconds(config.settings.retry_secs),
            approval: seconds(config.settings.approval_timeout_secs.get()),
        }));
        let mut changes = self.ended.subscribe();
        while changes.borrow_and_update().is_none() {
            let deadline = self.machine.borrow().next_deadline().map(|deadline| self.created + deadline);
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => self.feed(Input::Tick),
                Some(input) = inputs.next() => self.feed(input),
                _ = changes.changed() => {}
            }
            // A backend that floods us must not keep a stop from being read.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn until_machine_ends(&self) {
        self.ended.subscribe().wait_for(Option::is_some).await.ok();
    }

    fn feed(&self, input: Input) {
        let _span = self.span.enter();
        let effects = self.machine.borrow_mut().handle(self.created.elapsed(), input);
        effects.into_iter().for_each(|effect| self.apply(effect));
        self.ended.send_modify(|_| {});
    }

    fn apply(&self, effect: Effect) {
        let controls = || self.controls.get().expect("a turn has no work until it has left the queue");
        match effect {
            Effect::Start(work) => {
                trace_work(&work);
                controls().start(work);
            }
            Effect::Tell(reply) => controls().tell(reply),
            Effect::StopScanning => controls().stop_scanning(),
            Effect::Kill => self.must_kill.set(true),
            Effect::Log(event) => self.log(&event),
            Effect::Run => {
                self.record.borrow_mut().started.get_or_insert_with(|| {
                    tracing::info!("started");
                    Timestamp::now()
                });
                self.save_state(TurnState::Running);
                self.announce(Announced::Acceptance);
                self.updates.send(Update::Settled).ok();
            }
            Effect::Ask(question) => {
                self.save_state(TurnState::Waiting(question.clone()));
                self.updates.send(Update::Asked(question)).ok();
            }
            Effect::End(ended) => drop(self.ended.send_replace(Some(ended))),
        }
    }

    fn log(&self, event: &Event) {
        trace_event(event);
        let logged = self.log.borrow_mut().append(event, &self.masker);
        if let Err(error) = logged {
            self.note_unstored("The rest of this turn's events", &error);
        }
        if let Some(line) = event.step() {
            let mut steps = self.steps.borrow_mut();
            if steps.len() == KEPT_STEPS {
                steps.pop_front();
            }
            steps.push_back(line.clone());
            self.updates.send(Update::Step(line)).ok();
        }
    }

    /// A passing state that cannot be stored is no reason to lose the turn.
    fn save_state(&self, state: TurnState) {
        self.record.borrow_mut().state = state;
        let saved = self.session.held.save_turn(&self.record.borrow());
        if let Err(error) = saved {
            self.note_unstored("The state of this turn", &error);
        }
    }

    fn note_unstored(&self, what: &str, error: &std::io::Error) {
        let note = super::session::unstored(what, error);
        let notes = &mut self.record.borrow_mut().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    async fn store(&self) -> bool {
        let Ended { outcome, text, answered_by } =
            *self.ended.send_replace(None).expect("the machine has ended");
        let (backend, reason) = (&outcome.backend, outcome.ending.reason().map(|reason| reason.to_string()));
        let error = outcome.ending.failure().map(ToString::to_string);
        self.span
            .in_scope(|| tracing::info!(backend, reason, error, ms = outcome.execution_ms, "turn ended"));
        if let Some(backend @ 1..) = answered_by
            && let Err(error) = self.session.keep_to_fallback(&self.submission.task, backend)
        {
            self.span.in_scope(|| self.note_unstored("The backend for follow-ups", &error));
        }
        if !self.steering.waiting().is_empty() {
            self.record.borrow_mut().notes.push(UNDELIVERED.to_owned());
        }
        self.record.borrow_mut().state = TurnState::Ended(Box::new(outcome));
        let (session, record, masker) =
            (self.session.clone(), self.record.borrow().clone(), self.masker.clone());
        let (stored, text) =
            blocking(move || (session.held.finish_turn(&record, &text, &masker), text)).await;
        if let Err(error) = &stored {
            self.span.in_scope(|| tracing::error!(%error, "the result cannot be stored"));
            let note = format!("This result could not be stored ({error}), so keep what you need of it.");
            self.record.borrow_mut().notes.push(note);
            self.unsaved_answer.replace(Some(text));
        }
        self.announce(Announced::Result);
        stored.is_ok()
    }

    fn announce(&self, reached: Announced) {
        self.announced.send_modify(|announced| *announced = reached.max(*announced));
    }
}

impl Waiter for Job {
    fn note_waiting(&self) {
        if !self.has_waited.replace(true) {
            self.span.in_scope(|| tracing::info!("queued"));
        }
        self.announce(Announced::Acceptance);
    }

    fn has_waited(&self) -> bool {
        self.has_waited.get()
    }

    fn note_bad_config(&self, error: &Failure) {
        let cause = self.masker.mask(&error.to_string()).into_owned();
        self.feed(Input::Event(Event::Delayed { cause }));
    }
}

fn trace_work(work: &Work) {
    match work {
        Work::Prompt { is_repeat, .. } => tracing::info!(is_repeat, "prompting"),
        Work::Examine { .. } => tracing::info!("stopping the backend"),
        Work::Check => tracing::info!("checking"),
        Work::Close { .. } => tracing::info!("closing"),
    }
}

/// The events are masked already. What the agent says stays out of the log, as prompts do.
fn trace_event(event: &Event) {
    match event {
        Event::Attempt { backend, model } => tracing::info!(backend, model, "attempt"),
        Event::Retry { cause, wait_ms } => tracing::warn!(cause, wait_ms, "retrying"),
        Event::Delayed { cause } => tracing::warn!(cause, "delayed"),
        Event::Note { text } | Event::Warned { text } => tracing::info!(text, "note"),
        Event::Checked(report) => tracing::info!(passed = report.passed, "checked"),
        Event::Asked { .. } => tracing::info!("asked"),
        Event::Answered { reply } => tracing::info!(is_allowed = reply.allows(), "answered"),
        Event::Denied { .. } | Event::Blocked(_) => tracing::info!(step = event.step(), "refused"),
        Event::Started { .. } => tracing::debug!(step = event.step(), "call"),
        Event::Usage(usage) => {
            tracing::debug!(usage.input_tokens, usage.output_tokens, usage.cost_usd, "used")
        }
        _ => {}
    }
}
