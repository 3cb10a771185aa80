//! Claude Code's tools in our words.

use std::path::{Component, Path};

use serde_json::Value;

use super::{endpoint, shell};
use crate::backend::{Launch, string_at, text_at};
use crate::domain::{Action, Permission, ToolKind};
use crate::policy::SecretPaths;

/// The rest of its tools wait for a person, start turns of their own or delegate again.
const TOOLS: &[(&str, ToolKind)] = &[
    ("Read", ToolKind::Read),
    ("Grep", ToolKind::Search),
    ("Glob", ToolKind::Search),
    ("Edit", ToolKind::Edit),
    ("Write", ToolKind::Edit),
    ("NotebookEdit", ToolKind::Edit),
    ("Bash", ToolKind::Shell),
    ("WebFetch", ToolKind::Web),
    ("WebSearch", ToolKind::Web),
];

pub fn offered(launch: &Launch) -> Vec<&'static str> {
    let tools = TOOLS.iter().filter(|(_, kind)| launch.offers(*kind)).map(|(name, _)| *name);
    // A skill can run commands as it loads, and those do not come to us.
    let skills = launch.level != Permission::ReadOnly
        && launch.tools.withheld.is_empty()
        && !launch.must_see_commands();
    tools.chain(skills.then_some("Skill")).collect()
}

pub fn is_withheld(name: &str, launch: &Launch) -> bool {
    TOOLS.iter().any(|(tool, kind)| *tool == name && !launch.offers(*kind))
}

pub fn action(name: &str, input: &Value) -> Action {
    let text = |pointer| text_at(input, pointer).to_owned();
    match name {
        "Read" => Action::Read { path: text("/file_path").into() },
        "Grep" | "Glob" => Action::Search { query: text("/pattern") },
        "Edit" | "Write" => Action::Edit { path: text("/file_path").into() },
        "NotebookEdit" => Action::Edit { path: text("/notebook_path").into() },
        "Bash" => Action::Run { command: shell::unguarded(text_at(input, "/command")).to_owned() },
        "WebFetch" => Action::Fetch { target: text("/url") },
        "WebSearch" => Action::Fetch { target: text("/query") },
        _ => Action::Tool { name: name.to_owned() },
    }
}

/// What a call needs leave for. A search of a named path reads that path.
pub fn need(name: &str, input: &Value) -> Action {
    let pattern =
        string_at(input, "/pattern").filter(|pattern| name == "Glob" && Path::new(pattern).is_absolute());
    match (action(name, input), pattern.or(string_at(input, "/path"))) {
        (Action::Search { .. }, Some(path)) => Action::Read { path: path.into() },
        (action, _) => action,
    }
}

/// The input with which an allowed call is to run.
pub fn as_allowed(name: &str, input: &Value, launch: &Launch) -> Value {
    match name {
        "Bash" if input.is_object() && launch.confinement.is_some() => shell::guarded(input),
        // It searches hidden files too. Of two patterns that match a file, the later one holds.
        "Grep" if input.is_object() && launch.level != Permission::Yolo => {
            let (mut input, exclusions) = (input.clone(), launch.search_exclusions().join(" "));
            let own = text_at(&input, "/glob").trim_end_matches(&exclusions);
            input["glob"] = format!("{own} {exclusions}").trim().into();
            input
        }
        _ => input.clone(),
    }
}

/// Whether a call needs no leave: it serves the conversation itself, or the user set it up for this agent.
pub fn is_granted(name: &str, input: &Value, launch: &Launch) -> bool {
    // claude saves a long tool output in its own folder, and has the model read it there.
    let is_saved_output = || {
        let folders =
            [launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude"), endpoint::private_folder(launch)];
        let mut projects = folders.iter().flat_map(|folder| dunce::canonicalize(folder.join("projects")));
        dunce::canonicalize(text_at(input, "/file_path")).is_ok_and(|path| {
            projects.any(|projects| path.starts_with(projects))
                && path.parent().is_some_and(|folder| folder.ends_with("tool-results"))
        })
    };
    // A skill's files lie beside its `SKILL.md`.
    let is_of_skill = || {
        let (path, user) =
            (Path::new(text_at(input, "/file_path")), launch.settings_folder("CLAUDE_CONFIG_DIR", ".claude"));
        let is_installed =
            |folder: &&Path| ["skills", "plugins"].iter().any(|part| folder.starts_with(user.join(part)));
        let skill = path
            .ancestors()
            .skip(1)
            .take_while(is_installed)
            .find(|folder| folder.join("SKILL.md").is_file());
        let is_plain = path.components().all(|part| part != Component::ParentDir);
        let real =
            skill.and_then(|skill| dunce::canonicalize(skill).ok()).zip(dunce::canonicalize(path).ok());
        let secrets = SecretPaths::new(&launch.config.settings.secret_paths).unwrap_or_default();
        is_plain
            && real.is_some_and(|(skill, file)| {
                file.strip_prefix(skill).is_ok_and(|inside| !secrets.covers(inside))
            })
    };
    match name {
        "StructuredOutput" | "Skill" => true,
        "Read" => is_saved_output() || is_of_skill(),
        _ => launch.mcp_servers.keys().any(|server| name.starts_with(&format!("mcp__{server}__"))),
    }
}
