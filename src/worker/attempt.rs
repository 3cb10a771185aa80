//! One backend's go at a turn: the prompt, a repair of its output if need be, and the check.

use serde_json::Value;

use super::job::Job;
use super::journal::{Journal, MAX_ANSWER_BYTES};
use super::runner::Runner;
use super::session::Session;
use super::{check, prompt, schema};
use crate::backend::{Answer, Conversation, Launch, Memory, Opening, RolePlace, Turn};
use crate::domain::text::tail;
use crate::domain::{Failure, Reason, Shortfall, ToolKind};
use crate::sandbox::words;
use crate::store::Resume;

pub struct Attempt<'a, 'j> {
    pub job: &'a Job,
    pub session: &'a Session,
    pub journal: &'a Journal<'j>,
    pub launch: &'a Launch,
}

pub struct Answered {
    pub text: String,
    pub shortfall: Option<Shortfall>,
}

impl Attempt<'_, '_> {
    /// Has the backend start, unless the one at hand will do.
    pub async fn prepare(&self, runner: &mut Runner) {
        runner.prepare(self.launch, self.resume().map(|resume| resume.id), self.native_schema()).await;
    }

    /// `context` is what the agent should be told ahead of the task.
    pub async fn run(&self, runner: &mut Runner, context: &[String]) -> Result<Answered, Failure> {
        let (conversation, is_new) = runner.conversation().await?;
        let known = self.open(conversation, is_new).await?;
        let (mut text, mut answer) =
            self.ask(conversation, &self.first_prompt(known, is_new, context)).await?;

        let mut shortfall = None;
        if let Some(wanted) = &self.job.submission.task.output_schema {
            let validator = schema::compile(wanted)?;
            let mut output = schema::extract(&validator, &text);
            if let (Err(fault), Answer::Complete | Answer::Structured(_)) = (&output, &answer) {
                let repair = format!("{}\n\n{}", prompt::repair(fault), prompt::wanted_shape(wanted));
                // A backend that runs once for each prompt has forgotten its own answer.
                let repair = if conversation.is_running() {
                    repair
                } else {
                    format!("Your answer was:\n{text}\n\n{repair}")
                };
                match self.ask(conversation, &repair).await {
                    Ok(repaired) => {
                        (output, (text, answer)) = (schema::extract(&validator, &repaired.0), repaired)
                    }
                    Err(failure) => {
                        self.journal.note(format!("The request to correct the output failed: {failure}"));
                        runner.shut_down().await;
                    }
                }
            }
            if let Err(fault) = &output {
                self.journal.note(format!("The answer does not fit output_schema: {fault}"));
                shortfall = Some(Shortfall::InvalidOutput);
            }
            self.journal.state().outcome.output = output.ok();
        }
        if let Answer::Limited(which) = answer {
            self.journal.note(format!("The answer is unfinished: {which}"));
            shortfall = Some(Shortfall::Limit);
        }
        self.remember();
        Ok(Answered { text, shortfall })
    }

    /// Opens the conversation if it is new, and returns the last turn that the backend remembers.
    async fn open(&self, conversation: &mut dyn Conversation, is_new: bool) -> Result<u32, Failure> {
        let mut resume = self.resume();
        if is_new {
            let parts = [self.role(RolePlace::System), self.briefing(RolePlace::System)];
            let role = parts.into_iter().flatten().reduce(|role, briefing| format!("{role}\n\n{briefing}"));
            let folder = self.session.held.folder.path().join("backend");
            let max_steps = self.session.record().agent.as_ref().and_then(|agent| agent.max_steps);
            let opening =
                Opening { role: role.as_deref(), schema: self.native_schema(), folder: &folder, max_steps };
            if conversation.open(&opening, self.journal).await? == Memory::Fresh {
                resume = None;
            }
        }
        let mut state = self.journal.state();
        state.cost_so_far = resume.as_ref().map_or(0.0, |resume| resume.cost_usd);
        if let Some(resume) = resume.clone().filter(|_| !is_new) {
            (state.outcome.backend_session_id, state.outcome.model) = (Some(resume.id), resume.model);
        }

        drop(state);
        if resume.is_none() && self.job.number() > 1 {
            self.journal.note(format!(
                "{} could not resume this conversation, so the earlier turns were replayed to it as text.",
                self.launch.backend.name
            ));
        }
        Ok(resume.map_or(0, |resume| resume.through_turn))
    }

    fn first_prompt(&self, known: u32, is_new: bool, context: &[String]) -> String {
        let role = self.role(RolePlace::FirstPrompt).filter(|_| known == 0).map(|role| prompt::role(&role));
        let replay = prompt::replay(&self.session.held.folder, known + 1..self.job.number());
        // A change of level starts the backend anew, and changes the limits.
        let briefing = self.briefing(RolePlace::FirstPrompt).filter(|_| is_new);
        let context: Vec<String> =
            role.into_iter().chain(briefing).chain(replay).chain(context.iter().cloned()).collect();
        let text = prompt::compose(&context, &self.job.submission.prompt);
        match self.job.submission.task.output_schema.as_ref().filter(|_| self.native_schema().is_none()) {
            Some(schema) => format!("{text}\n\n{}", prompt::wanted_shape(schema)),
            None => text,
        }
    }

    async fn ask(
        &self,
        conversation: &mut dyn Conversation,
        text: &str,
    ) -> Result<(String, Answer), Failure> {
        self.journal.begin_prompt();
        match (conversation.prompt(text, self.journal).await?, self.journal.answer()) {
            (Answer::Structured(value), _) => Ok((value.to_string(), Answer::Structured(value))),
            (_, Some((text, true))) => {
                Ok((text, Answer::Limited(format!("it passed the limit of {} MB", MAX_ANSWER_BYTES >> 20))))
            }
            (answer, Some((text, false))) => Ok((text, answer)),

            (answer @ Answer::Limited(_), None) => Ok((self.journal.text_so_far(), answer)),
            (Answer::Complete, None) => {
                let stderr = self.launch.stderr.text();
                let cause = match tail(stderr.trim(), 1000) {
                    "" => "it ended its turn without a final message".to_owned(),
                    stderr => format!("it ended its turn without a final message. Its stderr: {stderr}"),
                };
                Err(Failure::new(Reason::Empty, cause))
            }
        }
    }

    fn remember(&self) {
        let (cost_usd, through_turn) = (self.journal.state().cost_so_far, self.job.number());
        let model = self.journal.state().outcome.model.clone();
        let resume = self.resume().map(|resume| Resume { through_turn, cost_usd, model, ..resume });
        self.session.update(|record| (record.resume, record.notices) = (resume, Vec::new())).ok();
    }

    fn resume(&self) -> Option<Resume> {
        self.session.record().resume.clone().filter(|resume| resume.backend == self.launch.backend.name)
    }

    fn role(&self, place: RolePlace) -> Option<String> {
        let role = self.session.record().agent.as_ref().map(|agent| agent.role.clone());
        role.filter(|role| !role.trim().is_empty() && self.launch.backend.profile().role == place)
    }

    fn briefing(&self, place: RolePlace) -> Option<String> {
        let Launch { backend, level, tools, config, .. } = self.launch;
        let is_due = self.journal.rules().is_confined()
            && tools.allows(ToolKind::Shell)
            && backend.profile().role == place;
        is_due.then(|| words::briefing(*level, check::git_folder(&self.session.record()), config))
    }

    fn native_schema(&self) -> Option<&Value> {
        self.job
            .submission
            .task
            .output_schema
            .as_ref()
            .filter(|schema| self.launch.backend.driver.takes_schema(schema))
    }
}
