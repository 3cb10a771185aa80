//! Answering an ACP program while it works on a prompt, or starts.

use std::time::Duration;

use agent_client_protocol_schema::v1::{
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome,
};
use async_trait::async_trait;
use futures::future::OptionFuture;
use serde_json::{Value, json};

use super::files::{self, IfMissing};
use super::reader::AcpReader;
use super::{Dialect, ProposedCall, SteeringMethod};
use crate::backend::reading::{BackendUpdate, deliver, only_usage, unreadable_request};
use crate::backend::reply_log::ReplyLog;
use crate::backend::rpc::{self, Rpc, RpcListener};
use crate::backend::{Launch, SteeringMessage, TurnHandle};
use crate::domain::{Action, Event, Failure};
use crate::text_file::check_encoding;

/// Longer than a program that has ended takes to be noticed.
const SILENCE: Duration = Duration::from_millis(1500);
const REQUEST_FOR_PERMISSION: &str = "session/request_permission";
/// `request_gate.cjs` sends this before a model request.
const REQUEST_FROM_GATE: &str = "_understudy/may_request";

/// Listens while there is no prompt. A session that loads replays its whole history, which is dropped.
pub struct StartListener<'a> {
    pub dialect: &'a dyn Dialect,
    pub launch: &'a Launch,
}

#[async_trait(?Send)]
impl RpcListener for StartListener<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, _: Value) {
        rpc.respond(
            &id,
            if method == REQUEST_FOR_PERMISSION { Ok(cancelled()) } else { Err(rpc::unknown_method()) },
        );
    }

    fn longest_silence(&self) -> Option<Duration> {
        Some(SILENCE)
    }

    async fn on_silence(&mut self, _: &Rpc) -> Result<(), Failure> {
        self.dialect.waits_for_login(&self.launch.stderr.text()).map_or(Ok(()), Err)
    }
}

/// Listens to the end of a prompt that has been cancelled, for what it has used.
pub struct CancelListener<'a> {
    pub reader: &'a mut AcpReader,
    pub turn: &'a dyn TurnHandle,
}

#[async_trait(?Send)]
impl RpcListener for CancelListener<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, _: Value) {
        let refusal = || self.reader.dialect.hook_result(Err("The turn is over.".to_owned()));
        rpc.respond(&id, Ok(if method == REQUEST_FOR_PERMISSION { cancelled() } else { refusal() }));
    }

    async fn on_notification(&mut self, rpc: &Rpc, method: &str, params: Value) {
        let updates = only_usage(self.reader.notification(method, params));
        deliver(self.reader.with_logged_usage(updates, rpc).await, self.turn);
    }
}

/// Listens during a prompt.
pub struct PromptListener<'a> {
    pub reader: &'a mut AcpReader,
    pub launch: &'a Launch,
    pub turn: &'a dyn TurnHandle,
    pub session: &'a str,
    /// Whether a call has ended since the program was last asked for its usage.
    pub has_call_ended: bool,
    pub missing: IfMissing,
    /// Requests for permission that do not say yet what they are about, each with its id.
    pub unanswered: Vec<(Value, RequestPermissionRequest)>,
    /// The last line of its log that was reported as a retry.
    pub logged_retry: &'a mut String,
    pub steering_state: SteeringState,
}

/// How far a message for a program that [`SteeringMethod::IsTold`] has come.
pub enum SteeringState {
    Ready,
    Sent(SteeringMessage),
    /// The program did not take it, so it waits for the next prompt.
    Refused,
}

#[async_trait(?Send)]
impl RpcListener for PromptListener<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, params: Value) {
        // opencode asks us to repeat each of its edits, offered or not, and a late copy could overwrite the next edit.
        let has_files = self.reader.dialect.wants_files();
        let reply = match method {
            REQUEST_FOR_PERMISSION => return self.take_permission_request(rpc, id, params).await,
            REQUEST_FROM_GATE => {
                self.count_usage().await;
                Ok(self.turn.may_request().into())
            }
            "fs/read_text_file" if has_files => files::read(params, self.missing, self.turn),
            "fs/write_text_file" if has_files => files::write(params, self.turn).await,
            _ if matches!(self.reader.dialect.steering(), Some(SteeringMethod::Asks(own)) if own == method) => {
                Ok(self.answer_steering_request())
            }
            _ => match self.reader.dialect.hooked_call(method, params) {
                Some(call) => Ok(self.answer_hook(call).await),
                None => Err(rpc::unknown_method()),
            },
        };
        rpc.respond(&id, reply);
    }

    async fn on_notification(&mut self, rpc: &Rpc, method: &str, params: Value) {
        let was_cancelled = self.reader.is_asking_without_end();
        let updates = self.reader.notification(method, params);
        let updates = self.reader.with_logged_usage(updates, rpc).await;
        if updates.iter().any(|update| matches!(update, BackendUpdate::Event(Event::Finished { .. }))) {
            self.has_call_ended = true;
        } else if self.has_call_ended && self.turn.has_budget() {
            self.count_usage().await;
        }
        deliver(updates, self.turn);
        if self.reader.is_asking_without_end() && !was_cancelled {
            rpc.notify("session/cancel", json!({"sessionId": self.session}));
        }
        self.answer_those_known(rpc).await;
    }

    fn longest_silence(&self) -> Option<Duration> {
        Some(SILENCE)
    }

    async fn until_ready_to_send(&self) {
        let request_waits =
            OptionFuture::from(self.reader.dialect.reply_log().map(ReplyLog::until_request_waits));
        tokio::select! {
            () = self.turn.until_steered(), if self.method_to_steer_now().is_some() => {}
            Some(()) = request_waits => {}
            else => std::future::pending().await,
        }
    }

    fn send_pending(&mut self, rpc: &Rpc) {
        if let Some(log) = self.reader.dialect.reply_log() {
            log.answer_request(self.turn);
        }
        if let (Some(method), Some(addition)) = (self.method_to_steer_now(), self.turn.steering()) {
            rpc.side_request(
                method,
                json!({"sessionId": self.session, "text": self.as_plain_text(&addition)}),
            );
            self.steering_state = SteeringState::Sent(addition);
        }
    }

    fn on_side_response(&mut self, is_accepted: bool) {
        if let SteeringState::Sent(addition) =
            std::mem::replace(&mut self.steering_state, SteeringState::Refused)
            && is_accepted
        {
            self.turn.note_steered(&addition);
            self.steering_state = SteeringState::Ready;
        }
    }

    /// The requests that are left are judged as they are, and the program's log may show that it is retrying.
    async fn on_silence(&mut self, rpc: &Rpc) -> Result<(), Failure> {
        for (id, request) in std::mem::take(&mut self.unanswered) {
            rpc.respond(&id, Ok(self.answer(request).await));
        }
        let log = self.launch.stderr.text();
        let latest = log.lines().rev().find_map(|line| Some((line, self.reader.dialect.logged_retry(line)?)));
        if let Some((line, cause)) = latest.filter(|(line, _)| line != self.logged_retry) {
            line.clone_into(self.logged_retry);
            self.turn.retrying(cause, None);
        }
        Ok(())
    }
}

impl PromptListener<'_> {
    /// A message is sent only while a call runs, because a next step that takes it is then sure to come.
    fn method_to_steer_now(&self) -> Option<&'static str> {
        match (self.reader.dialect.steering()?, &self.steering_state) {
            (SteeringMethod::IsTold(method), SteeringState::Ready) if self.reader.calls.has_open() => {
                Some(method)
            }
            _ => None,
        }
    }

    async fn count_usage(&mut self) {
        self.has_call_ended = false;
        deliver(self.reader.dialect.usage_so_far(self.session).await, self.turn);
    }

    fn as_plain_text(&self, addition: &SteeringMessage) -> String {
        self.reader.dialect.as_plain_text(addition.text.clone(), self.launch)
    }

    /// Gives a program that [`SteeringMethod::Asks`] what the caller has added, if anything.
    fn answer_steering_request(&self) -> Value {
        let mut messages = Vec::new();
        if let Some(addition) = self.turn.steering() {
            self.turn.note_steered(&addition);
            messages.push(self.as_plain_text(&addition));
        }
        json!({"messages": messages})
    }

    async fn take_permission_request(&mut self, rpc: &Rpc, id: Value, params: Value) {
        let Ok(request) = serde_json::from_value::<RequestPermissionRequest>(params) else {
            self.turn.emit(Event::Denied { action: unreadable_request() });
            return rpc.respond(&id, Ok(cancelled()));
        };
        deliver(self.reader.calls.note_request(&request.tool_call, &*self.reader.dialect), self.turn);
        self.unanswered.push((id, request));
        self.answer_those_known(rpc).await;
    }

    /// Answers the waiting requests of which it is now known what they are about.
    async fn answer_those_known(&mut self, rpc: &Rpc) {
        for (id, request) in std::mem::take(&mut self.unanswered) {
            if self.reader.calls.can_judge(&request.tool_call, &*self.reader.dialect) {
                rpc.respond(&id, Ok(self.answer(request).await));
            } else {
                self.unanswered.push((id, request));
            }
        }
    }

    async fn answer(&mut self, request: RequestPermissionRequest) -> Value {
        let proposed = self.reader.calls.proposed(&request.tool_call, &*self.reader.dialect);
        // An "always" option would outlive this turn's rules, and may be saved in the user's settings.
        let kind = match self.judge(&proposed).await {
            Ok(()) => PermissionOptionKind::AllowOnce,
            Err(why) => {
                self.reader.note_refusal(why);
                PermissionOptionKind::RejectOnce
            }
        };
        let Some(option) = request.options.into_iter().find(|option| option.kind == kind) else {
            return cancelled();
        };
        let outcome = RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id));
        json!(RequestPermissionResponse::new(outcome))
    }

    async fn answer_hook(&mut self, call: Result<ProposedCall, String>) -> Value {
        let decision = match call {
            Ok(proposed) => {
                deliver(self.reader.calls.announce(&proposed.id, proposed.actions.clone()), self.turn);
                self.judge(&proposed)
                    .await
                    .inspect(|()| self.reader.calls.note_permitted_in_hook(&proposed.id))
            }
            Err(why) => {
                self.turn.emit(Event::Denied { action: unreadable_request() });
                Err(why)
            }
        };
        self.reader.dialect.hook_result(decision)
    }

    /// The error is a sentence for the model.
    async fn judge(&self, proposed: &ProposedCall) -> Result<(), String> {
        // The kernel decides where a command may go.
        if proposed.is_for_paths_of_command && self.turn.rules().is_confined() {
            return Ok(());
        }
        for action in proposed.actions.iter().filter(|action| !is_agents_mcp_tool(action, self.launch)) {
            if let Err(why) = self.check_harmless(proposed, action) {
                self.turn.emit(Event::Note { text: why.clone() });
                self.turn.emit(Event::Denied { action: action.clone() });
                return Err(why);
            }
            self.turn.permit(action).await?;
        }
        Ok(())
    }

    fn check_harmless(&self, proposed: &ProposedCall, action: &Action) -> Result<(), String> {
        if let Some(objection) = &proposed.objection {
            return Err(objection.clone());
        }
        if proposed.is_edit {
            check_encoding(action, &self.launch.cwd, self.reader.dialect.wants_files())?;
        }
        self.turn.check_content(action, &proposed.content)
    }
}

/// Whether this is a tool of an MCP server that the user set up for this agent.
fn is_agents_mcp_tool(action: &Action, launch: &Launch) -> bool {
    let Action::Tool { name } = action else { return false };
    launch.mcp_servers.keys().any(|server| {
        let prefixes = [
            format!("mcp__{server}__"),
            format!("mcp_{server}_"),
            format!("{server}_"),
            format!("{server}-"),
        ];
        prefixes.iter().any(|prefix| name.starts_with(prefix))
            || name.ends_with(&format!(" ({server} MCP Server)"))
    })
}

fn cancelled() -> Value {
    json!(RequestPermissionResponse::new(RequestPermissionOutcome::Cancelled))
}
