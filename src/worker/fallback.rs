//! Which backend gets the task: the first, and each next one for as long as the fallback rules say.

use super::attempt::{Answered, Attempt};
use super::check::Check;
use super::journal::Journal;
use super::runner::Runner;
use super::turn::Turn;
use super::{prompt, quota};
use crate::backend::{Launch, Turn as _};
use crate::domain::{Engine, Failure, Outcome};
use crate::policy::Rules;
use crate::sandbox::Protection;
use crate::workspace::Tracking;

impl Turn<'_> {
    /// `rules` has one entry for each launch.
    pub async fn attempts<'a>(
        &self,
        journal: &Journal<'a>,
        launches: &[Launch],
        rules: &'a [Rules],
        check: Option<&'a Check<'_>>,
        runner: &mut Runner,
        mut context: Vec<String>,
    ) -> Result<Answered, Failure> {
        let task = &self.job.submission.task;
        // An answer whose check failed is worth more than a later backend's failing to give one.
        let mut best: Option<(Answered, Outcome)> = None;
        for (index, launch) in launches.iter().enumerate() {
            let (attempt, name, next) =
                (self.attempt(journal, launch), &launch.backend.name, launches.get(index + 1));
            let handing_over = |why: &str| {
                next.inspect(|next| {
                    journal.note(format!("Fell back from {name} to {}: {why}", next.backend.name))
                })
            };
            let could_be_confined = launch.backend.seam(&Protection::Landlock).is_some();
            journal.guard_commands(&rules[index], launch.confinement.as_ref(), could_be_confined);
            self.reset(&mut journal.state().outcome, launch);
            journal.state().reporting = launch.backend.profile().reporting;
            journal.state().has_tried_to_write = false;
            let result = match self.out_of_quota(&launches[index..]) {
                Some(failure) => Err(failure),
                None => {
                    if index > 0 {
                        attempt.prepare(runner).await;
                    }
                    let result = attempt.run(runner, &context).await;
                    result.map_err(|failure| self.explain(launch, failure))
                }
            };
            let answered = match result {
                Ok(answered) => answered,
                Err(failure) if best.is_some() || (failure.reason.is_unavailable() && next.is_some()) => {
                    runner.shut_down().await;
                    if has_changed(journal) {
                        if next.is_some() {
                            journal.note(format!(
                                "No fallback was tried, because {name} had already changed files."
                            ));
                        }
                        return Err(failure);
                    }
                    if handing_over(&format!("{} ({})", failure.reason, failure.cause())).is_none() {
                        journal.note(format!("The fallback gave no answer: {failure}"));
                    }
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            if index > 0 {
                let engine = Engine {
                    backend: name.clone(),
                    model: launch.model.clone(),
                    effort: launch.effort.clone(),
                };
                let rest = task.fallback[index..].to_vec();
                self.session
                    .update(|record| (record.task.engine, record.task.fallback) = (engine, rest))
                    .ok();
            }
            let Some(check) = check else { return Ok(answered) };
            let (command, checked) = (check.command, check.run(self.job, journal).await);
            journal.state().outcome.check = Some(checked.report.clone());
            if checked.report.passed || handing_over(&format!("check_failed (`{command}`)")).is_none() {
                return Ok(answered);
            }
            if checked.hides_a_secret {
                journal.note_masks();
            }
            context.push(prompt::failed_check(name, command, &checked.output));
            best = Some((answered, journal.state().outcome.clone()));
        }
        let (answered, earlier) =
            best.expect("the last backend ends the turn unless one before it has answered");
        let outcome = &mut journal.state().outcome;
        *outcome = Outcome { notes: std::mem::take(&mut outcome.notes), usage: outcome.usage, ..earlier };
        Ok(answered)
    }

    pub fn attempt<'a, 'j>(&'a self, journal: &'a Journal<'j>, launch: &'a Launch) -> Attempt<'a, 'j> {
        Attempt { job: self.job, session: self.session, journal, launch }
    }

    /// Leaves of an earlier backend's attempt only its notes and what it cost.
    fn reset(&self, outcome: &mut Outcome, launch: &Launch) {
        let (backend, model, notes) =
            (launch.backend.name.clone(), launch.model.clone(), std::mem::take(&mut outcome.notes));
        *outcome = Outcome { backend, model, notes, usage: outcome.usage, ..Outcome::default() };
    }

    /// Whether the first of these is known to be out of quota.
    pub fn out_of_quota(&self, launches: &[Launch]) -> Option<Failure> {
        quota::recall(&launches[0], self.job.submitted(), launches.len() > 1)
    }

    fn explain(&self, launch: &Launch, failure: Failure) -> Failure {
        let mut failure = launch.backend.explain(failure);
        failure.message = self.job.masker.mask(&failure.message).into_owned();
        quota::remember(launch, &failure);
        failure
    }
}

/// Whether the attempt that just failed changed the workspace. That the files differ is not enough,
/// as a person, a parallel turn or an earlier attempt may have changed them.
fn has_changed(journal: &Journal<'_>) -> bool {
    let state = journal.state();
    state.has_tried_to_write && state.tracking.as_ref().is_some_and(Tracking::changed_so_far)
}
