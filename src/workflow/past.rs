//! What the journal of a run's earlier turns says of each call, and of the order in which things happened.

use std::collections::{HashMap, HashSet};

use crate::domain::{SessionId, TurnId};
use crate::store::{Entry, Journal, Start, Wrote};

/// A place in the journal.
pub type Moment = usize;

#[derive(Default)]
pub struct Past {
    /// For each call that the script has yet to make again, its turns in order.
    unclaimed: HashMap<String, Vec<TurnId>>,
    turns: HashMap<TurnId, PastTurn>,
    /// The writes in the workspace that still count, in order.
    writes: Vec<(Moment, Writer)>,
    /// When each session of the run was last given a prompt.
    last_prompts: HashMap<SessionId, Moment>,
    beaten: HashSet<SessionId>,
    made_good: HashSet<TurnId>,
    /// The sessions that the run has applied, or tried to.
    pub applied: HashSet<SessionId>,
    /// The turns that a killed run left, and that the script has not asked for again.
    pub strays: Vec<TurnId>,
}

pub struct PastTurn {
    pub start: Start,
    pub began: Moment,
    /// `None` until its usage has been added to the run's.
    pub ended: Option<(Moment, Wrote)>,
}

#[derive(PartialEq)]
pub enum Writer {
    Call(String),
    Apply { session: SessionId, act: usize },
}

impl Past {
    pub fn new(journal: Journal) -> Self {
        let mut past = Self::default();
        journal.0.into_iter().enumerate().for_each(|(now, entry)| past.read(now, entry));
        past.strays =
            past.turns.values().filter(|it| it.ended.is_none()).map(|it| it.start.turn.clone()).collect();
        past
    }

    pub fn read(&mut self, now: Moment, entry: Entry) {
        match entry {
            Entry::Starting(start) => {
                let turn = start.turn.clone();
                // A turn that never started has left its number to another.
                if let Some(earlier) = self.turns.get(&turn) {
                    self.unclaimed
                        .entry(earlier.start.call.clone())
                        .or_default()
                        .retain(|known| *known != turn);
                }
                if !start.is_recheck {
                    self.last_prompts.insert(turn.session.clone(), now);
                }
                self.unclaimed.entry(start.call.clone()).or_default().push(turn.clone());
                self.turns.insert(turn, PastTurn { start, began: now, ended: None });
            }
            Entry::Ended { turn, wrote } => {
                let Some(turn) = self.turns.get_mut(&turn) else { return };
                turn.ended = Some((now, wrote));
                if wrote == Wrote::InWorkspace && !turn.start.is_recheck {
                    self.writes.push((now, Writer::Call(turn.start.call.clone())));
                }
            }
            Entry::Outdated { calls } => {
                calls.iter().for_each(|call| drop(self.unclaimed.remove(call)));
                self.writes
                    .retain(|(_, writer)| !matches!(writer, Writer::Call(call) if calls.contains(call)));
            }
            Entry::Applying { session, act } => {
                self.applied.insert(session.clone());
                self.writes.push((now, Writer::Apply { session, act }));
            }
            Entry::NotApplied { session, act } => {
                let apply = Writer::Apply { session, act };
                self.writes.retain(|(_, writer)| *writer != apply);
            }
            Entry::Reverted { session: reverted } => self.writes.retain(
                |(_, writer)| !matches!(writer, Writer::Apply { session, .. } if *session == reverted),
            ),
            Entry::Beaten { session } => drop(self.beaten.insert(session)),
            Entry::MadeGood { turn } => drop(self.made_good.insert(turn)),
        }
    }

    pub fn claim(&mut self, call: &str) -> Vec<TurnId> {
        let turns = self.unclaimed.remove(call).unwrap_or_default();
        self.strays.retain(|turn| !turns.contains(turn));
        turns
    }

    /// For a turn that [`Self::claim`] gave, or a stray.
    pub fn turn(&self, id: &TurnId) -> &PastTurn {
        &self.turns[id]
    }

    pub fn count_sessions(&self) -> usize {
        self.last_prompts.len()
    }

    pub fn writes(&self) -> &[(Moment, Writer)] {
        &self.writes
    }

    pub fn has_written_since(&self, moment: Moment) -> bool {
        self.writes.last().is_some_and(|(at, _)| *at > moment)
    }

    pub fn has_prompted_since(&self, session: &SessionId, moment: Moment) -> bool {
        self.last_prompts.get(session).is_some_and(|at| *at > moment)
    }

    pub fn is_beaten(&self, session: &SessionId) -> bool {
        self.beaten.contains(session)
    }

    pub fn is_made_good(&self, turn: &TurnId) -> bool {
        self.made_good.contains(turn)
    }

    /// The unclaimed calls that only looked at the files, and whose first turn is wanted.
    pub fn readers(&self, is_wanted: impl Fn(&PastTurn) -> bool) -> Vec<String> {
        let only_read = |turn: &TurnId| matches!(self.turn(turn).ended, Some((_, Wrote::Nowhere)));
        let is_such = |turns: &[TurnId]| {
            turns.iter().all(only_read) && turns.first().is_some_and(|first| is_wanted(self.turn(first)))
        };
        self.unclaimed.iter().filter(|(_, turns)| is_such(turns)).map(|(call, _)| call.clone()).collect()
    }
}
