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
use self::edit::{Change, Occurrences};
use self::mcp::{McpServers, McpTool, Room};
use self::output::Output;
use self::running::RunningCall;
use self::search::Scope;
use self::spec::{OwnRequest, Spec, TOOLS};
use crate::agent::definition::Definition;
use crate::agent::entry::Call;
use crate::agent::setup::{Setup, Supervisor};
use crate::blocking::blocking;
use crate::domain::text::{head, one_line};
use crate::domain::{Action, ToolKind};
use crate::policy::Masker;

/// OpenAI refuses a request with more.
const MAX_TOOLS: usize = 128;
/// For the line that says how to get the rest.
const FOOTER_BYTES: usize = 300;

pub struct Toolbox {
    setup: Rc<Setup>,
    masker: Masker,
    shell: Shell,
    mcp: McpServers,
    /// Held by the thread that changes files, which a dropped turn does not stop.
    writing: Arc<Mutex<()>>,
}

/// A call that has been understood.
pub enum Request {
    Own(OwnRequest),
    Mcp { tool: McpTool, input: Map<String, Value> },
}

impl Toolbox {
    pub fn new(setup: Rc<Setup>) -> Self {
        Self {
            masker: Masker::new(&setup.config),
            shell: Shell::new(setup.clone()),
            mcp: McpServers::new(setup.clone()),
            writing: Arc::default(),
            setup,
        }
    }

    /// Brings the MCP servers' tools up to date. Their definitions take at most `max_bytes` of a request.
    pub async fn prepare(&mut self, max_bytes: usize, turn: &dyn Supervisor) {
        self.mcp.list_tools(Room { tools: MAX_TOOLS - TOOLS.len(), bytes: max_bytes }, turn).await;
    }

    pub fn offered(&self) -> Vec<Definition> {
        self.own_offered().map(Spec::definition).chain(self.mcp_definitions()).collect()
    }

    /// Also those that are withheld, since a call of one has to be refused.
    pub fn known(&self) -> Vec<Definition> {
        TOOLS.iter().map(Spec::definition).chain(self.mcp_definitions()).collect()
    }

    /// A line for each that is offered, for a model that is told of its tools in the prompt.
    pub fn in_prose(&self) -> Vec<String> {
        self.own_offered().map(Spec::line).chain(self.mcp.tools().iter().map(McpTool::line)).collect()
    }

    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    pub async fn close(&mut self) {
        drop(self.writing.lock().await);
        self.mcp.close().await;
    }

    /// The error tells the model how to correct its call.
    pub fn parse(&self, call: &Call) -> Result<Request, String> {
        if call.name.is_empty() {
            return Err(concat!(
                r#"That call could not be read. Send only valid JSON: {"tool": NAME, "input": {...}}. "#,
                "If it was an example, give your answer again with a sentence after it."
            )
            .into());
        }
        if let Some(tool) = TOOLS.iter().find(|tool| tool.name == call.name) {
            return tool.request(call).map(Request::Own);
        }
        if let Some(tool) = self.mcp.tools().iter().find(|tool| tool.definition.name == call.name) {
            let input = call.input().map_err(|error| format!("Bad input: {error}. Send a JSON object."))?;
            return Ok(Request::Mcp { tool: tool.clone(), input });
        }
        let names: Vec<_> = self.offered().into_iter().map(|tool| tool.name).collect();
        Err(format!("There is no tool '{}'. Use one of: {}.", one_line(&call.name, 60), names.join(", ")))
    }

    /// What the model is told, in at most about `max_bytes`.
    pub async fn run(
        &mut self,
        request: Request,
        id: &str,
        max_bytes: usize,
        turn: &dyn Supervisor,
    ) -> String {
        let call = RunningCall { id, max_bytes: max_bytes - FOOTER_BYTES, turn };
        let output = match request {
            Request::Own(request) => self.run_own(request, &call).await,
            Request::Mcp { tool, input } => self.mcp.call(&tool, input, &call).await,
        };
        let output = output.unwrap_or_else(|why| format!("Error: {why}"));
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

    fn own_offered(&self) -> impl Iterator<Item = &'static Spec> {
        let offers = |kind| {
            self.setup.tool_kinds.contains(&kind) && (kind != ToolKind::Shell || self.shell.is_usable())
        };
        TOOLS.iter().filter(move |tool| tool.kind.is_none_or(offers))
    }

    fn mcp_definitions(&self) -> impl Iterator<Item = Definition> {
        self.mcp.tools().iter().map(|tool| tool.definition.clone())
    }

    async fn run_own(&mut self, request: OwnRequest, call: &RunningCall<'_>) -> Output {
        match request {
            OwnRequest::ReadFile { path, start_line, end_line } => {
                read::lines(call, path, start_line.unwrap_or(1), end_line.unwrap_or(usize::MAX)).await
            }
            OwnRequest::ReadFiles { paths } => read::files(call, paths).await,
            OwnRequest::ListFiles { path, glob } => {
                let subject = glob.clone().unwrap_or("all files".to_owned());
                self.look(call, subject, path, move |scope| scope.list(glob.as_deref())).await
            }
            OwnRequest::RepoMap { path, depth } => {
                self.look(call, "the layout".to_owned(), path, move |scope| scope.map(depth.unwrap_or(3)))
                    .await
            }
            OwnRequest::Search { query, path, glob } => {
                self.look(call, query.clone(), path, move |scope| scope.search(&query, glob.as_deref())).await
            }
            OwnRequest::GitDiff { range, path } => {
                let env = self.setup.config.env.clone();
                let subject = format!("the changes ({})", range.as_deref().unwrap_or("uncommitted"));
                self.look(call, subject, path, move |scope| diff::show(scope, &env, range.as_deref())).await
            }
            OwnRequest::WriteFile { path, content } => {
                self.change(call, vec![Change::Write { path, content }]).await
            }
            OwnRequest::EditFile { path, old_text, new_text, replace_all } => {
                let which = if replace_all == Some(true) { Occurrences::All } else { Occurrences::One };
                self.change(call, vec![Change::Replace { path, old_text, new_text, which }]).await
            }
            OwnRequest::ApplyPatch { patch } => {
                self.change(call, patch::parse(&patch)?.into_iter().map(Change::Patch).collect()).await
            }
            OwnRequest::RunCommand { command } => {
                let action = Action::Run { command: command.clone() };
                if !self.shell.is_usable() {
                    return Err(
                        call.refuse(action, "This system cannot run commands in a read-only session.".into())
                    );
                }
                call.doing(vec![action], self.shell.run(&command, &mut self.masker, call)).await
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
    async fn look(
        &self,
        call: &RunningCall<'_>,
        subject: String,
        path: Option<PathBuf>,
        work: impl FnOnce(&Scope) -> Output + Send + 'static,
    ) -> Output {
        let query = path.as_ref().map_or(subject.clone(), |path| format!("{subject} in {}", path.display()));
        let (start, rules) = (call.readable(&path.unwrap_or_default())?, call.turn.rules().clone());
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let scope = Scope { root: rules.root().to_owned(), start, rules, max_bytes: call.max_bytes, stop };
        call.doing(
            vec![Action::Search { query }],
            blocking(move || scope.exists().and_then(|()| work(&scope))),
        )
        .await
    }

    async fn change(&self, call: &RunningCall<'_>, changes: Vec<Change>) -> Output {
        let (mut actions, rules) = (Vec::new(), call.turn.rules().clone());
        for (change, path) in changes.iter().flat_map(|it| it.paths().into_iter().map(move |path| (it, path)))
        {
            let action = Action::Edit { path: path.to_owned() };
            call.turn.check_content(&action, &change.new_text())?;
            rules.writable(path).map_err(|why| call.refuse(action.clone(), why))?;
            actions.extend(Some(action).filter(|action| !actions.contains(action)));
        }
        let work = async {
            let writing = self.writing.clone().lock_owned().await;
            blocking(move || (edit::apply(&changes, &rules), writing).0).await
        };
        call.doing(actions, work).await
    }
}
