//! The stages of a turn, and what each input does in each. Only this decides how a turn ends.

use std::time::Duration;

use super::backend_order::BackendOrder;
use super::patience::Patience;
use super::{
    Answer, CheckResult, Closing, Effect, Ended, FailedCheck, Fault, Findings, Input, MAX_LISTED, Message,
    Moment, Progress, Timing, Work,
};
use crate::domain::text::one_line;
use crate::domain::{
    Action, Ending, Engine, Event, Failure, Outcome, Outlook, Permission, Question, Reason, Remedy, Reply,
    RunStep, Shortfall, Task,
};

/// How long a turn that is stopped or out of time has to end its processes and compare the workspace.
pub(super) const CLOSING_GRACE: Duration = Duration::from_secs(5);

/// Times are spans since any one moment, which the caller chooses.
pub struct Machine {
    task: Task,
    timing: Timing,
    stage: Stage,
    now: Duration,
    /// When the turn left the queue.
    began: Option<Duration>,
    progress: Progress,
    backends: BackendOrder,
    attempt: Attempt,
    failed_checks: Vec<FailedCheck>,
    /// An answer whose check failed. It is worth more than a later backend's failing to give one.
    earlier_answer: Option<FinishedAnswer>,
    /// Whether any backend has reported an edit, or a command that could be one.
    has_written: bool,
    effects: Vec<Effect>,
}

enum Stage {
    Queued,
    Preparing,
    /// The backend has a prompt.
    Working {
        /// When its silence becomes a stall.
        stalls_at: Duration,
    },
    /// The backend waits for an approval or an answer.
    Asking {
        question: Question,
        lapses_at: Duration,
    },
    /// The backend has given up on a fault that may pass.
    Pausing {
        until: Duration,
    },
    /// The backend is being stopped, to see whether its fault allows a fallback or another try.
    Examining(Fault),
    Checking(Answer),
    Closing {
        result: Result<Box<FinishedAnswer>, Failure>,
        gives_up_at: Duration,
    },
    Ended,
}

/// One backend's try at the task.
#[derive(Default)]
struct Attempt {
    patience: Patience,
    last_fault: Option<Failure>,
    /// Its commands and tools that are running, whose silence is no stall.
    long_calls: Vec<(String, Action)>,
    writing: Writing,
    /// Its first answer, while it is asked to correct that.
    uncorrected: Option<Answer>,
    /// The failed check that it is asked to repair.
    to_repair: Option<FailedCheck>,
    repairs: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Writing {
    #[default]
    NotTried,
    Tried,
    ChangedFiles,
}

/// An answer, with all that was known when it was complete.
struct FinishedAnswer {
    backend: usize,
    answer: Answer,
    outcome: Outcome,
}

impl Machine {
    pub fn new(task: Task) -> Self {
        Self {
            progress: Progress::new(&task),
            task,
            timing: Timing::default(),
            stage: Stage::Queued,
            now: Duration::ZERO,
            began: None,
            backends: BackendOrder::default(),
            attempt: Attempt::default(),
            failed_checks: Vec::new(),
            earlier_answer: None,
            has_written: false,
            effects: Vec::new(),
        }
    }

    /// An input that does not suit the stage is ignored: it comes from work that has been replaced.
    pub fn handle(&mut self, now: Duration, input: Input) -> Vec<Effect> {
        self.now = now;
        match (&self.stage, input) {
            (Stage::Ended, _) => {}
            (_, Input::Event(event)) => self.take_event(event),
            (_, Input::MayWrite) => self.attempt.writing = self.attempt.writing.max(Writing::Tried),
            (_, Input::Wrote) => self.has_written = true,
            (_, Input::Stop(failure)) => self.stop(failure),
            (_, Input::Tick) => self.keep_deadlines(),

            (Stage::Queued, Input::Admitted(timing)) => {
                self.timing = timing;
                self.began = Some(now);
                self.stage = Stage::Preparing;
                self.effects.push(Effect::Run);
            }
            (Stage::Preparing, Input::Prepared(Ok(spent_quotas))) => {
                self.backends = BackendOrder::new(spent_quotas);
                self.begin_attempt();
            }
            (Stage::Preparing, Input::Prepared(Err(failure))) => self.close(Err(failure)),
            (Stage::Working { .. }, Input::Asked(question)) => self.ask(question),
            (Stage::Asking { question, .. }, Input::Answered { question: id, reply })
                if id == question.id =>
            {
                self.settle_question(reply)
            }
            (Stage::Working { .. }, Input::Retrying(fault)) => self.consider_retry(fault),
            (Stage::Working { .. }, Input::Prompted(Ok(answer))) => self.take_answer(answer),
            (Stage::Working { .. }, Input::Prompted(Err(fault))) => {
                self.note_fault(&fault);
                self.handle_fault(fault);
            }
            (Stage::Examining(fault), Input::Examined(findings)) => {
                self.decide_after_examining(findings, fault.clone())
            }
            (Stage::Checking(answer), Input::Checked(result)) => self.take_check(answer.clone(), result),
            (Stage::Closing { .. }, Input::Closed(closing)) => self.end(closing),
            _ => {}
        }
        std::mem::take(&mut self.effects)
    }

    /// When the machine next needs [`Input::Tick`].
    pub fn next_deadline(&self) -> Option<Duration> {
        let of_stage = match self.stage {
            Stage::Queued | Stage::Ended => return None,
            Stage::Closing { gives_up_at, .. } => return Some(gives_up_at),
            Stage::Working { stalls_at } if self.attempt.long_calls.is_empty() => stalls_at,
            Stage::Asking { lapses_at, .. } => lapses_at,
            Stage::Pausing { until } => until,
            Stage::Preparing | Stage::Working { .. } | Stage::Examining(_) | Stage::Checking(_) => {
                Duration::MAX
            }
        };
        Some(of_stage.min(self.deadline()))
    }

    pub fn open_question(&self) -> Option<&Question> {
        match &self.stage {
            Stage::Asking { question, .. } => Some(question),
            _ => None,
        }
    }

    /// Whether a stop could still change how the turn ends.
    pub fn is_undecided(&self) -> bool {
        !matches!(self.stage, Stage::Closing { .. } | Stage::Ended)
    }

    // Time

    fn deadline(&self) -> Duration {
        self.began.unwrap_or(self.now) + Duration::from_millis(self.task.timeout_ms)
    }

    fn time_left(&self) -> Duration {
        self.deadline().saturating_sub(self.now)
    }

    fn keep_deadlines(&mut self) {
        if self.next_deadline().is_none_or(|deadline| self.now < deadline) {
            return;
        }
        match &self.stage {
            Stage::Closing { .. } => self.give_up_closing(),
            _ if self.time_left().is_zero() => self.time_out(),
            Stage::Pausing { .. } => self.prompt(true),
            Stage::Asking { question, .. } => {
                let seconds = self.timing.approval.as_secs();
                let note = format!("Nobody answered within {seconds} s: {}", one_line(&question.text, 200));
                self.settle_question(Reply::Missing(note));
            }
            _ => {
                let cause =
                    format!("The backend showed no sign of life for {} s.", self.timing.stall.as_secs());
                let failure = Failure::new(Reason::Stalled, cause).and(Remedy::RaiseStallTimeout);
                if self.backends.has_set_aside() {
                    self.examine(Fault {
                        failure,
                        wait: None,
                        moment: Moment::Working,
                        has_answered_others: false,
                    });
                } else {
                    self.fail(failure);
                }
            }
        }
    }

    fn time_out(&mut self) {
        let limit = humantime::format_duration(Duration::from_millis(self.task.timeout_ms));
        let is_waiting = self.attempt.patience.waited(self.now).is_some();
        let cause = match (&self.stage, self.attempt.last_fault.as_ref().filter(|_| is_waiting)) {
            (Stage::Preparing, _) => {
                format!("The turn passed its limit of {limit} while its workspace was being prepared.")
            }
            (Stage::Checking(_), _) => {
                format!(
                    "The agent had finished, and the check was still running at the turn's limit of {limit}."
                )
            }
            (_, Some(fault)) => format!(
                "The turn passed its limit of {limit} while it waited out a fault: {}.",
                fault.clause()
            ),
            (_, None) => format!("The turn passed its limit of {limit}."),
        };
        self.fail(Failure::new(Reason::Timeout, cause).and(Remedy::RaiseTimeout));
    }

    fn stop(&mut self, failure: Failure) {
        match &mut self.stage {
            Stage::Queued => self.finish(Err(failure), Closing::default()),
            Stage::Closing { gives_up_at, .. } => *gives_up_at = (self.now + CLOSING_GRACE).min(*gives_up_at),
            _ => self.close(Err(failure)),
        }
    }

    // What the backend does

    fn take_event(&mut self, event: Event) {
        let Attempt { patience, long_calls, .. } = &mut self.attempt;
        match &event {
            Event::Text { .. } => patience.note_piece_of_reply(),
            Event::Said { .. } => patience.note_whole_reply(),
            Event::Started { id, action } => {
                patience.note_whole_reply();
                if matches!(action, Action::Run { .. } | Action::Tool { .. }) && long_calls.len() < MAX_LISTED
                {
                    long_calls.push((id.clone(), action.clone()));
                }
            }
            Event::Finished { id, .. } => long_calls.retain(|(running, _)| running != id),
            Event::Denied { action } => long_calls.retain(|(_, running)| running != action),
            _ => {}
        }
        if let Stage::Working { stalls_at } = &mut self.stage {
            *stalls_at = (self.now + self.timing.stall).max(*stalls_at);
        }
        self.log(event);
    }

    fn ask(&mut self, question: Question) {
        self.log(Event::Asked { question: question.text.clone() });
        self.effects.push(Effect::Ask(question.clone()));
        self.stage = Stage::Asking { question, lapses_at: self.now + self.timing.approval };
    }

    fn settle_question(&mut self, reply: Reply) {
        self.log(Event::Answered { reply: reply.clone() });
        if let Reply::Missing(why) = &reply {
            self.note(why.clone());
        }
        self.stage = Stage::Working { stalls_at: self.now + self.timing.stall };
        self.effects.extend([Effect::Run, Effect::Tell(reply)]);
    }

    // Attempts

    fn begin_attempt(&mut self) {
        if let Some(spent_quota) = self.backends.reason_to_skip() {
            self.backends.set_aside();
            return self.hand_over(&describe(&spent_quota));
        }
        self.attempt = Attempt { patience: Patience::new(self.timing.retry), ..Attempt::default() };
        let engine = self.engine();
        self.log(Event::Attempt { backend: engine.backend.clone(), model: engine.model.clone() });
        self.prompt(false);
    }

    fn prompt(&mut self, is_repeat: bool) {
        let message = match (&self.attempt.uncorrected, &self.attempt.to_repair) {
            (Some(Answer { text, output: Some(Err(mismatch)), .. }), _) => {
                Message::Correction { answer: text.clone(), mismatch: mismatch.clone() }
            }
            (_, Some(failed)) => Message::Repair(failed.clone()),
            _ => Message::Task { failed_checks: self.failed_checks.clone() },
        };
        self.attempt.long_calls.clear();
        self.stage = Stage::Working { stalls_at: self.now + self.timing.stall };
        self.effects.push(Effect::Start(Work::Prompt {
            backend: self.backends.current(),
            message,
            is_repeat,
        }));
    }

    fn hand_over(&mut self, why: &str) {
        let (from, is_fallback) = (self.engine().clone(), self.backends.has_fallback());
        self.backends.advance();
        let to = self.engine().clone();
        let (from, to) = if from.backend == to.backend {
            (from.to_string(), to.to_string())
        } else {
            (from.backend, to.backend)
        };
        let verb = if is_fallback { "Fell back" } else { "Went back" };
        self.note(format!("{verb} from {from} to {to}: {why}"));
        self.begin_attempt();
    }

    fn engine(&self) -> &Engine {
        self.task.engines().nth(self.backends.current()).expect("each backend has an engine")
    }

    fn backend_name(&self) -> String {
        self.engine().backend.clone()
    }

    // Faults

    fn note_fault(&mut self, fault: &Fault) {
        self.attempt.patience.note_fault(self.now, fault);
        self.attempt.last_fault = Some(fault.failure.clone());
    }

    fn consider_retry(&mut self, fault: Fault) {
        self.note_fault(&fault);
        let patience = &self.attempt.patience;
        let keeps_fallback_waiting =
            self.could_fall_back(&fault) && !patience.is_retry_quick(self.now, &fault);
        if keeps_fallback_waiting || !patience.allows_retry(self.now, &fault, self.time_left()) {
            return self.examine(fault);
        }
        let wait = fault.wait.unwrap_or_default();
        self.stage = Stage::Working { stalls_at: self.now + wait + self.timing.stall };
        self.log(Event::Retry { cause: fault.failure.cause, wait_ms: wait.as_millis() as u64 });
    }

    /// The backend has given up. It is kept if all that is left to do is to wait.
    fn handle_fault(&mut self, fault: Fault) {
        let has_choices = self.could_fall_back(&fault) || self.attempt.patience.suspects_race(&fault);
        match self.attempt.patience.pause(self.now, &fault, self.time_left()) {
            Some(pause) if !has_choices => self.pause(pause, &fault),
            _ => self.examine(fault),
        }
    }

    fn examine(&mut self, fault: Fault) {
        let has_alternative =
            self.backends.has_fallback() || self.backends.has_set_aside() || self.earlier_answer.is_some();
        let changes = has_alternative && self.attempt.writing == Writing::Tried;
        let other_starts = self.attempt.patience.suspects_race(&fault) && !self.could_fall_back(&fault);
        self.stage = Stage::Examining(fault);
        self.effects.push(Effect::Start(Work::Examine { changes, other_starts }));
    }

    fn decide_after_examining(&mut self, findings: Findings, fault: Fault) {
        if self.attempt.writing == Writing::Tried {
            self.attempt.writing =
                if findings.has_changed_files { Writing::ChangedFiles } else { Writing::NotTried };
        }
        let pause = self.attempt.patience.pause(self.now, &fault, self.time_left());
        if self.could_fall_back(&fault) {
            if pause.is_some() && fault.failure.outlook == Outlook::Passing {
                self.backends.set_aside();
            }
            self.hand_over(&describe(&fault.failure));
        } else if findings.has_other_started {
            self.attempt.patience.note_lost_race();
            self.pause(Duration::ZERO, &fault);
        } else if let Some(pause) = pause {
            self.pause(pause, &fault);
        } else if self.backends.has_set_aside() && self.has_done_nothing() {
            self.hand_over(&describe(&fault.failure));
        } else {
            self.give_up(fault);
        }
    }

    fn pause(&mut self, pause: Duration, fault: &Fault) {
        self.stage = Stage::Pausing { until: self.now + pause };
        self.log(Event::Retry { cause: fault.failure.cause.clone(), wait_ms: pause.as_millis() as u64 });
    }

    fn could_fall_back(&self, fault: &Fault) -> bool {
        self.backends.has_fallback() && self.could_leave(fault)
    }

    /// Whether another backend could take the task over from this one.
    fn could_leave(&self, fault: &Fault) -> bool {
        let never_started = fault.failure.reason == Reason::Stalled && fault.moment == Moment::Starting;
        let is_unavailable =
            fault.failure.reason.is_unavailable() || never_started || self.earlier_answer.is_some();
        is_unavailable && self.has_done_nothing()
    }

    fn has_done_nothing(&self) -> bool {
        self.attempt.writing != Writing::ChangedFiles && self.attempt.uncorrected.is_none()
    }

    fn give_up(&mut self, fault: Fault) {
        let mut failure = fault.failure;
        if let Some(answer) = self.attempt.uncorrected.take() {
            self.note(format!("The request to correct the output failed: {failure}"));
            return self.accept(answer);
        }
        if self.backends.has_fallback() && self.attempt.writing == Writing::ChangedFiles {
            self.note(format!(
                "No fallback was tried, because {} had already changed files.",
                self.backend_name()
            ));
        }
        let waited = self.attempt.patience.waited(self.now).unwrap_or_default();
        let is_out_of_patience = waited.saturating_add(fault.wait.unwrap_or_default()) >= self.timing.retry;
        if is_out_of_patience
            && failure.outlook != Outlook::Final
            && failure.retry_at.is_none()
            && !self.timing.retry.is_zero()
        {
            failure.cause = format!(
                "{}. That did not pass within {} s (retry_secs)",
                failure.clause(),
                self.timing.retry.as_secs()
            );
        }
        self.fail(failure);
    }

    /// Ends with an earlier backend's answer, if the files are still as that one left them.
    fn fail(&mut self, failure: Failure) {
        let is_untouched =
            self.attempt.writing == Writing::NotTried && !matches!(self.stage, Stage::Checking(_));
        match self.earlier_answer.take().filter(|_| is_untouched) {
            Some(earlier) => {
                self.note(format!("The fallback gave no answer: {failure}"));
                self.close(Ok(earlier));
            }
            None => self.close(Err(failure)),
        }
    }

    // Answers

    fn take_answer(&mut self, answer: Answer) {
        self.attempt.patience.note_whole_reply();
        let can_be_corrected =
            matches!(answer.output, Some(Err(_))) && answer.limit.is_none() && self.task.recheck_of.is_none();
        if can_be_corrected && self.attempt.uncorrected.is_none() {
            self.attempt.uncorrected = Some(answer);
            self.prompt(false);
        } else {
            self.accept(answer);
        }
    }

    fn accept(&mut self, answer: Answer) {
        if let Some(Err(mismatch)) = &answer.output {
            self.note(format!("The answer does not fit output_schema: {mismatch}"));
        }
        if let Some(limit) = &answer.limit {
            self.note(format!("The answer is unfinished: {limit}"));
        }
        if self.task.check.is_some() {
            self.stage = Stage::Checking(answer);
            self.effects.push(Effect::Start(Work::Check));
        } else {
            self.close(Ok(self.finished(answer)));
        }
    }

    fn take_check(&mut self, answer: Answer, result: CheckResult) {
        self.log(Event::Checked(result.report.clone()));
        let finished = self.finished(answer);
        let can_repair = self.attempt.repairs < self.task.check_retries;
        let is_final = result.report.passed || result.report.problem.is_some();
        if is_final || !(can_repair || self.backends.has_fallback()) {
            return self.close(Ok(finished));
        }
        let why = format!("check_failed (`{}`)", result.report.command);
        let failed = FailedCheck { backend: self.backend_name(), result };
        if can_repair {
            // The files are no longer as an earlier backend left them.
            self.earlier_answer = None;
            self.attempt.repairs += 1;
            (self.attempt.to_repair, self.attempt.uncorrected) = (Some(failed), None);
            self.note(format!(
                "The check failed, so a repair was due ({} of {}).",
                self.attempt.repairs, self.task.check_retries
            ));
            return self.prompt(false);
        }
        self.earlier_answer = Some(finished);
        self.failed_checks.push(failed);
        self.hand_over(&why);
    }

    fn finished(&self, answer: Answer) -> FinishedAnswer {
        FinishedAnswer { backend: self.backends.current(), answer, outcome: self.progress.outcome.clone() }
    }

    // The end

    fn close(&mut self, result: Result<FinishedAnswer, Failure>) {
        match self.stage {
            Stage::Preparing => self.effects.push(Effect::StopScanning),
            Stage::Asking { .. } => self.effects.push(Effect::Run),
            _ => {}
        }
        let is_stopped =
            |failure: &Failure| matches!(failure.reason, Reason::Cancelled | Reason::Interrupted);
        let grace_from =
            if result.as_ref().is_err_and(is_stopped) { self.now } else { self.deadline().max(self.now) };
        let answered_by = result.as_ref().ok().map(|finished| finished.backend);
        self.stage = Stage::Closing { result: result.map(Box::new), gives_up_at: grace_from + CLOSING_GRACE };
        self.effects.push(Effect::Start(Work::Close { answered_by }));
    }

    fn give_up_closing(&mut self) {
        self.effects.extend([Effect::StopScanning, Effect::Kill]);
        self.note(
            "Comparing the workspace took too long for a turn that was stopped or out of time, so its changes are \
             not listed. The diff and undo work them out."
                .to_owned(),
        );
        self.end(Closing { changes: None, text_so_far: self.progress.said.clone() });
    }

    fn end(&mut self, closing: Closing) {
        if let Stage::Closing { result, .. } = std::mem::replace(&mut self.stage, Stage::Ended) {
            let result = result.and_then(|finished| self.verify_read_only(&closing).map(|()| finished));
            self.finish(result, closing);
        }
    }

    /// For a backend that we cannot be sure of. A change that it did not report may be a person's.
    fn verify_read_only(&mut self, closing: &Closing) -> Result<(), Failure> {
        let Some(changes) = closing.changes.as_ref().filter(|_| self.task.permission == Permission::ReadOnly)
        else {
            return Ok(());
        };
        let backend = self.backend_name();
        if self.has_written && !changes.is_empty() {
            return Err(Failure::failed(format!("{backend} changed files although the turn was read-only."))
                .and("Restore them with undo_changes, and use another `backend`."));
        }
        let finding = match changes.is_empty() {
            // The note on those calls says more.
            true if !self.progress.outcome.unasked.is_empty() => return Ok(()),
            true => "nothing changed.",
            false => "the files in `changes` differ. Unless someone else changed them, it broke the level.",
        };
        self.note(format!(
            "We cannot be sure that {backend} holds read-only, so the workspace was compared: {finding}"
        ));
        Ok(())
    }

    fn finish(&mut self, result: Result<Box<FinishedAnswer>, Failure>, closing: Closing) {
        self.stage = Stage::Ended;
        let unasked: Vec<_> = self.progress.outcome.unasked.iter().map(ToString::to_string).collect();
        if !unasked.is_empty() {
            let (backend, level) = (self.backend_name(), self.task.permission);
            self.note(format!(
                "{backend} did not ask first, and {level} does not allow: {}",
                one_line(&unasked.join("; "), 1000)
            ));
        }
        let latest = self.progress.outcome.clone();
        let mut ended = match result {
            Err(failure) => Ended {
                outcome: Outcome { ending: Ending::Error(failure), ..latest },
                text: closing.text_so_far,
                answered_by: None,
            },
            Ok(finished) => {
                let FinishedAnswer { backend, answer, outcome } = *finished;
                let mut outcome = match backend == self.backends.current() {
                    true => latest,
                    false => Outcome { notes: latest.notes, usage: latest.usage, ..outcome },
                };
                outcome.ending = shortfall(&answer, &outcome).map_or(Ending::Success, Ending::Partial);
                (outcome.output, outcome.limit) = (answer.output.and_then(Result::ok), answer.limit);
                Ended { outcome, text: answer.text, answered_by: Some(backend) }
            }
        };
        ended.outcome.changes = closing.changes;
        ended.outcome.execution_ms = self.began.map_or(0, |began| (self.now - began).as_millis() as u64);
        self.effects.push(Effect::End(Box::new(ended)));
    }

    fn note(&mut self, text: String) {
        self.log(Event::Note { text });
    }

    fn log(&mut self, event: Event) {
        if self.progress.record(&event) {
            self.effects.push(Effect::Log(event));
        }
    }
}

/// The first reason that applies.
fn shortfall(answer: &Answer, outcome: &Outcome) -> Option<Shortfall> {
    if !outcome.unasked.is_empty() {
        Some(Shortfall::Unasked)
    } else if outcome.steps.iter().any(RunStep::fails_the_run) {
        Some(Shortfall::StepFailed)
    } else if outcome.check.as_ref().is_some_and(|check| !check.passed) {
        Some(Shortfall::CheckFailed)
    } else if answer.limit.is_some() {
        Some(Shortfall::Limit)
    } else if matches!(answer.output, Some(Err(_))) {
        Some(Shortfall::InvalidOutput)
    } else if !outcome.denied.is_empty() || !outcome.blocked.is_empty() {
        Some(Shortfall::Denied)
    } else {
        None
    }
}

fn describe(failure: &Failure) -> String {
    format!("{} ({})", failure.reason, one_line(failure.clause(), 200))
}
