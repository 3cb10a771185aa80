//! Waiting for turns, and reporting on them. A wait sleeps on the workers' sockets, and wakes on the event.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::batch::BETWEEN_LOOKS;
use super::link::{connect, foreign_worker};
use super::{Answered, Rejection, Report, Sessions, Status, Subject, lock};
use crate::blocking::blocking;
use crate::domain::text::head;
use crate::domain::{Failure, Question, TurnId};
use crate::store::{Folder, Form, Store};
use crate::worker::protocol::{Request, Update};

/// Any more are left for the next report.
const MAX_EARLIER_TURNS: usize = 20;
const MAX_EARLIER_ANSWER_BYTES: usize = 4000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Until {
    #[default]
    All,
    Any,
    FirstSuccess,
    /// The first that is not a success, so `partial` counts.
    FirstFailure,
}

pub trait Observer: Sync {
    fn step(&self, turn: &TurnId, line: &str);

    /// Returns whether it is getting the answer itself, so that the wait can go on.
    fn asked(&self, turn: &TurnId, question: &Question) -> bool;

    /// The turn's question has been answered, or has lapsed.
    fn settled(&self) {}
}

pub enum Waited {
    Met,
    Asks(TurnId, Question),
    OutOfTime,
}

/// Which of a report's optional parts have reached the caller.
#[derive(Debug, Clone, Copy)]
pub struct Delivered {
    pub question: bool,
    pub earlier_turns: bool,
}

impl Sessions {
    pub async fn wait(
        &self,
        subjects: &[Subject],
        until: Until,
        deadline: Option<Instant>,
        observer: &dyn Observer,
    ) -> Waited {
        let mut following: FuturesUnordered<_> =
            subjects.iter().map(|subject| self.follow(subject, observer)).collect();
        let waiting = async {
            while let Some(seen) = following.next().await {
                match (seen, until) {
                    (Err((turn, question)), _) => return Waited::Asks(turn, question),
                    (Ok(_), Until::Any) | (Ok(Status::Success), Until::FirstSuccess) => break,
                    (Ok(Status::Partial | Status::Error), Until::FirstFailure) => break,
                    (Ok(_), _) => {}
                }
            }
            Waited::Met
        };
        match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, waiting).await.unwrap_or(Waited::OutOfTime),
            None => waiting.await,
        }
    }

    /// The subject as it stands now. What goes wrong in reading it is reported in the same form.
    pub async fn report(&self, subject: &Subject) -> Report {
        match self.as_of_now(subject).await {
            Subject::Starting { session, label } => Report::Starting { session, label },
            Subject::Rejected(rejection) => Report::Rejected(rejection),
            Subject::Turn(turn) => self.report_turn(&turn).await.unwrap_or_else(|failure| {
                Report::Rejected(Rejection { session: Some(turn.session), ..failure.into() })
            }),
        }
    }

    pub async fn is_pending(&self, subject: &Subject) -> bool {
        match self.as_of_now(subject).await {
            Subject::Starting { .. } => true,
            Subject::Rejected(_) => false,
            Subject::Turn(turn) => self.status(&turn).await.is_pending(),
        }
    }

    /// The caller has this report now, so it may answer its question, and need not be told its turns again.
    pub fn note_delivered(&self, report: &Report, delivered: Delivered) {
        let Report::Turn { turn, earlier } = report else { return };
        let turn = &turn.view;
        let Ok(config) = self.config_or_defaults() else { return };
        let (folder, mut caller) = (Store::new(&config).folder(&turn.id.session), lock(&self.0.caller));
        match turn.pending() {
            None => caller.note_seen(&turn.id, &folder),
            Some(pending) => {
                if let Some(question) = pending.question.as_ref().filter(|_| delivered.question) {
                    caller.note_question(&turn.id.session, question);
                }
            }
        }
        if delivered.earlier_turns {
            earlier.iter().for_each(|earlier| caller.note_seen(&earlier.view.id, &folder));
        }
    }

    /// A task that was starting may have become a turn by now, or have been rejected.
    pub(super) async fn as_of_now(&self, subject: &Subject) -> Subject {
        let Subject::Starting { session, label } = subject else { return subject.clone() };
        self.subject(session).await.unwrap_or_else(|failure| {
            Subject::Rejected(Rejection {
                session: Some(session.clone()),
                label: label.clone(),
                ..failure.into()
            })
        })
    }

    async fn report_turn(&self, turn: &TurnId) -> Result<Report, Failure> {
        let opened = self.open_as_it_is(&turn.session).await?;
        let (number, unseen) = (turn.number, lock(&self.0.caller).unseen_before(turn, &opened.folder));
        blocking(move || {
            let read = |number| {
                let view = opened.view(number)?;
                Ok::<_, Failure>(Answered { answer: opened.answer(&view, Form::Masked)?, view })
            };
            let turn = Box::new(read(number)?);
            // A resumed run's result covers its earlier turns.
            let unseen = unseen.into_iter().filter(|_| !opened.record.is_run());
            let ended = unseen.flat_map(read).filter(|earlier| earlier.view.outcome().is_some());
            let cut = |it: Answered| Answered {
                answer: head(&it.answer, MAX_EARLIER_ANSWER_BYTES).to_owned(),
                ..it
            };
            Ok(Report::Turn { turn, earlier: ended.take(MAX_EARLIER_TURNS).map(cut).collect() })
        })
        .await
    }

    async fn status(&self, turn: &TurnId) -> Status {
        let view = self.open_as_it_is(&turn.session).await.and_then(|opened| opened.view(turn.number));
        view.map_or(Status::Error, |view| view.status())
    }

    async fn until_out_of_batchs_line(&self, turn: &TurnId, folder: &Folder) {
        let leaving = lock(&self.0.caller).leaving_line(turn);
        if let Some(leaving) = leaving {
            leaving.cancelled().await;
        }
        // A dispatcher gives news only to the front end that started it.
        while folder.is_waiting_in_batch() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// How the turn ended, or the question that it needs answered.
    async fn follow(&self, subject: &Subject, observer: &dyn Observer) -> Result<Status, (TurnId, Question)> {
        while let Subject::Starting { session, .. } = self.as_of_now(subject).await {
            match self.start_of(&session) {
                Some(start) => start.done().await,
                None => tokio::time::sleep(BETWEEN_LOOKS).await,
            }
        }
        let Subject::Turn(turn) = self.as_of_now(subject).await else { return Ok(Status::Error) };
        loop {
            let Ok(opened) = self.open_as_it_is(&turn.session).await else { return Ok(Status::Error) };
            let status = opened.view(turn.number).map_or(Status::Error, |view| view.status());
            if !status.is_pending() {
                return Ok(status);
            }
            self.until_out_of_batchs_line(&turn, &opened.folder).await;
            if let Some(mut link) = connect(&opened.folder).await
                && (Request::Watch { turn: turn.number }).send(&mut link).await.is_ok()
            {
                while let Some(update) = link.receiver.next().await {
                    match update {
                        Update::Step(line) => observer.step(&turn, &line),
                        Update::Asked(question) if !observer.asked(&turn, &question) => {
                            return Err((turn, question));
                        }
                        Update::Settled => observer.settled(),
                        Update::Ended(unsaved) => {
                            lock(&self.0.unsaved).extend(unsaved.map(|unsaved| (turn.clone(), *unsaved)));
                            return Ok(opened.view(turn.number).map_or(Status::Error, |view| view.status()));
                        }
                        _ => {}
                    }
                }
            }
            // A worker that is leaving or has died is soon gone. Another version's tells us nothing but what it stores.
            let pause = if foreign_worker(&opened.folder).is_some() { 200 } else { 10 };
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    }
}
