//! One session, read from the store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::mutex::lock;
use super::view::{Pending, TurnView, ViewState, WorkPlace};
use crate::config::Config;
use crate::domain::{CheckReport, Failure, Question, Remedy, TurnId};
use crate::store::{SessionFolder, SessionRecord, TextForm, TurnRecord, TurnState, TurnText};
use crate::worker;
use crate::worker::protocol::Unsaved;
use crate::workspace::{self, Ledger};

const SHOWN_STEPS: usize = 5;
/// Enough of a running turn's log for its latest steps and its usage.
const LOG_TAIL_BYTES: u64 = 128 << 10;

/// Results that a worker could hand over but not store.
pub type UnsavedResults = Arc<Mutex<HashMap<TurnId, Unsaved>>>;

pub struct OpenedSession {
    pub config: Config,
    pub folder: SessionFolder,
    pub record: SessionRecord,
    pub unsaved: UnsavedResults,
}

impl OpenedSession {
    /// A turn is pending only while its worker lives, whatever its file says.
    pub fn view(&self, number: u32) -> Result<TurnView, Failure> {
        self.check_turn(number)?;
        let id = TurnId { session: self.record.id.clone(), number };
        let is_attended = self.folder.is_attended();
        let unsaved = lock(&self.unsaved).get(&id).cloned();
        let (turn, mut unstored_answer) = match unsaved {
            Some(Unsaved { turn, answer }) => (turn, Some(answer)),
            None => (self.folder.turn(number)?, None),
        };
        let state = match &turn.state {
            TurnState::Ended(outcome) => ViewState::Ended(outcome.clone()),
            _ if is_attended => ViewState::Pending(Box::new(self.pending(&turn))),
            _ => {
                let progress = worker::interrupted(&self.folder, &turn);
                unstored_answer = Some(progress.said);
                ViewState::Ended(Box::new(progress.outcome))
            }
        };
        let mut notes = turn.notes;
        if let ViewState::Ended(outcome) = &state {
            notes.extend_from_slice(&outcome.notes);
        }
        let place = match &self.record.worktree {
            _ if self.record.lacks_worktree() => WorkPlace::MissingWorktree,
            Some(worktree) => WorkPlace::Worktree(worktree.path().to_owned()),
            None => WorkPlace::Workspace,
        };
        Ok(TurnView {
            id,
            agent: self.record.agent_name().map(str::to_owned),
            workflow: turn.task.run.map(|run| run.name),
            label: turn.task.label,
            level: turn.task.permission,
            submitted: turn.submitted,
            place,
            notes,
            state,
            unstored_answer,
            has_earlier_unapplied_work: false,
        })
    }

    /// The answer or, after an error, the text so far. Empty while the turn is pending.
    pub fn answer(&self, view: &TurnView, form: TextForm) -> Result<String, Failure> {
        match &view.unstored_answer {
            Some(answer) => Ok(answer.clone()),
            None if view.pending().is_some() => Ok(String::new()),
            None => self.folder.read(view.id.number, TurnText::Answer, form),
        }
    }

    pub fn check_turn(&self, number: u32) -> Result<(), Failure> {
        let id = &self.record.id;
        let turns = self.record.turns;
        if (1..=turns).contains(&number) {
            return Ok(());
        }
        Err(Failure::invalid(
            format!("Session '{id}' has no turn {number}."),
            Remedy::KeepWithin { least: 1, most: turns.into() },
        ))
    }

    /// A run's changes are kept as one whole.
    pub fn check_turn_of_changes(&self, turn: Option<u32>) -> Result<(), Failure> {
        match turn {
            Some(_) if self.record.is_run() => Err(Failure::invalid(
                "A run's changes are not told apart by `turn`.",
                "Leave it out, or name the session of one of its steps.",
            )),
            Some(number) => self.check_turn(number),
            None => Ok(()),
        }
    }

    /// The turn that a wait is for: the last, unless that was stopped in the queue while an earlier one goes on.
    pub fn latest_turn(&self) -> u32 {
        let latest = self.turns_backwards().find(|turn| turn.started.is_some() || turn.outcome().is_none());
        latest.filter(|turn| turn.outcome().is_none()).map_or(self.record.turns, |turn| turn.number)
    }

    /// The question that holds the session up, and the turn that asked it.
    pub fn open_question(&self) -> Option<(TurnRecord, Question)> {
        let current = self.turns_backwards().find(|turn| turn.started.is_some())?;
        match current.state.clone() {
            TurnState::Waiting(question) if self.folder.is_alive() => Some((current, question)),
            _ => None,
        }
    }

    /// The latest check that was run, and the number of its turn. Later turns may have had none.
    pub fn last_check(&self) -> Option<(u32, CheckReport)> {
        self.turns_backwards().find_map(|turn| Some((turn.number, turn.outcome()?.check.clone()?)))
    }

    pub fn ledger(&self) -> Ledger {
        self.folder.ledger(&self.config, &self.record)
    }

    /// The ledger, with the changes of any turn that ended before they had been worked out. This may scan.
    pub fn complete_ledger(&self) -> Ledger {
        let ledger = self.ledger();
        workspace::finish_before(&ledger, self.folder.totals(&self.record).through_turn + 1);
        ledger
    }

    /// Like [`Self::complete_ledger`], with what a running turn has done so far. It is only for showing.
    pub fn ledger_so_far(&self) -> Result<Ledger, Failure> {
        let running = self
            .turns_backwards()
            .find(|turn| turn.started.is_some())
            .filter(|turn| turn.outcome().is_none());
        match running.filter(|_| self.folder.is_alive()) {
            Some(turn) => workspace::with_work_so_far(self.complete_ledger(), turn.number),
            None => Ok(self.complete_ledger()),
        }
    }

    fn pending(&self, turn: &TurnRecord) -> Pending {
        // Only the whole log is sure to say which of several backends has the task.
        let tail = if turn.task.fallback.is_empty() { LOG_TAIL_BYTES } else { u64::MAX };
        let events = self.folder.events(turn.number, tail);
        let mut activity: Vec<_> =
            events.iter().rev().filter_map(|logged| logged.event.step()).take(SHOWN_STEPS).collect();
        activity.reverse();
        let so_far = worker::replay(turn, &events).outcome;
        Pending {
            running_ms: turn.running_ms(),
            question: self.open_question().map(|(_, question)| question),
            activity,
            backend: so_far.backend,
            usage: so_far.usage,
        }
    }

    fn turns_backwards(&self) -> impl Iterator<Item = TurnRecord> {
        (1..=self.record.turns).rev().flat_map(|number| self.folder.turn(number))
    }
}
