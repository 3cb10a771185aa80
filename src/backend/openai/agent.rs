//! The loop: ask the model, run the tools that it calls, and ask again.

use std::io;

use async_trait::async_trait;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::client::{Client, USE_JSON};
use super::history::{Entry, History, Said, raw};
use super::reply::Reply;
use super::tools::{Request, Toolbox};
use super::{actions, instructions};
use crate::backend::{Answer, Conversation, Launch, Memory, Opening, Turn};
use crate::blocking::blocking;
use crate::config::ToolStyle;
use crate::domain::{Event, Failure, Reason, random_name};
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

/// What every request of a turn starts with.
struct Preamble {
    system: Box<RawValue>,
    tools: Option<Box<RawValue>>,
}

impl Preamble {
    fn tools_bytes(&self) -> usize {
        self.tools.as_ref().map_or(0, |tools| tools.get().len())
    }

    /// llama.cpp drops the tools in silence when the model's template has no place for them. The
    /// prompt then has enough tokens for the messages, and too few for the tools as well.
    fn lost_its_tools(&self, reply: &Reply, history_bytes: usize) -> bool {
        const MAX_BYTES_PER_TOKEN: usize = 7;
        let messages = self.system.get().len() + history_bytes;
        let telling = messages / MAX_BYTES_PER_TOKEN..(messages + self.tools_bytes()) / MAX_BYTES_PER_TOKEN;
        reply.said.calls.is_empty() && reply.prompt_tokens().is_some_and(|tokens| telling.contains(&tokens))
    }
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
        let schemas: Value = offered.iter().map(|tool| tool.schema()).collect();
        Preamble {
            system: raw(&json!({"role": "system", "content": self.tools.masker().mask_known(&system)})),
            tools: (self.launch.backend.settings.tool_style == ToolStyle::Native).then(|| raw(&schemas)),
        }
    }

    /// The model's next reply. If the server finds the request too long, a shorter one is sent.
    async fn next_reply(&mut self, preamble: &Preamble, turn: &dyn Turn) -> Result<Reply, Failure> {
        let history = &mut self.opened.as_mut().expect("it has just recorded an entry").history;
        let fixed = preamble.system.get().len() + preamble.tools_bytes();
        let room = |context: usize| context.saturating_sub(fixed).max(context / 4);
        history.fit(room(self.context_bytes));
        loop {
            let messages: Vec<_> = [&*preamble.system].into_iter().chain(history.messages()).collect();
            let failure = match self.client.complete(&messages, preamble.tools.as_deref(), turn).await {
                Err(failure) if is_overflow(&failure) => failure,
                Err(failure) => return Err(failure),
                Ok(reply) => {
                    if preamble.lost_its_tools(&reply, history.bytes()) {
                        let doubt = "By its token count, the endpoint did not show the model its tools.";
                        turn.emit(Event::Note { text: format!("{doubt} {USE_JSON}") });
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
    async fn act(&mut self, said: Said, turn: &dyn Turn) -> Result<Option<String>, Failure> {
        let mut faults = Vec::new();
        for call in &said.calls {
            let text = match Request::parse(call, &self.tools.offered()) {
                Ok(request) => self.tools.run(request, &call.id, self.output_bytes(), turn).await,
                Err(fault) => {
                    faults.push(fault.clone());
                    format!("Error: {fault}")
                }
            };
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
        let mut malformed = 0;
        for _ in 0..max_steps {
            let Reply { mut said, finish_reason, model, .. } = self.next_reply(&preamble, turn).await?;
            turn.emit(Event::Opened { backend_session_id: None, model });
            actions::lift(&mut said, self.launch.backend.settings.tool_style);
            turn.emit(Event::Retracted);
            turn.emit(Event::Said { text: said.text.clone() });
            let ending = ending(&said, finish_reason.as_deref());
            if ending.is_some() {
                // A call in a reply that was cut short may be half of what was meant.
                said.calls.clear();
            }
            if !said.calls.is_empty() || !said.text.trim().is_empty() {
                self.record(Entry::Assistant(said.clone()))?;
            }
            if let Some(ending) = ending {
                return ending;
            }
            let fault = self.act(said, turn).await?;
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
    Some(match finish_reason {
        Some("length") => Ok(Answer::Limited("the model reached its limit on tokens".to_owned())),
        Some(reason @ ("content_filter" | "error" | "abort")) => {
            Err(Failure::failed(format!("the endpoint ended the reply early ({reason})")))
        }
        _ if !said.calls.is_empty() => return None,
        _ if said.text.trim().is_empty() => Err(Failure::new(Reason::Empty, "its model's reply was empty")),
        _ => Ok(Answer::Complete),
    })
}

fn is_overflow(failure: &Failure) -> bool {
    const SIGNS: [&str; 6] = [
        "context length",
        "context size",
        "context window",
        "too long",
        "maximum number of tokens",
        "http 413",
    ];
    let message = failure.cause.to_lowercase().replace('_', " ");
    failure.reason == Reason::Failed && SIGNS.iter().any(|sign| message.contains(sign))
}

fn unstorable(error: io::Error) -> Failure {
    Failure::failed(format!("its conversation cannot be stored: {error}"))
}
