//! The life of one ACP session.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AgentCapabilities, CancelNotification, ClientCapabilities, CloseSessionRequest, ContentBlock,
    EnvVariable, FileSystemCapabilities, ImageContent, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, McpServer, McpServerStdio, NewSessionRequest, PromptRequest, ResumeSessionRequest,
};
use async_trait::async_trait;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Dialect;
use super::files::IfMissing;
use super::listeners::{CancelListener, PromptListener, StartListener, SteeringState};
use super::options::{self, SessionDescription, SettingRequest};
use super::reader::{self, AcpReader};
use crate::backend::conversation::CLOSE_GRACE;
use crate::backend::reading::{deliver, only_usage};
use crate::backend::rpc::{CallError, Rpc};
use crate::backend::{Conversation, Launch, Opening, PromptEnd, Resumption, TurnHandle, spawn};
use crate::domain::{Event, Failure, Image, Outlook, Reason};
use crate::process::Program;

/// How often one prompt is taken up again after a refusal has ended the program's turn.
const MAX_RESTARTS: usize = 20;

pub struct AcpClient {
    launch: Launch,
    rpc: Rpc,
    reader: AcpReader,
    capabilities: AgentCapabilities,
    /// Before `open`, the session to resume.
    session: Option<String>,
    /// Text for the head of the first prompt of a new session.
    preamble: Option<String>,
    missing: IfMissing,
    /// Whether a prompt is under way.
    is_prompted: bool,
    /// The last line of its log that was reported as a retry.
    logged_retry: String,
}

impl AcpClient {
    pub async fn start(
        dialect: impl Dialect + 'static,
        program: Program,
        launch: Launch,
        resume: Option<String>,
    ) -> Result<Box<dyn Conversation>, Failure> {
        let files = FileSystemCapabilities::new()
            .read_text_file(dialect.wants_files())
            .write_text_file(dialect.wants_files());
        let mut reader = AcpReader::new(dialect);
        reader.calls.reports_unasked = launch.backend.driver.may_act_unasked();
        let mut client = Self {
            rpc: Rpc::new(spawn::piped_with_log(
                &launch,
                program,
                reader.dialect.reply_log().map(|log| log.filter(launch.has_budget)),
            )?),
            launch,
            reader,
            capabilities: AgentCapabilities::default(),
            session: resume,
            preamble: None,
            missing: IfMissing::Error,
            is_prompted: false,
            logged_retry: String::new(),
        };
        let hello = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().fs(files))
            .client_info(Implementation::new("understudy", env!("CARGO_PKG_VERSION")));
        let reply: InitializeResponse = client.call("initialize", hello).await?;
        if reply.protocol_version != ProtocolVersion::V1 {
            return Err(Failure::failed(format!(
                "it speaks ACP version {}, and we speak 1",
                reply.protocol_version
            )));
        }
        client.reader.dialect.check_capabilities(reply.agent_capabilities.meta.as_ref())?;
        if reply.agent_info.is_some_and(|agent| agent.name == "gemini-cli") {
            client.missing = IfMissing::Empty;
        }
        client.capabilities = reply.agent_capabilities;
        Ok(Box::new(client))
    }

    /// For any request but a prompt.
    async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T, Failure> {
        let mut listener = StartListener { dialect: &*self.reader.dialect, launch: &self.launch };
        self.rpc.call(method, json!(params), &mut listener).await.map_err(|error| match error {
            CallError::Refused(error) => reader::failure(&error),
            CallError::Failed(failure) => failure,
        })
    }

    fn mcp_servers(&self) -> Vec<McpServer> {
        let servers = self.launch.mcp_servers.iter().map(|(name, server)| {
            let env = server.env.iter().map(|(name, value)| EnvVariable::new(name, value)).collect();
            McpServer::Stdio(McpServerStdio::new(name, &server.command).args(server.args.clone()).env(env))
        });
        servers.collect()
    }

    /// The session's description, if the program can still find it.
    async fn resume(&mut self) -> Option<SessionDescription> {
        let id = self.session.clone()?;
        let cwd = self.launch.cwd.clone();
        let servers = self.mcp_servers();
        let meta = self.reader.dialect.session_meta(&self.launch);
        let reply: Result<Option<SessionDescription>, _> =
            if self.capabilities.session_capabilities.resume.is_some() {
                let request = ResumeSessionRequest::new(id, cwd).mcp_servers(servers).meta(meta);
                self.call("session/resume", request).await
            } else if self.capabilities.load_session {
                let request = LoadSessionRequest::new(id, cwd).mcp_servers(servers).meta(meta);
                self.call("session/load", request).await
            } else {
                return None;
            };
        reply.ok().map(Option::unwrap_or_default)
    }

    /// Changes one of the session's settings. Returns a note if the program refuses one that the task can do without.
    async fn select(&mut self, selection: SettingRequest) -> Result<Option<String>, Failure> {
        let Err(failure) = self.call::<IgnoredAny>(selection.method, selection.params).await else {
            return Ok(None);
        };
        let is_refusal = failure.reason == Reason::Failed && failure.outlook == Outlook::Final;
        if !is_refusal {
            return Err(failure);
        }
        let refusal = format!("did not take {}: {failure}", selection.what);
        if selection.is_needed {
            return Err(Failure::failed(format!("it {refusal}")));
        }
        Ok(Some(format!("{} {refusal}", self.launch.backend.name)))
    }

    fn prompt_request(&self, text: String, images: &[Image], has_budget: bool) -> PromptRequest {
        // A program may take a first word such as `/clear` for an order to itself.
        let text = if text.trim_start().starts_with('/') { format!("The request:\n{text}") } else { text };
        let mut blocks = vec![self.reader.dialect.as_plain_text(text, &self.launch).into()];
        for image in images {
            blocks.push(ContentBlock::Image(ImageContent::new(&image.base64, &image.media_type)));
        }
        let mut meta = self.reader.dialect.prompt_meta();
        if has_budget {
            // This is for `request_gate.cjs`.
            meta.get_or_insert_default().insert("hasBudget".into(), true.into());
        }
        PromptRequest::new(self.session.clone().unwrap_or_default(), blocks).meta(meta)
    }

    async fn new_session(&mut self, turn: &dyn TurnHandle) -> Result<SessionDescription, Failure> {
        let request = NewSessionRequest::new(&self.launch.cwd).mcp_servers(self.mcp_servers());
        let request = request.meta(self.reader.dialect.session_meta(&self.launch));
        let described: SessionDescription = self.call("session/new", request).await?;
        self.session.clone_from(&described.session_id);
        self.preamble = self.reader.dialect.unread(&self.launch).quote(turn);
        Ok(described)
    }

    /// Returns the result or the error object.
    async fn send_prompt(
        &mut self,
        text: String,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<Result<Value, Value>, Failure> {
        let request = self.prompt_request(text, images, turn.has_budget());
        self.reader.dialect.reply_log().inspect(|log| log.begin_prompt(turn));
        self.rpc.request("session/prompt", json!(request));
        self.is_prompted = true;
        self.reader.begin_prompt();
        let Self { reader, launch, logged_retry, missing, session, .. } = self;
        let session = session.as_deref().unwrap_or_default();
        let mut listener = PromptListener {
            reader,
            launch,
            turn,
            session,
            has_call_ended: false,
            missing: *missing,
            unanswered: Vec::new(),
            logged_retry,
            steering_state: SteeringState::Ready,
        };
        let response = self.rpc.response(&mut listener).await;
        self.is_prompted = false;
        self.reader.dialect.reply_log().inspect(|log| log.end_prompt());
        match response {
            Ok(result) => Ok(Ok(result)),
            Err(CallError::Refused(error)) => Ok(Err(error)),
            Err(CallError::Failed(failure)) => {
                deliver(self.reader.end_prompt(None), turn);
                Err(failure)
            }
        }
    }

    /// Sends one prompt, and adds what the dialect finds out about it afterwards.
    async fn exchange(
        &mut self,
        text: String,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        let response = self.send_prompt(text, images, turn).await?;
        let updates = self.reader.end_prompt(Some(response));
        let updates = self.reader.with_logged_usage(updates, &self.rpc).await;
        let ending = deliver(updates, turn).expect("a response ends its prompt");
        let reviewed = self.reader.dialect.review(self.session.as_deref().unwrap_or_default()).await;
        // A prompt that a refusal has ended is taken up again, so its last reply is not meant as the answer.
        if ending != Ok(PromptEnd::Complete) || self.reader.unanswered_refusal().is_some() {
            deliver(only_usage(reviewed), turn);
            return ending;
        }
        deliver(reviewed, turn).unwrap_or(ending)
    }

    /// Tells `turn` what the prompt that is under way has used.
    async fn count_cancelled(&mut self, session: &str, turn: &dyn TurnHandle) {
        let mut listener = CancelListener { reader: &mut self.reader, turn };
        let response = timeout(CLOSE_GRACE, self.rpc.response(&mut listener)).await.ok().and_then(Result::ok);
        deliver(self.reader.end_prompt(response.map(Ok)), turn);
        if let Some(log) = self.reader.dialect.reply_log() {
            log.count_the_rest(turn, &self.rpc.pipe).await;
        }
        let reviewed = timeout(CLOSE_GRACE, self.reader.dialect.review(session)).await;
        deliver(only_usage(reviewed.unwrap_or_default()), turn);
    }
}

#[async_trait(?Send)]
impl Conversation for AcpClient {
    async fn open(&mut self, _: &Opening<'_>, turn: &dyn TurnHandle) -> Result<Resumption, Failure> {
        let (memory, described) = match self.resume().await {
            Some(described) => (Resumption::Kept, described),
            None => (Resumption::Fresh, self.new_session(turn).await?),
        };
        let session = self.session.clone().ok_or_else(|| Failure::failed("it made a session with no id"))?;
        let chosen = options::choose(&described, &session, &self.launch);
        if let Some(model) = &chosen.model {
            self.reader.dialect.check_model(model)?;
        }
        let mut notes = chosen.notes;
        for selection in chosen.selections {
            notes.extend(self.select(selection).await?);
        }
        notes.extend(self.reader.dialect.caveats(&self.launch));
        notes.into_iter().for_each(|text| turn.emit(Event::Note { text }));
        turn.emit(Event::Opened {
            backend_session_id: Some(session),
            model: self.reader.dialect.model(chosen.model),
        });
        Ok(memory)
    }

    async fn prompt(
        &mut self,
        text: &str,
        mut images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        if !images.is_empty() && !self.capabilities.prompt_capabilities.image {
            return Err(self.launch.backend.takes_no_images());
        }
        let mut text = match self.preamble.take() {
            Some(preamble) => format!("{preamble}\n\n{text}"),
            None => text.to_owned(),
        };
        for _ in 0..MAX_RESTARTS {
            let ending = self.exchange(text, std::mem::take(&mut images), turn).await;
            // A refused call makes some programs end the turn as usual, and others end it with a plain error.
            let may_be_from_refusal = match &ending {
                Ok(answer) => *answer == PromptEnd::Complete,
                Err(failure) => failure.reason == Reason::Failed,
            };
            match self
                .reader
                .unanswered_refusal()
                .filter(|_| may_be_from_refusal && self.rpc.pipe.is_running())
            {
                Some(why) => {
                    text = format!("Your last call was refused. {why}\nGo on with the task without it.")
                }
                None => return ending,
            }
        }
        Ok(PromptEnd::Limited(format!("{MAX_RESTARTS} of its calls were refused")))
    }

    fn is_running(&mut self) -> bool {
        self.rpc.pipe.is_running()
    }

    fn processes_if_reusable(&self) -> Option<usize> {
        self.reader.dialect.keeps_sessions_apart().then_some(1)
    }

    async fn forget(&mut self) -> Result<(), Failure> {
        self.logged_retry.clear();
        if let Some(session) = self.session.take()
            && self.capabilities.session_capabilities.close.is_some()
        {
            self.call::<IgnoredAny>("session/close", CloseSessionRequest::new(session)).await?;
        }
        Ok(())
    }

    async fn close(&mut self, turn: Option<&dyn TurnHandle>) {
        self.reader.dialect.reply_log().inspect(|log| log.begin_closing(turn));
        if let Some(session) = self.session.clone() {
            if self.is_prompted {
                self.rpc.notify("session/cancel", json!(CancelNotification::new(session.clone())));
                if let Some(turn) = turn {
                    self.count_cancelled(&session, turn).await;
                }
            }
            if self.capabilities.session_capabilities.close.is_some() {
                let closing = self.call::<IgnoredAny>("session/close", CloseSessionRequest::new(session));
                timeout(CLOSE_GRACE, closing).await.ok();
            }
        }
        self.rpc.pipe.close(CLOSE_GRACE).await;
    }
}
