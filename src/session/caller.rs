//! What this front end's caller has started, and what it has been shown.

use std::collections::{BTreeSet, HashMap, HashSet};

use tokio_util::sync::CancellationToken;

use crate::domain::{Question, SessionId, TurnId};
use crate::store::SessionFolder;

#[derive(Default)]
pub struct Caller {
    /// The turns that it started and that have not ended.
    owned: HashSet<TurnId>,
    /// Its own turns whose result it has not been given. The store only knows whether some caller has been given it.
    unseen: BTreeSet<TurnId>,
    /// For each session, the id of the last question that it was shown in full.
    questions: HashMap<SessionId, String>,
    /// Its turns that wait in a batch. Each token is cancelled when its turn leaves the dispatcher's line.
    waiting_in_batch: HashMap<TurnId, CancellationToken>,
}

impl Caller {
    pub fn note_started(&mut self, turn: &TurnId) {
        self.owned.insert(turn.clone());
        self.unseen.insert(turn.clone());
    }

    pub fn note_ended(&mut self, turn: &TurnId) {
        self.owned.remove(turn);
        self.note_left_line(turn);
    }

    /// The dispatcher's news of this turn may have come before its reply, so the store is asked how things stand.
    pub fn note_dispatched(&mut self, turn: &TurnId, folder: &SessionFolder) {
        if folder.is_waiting_in_batch() {
            self.waiting_in_batch.insert(turn.clone(), CancellationToken::new());
        } else if folder.turn(turn.number).is_ok_and(|record| record.outcome().is_some()) {
            self.note_ended(turn);
        }
    }

    pub fn note_left_line(&mut self, turn: &TurnId) {
        self.waiting_in_batch.remove(turn).into_iter().for_each(|left| left.cancel());
    }

    /// Called when a dispatcher has gone. Whoever waits for one of its turns then polls the store instead.
    pub fn stop_expecting_news(&mut self, sessions: &[SessionId]) {
        let gone = self.waiting_in_batch.extract_if(|turn, _| sessions.contains(&turn.session));
        gone.for_each(|(_, left)| left.cancel());
    }

    /// `None` unless our own dispatcher will say when this turn leaves its line.
    pub fn leaving_line(&self, turn: &TurnId) -> Option<CancellationToken> {
        self.waiting_in_batch.get(turn).cloned()
    }

    pub fn owns(&self, turn: &TurnId) -> bool {
        self.owned.contains(turn)
    }

    pub fn note_seen(&mut self, turn: &TurnId, folder: &SessionFolder) {
        self.unseen.remove(turn);
        folder.mark_seen(turn.number);
    }

    /// The turns before this one whose result it has not seen, in order.
    pub fn unseen_before(&self, turn: &TurnId, folder: &SessionFolder) -> BTreeSet<u32> {
        let first = TurnId { number: 1, ..turn.clone() };
        let own = self.unseen.range(&first..turn).map(|turn| turn.number);
        own.chain(folder.unseen_turns().into_iter().filter(|number| *number < turn.number)).collect()
    }

    pub fn note_question(&mut self, session: &SessionId, question: &Question) {
        self.questions.insert(session.clone(), question.id.clone());
    }

    pub fn was_shown(&self, session: &SessionId, question: &Question) -> bool {
        self.questions.get(session) == Some(&question.id)
    }
}
