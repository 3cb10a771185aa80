//! Deciding whether what a resumed run has for a call still answers it.
//!
//! A result that the run has since built on is history, and is given again as it was. A result that was the run's last word
//! on some files is a claim about them as they are now, so it is put to the test.

use super::calls::Call;
use super::past::{Moment, Past, PastTurn, Writer};
use super::steps::{Approach, Steps};
use crate::domain::{Failure, Permission, SessionId, TurnId};
use crate::session::{Answered, Place, TurnView};
use crate::store::{Entry, Wrote};

pub struct Recall<'a> {
    steps: &'a Steps<'a>,
    past: Past,
    /// Whether a turn that a killed run left may have written in the workspace, or may still.
    has_stray_writer: bool,
}

pub struct Recalled {
    pub way: Way,
    /// The call's turns before the one that will answer it. What they changed is part of its result.
    pub earlier: Vec<TurnId>,
    /// A turn that ended while the run was dead, and that will not be rejoined.
    pub uncounted: Option<TurnView>,
}

pub enum Way {
    Reuse(Box<Answered>),
    Perform(Approach),
}

impl<'a> Recall<'a> {
    pub fn new(steps: &'a Steps<'a>, past: Past) -> Self {
        let may_write =
            |view: &TurnView| view.place == Place::Workspace && view.level != Permission::ReadOnly;
        let mut strays = past.strays.iter().filter(|turn| !past.turn(turn).start.is_recheck);
        let has_stray_writer =
            strays.any(|turn| steps.sessions.view_step(turn).is_ok_and(|view| may_write(&view)));
        Self { steps, past, has_stray_writer }
    }

    /// Drops the calls whose changes are gone from the workspace, and those that only looked at such changes.
    pub fn drop_what_was_taken_back(&mut self) -> Result<(), Failure> {
        let mut calls = self.steps.sessions.calls_taken_back(self.steps.run_id())?;
        let (mut reverted, mut first_gone) = (Vec::new(), Moment::MAX);
        for (at, writer) in self.past.writes() {
            match writer {
                Writer::Call(call) if calls.contains(call) => {}
                Writer::Apply { session, .. } if !self.is_applied(session) => reverted.push(session.clone()),
                _ => continue,
            }
            first_gone = first_gone.min(*at);
        }
        calls.extend(self.past.readers(|reader| reader.began > first_gone));
        self.outdate(calls)?;
        reverted.into_iter().try_for_each(|session| self.record(Entry::Reverted { session }))
    }

    /// What a step once saw in the files is no answer for a call that is still to come.
    pub fn note_write_in_workspace(&mut self) -> Result<(), Failure> {
        self.outdate(self.past.readers(|_| true))
    }

    pub fn note_write_in_worktree(&mut self, session: &SessionId) -> Result<(), Failure> {
        let has_seen_it =
            |it: &PastTurn| it.start.turn.session == *session || it.start.reads.contains(session);
        self.outdate(self.past.readers(has_seen_it))
    }

    pub fn take_strays(&mut self) -> Vec<TurnId> {
        std::mem::take(&mut self.past.strays)
    }

    pub fn recall(&mut self, call: &Call) -> Result<Recalled, Failure> {
        let sessions = &self.steps.sessions;
        let mut earlier = self.past.claim(&call.key);
        let has_answer = |turn: &TurnId| {
            sessions
                .view_step(turn)
                .is_ok_and(|view| view.outcome().is_some_and(|it| it.ending.failure().is_none()))
        };
        earlier.retain(|turn| !self.past.turn(turn).start.is_recheck || has_answer(turn));
        let perform = |approach, earlier| Recalled { way: Way::Perform(approach), earlier, uncounted: None };

        let Some(last) = earlier.pop() else { return Ok(perform(Approach::Start, earlier)) };
        let is_counted = self.past.turn(&last).ended.is_some();
        let Ok(step) = sessions.read_step(&last) else {
            let approach = match earlier.last() {
                Some(before) if sessions.view_step(before).is_ok() => Approach::Continue(before.clone()),
                _ if last.number == 1 && !is_counted => Approach::StartAs(last),
                _ => Approach::Start,
            };
            return Ok(perform(approach, earlier));
        };
        let Some(outcome) = step.view.outcome() else { return Ok(perform(Approach::Rejoin(last), earlier)) };
        let uncounted = (!is_counted).then(|| step.view.clone());

        let turns = [&earlier[..], std::slice::from_ref(&last)].concat();
        if !self.has_its_work(&step.view, &turns) || self.has_other_material(call, &turns) {
            self.outdate(vec![call.key.clone()])?;
            return Ok(Recalled { uncounted, ..perform(Approach::Start, Vec::new()) });
        }
        let is_settled = self.past.is_made_good(&last) || self.past.is_beaten(&last.session);
        Ok(if outcome.ending.failure().is_some() && !is_settled {
            Recalled { uncounted, ..perform(Approach::Continue(last), turns) }
        } else if !is_counted {
            perform(Approach::Rejoin(last), earlier)
        } else if !is_settled && self.is_last_check(&step.view, &turns) {
            perform(Approach::Recheck(Box::new(step.view)), turns)
        } else {
            Recalled { way: Way::Reuse(Box::new(step)), earlier, uncounted }
        })
    }

    /// Whether a step in a worktree has its work still. Those in the workspace were seen to when the run was resumed.
    fn has_its_work(&self, view: &TurnView, turns: &[TurnId]) -> bool {
        let session = &view.id.session;
        if self.past.is_beaten(session) {
            return self.past.applied.iter().any(|winner| self.is_applied(winner));
        }
        let has_written = wrote(view) != Wrote::Nowhere || turns.iter().any(|turn| self.has_written(turn));
        view.place == Place::Workspace
            || !has_written
            || self.is_applied(session)
            || self.has_unapplied_work(session)
    }

    /// Whether a step that only read would now be given other `files`, and not through the run's own doing.
    fn has_other_material(&self, call: &Call, turns: &[TurnId]) -> bool {
        let Some(PastTurn { start, began, ended: Some(_) }) = self.last_prompted(turns) else { return false };
        let reads_workspace = call.request.files.len() > start.reads.len();
        let is_history = turns.iter().any(|turn| self.has_written(turn))
            || (reads_workspace && self.has_run_written_since(*began))
            || start.reads.iter().any(|session| self.past.has_prompted_since(session, *began));
        let Steps { sessions, .. } = self.steps;
        !call.request.files.is_empty()
            && !is_history
            && !sessions.has_same_material(&start.turn, &call.request, self.steps.root(), self.steps.run_id())
    }

    /// Whether the step has a check, and the run has done nothing to those files since.
    fn is_last_check(&self, view: &TurnView, turns: &[TurnId]) -> bool {
        let Some(PastTurn { ended: Some((ended, _)), .. }) = self.last_prompted(turns) else { return false };
        let session = &view.id.session;
        view.outcome().is_some_and(|outcome| outcome.check.is_some())
            && match view.place {
                Place::Workspace => !self.has_run_written_since(*ended),
                _ => !self.past.has_prompted_since(session, *ended) && self.has_unapplied_work(session),
            }
    }

    fn last_prompted(&self, turns: &[TurnId]) -> Option<&PastTurn> {
        turns.iter().map(|turn| self.past.turn(turn)).rfind(|turn| !turn.start.is_recheck)
    }

    fn has_written(&self, turn: &TurnId) -> bool {
        self.past.turn(turn).ended.is_some_and(|(_, wrote)| wrote != Wrote::Nowhere)
    }

    fn has_run_written_since(&self, moment: Moment) -> bool {
        self.has_stray_writer || self.past.has_written_since(moment)
    }

    fn is_applied(&self, session: &SessionId) -> bool {
        self.steps.sessions.applied_files(session).is_ok_and(|files| !files.is_empty())
    }

    fn has_unapplied_work(&self, session: &SessionId) -> bool {
        self.steps.sessions.unapplied_files(session).is_some_and(|count| count > 0)
    }

    fn outdate(&mut self, calls: Vec<String>) -> Result<(), Failure> {
        if calls.is_empty() { Ok(()) } else { self.record(Entry::Outdated { calls }) }
    }

    fn record(&mut self, entry: Entry) -> Result<(), Failure> {
        self.steps.record(&entry)?;
        self.past.read(Moment::MAX, entry);
        Ok(())
    }
}

pub fn wrote(view: &TurnView) -> Wrote {
    match view.outcome().and_then(|outcome| outcome.changes.as_deref()) {
        None | Some([]) => Wrote::Nowhere,
        Some(_) if view.place == Place::Workspace => Wrote::InWorkspace,
        Some(_) => Wrote::InWorktree,
    }
}
