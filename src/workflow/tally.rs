//! The account of a run's turn: a row for each step, what they used, and what the caller should know of them.

use std::collections::{BTreeSet, HashSet};

use super::calls::MAX_LABEL_CHARS;
use super::steps::Steps;
use super::verdict::{self, Record, Work};
use crate::domain::text::one_line;
use crate::domain::{Ending, Event, Failure, Permission, Reason, Remedy, RunStep, SessionId, Spender, Usage};
use crate::session::{Answered, Place};
use crate::store::Entry;
use crate::worker::Reporter;
use crate::workspace::OTHER_WRITERS;

/// The steps' own results have any more.
const MAX_NOTES: usize = 12;
const SIDE_BY_SIDE: &str = "Some steps could write in the workspace at the same time as others. Use isolation \"worktree\" to keep writers apart.";

pub struct Tally<'a> {
    reporter: &'a Reporter,
    records: Vec<Record>,
    /// By a step's place: the events that tell of what it was refused.
    refusals: Vec<(usize, Vec<Event>)>,
    in_worktrees: BTreeSet<SessionId>,
    notes: HashSet<String>,
    /// Of the steps that have ended during this turn.
    pub usage: Usage,
}

impl<'a> Tally<'a> {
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

    /// Returns the new step's place.
    pub fn add(&mut self, label: &str, phase: Option<&str>, work: Work) -> usize {
        let step = RunStep {
            number: self.records.len() + 1,
            label: one_line(&self.reporter.mask(label), MAX_LABEL_CHARS),
            phase: phase.map(str::to_owned),
            ..RunStep::default()
        };
        self.records.push(Record { step, work, turn: None, known_at: usize::MAX });
        self.records.len() - 1
    }

    pub fn add_failure(&mut self, label: &str, failure: Failure) {
        let row = self.add(label, None, Work::Nothing);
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

    pub fn end_agent(&mut self, row: usize, Answered { view, .. }: &Answered, is_reused: bool) {
        let outcome = view.outcome().cloned().unwrap_or_default();
        let Record { step, work, turn, .. } = &mut self.records[row];
        *turn = Some(view.id.clone());
        (step.session, step.backend) = (Some(view.id.session.clone()), Some(outcome.backend));
        step.check_passed = outcome.check.as_ref().map(|check| check.passed);
        (step.cost_usd, step.is_reused) = (outcome.usage.cost_usd.filter(|_| !is_reused), is_reused);
        // A follow-up has these from its session.
        if let Work::Agent(work) = work {
            work.check = outcome.check.map(|check| check.command).or(work.check.take());
            work.is_in_worktree = view.place != Place::Workspace;
            work.is_read_only = view.level == Permission::ReadOnly;
        }
        self.in_worktrees.extend(view.worktree().map(|_| view.id.session.clone()));

        let denied = outcome.denied.into_iter().map(|action| Event::Denied { action });
        let wanted = outcome.wanted_rules.into_iter().map(|rule| Event::RuleWanted { rule });
        let events: Vec<_> =
            denied.chain(outcome.blocked.into_iter().map(Event::Blocked)).chain(wanted).collect();
        self.refusals.extend((!events.is_empty()).then_some((row, events)));
        for note in view.notes.iter().filter(|_| !is_reused) {
            // Each step would name the others.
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

    /// For when every step has ended. A script that has returned has no more use for the worktrees that lost.
    pub async fn conclude(&mut self, steps: &Steps<'_>, has_returned: bool) {
        for row in verdict::made_good(&self.records) {
            self.step(row).is_made_good = true;
            if let Some(turn) = self.records[row].turn.clone()
                && let Err(failure) = steps.record(&Entry::MadeGood { turn })
            {
                self.note(failure.to_string());
            }
            self.reporter.event(Event::Step(self.records[row].step.clone()));
        }
        let standing = self.refusals.drain(..).filter(|(row, _)| !self.records[*row].step.is_made_good);
        standing.flat_map(|(_, events)| events).for_each(|event| self.reporter.event(event));

        let beaten = verdict::beaten(&self.records)
            .into_iter()
            .filter(|_| has_returned)
            .filter_map(|row| self.records[row].step.session.as_ref());
        for session in beaten.filter(|session| self.in_worktrees.remove(session)) {
            let dropping = async {
                steps
                    .record(&Entry::Beaten { session: session.clone() })
                    .and(steps.sessions.stop(session, true).await)
            };
            if let Err(failure) = dropping.await {
                self.reporter.note(format!("The worktree of {session} stays: {failure}"));
            }
        }
        let unapplied = self
            .in_worktrees
            .iter()
            .filter(|session| steps.sessions.unapplied_files(session).is_some_and(|count| count > 0));
        let unapplied: Vec<_> = unapplied.map(SessionId::as_str).collect();
        if !unapplied.is_empty() {
            self.reporter.note(format!("Work that was not applied is in the worktrees of: {}. Apply one by that id, or stop the run with discard to drop them.", one_line(&unapplied.join(", "), 600)));
        }
    }

    /// The budget or the quota that has kept a step from its work. That ends the run as an error, whatever the script made of it.
    pub fn spent_limit(&self) -> Option<Failure> {
        let open = self.records.iter().filter(|record| record.step.spoils_the_run());
        let mut failures = open.filter_map(|record| record.step.ending.as_ref()?.failure());
        failures.find(|failure| failure.reason == Reason::Quota || is_of_whole_run(failure)).cloned()
    }
}

/// Whether it is a budget that every step shares, and not one step's own.
pub fn is_of_whole_run(failure: &Failure) -> bool {
    failure.remedies.iter().any(|remedy| matches!(remedy, Remedy::RaiseBudget(Spender::Run | Spender::Day)))
}
