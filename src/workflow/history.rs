//! What the journal of a run's earlier turns says of each call, and of the order in which things happened.

use std::collections::{HashMap, HashSet};

use crate::domain::{SessionId, TurnId};
use crate::store::{RunEntry, RunJournal, StepStart, Wrote};

/// The index of an entry in the journal. It tells which of two things happened first.
pub type JournalPosition = usize;

#[derive(Default)]
pub struct RunHistory {
    /// For each call that the script has yet to make again, its turns in order.
    unclaimed: HashMap<String, Vec<TurnId>>,
    turns: HashMap<TurnId, EarlierStep>,
    /// The writes in the workspace that still count, in order.
    writes: Vec<(JournalPosition, WorkspaceWrite)>,
    /// When each session of the run was last given a prompt.
    last_prompts: HashMap<SessionId, JournalPosition>,
    beaten: HashSet<SessionId>,
    made_good: HashSet<TurnId>,
    /// The sessions that the run has applied, or tried to.
    pub applied: HashSet<SessionId>,
    /// The turns that a killed run left, and that the script has not asked for again.
    pub orphans: Vec<TurnId>,
}

pub struct EarlierStep {
    pub start: StepStart,
    pub began: JournalPosition,
    /// `None` until its usage has been added to the run's.
    pub ended: Option<(JournalPosition, Wrote)>,
}

#[derive(PartialEq)]
pub enum WorkspaceWrite {
    Call(String),
    Apply { session: SessionId, act: usize },
}

impl RunHistory {
    pub fn new(journal: RunJournal) -> Self {
        let mut history = Self::default();
        for (position, entry) in journal.0.into_iter().enumerate() {
            history.read(position, entry);
        }
        let unended = history.turns.values().filter(|step| step.ended.is_none());
        history.orphans = unended.map(|step| step.start.turn.clone()).collect();
        history
    }

    pub fn read(&mut self, now: JournalPosition, entry: RunEntry) {
        match entry {
            RunEntry::Starting(start) => {
                let turn = start.turn.clone();
                // A turn that was journalled and never started has left its number to this one.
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
                self.turns.insert(turn, EarlierStep { start, began: now, ended: None });
            }
            RunEntry::Ended { turn, wrote, .. } => {
                let Some(turn) = self.turns.get_mut(&turn) else { return };
                turn.ended = Some((now, wrote));
                if wrote == Wrote::InWorkspace && !turn.start.is_recheck {
                    self.writes.push((now, WorkspaceWrite::Call(turn.start.call.clone())));
                }
            }
            RunEntry::Outdated { calls } => {
                calls.iter().for_each(|call| drop(self.unclaimed.remove(call)));
                self.writes
                    .retain(|(_, writer)| !matches!(writer, WorkspaceWrite::Call(call) if calls.contains(call)));
            }
            RunEntry::Applying { session, act } => {
                self.applied.insert(session.clone());
                self.writes.push((now, WorkspaceWrite::Apply { session, act }));
            }
            RunEntry::NotApplied { session, act } => {
                let apply = WorkspaceWrite::Apply { session, act };
                self.writes.retain(|(_, writer)| *writer != apply);
            }
            RunEntry::Reverted { session: reverted } => self.writes.retain(
                |(_, writer)| !matches!(writer, WorkspaceWrite::Apply { session, .. } if *session == reverted),
            ),
            RunEntry::Beaten { session } => drop(self.beaten.insert(session)),
            RunEntry::MadeGood { turn } => drop(self.made_good.insert(turn)),
        }
    }

    /// Takes the earlier turns of a call that the script has now made again.
    pub fn claim(&mut self, call: &str) -> Vec<TurnId> {
        let turns = self.unclaimed.remove(call).unwrap_or_default();
        self.orphans.retain(|turn| !turns.contains(turn));
        turns
    }

    /// For a turn that [`Self::claim`] gave, or an orphan.
    pub fn turn(&self, id: &TurnId) -> &EarlierStep {
        &self.turns[id]
    }

    pub fn count_sessions(&self) -> usize {
        self.last_prompts.len()
    }

    pub fn writes(&self) -> &[(JournalPosition, WorkspaceWrite)] {
        &self.writes
    }

    pub fn has_written_since(&self, position: JournalPosition) -> bool {
        self.writes.last().is_some_and(|(at, _)| *at > position)
    }

    pub fn has_prompted_since(&self, session: &SessionId, position: JournalPosition) -> bool {
        self.last_prompts.get(session).is_some_and(|at| *at > position)
    }

    pub fn is_beaten(&self, session: &SessionId) -> bool {
        self.beaten.contains(session)
    }

    pub fn is_made_good(&self, turn: &TurnId) -> bool {
        self.made_good.contains(turn)
    }

    /// The unclaimed calls that changed no file. `is_wanted` picks among them by their first turn.
    pub fn readers(&self, is_wanted: impl Fn(&EarlierStep) -> bool) -> Vec<String> {
        let only_read = |turn: &TurnId| matches!(self.turn(turn).ended, Some((_, Wrote::Nowhere)));
        let is_such = |turns: &[TurnId]| {
            turns.iter().all(only_read) && turns.first().is_some_and(|first| is_wanted(self.turn(first)))
        };
        self.unclaimed.iter().filter(|(_, turns)| is_such(turns)).map(|(call, _)| call.clone()).collect()
    }
}
