//! Keeping on record how much of the conversation a backend holds, and what it has cost.

use std::io;

use crate::store::BackendConversation;
use crate::worker::session::Session;

pub struct BackendMemory<'a> {
    session: &'a Session,
    backend: String,
    model: Option<String>,
    /// The backend's own running total. `None` until its conversation is open.
    cost_usd: Option<f64>,
}

impl<'a> BackendMemory<'a> {
    pub fn new(session: &'a Session, backend: &str) -> Self {
        Self { session, backend: backend.to_owned(), model: None, cost_usd: None }
    }

    /// A new id is stored at once, so that the conversation can be resumed even if this worker is killed.
    pub fn note_opened(&mut self, id: Option<&String>, model: Option<&String>) -> io::Result<()> {
        self.model = model.cloned().or(self.model.take());
        let Some(id) = id.filter(|id| self.on_record().is_none_or(|known| known.id != **id)) else {
            return Ok(());
        };
        let resume = BackendConversation {
            backend: self.backend.clone(),
            id: id.clone(),
            model: None,
            through_turn: 0,
            cost_usd: 0.0,
        };
        self.session.update(|record| record.resume = Some(resume))
    }

    pub fn count_cost_from(&mut self, total_usd: f64) {
        self.cost_usd = Some(total_usd);
    }

    /// Takes the backend's new total, and returns what it has spent since the last one.
    pub fn advance_cost(&mut self, total_usd: f64) -> f64 {
        let before = self.cost_usd.replace(total_usd).unwrap_or_default();
        // A backend that lost its count has started again from nothing.
        if total_usd >= before { total_usd - before } else { total_usd }
    }

    /// For a prompt that did not end in an answer. The next turn must not count its cost again.
    pub fn store_cost(&self) -> io::Result<()> {
        match (self.on_record(), self.cost_usd) {
            (Some(known), Some(cost_usd)) if known.cost_usd != cost_usd => {
                self.session.update(|record| record.resume = Some(BackendConversation { cost_usd, ..known }))
            }
            _ => Ok(()),
        }
    }

    /// The backend has answered, so it knows this turn, and all that it was told with it.
    pub fn store_turn(&self, through_turn: u32) -> io::Result<()> {
        let (model, cost_usd) = (self.model.clone(), self.cost_usd.unwrap_or_default());
        let resume =
            self.on_record().map(|known| BackendConversation { through_turn, model, cost_usd, ..known });
        self.session.update(|record| {
            record.resume = resume;
            record.notices.clear();
        })
    }

    pub fn on_record(&self) -> Option<BackendConversation> {
        self.session.record().resume.filter(|resume| resume.backend == self.backend)
    }
}
