//! From the notifications of one of codex's turns to our updates.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::answer::WholeAnswer;
use super::errors::TurnError;
use super::messages::{
    AgentMessage, CallStatus, EndedTurn, HookEvent, HookRun, HookStatus, Item, MessagePhase, MessageStatus,
    ModelItem, Notification, TurnStatus,
};
use super::proposed_call::ProposedCall;
use super::sandbox::{SandboxStop, Sandboxing};
use super::unreported::UnreportedCommands;
use super::usage::RequestCounter;
use crate::backend::reading::{BackendUpdate, Gaps};
use crate::backend::{PromptEnd, diagnose};
use crate::domain::text::{one_line, quoted};
use crate::domain::{Action, Billing, Event, Failure, Timestamp};
use crate::policy;

/// What is the same for every turn of a thread.
pub struct ThreadContext {
    pub thread: String,
    pub workspace: PathBuf,
    pub sandboxing: Sandboxing,
    pub login_shell: Option<PathBuf>,
    pub billing: Option<Billing>,
}

pub struct CodexReader {
    context: ThreadContext,
    /// The turn's id, from when codex has given it.
    pub turn: Option<String>,
    /// The ids of the calls that have started and not ended.
    running: HashSet<String>,
    /// The latest of those, until the model goes on. A server that it has left running does not hold it up.
    awaited_call: Option<String>,
    /// The running edits. A request to approve one names only its id.
    edits: HashMap<String, ProposedCall>,
    /// The ids of the silent steps that are under way.
    silent: HashSet<String>,
    unreported: UnreportedCommands,
    answer: WholeAnswer,
    gaps: Gaps,
    /// What a hook has said, if it kept the prompt from the model.
    blocked: Option<String>,
    pub requests: RequestCounter,
    quota_back_at: Option<Timestamp>,
    has_named_broken_sandbox: bool,
}

/// A command, an edit or another tool's call.
struct CallItem {
    id: String,
    actions: Vec<Action>,
    status: CallStatus,
    output: String,
}

enum ItemStage {
    Started,
    Completed,
}

impl CodexReader {
    pub fn new(context: ThreadContext) -> Self {
        Self {
            requests: RequestCounter::new(context.billing),
            context,
            turn: None,
            running: HashSet::new(),
            awaited_call: None,
            edits: HashMap::new(),
            silent: HashSet::new(),
            unreported: UnreportedCommands::default(),
            answer: WholeAnswer::default(),
            gaps: Gaps::default(),
            blocked: None,
            quota_back_at: None,
            has_named_broken_sandbox: false,
        }
    }

    /// A reader for the turn that carries on after this one has failed. The model then does not repeat itself.
    pub fn into_retry(self) -> Self {
        Self { answer: self.answer, quota_back_at: self.quota_back_at, ..Self::new(self.context) }
    }

    pub fn read(&mut self, method: &str, params: Value) -> Vec<BackendUpdate> {
        let notification = match Notification::parse(method, params, &self.context.thread) {
            Ok(notification) => notification,
            Err(error) if method == "turn/completed" => {
                return vec![BackendUpdate::Ended(Err(diagnose::unreadable("result", &error)))];
            }
            Err(error) => {
                self.gaps.add(&error);
                return Vec::new();
            }
        };
        match notification {
            Notification::ItemStarted(item) => self.read_item(item, ItemStage::Started),
            Notification::ItemCompleted(item) => self.read_item(item, ItemStage::Completed),
            Notification::ModelItem(item) => self.read_model_item(item),
            Notification::Text(piece) => vec![Event::Text { text: piece.delta }.into()],
            Notification::ReplyEnded(reply) if self.turn.as_ref() == Some(&reply.turn_id) => {
                self.requests.end_reply(reply.usage)
            }
            Notification::TokenUsage(usage) if self.turn.as_ref() == Some(&usage.turn_id) => {
                self.requests.update(usage)
            }
            Notification::ReplyEnded(_) | Notification::TokenUsage(_) => Vec::new(),
            Notification::RateLimits(limits) => {
                let report = limits.rate_limits.report();
                self.quota_back_at = report.used_up_until();
                vec![BackendUpdate::Quota(report)]
            }
            Notification::Error(notice) if notice.will_retry => vec![self.read_retry(&notice.error)],
            Notification::Rerouted(to) => {
                vec![Event::Opened { backend_session_id: None, model: Some(to.to_model) }.into()]
            }
            Notification::HookCompleted(run) => self.read_hook(run),
            Notification::TurnCompleted(turn) => self.end(turn),
            Notification::Progress => vec![Event::Thinking.into()],
            // An error that is not retried comes again with the end of the turn.
            Notification::Error(_) | Notification::Other => Vec::new(),
        }
    }

    /// Whether codex is in a step that shows nothing, such as a sleep, or reasoning with no summary.
    pub fn is_silently_busy(&self) -> bool {
        !self.silent.is_empty() || self.unreported.is_waiting()
    }

    pub fn is_waiting_for_call(&self) -> bool {
        self.awaited_call.is_some()
    }

    /// The running edit with this id.
    pub fn edit(&self, id: &str) -> Option<ProposedCall> {
        self.edits.get(id).filter(|edit| !edit.actions.is_empty()).cloned()
    }

    /// `line` is a command as codex runs it, in POSIX quoting on every system.
    pub fn action_of(&self, line: &str, folder: &Path) -> Action {
        let command = self.script_in(line);
        // The rules read a command's paths from the workspace. In our sandbox they are told its folder as it starts.
        if folder == self.context.workspace || self.context.sandboxing == Sandboxing::Ours {
            return Action::Run { command };
        }
        let folder = folder
            .strip_prefix(&self.context.workspace)
            .map_or(folder.to_owned(), |it| Path::new(".").join(it));
        Action::Run { command: format!("cd {} && {command}", quoted(&folder.to_string_lossy())) }
    }

    /// The command as the model wrote it. PowerShell stays round its script, as the rules must know the language.
    fn script_in(&self, line: &str) -> String {
        policy::script_in_trusted_shell(line, self.context.login_shell.as_deref())
            .unwrap_or_else(|| line.to_owned())
    }

    fn read_item(&mut self, item: Item, stage: ItemStage) -> Vec<BackendUpdate> {
        let is_models_own =
            matches!(item, Item::WebSearch { .. } | Item::AgentMessage(_) | Item::Silent { .. });
        if is_models_own && matches!(stage, ItemStage::Started) {
            self.awaited_call = None;
        }
        let call = match item {
            Item::CommandExecution { id, command, cwd, status, aggregated_output } => {
                if !self.running.contains(&id) {
                    self.unreported.note_item(&self.script_in(&command));
                }
                let actions = vec![self.action_of(&command, &cwd)];
                CallItem { id, actions, status, output: aggregated_output.unwrap_or_default() }
            }
            Item::FileChange { id, changes, status } => {
                let edit = ProposedCall::of_edit(changes);
                let actions = edit.actions.clone();
                self.edits.insert(id.clone(), edit);
                CallItem { id, actions, status, output: String::new() }
            }
            Item::McpToolCall { id, server, tool, status } => {
                let actions = vec![Action::Tool { name: format!("{server} {tool}") }];
                CallItem { id, actions, status, output: String::new() }
            }
            Item::WebSearch { id, query } => {
                let actions = vec![Action::Fetch { target: query }];
                CallItem { id, actions, status: CallStatus::Completed, output: String::new() }
            }
            Item::AgentMessage(message) if matches!(stage, ItemStage::Completed) => {
                return self.read_message(message);
            }
            Item::AgentMessage(_) => {
                self.answer.is_in_message = true;
                return vec![Event::Thinking.into()];
            }
            Item::Silent { id } => {
                match stage {
                    ItemStage::Started => self.silent.insert(id),
                    ItemStage::Completed => self.silent.remove(&id),
                };
                return vec![Event::Thinking.into()];
            }
            Item::HookPrompt => {
                self.answer.note_stop_hook();
                return vec![Event::Thinking.into()];
            }
            Item::Other => return vec![Event::Thinking.into()],
        };
        if !is_models_own && matches!(stage, ItemStage::Started) {
            self.awaited_call = Some(call.id.clone());
        }
        let mut updates = self.start_call(&call);
        if matches!(stage, ItemStage::Completed) {
            updates.extend(self.end_call(call));
        }
        updates
    }

    fn start_call(&mut self, call: &CallItem) -> Vec<BackendUpdate> {
        if !self.running.insert(call.id.clone()) {
            return Vec::new();
        }
        self.answer.note_call();
        let started = |action: &Action| Event::Started { id: call.id.clone(), action: action.clone() }.into();
        call.actions.iter().map(started).collect()
    }

    fn end_call(&mut self, CallItem { id, actions, status, output }: CallItem) -> Vec<BackendUpdate> {
        self.running.remove(&id);
        self.awaited_call.take_if(|awaited| *awaited == id);
        self.edits.remove(&id);
        let stop = self.context.sandboxing.stop_in(&output);
        if stop.is_some() {
            self.unreported.note_reported_stop();
        }
        let mut updates = match status {
            CallStatus::Declined => self.refusal(actions, None),
            CallStatus::Failed if stop.is_some() => self.refusal(actions, stop),
            CallStatus::Failed | CallStatus::Completed | CallStatus::Unfinished => Vec::new(),
        };
        updates.push(Event::Printed { id: id.clone(), text: output }.into());
        updates.push(Event::Finished { id, ok: status == CallStatus::Completed }.into());
        updates
    }

    fn read_model_item(&mut self, item: ModelItem) -> Vec<BackendUpdate> {
        if matches!(item, ModelItem::FunctionCall { .. } | ModelItem::CustomToolCall { .. }) {
            self.requests.note_call();
        }
        match item {
            ModelItem::FunctionCall { call_id, name, arguments } => {
                self.unreported.add_function_call(call_id, &name, &arguments);
            }
            ModelItem::CustomToolCall { call_id, name, input } if name == "exec" => {
                self.unreported.add_script(call_id, &input);
            }
            ModelItem::Output { call_id: Some(id), output } => {
                self.awaited_call = None;
                let refusals = self.unreported.read_output(&id, &output.into_text(), self.context.sandboxing);
                return self.refusal(refusals.actions, refusals.stop);
            }
            ModelItem::Message { status } => self.answer.is_cut = status == Some(MessageStatus::Unfinished),
            ModelItem::CustomToolCall { .. } | ModelItem::Output { .. } | ModelItem::Other => {}
        }
        Vec::new()
    }

    fn refusal(&mut self, actions: Vec<Action>, stop: Option<SandboxStop>) -> Vec<BackendUpdate> {
        let mut updates: Vec<_> = actions.into_iter().map(|action| Event::Denied { action }.into()).collect();
        if let Some(SandboxStop::DidNotStart(complaint)) = stop
            && !std::mem::replace(&mut self.has_named_broken_sandbox, true)
        {
            let text = format!(
                "codex's own sandbox cannot start here, so no command runs in it: {}. \
                 Run `understudy doctor` to see why ours is not in use, or use another `backend`.",
                one_line(&complaint, 200)
            );
            updates.push(Event::Note { text }.into());
        }
        updates
    }

    fn read_message(&mut self, message: AgentMessage) -> Vec<BackendUpdate> {
        if message.delivery.is_none() {
            if !matches!(message.phase, Some(MessagePhase::Commentary)) {
                self.requests.note_answer();
            }
            return vec![Event::Said { text: self.answer.add(message.phase, message.text) }.into()];
        }
        // The model takes this as read, and need not repeat it in its answer.
        let note = format!("While it worked, the agent said: {}", one_line(&message.text, 1000));
        let text = self.answer.add(Some(MessagePhase::Commentary), message.text);
        vec![Event::Said { text }.into(), Event::Note { text: note }.into()]
    }

    fn read_hook(&mut self, run: HookRun) -> Vec<BackendUpdate> {
        if let (HookEvent::UserPromptSubmit, HookStatus::Blocked | HookStatus::Stopped) =
            (run.event_name, run.status)
        {
            let words: Vec<_> = run.entries.into_iter().map(|entry| entry.text).collect();
            self.blocked = Some(words.join(" "));
        }
        vec![Event::Thinking.into()]
    }

    fn read_retry(&mut self, error: &TurnError) -> BackendUpdate {
        // The reasoning of a request that broke off is never completed.
        self.silent.clear();
        if error.is_refused_websocket() {
            return Event::Retry { cause: error.failure().cause, wait_ms: 0 }.into();
        }
        BackendUpdate::Retrying { cause: diagnose::retried(self.failure(error)), wait: None }
    }

    fn end(&mut self, turn: EndedTurn) -> Vec<BackendUpdate> {
        let ending = match (&self.blocked, turn.error, turn.status) {
            (Some(reason), ..) => Err(diagnose::blocked_by_hook("codex", reason)),
            (None, Some(error), _) => {
                error.limit().map(PromptEnd::Limited).ok_or_else(|| self.failure(&error))
            }
            (None, None, TurnStatus::Completed) => Ok(self.gaps.qualify(self.answer.verdict())),
            (None, None, status) => Err(Failure::failed(format!("its turn ended as '{status}'"))),
        };
        let mut updates = Vec::new();
        // The answer is said again, because commentary or a call may have come after it.
        let text = self.answer.text();
        if ending.is_ok() && !text.is_empty() {
            updates.push(Event::Said { text }.into());
        }
        updates.push(BackendUpdate::Ended(ending));
        updates
    }

    fn failure(&self, error: &TurnError) -> Failure {
        diagnose::back_at(error.failure(), self.quota_back_at)
    }
}
