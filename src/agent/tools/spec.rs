//! Our own tools as the model is told of them, and its calls as typed requests.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::definition::ToolDefinition;
use crate::agent::entry::ModelCall;
use crate::domain::ToolKind::{self, Edit, Read, Search, Shell};
use crate::domain::text::one_line;

pub struct ToolSpec {
    pub name: &'static str,
    /// `None` for a tool that every agent has.
    pub kind: Option<ToolKind>,
    inputs: &'static [InputSpec],
    purpose: &'static str,
}

struct InputSpec {
    name: &'static str,
    kind: InputType,
    is_optional: bool,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum InputType {
    String,
    Integer,
    Boolean,
    /// Of strings.
    Array,
}

const fn required(name: &'static str, kind: InputType) -> InputSpec {
    InputSpec { name, kind, is_optional: false }
}

const fn optional(name: &'static str, kind: InputType) -> InputSpec {
    InputSpec { name, kind, is_optional: true }
}

pub static TOOLS: [ToolSpec; 11] = [
    ToolSpec {
        name: "read_file",
        kind: Some(Read),
        inputs: &[
            required("path", InputType::String),
            optional("start_line", InputType::Integer),
            optional("end_line", InputType::Integer),
        ],
        purpose: "Read a text file, or a range of its lines. Each line is shown after its number and a tab.",
    },
    ToolSpec {
        name: "read_files",
        kind: Some(Read),
        inputs: &[required("paths", InputType::Array)],
        purpose: "Read up to 20 text files at once.",
    },
    ToolSpec {
        name: "list_files",
        kind: Some(Search),
        inputs: &[optional("path", InputType::String), optional("glob", InputType::String)],
        purpose: "List the files below a folder, less those that git ignores. glob is a pattern such as *.rs.",
    },
    ToolSpec {
        name: "repo_map",
        kind: Some(Search),
        inputs: &[optional("path", InputType::String), optional("depth", InputType::Integer)],
        purpose: "Get an overview of a project: its folders, kinds of file, manifests and entry points.",
    },
    ToolSpec {
        name: "search",
        kind: Some(Search),
        inputs: &[
            required("query", InputType::String),
            optional("path", InputType::String),
            optional("glob", InputType::String),
        ],
        purpose: "Find the lines that match a regular expression. Start it with (?i) to ignore case.",
    },
    ToolSpec {
        name: "git_diff",
        kind: Some(Search),
        inputs: &[optional("range", InputType::String), optional("path", InputType::String)],
        purpose: "Show the uncommitted changes, or those of a range such as main...HEAD.",
    },
    ToolSpec {
        name: "write_file",
        kind: Some(Edit),
        inputs: &[required("path", InputType::String), required("content", InputType::String)],
        purpose: "Create a file, or replace all of it.",
    },
    ToolSpec {
        name: "edit_file",
        kind: Some(Edit),
        inputs: &[
            required("path", InputType::String),
            required("old_text", InputType::String),
            required("new_text", InputType::String),
            optional("replace_all", InputType::Boolean),
        ],
        purpose: "Replace exact text in a file. old_text must occur once, unless replace_all is true. Leave out line numbers.",
    },
    ToolSpec {
        name: "apply_patch",
        kind: Some(Edit),
        inputs: &[required("patch", InputType::String)],
        purpose: "Apply a unified diff, which may change, add, rename and delete files. All of it applies, or none.",
    },
    ToolSpec {
        name: "run_command",
        kind: Some(Shell),
        inputs: &[required("command", InputType::String)],
        purpose: "Run a bash command in the workspace, with no input. Returns its exit code and the end of its output.",
    },
    ToolSpec {
        name: "ask_caller",
        kind: None,
        inputs: &[required("question", InputType::String)],
        purpose: "Ask the caller for what you cannot get yourself, such as a decision or a web search, and wait for it.",
    },
];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OwnRequest {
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

impl ToolSpec {
    pub fn definition(&self) -> ToolDefinition {
        let property = |input: &InputSpec| match input.kind {
            InputType::Array => (input.name, json!({"type": "array", "items": {"type": "string"}})),
            kind => (input.name, json!({"type": kind.to_string()})),
        };
        let properties: Value = self.inputs.iter().map(property).collect();
        let required: Value =
            self.inputs.iter().filter(|input| !input.is_optional).map(|input| input.name).collect();
        ToolDefinition {
            name: self.name.to_owned(),
            description: self.purpose.to_owned(),
            parameters: json!({"type": "object", "properties": properties, "required": required}),
        }
    }

    /// For a model that is told of its tools in prose.
    pub fn line(&self) -> String {
        format!("- {}: {}", self.signature(), self.purpose)
    }

    /// The error tells the model how to correct its call.
    pub fn request(&self, call: &ModelCall) -> Result<OwnRequest, String> {
        let request = call.input().and_then(|mut input| {
            // Models often fill in an optional input with "" for "none".
            let is_optional =
                |name: &str| self.inputs.iter().any(|input| input.name == name && input.is_optional);
            input.retain(|name, value| !(value == "" && is_optional(name)));
            serde_json::from_value(json!({self.name: input}))
        });
        request.map_err(|error| {
            format!("Bad input: {}. Use {}.", one_line(&error.to_string(), 200), self.signature())
        })
    }

    fn signature(&self) -> String {
        let shown = |input: &InputSpec| {
            format!("{}{}: {}", input.name, if input.is_optional { "?" } else { "" }, input.kind)
        };
        format!("{} {{{}}}", self.name, self.inputs.iter().map(shown).collect::<Vec<_>>().join(", "))
    }
}
