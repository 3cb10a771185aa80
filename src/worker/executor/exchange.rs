//! One message to one backend, and its answer.

use super::assignment::Assignment;
use super::composer::{BackendKnowledge, Composer};
use super::prepared_backend::PreparedBackend;
use super::prompt;
use super::runner::{ConversationState, Runner};
use super::supervisor::{MAX_ANSWER_BYTES, Supervisor};
use crate::backend::{self, Conversation, FailedPrompt, InstructionCheck, Opening, Resumption, TurnHandle};
use crate::domain::text::tail;
use crate::domain::{Event, Failure, Reason};
use crate::store::BackendConversation;
use crate::turn::{Answer, Message, schema};

pub struct Exchange<'e, 'a> {
    pub assignment: &'a Assignment,
    pub supervisor: &'e Supervisor<'a>,
    pub backend: &'a PreparedBackend,
}

impl<'e, 'a> Exchange<'e, 'a> {
    pub async fn open<'r>(
        &self,
        runner: &'r mut Runner,
    ) -> Result<(&'r mut dyn Conversation, BackendKnowledge), Failure> {
        let record = self.assignment.session.record();
        let mut resume = self.backend.resume(&record);
        let (conversation, state) = runner.conversation().await?;
        let is_new = state == ConversationState::ToBeOpened;
        if is_new {
            self.backend.instruction_check().map_or(Ok(()), InstructionCheck::before_opening)?;
            let role = self.composer().system_prompt();
            let opening = Opening {
                role: role.as_deref(),
                schema: self.backend.native_schema(self.assignment),
                folder: &self.assignment.session.held.folder.backends_path(),
                max_steps: record.agent.as_ref().and_then(|agent| agent.max_steps),
                ends_unanswered: resume
                    .as_ref()
                    .is_some_and(|resume| resume.through_turn + 1 < self.assignment.number),
            };
            if conversation.open(&opening, self.supervisor).await? == Resumption::Fresh {
                resume = None;
            }
        } else if let Some(BackendConversation { id, model, .. }) = resume.clone() {
            self.supervisor.emit(Event::Opened { backend_session_id: Some(id), model });
        }
        self.supervisor.check_budgets()?;
        if resume.is_none() && self.assignment.number > 1 {
            let name = &self.backend.launch.backend.name;
            let text = format!(
                "{name} had no conversation to resume, so the earlier turns were replayed to it as text."
            );
            self.supervisor.emit(Event::Note { text });
        }
        let recorded = resume.as_ref().map_or(0.0, |resume| resume.cost_usd);
        self.begin_counting_cost(recorded, conversation.cost_when_opened().filter(|_| is_new));
        Ok((
            conversation,
            BackendKnowledge {
                is_new,
                is_resumed: resume.is_some(),
                through_turn: resume.map_or(0, |resume| resume.through_turn),
            },
        ))
    }

    /// What the backend has counted beyond our record is a person's, if one has taken the session over. Otherwise it is
    /// that of a turn which was killed, and has not been charged yet.
    fn begin_counting_cost(&self, recorded: f64, restored: Option<f64>) {
        let folder = &self.assignment.session.held.folder;
        match restored {
            Some(restored) if folder.was_taken_over() => {
                self.supervisor.count_cost_from(restored);
                self.supervisor.remember_cost();
                folder.forget_takeover();
            }
            Some(restored) => self.supervisor.count_cost_from(restored.min(recorded)),
            None => self.supervisor.count_cost_from(recorded),
        }
    }

    /// Whether the backend has this message still, from before a fault.
    fn has_message(&self, known: BackendKnowledge, is_repeat: bool) -> bool {
        let is_kept = match self.backend.launch.backend.profile().failed_prompt {
            FailedPrompt::Kept => true,
            FailedPrompt::KeptOnceActedOn => self.supervisor.has_acted(),
            FailedPrompt::MayBeLost => false,
        };
        is_repeat && is_kept && !known.is_new
    }

    /// Sends the message, and then whatever the caller has added too late for the backend to take it in.
    pub async fn ask(
        &self,
        conversation: &mut dyn Conversation,
        message: &Message,
        known: BackendKnowledge,
        is_repeat: bool,
    ) -> Result<Answer, Failure> {
        let Assignment { steering, submission, .. } = self.assignment;
        let has_message = self.has_message(known, is_repeat);
        let mut text = if has_message {
            prompt::GO_ON.to_owned()
        } else {
            self.composer().message(message, known, is_repeat)
        };
        let gives_task = !has_message && (matches!(message, Message::Task { .. }) || !known.is_resumed);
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
            self.supervisor.check_budgets()?;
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

    fn answer(&self, ending: backend::PromptEnd) -> Result<Answer, Failure> {
        let (text, limit) = match (ending, self.supervisor.final_message()) {
            (backend::PromptEnd::Structured(value), _) => (value.to_string(), None),
            (_, Some(message)) if message.was_cut => {
                (message.text, Some(format!("it passed the limit of {} MB", MAX_ANSWER_BYTES >> 20)))
            }
            (backend::PromptEnd::Complete, Some(message)) => (message.text, None),
            (backend::PromptEnd::Complete, None) => return Err(self.no_answer()),
            (backend::PromptEnd::Limited(limit), _) => (self.supervisor.text_so_far(), Some(limit)),
        };
        let output = match &self.assignment.submission.task.output_schema {
            Some(wanted) => Some(schema::extract(&schema::compile(wanted)?, &text)),
            None => None,
        };
        let mask = |text: String| self.assignment.masker.mask(&text).into_owned();
        Ok(Answer { text, limit: limit.map(mask), output: output.map(|output| output.map_err(mask)) })
    }

    fn no_answer(&self) -> Failure {
        let stderr = anstream::adapter::strip_str(&self.backend.launch.stderr.text()).to_string();
        let cause = match tail(stderr.trim(), 1000) {
            "" => "it ended its turn without a final message".to_owned(),
            stderr => format!("it ended its turn without a final message. Its stderr: {stderr}"),
        };
        Failure::new(Reason::Empty, cause)
    }

    fn composer(&self) -> Composer<'e, 'a> {
        Composer { assignment: self.assignment, supervisor: self.supervisor, backend: self.backend }
    }
}
