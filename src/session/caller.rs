//! What this front end's caller has started, and what it has been shown.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::domain::{Question, SessionId, TurnId};
use crate::store::Folder;

#[derive(Default)]
pub struct Caller {
    /// The turns that it started and that have not ended.
    owned: HashSet<TurnId>,
    /// Those of its own whose result it has not been given. The store knows only whether anyone has.
    unseen: BTreeSet<TurnId>,
    /// For each session, the id of the last question that it was shown in full.
    questions: HashMap<SessionId, String>,
}

impl Caller {
    pub fn note_started(&mut self, turn: &TurnId) {
        self.owned.insert(turn.clone());
        self.unseen.insert(turn.clone());
    }

    pub fn note_ended(&mut self, turn: &TurnId) {
        self.owned.remove(turn);
    }

    pub fn owns(&self, turn: &TurnId) -> bool {
        self.owned.contains(turn)
    }

    pub fn note_seen(&mut self, turn: &TurnId, folder: &Folder) {
        self.unseen.remove(turn);
        folder.mark_seen(turn.number);
    }

    /// The turns before this one whose result it has not seen, in order.
    pub fn unseen_before(&self, turn: &TurnId, folder: &Folder) -> BTreeSet<u32> {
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
