//! The account of a run's turn: a row for each step, what they used, and what the caller should know of them.

use std::collections::{BTreeSet, HashSet};

use super::calls::MAX_LABEL_CHARS;
use super::steps::Steps;
use super::verdict::{self, StepRecord, StepWork};
use crate::domain::text::one_line;
use crate::domain::{Ending, Event, Failure, Permission, Reason, Remedy, RunStep, SessionId, Spender, Usage};
use crate::session::{self, AfterStop, Answered, WorkPlace};
use crate::store::RunEntry;
use crate::worker::Reporter;
use crate::workspace::OTHER_WRITERS;

/// Any further notes can be read in the steps' own results.
const MAX_NOTES: usize = 12;
const SIDE_BY_SIDE: &str = "Some steps could write in the workspace at the same time as others. Use isolation \"worktree\" to keep writers apart.";

pub struct StepTable<'a> {
    reporter: &'a Reporter,
    records: Vec<StepRecord>,
    /// For a step's row, the events that tell what it was refused. They are held back, as the step may yet be made good.
    refusals: Vec<(usize, Vec<Event>)>,
    in_worktrees: BTreeSet<SessionId>,
    notes: HashSet<String>,
    /// Of the steps that have ended during this turn.
    pub usage: Usage,
}

impl<'a> StepTable<'a> {
    pub fn new(reporter: &'a Reporter) -> Self {
        Self {
            reporter,
            records: Vec::new(),
            refusals: Vec::new(),
            in_worktrees: BTreeSet::new(),
            notes: HashSet::new(),
            usage: Usage::default(),
        }
    }

    /// Returns the new step's row.
    pub fn add(&mut self, label: &str, phase: Option<&str>, work: StepWork) -> usize {
        let step = RunStep {
            number: self.records.len() + 1,
            label: one_line(&self.reporter.mask(label), MAX_LABEL_CHARS),
            phase: phase.map(str::to_owned),
            ..RunStep::default()
        };
        self.records.push(StepRecord { step, work, turn: None, known_at: usize::MAX });
        self.records.len() - 1
    }

    pub fn add_failure(&mut self, label: &str, failure: Failure) {
        let row = self.add(label, None, StepWork::Nothing);
        self.end(row, Ending::Error(failure));
    }

    pub fn step(&mut self, row: usize) -> &mut RunStep {
        &mut self.records[row].step
    }

    pub fn has_session(&self, session: &SessionId) -> bool {
        self.records.iter().any(|record| record.step.session.as_ref() == Some(session))
    }

    pub fn end(&mut self, row: usize, mut ending: Ending) {
        if let Ending::Error(failure) = &mut ending {
            failure.cause = one_line(&self.reporter.mask(&failure.cause), 600);
        }
        self.records[row].known_at = self.records.len();
        self.step(row).ending = Some(ending);
        self.reporter.event(Event::Step(self.records[row].step.clone()));
    }

    pub fn end_agent(&mut self, row: usize, Answered { view, .. }: &Answered) {
        let is_reused = self.step(row).is_reused;
        let outcome = view.outcome().cloned().unwrap_or_default();
        let StepRecord { step, work, turn, .. } = &mut self.records[row];
        *turn = Some(view.id.clone());
        step.session = Some(view.id.session.clone());
        step.backend = Some(outcome.backend);
        step.check_passed = outcome.check.as_ref().map(|check| check.passed);
        step.cost_usd = if is_reused { None } else { outcome.usage.cost_usd };
        // A follow-up inherits these from its session, so its request did not tell us.
        if let StepWork::Agent(work) = work {
            work.check = outcome.check.map(|check| check.command).or(work.check.take());
            work.is_in_worktree = view.place != WorkPlace::Workspace;
            work.is_read_only = view.level == Permission::ReadOnly;
        }
        if view.worktree().is_some() {
            self.in_worktrees.insert(view.id.session.clone());
        }

        let denied = outcome.denied.into_iter().map(|action| Event::Denied { action });
        let wanted = outcome.wanted_rules.into_iter().map(|rule| Event::RuleWanted { rule });
        let events: Vec<_> =
            denied.chain(outcome.blocked.into_iter().map(Event::Blocked)).chain(wanted).collect();
        if !events.is_empty() {
            self.refusals.push((row, events));
        }
        for note in view.notes.iter().filter(|_| !is_reused) {
            // Each step's own note would name all the others, so one wording stands for them all.
            self.note(if note.starts_with(OTHER_WRITERS) { SIDE_BY_SIDE } else { note }.to_owned());
        }
        self.end(row, outcome.ending);
    }

    pub fn add_usage(&mut self, usage: Usage) {
        self.usage.add_turn(usage);
        self.reporter.event(Event::Usage(self.usage));
    }

    pub fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES && self.notes.insert(text.clone()) {
            self.reporter.note(text);
        }
    }

    /// Once every step has ended, marks the failures that were made good, and reports what the other steps were refused.
    pub fn settle_failures(&mut self, steps: &Steps<'_>) {
        for row in verdict::made_good(&self.records) {
            self.step(row).is_made_good = true;
            if let Some(turn) = self.records[row].turn.clone()
                && let Err(failure) = steps.record(&RunEntry::MadeGood { turn })
            {
                self.note(failure.to_string());
            }
            self.reporter.event(Event::Step(self.records[row].step.clone()));
        }
        for (row, events) in self.refusals.drain(..) {
            if !self.records[row].step.is_made_good {
                events.into_iter().for_each(|event| self.reporter.event(event));
            }
        }
    }

    /// Drops the worktrees of the steps that had the same task as one that was applied.
    pub async fn drop_beaten_worktrees(&mut self, steps: &Steps<'_>) {
        for row in verdict::beaten(&self.records) {
            let Some(id) = &self.records[row].step.session else { continue };
            if !self.in_worktrees.remove(id) {
                continue;
            }
            let recorded = steps.record(&RunEntry::Beaten { session: id.clone() });
            let stopped = session::stop(&steps.sessions, id, AfterStop::DiscardWorktree).await;
            if let Err(failure) = recorded.and(stopped) {
                self.reporter.note(format!("The worktree of {id} stays: {failure}"));
            }
        }
    }

    pub fn note_unapplied_work(&self, steps: &Steps<'_>) {
        let unapplied = self.in_worktrees.iter().filter(|session| {
            session::unapplied_files(&steps.sessions, session).is_some_and(|count| count > 0)
        });
        let unapplied: Vec<_> = unapplied.map(SessionId::as_str).collect();
        if !unapplied.is_empty() {
            self.reporter.note(format!("Work that was not applied is in the worktrees of: {}. Apply one by that id, or stop the run with discard to drop them.", one_line(&unapplied.join(", "), 600)));
        }
    }

    /// The budget or the quota that has kept a step from its work. That ends the run as an error, whatever the script made of it.
    pub fn spent_limit(&self) -> Option<Failure> {
        let open = self.records.iter().filter(|record| record.step.fails_the_run());
        let mut failures = open.filter_map(|record| record.step.ending.as_ref()?.failure());
        failures.find(|failure| failure.reason == Reason::Quota || is_shared_budget(failure)).cloned()
    }
}

/// Whether the failure comes from a budget that every step shares, and not one step's own.
pub fn is_shared_budget(failure: &Failure) -> bool {
    failure.remedies.iter().any(|remedy| matches!(remedy, Remedy::RaiseBudget(Spender::Run | Spender::Day)))
}
