//! One thread of a `codex app-server`.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::approval::CodexRequest;
use super::messages::{CurrentConfig, OpenedThread, ReadAccount, ReadConfig, StartedTurn};
use super::options::ThreadOptions;
use super::reader::{CodexReader, ThreadContext};
use super::relay::Relay;
use super::sandbox::Sandboxing;
use super::{log, rules};
use crate::backend::conversation::CLOSE_GRACE;
use crate::backend::finish::{LatestReply, ending_for};
use crate::backend::reading::deliver;
use crate::backend::reply_log::ReplyLog;
use crate::backend::rpc::{CallError, RefusingListener, Rpc, RpcListener};
use crate::backend::{
    Conversation, Launch, Opening, PromptEnd, Resumption, SteeringMessage, TurnHandle, spawn,
};
use crate::domain::{Billing, Event, Failure, Image, ToolKind};
use crate::files;
use crate::process::Program;

/// How long a call waits in silence for the end of its reply. If that has broken off, codex says so only after the call.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

pub struct CodexConversation {
    launch: Launch,
    rpc: Rpc,
    /// A gateway may call a reply completed and give it another status. codex says that only in its log.
    log: Rc<ReplyLog>,
    /// `None` when its commands run in its own sandbox, or in none.
    relay: Option<Relay>,
    /// Before `open`, the thread to resume.
    id: Option<String>,
    running_turn: Option<String>,
    /// The reader of the last turn, if that failed. A process is then only ever told to carry on.
    failed_turn: Option<CodexReader>,
    schema: Option<Value>,
    temporary: PathBuf,
    login_shell: Option<PathBuf>,
    billing: Option<Billing>,
}

impl CodexConversation {
    pub async fn start(codex: Program, launch: Launch, resume: Option<String>) -> Result<Self, Failure> {
        let mut app_server = codex.clone();
        // By default, codex keeps a thread locked for a minute after we have let go of it.
        app_server.args(["app-server", "-c", "thread_unload_delay_secs=0"]);
        log::turn_on(&mut app_server.env, &launch);
        let log = ReplyLog::new(log::classify);
        let mut thread = Self {
            rpc: Rpc::new(spawn::piped_with_log(&launch, app_server, Some(log.filter(launch.has_budget)))?),
            log: Rc::new(log),
            relay: match &launch.confinement {
                Some(confinement) => Some(Relay::start(codex, &launch, confinement).await?),
                None => None,
            },
            launch,
            id: resume,
            running_turn: None,
            failed_turn: None,
            schema: None,
            temporary: PathBuf::new(),
            login_shell: login_shell(),
            billing: None,
        };
        let client = json!({"name": "understudy", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
        thread.call::<IgnoredAny>("initialize", hello).await?;
        thread.rpc.notify("initialized", json!({}));
        if let Some(environment) = thread.relay.as_ref().map(|relay| relay.environment.clone()) {
            let too_old = |failure: Failure| {
                failure.and("Its commands cannot be sandboxed: update codex, or set sandbox = false.")
            };
            thread.call::<IgnoredAny>("environment/add", environment).await.map_err(too_old)?;
        }
        let account = thread.call::<ReadAccount>("account/read", json!({})).await;
        thread.billing = account.ok().and_then(|account| account.login().billing());
        Ok(thread)
    }

    async fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T, Failure> {
        Ok(self.rpc.call(method, params, &mut RefusingListener).await?)
    }

    fn options(&self) -> ThreadOptions<'_> {
        ThreadOptions { launch: &self.launch, temporary: &self.temporary }
    }

    fn reader_for(&mut self, thread: String) -> CodexReader {
        match self.failed_turn.take() {
            Some(failed) => failed.into_retry(),
            None => CodexReader::new(ThreadContext {
                thread,
                workspace: self.launch.cwd.clone(),
                sandboxing: Sandboxing::of(&self.launch),
                login_shell: self.login_shell.clone(),
                billing: self.billing,
            }),
        }
    }

    /// Empty where nothing depends on it, which saves the request.
    async fn current_config(&mut self) -> Result<CurrentConfig, Failure> {
        if self.launch.offers(ToolKind::Mcp) && self.relay.is_some() {
            return Ok(CurrentConfig::default());
        }
        let current: ReadConfig = self.call("config/read", json!({"cwd": self.launch.cwd})).await?;
        Ok(current.config)
    }

    /// codex refuses this once its turn has ended. The addition then waits for the next prompt.
    async fn steer(
        &mut self,
        addition: &SteeringMessage,
        listener: &mut TurnListener<'_>,
    ) -> Result<(), Failure> {
        let input = [json!({"type": "text", "text": addition.text})];
        let params = json!({"threadId": self.id, "expectedTurnId": self.running_turn, "input": input});
        listener.takes_steering = false;
        match self.rpc.call::<IgnoredAny>("turn/steer", params, listener).await {
            Ok(_) => listener.turn.note_steered(addition),
            Err(CallError::Refused(_)) => return Ok(()),
            Err(CallError::Failed(failure)) => return Err(failure),
        }
        listener.takes_steering = true;
        Ok(())
    }

    fn checked_against_log(&self, ending: Result<PromptEnd, Failure>) -> Result<PromptEnd, Failure> {
        match (ending, self.log.take_latest()) {
            (Ok(PromptEnd::Complete), LatestReply::Ended(finish)) => Ok(ending_for(Some(&finish))),
            (ending, _) => ending,
        }
    }

    /// `None` if there is no thread to resume, or codex no longer has it.
    async fn resume(&mut self, mut params: Value) -> Option<OpenedThread> {
        params["threadId"] = self.id.take()?.into();
        params["excludeTurns"] = true.into();
        self.call("thread/resume", params).await.ok()
    }
}

#[async_trait(?Send)]
impl Conversation for CodexConversation {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn TurnHandle) -> Result<Resumption, Failure> {
        rules::check(&self.launch, turn)?;
        self.schema = opening.schema.cloned();
        self.temporary = opening.folder.join("tmp");
        files::private_dir(&self.temporary)
            .map_err(|error| Failure::failed(format!("cannot make its folder: {error}")))?;
        let current = self.current_config().await?;
        let params = self.options().for_thread(opening.role, &current, turn);
        let (memory, opened) = match self.resume(params.clone()).await {
            Some(opened) => (Resumption::Kept, opened),
            None => (
                Resumption::Fresh,
                self.call("thread/start", self.options().in_our_environment(params)).await?,
            ),
        };
        self.id = Some(opened.thread.id);
        turn.emit(Event::Opened { backend_session_id: self.id.clone(), model: opened.model });
        Ok(memory)
    }

    async fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        turn: &dyn TurnHandle,
    ) -> Result<PromptEnd, Failure> {
        let thread = self.id.clone().ok_or_else(|| Failure::failed("it has no open thread"))?;
        let params = self.options().for_turn(&thread, text, images, self.schema.as_ref(), turn.has_budget());
        let reader = self.reader_for(thread);
        let stall = Duration::from_secs(self.launch.config.settings.stall_timeout_secs.get().into());
        let mut listener = TurnListener {
            reader,
            log: self.log.clone(),
            turn,
            stall,
            ending: None,
            takes_steering: false,
            held: Vec::new(),
        };
        self.log.begin_prompt(turn);
        let started: StartedTurn = self.rpc.call("turn/start", params, &mut listener).await?;
        self.running_turn = Some(started.turn.id);
        listener.reader.turn.clone_from(&self.running_turn);
        listener.takes_steering = true;
        loop {
            if let Some(ending) = listener.ending.take() {
                self.running_turn = None;
                self.log.end_prompt();
                self.failed_turn = ending.is_err().then_some(listener.reader);
                return self.checked_against_log(ending);
            }
            match turn.steering().filter(|_| listener.can_steer()) {
                Some(addition) => self.steer(&addition, &mut listener).await?,
                None => drop(self.rpc.listen_once(&mut listener).await?),
            }
        }
    }

    fn is_running(&mut self) -> bool {
        self.rpc.pipe.is_running()
    }

    fn processes_if_reusable(&self) -> Option<usize> {
        Some(1 + usize::from(self.relay.is_some()))
    }

    async fn forget(&mut self) -> Result<(), Failure> {
        self.failed_turn = None;
        let mut listener = ClosingListener { is_closed: false };
        let thread = json!({"threadId": self.id.take()});
        self.rpc.call::<IgnoredAny>("thread/unsubscribe", thread, &mut listener).await?;
        while !listener.is_closed {
            self.rpc.listen_once(&mut listener).await?;
        }
        Ok(())
    }

    async fn close(&mut self, turn: Option<&dyn TurnHandle>) {
        self.log.begin_closing(turn);
        if let Some(turn) = self.running_turn.take() {
            let interrupt =
                self.call::<IgnoredAny>("turn/interrupt", json!({"threadId": self.id, "turnId": turn}));
            tokio::time::timeout(CLOSE_GRACE, interrupt).await.ok();
        }
        if let Some(turn) = turn {
            self.log.count_the_rest(turn, &self.rpc.pipe).await;
        }
        self.rpc.pipe.close(CLOSE_GRACE).await;
    }
}

struct ClosingListener {
    is_closed: bool,
}

#[async_trait(?Send)]
impl RpcListener for ClosingListener {
    async fn on_notification(&mut self, _: &Rpc, method: &str, _: Value) {
        self.is_closed |= method == "thread/closed";
    }
}

struct TurnListener<'a> {
    reader: CodexReader,
    log: Rc<ReplyLog>,
    turn: &'a dyn TurnHandle,
    /// The silence after which the turn takes a backend to have stalled.
    stall: Duration,
    ending: Option<Result<PromptEnd, Failure>>,
    /// False until the turn has begun, and while a message is on its way.
    takes_steering: bool,
    /// With a budget, a call waits until it is known what its reply has used. Once the call has run, nothing would
    /// keep codex from its next request.
    held: Vec<(Value, CodexRequest)>,
}

impl TurnListener<'_> {
    /// At any other time codex would drop the reply that is under way, and never tell what that has used.
    fn can_steer(&self) -> bool {
        self.takes_steering && self.reader.is_waiting_for_call()
    }

    async fn answer_held(&mut self, rpc: &Rpc) {
        for (id, request) in std::mem::take(&mut self.held) {
            rpc.respond(&id, request.answer(self.turn).await);
        }
    }

    async fn answer_unless_held(&mut self, rpc: &Rpc) {
        if !(self.reader.requests.has_uncounted_calls() && self.turn.has_budget()) {
            self.answer_held(rpc).await;
        }
    }
}

#[async_trait(?Send)]
impl RpcListener for TurnListener<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, params: Value) {
        self.held.push((id, CodexRequest::parse(method, params, &self.reader)));
        self.answer_unless_held(rpc).await;
    }

    async fn on_notification(&mut self, rpc: &Rpc, method: &str, params: Value) {
        let updates = self.log.add_unreported(self.reader.read(method, params), &rpc.pipe).await;
        match deliver(updates, self.turn) {
            Some(ending) => _ = self.ending.get_or_insert(ending),
            None => self.answer_unless_held(rpc).await,
        }
    }

    async fn until_ready_to_send(&self) {
        tokio::select! {
            () = self.turn.until_steered(), if self.can_steer() => {}
            () = self.log.until_request_waits() => {}
        }
    }

    fn send_pending(&mut self, _: &Rpc) {
        self.log.answer_request(self.turn);
    }

    /// codex bounds a silent step itself: a sleep has its length, and a model's stream has an idle limit.
    fn longest_silence(&self) -> Option<Duration> {
        if !self.held.is_empty() {
            return Some(LONGEST_HOLD);
        }
        self.reader.is_silently_busy().then_some(self.stall / 4)
    }

    async fn on_silence(&mut self, rpc: &Rpc) -> Result<(), Failure> {
        self.turn.emit(Event::Thinking);
        self.answer_held(rpc).await;
        Ok(())
    }
}

/// codex takes its shell from the user's account, and not from `SHELL`.
#[cfg(unix)]
fn login_shell() -> Option<PathBuf> {
    Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.shell)
}

#[cfg(not(unix))]
fn login_shell() -> Option<PathBuf> {
    None
}
