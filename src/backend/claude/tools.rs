//! Claude Code's tools in our words.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::{endpoint, shell};
use crate::backend::Launch;
use crate::domain::text::quoted;
use crate::domain::{Action, Permission, ToolKind};
use crate::policy::{Provided, ProvidedFiles};

/// The rest of its tools wait for a person, start turns of their own or delegate again.
const TOOLS: &[(&str, ToolKind)] = &[
    ("Read", ToolKind::Read),
    ("Grep", ToolKind::Search),
    ("Glob", ToolKind::Search),
    ("Edit", ToolKind::Edit),
    ("Write", ToolKind::Edit),
    ("NotebookEdit", ToolKind::Edit),
    ("Bash", ToolKind::Shell),
    (POWERSHELL, ToolKind::Shell),
    ("WebFetch", ToolKind::Web),
    ("WebSearch", ToolKind::Web),
];

/// Its only shell on Windows without Git Bash. Where claude does not have this tool, it passes over the name.
const POWERSHELL: &str = "PowerShell";
const SKILL: &str = "Skill";
pub const STRUCTURED_OUTPUT: &str = "StructuredOutput";

pub fn offered(launch: &Launch) -> Vec<&'static str> {
    let withheld = withheld(launch);
    let tools = TOOLS.iter().map(|(name, _)| *name).filter(|name| !withheld.contains(name));
    tools.chain(offers_skills(launch).then_some(SKILL)).collect()
}

pub fn withheld(launch: &Launch) -> Vec<&'static str> {
    // claude starts PowerShell itself, and not through the shell that leads into our sandbox.
    let evades_sandbox = |name: &str| name == POWERSHELL && launch.confinement.is_some();
    let tools = TOOLS.iter().filter(|(name, kind)| !launch.offers(*kind) || evades_sandbox(name));
    tools.map(|(name, _)| *name).collect()
}

/// A skill can run commands as it loads, and those do not come to us.
fn offers_skills(launch: &Launch) -> bool {
    launch.level != Permission::ReadOnly && launch.tools.withheld.is_empty() && !launch.must_see_commands()
}

pub fn provided(launch: &Launch) -> Provided {
    let users = launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude");
    let mut files = Vec::new();
    // At another endpoint claude names the same skills by the links in our private folder.
    for folder in [users, endpoint::private_folder(launch)] {
        files.extend(["skills", "plugins"].map(|name| ProvidedFiles::SkillsBelow(folder.join(name))));
        // claude saves a long tool output there, and has the model read it.
        files.push(ProvidedFiles::InFoldersNamed { root: folder.join("projects"), name: "tool-results" });
    }
    let tools = [STRUCTURED_OUTPUT].into_iter().chain(offers_skills(launch).then_some(SKILL));
    Provided {
        files,
        tools: tools.map(str::to_owned).collect(),
        tool_prefixes: launch.mcp_servers.keys().map(|server| format!("mcp__{server}__")).collect(),
    }
}

/// A call to a tool, with the parts of its input that say what it does.
#[derive(Debug, PartialEq)]
pub enum ToolUse {
    Read(PathBuf),
    Grep(Search),
    Glob(Search),
    Edit(PathBuf),
    Bash(String),
    PowerShell(String),
    Fetch(String),
    Other(String),
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Search {
    pattern: String,
    path: Option<PathBuf>,
    glob: Option<String>,
}

impl ToolUse {
    pub fn parse(name: &str, input: &Value) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct File {
            file_path: PathBuf,
        }
        #[derive(Deserialize)]
        struct Notebook {
            notebook_path: PathBuf,
        }
        #[derive(Deserialize)]
        struct Command {
            command: String,
        }
        #[derive(Deserialize)]
        struct Page {
            url: String,
        }
        #[derive(Deserialize)]
        struct Query {
            query: String,
        }
        // serde would also take a list for a struct.
        let input =
            input.as_object().ok_or_else(|| serde::de::Error::custom("its input is not an object"))?;
        Ok(match name {
            "Read" => Self::Read(File::deserialize(input)?.file_path),
            "Grep" => Self::Grep(Search::deserialize(input)?),
            "Glob" => Self::Glob(Search::deserialize(input)?),
            "Edit" | "Write" => Self::Edit(File::deserialize(input)?.file_path),
            "NotebookEdit" => Self::Edit(Notebook::deserialize(input)?.notebook_path),
            "Bash" => Self::Bash(shell::unguarded(&Command::deserialize(input)?.command).to_owned()),
            POWERSHELL => Self::PowerShell(Command::deserialize(input)?.command),
            "WebFetch" => Self::Fetch(Page::deserialize(input)?.url),
            "WebSearch" => Self::Fetch(Query::deserialize(input)?.query),
            _ => Self::Other(name.to_owned()),
        })
    }

    pub fn action(&self) -> Action {
        match self {
            Self::Read(path) => Action::Read { path: path.clone() },
            Self::Grep(search) | Self::Glob(search) => Action::Search { query: search.pattern.clone() },
            Self::Edit(path) => Action::Edit { path: path.clone() },
            Self::Bash(command) => Action::Run { command: command.clone() },
            Self::PowerShell(script) => Action::Run { command: format!("pwsh -Command {}", quoted(script)) },
            Self::Fetch(target) => Action::Fetch { target: target.clone() },
            Self::Other(name) => Action::Tool { name: name.clone() },
        }
    }

    /// What the call needs permission for. A search of a named path reads that path.
    pub fn action_to_permit(&self) -> Action {
        match self {
            Self::Glob(search) if Path::new(&search.pattern).is_absolute() => {
                Action::Read { path: search.pattern.clone().into() }
            }
            Self::Grep(Search { path: Some(path), .. }) | Self::Glob(Search { path: Some(path), .. })
                if !path.as_os_str().is_empty() =>
            {
                Action::Read { path: path.clone() }
            }
            _ => self.action(),
        }
    }

    /// The input with which the call is to run once it is allowed, if that is not the model's own.
    pub fn changed_input(&self, input: &Value, launch: &Launch) -> Option<Value> {
        let (field, value) = match self {
            Self::Bash(command) if launch.confinement.is_some() => ("command", shell::guarded(command)),
            // It searches hidden files too. Of two patterns that match a file, the later one holds.
            Self::Grep(search) if launch.level != Permission::Yolo => {
                let exclusions = launch.search_exclusions().join(" ");
                let own = search.glob.as_deref().unwrap_or_default().trim_end_matches(&exclusions);
                ("glob", format!("{own} {exclusions}").trim().to_owned())
            }
            _ => return None,
        };
        let mut input = input.clone();
        input[field] = value.into();
        Some(input)
    }
}
