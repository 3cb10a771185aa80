//! A project's deny rules that name no command. grok reads them only where it trusts, and takes none from us, so our
//! own rules hold them.

use std::path::Path;

use regex::{Regex, escape};

use super::settings::{self, PermissionRule};
use crate::backend::{Launch, project};
use crate::policy::{Denial, FilePattern};

/// A search and a fetch come to our rules as the same kind of action. Only a fetch has a URL.
const ANY_URL: &str = "://";
const NO_URL: &str = "^([^:]|:[^/])*$";

pub fn of_project(launch: &Launch) -> Vec<Denial> {
    let in_folder = |folder| {
        settings::deny_rules(folder).into_iter().flat_map(move |rule| denials(&rule, folder, launch))
    };
    project::folders(launch).into_iter().flat_map(in_folder).collect()
}

/// `folder` is the one whose settings have the rule.
fn denials(rule: &PermissionRule, folder: &Path, launch: &Launch) -> Vec<Denial> {
    let pattern = rule.pattern.as_deref().filter(|pattern| *pattern != "*");
    let files = |denial: fn(FilePattern) -> Denial| {
        file_patterns(pattern.unwrap_or("**"), folder, launch).into_iter().map(denial).collect()
    };
    let named = |denial: fn(Regex) -> Denial, expression: &str| {
        Regex::new(expression).into_iter().map(denial).collect()
    };
    let tool = rule.tool.as_deref().unwrap_or("*");
    match tool.to_lowercase().as_str() {
        "read" => files(Denial::Read),
        "grep" | "glob" => files(Denial::Search),
        "edit" | "write" => files(Denial::Edit),
        "bash" if pattern.is_none() => vec![Denial::EveryCommand],
        "webfetch" => named(Denial::Fetch, &pattern.map_or(ANY_URL.to_owned(), urls)),
        "websearch" => named(Denial::Fetch, NO_URL),
        "mcp" | "mcptool" => named(Denial::Tool, &wildcards(pattern.unwrap_or("*"))),
        "*" | "any" => {
            let for_tool = |tool: &str| PermissionRule { tool: Some(tool.to_owned()), ..rule.clone() };
            let tools = ["read", "edit", "bash", "webfetch", "mcp"];
            tools.into_iter().flat_map(|tool| denials(&for_tool(tool), folder, launch)).collect()
        }
        _ => match tool.strip_prefix("mcp__") {
            Some(name) if name.contains("__") => named(Denial::Tool, &wildcards(name)),
            Some(server) => named(Denial::Tool, &wildcards(&format!("{server}__*"))),
            None => Vec::new(),
        },
    }
}

/// The files that `glob` names, in the project and in its worktree.
fn file_patterns(glob: &str, folder: &Path, launch: &Launch) -> Vec<FilePattern> {
    let path = Path::new(glob.trim_start_matches("./"));
    let start = if path.is_absolute() {
        launch.origin.ancestors().find(|start| path.starts_with(start)).unwrap_or(folder)
    } else {
        folder
    };
    let glob = path.strip_prefix(start).unwrap_or(path).to_string_lossy();
    let starts = project::in_worktree(launch, start).into_iter().chain([start.to_owned()]);
    starts.map(|folder| FilePattern::new(&folder, &glob)).collect()
}

fn urls(pattern: &str) -> String {
    match pattern.strip_prefix("domain:") {
        Some(host) => {
            format!(r"(?i)^\w+://([^/]*[.@])?{}([:/?#]|$)", escape(host.trim_start_matches("www.")))
        }
        None => wildcards(pattern),
    }
}

fn wildcards(pattern: &str) -> String {
    format!("^{}$", escape(pattern).replace(r"\*", ".*"))
}
