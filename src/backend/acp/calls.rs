//! An ACP agent's tool calls, which arrive in pieces, and its requests for leave to make them.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    ContentBlock, Error, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolCallId,
    ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde_json::{Value, json};

use super::Dialect;
use crate::backend::{Launch, Turn, string_at};
use crate::domain::{Action, Event};

/// The calls that have not ended.
#[derive(Default)]
pub struct Calls(HashMap<ToolCallId, Call>);

struct Call {
    details: ToolCall,
    is_announced: bool,
}

impl Calls {
    pub fn update(&mut self, update: ToolCallUpdate, dialect: &dyn Dialect, turn: &dyn Turn) {
        let id = update.tool_call_id.clone();
        let details = &self.merge(update, turn).details;
        let ok = match details.status {
            ToolCallStatus::Completed => true,
            ToolCallStatus::Failed => false,
            _ => return,
        };
        if !ok && let Some(action) = dialect.refused(&output(details), actions(details).first()) {
            turn.emit(Event::Denied { action });
        }
        turn.emit(Event::Finished { id: id.to_string(), ok });
        self.0.remove(&id);
    }

    pub async fn decide(&mut self, params: Value, launch: &Launch, turn: &dyn Turn) -> Result<Value, Value> {
        let request: RequestPermissionRequest =
            serde_json::from_value(params).map_err(|_| json!(Error::invalid_params()))?;
        let details = &self.merge(request.tool_call, turn).details;
        let mut wanted = actions(details);
        if wanted.is_empty() && details.kind != ToolKind::Think {
            wanted.push(Action::Tool { name: details.title.clone() });
        }
        let mut kind = PermissionOptionKind::AllowOnce;
        for action in wanted.iter().filter(|action| !is_handed(action, launch)) {
            if turn.permit(action).await.is_err() {
                kind = PermissionOptionKind::RejectOnce;
                break;
            }
        }
        // An "always" option would outlive this turn's rules, and may be saved in the user's settings.
        let outcome = match request.options.into_iter().find(|option| option.kind == kind) {
            Some(option) => {
                RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
            }
            None => RequestPermissionOutcome::Cancelled,
        };
        Ok(json!(RequestPermissionResponse::new(outcome)))
    }

    /// Adds a piece, and announces the call as soon as it is known what it does.
    fn merge(&mut self, update: ToolCallUpdate, turn: &dyn Turn) -> &Call {
        let id = update.tool_call_id;
        let blank = || Call { details: ToolCall::new(id.clone(), ""), is_announced: false };
        let call = self.0.entry(id.clone()).or_insert_with(blank);
        call.details.update(update.fields);
        turn.emit(Event::Thinking);
        if !call.is_announced {
            for action in actions(&call.details) {
                call.is_announced = true;
                turn.emit(Event::Started { id: id.to_string(), action });
            }
        }
        call
    }
}

/// Whether this is a tool of an MCP server that the user set up for this agent.
fn is_handed(action: &Action, launch: &Launch) -> bool {
    let Action::Tool { name } = action else { return false };
    launch.mcp_servers.keys().any(|server| {
        [format!("mcp__{server}__"), format!("mcp_{server}_"), format!("{server}_")]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    })
}

/// Empty while the pieces so far do not tell.
fn actions(call: &ToolCall) -> Vec<Action> {
    let edited = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Diff(diff) => Some(&diff.path),
        _ => None,
    });
    let mut paths: Vec<_> =
        call.locations.iter().map(|location| &location.path).chain(edited).cloned().collect();
    paths.sort();
    paths.dedup();
    let title = Some(call.title.clone()).filter(|title| !title.is_empty());
    match call.kind {
        ToolKind::Read | ToolKind::Search if !paths.is_empty() => {
            paths.into_iter().map(|path| Action::Read { path }).collect()
        }
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move => {
            paths.into_iter().map(|path| Action::Edit { path }).collect()
        }
        ToolKind::Execute => command(call).map(|command| Action::Run { command }).into_iter().collect(),
        ToolKind::Search => title.map(|query| Action::Search { query }).into_iter().collect(),
        ToolKind::Fetch => title.map(|target| Action::Fetch { target }).into_iter().collect(),
        ToolKind::Read | ToolKind::Think => Vec::new(),
        _ => call.name.clone().or(title).map(|name| Action::Tool { name }).into_iter().collect(),
    }
}

/// A title can be mere description, so it counts as the command only when there is no input at all.
fn command(call: &ToolCall) -> Option<String> {
    let Some(input) = &call.raw_input else {
        return Some(call.title.clone()).filter(|title| !title.is_empty());
    };
    match &input["command"] {
        Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
        _ => string_at(input, "/command").or_else(|| string_at(input, "/cmd")),
    }
}

fn output(call: &ToolCall) -> String {
    let texts = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Content(content) => match &content.content {
            ContentBlock::Text(text) => Some(text.text.as_str()),
            _ => None,
        },
        _ => None,
    });
    texts.collect()
}
