//! The agent's tools. Each use is confined, announced and permitted here, and done in a module below.

mod command;
mod diff;
mod edit;
mod mcp;
mod output;
mod patch;
mod read;
mod running;
mod search;
mod spec;

use std::borrow::Cow;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::command::Shell;
use self::edit::{FileEdit, Occurrences};
use self::mcp::{McpServers, McpTool, Room};
use self::output::ToolOutput;
use self::running::RunningTool;
use self::search::SearchScope;
use self::spec::{OwnRequest, TOOLS, ToolSpec};
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::ModelCall;
use crate::agent::setup::{AgentSetup, AgentSupervisor};
use crate::blocking::blocking;
use crate::domain::text::{head, one_line};
use crate::domain::{Action, Permission, ToolKind};
use crate::policy::Masker;

/// OpenAI refuses a request with more.
const MAX_TOOLS: usize = 128;
/// For the line that says how to get the rest.
const FOOTER_BYTES: usize = 300;

pub struct Toolbox {
    setup: Rc<AgentSetup>,
    masker: Masker,
    /// Whether the masker has learnt the credentials in the workspace's settings.
    knows_settings: bool,
    shell: Shell,
    mcp: McpServers,
    /// Held by the thread that changes files, which a dropped turn does not stop.
    writing: Arc<Mutex<()>>,
}

/// A call that has been understood.
pub enum ToolRequest {
    Own(OwnRequest),
    Mcp { tool: McpTool, input: Map<String, Value> },
}

impl Toolbox {
    pub fn new(setup: Rc<AgentSetup>) -> Self {
        Self {
            masker: Masker::new(&setup.config),
            knows_settings: false,
            shell: Shell::new(setup.clone()),
            mcp: McpServers::new(setup.clone()),
            writing: Arc::default(),
            setup,
        }
    }

    /// Brings the MCP servers' tools up to date. Their definitions take at most `max_bytes` of a request.
    pub async fn prepare(&mut self, max_bytes: usize, turn: &dyn AgentSupervisor) {
        self.mcp.list_tools(Room { tools: MAX_TOOLS - TOOLS.len(), bytes: max_bytes }, turn).await;
    }

    pub fn offered(&self) -> Vec<ToolDefinition> {
        self.own_offered().map(ToolSpec::definition).chain(self.mcp_definitions()).collect()
    }

    /// Also those that are withheld, since a call of one has to be refused.
    pub fn known(&self) -> Vec<ToolDefinition> {
        TOOLS.iter().map(ToolSpec::definition).chain(self.mcp_definitions()).collect()
    }

    /// A line for each that is offered, for a model that is told of its tools in the prompt.
    pub fn in_prose(&self) -> Vec<String> {
        self.own_offered().map(ToolSpec::line).chain(self.mcp.tools().iter().map(McpTool::line)).collect()
    }

    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    pub async fn close(&mut self) {
        drop(self.writing.lock().await);
        self.mcp.close().await;
    }

    /// The error tells the model how to correct its call.
    pub fn parse(&self, call: &ModelCall) -> Result<ToolRequest, String> {
        if call.name.is_empty() {
            return Err(concat!(
                r#"That call could not be read. Send only valid JSON: {"tool": NAME, "input": {...}}. "#,
                "If it was an example, give your answer again with a sentence after it."
            )
            .into());
        }
        if let Some(tool) = TOOLS.iter().find(|tool| tool.name == call.name) {
            return tool.request(call).map(ToolRequest::Own);
        }
        if let Some(tool) = self.mcp.tools().iter().find(|tool| tool.definition.name == call.name) {
            let input = call.input().map_err(|error| format!("Bad input: {error}. Send a JSON object."))?;
            return Ok(ToolRequest::Mcp { tool: tool.clone(), input });
        }
        let names: Vec<_> = self.offered().into_iter().map(|tool| tool.name).collect();
        Err(format!("There is no tool '{}'. Use one of: {}.", one_line(&call.name, 60), names.join(", ")))
    }

    /// A search or a diff may show a line of the workspace's settings.
    async fn learn_settings(&mut self, turn: &dyn AgentSupervisor) {
        if !self.knows_settings && turn.rules().level() != Permission::Yolo {
            self.knows_settings = true;
            let (rules, config) = (turn.rules().clone(), self.setup.config.clone());
            self.masker.learn(blocking(move || rules.credentials_in_settings(&config)).await);
        }
    }

    /// What the model is told, in at most about `max_bytes`.
    pub async fn run(
        &mut self,
        request: ToolRequest,
        id: &str,
        max_bytes: usize,
        turn: &dyn AgentSupervisor,
    ) -> String {
        let call = RunningTool { id, max_bytes: max_bytes - FOOTER_BYTES, turn };
        let output = match request {
            ToolRequest::Own(request) => self.run_own(request, &call).await,
            ToolRequest::Mcp { tool, input } => self.mcp.call(&tool, input, &call).await,
        };
        let output = output.unwrap_or_else(|why| format!("Error: {why}"));
        self.learn_settings(turn).await;
        let output = self.masker.mask_known(&output);
        if matches!(output, Cow::Owned(_)) {
            turn.note_masks();
        }
        if output.len() <= max_bytes {
            return output.into_owned();
        }
        format!(
            "{}\n[Cut at {} of {} bytes. Ask for less.]",
            head(&output, call.max_bytes),
            call.max_bytes,
            output.len()
        )
    }

    fn own_offered(&self) -> impl Iterator<Item = &'static ToolSpec> {
        let offers = |kind| {
            self.setup.tool_kinds.contains(&kind) && (kind != ToolKind::Shell || self.shell.is_usable())
        };
        TOOLS.iter().filter(move |tool| tool.kind.is_none_or(offers))
    }

    fn mcp_definitions(&self) -> impl Iterator<Item = ToolDefinition> {
        self.mcp.tools().iter().map(|tool| tool.definition.clone())
    }

    async fn run_own(&mut self, request: OwnRequest, call: &RunningTool<'_>) -> ToolOutput {
        match request {
            OwnRequest::ReadFile { path, start_line, end_line } => {
                read::lines(call, path, start_line.unwrap_or(1), end_line.unwrap_or(usize::MAX)).await
            }
            OwnRequest::ReadFiles { paths } => read::files(call, paths).await,
            OwnRequest::ListFiles { path, glob } => {
                let subject = glob.clone().unwrap_or("all files".to_owned());
                self.walk(call, subject, path, move |scope| scope.list(glob.as_deref())).await
            }
            OwnRequest::RepoMap { path, depth } => {
                self.walk(call, "the layout".to_owned(), path, move |scope| scope.map(depth.unwrap_or(3)))
                    .await
            }
            OwnRequest::Search { query, path, glob } => {
                self.walk(call, query.clone(), path, move |scope| scope.search(&query, glob.as_deref())).await
            }
            OwnRequest::GitDiff { range, path } => {
                let env = self.setup.config.env.clone();
                let subject = format!("the changes ({})", range.as_deref().unwrap_or("uncommitted"));
                self.walk(call, subject, path, move |scope| diff::show(scope, &env, range.as_deref())).await
            }
            OwnRequest::WriteFile { path, content } => {
                self.change(call, vec![FileEdit::Write { path, content }]).await
            }
            OwnRequest::EditFile { path, old_text, new_text, replace_all } => {
                let which = if replace_all == Some(true) { Occurrences::All } else { Occurrences::One };
                self.change(call, vec![FileEdit::Replace { path, old_text, new_text, which }]).await
            }
            OwnRequest::ApplyPatch { patch } => {
                self.change(call, patch::parse(&patch)?.into_iter().map(FileEdit::Patch).collect()).await
            }
            OwnRequest::RunCommand { command } => {
                let action = Action::Run { command: command.clone() };
                if !self.shell.is_usable() {
                    return Err(
                        call.refuse(action, "This system cannot run commands in a read-only session.".into())
                    );
                }
                call.run_if_permitted(vec![action], self.shell.run(&command, &mut self.masker, call)).await
            }
            OwnRequest::AskCaller { question } => {
                let answer = call.turn.ask(&question).await;
                answer.ok_or_else(|| {
                    "Nobody answered. Go on as best you can, and say what you assumed.".to_owned()
                })
            }
        }
    }

    /// Runs a tool that walks a folder.
    async fn walk(
        &self,
        call: &RunningTool<'_>,
        subject: String,
        path: Option<PathBuf>,
        work: impl FnOnce(&SearchScope) -> ToolOutput + Send + 'static,
    ) -> ToolOutput {
        let query = path.as_ref().map_or(subject.clone(), |path| format!("{subject} in {}", path.display()));
        let start = call.readable(&path.unwrap_or_default())?;
        let rules = call.turn.rules().clone();
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let scope =
            SearchScope { root: rules.root().to_owned(), start, rules, max_bytes: call.max_bytes, stop };
        call.run_if_permitted(
            vec![Action::Search { query }],
            blocking(move || scope.exists().and_then(|()| work(&scope))),
        )
        .await
    }

    async fn change(&self, call: &RunningTool<'_>, changes: Vec<FileEdit>) -> ToolOutput {
        let rules = call.turn.rules().clone();
        let mut actions = Vec::new();
        for change in &changes {
            for path in change.paths() {
                let action = Action::Edit { path: path.to_owned() };
                call.turn.check_content(&action, &change.new_text())?;
                rules.writable(path).map_err(|why| call.refuse(action.clone(), why))?;
                if !actions.contains(&action) {
                    actions.push(action);
                }
            }
        }
        let work = async {
            let writing = self.writing.clone().lock_owned().await;
            blocking(move || {
                let _held_until_written = writing;
                edit::apply(&changes, &rules)
            })
            .await
        };
        call.run_if_permitted(actions, work).await
    }
}
