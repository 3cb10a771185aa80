//! The executor's line to the keeper. What passes through it has no secrets in it.

use std::cell::RefCell;
use std::io;

use futures::SinkExt;
use futures::channel::mpsc as bounded;
use tokio::sync::{Mutex, mpsc};

use crate::domain::text::head;
use crate::domain::{Audience, Event, Failure, Question, Reply, random_name};
use crate::policy::Masker;
use crate::turn::Input;
use crate::worker::session::unstored;

const MAX_NOTE_BYTES: usize = 2000;

pub struct Reporter {
    inputs: RefCell<bounded::Sender<Input>>,
    replies: Mutex<mpsc::UnboundedReceiver<Reply>>,
    masker: Masker,
}

impl Reporter {
    pub fn new(
        inputs: bounded::Sender<Input>,
        replies: mpsc::UnboundedReceiver<Reply>,
        masker: Masker,
    ) -> Self {
        Self { inputs: RefCell::new(inputs), replies: Mutex::new(replies), masker }
    }

    /// Blocks while the keeper is far behind. Does nothing once the keeper has ended the turn.
    pub fn send(&self, input: Input) {
        futures::executor::block_on(self.inputs.borrow_mut().feed(input)).ok();
    }

    pub fn event(&self, event: Event) {
        self.send(Input::Event(event));
    }

    /// A note that the caller also sees at once, as a step.
    pub fn warn(&self, text: &str) {
        self.event(Event::Warned { text: self.mask(text) });
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.event(Event::Note { text: self.mask(head(text.as_ref(), MAX_NOTE_BYTES)) });
    }

    /// For a write that the turn can do without.
    pub fn note_if_unstored(&self, what: &str, written: io::Result<()>) {
        if let Err(error) = written {
            self.note(unstored(what, &error));
        }
    }

    pub async fn ask(&self, text: &str, audience: Audience, scope: Option<String>) -> Reply {
        self.pass_on(
            Question { id: random_name(10), text: self.mask(text), audience, scope },
            std::future::pending(),
        )
        .await
    }

    /// Puts a question that may be settled elsewhere. If that comes first, its reply is logged, and returned.
    pub async fn pass_on(&self, question: Question, settled: impl Future<Output = Reply>) -> Reply {
        let (mut replies, id) = (self.replies.lock().await, question.id.clone());
        self.send(Input::Asked(question));
        tokio::select! {
            reply = replies.recv() => return reply.unwrap_or(Reply::Refuse),
            reply = settled => self.send(Input::Answered { question: id, reply }),
        }
        replies.recv().await.unwrap_or(Reply::Refuse)
    }

    pub fn mask(&self, text: &str) -> String {
        self.masker.mask(text).into_owned()
    }

    pub fn masked(&self, failure: Failure) -> Failure {
        Failure { cause: self.mask(&failure.cause), ..failure }
    }
}
