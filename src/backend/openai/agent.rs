//! The loop: ask the model, run the tools that it calls, and ask again.

use std::io;

use async_trait::async_trait;

use super::client::{Client, Preamble, USE_JSON};
use super::history::{Entry, History, Said};
use super::repetition::{self, MAX_REPEATS, Repetition};
use super::reply::{Reply, is_overflow};
use super::tools::{Request, Toolbox};
use super::{actions, instructions};
use crate::backend::{Answer, Conversation, Launch, Memory, Opening, Turn};
use crate::blocking::blocking;
use crate::config::ToolStyle;
use crate::domain::text::one_line;
use crate::domain::{Event, Failure, Reason, random_name};
use crate::policy::listed;
use crate::vault::Vault;

const DEFAULT_MAX_STEPS: u32 = 200;
const DEFAULT_CONTEXT_TOKENS: u32 = 65_536;
/// Code takes nearer four, which leaves room for the reply.
const BYTES_PER_TOKEN: usize = 3;
const MAX_OUTPUT_BYTES: usize = 32 << 10;
/// Of replies in a row in which no call could be understood.
const MAX_MALFORMED: u32 = 3;

pub struct Agent {
    launch: Launch,
    client: Client,
    tools: Toolbox,
    id: String,
    /// How large a request may be. It shrinks if the server finds one too long.
    context_bytes: usize,
    opened: Option<Opened>,
}

struct Opened {
    history: History,
    role: Option<String>,
    max_steps: u32,
}

impl Agent {
    pub fn new(launch: Launch, resume: Option<String>) -> Result<Self, Failure> {
        let tokens = launch.backend.settings.context_tokens.map_or(DEFAULT_CONTEXT_TOKENS, u32::from);
        Ok(Self {
            client: Client::new(&launch)?,
            tools: Toolbox::new(&launch),
            id: resume.unwrap_or_else(|| random_name(12)),
            context_bytes: (tokens as usize).saturating_mul(BYTES_PER_TOKEN),
            opened: None,
            launch,
        })
    }

    fn opened(&mut self) -> &mut Opened {
        self.opened.as_mut().expect("a conversation is opened before its first prompt")
    }

    fn record(&mut self, entry: Entry) -> Result<(), Failure> {
        let masker = self.tools.masker().clone();
        self.opened().history.push(entry, &masker).map_err(unstorable)
    }

    fn output_bytes(&self) -> usize {
        (self.context_bytes / 4).clamp(1024, MAX_OUTPUT_BYTES)
    }

    fn preamble(&mut self, turn: &dyn Turn) -> Preamble {
        let (offered, role) = (self.tools.offered(), self.opened().role.clone());
        let system =
            instructions::system(&self.launch, role.as_deref(), &offered, turn.rules(), self.output_bytes());
        let is_native = self.launch.backend.settings.tool_style == ToolStyle::Native;
        let schemas = offered.iter().filter(|_| is_native).map(|tool| tool.schema()).collect();
        Preamble::new(self.tools.masker().mask_known(&system).into_owned(), schemas)
    }

    /// The model's next reply. If the server finds the request too long, a shorter one is sent.
    async fn next_reply(&mut self, preamble: &Preamble, turn: &dyn Turn) -> Result<Reply, Failure> {
        let history = &mut self.opened.as_mut().expect("it has just recorded an entry").history;
        let fixed = preamble.bytes();
        let room = |context: usize| context.saturating_sub(fixed).max(context / 4);
        history.fit(room(self.context_bytes));
        loop {
            let failure = match self.client.complete(preamble, history, turn).await {
                Err(failure) if is_overflow(&failure) => failure,
                Err(failure) => return Err(failure),
                Ok(reply) => {
                    if preamble.lost_its_tools(&reply, history.bytes()) {
                        let doubt = "By its token count, the endpoint did not show the model its tools.";
                        turn.emit(Event::Note { text: format!("{doubt} {USE_JSON}") });
                    }
                    if let Some(tokens) = preamble.tokens_if_cut(&reply, history.bytes()) {
                        let text = format!(
                            "By its token count, the endpoint cut the conversation to about {tokens} tokens. Give the model a larger context (OLLAMA_CONTEXT_LENGTH in Ollama), or set context_tokens."
                        );
                        turn.emit(Event::Note { text });
                    }
                    return Ok(reply);
                }
            };
            let sent = history.bytes();
            let smaller = fixed + sent / 3 * 2;
            history.fit(room(smaller));
            if history.bytes() >= sent {
                return Err(failure.and("Shorten the task, or give the model a larger context."));
            }
            self.context_bytes = smaller;
            let text =
                "The model's context was full, so old output was dropped. Set context_tokens to its size.";
            turn.emit(Event::Note { text: text.to_owned() });
        }
    }

    /// Runs the calls in order. The error is what was wrong, if none could be understood.
    async fn act(
        &mut self,
        said: Said,
        repetition: &mut Repetition,
        turn: &dyn Turn,
    ) -> Result<Option<String>, Failure> {
        let mut faults = Vec::new();
        for call in &said.calls {
            let mut text = match Request::parse(call, &self.tools.offered()) {
                Ok(request) => self.tools.run(request, &call.id, self.output_bytes(), turn).await,
                Err(fault) => {
                    faults.push(fault.clone());
                    format!("Error: {fault}")
                }
            };
            if repetition.note(&call.name, &call.arguments, &text) {
                text += repetition::WARNING;
            }
            self.record(Entry::Tool { id: call.id.clone(), text })?;
        }
        Ok(if faults.len() == said.calls.len() { faults.pop() } else { None })
    }
}

#[async_trait(?Send)]
impl Conversation for Agent {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn Turn) -> Result<Memory, Failure> {
        let settings = &self.launch.backend.settings;
        let (path, style) = (opening.folder.join(format!("{}.jsonl", self.id)), settings.tool_style);
        let (room, vault) = (self.context_bytes, Vault::new(&self.launch.config.home));
        let history = blocking(move || History::open(&path, vault, style, room)).await.map_err(unstorable)?;
        let memory = if history.is_empty() { Memory::Fresh } else { Memory::Kept };
        let max_steps = opening.max_steps.or(settings.max_steps.map(u32::from)).unwrap_or(DEFAULT_MAX_STEPS);
        self.opened = Some(Opened { history, role: opening.role.map(str::to_owned), max_steps });
        turn.emit(Event::Opened {
            backend_session_id: Some(self.id.clone()),
            model: self.launch.model.clone(),
        });
        Ok(memory)
    }

    async fn prompt(&mut self, text: &str, turn: &dyn Turn) -> Result<Answer, Failure> {
        let (preamble, max_steps) = (self.preamble(turn), self.opened().max_steps);
        self.record(Entry::User { text: text.to_owned() })?;
        let (mut malformed, mut repetition) = (0, Repetition::default());
        for _ in 0..max_steps {
            let Reply { mut said, finish_reason, model, .. } = self.next_reply(&preamble, turn).await?;
            turn.emit(Event::Opened { backend_session_id: None, model });
            actions::lift(&mut said, self.launch.backend.settings.tool_style);
            turn.emit(Event::Retracted);
            turn.emit(Event::Said { text: said.text.clone() });
            let ending = ending(&said, finish_reason.as_deref());
            if ending.is_some() {
                // A call in a reply that was cut short may be half of what was meant.
                if !std::mem::take(&mut said.calls).is_empty() {
                    said.items.clear();
                }
            }
            if !said.calls.is_empty() || !said.text.trim().is_empty() {
                self.record(Entry::Assistant(said.clone()))?;
            }
            if let Some(ending) = ending {
                return ending;
            }
            let fault = self.act(said, &mut repetition, turn).await?;
            if repetition.is_stuck() {
                return Ok(Answer::Limited(format!(
                    "its model made {MAX_REPEATS} calls in a row that it had made before, with the same results"
                )));
            }
            malformed = if fault.is_some() { malformed + 1 } else { 0 };
            if let Some(fault) = fault.filter(|_| malformed == MAX_MALFORMED) {
                let cause = format!("its model made {MAX_MALFORMED} malformed tool calls in a row: {fault}");
                return Err(Failure::failed(cause).and("Try another model or tool_style."));
            }
        }
        Ok(Answer::Limited(format!("it used its {max_steps} steps (max_steps). A follow-up lets it go on")))
    }

    fn is_running(&mut self) -> bool {
        true
    }

    async fn close(&mut self, _: Option<&dyn Turn>) {
        self.tools.finish_writing().await;
        if let Some(Err(error)) =
            self.opened.as_mut().map(|opened| opened.history.settle(self.tools.masker()))
        {
            tracing::warn!(%error, "the conversation's unfinished calls are closed when it is next opened");
        }
    }
}

/// How this reply ends the prompt, if it does.
fn ending(said: &Said, finish_reason: Option<&str>) -> Option<Result<Answer, Failure>> {
    const WHOLE: &str = "stop tool_calls tool_call function_call tool_use end_turn eos eos_token stop_sequence complete completed";
    let reason = finish_reason.unwrap_or_default().to_ascii_lowercase();
    Some(match reason.as_str() {
        "length" | "model_length" | "max_tokens" | "max_output_tokens" => {
            Ok(Answer::Limited("the model reached its limit on tokens".to_owned()))
        }
        "content_filter" | "error" | "abort" | "aborted" => {
            Err(Failure::failed(format!("the endpoint ended the reply early ({reason})")))
        }
        _ if !reason.is_empty() && !listed(WHOLE, &reason) => Ok(Answer::Limited(format!(
            "the endpoint ended the reply with the reason '{}'",
            one_line(&reason, 60)
        ))),
        _ if !said.calls.is_empty() => return None,
        _ if said.text.trim().is_empty() => Err(Failure::new(Reason::Empty, "its model's reply was empty")),
        _ => Ok(Answer::Complete),
    })
}

fn unstorable(error: io::Error) -> Failure {
    Failure::failed(format!("its conversation cannot be stored: {error}"))
}
