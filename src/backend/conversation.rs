//! A started backend, and the turn that it reports to.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::domain::{Action, Event, Failure, Image, QuotaReport, Usage};
use crate::policy::Rules;

/// How long a backend that is done has to save its conversation and exit.
pub const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// A started backend. After a cancelled call, or an error in opening it, it is only ever closed.
#[async_trait(?Send)]
pub trait Conversation {
    /// Called once for each session, when there is a task.
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn TurnHandle) -> Result<Resumption, Failure>;

    async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure>;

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
    async fn close(&mut self, turn: Option<&dyn TurnHandle>);
}

/// What a backend may ask of the turn that it is running.
#[async_trait(?Send)]
pub trait TurnHandle {
    fn emit(&self, event: Event);

    /// The model has answered, and is being made to go on, as by a `Stop` hook. A later answer is added to this one.
    fn keep_answer(&self);

    /// What the caller has added to the task, and the backend has not been given yet.
    fn steering(&self) -> Option<SteeringMessage>;

    /// Returns once there is [`Self::steering`].
    async fn until_steered(&self);

    /// The model is sure to get this.
    fn note_steered(&self, addition: &SteeringMessage);

    /// Adds to the turn's usage.
    fn spent(&self, usage: Usage);

    /// A model request has ended, and nothing says what it used.
    fn spent_unknown(&self);

    /// Whether it is worth some trouble to learn of each request's usage at once.
    fn has_budget(&self) -> bool;

    /// For a backend that tells of a request's input before its reply, which may yet turn out to be the answer.
    fn note_reply_began(&self);

    /// The model has made a call, so its reply is not the answer. This covers the calls that no event tells of.
    fn note_going_on(&self);

    /// Another model request is about to be made. If a budget is spent, this stops the turn and returns false.
    fn may_request(&self) -> bool;

    /// Whether a spent budget has stopped the turn. The backend's call is then about to be cancelled.
    fn is_stopped_by_budget(&self) -> bool;

    fn quota(&self, report: QuotaReport);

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

    /// Refuses an edit or a command whose `content` would put such a mask in a file, or bring a secret file to the model.
    fn check_content(&self, action: &Action, content: &str) -> Result<(), String>;

    /// Puts a question to the caller. `None` when no answer came in time.
    async fn ask(&self, question: &str) -> Option<String>;
}

/// Messages that the caller has sent during a turn.
pub struct SteeringMessage {
    /// For the model.
    pub text: String,
    pub count: usize,
}

pub struct Opening<'a> {
    pub role: Option<&'a str>,
    /// Only a schema that `Driver::takes_schema` accepted.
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
pub enum Resumption {
    Kept,
    Fresh,
}

/// The end of a prompt. The answer's text is the last message that was emitted.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum PromptEnd {
    #[default]
    Complete,
    /// With the value that the backend itself held to the schema.
    Structured(Value),
    /// A limit on steps or tokens cut it short. The text says which.
    Limited(String),
}
