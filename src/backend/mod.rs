//! What runs an agent.
//!
//! A backend turns a [`Launch`] into a command and its wire into shared events. It knows nothing
//! of MCP, the store or git, and decides neither what is allowed nor what a turn's outcome is.

mod account;
mod acp;
mod claude;
mod codex;
mod command_rules;
mod copilot;
mod cursor;
mod diagnose;
mod gemini;
mod grok;
mod launch;
mod openai;
mod opencode;
mod path_rules;
mod probe;
mod qwen;
mod reading;
mod registry;
mod rpc;
mod search;
mod survey;
mod trusted_folders;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use account::{Account, Standing};
use async_trait::async_trait;
pub use launch::{Confinement, Interactive, Launch};
pub use probe::{Login, Probe};
pub use registry::{Backend, ModelSource};
use serde_json::Value;
pub use survey::{Standby, Survey};

use crate::config::Config;
use crate::domain::{Action, Event, Failure, Image, QuotaWindow, Usage};
use crate::policy::{Denial, Provided, Rules};
use crate::process::Program;
use crate::sandbox::{Protection, Seam};
use crate::{instructions, text_file};

/// For a CLI that cannot be driven from outside while its own sandbox is on.
const OWN_SANDBOX_IS_OFF: &str = "The CLI's own sandbox is off for this run, as it cannot be driven inside that. Our rules apply, and our sandbox where there is one.";

/// How long a backend that is done has to save its conversation and leave.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// One kind of backend. Implement it in a module, and add a line to `registry::BUILT_IN`.
#[async_trait(?Send)]
pub trait Driver: Sync {
    fn profile(&self) -> &Profile;

    /// The program that would run, or why the backend cannot be used. Runs nothing.
    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        backend.locate(config).map(Some)
    }

    /// What it has to sign in with, found without a model request. `None` if that cannot be told.
    async fn login(&self, _launch: &Launch, _patience: Duration) -> Option<Login> {
        None
    }

    /// Makes the program quicker to answer a question about itself, such as its version.
    fn hasten(&self, _program: &mut Program) {}

    /// What is left of its subscription, found without a model request.
    async fn quota(&self, _launch: &Launch, _patience: Duration) -> Vec<QuotaWindow> {
        Vec::new()
    }

    /// Whether it tells what each model request has used. A budget cannot be held otherwise.
    fn meters_each_request(&self, _backend: &Backend) -> bool {
        false
    }

    /// The model whose price stands in for one that has none, or for one that it has yet to choose.
    fn priced_like(&self, _launch: &Launch, _model: &str) -> Option<&'static str> {
        None
    }

    /// What the program reads once, as it starts.
    fn survey(&self, _launch: &Launch) -> Survey {
        Survey::new(Standby::Never)
    }

    /// Whether the backend can itself hold an answer to this JSON schema.
    fn takes_schema(&self, _schema: &Value) -> bool {
        false
    }

    /// How its commands can be brought into a sandbox with this protection, if they can.
    fn seam(&self, _protection: &Protection) -> Option<&'static Seam> {
        None
    }

    /// The first words of the commands that the user has allowed in the CLI's own settings.
    fn users_allow_rules(&self, _launch: &Launch) -> Vec<String> {
        Vec::new()
    }

    /// The first words of the commands that the project's settings deny, if the CLI cannot be given them.
    fn projects_deny_rules(&self, _launch: &Launch) -> Vec<String> {
        Vec::new()
    }

    /// What else the project's settings deny, if the CLI cannot be given that either.
    fn projects_other_denials(&self, _launch: &Launch) -> Vec<Denial> {
        Vec::new()
    }

    /// The files and tools that the CLI tells its model to use.
    fn provided(&self, _launch: &Launch) -> Provided {
        Provided::default()
    }

    /// Which of the config's `base_url` and `api_key_env` it uses.
    fn endpoint_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it starts commands itself. Otherwise we do.
    fn runs_its_own_commands(&self) -> bool {
        true
    }

    /// Whether nothing is known to make it ask before it writes or runs a command.
    fn may_act_unasked(&self) -> bool {
        false
    }

    /// Whether every command comes to us, even one that the user's rules in the CLI allow.
    fn asks_about_every_command(&self) -> bool {
        false
    }

    /// Whether it takes [`Turn::steering`] between the steps of a prompt.
    fn takes_steering(&self) -> bool {
        false
    }

    /// A program that it starts when it first needs it, and that keeps sessions apart as it does itself.
    fn helper_program(&self) -> Option<&'static str> {
        None
    }

    /// Whether its shell is its only tool for reading files.
    fn reads_through_shell(&self) -> bool {
        false
    }

    /// How a person opens the conversation `id`, if they can. `folder` is [`Opening::folder`].
    fn interactive(
        &self,
        _launch: &Launch,
        _id: &str,
        _folder: &Path,
    ) -> Result<Option<Interactive>, Failure> {
        Ok(None)
    }

    /// Starts the program without making a model request. `resume` is an id of the backend's own.
    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure>;
}

/// A started backend. After a cancelled call, or an error in opening it, it is only ever closed.
#[async_trait(?Send)]
pub trait Conversation {
    /// Called once for each session, when there is a task.
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn Turn) -> Result<Memory, Failure>;

    async fn prompt(&mut self, text: &str, images: &[Image], turn: &dyn Turn) -> Result<Answer, Failure>;

    fn is_running(&mut self) -> bool;

    /// The total that it goes on counting from, if it has resumed a conversation and says.
    fn cost_when_opened(&self) -> Option<f64> {
        None
    }

    /// How many processes it consists of, if [`Self::forget`] can ready it for another session.
    fn processes_if_reusable(&self) -> Option<usize> {
        None
    }

    /// Lets go of the conversation, so that another process can resume it and this one can be opened anew.
    async fn forget(&mut self) -> Result<(), Failure> {
        Err(Failure::failed("it serves only one session"))
    }

    /// Asks it to abandon any work and leave. The worker then stops whatever remains. `turn` is told what that
    /// work has used.
    async fn close(&mut self, turn: Option<&dyn Turn>);
}

/// What a backend may ask of the turn that it is running.
#[async_trait(?Send)]
pub trait Turn {
    fn emit(&self, event: Event);

    /// The model has answered, and is being made to go on, as by a `Stop` hook. A later answer is added to this one.
    fn keep_answer(&self);

    /// What the caller has added to the task, and the backend has not been given yet.
    fn steering(&self) -> Option<Addition>;

    /// Returns once there is [`Self::steering`].
    async fn until_steered(&self);

    /// The model is sure to get this.
    fn note_steered(&self, addition: &Addition);

    /// Adds to the turn's usage.
    fn spent(&self, usage: Usage);

    /// A model request has ended, and nothing says what it used.
    fn spent_unknown(&self);

    /// Whether it is worth some trouble to learn of each request's usage at once.
    fn has_budget(&self) -> bool;

    fn quota(&self, windows: Vec<QuotaWindow>);

    /// For a backend that only knows what the whole conversation has cost.
    fn cost_so_far(&self, total_usd: f64);

    /// The backend will try its model again by itself, after `wait` if that is known. If the turn will not wait for
    /// that, the backend's call is cancelled.
    fn retrying(&self, cause: Failure, wait: Option<Duration>);

    fn rules(&self) -> &Rules;

    /// Decides on an action, asking someone if need be. The error is a sentence for the model.
    async fn permit(&self, action: &Action) -> Result<(), String>;

    /// The model is being shown a mask in place of a credential.
    fn note_masks(&self);

    /// Refuses an edit or a command whose `content` would put such a mask in a file.
    fn check_content(&self, action: &Action, content: &str) -> Result<(), String>;

    /// Puts a question to the caller. `None` when no answer came in time.
    async fn ask(&self, question: &str) -> Option<String>;
}

/// Messages that the caller has sent during a turn.
pub struct Addition {
    /// For the model.
    pub text: String,
    pub count: usize,
}

/// What a backend is, whatever the launch.
pub struct Profile {
    /// The names of its program, best first.
    pub programs: &'static [&'static str],
    /// A sentence on how to get the program.
    pub install: &'static str,
    /// A sentence on how to sign in.
    pub login: &'static str,
    pub vendors: Vendors,
    /// Whether a model's name, in lower case, is recognisably for this backend.
    pub knows_model: fn(&str) -> bool,
    pub takes_effort: fn(&str) -> bool,
    pub role: RolePlace,
    pub read_only: Enforcement,
    pub reporting: Reporting,
    pub takes_mcp_servers: bool,
    pub failed_prompt: FailedPrompt,
}

/// Whether a prompt stays in the conversation, with the work done on it, when the backend gives up on its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailedPrompt {
    Kept,
    /// It is dropped unless the model has made a call for it.
    KeptOnceActedOn,
    MayBeLost,
}

/// When we hear of a command, which decides how exactly a change can be credited to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reporting {
    Before,
    /// It may have been running for a moment.
    Alongside,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendors {
    One,
    Many,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RolePlace {
    /// [`Conversation::open`] adds it to the system prompt.
    System,
    /// The worker puts it at the head of the first prompt.
    FirstPrompt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    Held,
    /// We ask for the level but cannot be sure of it, so the workspace is compared afterwards.
    Unsure,
}

pub struct Opening<'a> {
    pub role: Option<&'a str>,
    /// Only a schema that [`Driver::takes_schema`] accepted.
    pub schema: Option<&'a Value>,
    /// A private folder that lasts as long as the session. It may not exist yet.
    pub folder: &'a Path,
    /// The most model requests that the agent's file allows for one prompt.
    pub max_steps: Option<u32>,
    /// Whether the conversation to resume ends in a turn that was never answered.
    pub ends_unanswered: bool,
}

/// Whether a backend still has the conversation that it was asked to resume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Kept,
    Fresh,
}

/// The end of a prompt. The answer's text is the last message that was emitted.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Answer {
    #[default]
    Complete,
    /// With the value that the backend itself held to the schema.
    Structured(Value),
    /// A limit on steps or tokens cut it short. The text says which.
    Limited(String),
}

fn takes_no_images(launch: &Launch) -> Failure {
    let cause = format!("{} takes no image with a prompt.", launch.backend.name);
    Failure::invalid(cause, "Name the file in the prompt, or use another `backend`.")
}
