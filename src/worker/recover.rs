//! Closing the books of a worker that was killed.

use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Ending, Event, Failure, Outcome, Reason};
use crate::policy::Masker;
use crate::process::{Listener, tree};
use crate::sandbox;
use crate::store::{Folder, Held, TurnRecord, TurnState};
use crate::workspace;

/// If the session's worker has died, stops what it left and marks its turns as interrupted.
pub async fn recover(folder: &Folder, config: &Config) {
    if let Ok(Some(held)) = folder.hold() {
        close_abandoned(&held, config).await;
    }
}

/// Whoever holds the lock knows that no worker does.
pub(super) async fn close_abandoned(held: &Held, config: &Config) {
    let folder = &held.folder;
    if let Some(live) = folder.live() {
        tree::sweep(&live.marker).await;
        Listener::remove(&live.address);
        sandbox::remove_abandoned(&config.home);
    }
    if let Ok(Some(record)) = folder.record() {
        // A turn that the backend has finished has only finished turns before it.
        let first = record.resume.as_ref().map_or(1, |resume| resume.through_turn.max(1));
        let turns: Vec<_> = (first..=record.turns).flat_map(|number| folder.turn(number)).collect();
        for turn in turns.into_iter().filter(|turn| !matches!(turn.state, TurnState::Ended(_))) {
            let (mut outcome, text) = interrupted(folder, &turn);
            if turn.started.is_some() {
                let (ledger, number) = (folder.ledger(config, &record), turn.number);
                let tracked = blocking(move || workspace::finish_abandoned(&ledger, number)).await;
                outcome.changes = tracked.changes;
                outcome.notes.extend(tracked.notes);
            }
            held.finish_turn(
                &TurnRecord { state: TurnState::Ended(Box::new(outcome)), ..turn },
                &text,
                &Masker::new(config),
            )
            .ok();
        }
    }
    held.retire();
}

/// What the event log still tells of a turn whose worker is gone, and the text so far.
pub fn interrupted(folder: &Folder, turn: &TurnRecord) -> (Outcome, String) {
    let failure = Failure::new(Reason::Interrupted, "The session's worker was killed before the turn ended.");
    let mut outcome = Outcome {
        ending: Ending::Error(failure),
        backend: turn.task.engine.backend.clone(),
        ..Outcome::default()
    };
    let mut said = String::new();
    for logged in folder.events(turn.number, u64::MAX) {
        outcome.execution_ms = turn.started.map_or(0, |started| logged.at.since(started).as_millis() as u64);
        match logged.event {
            Event::Said { text } => said = text,
            Event::Denied { action } => outcome.denied.push(action),
            Event::Blocked(blocked) => outcome.blocked.push(blocked),
            Event::Note { text } | Event::Protection { text } if !outcome.notes.contains(&text) => {
                outcome.notes.push(text)
            }
            _ => {}
        }
    }
    (outcome, said)
}
