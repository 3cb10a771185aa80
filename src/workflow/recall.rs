//! Deciding whether what a resumed run has for a call still answers it.
//!
//! If the run has changed the files since a result, later steps were built on it, and the script gets it again as it was.
//! Otherwise the result describes the files as they should be now. The user may have changed them meanwhile, so the step's
//! check is run again, or what it read is compared.

use super::calls::StepCall;
use super::history::{EarlierStep, JournalPosition, RunHistory, WorkspaceWrite};
use super::steps::{Approach, Steps};
use crate::domain::{Ending, Failure, Permission, SessionId, Shortfall, TurnId};
use crate::session::{self, Answered, FolderTimes, TurnView, WorkPlace};
use crate::store::{RunEntry, Wrote};

pub struct Recall<'a> {
    steps: &'a Steps<'a>,
    history: RunHistory,
    /// Whether a turn that a killed run left may have written in the workspace, or may still.
    has_writing_orphan: bool,
    folder_times: FolderTimes,
}

pub struct Recalled {
    pub decision: Decision,
    /// The call's turns before the one that will answer it. What they changed is part of its result.
    pub earlier: Vec<TurnId>,
    /// A turn that ended while the run was dead, and that will not be rejoined.
    pub uncounted: Option<TurnView>,
}

pub enum Decision {
    Reuse(Box<Answered>),
    Perform(Approach),
}

impl<'a> Recall<'a> {
    pub fn new(steps: &'a Steps<'a>, history: RunHistory) -> Self {
        let may_write =
            |view: &TurnView| view.place == WorkPlace::Workspace && view.level != Permission::ReadOnly;
        let mut orphans = history.orphans.iter().filter(|turn| !history.turn(turn).start.is_recheck);
        let has_writing_orphan =
            orphans.any(|turn| session::view_step(&steps.sessions, turn).is_ok_and(|view| may_write(&view)));
        Self { steps, history, has_writing_orphan, folder_times: FolderTimes::default() }
    }

    /// Drops the calls whose changes are gone from the workspace, and those that only looked at such changes.
    pub fn drop_what_was_taken_back(&mut self) -> Result<(), Failure> {
        let mut calls = session::calls_taken_back(&self.steps.sessions, self.steps.run_id())?;
        let mut reverted = Vec::new();
        let mut first_gone = JournalPosition::MAX;
        for (at, writer) in self.history.writes() {
            match writer {
                WorkspaceWrite::Call(call) if calls.contains(call) => {}
                WorkspaceWrite::Apply { session, .. } if !self.is_applied(session) => {
                    reverted.push(session.clone())
                }
                _ => continue,
            }
            first_gone = first_gone.min(*at);
        }
        calls.extend(self.history.readers(|reader| reader.began > first_gone));
        self.outdate(calls)?;
        reverted.into_iter().try_for_each(|session| self.record(RunEntry::Reverted { session }))
    }

    /// The workspace has changed, so what a step read in an earlier turn of the run cannot answer a call that is still to come.
    pub fn note_write_in_workspace(&mut self) -> Result<(), Failure> {
        self.outdate(self.history.readers(|_| true))
    }

    pub fn note_write_in_worktree(&mut self, session: &SessionId) -> Result<(), Failure> {
        let has_seen_it =
            |it: &EarlierStep| it.start.turn.session == *session || it.start.reads.contains(session);
        self.outdate(self.history.readers(has_seen_it))
    }

    pub fn take_orphans(&mut self) -> Vec<TurnId> {
        std::mem::take(&mut self.history.orphans)
    }

    /// Decides how to meet a call, from the turns that it had before the run was resumed.
    pub fn recall(&mut self, call: &StepCall) -> Result<Recalled, Failure> {
        let sessions = &self.steps.sessions;
        let mut earlier = self.history.claim(&call.key);
        let has_answer = |turn: &TurnId| {
            session::view_step(sessions, turn)
                .is_ok_and(|view| view.outcome().is_some_and(|it| it.ending.failure().is_none()))
        };
        // A recheck that was cut short says nothing of the step.
        earlier.retain(|turn| !self.history.turn(turn).start.is_recheck || has_answer(turn));
        let perform =
            |approach, earlier| Recalled { decision: Decision::Perform(approach), earlier, uncounted: None };

        let Some(last) = earlier.pop() else { return Ok(perform(Approach::Start, earlier)) };
        let is_counted = self.history.turn(&last).ended.is_some();
        let Ok(step) = session::read_step(sessions, &last) else {
            // The turn is in the journal and not in the store: it never started, or its session has been removed.
            let approach = match earlier.last() {
                Some(before) if session::view_step(sessions, before).is_ok() => {
                    Approach::Continue(before.clone())
                }
                _ if last.number == 1 && !is_counted => Approach::StartAs(last),
                _ => Approach::Start,
            };
            return Ok(perform(approach, earlier));
        };
        let Some(outcome) = step.view.outcome() else { return Ok(perform(Approach::Rejoin(last), earlier)) };
        let uncounted = (!is_counted).then(|| step.view.clone());

        let turns = [&earlier[..], std::slice::from_ref(&last)].concat();
        if !self.has_its_work(&step.view, &turns)
            || self.has_other_material(call, &turns)
            || self.has_stale_reads(&step.view, &turns)
        {
            self.outdate(vec![call.key.clone()])?;
            return Ok(Recalled { uncounted, ..perform(Approach::Start, Vec::new()) });
        }
        // Another step has done this one's work, so it is neither continued nor checked again.
        let is_settled = self.history.is_made_good(&last) || self.history.is_beaten(&last.session);
        Ok(if lacks_answer(&outcome.ending) && !is_settled {
            Recalled { uncounted, ..perform(Approach::Continue(last), turns) }
        } else if !is_counted {
            // It ended while the run was dead. Rejoining it counts its usage and its changes.
            perform(Approach::Rejoin(last), earlier)
        } else if !is_settled && self.needs_recheck(&step.view, &turns) {
            perform(Approach::Recheck(Box::new(step.view)), turns)
        } else {
            Recalled { decision: Decision::Reuse(Box::new(step)), earlier, uncounted }
        })
    }

    /// Whether a step in a worktree has its work still. Those in the workspace were seen to when the run was resumed.
    fn has_its_work(&self, view: &TurnView, turns: &[TurnId]) -> bool {
        let session = &view.id.session;
        if self.history.is_beaten(session) {
            return self.history.applied.iter().any(|winner| self.is_applied(winner));
        }
        let has_written = wrote(view) != Wrote::Nowhere || turns.iter().any(|turn| self.has_written(turn));
        view.place == WorkPlace::Workspace
            || !has_written
            || self.is_applied(session)
            || self.has_unapplied_work(session)
    }

    /// Whether a step that only read would now be given other `files`, and not through the run's own doing.
    fn has_other_material(&self, call: &StepCall, turns: &[TurnId]) -> bool {
        let Some(EarlierStep { start, began, ended: Some(_) }) = self.last_prompted(turns) else {
            return false;
        };
        let reads_workspace = call.request.files.len() > start.reads.len();
        let is_runs_own_doing = turns.iter().any(|turn| self.has_written(turn))
            || (reads_workspace && self.has_run_written_since(*began))
            || start.reads.iter().any(|session| self.history.has_prompted_since(session, *began));
        let Steps { sessions, .. } = self.steps;
        !call.request.files.is_empty()
            && !is_runs_own_doing
            && !session::has_same_material(
                sessions,
                &start.turn,
                &call.request,
                self.steps.root(),
                self.steps.run_id(),
            )
    }

    /// Whether a step that only read has opened a file which has changed since, and not through the run's own doing.
    fn has_stale_reads(&self, view: &TurnView, turns: &[TurnId]) -> bool {
        let Some(EarlierStep { start, began, .. }) = self.last_prompted(turns) else { return false };
        let has_written = wrote(view) != Wrote::Nowhere || turns.iter().any(|turn| self.has_written(turn));
        view.place == WorkPlace::Workspace
            && !has_written
            && !self.has_run_written_since(*began)
            && session::has_stale_reads(&self.steps.sessions, &start.turn, &self.folder_times)
    }

    /// Whether the step has a check, and the run has done nothing to those files since.
    fn needs_recheck(&self, view: &TurnView, turns: &[TurnId]) -> bool {
        let Some(EarlierStep { ended: Some((ended, _)), .. }) = self.last_prompted(turns) else {
            return false;
        };
        let session = &view.id.session;
        view.outcome().is_some_and(|outcome| outcome.check.is_some())
            && match view.place {
                WorkPlace::Workspace => !self.has_run_written_since(*ended),
                _ => !self.history.has_prompted_since(session, *ended) && self.has_unapplied_work(session),
            }
    }

    fn last_prompted(&self, turns: &[TurnId]) -> Option<&EarlierStep> {
        turns.iter().map(|turn| self.history.turn(turn)).rfind(|turn| !turn.start.is_recheck)
    }

    fn has_written(&self, turn: &TurnId) -> bool {
        self.history.turn(turn).ended.is_some_and(|(_, wrote)| wrote != Wrote::Nowhere)
    }

    fn has_run_written_since(&self, position: JournalPosition) -> bool {
        self.has_writing_orphan || self.history.has_written_since(position)
    }

    fn is_applied(&self, session: &SessionId) -> bool {
        session::applied_files(&self.steps.sessions, session).is_ok_and(|files| !files.is_empty())
    }

    fn has_unapplied_work(&self, session: &SessionId) -> bool {
        session::unapplied_files(&self.steps.sessions, session).is_some_and(|count| count > 0)
    }

    fn outdate(&mut self, calls: Vec<String>) -> Result<(), Failure> {
        if calls.is_empty() { Ok(()) } else { self.record(RunEntry::Outdated { calls }) }
    }

    fn record(&mut self, entry: RunEntry) -> Result<(), Failure> {
        self.steps.record(&entry)?;
        self.history.read(JournalPosition::MAX, entry);
        Ok(())
    }
}

/// Whether the step ended without the whole answer that it was asked for.
fn lacks_answer(ending: &Ending) -> bool {
    matches!(ending, Ending::Error(_) | Ending::Partial(Shortfall::Limit | Shortfall::InvalidOutput))
}

pub fn wrote(view: &TurnView) -> Wrote {
    match view.outcome().and_then(|outcome| outcome.changes.as_deref()) {
        None | Some([]) => Wrote::Nowhere,
        Some(_) if view.place == WorkPlace::Workspace => Wrote::InWorkspace,
        Some(_) => Wrote::InWorktree,
    }
}
