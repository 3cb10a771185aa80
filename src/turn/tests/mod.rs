//! The machine, driven with no process and no clock.

mod endings;
mod faults;
mod property;

use std::time::Duration;

use super::*;
use crate::domain::*;

const TIMING: Timing = Timing { stall: seconds(600), retry: seconds(300), approval: seconds(60) };

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A task for these backends, with half an hour.
fn task(backends: &[&str]) -> Task {
    let mut engines = backends.iter().map(|name| Engine { backend: (*name).to_owned(), ..Engine::default() });
    Task {
        engine: engines.next().unwrap(),
        fallback: engines.collect(),
        timeout_ms: 1_800_000,
        ..Task::default()
    }
}

fn checked(task: Task) -> Task {
    Task { check: Some("make test".to_owned()), ..task }
}

fn answer(text: &str) -> Input {
    Input::Prompted(Ok(Answer { text: text.to_owned(), ..Answer::default() }))
}

fn fault(reason: Reason, outlook: Outlook) -> Fault {
    let failure = Failure { outlook, ..Failure::new(reason, "it broke") };
    Fault { failure, wait: None, moment: Moment::Working, has_answered_others: false }
}

fn overload() -> Fault {
    fault(Reason::Unreachable, Outlook::Passing)
}

fn failed(reason: Reason) -> Input {
    Input::Prompted(Err(fault(reason, Outlook::Final)))
}

fn check(passed: bool) -> Input {
    let report =
        CheckReport { command: "make test".to_owned(), passed, problem: None, output: String::new() };
    Input::Checked(CheckResult { report, output: "1 failed".to_owned(), hides_a_secret: false })
}

fn stop() -> Input {
    Input::Stop(Failure::new(Reason::Cancelled, "stopped"))
}

fn command(id: &str) -> Input {
    Input::Event(Event::Started { id: id.to_owned(), action: Action::Run { command: "make".to_owned() } })
}

fn question(id: &str) -> Input {
    Input::Asked(Question {
        scope: None,
        id: id.to_owned(),
        text: "May I?".to_owned(),
        audience: Audience::Caller,
    })
}

/// A machine with a clock, and with an executor that stops its backend and closes as soon as it is asked.
struct Run {
    machine: Machine,
    now: Duration,
    effects: Vec<Effect>,
    /// What examining finds.
    findings: Findings,
    /// `None` for an executor that never finishes closing.
    closing: Option<Closing>,
}

impl Run {
    fn queued(task: Task) -> Self {
        let closing = Some(Closing { changes: None, text_so_far: "so far".to_owned() });
        Self {
            machine: Machine::new(task),
            now: seconds(1000),
            effects: Vec::new(),
            findings: Findings::default(),
            closing,
        }
    }

    /// Its first backend has just been given the task.
    fn working(task: Task) -> Self {
        let spent_quotas = vec![None; task.engines().count()];
        let mut run = Self::queued(task);
        run.feed([Input::Admitted(TIMING), Input::Prepared(Ok(spent_quotas))]);
        run
    }

    fn feed(&mut self, inputs: impl IntoIterator<Item = Input>) -> &mut Self {
        for input in inputs {
            let effects = self.machine.handle(self.now, input);
            self.effects.extend_from_slice(&effects);
            match effects.last() {
                Some(Effect::Start(Work::Examine { changes, other_starts })) => {
                    let has_changed_files = *changes && self.findings.has_changed_files;
                    let has_other_started = *other_starts && self.findings.has_other_started;
                    self.feed([Input::Examined(Findings { has_changed_files, has_other_started })]);
                }
                Some(Effect::Start(Work::Close { .. })) => {
                    _ = self.feed(self.closing.clone().map(Input::Closed))
                }
                _ => {}
            }
        }
        self
    }

    /// Lets time pass until the machine's next deadline. Returns how much that was.
    fn skip(&mut self) -> Duration {
        let deadline = self.machine.next_deadline().expect("nothing is due").max(self.now);
        let span = deadline - std::mem::replace(&mut self.now, deadline);
        self.feed([Input::Tick]);
        span
    }

    /// The backend gives up on this fault at every try. Returns how long the turn bears that.
    fn keep_failing(&mut self, fault: &Fault) -> Duration {
        let began = self.now;
        while self.feed([Input::Prompted(Err(fault.clone()))]).ended().is_none() {
            self.skip();
        }
        self.now - began
    }

    fn ended(&self) -> Option<&Ended> {
        self.effects
            .iter()
            .find_map(|effect| if let Effect::End(ended) = effect { Some(&**ended) } else { None })
    }

    #[track_caller]
    fn outcome(&self) -> &Outcome {
        &self.ended().expect("the turn has not ended").outcome
    }

    /// How it ended, as "backend: reason: text".
    #[track_caller]
    fn summary(&self) -> String {
        let reason = self.outcome().ending.reason().map_or("success".to_owned(), |reason| reason.to_string());
        format!("{}: {reason}: {}", self.outcome().backend, self.ended().unwrap().text)
    }

    /// The backend of each prompt so far, and whether that was a repeat.
    fn prompts(&self) -> Vec<(usize, bool)> {
        let prompt = |effect: &Effect| match effect {
            Effect::Start(Work::Prompt { backend, is_repeat, .. }) => Some((*backend, *is_repeat)),
            _ => None,
        };
        self.effects.iter().filter_map(prompt).collect()
    }
}
