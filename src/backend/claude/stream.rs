//! One `claude -p` process, and the conversation in it.

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempPath;

use super::approval::ClaudeRequest;
use super::compaction::{self, Compaction};
use super::messages::{
    Block, ClaudeMessage, ControlRequest, ControlResponse, Initialized, ServersSet, UsageSoFar, User,
};
use super::quoted_instructions::{self, ProjectLoading};
use super::reader::{ClaudeReader, Prices};
use super::request_gate::{self, GateMessage};
use super::{shell, tools};
use crate::backend::conversation::CLOSE_GRACE;
use crate::backend::reading::{deliver, only_usage};
use crate::backend::{Conversation, Launch, Opening, PromptEnd, Resumption, TurnHandle, diagnose, spawn};
use crate::domain::{Event, Failure, Image, Usage};
use crate::process::{Pipe, Program};

/// Our hook for the moment before claude asks its model again.
const BETWEEN_STEPS: &str = "between-steps";

/// How claude is to be started.
pub struct StreamSetup {
    pub program: Program,
    /// Those that the program's arguments name. They go when this is dropped.
    pub _files: Vec<TempPath>,
    pub project: ProjectLoading,
    pub prices: Prices,
}

pub struct ClaudeConversation {
    launch: Launch,
    setup: StreamSetup,
    pipe: Pipe,
    reader: ClaudeReader,
    compaction: Compaction,
    /// The earlier conversation that the process has taken up.
    resumed: Option<String>,
    is_prompted: bool,
    cost_when_opened: Option<f64>,
    /// What `initialize` was sent. A process takes that request only once.
    initialized_with: Option<Value>,
    /// False when a skill or command of the user's has the name, and `/clear` would go to the model.
    can_clear: bool,
}

/// A message that someone may be waiting for.
enum Awaited {
    Response(serde_json::Result<ControlResponse>),
    Ending(Result<PromptEnd, Failure>),
}

#[async_trait(?Send)]
impl Conversation for ClaudeConversation {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn TurnHandle) -> Result<Resumption, Failure> {
        let fields = self.initialize_fields(opening, turn);
        // A process that has served an earlier session is started anew if this one needs other fields.
        match self.initialized_with.replace(fields.clone()) {
            Some(earlier) if earlier == fields => return Ok(Resumption::Fresh),
            Some(_) => self.pipe = spawn::piped(&self.launch, self.setup.program.clone())?,
            None => {}
        }
        let initialized = self.initialize(fields, turn).await?;
        check_hook(&initialized)?;
        self.can_clear = initialized.has_only_built_in("clear");
        self.reader.billing = initialized.account.billing();
        if !self.launch.mcp_servers.is_empty() {
            // Sent here and not as an argument, since a server's variables may hold keys.
            let mut fields = json!({"servers": self.launch.mcp_servers});
            // The request replaces the servers that we have given it before.
            if request_gate::is_wanted(&self.launch) {
                fields["servers"][request_gate::SERVER] =
                    json!({"type": "sdk", "name": request_gate::SERVER});
            }
            let set: ServersSet = self.control("mcp_set_servers", fields, turn).await?;
            for (name, error) in set.errors {
                turn.emit(Event::Note { text: format!("MCP server '{name}' did not start: {error}") });
            }
        }
        if self.resumed.is_some() {
            self.prepare_resumed(opening, turn).await;
        }
        Ok(self.memory())
    }

    async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        self.send_user(text, images);
        self.is_prompted = true;
        loop {
            if let Awaited::Ending(ending) = self.next(turn).await? {
                self.is_prompted = false;
                return ending;
            }
        }
    }

    fn is_running(&mut self) -> bool {
        self.pipe.is_running()
    }

    fn cost_when_opened(&self) -> Option<f64> {
        self.cost_when_opened
    }

    fn processes_if_reusable(&self) -> Option<usize> {
        self.can_clear.then_some(1)
    }

    async fn forget(&mut self) -> Result<(), Failure> {
        self.pipe.send(&json!({"type": "user", "message": {"role": "user", "content": "/clear"}}));
        self.resumed = None;
        self.cost_when_opened = None;
        let mut was_reset = false;
        while let Some(message) = self.pipe.next().await {
            match ClaudeMessage::parse(message) {
                ClaudeMessage::ConversationReset => was_reset = true,
                ClaudeMessage::Result(_) if was_reset => return Ok(()),
                ClaudeMessage::Result(_) => break,
                _ => {}
            }
        }
        Err(Failure::failed("it did not clear its conversation"))
    }

    async fn close(&mut self, turn: Option<&dyn TurnHandle>) {
        // Left alone, claude would finish its turn after its input closes.
        if self.is_prompted {
            self.send_control("interrupt", json!({}));
        }
        self.pipe.close_input();
        let leave = async {
            while let Some(message) = self.pipe.next().await {
                let Some(turn) = turn else { continue };
                deliver(only_usage(self.reader.read(ClaudeMessage::parse(message))), turn);
            }
            self.pipe.close(CLOSE_GRACE).await;
        };
        tokio::time::timeout(CLOSE_GRACE, leave).await.ok();
    }
}

impl ClaudeConversation {
    pub fn start(launch: Launch, setup: StreamSetup, resume: Option<String>) -> Result<Self, Failure> {
        Ok(Self {
            pipe: spawn_resuming(&launch, &setup, resume.as_ref())?,
            reader: ClaudeReader::new(tools::withheld(&launch), setup.prices),
            compaction: Compaction::default(),
            resumed: resume,
            launch,
            setup,
            is_prompted: false,
            cost_when_opened: None,
            initialized_with: None,
            can_clear: false,
        })
    }

    /// claude exits if it may not load our plugin, or cannot find the conversation. It is then started without that.
    async fn initialize(&mut self, fields: Value, turn: &dyn TurnHandle) -> Result<Initialized, Failure> {
        loop {
            let failure = match self.control("initialize", fields.clone(), turn).await {
                Ok(initialized) => return Ok(initialized),
                Err(failure) => failure,
            };
            if request_gate::remove_if_refused(&mut self.setup.program, &failure) {
                let text = "claude's managed settings forbid our plugin, so it may begin a request after the budget is spent.";
                turn.emit(Event::Note { text: text.to_owned() });
            } else if self.resumed.take().is_none() {
                return Err(failure);
            }
            self.pipe = spawn_resuming(&self.launch, &self.setup, self.resumed.as_ref())?;
        }
    }

    fn memory(&self) -> Resumption {
        if self.resumed.is_some() { Resumption::Kept } else { Resumption::Fresh }
    }

    fn initialize_fields(&self, opening: &Opening<'_>, turn: &dyn TurnHandle) -> Value {
        // The hook brings every call to us, even one that the user's settings would let through.
        let hooks = json!({
            "PreToolUse": [{"hookCallbackIds": ["judge"], "timeout": 7 * 24 * 3600}],
            "PostToolBatch": [{"hookCallbackIds": [BETWEEN_STEPS]}],
            "PreCompact": [{"hookCallbackIds": [compaction::BEFORE]}],
            "PostCompact": [{"hookCallbackIds": [compaction::AFTER]}],
        });
        let mut fields = json!({"hooks": hooks});
        if request_gate::is_wanted(&self.launch) {
            fields["sdkMcpServers"] = json!([request_gate::SERVER]);
        }
        let quoted = quoted_instructions::unread(&self.launch, self.setup.project).quote(turn);
        let added: Vec<_> = opening.role.into_iter().chain(quoted.as_deref()).collect();
        if !added.is_empty() {
            fields["appendSystemPrompt"] = added.join("\n\n").into();
        }
        if let Some(schema) = opening.schema {
            fields["jsonSchema"] = schema.clone();
        }
        fields
    }

    /// Readies a resumed conversation for its next prompt.
    async fn prepare_resumed(&mut self, opening: &Opening<'_>, turn: &dyn TurnHandle) {
        // claude saves its total cost only when it exits in good order, so it is asked where it now counts from.
        // If it is too old to know this request, the total that we stored is used.
        let usage = self.control::<UsageSoFar>("get_usage", json!({"skip_behaviors": true}), turn).await;
        self.cost_when_opened = usage.ok().map(|usage| usage.session.total_cost_usd);
        // It would join the prompt to the last tool result, where a model takes instructions for an injection.
        if opening.ends_unanswered {
            let content = json!([{"type": "text", "text": "(That turn was cut short here.)"}]);
            self.pipe
                .send(&json!({"type": "assistant", "message": {"role": "assistant", "content": content}}));
        }
    }

    fn send_user(&self, text: &str, images: &[Image]) {
        let content = match images {
            [] => json!(text),
            _ => images.iter().map(image_block).chain([json!({"type": "text", "text": text})]).collect(),
        };
        let message = json!({"role": "user", "content": content});
        // Without `client_composed`, `@path` would inline any file and `/clear` would be obeyed.
        self.pipe.send(&json!({"type": "user", "client_composed": true, "message": message}));
    }

    /// A request's subtype serves as its id, since no two of a kind are open at once.
    fn send_control(&self, subtype: &str, mut fields: Value) {
        fields["subtype"] = subtype.into();
        self.pipe.send(&json!({"type": "control_request", "request_id": subtype, "request": fields}));
    }

    async fn control<T: DeserializeOwned>(
        &mut self,
        subtype: &str,
        fields: Value,
        turn: &dyn TurnHandle,
    ) -> Result<T, Failure> {
        let unreadable = |error| diagnose::unreadable(&format!("reply to {subtype}"), &error);
        self.send_control(subtype, fields);
        loop {
            // A claude that cannot start says why in a result.
            let response = match self.next(turn).await? {
                Awaited::Ending(ending) => {
                    return Err(ending
                        .err()
                        .unwrap_or(Failure::failed("it ended a turn before it had a prompt")));
                }
                Awaited::Response(response) => response.map_err(unreadable)?,
            };
            match response {
                ControlResponse::Success { request_id, response } if request_id == subtype => {
                    return serde_json::from_value(response).map_err(unreadable);
                }
                ControlResponse::Error { request_id, error } if request_id == subtype => {
                    return Err(diagnose::failure(None, &error));
                }
                ControlResponse::Success { .. } | ControlResponse::Error { .. } => {}
            }
        }
    }

    /// Answers claude's requests and tells the turn what it does, until something comes that may be waited for.
    async fn next(&mut self, turn: &dyn TurnHandle) -> Result<Awaited, Failure> {
        while let Some(message) = self.pipe.next().await {
            match ClaudeMessage::parse(message) {
                ClaudeMessage::ControlResponse(Ok(response))
                    if response.id() == compaction::TOTALS_REQUEST =>
                {
                    self.count_compaction(response.into_success(), turn);
                }
                ClaudeMessage::ControlResponse(Err(_)) if self.compaction.is_waiting() => {
                    self.count_compaction(None, turn)
                }
                ClaudeMessage::ControlResponse(response) => return Ok(Awaited::Response(response)),
                // With no id it cannot be answered, and claude would wait for ever.
                ClaudeMessage::ControlRequest(request) => {
                    let request = request.map_err(|error| diagnose::unreadable("request", &error))?;
                    self.answer(request, turn).await;
                }
                message => {
                    if let ClaudeMessage::User(user) = &message {
                        self.note_bypass(user);
                    }
                    if let Some(ending) = deliver(self.reader.read(message), turn) {
                        return Ok(Awaited::Ending(ending));
                    }
                }
            }
        }
        Err(diagnose::ended(&self.pipe.exit().await))
    }

    /// A request follows either of its hooks. Unanswered, claude waits there until the turn's stop reaches it.
    fn count_compaction(&mut self, totals: Option<Value>, turn: &dyn TurnHandle) {
        let Some((hook, used)) = self.compaction.take_totals(totals) else { return };
        if let Some(used) = used {
            turn.spent(Usage { billing: self.reader.billing, ..used });
        }
        if turn.may_request() {
            self.respond(&hook, Some(json!({})));
        }
    }

    async fn answer(
        &mut self,
        ControlRequest { request_id, request }: ControlRequest,
        turn: &dyn TurnHandle,
    ) {
        if self.compaction.hold_hook(&request_id, &request) {
            let request = json!({"subtype": "get_usage", "skip_behaviors": true});
            let id = compaction::TOTALS_REQUEST;
            return self.pipe.send(&json!({"type": "control_request", "request_id": id, "request": request}));
        }
        let reply = if request["callback_id"] == BETWEEN_STEPS {
            // Unanswered, claude waits here until the turn's stop reaches it.
            if turn.is_stopped_by_budget() {
                return;
            }
            // A message that is sent now joins the prompt. At another time, claude might answer it apart.
            if let Some(addition) = turn.steering() {
                self.send_user(&addition.text, &[]);
                turn.note_steered(&addition);
            }
            Some(json!({}))
        } else if request_gate::is_hook_for_own_call(&request) {
            Some(json!({}))
        } else if let Some(message) = GateMessage::in_request(&request) {
            let Some(reply) = message.answer(turn) else { return };
            Some(reply)
        } else {
            ClaudeRequest::parse(request).answer(&self.launch, turn).await
        };
        self.respond(&request_id, reply);
    }

    /// `reply` is `None` for a request that we do not support.
    fn respond(&self, request_id: &Value, reply: Option<Value>) {
        let response = match reply {
            Some(reply) => json!({"subtype": "success", "request_id": request_id, "response": reply}),
            None => json!({"subtype": "error", "request_id": request_id, "error": "not supported"}),
        };
        self.pipe.send(&json!({"type": "control_response", "response": response}));
    }

    /// Tells the sandbox of a command that claude has started in another shell than ours.
    fn note_bypass(&self, user: &User) {
        let was_stopped = |block: &Block| match block {
            Block::ToolResult { content, .. } => shell::was_stopped_by_guard(content),
            _ => false,
        };
        if let Some(confinement) = &self.launch.confinement
            && user.message.blocks().iter().any(was_stopped)
        {
            confinement.sandbox.note_bypass();
        }
    }
}

fn spawn_resuming(launch: &Launch, setup: &StreamSetup, id: Option<&String>) -> Result<Pipe, Failure> {
    let mut program = setup.program.clone();
    program.option("--resume", id);
    spawn::piped(launch, program)
}

/// No level can be held unless every call comes to our hook.
fn check_hook(initialized: &Initialized) -> Result<(), Failure> {
    match initialized.hooks_applied {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Failure::failed("its settings turn off the hook through which we hold the permission level"))
        }
        None => {
            Err(Failure::failed("it did not confirm the hook through which we hold the permission level")
                .and("Update claude."))
        }
    }
}

fn image_block(Image { media_type, base64 }: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
}
