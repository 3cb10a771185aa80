//! One message to one backend, and its answer.

use super::preparation::Candidate;
use super::prompt::Shares;
use super::runner::Runner;
use super::supervisor::{MAX_ANSWER_BYTES, Supervisor};
use super::{Assignment, check, prompt};
use crate::backend::{self, Conversation, FailedPrompt, Memory, Opening, RolePlace, Turn};
use crate::domain::text::tail;
use crate::domain::{Event, Failure, Reason, ToolKind};
use crate::policy::HIDDEN;
use crate::sandbox::words;
use crate::store::{Form, Part, Resume};
use crate::turn::{Answer, FailedCheck, Message, schema};
use crate::worker::steering::UNDELIVERED;
use crate::workspace;

pub struct Exchange<'e, 'a> {
    pub assignment: &'a Assignment,
    pub supervisor: &'e Supervisor<'a>,
    pub backend: &'a Candidate,
}

/// What a backend knows when it is about to get a message.
#[derive(Clone, Copy)]
pub struct Start {
    /// Whether its conversation was opened for this message.
    is_new: bool,
    /// Whether it goes on with the conversation that it had.
    is_resumed: bool,
    /// The last turn that it is sure to remember.
    through_turn: u32,
    has_old_git_status: bool,
}

impl Exchange<'_, '_> {
    pub async fn open<'r>(
        &self,
        runner: &'r mut Runner,
    ) -> Result<(&'r mut dyn Conversation, Start), Failure> {
        let record = self.assignment.session.record();
        let mut resume = self.backend.resume(&record);
        let has_old_git_status = runner.has_old_git_status();
        let (conversation, is_new) = runner.conversation().await?;
        if is_new {
            let parts = [self.role(RolePlace::System), self.briefing(RolePlace::System)];
            let role = parts.into_iter().flatten().reduce(|role, briefing| format!("{role}\n\n{briefing}"));
            let opening = Opening {
                role: role.as_deref(),
                schema: self.backend.native_schema(self.assignment),
                folder: &self.assignment.session.held.folder.backends_path(),
                max_steps: record.agent.as_ref().and_then(|agent| agent.max_steps),
                ends_unanswered: resume
                    .as_ref()
                    .is_some_and(|resume| resume.through_turn + 1 < self.assignment.number),
            };
            if conversation.open(&opening, self.supervisor).await? == Memory::Fresh {
                resume = None;
            }
        } else if let Some(Resume { id, model, .. }) = resume.clone() {
            self.supervisor.emit(Event::Opened { backend_session_id: Some(id), model });
        }
        self.supervisor.check_budgets()?;
        if resume.is_none() && self.assignment.number > 1 {
            let name = &self.backend.launch.backend.name;
            self.note(format!(
                "{name} could not resume this conversation, so the earlier turns were replayed to it as text."
            ));
        }
        // What the backend has counted beyond our record, no turn has been charged yet.
        let counted = resume.as_ref().map_or(0.0, |resume| resume.cost_usd);
        let restored = conversation.cost_when_opened().filter(|_| is_new);
        self.supervisor.count_cost_from(restored.map_or(counted, |restored| restored.min(counted)));
        Ok((
            conversation,
            Start {
                is_new,
                is_resumed: resume.is_some(),
                through_turn: resume.map_or(0, |resume| resume.through_turn),
                has_old_git_status,
            },
        ))
    }

    /// Whether the backend has this message still, from before a fault.
    fn has_message(&self, start: Start, is_repeat: bool) -> bool {
        let is_kept = match self.backend.launch.backend.profile().failed_prompt {
            FailedPrompt::Kept => true,
            FailedPrompt::KeptOnceActedOn => self.supervisor.has_acted(),
            FailedPrompt::MayBeLost => false,
        };
        is_repeat && is_kept && !start.is_new
    }

    fn text(&self, message: &Message, start: Start, is_repeat: bool) -> String {
        let Assignment { submission, session, number, .. } = self.assignment;
        let schema = submission.task.output_schema.as_ref();
        let failed_checks = match message {
            // The backend may have been started anew, or may run once for each prompt.
            Message::Correction { answer, mismatch } => return prompt::correction(answer, mismatch, schema),
            Message::Repair(failed) if start.is_resumed => return self.repair(failed),
            Message::Repair(failed) => std::slice::from_ref(failed),
            Message::Task { failed_checks } => failed_checks,
        };
        let mut context = Vec::new();
        if start.through_turn == 0 {
            context.extend(self.role(RolePlace::FirstPrompt).map(|role| prompt::role(&role)));
        }
        // A change of level starts the backend anew, and changes the limits.
        if start.is_new {
            context.extend(self.briefing(RolePlace::FirstPrompt));
        }
        if start.is_new && start.has_old_git_status {
            let launch = &self.backend.launch;
            context.extend(workspace::status(&launch.config.env, &launch.cwd).map(prompt::git_status));
        }
        // Such a backend has the unfinished turns already, unless it was killed before it saved them.
        let (folder, unknown) = (&session.held.folder, start.through_turn + 1..*number);
        let missed_a_message =
            |number| folder.turn(number).is_ok_and(|turn| turn.notes.iter().any(|it| it == UNDELIVERED));
        let needs_reminder = start.is_resumed
            && self.backend.launch.backend.profile().failed_prompt == FailedPrompt::Kept
            && !unknown.clone().any(missed_a_message);
        let shares = if needs_reminder { Shares::BRIEF } else { Shares::FULL };
        if let Some(replay) = prompt::replay(folder, unknown, shares) {
            if replay.is_shortened && !needs_reminder {
                self.note("The earlier turns were too long to repeat whole. Send again what the agent still needs of them.".into());
            }
            context.push(replay.text);
        }
        context.extend(session.record().notices);
        context.extend(self.last_failed_check());
        if failed_checks.iter().any(|check| check.result.hides_a_secret) {
            self.supervisor.note_masks();
        }
        context.extend(failed_checks.iter().map(prompt::failed_check));
        if is_repeat && self.supervisor.has_acted() {
            context.push(prompt::CUT_SHORT.to_owned());
        }
        let text = prompt::compose(&context, &submission.prompt.whole());
        match schema.filter(|_| self.backend.native_schema(self.assignment).is_none()) {
            Some(schema) => format!("{text}\n\n{}", prompt::wanted_shape(schema)),
            None => text,
        }
    }

    fn repair(&self, failed: &FailedCheck) -> String {
        if failed.result.hides_a_secret {
            self.supervisor.note_masks();
        }
        let schema = self.assignment.submission.task.output_schema.as_ref();
        prompt::repair(
            &failed.result,
            schema.filter(|_| self.backend.native_schema(self.assignment).is_none()),
        )
    }

    /// The session's latest check, if it failed and no turn has been answered since.
    fn last_failed_check(&self) -> Option<String> {
        let folder = &self.assignment.session.held.folder;
        let mut earlier = (1..self.assignment.number)
            .rev()
            .filter_map(|it| Some((it, folder.turn(it).ok()?.outcome()?.clone())));
        let (number, outcome) =
            earlier.find(|(_, it)| it.check.is_some() || it.ending.failure().is_none())?;
        let check = outcome.check.filter(|check| !check.passed)?;
        let output = Some(folder.read(number, Part::Check, Form::Exact).ok()?).filter(|it| !it.is_empty());
        let output = output.unwrap_or(check.output.clone());
        if output.contains(HIDDEN) {
            self.supervisor.note_masks();
        }
        Some(prompt::earlier_check(&check, &output))
    }

    /// Sends the message, and then whatever the caller has added too late for the backend to take it in.
    pub async fn ask(
        &self,
        conversation: &mut dyn Conversation,
        message: &Message,
        start: Start,
        is_repeat: bool,
    ) -> Result<Answer, Failure> {
        let Assignment { steering, submission, .. } = self.assignment;
        let has_message = self.has_message(start, is_repeat);
        let mut text =
            if has_message { prompt::GO_ON.to_owned() } else { self.text(message, start, is_repeat) };
        let gives_task = !has_message && (matches!(message, Message::Task { .. }) || !start.is_resumed);
        if gives_task {
            steering.start_over();
        }
        steering.open();
        if let Some(addition) = self.take_steering() {
            text = format!("{text}\n\n{addition}");
        }
        let images = if gives_task { &submission.images[..] } else { &[] };
        self.supervisor.begin_prompt();
        let mut ending = conversation.prompt(&text, images, self.supervisor).await?;
        while !steering.close_if_all_delivered() {
            // An answer that has to fit a schema is replaced. Any other is added to.
            if submission.task.output_schema.is_none() {
                self.supervisor.keep_answer();
            }
            ending =
                conversation.prompt(&self.take_steering().unwrap_or_default(), &[], self.supervisor).await?;
        }
        self.answer(ending)
    }

    fn take_steering(&self) -> Option<String> {
        self.supervisor
            .steering()
            .inspect(|addition| self.supervisor.note_steered(addition))
            .map(|it| it.text)
    }

    fn answer(&self, ending: backend::Answer) -> Result<Answer, Failure> {
        let (text, limit) = match (ending, self.supervisor.final_message()) {
            (backend::Answer::Structured(value), _) => (value.to_string(), None),
            (_, Some(message)) if message.was_cut => {
                (message.text, Some(format!("it passed the limit of {} MB", MAX_ANSWER_BYTES >> 20)))
            }
            (backend::Answer::Complete, Some(message)) => (message.text, None),
            (backend::Answer::Complete, None) => return Err(self.no_answer()),
            (backend::Answer::Limited(limit), _) => (self.supervisor.text_so_far(), Some(limit)),
        };
        let output = match &self.assignment.submission.task.output_schema {
            Some(wanted) => Some(schema::extract(&schema::compile(wanted)?, &text)),
            None => None,
        };
        let mask = |text: String| self.assignment.masker.mask(&text).into_owned();
        Ok(Answer { text, limit: limit.map(mask), output: output.map(|output| output.map_err(mask)) })
    }

    fn no_answer(&self) -> Failure {
        let cause = match tail(self.backend.launch.stderr.text().trim(), 1000) {
            "" => "it ended its turn without a final message".to_owned(),
            stderr => format!("it ended its turn without a final message. Its stderr: {stderr}"),
        };
        Failure::new(Reason::Empty, cause)
    }

    fn role(&self, place: RolePlace) -> Option<String> {
        let role = self.assignment.session.record().agent.map(|agent| agent.role);
        role.filter(|role| !role.trim().is_empty() && self.backend.launch.backend.profile().role == place)
    }

    fn briefing(&self, place: RolePlace) -> Option<String> {
        let (launch, record) = (&self.backend.launch, self.assignment.session.record());
        let has_sandbox = self.backend.rules.is_confined() && launch.tools.allows(ToolKind::Shell);
        let sandbox =
            has_sandbox.then(|| words::briefing(launch.level, check::git_folder(&record), &launch.config));
        let parts = record.copy().map(prompt::private_copy).into_iter().chain(sandbox);
        parts
            .reduce(|copy, sandbox| format!("{copy}\n\n{sandbox}"))
            .filter(|_| launch.backend.profile().role == place)
    }

    fn note(&self, text: String) {
        self.supervisor.emit(Event::Note { text });
    }
}
