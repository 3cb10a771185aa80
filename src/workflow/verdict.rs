//! Which of a run's failures were made good. The script has no say in that.

use crate::domain::{Isolation, RunStep, TurnId};
use crate::session::TaskRequest;

/// A step, with what it takes to compare it with the others.
#[derive(Debug, Clone, Default)]
pub struct Record {
    pub step: RunStep,
    pub work: Work,
    /// The turn that gave its result.
    pub turn: Option<TurnId>,
    /// How many steps the script had asked for when it got this one's result.
    pub known_at: usize,
}

#[derive(Debug, Clone, Default)]
pub enum Work {
    Agent(AgentWork),
    Apply,
    /// A call that could not be read, or an item that threw.
    #[default]
    Nothing,
}

#[derive(Debug, Clone)]
pub struct AgentWork {
    prompt: blake3::Hash,
    pub check: Option<String>,
    pub is_in_worktree: bool,
    pub is_read_only: bool,
}

impl Work {
    pub fn of(request: &TaskRequest) -> Self {
        Self::Agent(AgentWork {
            prompt: blake3::hash(request.prompt.as_deref().unwrap_or_default().as_bytes()),
            check: request.check.clone(),
            is_in_worktree: request.isolation == Some(Isolation::Worktree),
            is_read_only: false,
        })
    }
}

/// The places of the steps that fell short, and whose work another has done.
pub fn made_good(records: &[Record]) -> Vec<usize> {
    let beaten = beaten(records);
    let fell_short =
        |record: &Record| record.step.ending.as_ref().is_some_and(|ending| ending.reason().is_some());
    let is_redone = |failed: &Record| {
        failed.step.has_failed()
            && records[failed.known_at.min(records.len())..].iter().any(|later| redoes(later, failed))
    };
    (0..records.len())
        .filter(|at| fell_short(&records[*at]) && (beaten.contains(at) || is_redone(&records[*at])))
        .collect()
}

/// The places of the steps in worktrees that had the same task as one that was applied.
pub fn beaten(records: &[Record]) -> Vec<usize> {
    let applies = records.iter().filter(|record| matches!(record.work, Work::Apply) && has_succeeded(record));
    let applied: Vec<_> = applies.filter_map(|record| record.step.session.as_ref()).collect();
    let is_applied =
        |record: &Record| record.step.session.as_ref().is_some_and(|session| applied.contains(&session));
    let task_of = |record: &Record| match record.work {
        Work::Agent(AgentWork { prompt, is_in_worktree: true, .. }) => Some(prompt),
        _ => None,
    };
    // Only a session's first turn has its task. Two unrelated ones may well get the same follow-up.
    let is_first = |record: &Record| {
        records
            .iter()
            .take(record.step.number - 1)
            .all(|it| it.step.session.is_none() || it.step.session != record.step.session)
    };
    let won: Vec<_> =
        records.iter().filter(|record| is_applied(record) && is_first(record)).filter_map(task_of).collect();
    let has_lost = |record: &&Record| {
        task_of(record).is_some_and(|task| won.contains(&task)) && !is_applied(record) && is_first(record)
    };
    let losers: Vec<_> = records.iter().filter(has_lost).collect();
    let is_of_loser = |record: &Record| {
        losers.iter().any(|loser| {
            loser.step.number == record.step.number
                || (loser.step.session.is_some() && loser.step.session == record.step.session)
        })
    };
    (0..records.len()).filter(|at| is_of_loser(&records[*at])).collect()
}

/// `later` was asked for once the script knew of the failure.
fn redoes(later: &Record, failed: &Record) -> bool {
    let is_same_session = failed.step.session.is_some() && later.step.session == failed.step.session;
    let is_same_work = match (&failed.work, &later.work) {
        (Work::Apply, Work::Apply) => is_same_session,
        (Work::Agent(first), Work::Agent(second)) => {
            let is_able = first.is_read_only || !second.is_read_only;
            let is_same_task = (is_same_session && is_able) || first.prompt == second.prompt;
            let has_passed_it = first.check == second.check && later.step.check_passed == Some(true);
            let are_in_workspace = !first.is_in_worktree && !second.is_in_worktree;
            match failed.step.check_passed {
                Some(false) => has_passed_it && (is_same_task || are_in_workspace),
                _ => is_same_task && (first.check.is_none() || has_passed_it),
            }
        }
        _ => false,
    };
    is_same_work && has_succeeded(later)
}

fn has_succeeded(record: &Record) -> bool {
    record.step.ending.is_some() && !record.step.has_failed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Ending, Failure, Shortfall};

    /// Each step is `SESSION PROMPT ENDING`. A session that starts with `w` is in a worktree. Steps that `|` parts run side
    /// by side, and `;` waits for them. The prompt `lint` has a check of its own, and `look` is read-only.
    fn made_good_in(run: &str) -> Vec<usize> {
        let mut records = Vec::new();
        for group in run.split("; ") {
            let known_at = records.len() + group.split(" | ").count();
            for step in group.split(" | ") {
                let [session, prompt, ending] = step.split(' ').collect::<Vec<_>>()[..] else {
                    panic!("{step}")
                };
                let (ending, check_passed) = match ending {
                    "ok" => (Ending::Success, None),
                    "passed" => (Ending::Success, Some(true)),
                    "broken" => (Ending::Partial(Shortfall::CheckFailed), Some(false)),
                    _ => (Ending::Error(Failure::failed(ending)), None),
                };
                let work = match prompt {
                    "apply" => Work::Apply,
                    _ => Work::Agent(AgentWork {
                        prompt: blake3::hash(prompt.as_bytes()),
                        check: check_passed.map(|_| if prompt == "lint" { "lint" } else { "test" }.into()),
                        is_in_worktree: session.starts_with('w'),
                        is_read_only: prompt == "look",
                    }),
                };
                let step = RunStep {
                    number: records.len() + 1,
                    session: session.parse().ok(),
                    ending: Some(ending),
                    check_passed,
                    ..RunStep::default()
                };
                records.push(Record { step, work, turn: None, known_at });
            }
        }
        made_good(&records)
    }

    #[test]
    fn a_failure_is_made_good_only_by_a_step_that_does_its_work() {
        let cases: [(&str, &[usize]); 14] = [
            ("a fix died; b fix ok", &[0]),
            ("a fix died; a again ok", &[0]),
            ("a fix broken; b mend passed", &[0]),
            ("w1 fix broken | w2 fix died | w3 fix passed; w3 apply ok", &[0, 1]),
            ("w1 apply conflict; w1 mend ok; w1 apply ok", &[0]),
            ("a fix died; b other ok", &[]),
            ("a vote died | b vote ok", &[]),
            ("a fix ok; b fix died", &[]),
            ("a fix broken; a explain ok", &[]),
            ("a fix broken; a lint passed", &[]),
            ("a fix died; a look ok", &[]),
            ("w1 fix broken; w2 other passed; w2 apply ok", &[]),
            ("w1 fix broken | w2 fix passed; w2 apply conflict", &[]),
            ("w1 one ok | w2 two ok; w1 mend broken | w2 mend passed; w2 apply ok", &[]),
        ];
        for (run, expected) in cases {
            assert_eq!(made_good_in(run), expected, "{run}");
        }
    }
}
