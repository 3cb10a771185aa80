//! What a run's earlier turns have left for each call.

use std::collections::{HashMap, HashSet};

use crate::domain::{SessionId, TurnId};
use crate::store::{Entry, Journal};

#[derive(Default)]
pub struct Past {
    /// For each call that the script has yet to make again, its turns in order. Each but the last was cut short.
    unclaimed: HashMap<String, Vec<TurnId>>,
    /// Those that are known to have ended, with whether they changed anything.
    ended: HashMap<TurnId, bool>,
    beaten: HashSet<SessionId>,
    /// The sessions that the run has applied, or tried to.
    pub applied: HashSet<SessionId>,
    /// Those of all its steps.
    pub sessions: HashSet<SessionId>,
    unended: Vec<TurnId>,
}

impl Past {
    pub fn new(journal: Journal) -> Self {
        let (mut past, mut call_of) = (Self::default(), HashMap::new());
        for entry in journal.0 {
            match entry {
                Entry::Starting { call, turn, .. } => {
                    // A turn that never started has left its number to another.
                    if let Some(earlier) = call_of.insert(turn.clone(), call.clone()) {
                        past.unclaimed.entry(earlier).or_default().retain(|known| *known != turn);
                    }
                    past.sessions.insert(turn.session.clone());
                    past.unclaimed.entry(call).or_default().push(turn);
                }
                Entry::Ended { turn, has_changes } => drop(past.ended.insert(turn, has_changes)),
                Entry::Outdated { calls } => past.forget(&calls),
                Entry::Applying { session, .. } => drop(past.applied.insert(session)),
                Entry::Beaten { session } => drop(past.beaten.insert(session)),
                Entry::NotApplied { .. } => {}
            }
        }
        past.unended = call_of.into_keys().filter(|turn| !past.ended.contains_key(turn)).collect();
        past
    }

    pub fn forget(&mut self, calls: &[String]) {
        calls.iter().for_each(|call| drop(self.unclaimed.remove(call)));
    }

    pub fn claim(&mut self, call: &str) -> Vec<TurnId> {
        let turns = self.unclaimed.remove(call).unwrap_or_default();
        self.unended.retain(|turn| !turns.contains(turn));
        turns
    }

    pub fn is_counted(&self, turn: &TurnId) -> bool {
        self.ended.contains_key(turn)
    }

    pub fn is_beaten(&self, session: &SessionId) -> bool {
        self.beaten.contains(session)
    }

    /// Takes out the calls that only looked at the files, for when those have changed.
    pub fn take_readers(&mut self) -> Vec<String> {
        let only_read = |turns: &Vec<TurnId>| turns.iter().all(|turn| self.ended.get(turn) == Some(&false));
        self.unclaimed.extract_if(|_, turns| only_read(turns)).map(|(call, _)| call).collect()
    }

    /// The turns that a killed run left, and that the script has not asked for again.
    pub fn take_strays(&mut self) -> Vec<TurnId> {
        std::mem::take(&mut self.unended)
    }
}
