//! The life of one ACP session.

use std::time::Duration;

use agent_client_protocol::JsonRpcMessage;
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, ClientCapabilities, CloseSessionRequest, ContentBlock,
    EnvVariable, Error, FileSystemCapabilities, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, McpServer, McpServerStdio, MessageId, NewSessionRequest, PromptRequest,
    PromptResponse, RequestPermissionRequest, ResumeSessionRequest, SessionNotification, SessionUpdate,
    StopReason, UsageUpdate,
};
use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::calls::Calls;
use super::files::{self, Missing};
use super::{Dialect, options};
use crate::backend::rpc::{self, Incoming, Rpc};
use crate::backend::{Answer, CLOSE_GRACE, Conversation, Launch, Memory, Opening, Turn, string_at, tokens};
use crate::domain::{Event, Failure, Outlook, Reason};
use crate::process::Program;

const AUTH_REQUIRED: i64 = -32000;
/// Longer than a program that has ended takes to be noticed.
const SILENCE: Duration = Duration::from_millis(1500);

pub struct Client {
    dialect: &'static dyn Dialect,
    launch: Launch,
    rpc: Rpc,
    capabilities: AgentCapabilities,
    /// Before `open`, the session to resume.
    session: Option<String>,
    preamble: Option<String>,
    calls: Calls,
    /// Requests for leave, each with its id.
    unanswered: Vec<(Value, RequestPermissionRequest)>,
    message: Option<MessageId>,
    missing: Missing,
    is_prompted: bool,
    /// What the prompt's requests have used, for when its response does not say. Input and output are not told apart.
    tokens_so_far: Option<u64>,
    /// The last line of its log that was reported as a retry.
    logged_retry: String,
}

impl Client {
    pub async fn start(
        dialect: &'static dyn Dialect,
        program: Program,
        launch: Launch,
        resume: Option<String>,
    ) -> Result<Box<dyn Conversation>, Failure> {
        let mut client = Self {
            rpc: Rpc::new(launch.spawn(program)?),
            dialect,
            launch,
            capabilities: AgentCapabilities::default(),
            session: resume,
            preamble: None,
            calls: Calls::default(),
            unanswered: Vec::new(),
            message: None,
            missing: Missing::Error,
            is_prompted: false,
            tokens_so_far: None,
            logged_retry: String::new(),
        };
        let files = FileSystemCapabilities::new()
            .read_text_file(dialect.wants_files())
            .write_text_file(dialect.wants_files());
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().fs(files))
            .client_info(Implementation::new("understudy", env!("CARGO_PKG_VERSION")));
        let reply: InitializeResponse = parse(client.call(hello, None).await?)?;
        if reply.protocol_version != ProtocolVersion::V1 {
            return Err(Failure::failed(format!(
                "it speaks ACP version {}, and we speak 1",
                reply.protocol_version
            )));
        }
        if reply.agent_info.is_some_and(|agent| agent.name == "gemini-cli") {
            client.missing = Missing::Empty;
        }
        client.capabilities = reply.agent_capabilities;
        Ok(Box::new(client))
    }

    async fn call(
        &mut self,
        request: impl JsonRpcMessage + Serialize,
        turn: Option<&dyn Turn>,
    ) -> Result<Value, Failure> {
        self.call_untyped(request.method(), json!(request), turn).await
    }

    /// Without a turn, updates are dropped: a session that loads replays its whole history.
    async fn call_untyped(
        &mut self,
        method: &str,
        params: Value,
        turn: Option<&dyn Turn>,
    ) -> Result<Value, Failure> {
        self.rpc.request(method, params);
        loop {
            match (self.next(turn).await?, turn) {
                (Incoming::Response(Ok(result)), _) => return Ok(result),
                (Incoming::Response(Err(error)), _) => {
                    let failure = rpc::failure(&error);
                    let is_auth = error["code"] == AUTH_REQUIRED
                        && failure.reason == Reason::Failed
                        && failure.outlook == Outlook::Final;
                    return Err(if is_auth {
                        Failure { reason: Reason::SignedOut, ..failure }
                    } else {
                        failure
                    });
                }
                (Incoming::Request { id, method, params }, turn) => {
                    let reply = match (method.as_str(), turn) {
                        // opencode asks us to repeat each of its edits, offered or not, and a late
                        // copy could overwrite the next edit.
                        _ if method.starts_with("fs/") && !self.dialect.wants_files() => {
                            Err(rpc::unknown_method())
                        }
                        ("session/request_permission", Some(_)) => match serde_json::from_value(params) {
                            Ok(request) => {
                                self.unanswered.push((id, request));
                                continue;
                            }
                            Err(_) => Err(json!(Error::invalid_params())),
                        },
                        ("session/request_permission", None) => {
                            Ok(json!({"outcome": {"outcome": "cancelled"}}))
                        }
                        ("fs/read_text_file", Some(turn)) => files::read(params, self.missing, turn),
                        ("fs/write_text_file", Some(turn)) => files::write(params, turn).await,
                        _ => Err(rpc::unknown_method()),
                    };
                    self.rpc.respond(&id, reply);
                }
                (Incoming::Notification { method, params }, Some(turn)) => {
                    if let Ok(notification) = SessionNotification::parse_message(&method, &params) {
                        self.update(notification.update, turn);
                    }
                }
                (Incoming::Notification { .. }, None) => {}
            }
        }
    }

    /// Answers the requests for leave that can be judged, and reads the next message. After a
    /// silence the rest are judged as they are, and the program's log may show that it is retrying.
    async fn next(&mut self, turn: Option<&dyn Turn>) -> Result<Incoming, Failure> {
        let Some(turn) = turn else { return self.next_while_starting().await };
        let mut is_silent = false;
        loop {
            for (id, request) in std::mem::take(&mut self.unanswered) {
                if is_silent || self.calls.can_judge(&request, self.dialect, turn) {
                    self.rpc
                        .respond(&id, Ok(self.calls.decide(request, self.dialect, &self.launch, turn).await));
                } else {
                    self.unanswered.push((id, request));
                }
            }
            if let Ok(incoming) = tokio::time::timeout(SILENCE, self.rpc.next()).await {
                return incoming;
            }
            is_silent = true;
            let log = self.launch.stderr.text();
            let latest = log.lines().rev().find_map(|line| Some((line, self.dialect.logged_retry(line)?)));
            if let Some((line, cause)) = latest.filter(|(line, _)| *line != self.logged_retry) {
                line.clone_into(&mut self.logged_retry);
                turn.retrying(cause, None);
            }
        }
    }

    async fn next_while_starting(&mut self) -> Result<Incoming, Failure> {
        loop {
            if let Ok(incoming) = tokio::time::timeout(SILENCE, self.rpc.next()).await {
                return incoming;
            }
            if let Some(failure) = self.dialect.waits_for_login(&self.launch.stderr.text()) {
                return Err(failure);
            }
        }
    }

    fn update(&mut self, update: SessionUpdate, turn: &dyn Turn) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                let ContentBlock::Text(content) = chunk.content else { return };
                if [&chunk.meta, &content.meta]
                    .into_iter()
                    .flatten()
                    .any(|meta| meta.get("reset") == Some(&json!(true)))
                {
                    turn.emit(Event::Retracted);
                }
                let previous = std::mem::replace(&mut self.message, chunk.message_id);
                if previous.is_some() && self.message.is_some() && previous != self.message {
                    turn.emit(Event::Said { text: String::new() });
                }
                if !self.dialect.is_noise(&content.text) {
                    turn.emit(Event::Text { text: content.text });
                }
            }
            SessionUpdate::AgentThoughtChunk(chunk) => {
                if let ContentBlock::Text(content) = chunk.content {
                    self.dialect.thought(&content.text, turn);
                }
            }
            SessionUpdate::ToolCall(call) => self.calls.update(call.into(), self.dialect, turn),
            SessionUpdate::ToolCallUpdate(update) => self.calls.update(update, self.dialect, turn),
            SessionUpdate::UsageUpdate(usage) => self.note_usage(&usage, turn),
            _ => turn.emit(Event::Thinking),
        }
    }

    fn note_usage(&mut self, usage: &UsageUpdate, turn: &dyn Turn) {
        if let Some(cost) = usage.cost.as_ref().filter(|cost| cost.currency == "USD") {
            turn.cost_so_far(cost.amount);
        }
        if self.dialect.sizes_each_request() {
            self.tokens_so_far = Some(self.tokens_so_far.unwrap_or(0).saturating_add(usage.used));
        }
    }

    /// `response` is null for a prompt that failed or never ended.
    fn end_prompt(&mut self, response: &Value, turn: &dyn Turn) {
        self.is_prompted = false;
        let input = ["inputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let mut usage = tokens(&response["usage"], &input, "outputTokens");
        usage.input_tokens = usage.input_tokens.or(self.tokens_so_far.take());
        turn.spent(self.dialect.usage(usage, &self.launch));
        turn.emit(Event::Opened { backend_session_id: None, model: self.dialect.model_in(response) });
    }

    /// Reads to the end of a prompt that has been cancelled, and returns its response.
    async fn finish_cancelled(&mut self, turn: &dyn Turn) -> Value {
        while let Ok(incoming) = self.rpc.next().await {
            match incoming {
                Incoming::Response(response) => return response.unwrap_or_default(),
                Incoming::Request { id, .. } => {
                    self.rpc.respond(&id, Ok(json!({"outcome": {"outcome": "cancelled"}})))
                }
                Incoming::Notification { method, params } => {
                    let update = SessionNotification::parse_message(&method, &params).map(|it| it.update);
                    if let Ok(SessionUpdate::UsageUpdate(usage)) = update {
                        self.note_usage(&usage, turn);
                    }
                }
            }
        }
        Value::Null
    }

    fn mcp_servers(&self) -> Vec<McpServer> {
        let servers = self.launch.mcp_servers.iter().map(|(name, server)| {
            let env = server.env.iter().map(|(name, value)| EnvVariable::new(name, value)).collect();
            McpServer::Stdio(McpServerStdio::new(name, &server.command).args(server.args.clone()).env(env))
        });
        servers.collect()
    }

    /// The session's description, if the program can still find it.
    async fn resume(&mut self) -> Option<Value> {
        let (id, cwd, servers) = (self.session.clone()?, self.launch.cwd.clone(), self.mcp_servers());
        if self.capabilities.session_capabilities.resume.is_some() {
            self.call(ResumeSessionRequest::new(id, cwd).mcp_servers(servers), None).await.ok()
        } else if self.capabilities.load_session {
            self.call(LoadSessionRequest::new(id, cwd).mcp_servers(servers), None).await.ok()
        } else {
            None
        }
    }
}

#[async_trait(?Send)]
impl Conversation for Client {
    async fn open(&mut self, _: &Opening<'_>, turn: &dyn Turn) -> Result<Memory, Failure> {
        let (memory, described) = match self.resume().await {
            Some(described) => (Memory::Kept, described),
            None => {
                let request = NewSessionRequest::new(&self.launch.cwd).mcp_servers(self.mcp_servers());
                let described = self.call(request, None).await?;
                self.session = string_at(&described, "/sessionId");
                self.preamble = self.dialect.preamble(&self.launch);
                (Memory::Fresh, described)
            }
        };
        let session = self.session.clone().ok_or_else(|| Failure::failed("it made a session with no id"))?;
        let chosen = options::choose(&described, &session, &self.launch, turn);
        for selection in chosen.selections {
            match self.call_untyped(selection.method, selection.params, None).await {
                Err(failure) if failure.reason == Reason::Failed && failure.outlook == Outlook::Final => {
                    let refusal = format!("did not take {}: {failure}", selection.what);
                    if selection.is_needed {
                        return Err(Failure::failed(format!("it {refusal}")));
                    }
                    turn.emit(Event::Note { text: format!("{} {refusal}", self.launch.backend.name) });
                }
                reply => drop(reply?),
            }
        }
        self.dialect.caveat(&self.launch).into_iter().for_each(|text| turn.emit(Event::Note { text }));
        turn.emit(Event::Opened { backend_session_id: Some(session), model: chosen.model });
        Ok(memory)
    }

    async fn prompt(&mut self, text: &str, turn: &dyn Turn) -> Result<Answer, Failure> {
        let text =
            self.preamble.take().map_or_else(|| text.to_owned(), |preamble| format!("{preamble}\n\n{text}"));
        self.is_prompted = true;
        self.calls = Calls::default();
        self.tokens_so_far = None;
        let request = PromptRequest::new(self.session.clone().unwrap_or_default(), vec![text.into()]);
        let reply = self.call(request, Some(turn)).await;
        self.end_prompt(reply.as_ref().unwrap_or(&Value::Null), turn);
        match parse::<PromptResponse>(reply?)?.stop_reason {
            StopReason::EndTurn => Ok(Answer::Complete),
            StopReason::MaxTokens => Ok(Answer::Limited("the model reached its limit on tokens".into())),
            StopReason::MaxTurnRequests => Ok(Answer::Limited("the agent reached its limit on steps".into())),
            StopReason::Refusal => Err(Failure::failed("its model refused the task")),
            _ => Err(Failure::failed("it gave up the turn before finishing")),
        }
    }

    fn is_running(&mut self) -> bool {
        self.rpc.pipe.is_running()
    }

    async fn close(&mut self, turn: Option<&dyn Turn>) {
        if let Some(session) = self.session.clone() {
            let cancel = CancelNotification::new(session.clone());
            if self.is_prompted {
                self.rpc.notify(cancel.method(), json!(cancel));
                if let Some(turn) = turn {
                    let response = tokio::time::timeout(CLOSE_GRACE, self.finish_cancelled(turn)).await;
                    self.end_prompt(&response.unwrap_or_default(), turn);
                }
            }
            if self.capabilities.session_capabilities.close.is_some() {
                tokio::time::timeout(CLOSE_GRACE, self.call(CloseSessionRequest::new(session), None))
                    .await
                    .ok();
            }
        }
        self.rpc.pipe.close(CLOSE_GRACE).await;
    }
}

fn parse<T: serde::de::DeserializeOwned>(reply: Value) -> Result<T, Failure> {
    serde_json::from_value(reply)
        .map_err(|error| Failure::failed(format!("its reply is not valid ACP: {error}")))
}
