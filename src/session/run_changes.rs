//! What a run's steps and applies have changed, as the changes of the run itself.

use std::collections::{HashMap, HashSet};

use super::opened::OpenedSession;
use super::sessions::Sessions;
use crate::domain::{Change, Failure, Isolation, SessionId, TurnId};
use crate::store::{RunEntry, RunJournal, StepStart, Wrote};
use crate::workspace::{self, RunPart, TurnOrApply};

/// A turn or an apply that the journal says was begun, and that may have written.
#[derive(PartialEq)]
struct PossibleWrite<'a> {
    session: &'a SessionId,
    deed: TurnOrApply,
    /// The script's call that asked for it. An apply has none.
    call: Option<&'a str>,
    is_outdated: bool,
}

/// What the run has changed in the workspace. Its steps must all have ended.
pub fn changes_of_run(sessions: &Sessions, id: &SessionId) -> Result<Vec<Change>, Failure> {
    let run = sessions.read(id)?;
    gather(sessions, &run)?;
    workspace::changes_in_effect(&run.ledger(), None)
}

/// The calls whose changes are no longer in the workspace. Where an apply's changes have gone, this also marks that
/// worktree's work as unapplied again.
pub fn calls_taken_back(sessions: &Sessions, id: &SessionId) -> Result<Vec<String>, Failure> {
    let run = sessions.read(id)?;
    let journal = run.folder.journal()?;
    let current = possible_writes(&journal).into_iter().filter(|write| !write.is_outdated);
    let (writes, parts): (Vec<_>, Vec<_>) =
        current.filter_map(|write| part_of(sessions, &write).map(|part| (write, part))).unzip();
    let gone = workspace::vanished_parts(&run.ledger(), &parts)?;
    let mut calls = Vec::new();
    for (index, PossibleWrite { session, call, .. }) in writes.iter().enumerate() {
        if !gone.contains(&index) {
            continue;
        }
        match call {
            Some(call) => calls.push((*call).to_owned()),
            None => {
                let step = sessions.read(session)?;
                workspace::note_reverted(
                    step.record.worktree.as_ref(),
                    &step.record.workspace,
                    &step.ledger(),
                )?;
            }
        }
    }
    Ok(calls)
}

/// The files that a step's applies have written, and that have not been taken back.
pub fn applied_files(sessions: &Sessions, id: &SessionId) -> Result<Vec<String>, Failure> {
    let step = sessions.read(id)?;
    workspace::applied_files(&step.record.workspace, &step.ledger())
}

/// The place that the session's next apply will have in its history.
pub fn next_operation(sessions: &Sessions, id: &SessionId) -> Result<usize, Failure> {
    workspace::next_operation(&sessions.read(id)?.ledger())
}

/// How many changed files are only in the session's worktree. For a run, in those of its steps.
pub fn unapplied_files(sessions: &Sessions, id: &SessionId) -> Option<usize> {
    let opened = sessions.read(id).ok()?;
    if !opened.record.is_run() {
        return workspace::count_unapplied_files(opened.record.worktree.as_ref()?, &opened.ledger());
    }
    let journal = opened.folder.journal().ok()?;
    let writers: HashSet<_> = possible_writes(&journal).into_iter().map(|it| it.session).collect();
    writers.into_iter().filter_map(|step| unapplied_files(sessions, step)).reduce(|sum, count| sum + count)
}

/// Brings a run's ledger up to date, unless the run's own process will.
pub(super) fn gather_if_ended(sessions: &Sessions, opened: &OpenedSession) -> Result<(), Failure> {
    let is_over = opened.record.is_run() && opened.view(opened.latest_turn())?.pending().is_none();
    if is_over { gather(sessions, opened) } else { Ok(()) }
}

fn gather(sessions: &Sessions, run: &OpenedSession) -> Result<(), Failure> {
    let journal = run.folder.journal()?;
    let parts: Vec<_> = possible_writes(&journal).iter().filter_map(|it| part_of(sessions, it)).collect();
    workspace::gather(&run.ledger(), &parts)
}

/// `None` for a turn that was in a worktree, has not ended, or was never stored.
fn part_of(sessions: &Sessions, PossibleWrite { session, deed, .. }: &PossibleWrite) -> Option<RunPart> {
    let step = sessions.read(session).ok()?;
    if let TurnOrApply::Turn(number) = deed {
        let has_ended = step.view(*number).is_ok_and(|view| view.outcome().is_some());
        if !has_ended || step.record.isolation != Isolation::None {
            return None;
        }
    }
    Some(RunPart { ledger: step.complete_ledger(), deed: *deed })
}

/// In the order in which they ended, as far as the journal knows. Turns that changed nothing are left out.
fn possible_writes(journal: &RunJournal) -> Vec<PossibleWrite<'_>> {
    let mut writes: Vec<PossibleWrite> = Vec::new();
    let mut running: HashMap<&TurnId, PossibleWrite> = HashMap::new();
    for entry in &journal.0 {
        match entry {
            RunEntry::Starting(StepStart { call, turn, .. }) => {
                running.insert(
                    turn,
                    PossibleWrite {
                        session: &turn.session,
                        deed: TurnOrApply::Turn(turn.number),
                        call: Some(call),
                        is_outdated: false,
                    },
                );
            }
            RunEntry::Ended { turn, wrote, .. } => {
                if let Some(ended) = running.remove(turn)
                    && *wrote != Wrote::Nowhere
                {
                    writes.push(ended);
                }
            }
            RunEntry::Outdated { calls } => {
                for earlier in writes.iter_mut().chain(running.values_mut()) {
                    if calls.iter().any(|call| earlier.call == Some(call)) {
                        earlier.is_outdated = true;
                    }
                }
            }
            RunEntry::Applying { session, act } | RunEntry::NotApplied { session, act } => {
                let apply =
                    PossibleWrite { session, deed: TurnOrApply::Apply(*act), call: None, is_outdated: false };
                writes.retain(|earlier| *earlier != apply);
                if matches!(entry, RunEntry::Applying { .. }) {
                    writes.push(apply);
                }
            }
            RunEntry::Beaten { .. } | RunEntry::MadeGood { .. } | RunEntry::Reverted { .. } => {}
        }
    }
    writes.extend(running.into_values());
    writes
}
