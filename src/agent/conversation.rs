//! The loop: ask the model, run the tools that it calls, and ask again.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use super::endpoint::{
    EndpointAddress, EndpointClient, Finish, ModelReply, NoReply, Preamble, ReplyPhase, TokenCounts,
};
use super::entry::{AssistantEntry, HistoryEntry, ModelCall};
use super::history::ChatHistory;
use super::repetition::{self, MAX_REPEATS, Repetition};
use super::setup::{AgentSetup, AgentSupervisor};
use super::tools::Toolbox;
use super::{system_prompt, text_calls};
use crate::blocking::blocking;
use crate::config::ToolStyle;
use crate::domain::text::one_line;
use crate::domain::{Event, Failure, Image, Reason};
use crate::vault::Vault;

const DEFAULT_MAX_STEPS: u32 = 200;
const DEFAULT_CONTEXT_TOKENS: u32 = 65_536;
/// A token of code is nearer four bytes. Counting three leaves room for the reply.
const BYTES_PER_TOKEN: usize = 3;
const MAX_OUTPUT_BYTES: usize = 32 << 10;
/// After this many replies in a row in which no call could be understood, the prompt fails.
const MAX_MALFORMED: u32 = 3;

pub struct BuiltInAgent {
    setup: Rc<AgentSetup>,
    client: EndpointClient,
    tools: Toolbox,
    history: ChatHistory,
    role: Option<String>,
    max_steps: u32,
    /// How large a request may be. It shrinks if the server finds one too long.
    context_bytes: usize,
}

/// The end of a prompt. The answer's text is the last message that was emitted.
pub enum AgentEnding {
    Complete,
    /// The answer may not be whole. The text says why.
    Limited(String),
}

impl BuiltInAgent {
    /// Goes on with the conversation in `file`, if there is one. `max_steps` overrides the config's.
    pub async fn open(
        setup: AgentSetup,
        address: EndpointAddress,
        file: PathBuf,
        role: Option<String>,
        max_steps: Option<u32>,
    ) -> Result<Self, Failure> {
        let setup = Rc::new(setup);
        let tokens = setup.settings.context_tokens.map_or(DEFAULT_CONTEXT_TOKENS, u32::from);
        let context_bytes = (tokens as usize).saturating_mul(BYTES_PER_TOKEN);
        let style = setup.settings.tool_style;
        let vault = Vault::new(&setup.config.home);
        let history = blocking(move || ChatHistory::open(&file, vault, style, context_bytes));
        let history = history.await.map_err(unstorable)?;
        let mut client = EndpointClient::new(address, &setup)?;
        client.resume(history.messages());
        Ok(Self {
            client,
            tools: Toolbox::new(setup.clone()),
            history,
            role,
            max_steps: max_steps.or(setup.settings.max_steps.map(u32::from)).unwrap_or(DEFAULT_MAX_STEPS),
            context_bytes,
            setup,
        })
    }

    pub fn remembers_anything(&self) -> bool {
        !self.history.messages().is_empty()
    }

    pub async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn AgentSupervisor,
    ) -> Result<AgentEnding, Failure> {
        self.record(HistoryEntry::User {
            text: text.to_owned(),
            images: images.to_vec(),
            is_addition: false,
        })?;
        self.tools.prepare(self.context_bytes / 2, turn).await;
        let preamble = self.preamble(turn);
        let known_tools = self.tools.known();
        let mut counts = TokenCounts::default();
        let mut repetition = Repetition::default();
        let mut malformed_replies = 0;
        let mut answer_so_far = String::new();
        for _ in 0..self.max_steps {
            turn.until_allowed_to_request().await;
            let reply = self.next_reply(&preamble, turn).await?;
            if let Some(doubt) = counts.check(&reply, &preamble, self.history.bytes()) {
                turn.note(doubt);
            }
            let finish = reply.finish();
            let ModelReply { mut said, model, phase, .. } = reply;
            text_calls::extract(&mut said, &known_tools, self.setup.settings.tool_style);
            turn.emit(Event::Opened { backend_session_id: None, model });
            // What was streamed may have held reasoning or calls, so the cleaned text replaces it.
            turn.emit(Event::Retracted);
            let text = format!("{answer_so_far}{}", said.text);
            if phase == ReplyPhase::PartialAnswer {
                answer_so_far = format!("{text}\n\n");
            }
            turn.emit(Event::Said { text });
            if let Some(ending) = ending(&said, finish, phase) {
                self.record_last(said)?;
                return ending;
            }

            let calls = said.calls.clone();
            self.record(HistoryEntry::Assistant(said))?;
            let fault = self.run_calls(&calls, &mut repetition, turn).await?;
            if repetition.is_stuck() {
                return Ok(AgentEnding::Limited(format!(
                    "its model took {MAX_REPEATS} or more steps in a row that it had taken before, with the same results"
                )));
            }
            malformed_replies = if fault.is_some() { malformed_replies + 1 } else { 0 };
            if let Some(fault) = fault
                && malformed_replies == MAX_MALFORMED
            {
                let cause = format!("its model made {MAX_MALFORMED} malformed tool calls in a row: {fault}");
                return Err(Failure::failed(cause).and("Try another model or tool_style."));
            }
            if let Some(text) = turn.take_steering() {
                self.record(HistoryEntry::User { text, images: Vec::new(), is_addition: true })?;
            }
        }
        Ok(AgentEnding::Limited(format!("it used its {} steps (max_steps)", self.max_steps)))
    }

    /// Waits for a write that is under way, ends the MCP servers, and leaves the stored conversation valid.
    pub async fn close(&mut self) {
        self.tools.close().await;
        if let Err(error) = self.history.finish_open_calls(self.tools.masker()) {
            tracing::warn!(%error, "the conversation's unfinished calls are closed when it is next opened");
        }
    }

    fn preamble(&self, turn: &dyn AgentSupervisor) -> Preamble {
        let system =
            system_prompt::write(&self.setup, self.role.as_deref(), &self.tools, turn, self.output_bytes());
        let tools = match self.setup.settings.tool_style {
            ToolStyle::Native => self.tools.offered(),
            ToolStyle::Json => Vec::new(),
        };
        Preamble::new(self.tools.masker().mask_known(&system).into_owned(), tools)
    }

    /// The model's next reply. If the server finds the request too long, a shorter one is sent.
    async fn next_reply(
        &mut self,
        preamble: &Preamble,
        turn: &dyn AgentSupervisor,
    ) -> Result<ModelReply, Failure> {
        // The messages get a quarter of the context, however long the preamble is.
        let room = |context: usize| context.saturating_sub(preamble.bytes()).max(context / 4);
        self.history.fit(room(self.context_bytes));
        loop {
            match self.client.complete(preamble, self.history.messages(), turn).await {
                Ok(reply) => return Ok(reply),
                Err(NoReply::Final(failure)) => return Err(failure),
                Err(NoReply::ReasoningContent(failure)) => {
                    if !self.history.start_sending_reasoning_content() {
                        return Err(failure);
                    }
                }
                Err(NoReply::FullContext(failure)) => {
                    let sent = self.history.bytes();
                    let smaller = preamble.bytes() + sent / 3 * 2;
                    self.history.fit(room(smaller));
                    if self.history.bytes() >= sent {
                        return Err(failure.and("Shorten the task, or give the model a larger context."));
                    }
                    self.context_bytes = smaller;
                    turn.note(
                        "The model's context was full, so old output was dropped. Set context_tokens to its size."
                            .to_owned(),
                    );
                }
            }
        }
    }

    /// Runs the calls in order. If none could be understood, returns what was wrong with the last.
    async fn run_calls(
        &mut self,
        calls: &[ModelCall],
        repetition: &mut Repetition,
        turn: &dyn AgentSupervisor,
    ) -> Result<Option<String>, Failure> {
        let mut faults = Vec::new();
        for call in calls {
            let mut text = match self.tools.parse(call) {
                Ok(request) => self.tools.run(request, &call.id, self.output_bytes(), turn).await,
                Err(fault) => {
                    faults.push(fault.clone());
                    format!("Error: {fault}")
                }
            };
            if repetition.note(&call.name, &call.arguments, &text) {
                text += repetition::WARNING;
            }
            self.record(HistoryEntry::Tool { id: call.id.clone(), text })?;
        }
        repetition.end_step();
        Ok(if faults.len() == calls.len() { faults.pop() } else { None })
    }

    fn record(&mut self, entry: HistoryEntry) -> Result<(), Failure> {
        self.history.push(entry, self.tools.masker()).map_err(unstorable)
    }

    /// Records the reply that ends a prompt. A call in one that was cut short may be half of what was meant.
    fn record_last(&mut self, mut said: AssistantEntry) -> Result<(), Failure> {
        if !said.calls.is_empty() {
            said.calls.clear();
            said.items.clear();
        }
        if said.text.trim().is_empty() { Ok(()) } else { self.record(HistoryEntry::Assistant(said)) }
    }

    /// How much one tool may return.
    fn output_bytes(&self) -> usize {
        (self.context_bytes / 4).clamp(1024, MAX_OUTPUT_BYTES)
    }
}

/// How this reply ends the prompt, if it does.
fn ending(said: &AssistantEntry, finish: Finish, phase: ReplyPhase) -> Option<Result<AgentEnding, Failure>> {
    let limited = |why: &str| Ok(AgentEnding::Limited(why.to_owned()));
    Some(match finish {
        Finish::Whole | Finish::Calls | Finish::Unstated if !said.calls.is_empty() => return None,
        Finish::Whole | Finish::Calls | Finish::Unstated if said.text.trim().is_empty() => {
            Err(Failure::new(Reason::Empty, "its model's reply was empty"))
        }
        Finish::Whole => match phase {
            ReplyPhase::Answer => Ok(AgentEnding::Complete),
            ReplyPhase::PartialAnswer => limited("the model stopped after a part of its answer"),
            ReplyPhase::Commentary => limited("the model stopped before it gave an answer"),
        },
        Finish::Unstated => {
            limited("the endpoint gave neither a finish_reason nor the usage, so it may have broken off")
        }
        Finish::Calls => limited("the endpoint said that the model had called a tool, and sent no call"),
        Finish::TokenLimit => limited("the model reached its limit on tokens"),
        Finish::Overloaded => limited("the endpoint was overloaded"),
        Finish::Unknown(reason) => {
            limited(&format!("the endpoint ended the reply with the reason '{}'", one_line(&reason, 60)))
        }
        Finish::Refused => Err(Failure::failed("its model refused the task")),
        Finish::Aborted(reason) => {
            Err(Failure::failed(format!("the endpoint ended the reply early ({reason})")))
        }
    })
}

fn unstorable(error: io::Error) -> Failure {
    Failure::failed(format!("its conversation cannot be stored: {error}"))
}
