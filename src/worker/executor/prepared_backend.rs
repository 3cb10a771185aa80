//! One of the backends that a task may go to, with the rules that it would run under.

use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use super::assignment::Assignment;
use super::runner::Runner;
use crate::backend::{Account, InstructionCheck, Launch};
use crate::domain::{Failure, Isolation, Outlook};
use crate::policy::{GitFolder, Rules};
use crate::store::{BackendConversation, SessionRecord};

pub struct PreparedBackend {
    pub launch: Launch,
    pub rules: Rules,
    pub account: Account,
    instruction_check: OnceLock<Option<InstructionCheck>>,
}

impl PreparedBackend {
    pub fn new(launch: Launch, session: &SessionRecord) -> Result<Self, Failure> {
        Ok(Self {
            rules: rules_for(&launch, session)?,
            account: Account::of(&launch.backend, &launch.config, launch.model.as_deref()),
            instruction_check: OnceLock::new(),
            launch,
        })
    }

    /// Has the backend start, unless the one at hand will do.
    pub async fn start(&self, assignment: &Assignment, runner: &mut Runner) {
        self.account.note_starting();
        let resume = self.resume(&assignment.session.record()).map(|resume| resume.id);
        runner.prepare(&self.launch, resume, self.native_schema(assignment)).await;
    }

    /// Why the turn is not started here: the quota ran out while it waited, or since its workflow began.
    pub fn quota_spent_meanwhile(&self, assignment: &Assignment) -> Option<Failure> {
        let patience = Duration::from_secs(assignment.config.settings.retry_secs.into());
        let asked_at = assignment.submission.run_submitted.unwrap_or(assignment.submitted);
        let spent = self.account.quota_spent_since(asked_at, patience)?;
        Some(Failure {
            outlook: Outlook::Final,
            ..spent.within("Not started, as another turn has found the quota spent")
        })
    }

    pub fn instruction_check(&self) -> Option<&InstructionCheck> {
        self.instruction_check.get_or_init(|| InstructionCheck::of(&self.launch)).as_ref()
    }

    /// What this backend holds of the conversation.
    pub fn resume(&self, session: &SessionRecord) -> Option<BackendConversation> {
        session.resume.clone().filter(|resume| resume.backend == self.launch.backend.name)
    }

    /// The task's schema, if the backend can itself hold an answer to it.
    pub fn native_schema<'a>(&self, assignment: &'a Assignment) -> Option<&'a Value> {
        assignment
            .submission
            .task
            .output_schema
            .as_ref()
            .filter(|schema| self.launch.backend.driver.takes_schema(schema))
    }
}

fn rules_for(launch: &Launch, session: &SessionRecord) -> Result<Rules, Failure> {
    let driver = launch.backend.driver;
    let mut rules = Rules::new(&launch.config, launch.level, &launch.cwd, &launch.tools)?;
    rules = rules.also_denying(&driver.projects_deny_rules(launch));
    rules = rules.also_forbidding(&driver.projects_other_denials(launch));
    rules = rules.providing(driver.provided(launch));
    if driver.reads_through_shell() {
        rules = rules.reading_through_shell();
    }
    // Otherwise the CLI applies its own rules, and that is all that they need.
    if launch.confinement.is_some() || driver.asks_about_every_command() {
        rules = rules.also_allowing(&driver.users_allow_rules(launch));
    }
    let is_confined = launch.confinement.as_ref().is_some_and(|it| it.protection.is_whole());
    Ok(if is_confined { rules.confined(git_folder(session)) } else { rules })
}

pub fn git_folder(session: &SessionRecord) -> GitFolder {
    match session.isolation {
        Isolation::Worktree => GitFolder::Ours,
        Isolation::None => GitFolder::Users,
    }
}
