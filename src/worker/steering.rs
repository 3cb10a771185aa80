//! The messages that a caller sends to a turn while it runs. The keeper puts them in, and the executor takes them out.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::store::Prompt;

/// The note on a turn that still had a message waiting.
pub const UNDELIVERED: &str =
    "The turn ended before the agent got the message that was sent to it. The next turn repeats it.";

#[derive(Default)]
pub struct Steering {
    state: Mutex<State>,
    arrived: Notify,
}

#[derive(Default)]
struct State {
    messages: Vec<Prompt>,
    /// How many of them the backend has been given.
    delivered: usize,
    is_closed: bool,
}

impl Steering {
    /// Returns false if the agent has given its answer, and would not get the message.
    pub fn offer(&self, message: Prompt) -> bool {
        let mut state = self.lock();
        if !state.is_closed {
            state.messages.push(message);
            self.arrived.notify_one();
        }
        !state.is_closed
    }

    pub fn all(&self) -> Vec<Prompt> {
        self.lock().messages.clone()
    }

    pub fn waiting(&self) -> Vec<Prompt> {
        let state = self.lock();
        state.messages[state.delivered..].to_vec()
    }

    pub async fn until_waiting(&self) {
        while self.waiting().is_empty() {
            self.arrived.notified().await;
        }
    }

    /// Returns the first `count` of those that were waiting.
    pub fn note_delivered(&self, count: usize) -> Vec<Prompt> {
        let mut state = self.lock();
        state.delivered += count;
        state.messages[state.delivered - count..state.delivered].to_vec()
    }

    /// For a backend that is given the task anew, and may have none of them.
    pub fn start_over(&self) {
        self.lock().delivered = 0;
    }

    pub fn open(&self) {
        self.lock().is_closed = false;
    }

    /// Takes no more messages, unless one is waiting. Returns whether it has closed.
    pub fn close_if_all_delivered(&self) -> bool {
        let mut state = self.lock();
        state.is_closed = state.delivered == state.messages.len();
        state.is_closed
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
