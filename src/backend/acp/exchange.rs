//! Answering an ACP program while it works on a prompt, or starts.

use std::time::Duration;

use agent_client_protocol_schema::v1::{
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    SelectedPermissionOutcome,
};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::files::{self, Missing};
use super::reader::Reader;
use super::{Dialect, Steering, Wanted};
use crate::backend::reading::{Update, deliver, unreadable_request};
use crate::backend::rpc::{self, Listener, Rpc};
use crate::backend::{Addition, Launch, Turn};
use crate::domain::{Action, Event, Failure};
use crate::text_file::check_encoding;

/// Longer than a program that has ended takes to be noticed.
const SILENCE: Duration = Duration::from_millis(1500);
const REQUEST_FOR_LEAVE: &str = "session/request_permission";

/// Listens while there is no prompt. A session that loads replays its whole history, which is dropped.
pub struct Starting<'a> {
    pub dialect: &'a dyn Dialect,
    pub launch: &'a Launch,
}

#[async_trait(?Send)]
impl Listener for Starting<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, _: Value) {
        rpc.respond(
            &id,
            if method == REQUEST_FOR_LEAVE { Ok(cancelled()) } else { Err(rpc::unknown_method()) },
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
pub struct Cancelling<'a> {
    pub reader: &'a mut Reader,
    pub turn: &'a dyn Turn,
}

#[async_trait(?Send)]
impl Listener for Cancelling<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, _: Value) {
        let refusal = || self.reader.dialect.hook_result(Err("The turn is over.".to_owned()));
        rpc.respond(&id, Ok(if method == REQUEST_FOR_LEAVE { cancelled() } else { refusal() }));
    }

    async fn on_notification(&mut self, _: &Rpc, method: &str, params: Value) {
        deliver(only_usage(self.reader.notification(method, params)), self.turn);
    }
}

pub fn only_usage(mut updates: Vec<Update>) -> Vec<Update> {
    updates.retain(|update| matches!(update, Update::Spent(_) | Update::CostSoFar(_)));
    updates
}

/// Listens during a prompt.
pub struct Working<'a> {
    pub reader: &'a mut Reader,
    pub launch: &'a Launch,
    pub turn: &'a dyn Turn,
    pub session: &'a str,
    /// Whether a call has ended since the program was last asked for its usage.
    pub has_call_ended: bool,
    pub missing: Missing,
    /// Requests for leave that do not say yet what they are about, each with its id.
    pub unanswered: Vec<(Value, RequestPermissionRequest)>,
    /// The last line of its log that was reported as a retry.
    pub logged_retry: &'a mut String,
    pub telling: Telling,
}

/// How far a message for a program that [`Steering::IsTold`] has come.
pub enum Telling {
    Ready,
    Sent(Addition),
    /// It waits for the next prompt.
    Refused,
}

#[async_trait(?Send)]
impl Listener for Working<'_> {
    async fn on_request(&mut self, rpc: &Rpc, id: Value, method: &str, params: Value) {
        // opencode asks us to repeat each of its edits, offered or not, and a late copy could overwrite the next edit.
        let has_files = self.reader.dialect.wants_files();
        let reply = match method {
            REQUEST_FOR_LEAVE => return self.take_request_for_leave(rpc, id, params).await,
            "fs/read_text_file" if has_files => files::read(params, self.missing, self.turn),
            "fs/write_text_file" if has_files => files::write(params, self.turn).await,
            _ if matches!(self.reader.dialect.steering(), Some(Steering::Asks(own)) if own == method) => {
                let addition = self.turn.steering().inspect(|addition| self.turn.note_steered(addition));
                Ok(
                    json!({"messages": Vec::from_iter(addition.map(|addition| self.as_plain_text(&addition)))}),
                )
            }
            _ => match self.reader.dialect.hooked_call(method, params) {
                Some(call) => Ok(self.answer_hook(call).await),
                None => Err(rpc::unknown_method()),
            },
        };
        rpc.respond(&id, reply);
    }

    async fn on_notification(&mut self, rpc: &Rpc, method: &str, params: Value) {
        let updates = self.reader.notification(method, params);
        if updates.iter().any(|update| matches!(update, Update::Event(Event::Finished { .. }))) {
            self.has_call_ended = true;
        } else if std::mem::take(&mut self.has_call_ended) && self.turn.has_budget() {
            deliver(self.reader.dialect.usage_so_far(self.session).await, self.turn);
        }
        deliver(updates, self.turn);
        self.answer_those_known(rpc).await;
    }

    fn longest_silence(&self) -> Option<Duration> {
        Some(SILENCE)
    }

    /// While a call runs, a next step is sure to come.
    async fn until_needed(&self) {
        match (self.reader.dialect.steering(), &self.telling) {
            (Some(Steering::IsTold(_)), Telling::Ready) if self.reader.calls.has_open() => {
                self.turn.until_steered().await
            }
            _ => std::future::pending().await,
        }
    }

    fn on_need(&mut self, rpc: &Rpc) {
        if let (Some(Steering::IsTold(method)), Some(addition)) =
            (self.reader.dialect.steering(), self.turn.steering())
        {
            rpc.request_aside(
                method,
                json!({"sessionId": self.session, "text": self.as_plain_text(&addition)}),
            );
            self.telling = Telling::Sent(addition);
        }
    }

    fn on_response_aside(&mut self, is_accepted: bool) {
        if let Telling::Sent(addition) = std::mem::replace(&mut self.telling, Telling::Refused)
            && is_accepted
        {
            self.turn.note_steered(&addition);
            self.telling = Telling::Ready;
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

impl Working<'_> {
    fn as_plain_text(&self, addition: &Addition) -> String {
        self.reader.dialect.as_plain_text(addition.text.clone(), self.launch)
    }

    async fn take_request_for_leave(&mut self, rpc: &Rpc, id: Value, params: Value) {
        let Ok(request) = serde_json::from_value::<RequestPermissionRequest>(params) else {
            self.turn.emit(Event::Denied { action: unreadable_request() });
            return rpc.respond(&id, Ok(cancelled()));
        };
        deliver(self.reader.calls.note_request(&request.tool_call, &*self.reader.dialect), self.turn);
        self.unanswered.push((id, request));
        self.answer_those_known(rpc).await;
    }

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
        let wanted = self.reader.calls.wanted(&request.tool_call, &*self.reader.dialect);
        // An "always" option would outlive this turn's rules, and may be saved in the user's settings.
        let kind = match self.judge(&wanted).await {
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

    async fn answer_hook(&mut self, call: Result<Wanted, String>) -> Value {
        let decision = match call {
            Ok(wanted) => {
                deliver(self.reader.calls.announce(&wanted.id, wanted.actions.clone()), self.turn);
                self.judge(&wanted).await.inspect(|()| self.reader.calls.note_leave_given(&wanted.id))
            }
            Err(why) => {
                self.turn.emit(Event::Denied { action: unreadable_request() });
                Err(why)
            }
        };
        self.reader.dialect.hook_result(decision)
    }

    /// The error is a sentence for the model.
    async fn judge(&self, wanted: &Wanted) -> Result<(), String> {
        // The kernel decides where a command may go.
        if wanted.is_for_paths_of_command && self.turn.rules().is_confined() {
            return Ok(());
        }
        for action in wanted.actions.iter().filter(|action| !is_handed(action, self.launch)) {
            if let Err(why) = self.check_harmless(wanted, action) {
                self.turn.emit(Event::Note { text: why.clone() });
                self.turn.emit(Event::Denied { action: action.clone() });
                return Err(why);
            }
            self.turn.permit(action).await?;
        }
        Ok(())
    }

    fn check_harmless(&self, wanted: &Wanted, action: &Action) -> Result<(), String> {
        wanted.objection.clone().map_or(Ok(()), Err)?;
        if wanted.is_edit {
            check_encoding(action, &self.launch.cwd, self.reader.dialect.wants_files())?;
        }
        self.turn.check_content(action, &wanted.content)
    }
}

/// Whether this is a tool of an MCP server that the user set up for this agent.
fn is_handed(action: &Action, launch: &Launch) -> bool {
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
