//! An ACP agent's tool calls, which arrive in pieces.

use std::collections::HashMap;
use std::path::PathBuf;

use agent_client_protocol_schema::v1::{
    ContentBlock, ToolCall, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde::Deserialize;
use serde_json::json;

use super::{Dialect, ProposedCall};
use crate::backend::reading::BackendUpdate;
use crate::domain::text::command_line;
use crate::domain::{Action, Event};

/// The calls that have not ended, by their ids.
#[derive(Default)]
pub struct OpenCalls {
    open: HashMap<String, OpenCall>,
    /// Whether to tell of the calls that the program made without asking.
    pub reports_unasked: bool,
}

struct OpenCall {
    details: ToolCall,
    /// What the turn has been told that it does.
    announced: Vec<Action>,
    permission: PermissionState,
}

#[derive(PartialEq)]
enum PermissionState {
    NotAsked,
    Asked,
    /// A hook comes before any request for permission, which then needs no second judgement.
    GivenInHook,
}

impl OpenCalls {
    pub fn update(&mut self, update: ToolCallUpdate, dialect: &dyn Dialect) -> Vec<BackendUpdate> {
        let id = update.tool_call_id.to_string();
        let mut updates = self.merge(update, dialect);
        let call @ OpenCall { details, announced, .. } = &self.open[&id];
        let ok = match details.status {
            ToolCallStatus::Completed => true,
            ToolCallStatus::Failed => false,
            _ => return updates,
        };
        if !ok && let Some(action) = dialect.refused(details, &output(details), announced.first()) {
            updates.push(Event::Denied { action }.into());
        }
        updates.extend(self.unasked(call));
        updates.push(Event::Printed { id: id.clone(), text: output(details) }.into());
        self.open.remove(&id);
        updates.push(Event::Finished { id, ok }.into());
        updates
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// A call that never ended may have done its work all the same.
    pub fn left_open(&self) -> Vec<BackendUpdate> {
        self.open.values().flat_map(|call| self.unasked(call)).collect()
    }

    /// What the program may have done in this call without asking.
    fn unasked(&self, call: &OpenCall) -> Vec<BackendUpdate> {
        if !self.reports_unasked || call.permission != PermissionState::NotAsked {
            return Vec::new();
        }
        let mut actions = call.announced.clone();
        actions.extend(
            written_path(&call.details)
                .map(|path| Action::Edit { path })
                .filter(|edit| !call.announced.contains(edit)),
        );
        // An edit that fails has written nothing. A command can fail after it has done a part of its work.
        if call.details.status == ToolCallStatus::Failed {
            actions.retain(|action| !matches!(action, Action::Edit { .. }));
        }
        // A shell may come under any kind. A `command` of one word is more often a tool's own verb, such as "view".
        if call.details.kind != ToolKind::Execute && call.details.raw_input.is_some() {
            let line = command(&call.details).filter(|line| line.contains(char::is_whitespace));
            actions.extend(line.as_deref().map(run_action));
        }
        actions.into_iter().map(|action| Event::Unasked { action }.into()).collect()
    }

    pub fn clear(&mut self) {
        self.open.clear();
    }

    /// Adds the piece of a call that comes with a request for permission.
    pub fn note_request(&mut self, request: &ToolCallUpdate, dialect: &dyn Dialect) -> Vec<BackendUpdate> {
        let call = self.call(&request.tool_call_id.to_string());
        if call.permission == PermissionState::NotAsked {
            call.permission = PermissionState::Asked;
        }
        if dialect.paths_outside(&request.fields).is_empty() {
            self.merge(request.clone(), dialect)
        } else {
            Vec::new()
        }
    }

    /// Whether it is known yet what the request is about. opencode may ask permission to read before it names the file.
    pub fn can_judge(&self, request: &ToolCallUpdate, dialect: &dyn Dialect) -> bool {
        let is_named = |call: &OpenCall| !actions(&call.details, dialect).is_empty();
        request.fields.kind != Some(ToolKind::Read)
            || !dialect.paths_outside(&request.fields).is_empty()
            || self.open.get(&request.tool_call_id.to_string()).is_none_or(is_named)
    }

    /// A call that does not say what it does is judged as an unknown tool.
    pub fn proposed(&mut self, request: &ToolCallUpdate, dialect: &dyn Dialect) -> ProposedCall {
        let id = request.tool_call_id.to_string();
        let call = self.call(&id);
        if call.permission == PermissionState::GivenInHook {
            return ProposedCall { id, ..ProposedCall::default() };
        }
        let details = &call.details;
        let outside = dialect.paths_outside(&request.fields);
        let names_command =
            request.fields.raw_input.as_ref().is_some_and(|input| input.get("command").is_some());
        let is_for_paths_of_command =
            !outside.is_empty() && (names_command || details.kind == ToolKind::Execute);
        let actions = if outside.is_empty() {
            actions_to_judge(call, dialect)
        } else {
            outside.into_iter().map(|path| file_action(details.kind, path)).collect()
        };
        ProposedCall {
            id,
            actions,
            content: json!([details.raw_input, details.content]).to_string(),
            is_edit: details.kind == ToolKind::Edit,
            is_for_paths_of_command,
            objection: dialect.objection(details),
        }
    }

    pub fn note_permitted_in_hook(&mut self, id: &str) {
        self.call(id).permission = PermissionState::GivenInHook;
    }

    /// Tells of a call as soon as it is known what it does. Only an edit may turn out to do more.
    pub fn announce(&mut self, id: &str, mut actions: Vec<Action>) -> Vec<BackendUpdate> {
        let announced = &mut self.call(id).announced;
        actions.retain(|action| {
            announced.is_empty() || (matches!(action, Action::Edit { .. }) && !announced.contains(action))
        });
        announced.extend_from_slice(&actions);
        actions.into_iter().map(|action| Event::Started { id: id.to_owned(), action }.into()).collect()
    }

    /// Adds a piece to its call, and announces what has become known.
    fn merge(&mut self, mut update: ToolCallUpdate, dialect: &dyn Dialect) -> Vec<BackendUpdate> {
        let id = update.tool_call_id.to_string();
        let details = &mut self.call(&id).details;
        // An empty list must not erase the locations of an earlier piece.
        update.fields.locations.take_if(|locations| locations.is_empty());
        details.update(update.fields);
        details.meta = update.meta.or(details.meta.take());
        let actions = actions(details, dialect);
        let mut updates = vec![Event::Thinking.into()];
        updates.extend(self.announce(&id, actions));
        updates
    }

    /// The open call with this id, which is added if it is new.
    fn call(&mut self, id: &str) -> &mut OpenCall {
        let blank = || OpenCall {
            details: ToolCall::new(id.to_owned(), ""),
            announced: Vec::new(),
            permission: PermissionState::NotAsked,
        };
        self.open.entry(id.to_owned()).or_insert_with(blank)
    }
}

/// What a call of this kind does to a path.
pub fn file_action(kind: ToolKind, path: PathBuf) -> Action {
    match kind {
        ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Action::Edit { path },
        _ => Action::Read { path },
    }
}

fn actions_to_judge(call: &OpenCall, dialect: &dyn Dialect) -> Vec<Action> {
    let actions = actions(&call.details, dialect);
    match (&actions[..], &call.announced[..]) {
        // A request may name a tool without its server, which an earlier piece has given.
        ([Action::Tool { name }], [Action::Tool { name: whole }]) if whole.ends_with(name) => {
            call.announced.clone()
        }
        ([], _) if call.details.kind != ToolKind::Think => {
            vec![Action::Tool { name: call.details.title.clone() }]
        }
        _ => actions,
    }
}

/// Empty while the pieces so far do not tell.
fn actions(call: &ToolCall, dialect: &dyn Dialect) -> Vec<Action> {
    if let Some(actions) = dialect.actions(call) {
        return actions;
    }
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
            paths.into_iter().map(|path| file_action(call.kind, path)).collect()
        }
        ToolKind::Execute => command(call).as_deref().map(run_action).into_iter().collect(),
        ToolKind::Fetch => title.map(|target| Action::Fetch { target }).into_iter().collect(),
        ToolKind::Think => Vec::new(),
        _ => call.name.clone().or(title).map(|name| Action::Tool { name }).into_iter().collect(),
    }
}

/// The file that a call writes, going by its input. A program may leave out either its location or the kind `edit`.
fn written_path(call: &ToolCall) -> Option<PathBuf> {
    let input = call.raw_input.as_ref()?;
    let is_write = matches!(call.kind, ToolKind::Edit | ToolKind::Delete | ToolKind::Move)
        || (call.kind == ToolKind::Other && input.get("content").is_some() && !call.locations.is_empty());
    let path = ["path", "file_path", "filePath"].iter().find_map(|key| input.get(key)?.as_str())?;
    is_write.then(|| path.into())
}

/// A title can be mere description, so it counts as the command only when there is no input at all.
fn command(call: &ToolCall) -> Option<String> {
    #[derive(Deserialize)]
    struct Input {
        #[serde(alias = "cmd")]
        command: Command,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Command {
        Line(String),
        Words(Vec<String>),
    }
    let command = match &call.raw_input {
        None => call.title.clone(),
        Some(input) => match Input::deserialize(input).ok()?.command {
            Command::Line(line) => line,
            Command::Words(words) => command_line(words),
        },
    };
    Some(command).filter(|command| !command.is_empty())
}

/// On Windows, the programs that we know give their commands to PowerShell.
pub fn run_action(command: &str) -> Action {
    let command =
        if cfg!(windows) { command_line(["pwsh", "-Command", command]) } else { command.to_owned() };
    Action::Run { command }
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
