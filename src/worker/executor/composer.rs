//! Putting together what a backend is sent: its system prompt, and each message with all that it has to know.

use super::assignment::Assignment;
use super::prepared_backend::{PreparedBackend, git_folder};
use super::prompt::{self, ReplaySizes};
use super::supervisor::Supervisor;
use crate::backend::{FailedPrompt, RolePlace, TurnHandle};
use crate::domain::{Event, ToolKind};
use crate::policy::HIDDEN;
use crate::sandbox::words;
use crate::store::{TextForm, TurnText};
use crate::turn::{FailedCheck, Message};
use crate::worker::steering::UNDELIVERED;

pub struct Composer<'e, 'a> {
    pub assignment: &'a Assignment,
    pub supervisor: &'e Supervisor<'a>,
    pub backend: &'a PreparedBackend,
}

/// What a backend knows when it is about to get a message.
#[derive(Clone, Copy)]
pub struct BackendKnowledge {
    /// Whether its conversation was opened for this message.
    pub is_new: bool,
    /// Whether it goes on with the conversation that it had.
    pub is_resumed: bool,
    /// The last turn that it is sure to remember.
    pub through_turn: u32,
}

impl Composer<'_, '_> {
    /// What is added to the backend's own system prompt.
    pub fn system_prompt(&self) -> Option<String> {
        let parts = [self.role(RolePlace::System), self.briefing(RolePlace::System)];
        parts.into_iter().flatten().reduce(|role, briefing| format!("{role}\n\n{briefing}"))
    }

    /// `is_repeat` is true when a fault has cut short an earlier try at this message.
    pub fn message(&self, message: &Message, known: BackendKnowledge, is_repeat: bool) -> String {
        match message {
            // A correction stands alone, as the backend may have been started anew, or may run once for each prompt.
            Message::Correction { answer, mismatch } => {
                prompt::correction(answer, mismatch, self.assignment.submission.task.output_schema.as_ref())
            }
            Message::Repair(failed) if known.is_resumed => self.repair(failed),
            Message::Repair(failed) => self.task(std::slice::from_ref(failed), known, is_repeat),
            Message::Task { failed_checks } => self.task(failed_checks, known, is_repeat),
        }
    }

    /// The caller's prompt, after whatever the backend does not know yet.
    fn task(&self, failed_checks: &[FailedCheck], known: BackendKnowledge, is_repeat: bool) -> String {
        let Assignment { submission, session, .. } = self.assignment;
        let mut context = Vec::new();
        if known.through_turn == 0 {
            context.extend(self.role(RolePlace::FirstPrompt).map(|role| prompt::role(&role)));
        }
        // A change of level starts the backend anew, and changes the limits.
        if known.is_new {
            context.extend(self.briefing(RolePlace::FirstPrompt));
        }
        context.extend(self.earlier_turns(known));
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
        match self.schema_to_spell_out() {
            Some(schema) => format!("{text}\n\n{}", prompt::wanted_shape(schema)),
            None => text,
        }
    }

    /// The turns that the backend may not remember, as text.
    fn earlier_turns(&self, known: BackendKnowledge) -> Option<String> {
        let folder = &self.assignment.session.held.folder;
        let numbers = known.through_turn + 1..self.assignment.number;
        let missed_a_message =
            |number| folder.turn(number).is_ok_and(|turn| turn.notes.iter().any(|it| it == UNDELIVERED));
        // A backend that keeps unfinished turns has these already, unless it was killed before it saved them.
        let needs_only_reminder = known.is_resumed
            && self.backend.launch.backend.profile().failed_prompt == FailedPrompt::Kept
            && !numbers.clone().any(missed_a_message);
        let sizes = if needs_only_reminder { ReplaySizes::BRIEF } else { ReplaySizes::FULL };
        let replay = prompt::replay(folder, numbers, sizes)?;
        if replay.is_shortened && !needs_only_reminder {
            let text = "The earlier turns were too long to repeat whole. Send again what the agent still needs of them.";
            self.supervisor.emit(Event::Note { text: text.to_owned() });
        }
        Some(replay.text)
    }

    /// The task's schema, unless the backend holds its answer to that by itself.
    fn schema_to_spell_out(&self) -> Option<&serde_json::Value> {
        let is_native = self.backend.native_schema(self.assignment).is_some();
        if is_native { None } else { self.assignment.submission.task.output_schema.as_ref() }
    }

    fn repair(&self, failed: &FailedCheck) -> String {
        if failed.result.hides_a_secret {
            self.supervisor.note_masks();
        }
        prompt::repair(&failed.result, self.schema_to_spell_out())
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
        let output =
            Some(folder.read(number, TurnText::Check, TextForm::Exact).ok()?).filter(|it| !it.is_empty());
        let output = output.unwrap_or(check.output.clone());
        if output.contains(HIDDEN) {
            self.supervisor.note_masks();
        }
        Some(prompt::earlier_check(&check, &output))
    }

    fn role(&self, place: RolePlace) -> Option<String> {
        let role = self.assignment.session.record().agent.map(|agent| agent.role);
        role.filter(|role| !role.trim().is_empty() && self.backend.launch.backend.profile().role == place)
    }

    fn briefing(&self, place: RolePlace) -> Option<String> {
        let (launch, record) = (&self.backend.launch, self.assignment.session.record());
        let has_sandbox = self.backend.rules.is_confined() && launch.tools.allows(ToolKind::Shell);
        let sandbox = has_sandbox.then(|| words::briefing(launch.level, git_folder(&record), &launch.config));
        let parts = record.copy().map(prompt::private_copy).into_iter().chain(sandbox);
        parts
            .reduce(|copy, sandbox| format!("{copy}\n\n{sandbox}"))
            .filter(|_| launch.backend.profile().role == place)
    }
}
