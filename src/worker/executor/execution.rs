//! Carrying out what the state machine asks of a prepared turn.

use tokio::sync::mpsc;

use super::assignment::Assignment;
use super::exchange::Exchange;
use super::preparation::Prepared;
use super::reporter::Reporter;
use super::runner::Runner;
use super::supervisor::Supervisor;
use super::worktree::await_dependencies;
use crate::backend::never_started;
use crate::blocking::blocking;
use crate::domain::{Event, Failure};
use crate::store::{BackendConversation, TextForm, TurnText};
use crate::turn::{Answer, Closing, Fault, Findings, Input, Message, Moment, Work};
use crate::workspace::Tracking;

pub async fn run(
    assignment: &Assignment,
    prepared: &Prepared,
    tracking: Option<Tracking>,
    runner: &mut Runner,
    reporter: &Reporter,
    orders: &mut mpsc::UnboundedReceiver<Work>,
) -> Closing {
    let mut execution = Execution {
        assignment,
        prepared,
        runner,
        reporter,
        supervisor: Supervisor::new(
            assignment,
            reporter,
            &prepared.backends[0],
            &prepared.dependency_copy,
            tracking,
        ),
        started: prepared.has_started_first.then_some(0),
        has_prompted: false,
        last_answered: None,
    };
    let mut next = orders.recv().await;
    loop {
        let work = match next {
            Some(Work::Close { answered_by }) => return execution.close(answered_by).await,
            Some(work) => work,
            None => return execution.close(None).await,
        };
        next = tokio::select! {
            biased;
            replacement = orders.recv() => replacement,
            input = execution.perform(work) => {
                reporter.send(input);
                orders.recv().await
            }
        };
    }
}

struct Execution<'a> {
    assignment: &'a Assignment,
    prepared: &'a Prepared,
    runner: &'a mut Runner,
    reporter: &'a Reporter,
    supervisor: Supervisor<'a>,
    /// The backend that the runner has.
    started: Option<usize>,
    has_prompted: bool,
    /// The conversation of the last backend that answered, which a fallback's may since have replaced on record.
    last_answered: Option<BackendConversation>,
}

impl<'a> Execution<'a> {
    async fn perform(&mut self, work: Work) -> Input {
        match work {
            Work::Prompt { backend, message, is_repeat } => {
                Input::Prompted(match self.assignment.submission.task.recheck_of {
                    Some(number) => self
                        .repeat_answer(number)
                        .map_err(|failure| self.supervisor.fault(failure, None, Moment::Starting)),
                    None => self.prompt(backend, &message, is_repeat).await,
                })
            }
            Work::Examine { changes, other_starts } => {
                self.stop_backend().await;
                let has_changed_files = changes && self.supervisor.has_workspace_changed();
                let has_other_started =
                    other_starts && self.supervisor.backend().account.has_other_started().await;
                Input::Examined(Findings { has_changed_files, has_other_started })
            }
            Work::Check => {
                let check = self.prepared.check.as_ref().expect("only a task with a check is checked");
                await_dependencies(&self.prepared.dependency_copy).await;
                Input::Checked(check.run(self.assignment, &self.supervisor).await)
            }
            Work::Close { .. } => unreachable!("nothing may replace the closing, so it is not run from here"),
        }
    }

    async fn prompt(&mut self, index: usize, message: &Message, is_repeat: bool) -> Result<Answer, Fault> {
        let backend = &self.prepared.backends[index];
        let is_first = !is_repeat && matches!(message, Message::Task { .. });
        if is_first && let Some(failure) = backend.quota_spent_meanwhile(self.assignment) {
            return Err(Fault { failure, wait: None, moment: Moment::Starting, has_answered_others: false });
        }
        if std::mem::replace(&mut self.has_prompted, true) {
            self.runner.set_stderr_aside();
        }
        if !is_repeat {
            match message {
                Message::Task { .. } => self.supervisor.watch_backend(backend),
                Message::Repair(_) => self.supervisor.watch_backend_again(),
                Message::Correction { .. } => {}
            }
            self.supervisor.begin_message();
        }
        if self.started.replace(index) != Some(index) {
            backend.start(self.assignment, self.runner).await;
        }
        let exchange = Exchange { assignment: self.assignment, supervisor: &self.supervisor, backend };
        let patience = self.assignment.config.start_timeout();
        let opened = match tokio::time::timeout(patience, exchange.open(self.runner)).await {
            Ok(opened) => opened,
            Err(_) => Err(never_started(&backend.launch).await),
        };
        let (answered, can_go_on) = match opened {
            Err(failure) => (Err(self.supervisor.fault(failure, None, Moment::Starting)), false),
            Ok((conversation, start)) => {
                let answered = exchange.ask(conversation, message, start, is_repeat).await;
                let answered =
                    answered.map_err(|failure| self.supervisor.fault(failure, None, Moment::Working));
                (answered, conversation.is_running())
            }
        };
        match &answered {
            Ok(_) => self.last_answered = self.supervisor.remember_turn(),
            Err(_) if can_go_on => self.supervisor.remember_cost(),
            Err(_) => self.stop_backend().await,
        }
        answered
    }

    /// An earlier turn's answer, with all that it fell short by except its check.
    fn repeat_answer(&mut self, number: u32) -> Result<Answer, Failure> {
        let Assignment { session, submission, .. } = self.assignment;
        let folder = &session.held.folder;
        let outcome = folder.turn(number)?.outcome().cloned().unwrap_or_default();
        let events = outcome.denied.into_iter().map(|action| Event::Denied { action });
        let events = events.chain(outcome.unasked.into_iter().map(|action| Event::Unasked { action }));
        events
            .chain(outcome.blocked.into_iter().map(Event::Blocked))
            .for_each(|event| self.reporter.event(event));
        (self.has_prompted, self.last_answered) = (true, session.record().resume);
        let output = outcome.output.ok_or_else(|| "it did not when it was given".to_owned());
        Ok(Answer {
            text: folder.read(number, TurnText::Answer, TextForm::Exact)?,
            limit: outcome.limit,
            output: submission.task.output_schema.is_some().then_some(output),
        })
    }

    async fn stop_backend(&mut self) {
        self.started = None;
        self.runner.interrupt(&self.supervisor).await;
        self.supervisor.backend().account.note_start_ended();
        self.supervisor.remember_cost();
    }

    async fn close(mut self, answered_by: Option<usize>) -> Closing {
        if let Some(report) =
            self.prepared.check.as_ref().and_then(|it| it.unfinished(self.assignment, &self.supervisor))
        {
            self.reporter.event(Event::Checked(report));
        }
        if answered_by.is_none() {
            self.prepared.dependency_copy.abandon();
        }
        // Nothing of a backend that was cut short may still be writing when the workspace is compared.
        if answered_by.is_none() || answered_by != self.started {
            self.stop_backend().await;
        }
        await_dependencies(&self.prepared.dependency_copy)
            .await
            .iter()
            .for_each(|note| self.reporter.note(note));
        self.prepared.environment.return_outside_installs().iter().for_each(|note| self.reporter.note(note));
        let Assignment { session, masker, number, .. } = self.assignment;
        if answered_by.is_some() && session.record().resume != self.last_answered {
            let restored = session.update(|record| record.resume = self.last_answered.take());
            self.reporter.note_if_unstored("The conversation's id", restored);
        }
        let stderr = self.runner.take_stderr();
        if !stderr.is_empty() {
            let stored = session.held.write(*number, TurnText::Stderr, &masker.mask(&stderr));
            self.reporter.note_if_unstored("The backend's stderr", stored);
        }
        let audit = self.supervisor.audit();
        let (text_so_far, tracking) = self.supervisor.finish();
        let mut changes = None;
        match tracking {
            Some(tracking) if self.has_prompted => {
                if let Some(watch) = audit.watch_on_workspace() {
                    tracking.rule_out_by(move |path| watch.may_have_changed(path));
                }
                let needs_ignored = audit.needs_ignored_changes();
                let (changed_ignored, tracked) = blocking(move || {
                    let changed_ignored = if needs_ignored { tracking.changed_ignored() } else { Vec::new() };
                    (changed_ignored, tracking.finish())
                })
                .await;
                tracked.notes.iter().for_each(|note| self.reporter.note(note));
                audit
                    .unasked_in(&tracked, changed_ignored)
                    .into_iter()
                    .for_each(|action| self.reporter.event(Event::Unasked { action }));
                changes = tracked.changes;
            }
            Some(tracking) => {
                self.reporter.note_if_unstored("That the turn changed nothing", tracking.withdraw())
            }
            None => {}
        }
        Closing { changes, text_so_far }
    }
}
