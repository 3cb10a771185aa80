//! Our own tools as the model is told of them, and its calls as typed requests.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::definition::Definition;
use crate::agent::entry::Call;
use crate::domain::ToolKind::{self, Edit, Read, Search, Shell};
use crate::domain::text::one_line;

pub struct Spec {
    pub name: &'static str,
    /// `None` for a tool that every agent has.
    pub kind: Option<ToolKind>,
    inputs: &'static [Input],
    purpose: &'static str,
}

struct Input {
    name: &'static str,
    kind: Kind,
    is_optional: bool,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    String,
    Integer,
    Boolean,
    /// Of strings.
    Array,
}

const fn required(name: &'static str, kind: Kind) -> Input {
    Input { name, kind, is_optional: false }
}

const fn optional(name: &'static str, kind: Kind) -> Input {
    Input { name, kind, is_optional: true }
}

pub static TOOLS: [Spec; 11] = [
    Spec {
        name: "read_file",
        kind: Some(Read),
        inputs: &[
            required("path", Kind::String),
            optional("start_line", Kind::Integer),
            optional("end_line", Kind::Integer),
        ],
        purpose: "Read a text file, or a range of its lines. Each line is shown after its number and a tab.",
    },
    Spec {
        name: "read_files",
        kind: Some(Read),
        inputs: &[required("paths", Kind::Array)],
        purpose: "Read up to 20 text files at once.",
    },
    Spec {
        name: "list_files",
        kind: Some(Search),
        inputs: &[optional("path", Kind::String), optional("glob", Kind::String)],
        purpose: "List the files below a folder, less those that git ignores. glob is a pattern such as *.rs.",
    },
    Spec {
        name: "repo_map",
        kind: Some(Search),
        inputs: &[optional("path", Kind::String), optional("depth", Kind::Integer)],
        purpose: "Get an overview of a project: its folders, kinds of file, manifests and entry points.",
    },
    Spec {
        name: "search",
        kind: Some(Search),
        inputs: &[
            required("query", Kind::String),
            optional("path", Kind::String),
            optional("glob", Kind::String),
        ],
        purpose: "Find the lines that match a regular expression. Start it with (?i) to ignore case.",
    },
    Spec {
        name: "git_diff",
        kind: Some(Search),
        inputs: &[optional("range", Kind::String), optional("path", Kind::String)],
        purpose: "Show the uncommitted changes, or those of a range such as main...HEAD.",
    },
    Spec {
        name: "write_file",
        kind: Some(Edit),
        inputs: &[required("path", Kind::String), required("content", Kind::String)],
        purpose: "Create a file, or replace all of it.",
    },
    Spec {
        name: "edit_file",
        kind: Some(Edit),
        inputs: &[
            required("path", Kind::String),
            required("old_text", Kind::String),
            required("new_text", Kind::String),
            optional("replace_all", Kind::Boolean),
        ],
        purpose: "Replace exact text in a file. old_text must occur once, unless replace_all is true. Leave out line numbers.",
    },
    Spec {
        name: "apply_patch",
        kind: Some(Edit),
        inputs: &[required("patch", Kind::String)],
        purpose: "Apply a unified diff, which may change, add, rename and delete files. All of it applies, or none.",
    },
    Spec {
        name: "run_command",
        kind: Some(Shell),
        inputs: &[required("command", Kind::String)],
        purpose: "Run a bash command in the workspace, with no input. Returns its exit code and the end of its output.",
    },
    Spec {
        name: "ask_caller",
        kind: None,
        inputs: &[required("question", Kind::String)],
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

impl Spec {
    pub fn definition(&self) -> Definition {
        let property = |input: &Input| match input.kind {
            Kind::Array => (input.name, json!({"type": "array", "items": {"type": "string"}})),
            kind => (input.name, json!({"type": kind.to_string()})),
        };
        let properties: Value = self.inputs.iter().map(property).collect();
        let required: Value =
            self.inputs.iter().filter(|input| !input.is_optional).map(|input| input.name).collect();
        Definition {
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
    pub fn request(&self, call: &Call) -> Result<OwnRequest, String> {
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
        let shown = |input: &Input| {
            format!("{}{}: {}", input.name, if input.is_optional { "?" } else { "" }, input.kind)
        };
        format!("{} {{{}}}", self.name, self.inputs.iter().map(shown).collect::<Vec<_>>().join(", "))
    }
}
