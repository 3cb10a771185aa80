//! Finding what a wait for a session is a wait for: a turn, a task that is starting, or a rejection.

use super::report::{Rejection, Subject};
use super::sessions::Sessions;
use crate::domain::{Failure, SessionId};
use crate::store::Promised;

/// Unlike [`Sessions::latest_turn`], this does not wait for a task to start.
pub async fn subject_of(sessions: &Sessions, id: &SessionId) -> Result<Subject, Failure> {
    let mut subject = match sessions.starts().latest_of(id) {
        Some(start) => start.subject(),
        None => stored_subject(sessions, id).await?,
    };
    if let Subject::Rejected(rejection) = &mut subject {
        rejection.session = Some(id.clone());
    }
    Ok(subject)
}

/// A task that was starting may have become a turn by now, or have been rejected.
pub(super) async fn as_of_now(sessions: &Sessions, subject: &Subject) -> Subject {
    let Subject::Starting { session, label } = subject else { return subject.clone() };
    subject_of(sessions, session).await.unwrap_or_else(|failure| {
        Subject::Rejected(Rejection {
            session: Some(session.clone()),
            label: label.clone(),
            ..failure.into()
        })
    })
}

async fn stored_subject(sessions: &Sessions, id: &SessionId) -> Result<Subject, Failure> {
    // A promise is removed only after its turn is stored. By reading the promises first, we cannot miss both.
    let latest_promise = sessions.read(id)?.folder.promises().pop();
    Ok(match latest_promise {
        Some((_, Promised::Coming)) => Subject::Starting { session: id.clone(), label: None },
        Some((_, Promised::Never(failure))) => Subject::Rejected(failure.into()),
        None => Subject::Turn(sessions.latest_turn(id).await?),
    })
}
