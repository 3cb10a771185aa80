//! Which of a run's failures were made good, which means that another step has done their work. This is judged from the
//! steps alone, so that a script cannot hide a failure.

use crate::domain::{Isolation, RunStep, TurnId};
use crate::session::TaskRequest;

/// A step, with what it takes to compare it with the others.
#[derive(Debug, Clone, Default)]
pub struct StepRecord {
    pub step: RunStep,
    pub work: StepWork,
    /// The turn that gave its result.
    pub turn: Option<TurnId>,
    /// How many steps the script had asked for when it got this one's result.
    pub known_at: usize,
}

#[derive(Debug, Clone, Default)]
pub enum StepWork {
    Agent(AgentWork),
    Apply,
    /// A call that could not be read, or an item that threw.
    #[default]
    Nothing,
}

#[derive(Debug, Clone)]
pub struct AgentWork {
    /// Of all that says what the task is. The backend and the limits are no part of that.
    task: blake3::Hash,
    pub check: Option<String>,
    pub is_in_worktree: bool,
    pub is_read_only: bool,
}

impl StepWork {
    pub fn of(request: &TaskRequest) -> Self {
        let TaskRequest { prompt, files, cwd, agent, session_id, .. } = request;
        Self::Agent(AgentWork {
            task: blake3::hash(format!("{:?}", (prompt, files, cwd, agent, session_id)).as_bytes()),
            check: request.check.clone(),
            is_in_worktree: request.isolation == Some(Isolation::Worktree),
            is_read_only: false,
        })
    }
}

/// The rows of the steps that fell short, and whose work another has done.
pub fn made_good(records: &[StepRecord]) -> Vec<usize> {
    let beaten = beaten(records);
    let fell_short =
        |record: &StepRecord| record.step.ending.as_ref().is_some_and(|ending| ending.reason().is_some());
    let is_redone = |failed: &StepRecord| {
        failed.step.has_failed()
            && records[failed.known_at.min(records.len())..].iter().any(|later| redoes(later, failed))
    };
    (0..records.len())
        .filter(|at| fell_short(&records[*at]) && (beaten.contains(at) || is_redone(&records[*at])))
        .collect()
}

/// The rows of the steps in worktrees that had the same task as one that was applied, and the rows of their follow-ups.
pub fn beaten(records: &[StepRecord]) -> Vec<usize> {
    let applies =
        records.iter().filter(|record| matches!(record.work, StepWork::Apply) && has_succeeded(record));
    let applied: Vec<_> = applies.filter_map(|record| record.step.session.as_ref()).collect();
    let is_applied =
        |record: &StepRecord| record.step.session.as_ref().is_some_and(|session| applied.contains(&session));

    // Only a session's first turn has its task. Two unrelated sessions may well get the same follow-up.
    let first_turns = records.iter().filter(|record| is_first_of_its_session(record, records));
    let (winners, others): (Vec<_>, Vec<_>) = first_turns.partition(|record| is_applied(record));
    let won_tasks: Vec<_> = winners.into_iter().filter_map(task_in_worktree).collect();
    let has_lost =
        |record: &&StepRecord| task_in_worktree(record).is_some_and(|task| won_tasks.contains(&task));
    let losers: Vec<_> = others.into_iter().filter(has_lost).collect();

    let belongs_to_loser = |record: &StepRecord| {
        losers.iter().any(|loser| loser.step.number == record.step.number || share_a_session(loser, record))
    };
    (0..records.len()).filter(|row| belongs_to_loser(&records[*row])).collect()
}

fn task_in_worktree(record: &StepRecord) -> Option<blake3::Hash> {
    match record.work {
        StepWork::Agent(AgentWork { task, is_in_worktree: true, .. }) => Some(task),
        _ => None,
    }
}

fn is_first_of_its_session(record: &StepRecord, records: &[StepRecord]) -> bool {
    let mut earlier = records.iter().take(record.step.number - 1);
    !earlier.any(|earlier| share_a_session(earlier, record))
}

fn share_a_session(one: &StepRecord, other: &StepRecord) -> bool {
    one.step.session.is_some() && one.step.session == other.step.session
}

/// Whether `later`, which was asked for once the script knew of the failure, has done the work of `failed`.
fn redoes(later: &StepRecord, failed: &StepRecord) -> bool {
    let is_same_session = share_a_session(failed, later);
    let is_same_work = match (&failed.work, &later.work) {
        (StepWork::Apply, StepWork::Apply) => is_same_session,
        (StepWork::Agent(first), StepWork::Agent(second)) => {
            // A follow-up that may only read cannot finish what a writer began.
            let is_able = first.is_read_only || !second.is_read_only;
            let is_same_task = (is_same_session && is_able) || first.task == second.task;
            let has_passed_it = first.check == second.check && later.step.check_passed == Some(true);
            let are_in_workspace = !first.is_in_worktree && !second.is_in_worktree;
            match failed.step.check_passed {
                // In the shared workspace, any step that passes the same check has mended it.
                Some(false) => has_passed_it && (is_same_task || are_in_workspace),
                _ => is_same_task && (first.check.is_none() || has_passed_it),
            }
        }
        _ => false,
    };
    is_same_work && has_succeeded(later)
}

fn has_succeeded(record: &StepRecord) -> bool {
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
                    "apply" => StepWork::Apply,
                    _ => StepWork::Agent(AgentWork {
                        task: blake3::hash(prompt.as_bytes()),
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
                records.push(StepRecord { step, work, turn: None, known_at });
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
