//! Each vendor's tool names, as kinds of tool.

use serde_json::Value;
use strum::VariantArray;

use super::field::{Field, normalize};
use crate::domain::ToolKind::{self, Edit, Mcp, Read, Search, Shell, Web};

/// As [`normalize`] spells them.
const NAMES: [(&[ToolKind], &[&str]); 7] = [
    (&[Read], &["read", "readfile", "readmanyfiles", "notebookread", "view"]),
    (
        &[Search],
        &[
            "grep",
            "glob",
            "ls",
            "list",
            "listdirectory",
            "grepsearch",
            "searchfilecontent",
            "findfiles",
            "filesearch",
            "textsearch",
            "usages",
        ],
    ),
    (&[Read, Search], &["search", "codebase"]),
    (
        &[Edit],
        &[
            "edit",
            "write",
            "multiedit",
            "notebookedit",
            "replace",
            "writefile",
            "patch",
            "applypatch",
            "editfiles",
            "editnotebook",
            "createfile",
            "create",
        ],
    ),
    (
        &[Shell],
        &[
            "bash",
            "shell",
            "shelltool",
            "powershell",
            "runshellcommand",
            "execute",
            "runcommands",
            "runinterminal",
            "terminal",
            "terminalcommand",
        ],
    ),
    (&[Web], &["web", "webfetch", "websearch", "fetch", "googlewebsearch", "websearchrequest"]),
    (ToolKind::VARIANTS, &["all"]),
];

#[derive(Clone)]
pub struct DeclaredTool {
    name: String,
    /// Empty for a tool that we do not govern, such as a to-do list.
    pub kinds: &'static [ToolKind],
    /// The commands, paths or domains that it is limited to.
    pub scope: Option<String>,
}

impl DeclaredTool {
    pub fn whole(kinds: &'static [ToolKind]) -> Self {
        Self { name: String::new(), kinds, scope: None }
    }

    pub fn named(name: &str) -> Self {
        let known = |name: &str| {
            let name = normalize(name);
            NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|(kinds, _)| *kinds)
        };
        let kinds = match name.split_once('/') {
            _ if name == "*" => ToolKind::VARIANTS,
            // Copilot's `execute/getTerminalOutput` is no shell, while `edit/anything` edits.
            Some((set, tool)) => match known(set) {
                Some([Shell]) if tool != "*" => known(tool).unwrap_or_default(),
                Some(kinds) => kinds,
                None if set == "vscode" => &[],
                None => &[Mcp],
            },
            None if name.to_lowercase().starts_with("mcp")
                || (name.ends_with('*') && known(name).is_none()) =>
            {
                &[Mcp]
            }
            None => known(name).unwrap_or_default(),
        };
        Self { name: name.to_owned(), kinds, scope: None }
    }

    pub fn scoped(name: &str, scope: &str) -> Self {
        let scope = scope.trim();
        let is_whole = scope.chars().all(|c| "*/:".contains(c));
        Self { scope: (!is_whole).then(|| scope.to_owned()), ..Self::named(name) }
    }

    /// A typing mistake in the name of a denied tool would leave the tool on.
    pub fn check_spelling(&self) -> Result<(), String> {
        let name = normalize(&self.name);
        let mut known = NAMES.iter().flat_map(|(_, names)| names.iter());
        match known.find(|known| known.len() > 3 && strsim::osa_distance(known, &name) == 1) {
            Some(meant) => {
                Err(format!("'{}' looks like a misspelt tool ({meant}). Correct or remove it.", self.name))
            }
            None => Ok(()),
        }
    }
}

/// The tools in a list, or in a string such as `Read, Bash(git diff:*)`.
pub fn list(field: &Field) -> Result<Vec<DeclaredTool>, String> {
    let unclear = || field.unclear("a list of tool names such as [Read, Grep], or [] for none");
    let texts = match &field.value {
        Value::String(text) if !text.trim().is_empty() => vec![text.as_str()],
        Value::Array(items) => items.iter().map(Value::as_str).collect::<Option<_>>().ok_or_else(unclear)?,
        _ => return Err(unclear()),
    };
    // YAML splits `[Agent(a, b)]` at the comma, so the items are joined again.
    let text = texts.join(",");
    let mut rest = text.as_str();
    let mut tools = Vec::new();
    let separates = |c: char| c.is_whitespace() || ",;，、\"'“”‘’`".contains(c);
    loop {
        rest = rest.trim_start_matches(separates);
        if rest.is_empty() {
            return Ok(tools);
        }
        let (name, after) = rest.split_at(rest.find(|c| separates(c) || c == '(').unwrap_or(rest.len()));
        if name.is_empty() || name.contains([')', '[', ']', '{', '}']) {
            return Err(unclear());
        }
        let (scope, after) = match after.trim_start().strip_prefix('(') {
            Some(scope) => scope.split_once(')').ok_or_else(unclear)?,
            None => ("", after),
        };
        tools.extend(scope.split(',').map(|scope| DeclaredTool::scoped(name, scope)));
        rest = after;
    }
}
