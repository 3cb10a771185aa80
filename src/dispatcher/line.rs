//! A batch's waiting turns, and starting each of them when there is a place for it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::messages::News;
use super::waiting::WaitingTurn;
use super::workers::Workers;
use crate::domain::{Failure, SessionId};
use crate::store::Store;
use crate::worker::protocol::{Dispatched, Update};
use crate::worker::{self, BETWEEN_READINGS, Queues, Ticket};

pub struct Line {
    waiting: watch::Sender<VecDeque<WaitingTurn>>,
    /// True while the first of them waits for a place.
    is_held_up: watch::Sender<bool>,
    /// Our place in the queue that all turns share, while it is kept from one turn for the next.
    kept_place: RefCell<Option<Ticket>>,
    pub workers: Workers,
    /// The turns that have left the line and have not ended.
    pub running: TaskTracker,
    pub front_end_gone: CancellationToken,
    news: mpsc::UnboundedSender<News>,
}

impl Line {
    pub fn new(news: mpsc::UnboundedSender<News>) -> Self {
        Self {
            waiting: watch::Sender::default(),
            is_held_up: watch::Sender::new(false),
            kept_place: RefCell::default(),
            workers: Workers::default(),
            running: TaskTracker::new(),
            front_end_gone: CancellationToken::new(),
            news,
        }
    }

    /// Returns once the turn is running, or it is clear that it has to wait.
    pub async fn add(&self, mut turn: WaitingTurn) {
        let left = turn.left.clone();
        turn.has_waited = *self.is_held_up.borrow();
        self.waiting.send_modify(|waiting| waiting.push_back(turn));
        left.run_until_cancelled(self.is_held_up.subscribe().wait_for(|is_held_up| *is_held_up)).await;
    }

    /// Starts the turns in order, for ever.
    pub async fn start_turns(self: Rc<Self>) {
        loop {
            self.waiting.subscribe().wait_for(|waiting| !waiting.is_empty()).await.ok();
            let places = tokio::select! {
                biased;
                () = self.until_empty() => None,
                places = self.wait_for_places() => Some(places),
            };
            self.is_held_up.send_replace(false);
            match places.zip(self.take(|_| true)) {
                Some((Ok(places), turn)) => self.start(turn, places),
                Some((Err(failure), turn)) => self.end(turn, failure).await,
                None => {}
            }
            if self.waiting.borrow().is_empty() {
                self.kept_place.take();
            }
        }
    }

    pub async fn until_empty(&self) {
        self.waiting.subscribe().wait_for(VecDeque::is_empty).await.ok();
    }

    /// Starts a worker for the session, in which its turn goes on waiting.
    pub fn give_worker(self: &Rc<Self>, session: &SessionId) {
        if let Some(turn) = self.take(|turn| turn.id.session == *session) {
            self.start(turn, Vec::new());
        }
    }

    pub async fn end_where(&self, is_meant: impl Fn(&WaitingTurn) -> bool, why: Failure) {
        let _still_working = self.running.token();
        let turns: Vec<_> = std::iter::from_fn(|| self.take(&is_meant)).collect();
        self.dismiss_unwanted_workers();
        for turn in turns {
            self.end(turn, why.clone()).await;
        }
    }

    /// Takes the first such turn out of the line.
    fn take(&self, is_meant: impl Fn(&WaitingTurn) -> bool) -> Option<WaitingTurn> {
        let at = self.waiting.borrow().iter().position(is_meant)?;
        let mut taken = None;
        self.waiting.send_modify(|waiting| taken = waiting.remove(at));
        taken
    }

    /// The tickets with which the first turn may run.
    async fn wait_for_places(&self) -> Result<Vec<Ticket>, Failure> {
        let first = self.waiting.borrow().front().map(|turn| (turn.submission.clone(), turn.config.clone()));
        let (submission, config) = first.expect("places are only waited for while a turn waits");
        let queues = Queues { submission: &submission, config: &config };
        let mut in_batch = queues.join_batchs_line().await?;
        if let Some(ticket) = in_batch.as_mut().filter(|ticket| ticket.must_wait()) {
            self.note_held_up();
            ticket.admitted(BETWEEN_READINGS, || None).await;
        }
        let mut shared = match self.kept_place.take() {
            Some(ticket) => ticket,
            None => queues.join_shared_line().await?,
        };
        if shared.must_wait() {
            self.note_held_up();
            shared.until_place_is_free(BETWEEN_READINGS, || queues.latest_shared_limit()).await;
            // A turn that waits for its batch's own limit must not keep others from a free place.
            if in_batch.is_none() {
                let successor = shared.successor().map_err(|error| Store::new(&config).unwritable(&error))?;
                self.kept_place.replace(Some(successor));
            }
            shared.enter();
        }
        Ok(in_batch.into_iter().chain([shared]).collect())
    }

    fn note_held_up(&self) {
        self.waiting.send_modify(|waiting| waiting.iter_mut().for_each(|turn| turn.has_waited = true));
        self.is_held_up.send_replace(true);
    }

    fn start(self: &Rc<Self>, turn: WaitingTurn, places: Vec<Ticket>) {
        self.running.spawn_local(self.clone().run(turn, places));
    }

    /// Holds the turn's places, and the link that keeps it running, until it has ended.
    async fn run(self: Rc<Self>, turn: WaitingTurn, places: Vec<Ticket>) {
        let dispatched = if places.is_empty() {
            Dispatched::WithoutPlace
        } else {
            Dispatched::WithPlace { has_waited: turn.has_waited }
        };
        let started = self.workers.start(&turn, dispatched).await;
        self.dismiss_unwanted_workers();
        let mut link = match started {
            Ok(link) => link,
            Err(failure) => return self.end(turn, failure).await,
        };
        turn.left.cancel();
        self.news.send(News::Left(turn.id.clone())).ok();
        let update = tokio::select! {
            update = link.receiver.next() => update,
            () = self.front_end_gone.cancelled(), if !turn.submission.task.detach => return,
        };
        let Some(Update::Ended(unsaved)) = update else {
            worker::recover_once_gone(&turn.folder(), &turn.config).await;
            return drop(self.news.send(News::Ended(turn.id, None)));
        };
        if let Some(key) = turn.reuse_key.filter(|_| unsaved.is_none()) {
            self.workers.keep(key, link);
            self.dismiss_unwanted_workers();
        }
        self.news.send(News::Ended(turn.id, unsaved)).ok();
    }

    async fn end(&self, turn: WaitingTurn, why: Failure) {
        let _still_working = self.running.token();
        turn.end(why).await;
        self.news.send(News::Ended(turn.id, None)).ok();
    }

    fn dismiss_unwanted_workers(&self) {
        let waiting = self.waiting.borrow();
        self.workers.dismiss_unless(|key| waiting.iter().any(|turn| turn.fits(key)));
    }
}
