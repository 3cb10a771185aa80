//! A batch's waiting turns, and starting each of them when there is a place for it.
//!
//! Only the first turn of the list stands in the queues. Once it has a [`Ticket`] that each queue has admitted, it goes
//! to a worker. The dispatcher holds those tickets until the turn ends.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::messages::News;
use super::waiting::WaitingTurn;
use super::workers::Workers;
use crate::domain::{Failure, SessionId};
use crate::store::Store;
use crate::worker::protocol::{Dispatched, Update};
use crate::worker::{self, BETWEEN_READINGS, Barrier, Ticket};

pub struct WaitingList {
    waiting: watch::Sender<VecDeque<Entry>>,
    /// True while the first of them waits for a place.
    is_held_up: watch::Sender<bool>,
    /// Our place in the queue that all turns share, while it is kept from one turn for the next.
    kept_ticket: RefCell<Option<Ticket>>,
    pub workers: Workers,
    /// The turns that have left the list and have not ended.
    pub running: TaskTracker,
    pub front_end_gone: CancellationToken,
    news: mpsc::UnboundedSender<News>,
}

struct Entry {
    turn: Rc<WaitingTurn>,
    /// Set for a turn that has been given a worker early. It keeps its place in the list, and gets its tickets here.
    early_worker: Option<oneshot::Sender<Vec<Ticket>>>,
}

/// The tickets with which a turn may run.
enum Tickets {
    Granted(Vec<Ticket>),
    /// For a turn that has been given a worker early.
    Coming(oneshot::Receiver<Vec<Ticket>>),
}

impl WaitingList {
    pub fn new(news: mpsc::UnboundedSender<News>) -> Self {
        Self {
            waiting: watch::Sender::default(),
            is_held_up: watch::Sender::new(false),
            kept_ticket: RefCell::default(),
            workers: Workers::default(),
            running: TaskTracker::new(),
            front_end_gone: CancellationToken::new(),
            news,
        }
    }

    /// Returns once the turn is running, or it is clear that it has to wait.
    pub async fn add(&self, turn: WaitingTurn) {
        let left = turn.left.clone();
        turn.has_waited.set(*self.is_held_up.borrow());
        self.waiting
            .send_modify(|waiting| waiting.push_back(Entry { turn: Rc::new(turn), early_worker: None }));
        left.run_until_cancelled(self.is_held_up.subscribe().wait_for(|is_held_up| *is_held_up)).await;
    }

    /// Starts the turns in order, for ever.
    pub async fn start_turns(self: Rc<Self>) {
        loop {
            self.waiting.subscribe().wait_for(|waiting| !waiting.is_empty()).await.ok();
            let tickets = tokio::select! {
                biased;
                () = self.until_empty() => None,
                tickets = self.wait_for_tickets() => Some(tickets),
            };
            self.is_held_up.send_replace(false);
            if let Some(tickets) = tickets
                && let Some(Entry { turn, early_worker }) = self.take_first(|_| true)
            {
                match (tickets, early_worker) {
                    // Its worker cannot be told of the failure, so the turn runs without a place.
                    (tickets, Some(worker)) => drop(worker.send(tickets.unwrap_or_default())),
                    (Ok(tickets), None) => self.start(turn, Tickets::Granted(tickets)),
                    (Err(failure), None) => self.end(&turn, failure).await,
                }
            }
            if self.waiting.borrow().is_empty() {
                self.kept_ticket.take();
            }
        }
    }

    pub async fn until_empty(&self) {
        self.waiting.subscribe().wait_for(VecDeque::is_empty).await.ok();
    }

    /// Starts a worker for the session, in which its turn goes on waiting.
    pub fn give_worker(self: &Rc<Self>, session: &SessionId) {
        let mut chosen = None;
        self.waiting.send_modify(|waiting| {
            let is_meant = |it: &&mut Entry| it.turn.id.session == *session && it.early_worker.is_none();
            if let Some(entry) = waiting.iter_mut().find(is_meant) {
                let (sender, tickets) = oneshot::channel();
                entry.early_worker = Some(sender);
                chosen = Some((entry.turn.clone(), tickets));
            }
        });
        if let Some((turn, tickets)) = chosen {
            self.start(turn, Tickets::Coming(tickets));
        }
    }

    /// Ends those of the turns that have no worker.
    pub async fn end_where(&self, is_meant: impl Fn(&WaitingTurn) -> bool, why: Failure) {
        let _still_working = self.running.token();
        let take_next = || self.take_first(|it| it.early_worker.is_none() && is_meant(&it.turn));
        let taken: Vec<_> = std::iter::from_fn(take_next).collect();
        self.dismiss_unwanted_workers();
        for Entry { turn, .. } in taken {
            self.end(&turn, why.clone()).await;
        }
    }

    /// Takes the first such turn out of the list.
    fn take_first(&self, is_meant: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let at = self.waiting.borrow().iter().position(is_meant)?;
        let mut taken = None;
        self.waiting.send_modify(|waiting| taken = waiting.remove(at));
        taken
    }

    /// The tickets with which the first turn may run.
    async fn wait_for_tickets(&self) -> Result<Vec<Ticket>, Failure> {
        let first = self.waiting.borrow().front().map(|first| first.turn.clone());
        let turn = first.expect("places are only waited for while a turn waits");
        let queues = turn.queues();
        let mut in_batch = queues.join_batch_queue().await?;
        if let Some(ticket) = in_batch.as_mut().filter(|ticket| ticket.must_wait()) {
            self.note_held_up();
            ticket.admitted(BETWEEN_READINGS, || None).await;
        }
        let mut shared = match self.kept_ticket.take() {
            Some(ticket) => ticket,
            None => queues.join_shared_queue().await?,
        };
        if shared.must_wait() {
            self.note_held_up();
            shared.until_place_is_free(BETWEEN_READINGS, || queues.latest_shared_limit()).await;
            // A turn that waits for its batch's own limit must not keep others from a free place.
            if in_batch.is_none() {
                let successor =
                    shared.successor().map_err(|error| Store::new(&turn.config).unwritable(&error))?;
                self.kept_ticket.replace(Some(successor));
            }
            shared.enter();
        }
        Ok(in_batch.into_iter().chain([shared]).collect())
    }

    fn note_held_up(&self) {
        self.waiting.borrow().iter().for_each(|it| it.turn.has_waited.set(true));
        self.is_held_up.send_replace(true);
    }

    fn start(self: &Rc<Self>, turn: Rc<WaitingTurn>, tickets: Tickets) {
        let list = self.clone();
        self.running.spawn_local(async move {
            match tickets {
                Tickets::Granted(_tickets) => {
                    list.run(&turn, Dispatched::MayRun { has_waited: turn.has_waited.get() }).await;
                }
                Tickets::Coming(tickets) => {
                    list.run_behind_barrier(&turn, tickets).await;
                    // It is still in the list if it was stopped before its place came.
                    list.take_first(|it| Rc::ptr_eq(&it.turn, &turn));
                }
            }
        });
    }

    async fn run_behind_barrier(&self, turn: &WaitingTurn, tickets: oneshot::Receiver<Vec<Ticket>>) {
        let barrier = match Barrier::raise(&turn.queues().folder()) {
            Ok(barrier) => barrier,
            Err(error) => return self.end(turn, Store::new(&turn.config).unwritable(&error)).await,
        };
        let dispatched = Dispatched::MustWait { barrier: barrier.path().to_owned() };
        let hold_tickets = async move {
            let _tickets = tickets.await;
            drop(barrier);
            std::future::pending().await
        };
        tokio::select! {
            () = self.run(turn, dispatched) => {}
            () = hold_tickets => {}
        }
    }

    /// Gives the turn to a worker, and holds the link that keeps it running until it has ended.
    async fn run(&self, turn: &WaitingTurn, dispatched: Dispatched) {
        let started = self.workers.start(turn, dispatched).await;
        self.dismiss_unwanted_workers();
        let mut worker = match started {
            Ok(worker) => worker,
            Err(failure) => return self.end(turn, failure).await,
        };
        turn.left.cancel();
        self.news.send(News::Left(turn.id.clone())).ok();
        let update = tokio::select! {
            update = worker.link.receiver.next() => update,
            () = self.front_end_gone.cancelled(), if !turn.submission.task.detach => return,
        };
        let Some(Update::Ended(unsaved)) = update else {
            worker::recover_once_gone(&turn.folder(), &turn.config).await;
            return drop(self.news.send(News::Ended(turn.id.clone(), None)));
        };
        if let Some(key) = turn.reuse_key.clone().filter(|_| unsaved.is_none()) {
            self.workers.keep(key, worker);
            self.dismiss_unwanted_workers();
        }
        self.news.send(News::Ended(turn.id.clone(), unsaved)).ok();
    }

    async fn end(&self, turn: &WaitingTurn, why: Failure) {
        let _still_working = self.running.token();
        turn.end(why).await;
        self.news.send(News::Ended(turn.id.clone(), None)).ok();
    }

    fn dismiss_unwanted_workers(&self) {
        let waiting = self.waiting.borrow();
        self.workers
            .dismiss_unless(|key| waiting.iter().any(|it| it.early_worker.is_none() && it.turn.fits(key)));
    }
}
