//! What a run's steps and applies have changed, as the changes of the run itself.

use std::collections::{HashMap, HashSet};

use super::{Opened, Sessions};
use crate::domain::{Change, Failure, Isolation, SessionId, TurnId};
use crate::store::{Entry, Journal, Start, Wrote};
use crate::workspace::{self, Deed, Part};

/// Something that the journal says was begun, and that may have written.
#[derive(PartialEq)]
struct Begun<'a> {
    session: &'a SessionId,
    deed: Deed,
    /// For a turn.
    call: Option<&'a str>,
    is_outdated: bool,
}

impl Sessions {
    /// For a run whose steps have all ended.
    pub fn changes_of_run(&self, id: &SessionId) -> Result<Vec<Change>, Failure> {
        let run = self.read(id)?;
        self.gather(&run)?;
        workspace::changes_in_effect(&run.ledger(), None)
    }

    /// The calls whose changes are no longer in the workspace. An apply whose changes are not counts as unapplied again.
    pub fn calls_taken_back(&self, id: &SessionId) -> Result<Vec<String>, Failure> {
        let run = self.read(id)?;
        let journal = run.folder.journal()?;
        let mut begun = begun_in(&journal);
        begun.retain(|it| !it.is_outdated);
        let (begun, parts): (Vec<_>, Vec<_>) =
            begun.into_iter().filter_map(|it| self.part(&it).map(|part| (it, part))).unzip();
        let (mut calls, gone) = (Vec::new(), workspace::vanished_parts(&run.ledger(), &parts)?);
        for (_, Begun { session, call, .. }) in begun.iter().enumerate().filter(|(at, _)| gone.contains(at)) {
            match call {
                Some(call) => calls.push((*call).to_owned()),
                None => {
                    let step = self.read(session)?;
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
    pub fn applied_files(&self, id: &SessionId) -> Result<Vec<String>, Failure> {
        let step = self.read(id)?;
        workspace::applied_files(&step.record.workspace, &step.ledger())
    }

    /// The place that the session's next apply will have in its history.
    pub fn next_act(&self, id: &SessionId) -> Result<usize, Failure> {
        workspace::next_act(&self.read(id)?.ledger())
    }

    /// How many changed files are only in the session's worktree. For a run, in those of its steps.
    pub fn unapplied_files(&self, id: &SessionId) -> Option<usize> {
        let opened = self.read(id).ok()?;
        if !opened.record.is_run() {
            return workspace::count_unapplied_files(opened.record.worktree.as_ref()?, &opened.ledger());
        }
        let journal = opened.folder.journal().ok()?;
        let writers: HashSet<_> = begun_in(&journal).into_iter().map(|it| it.session).collect();
        writers.into_iter().filter_map(|step| self.unapplied_files(step)).reduce(|sum, count| sum + count)
    }

    /// Brings a run's ledger up to date, unless the run's own process will.
    pub(super) fn gather_if_ended(&self, opened: &Opened) -> Result<(), Failure> {
        let is_over = opened.record.is_run() && opened.view(opened.latest_turn())?.pending().is_none();
        if is_over { self.gather(opened) } else { Ok(()) }
    }

    fn gather(&self, run: &Opened) -> Result<(), Failure> {
        let journal = run.folder.journal()?;
        let parts: Vec<_> = begun_in(&journal).iter().filter_map(|it| self.part(it)).collect();
        workspace::gather(&run.ledger(), &parts)
    }

    /// `None` for a turn that was in a worktree, has not ended, or was never stored.
    fn part(&self, Begun { session, deed, .. }: &Begun) -> Option<Part> {
        let step = self.read(session).ok()?;
        if let Deed::Turn(number) = deed {
            step.view(*number).ok()?.outcome().filter(|_| step.record.isolation == Isolation::None)?;
        }
        Some(Part { ledger: step.complete_ledger(), deed: *deed })
    }
}

/// In the order in which they ended, as far as the journal knows. Turns that changed nothing are left out.
fn begun_in(journal: &Journal) -> Vec<Begun<'_>> {
    let mut begun: Vec<Begun> = Vec::new();
    let mut running: HashMap<&TurnId, Begun> = HashMap::new();
    for entry in &journal.0 {
        match entry {
            Entry::Starting(Start { call, turn, .. }) => {
                running.insert(
                    turn,
                    Begun {
                        session: &turn.session,
                        deed: Deed::Turn(turn.number),
                        call: Some(call),
                        is_outdated: false,
                    },
                );
            }
            Entry::Ended { turn, wrote } => {
                begun.extend(running.remove(turn).filter(|_| *wrote != Wrote::Nowhere))
            }
            Entry::Outdated { calls } => {
                let outdated = begun.iter_mut().chain(running.values_mut());
                outdated
                    .filter(|it| calls.iter().any(|call| it.call == Some(call)))
                    .for_each(|it| it.is_outdated = true);
            }
            Entry::Applying { session, act } | Entry::NotApplied { session, act } => {
                let apply = Begun { session, deed: Deed::Apply(*act), call: None, is_outdated: false };
                begun.retain(|it| *it != apply);
                begun.extend(matches!(entry, Entry::Applying { .. }).then_some(apply));
            }
            Entry::Beaten { .. } | Entry::MadeGood { .. } | Entry::Reverted { .. } => {}
        }
    }
    begun.extend(running.into_values());
    begun
}
