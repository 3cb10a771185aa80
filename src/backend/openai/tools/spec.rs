//! The tools as the model is told of them, and its calls as typed requests.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::backend::openai::history::Call;
use crate::domain::ToolKind::{self, Edit, Read, Search, Shell};
use crate::domain::text::one_line;

pub struct Spec {
    pub name: &'static str,
    /// `None` for a tool that every agent has.
    pub kind: Option<ToolKind>,
    /// Each is `name:type`, with `?` after the name of an optional one.
    inputs: &'static str,
    purpose: &'static str,
}

const fn tool(
    name: &'static str,
    kind: Option<ToolKind>,
    inputs: &'static str,
    purpose: &'static str,
) -> Spec {
    Spec { name, kind, inputs, purpose }
}

pub static TOOLS: [Spec; 11] = [
    tool(
        "read_file",
        Some(Read),
        "path:string start_line?:integer end_line?:integer",
        "Read a text file, or a range of its lines. Each line is shown after its number and a tab.",
    ),
    tool("read_files", Some(Read), "paths:array", "Read up to 20 text files at once."),
    tool(
        "list_files",
        Some(Search),
        "path?:string glob?:string",
        "List the files below a folder, less those that git ignores. glob is a pattern such as *.rs.",
    ),
    tool(
        "repo_map",
        Some(Search),
        "path?:string depth?:integer",
        "Get an overview of a project: its folders, kinds of file, manifests and entry points.",
    ),
    tool(
        "search",
        Some(Search),
        "query:string path?:string glob?:string",
        "Find the lines that match a regular expression. Start it with (?i) to ignore case.",
    ),
    tool(
        "git_diff",
        Some(Search),
        "range?:string path?:string",
        "Show the uncommitted changes, or those of a range such as main...HEAD.",
    ),
    tool("write_file", Some(Edit), "path:string content:string", "Create a file, or replace all of it."),
    tool(
        "edit_file",
        Some(Edit),
        "path:string old_text:string new_text:string replace_all?:boolean",
        "Replace exact text in a file. old_text must occur once, unless replace_all is true. Leave out line numbers.",
    ),
    tool(
        "apply_patch",
        Some(Edit),
        "patch:string",
        "Apply a unified diff, which may change, add, rename and delete files. All of it applies, or none.",
    ),
    tool(
        "run_command",
        Some(Shell),
        "command:string",
        "Run a shell command in the workspace, with no input. Returns its exit code and the end of its output.",
    ),
    tool(
        "ask_caller",
        None,
        "question:string",
        "Ask the caller for what you cannot get yourself, such as a decision or a web search, and wait for it.",
    ),
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    ReadFile { path: PathBuf, start_line: Option<usize>, end_line: Option<usize> },
    ReadFiles { paths: Vec<PathBuf> },
    ListFiles { path: Option<PathBuf>, glob: Option<String> },
    RepoMap { path: Option<PathBuf>, depth: Option<usize> },
    Search { query: String, path: Option<PathBuf>, glob: Option<String> },
    GitDiff { range: Option<String>, path: Option<PathBuf> },
    WriteFile { path: PathBuf, content: String },
    EditFile { path: PathBuf, old_text: String, new_text: String, replace_all: Option<bool> },
    ApplyPatch { patch: String },
    RunCommand { command: String },
    AskCaller { question: String },
}

impl Request {
    /// The error tells the model how to correct its call. A tool that was not offered is parsed
    /// too, so that its refusal is reported.
    pub fn parse(call: &Call, offered: &[&Spec]) -> Result<Self, String> {
        if call.name.is_empty() {
            return Err(
                r#"That call could not be read. Send valid JSON: {"tool": NAME, "input": {...}}."#.into()
            );
        }
        let tool = TOOLS.iter().find(|tool| tool.name == call.name).ok_or_else(|| {
            let names: Vec<_> = offered.iter().map(|tool| tool.name).collect();
            format!("There is no tool '{}'. Use one of: {}.", one_line(&call.name, 60), names.join(", "))
        })?;
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let request = serde_json::from_str(arguments).and_then(|mut input: Map<String, Value>| {
            // Models often fill in an optional input with "" for "none".
            let is_optional = |name: &str| tool.inputs().any(|input| input.name == name && input.is_optional);
            input.retain(|name, value| !(value == "" && is_optional(name)));
            serde_json::from_value(json!({tool.name: input}))
        });
        request.map_err(|error| {
            format!("Bad input: {}. Use {}.", one_line(&error.to_string(), 200), tool.signature())
        })
    }
}

struct Input {
    name: &'static str,
    kind: &'static str,
    is_optional: bool,
}

impl Spec {
    pub fn schema(&self) -> Value {
        let property = |input: Input| match input.kind {
            "array" => (input.name, json!({"type": "array", "items": {"type": "string"}})),
            kind => (input.name, json!({"type": kind})),
        };
        let properties: Value = self.inputs().map(property).collect();
        let required: Value =
            self.inputs().filter(|input| !input.is_optional).map(|input| input.name).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        json!({"type": "function", "function": {"name": self.name, "description": self.purpose, "parameters": parameters}})
    }

    /// True also for an input that it does not have.
    pub fn takes_text(&self, name: &str) -> bool {
        self.inputs().all(|input| input.name != name || input.kind == "string")
    }

    /// For a model that is told of its tools in prose.
    pub fn line(&self) -> String {
        format!("- {}: {}", self.signature(), self.purpose)
    }

    fn signature(&self) -> String {
        format!("{} {{{}}}", self.name, self.inputs.replace(' ', ", ").replace(':', ": "))
    }

    fn inputs(&self) -> impl Iterator<Item = Input> {
        let pairs = self.inputs.split(' ').filter_map(|input| input.split_once(':'));
        pairs.map(|(name, kind)| Input {
            name: name.trim_end_matches('?'),
            kind,
            is_optional: name.ends_with('?'),
        })
    }
}
