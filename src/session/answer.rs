//! Answering the question that holds a session up.

use super::guards::{above_ceiling, check_may_write};
use super::link::{ask_worker, foreign_worker, held_by_another_version};
use super::sessions::Sessions;
use crate::domain::{Audience, Failure, Remedy, Reply, SessionId, TurnId};
use crate::worker::protocol::{Request, Update};

/// What the calling model says to a question.
pub struct CallersAnswer {
    pub allow: Option<bool>,
    pub for_session: bool,
    pub message: Option<String>,
    /// Without it, the answer is for the last question that the caller was shown.
    pub question_id: Option<String>,
}

/// What became of the calling model's answer.
pub enum Answering {
    /// This turn goes on.
    Delivered(TurnId),
    /// It goes on with an approval, which has no place for the words that came with it.
    WithoutMessage(TurnId),
    /// The question that is open now is not the one that the caller was shown, so it was not answered.
    Withheld(TurnId),
}

/// Passes on the calling model's answer to the session's open question.
pub async fn answer_for_caller(
    sessions: &Sessions,
    id: &SessionId,
    given: CallersAnswer,
) -> Result<Answering, Failure> {
    let opened = sessions.open(id).await?;
    let Some((asker, question)) = opened.open_question() else {
        return Err(no_open_question(id, &given));
    };
    if question.audience == Audience::User && given.allow == Some(true) {
        return Err(Failure::invalid(
            "Only the user can allow this.",
            "Wait for the session, and they will be asked.",
        ));
    }
    let turn = TurnId { session: id.clone(), number: asker.number };
    let is_for_this_question = match &given.question_id {
        Some(named) => *named == question.id,
        None => sessions.caller().was_shown(id, &question),
    };
    if !is_for_this_question {
        return Ok(Answering::Withheld(turn));
    }
    let has_message = given.message.is_some();
    let reply = reply_from(given, question.audience)?;
    // Words can steer a turn as a prompt can, so they too are bound by the ceiling.
    if matches!(reply, Reply::Say(_)) && asker.task.permission > opened.config.ceiling {
        return Err(above_ceiling(&opened.config));
    }
    let drops_message = has_message && reply.allows();
    answer(sessions, id, &question.id, reply).await?;
    Ok(if drops_message { Answering::WithoutMessage(turn) } else { Answering::Delivered(turn) })
}

pub async fn answer(
    sessions: &Sessions,
    id: &SessionId,
    question: &str,
    reply: Reply,
) -> Result<(), Failure> {
    let opened = sessions.open(id).await?;
    if reply.allows() {
        check_may_write(&opened.config)?;
    }
    if foreign_worker(&opened.folder).is_some() {
        return Err(held_by_another_version(&opened.folder));
    }
    match ask_worker(&opened.folder, &Request::Answer { question: question.to_owned(), reply }).await {
        Some(Update::Done) => Ok(()),
        Some(Update::Refused(failure)) => Err(failure),
        _ => Err(Failure::invalid(format!("Session '{id}' has ended its turn."), Remedy::WaitForSession)),
    }
}

fn no_open_question(id: &SessionId, given: &CallersAnswer) -> Failure {
    match given.question_id {
        Some(_) => Failure::invalid(
            "That question has been answered, or was refused for want of an answer.",
            Remedy::WaitForSession,
        ),
        None => Failure::invalid(
            format!("Session '{id}' is not waiting for an answer."),
            "To say something to it, give run_agent a prompt.",
        ),
    }
}

fn reply_from(given: CallersAnswer, audience: Audience) -> Result<Reply, Failure> {
    match (audience, given.allow, given.message) {
        (Audience::Anyone, _, Some(words)) | (_, Some(false), Some(words)) => Ok(Reply::Say(words)),
        (_, Some(true), _) if given.for_session => Ok(Reply::AllowForSession),
        (_, Some(true), _) => Ok(Reply::Allow),
        (_, Some(false), None) => Ok(Reply::Refuse),
        (Audience::Anyone, None, None) => {
            Err(Failure::invalid("The agent asked a question.", "Answer it in `message`."))
        }
        (_, None, _) => {
            Err(Failure::invalid("The agent asked for approval.", "Set `allow` to true or false."))
        }
    }
}
