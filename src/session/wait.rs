//! Waiting for turns, and reporting on them. A wait sleeps on the workers' sockets, and wakes on the event.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::link::{connect, foreign_worker};
use super::opened::OpenedSession;
use super::pending::POLL_INTERVAL;
use super::report::{Answered, Rejection, Report, Subject};
use super::sessions::Sessions;
use super::subject::as_of_now;
use super::view::{Status, TurnView};
use crate::blocking::blocking;
use crate::domain::text::head;
use crate::domain::{Failure, Question, TurnId};
use crate::store::{SessionFolder, Store, TextForm};
use crate::worker::protocol::{Request, Update};
use crate::workspace;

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

/// Is told what happens to the turns during a wait.
pub trait Observer: Sync {
    fn step(&self, turn: &TurnId, line: &str);

    /// Returns true if the observer sees to the answer, and the wait can go on. Otherwise the wait ends with [`Waited::Asks`].
    fn asked(&self, turn: &TurnId, question: &Question) -> bool;

    /// The turn's question has been answered, or has lapsed.
    fn settled(&self) {}
}

pub enum Waited {
    /// The condition in [`Until`] holds, or every turn has ended.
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

pub async fn wait(
    sessions: &Sessions,
    subjects: &[Subject],
    until: Until,
    deadline: Option<Instant>,
    observer: &dyn Observer,
) -> Waited {
    let mut following: FuturesUnordered<_> =
        subjects.iter().map(|subject| follow(sessions, subject, observer)).collect();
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
pub async fn report(sessions: &Sessions, subject: &Subject) -> Report {
    match as_of_now(sessions, subject).await {
        Subject::Starting { session, label } => Report::Starting { session, label },
        Subject::Rejected(rejection) => Report::Rejected(rejection),
        Subject::Turn(turn) => report_turn(sessions, &turn).await.unwrap_or_else(|failure| {
            Report::Rejected(Rejection { session: Some(turn.session), ..failure.into() })
        }),
    }
}

pub async fn is_pending(sessions: &Sessions, subject: &Subject) -> bool {
    match as_of_now(sessions, subject).await {
        Subject::Starting { .. } => true,
        Subject::Rejected(_) => false,
        Subject::Turn(turn) => status_of(sessions, &turn).await.is_pending(),
    }
}

/// The caller has this report now, so it may answer its question, and need not be told its turns again.
pub fn note_delivered(sessions: &Sessions, report: &Report, delivered: Delivered) {
    let Report::Turn { turn, earlier } = report else { return };
    let turn = &turn.view;
    let Ok(config) = sessions.config_or_defaults() else { return };
    let folder = Store::new(&config).folder(&turn.id.session);
    let mut caller = sessions.caller();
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

async fn report_turn(sessions: &Sessions, turn: &TurnId) -> Result<Report, Failure> {
    let opened = sessions.open_without_waiting(&turn.session).await?;
    let number = turn.number;
    let unseen = sessions.caller().unseen_before(turn, &opened.folder);
    blocking(move || {
        let mut turn = Box::new(read_answered(&opened, number)?);
        turn.view.has_earlier_unapplied_work = has_earlier_unapplied_work(&opened, &turn.view);
        // A resumed run's result covers its earlier turns.
        let earlier = if opened.record.is_run() { Vec::new() } else { earlier_results(&opened, unseen) };
        Ok(Report::Turn { turn, earlier })
    })
    .await
}

/// The worktree is scanned only for a session's last turn, if that is a follow-up that has ended with no changes.
fn has_earlier_unapplied_work(opened: &OpenedSession, view: &TurnView) -> bool {
    let is_last_follow_up = view.id.number > 1 && view.id.number == opened.record.turns;
    if !is_last_follow_up || view.pending().is_some() || view.has_changes() {
        return false;
    }
    let Some(worktree) = &opened.record.worktree else { return false };
    workspace::count_unapplied_files(worktree, &opened.ledger()).is_some_and(|count| count > 0)
}

fn read_answered(opened: &OpenedSession, number: u32) -> Result<Answered, Failure> {
    let view = opened.view(number)?;
    Ok(Answered { answer: opened.answer(&view, TextForm::Masked)?, view })
}

/// Those of these turns that have ended, with the start of their answers.
fn earlier_results(opened: &OpenedSession, numbers: BTreeSet<u32>) -> Vec<Answered> {
    let turns = numbers.into_iter().flat_map(|number| read_answered(opened, number));
    let mut ended = Vec::new();
    for mut turn in turns.filter(|turn| turn.view.outcome().is_some()).take(MAX_EARLIER_TURNS) {
        turn.answer = head(&turn.answer, MAX_EARLIER_ANSWER_BYTES).to_owned();
        ended.push(turn);
    }
    ended
}

async fn status_of(sessions: &Sessions, turn: &TurnId) -> Status {
    let view = sessions.open_without_waiting(&turn.session).await.and_then(|opened| opened.view(turn.number));
    view.map_or(Status::Error, |view| view.status())
}

/// Returns at once unless the turn is waiting in a batch.
async fn wait_until_dispatched(sessions: &Sessions, turn: &TurnId, folder: &SessionFolder) {
    let leaving = sessions.caller().leaving_line(turn);
    if let Some(leaving) = leaving {
        leaving.cancelled().await;
    }
    // A dispatcher gives news only to the front end that started it.
    while folder.is_waiting_in_batch() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// How the turn ended, or the question that it needs answered.
async fn follow(
    sessions: &Sessions,
    subject: &Subject,
    observer: &dyn Observer,
) -> Result<Status, (TurnId, Question)> {
    while let Subject::Starting { session, .. } = as_of_now(sessions, subject).await {
        match sessions.starts().latest_of(&session) {
            Some(start) => start.done().await,
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
    let Subject::Turn(turn) = as_of_now(sessions, subject).await else { return Ok(Status::Error) };
    loop {
        let Ok(opened) = sessions.open_without_waiting(&turn.session).await else { return Ok(Status::Error) };
        let status = opened.view(turn.number).map_or(Status::Error, |view| view.status());
        if !status.is_pending() {
            return Ok(status);
        }
        wait_until_dispatched(sessions, &turn, &opened.folder).await;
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
                        sessions.keep_unsaved(&turn, unsaved);
                        return Ok(opened.view(turn.number).map_or(Status::Error, |view| view.status()));
                    }
                    _ => {}
                }
            }
        }
        // The worker could not be watched. One that is leaving or has died will soon be gone, so we look again soon. One
        // of another version cannot talk to us, so we poll its files at leisure.
        let pause = if foreign_worker(&opened.folder).is_some() { 200 } else { 10 };
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}
