//! Asking for an approval or an answer, and waiting a bounded time for it.

use std::time::Duration;

use super::Journal;
use crate::backend::Turn;
use crate::domain::text::one_line;
use crate::domain::{Action, Approvals, Event, random_name};
use crate::sandbox::words;
use crate::store::{Audience, Question};
use crate::worker::protocol::Reply;

/// Nobody can judge more than this at a glance, and showing only part would hide the rest.
pub const MAX_QUESTION_BYTES: usize = 4000;

impl Journal<'_> {
    /// `None` when nobody answered in time.
    pub(super) async fn put(&self, text: String, audience: Audience) -> Option<Reply> {
        let question =
            Question { id: random_name(10), text: self.job.masker.mask(&text).into_owned(), audience };
        self.emit(Event::Asked { question: question.text.clone() });
        self.state().is_asking = true;
        let seconds = self.job.config().settings.approval_timeout_secs.get();
        let reply = self.job.ask(question.clone(), self.session);
        let reply = tokio::time::timeout(Duration::from_secs(seconds.into()), reply).await;
        self.state().is_asking = false;
        self.emit(Event::Thinking);
        if reply.is_err() {
            self.job.answer(&question.id, Reply::Say(String::new()), self.session);
            self.note(format!("Nobody answered within {seconds} s: {}", one_line(&question.text, 200)));
        }
        reply.ok()?.ok()
    }

    pub(super) async fn approve(&self, action: &Action) -> Result<(), String> {
        let refusal = words::NOT_ALLOWED;
        let shown = self.shown(action.clone());
        let audience = match self.job.config().settings.approvals {
            Approvals::User if action.to_string().len() <= MAX_QUESTION_BYTES => Audience::User,
            Approvals::Caller if action.to_string().len() <= MAX_QUESTION_BYTES => Audience::Caller,
            _ => return Err(refusal.to_owned()),
        };
        // What a person saves while thinking it over is not the command's doing.
        let paused = self.end_calls(|call| call.action == *action, false);
        let verb = match action {
            Action::Run { .. } if self.state().guard.is_confined() => "run outside the sandbox: ",
            Action::Run { .. } => "run: ",
            _ => "",
        };
        let who = self.session.record().agent_name().unwrap_or("the agent").to_owned();
        let place = self.session.record().cwd().display().to_string();
        match self.put(format!("Allow {who}, in {place}, to {verb}{shown}"), audience).await {
            Some(Reply::Allow) => {
                paused.into_iter().for_each(|call| self.start_call(call));
                Ok(())
            }
            Some(Reply::Say(why)) if !why.is_empty() => Err(format!("This was refused: {why}")),
            Some(Reply::Unaskable(why)) => {
                self.note(why);
                Err(refusal.to_owned())
            }
            _ => Err(refusal.to_owned()),
        }
    }
}
