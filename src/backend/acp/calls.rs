//! An ACP agent's tool calls, which arrive in pieces, and its requests for leave to make them.

use std::collections::HashMap;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome, ToolCall, ToolCallContent, ToolCallId,
    ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde_json::{Value, json};

use super::Dialect;
use crate::backend::text_file::check_encoding;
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
        if !ok && let Some(action) = dialect.refused(&output(details), details.kind, actions(details).first())
        {
            turn.emit(Event::Denied { action });
        }
        turn.emit(Event::Finished { id: id.to_string(), ok });
        self.0.remove(&id);
    }

    /// Whether it is known yet what the request is about. opencode may ask leave to read before it
    /// names the file.
    pub fn can_judge(
        &mut self,
        request: &RequestPermissionRequest,
        dialect: &dyn Dialect,
        turn: &dyn Turn,
    ) -> bool {
        !self.wanted(request.tool_call.clone(), dialect, turn).is_empty()
            || request.tool_call.fields.kind != Some(ToolKind::Read)
    }

    pub async fn decide(
        &mut self,
        request: RequestPermissionRequest,
        dialect: &dyn Dialect,
        launch: &Launch,
        turn: &dyn Turn,
    ) -> Value {
        let id = request.tool_call.tool_call_id.clone();
        // The kernel decides where a command may go, and the command itself is asked about next.
        let is_kernels = turn.rules().is_confined()
            && request.tool_call.fields.raw_input.as_ref().is_some_and(|input| {
                let is_command = self.0.get(&id).is_some_and(|call| call.details.kind == ToolKind::Execute);
                (is_command || input["command"].is_string()) && !dialect.reaching_out(input).is_empty()
            });
        let mut wanted = self.wanted(request.tool_call, dialect, turn);
        let unknown =
            self.0.get(&id).filter(|call| wanted.is_empty() && call.details.kind != ToolKind::Think);
        wanted.extend(unknown.map(|call| Action::Tool { name: call.details.title.clone() }));
        let content =
            self.0.get(&id).map(|call| json!([call.details.raw_input, call.details.content]).to_string());
        let is_edit = self.0.get(&id).is_some_and(|call| call.details.kind == ToolKind::Edit);
        let mut kind = PermissionOptionKind::AllowOnce;
        for action in wanted.iter().filter(|action| !is_kernels && !is_handed(action, launch)) {
            let keeps_encoding =
                if is_edit { check_encoding(action, &launch.cwd, dialect.wants_files()) } else { Ok(()) };
            if let Err(text) = keeps_encoding
                .and_then(|()| turn.check_content(action, content.as_deref().unwrap_or_default()))
            {
                turn.emit(Event::Note { text });
                turn.emit(Event::Denied { action: action.clone() });
                kind = PermissionOptionKind::RejectOnce;
                break;
            }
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
        json!(RequestPermissionResponse::new(outcome))
    }

    fn wanted(&mut self, call: ToolCallUpdate, dialect: &dyn Dialect, turn: &dyn Turn) -> Vec<Action> {
        let outside =
            call.fields.raw_input.as_ref().map(|input| dialect.reaching_out(input)).unwrap_or_default();
        if !outside.is_empty() {
            let kind = self.0.get(&call.tool_call_id).map_or(ToolKind::Read, |known| known.details.kind);
            return outside.into_iter().map(|path| touching(kind, path)).collect();
        }
        actions(&self.merge(call, turn).details)
    }

    /// Adds a piece, and announces the call as soon as it is known what it does.
    fn merge(&mut self, mut update: ToolCallUpdate, turn: &dyn Turn) -> &Call {
        let id = update.tool_call_id;
        let blank = || Call { details: ToolCall::new(id.clone(), ""), is_announced: false };
        let call = self.0.entry(id.clone()).or_insert_with(blank);
        update.fields.locations.take_if(|locations| locations.is_empty());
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

/// What a call of this kind does to a path.
pub fn touching(kind: ToolKind, path: PathBuf) -> Action {
    match kind {
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Action::Edit { path },
        _ => Action::Read { path },
    }
}

/// Whether this is a tool of an MCP server that the user set up for this agent.
fn is_handed(action: &Action, launch: &Launch) -> bool {
    let Action::Tool { name } = action else { return false };
    launch.mcp_servers.keys().any(|server| {
        let prefixes = [format!("mcp__{server}__"), format!("mcp_{server}_"), format!("{server}_")];
        prefixes.iter().any(|prefix| name.starts_with(prefix))
            || name.ends_with(&format!(" ({server} MCP Server)"))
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
        ToolKind::Search if paths.is_empty() => {
            title.map(|query| Action::Search { query }).into_iter().collect()
        }
        ToolKind::Read | ToolKind::Search | ToolKind::Edit | ToolKind::Delete | ToolKind::Move => {
            paths.into_iter().map(|path| touching(call.kind, path)).collect()
        }
        ToolKind::Execute => command(call).map(|command| Action::Run { command }).into_iter().collect(),
        ToolKind::Fetch => title.map(|target| Action::Fetch { target }).into_iter().collect(),
        ToolKind::Think => Vec::new(),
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
