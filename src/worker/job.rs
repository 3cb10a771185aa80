//! A turn as its watchers and its stoppers see it.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;

use tokio::sync::{broadcast, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::protocol::{Reply, Submission, Unsaved, Update};
use super::session::Session;
use crate::config::Config;
use crate::domain::{Failure, Outcome, Timestamp};
use crate::policy::Masker;
use crate::store::{Question, TurnRecord, TurnState};

/// A watcher that is further behind than this misses steps, and never holds the turn up.
const KEPT_STEPS: usize = 64;

pub struct Job {
    pub submission: Submission,
    first_config: Config,
    config: OnceCell<Config>,
    pub masker: Masker,
    record: RefCell<TurnRecord>,
    stage: watch::Sender<Stage>,
    stop: CancellationToken,
    why_stopped: OnceCell<Failure>,
    updates: broadcast::Sender<Update>,
    steps: RefCell<VecDeque<String>>,
    reply: RefCell<Option<oneshot::Sender<Reply>>>,
    unsaved_answer: RefCell<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    New,
    /// It is running, or has its place in a queue.
    Placed,
    Ended,
}

impl Job {
    pub fn new(submission: Submission, config: Config, masker: Masker, record: TurnRecord) -> Self {
        Self {
            submission,
            first_config: config,
            config: OnceCell::new(),
            masker,
            record: RefCell::new(record),
            stage: watch::Sender::new(Stage::New),
            stop: CancellationToken::new(),
            why_stopped: OnceCell::new(),
            updates: broadcast::Sender::new(KEPT_STEPS),
            steps: RefCell::default(),
            reply: RefCell::default(),
            unsaved_answer: RefCell::default(),
        }
    }

    pub fn config(&self) -> &Config {
        self.config.get().unwrap_or(&self.first_config)
    }

    /// A turn that has waited obeys the rules as they are when it starts.
    pub fn reload_config(&self) -> Result<(), Failure> {
        Config::load(&self.submission.env).map(|config| drop(self.config.set(config)))
    }

    pub fn number(&self) -> u32 {
        self.record.borrow().number
    }

    pub fn submitted(&self) -> Timestamp {
        self.record.borrow().submitted
    }

    /// The first reason given is the one reported.
    pub fn stop(&self, why: Failure) {
        self.why_stopped.get_or_init(|| why);
        self.stop.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Runs `work` until it ends or the turn is stopped.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let result = self.stop.run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(self.why_stopped.get().cloned().expect("a stop has its reason")))
    }

    pub fn place(&self) {
        self.stage.send_modify(|stage| *stage = Stage::Placed.max(*stage));
    }

    pub async fn placed(&self) {
        self.stage.subscribe().wait_for(|stage| *stage >= Stage::Placed).await.ok();
    }

    pub fn start(&self, session: &Session) {
        self.record.borrow_mut().started = Some(Timestamp::now());
        self.set(TurnState::Running, session);
        self.place();
    }

    pub fn step(&self, line: String) {
        let mut steps = self.steps.borrow_mut();
        if steps.len() == KEPT_STEPS {
            steps.pop_front();
        }
        steps.push_back(line.clone());
        self.updates.send(Update::Step(line)).ok();
    }

    /// What a new watcher has missed, and what comes from now on.
    pub fn watch(&self) -> (Vec<Update>, broadcast::Receiver<Update>) {
        let steps = self.steps.borrow().iter().cloned().map(Update::Step).collect::<Vec<_>>();
        (steps.into_iter().chain(self.question().map(Update::Asked)).collect(), self.updates.subscribe())
    }

    pub fn ask(&self, question: Question, session: &Session) -> oneshot::Receiver<Reply> {
        let (sender, receiver) = oneshot::channel();
        self.reply.replace(Some(sender));
        self.set(TurnState::Waiting(question.clone()), session);
        self.updates.send(Update::Asked(question)).ok();
        receiver
    }

    /// Whether that question was still open.
    pub fn answer(&self, question: &str, reply: Reply, session: &Session) -> bool {
        let is_open = self.question().is_some_and(|open| open.id == question);
        if let Some(sender) = self.reply.borrow_mut().take_if(|_| is_open) {
            self.set(TurnState::Running, session);
            sender.send(reply).ok();
        }
        is_open
    }

    fn question(&self) -> Option<Question> {
        match &self.record.borrow().state {
            TurnState::Waiting(question) => Some(question.clone()),
            _ => None,
        }
    }

    /// Whether the result is safely in the store.
    pub fn end(&self, outcome: Outcome, answer: String, session: &Session) -> bool {
        self.record.borrow_mut().state = TurnState::Ended(Box::new(outcome));
        let stored = session.held.finish_turn(&self.record.borrow(), &answer, &self.masker);
        if let Err(error) = &stored {
            let note = format!("This result could not be stored ({error}), so keep what you need of it.");
            self.record.borrow_mut().notes.push(note);
            self.unsaved_answer.replace(Some(answer));
        }
        self.stage.send_replace(Stage::Ended);
        stored.is_ok()
    }

    /// A last try, in case there is room by now.
    pub fn store_again(&self, session: &Session) {
        if let Some(answer) = self.unsaved_answer.borrow().as_ref() {
            let mut record = self.record.borrow().clone();
            record.notes.pop();
            session.held.finish_turn(&record, answer, &self.masker).ok();
        }
    }

    pub fn has_ended(&self) -> bool {
        *self.stage.borrow() == Stage::Ended
    }

    pub async fn ended(&self) -> Update {
        self.stage.subscribe().wait_for(|stage| *stage == Stage::Ended).await.ok();
        let answer = self.unsaved_answer.borrow().as_ref().map(|it| self.masker.mask_known(it).into_owned());
        Update::Ended(answer.map(|answer| Box::new(Unsaved { turn: self.record.borrow().clone(), answer })))
    }

    /// A passing state that cannot be stored is no reason to lose the turn.
    fn set(&self, state: TurnState, session: &Session) {
        self.record.borrow_mut().state = state;
        session.held.save_turn(&self.record.borrow()).ok();
    }
}
