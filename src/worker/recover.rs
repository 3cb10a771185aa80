//! Ending the turns of a worker that was killed.

use std::io;
use std::time::Duration;

use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Ending, Event, Failure, Outcome, Reason};
use crate::policy::Masker;
use crate::process::{Listener, tree};
use crate::store::{LockedSession, Logged, SessionFolder, Store, TurnRecord, TurnState};
use crate::turn::{Effect, Input, Machine, Progress};
use crate::{sandbox, workspace};

/// If the session's worker has died, stops what it left and marks its turns as interrupted.
pub async fn recover(folder: &SessionFolder, config: &Config) {
    let recovered = match folder.hold() {
        Ok(Some(_)) if folder.is_waiting_in_batch() => Ok(()),
        Ok(Some(held)) => close_abandoned(&held, config).await,
        Ok(None) => Ok(()),
        Err(error) => Err(Store::new(config).unwritable(&error)),
    };
    if let Err(failure) = recovered {
        tracing::warn!(session = %folder.id, %failure, "a killed worker's turns are not closed yet");
    }
}

/// For when the link to a worker has broken. Its pipes may close a moment before its lock does.
pub async fn recover_once_gone(folder: &SessionFolder, config: &Config) {
    for _ in 0..100 {
        if !folder.is_alive() {
            if folder.live().is_some() {
                recover(folder, config).await;
            }
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// We hold the session's lock, so any worker that is on record has died. After an error it stays on record, for
/// a later try or for a version that can read the session.
pub(super) async fn close_abandoned(held: &LockedSession, config: &Config) -> Result<(), Failure> {
    let folder = &held.folder;
    if let Some(live) = folder.live() {
        Listener::remove(&live.address);
        if let Some(lock) = &live.dispatchers_lock {
            // A dispatcher has started nothing for a session that is still its own.
            std::fs::remove_file(lock).ok();
        } else {
            tree::sweep(&live.marker).await;
            sandbox::remove_abandoned(&config.home);
        }
    }
    if let Some(record) = folder.record()? {
        let turns: Vec<_> =
            (record.totals.through_turn + 1..=record.turns).flat_map(|number| folder.turn(number)).collect();
        for turn in turns.into_iter().filter(|turn| turn.outcome().is_none()) {
            tracing::warn!(session = %folder.id, turn = turn.number, "the worker was killed during this turn");
            let Progress { mut outcome, said } = interrupted(folder, &turn);
            if record.is_run() {
                outcome.usage = folder.journal()?.usage_of(turn.number);
            } else if turn.started.is_some() {
                let (ledger, number) = (folder.ledger(config, &record), turn.number);
                let tracked = blocking(move || workspace::finish_abandoned(&ledger, number)).await;
                outcome.changes = tracked.changes;
                outcome.notes.extend(tracked.notes);
            }
            store(held, turn, outcome, &said, config)
                .map_err(|error| Store::new(config).unwritable(&error))?;
        }
    }
    held.retire();
    Ok(())
}

/// Ends the turn with which this session waits in a batch. Does nothing once the session has a worker.
pub async fn end_waiting_turn(folder: &SessionFolder, why: Failure, config: &Config) -> Result<(), Failure> {
    // Others take a waiting session's lock only for a moment, to find that it is not theirs.
    for _ in 0..1500 {
        let held = folder.hold().map_err(|error| Store::new(config).unwritable(&error))?;
        if !folder.is_waiting_in_batch() {
            return Ok(());
        }
        if let Some(held) = held {
            return end_unstarted(&held, why, config);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Err(Failure::failed(format!("Session '{}' is held by another process.", folder.id)).and("Try again."))
}

fn end_unstarted(held: &LockedSession, why: Failure, config: &Config) -> Result<(), Failure> {
    let last = held.folder.record()?.map_or(0, |record| record.turns);
    let turn = held.folder.turn(last)?;
    let effects = Machine::new(turn.task.clone()).handle(Duration::ZERO, Input::Stop(why));
    let Some(Effect::End(ended)) = effects.into_iter().last() else {
        unreachable!("a turn in the queue ends as soon as it is stopped");
    };
    store(held, turn, ended.outcome, "", config).map_err(|error| Store::new(config).unwritable(&error))?;
    held.retire();
    Ok(())
}

fn store(
    held: &LockedSession,
    turn: TurnRecord,
    outcome: Outcome,
    text: &str,
    config: &Config,
) -> io::Result<()> {
    held.finish_turn(
        &TurnRecord { state: TurnState::Ended(Box::new(outcome)), ..turn },
        text,
        &Masker::new(config),
    )
}

/// What these events of a turn add up to.
pub fn replay(turn: &TurnRecord, events: &[Logged]) -> Progress {
    let mut progress = Progress::new(&turn.task);
    for logged in events {
        progress.record(&logged.event);
    }
    progress
}

/// What the event log still tells of a turn whose worker is gone.
pub fn interrupted(folder: &SessionFolder, turn: &TurnRecord) -> Progress {
    let events = folder.events(turn.number, u64::MAX);
    let mut progress = replay(turn, &events);
    // No result is left to say what limited its commands.
    for logged in &events {
        if let Event::Protection { text } = &logged.event {
            progress.record(&Event::Note { text: text.clone() });
        }
    }
    let failure = Failure::new(Reason::Interrupted, "The session's worker was killed before the turn ended.");
    progress.outcome.ending = Ending::Error(failure);
    if let Some((started, last)) = turn.started.zip(events.last()) {
        progress.outcome.execution_ms = last.at.since(started).as_millis() as u64;
    }
    progress
}
