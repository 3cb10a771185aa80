//! What the calls to one server share.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use super::repeats::Repeats;
use crate::session::Sessions;

#[derive(Clone)]
pub struct ServerState {
    pub sessions: Sessions,
    /// The ids of the approvals that a person is being shown, so that two waits do not ask twice.
    pub asking: Arc<Mutex<HashSet<String>>>,
    pub repeats: Arc<Mutex<Repeats>>,
}

impl ServerState {
    pub fn new(sessions: Sessions) -> Self {
        Self { sessions, asking: Arc::default(), repeats: Arc::default() }
    }
}
