//! Waiting for turns. A wait sleeps on the workers' sockets, and wakes on the event.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::start::connect;
use super::{Sessions, Status, lock};
use crate::domain::TurnId;
use crate::store::Question;
use crate::worker::protocol::{Request, Update};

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
}

pub enum Waited {
    Met,
    Asks(TurnId, Question),
    OutOfTime,
}

impl Sessions {
    pub async fn wait(
        &self,
        turns: &[TurnId],
        until: Until,
        deadline: Option<Instant>,
        observer: &dyn Observer,
    ) -> Waited {
        let mut following: FuturesUnordered<_> =
            turns.iter().map(|turn| self.follow(turn, observer)).collect();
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

    /// How the turn ended, or the question that it needs answered.
    async fn follow(&self, turn: &TurnId, observer: &dyn Observer) -> Result<Status, (TurnId, Question)> {
        loop {
            let Ok(opened) = self.open(&turn.session).await else { return Ok(Status::Error) };
            let status = self
                .standing(&opened, turn.number)
                .map_or(Status::Error, |(record, _)| Status::of(&record.state));
            if !status.is_pending() {
                return Ok(status);
            }
            if let Some(mut link) = connect(&opened.folder).await
                && link.sender.send(&Request::Watch { turn: turn.number }).await.is_ok()
            {
                while let Some(update) = link.receiver.next().await {
                    match update {
                        Update::Step(line) => observer.step(turn, &line),
                        Update::Asked(question) if !observer.asked(turn, &question) => {
                            return Err((turn.clone(), question));
                        }
                        Update::Ended(unsaved) => {
                            lock(&self.0.unsaved).extend(unsaved.map(|unsaved| (turn.clone(), *unsaved)));
                            let standing = self.standing(&opened, turn.number);
                            return Ok(
                                standing.map_or(Status::Error, |(record, _)| Status::of(&record.state))
                            );
                        }
                        _ => {}
                    }
                }
            }
            // The worker is leaving or has died, and the store will soon say which.
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
