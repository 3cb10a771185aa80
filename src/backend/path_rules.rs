//! Rules in the form `Read(private/**)`, as claude and qwen take them.

use std::path::{Path, PathBuf};

use super::{Launch, command_rules, project};

/// claude's names, and then those that only qwen has.
const FILE_TOOLS: &[&str] = &[
    "Read",
    "Edit",
    "Write",
    "NotebookEdit",
    "Grep",
    "Glob",
    "ReadFile",
    "WriteFile",
    "ListFiles",
    "FindFiles",
    "read_file",
    "edit",
    "write_file",
    "notebook_edit",
    "grep_search",
    "glob",
    "list_directory",
];

/// The rule, with its path made absolute and also as it is in the worktree. In these rules `//a` is
/// absolute, `/a` starts at `top`, and `a` starts at the folder `start` in which the CLI was meant to run.
pub fn absolute_forms(rule: &str, top: &Path, start: &Path, launch: &Launch) -> Vec<String> {
    let Some((tool, pattern)) = command_rules::split(rule).filter(|(tool, _)| FILE_TOOLS.contains(tool))
    else {
        return vec![rule.to_owned()];
    };
    let (folder, rest) = if let Some(rest) = pattern.strip_prefix("//") {
        (PathBuf::from("/"), rest)
    } else if let Some(rest) = pattern.strip_prefix('/') {
        (top.to_owned(), rest)
    } else if let Some(rest) = pattern.strip_prefix("~/") {
        (launch.config.env.absolute("~"), rest)
    } else {
        (start.to_owned(), pattern.trim_start_matches("./"))
    };
    let in_origin = folder.join(rest);
    let in_worktree = project::in_worktree(launch, &in_origin);
    let mut rules = Vec::new();
    for path in in_worktree.into_iter().chain([in_origin]) {
        rules.push(format!("{tool}(/{})", escape_folders(&path, [&launch.cwd, &folder])));
    }
    // A bare name also matches at any depth.
    if !pattern.starts_with('/') {
        rules.push(rule.to_owned());
    }
    rules
}

/// `path` as a pattern. The start that it shares with one of `folders` was put there by us, and a `[` or a `*` in
/// that part is no wildcard.
fn escape_folders(path: &Path, folders: [&Path; 2]) -> String {
    let shared = folders.into_iter().flat_map(Path::ancestors).filter(|folder| path.starts_with(folder));
    let longest = shared.max_by_key(|folder| folder.as_os_str().len());
    let literal = longest.map(posix).unwrap_or_default();
    let escaped = literal.replace('[', "\\[").replace(']', "\\]").replace('*', "\\*").replace('?', "\\?");
    escaped + &posix(path)[literal.len()..]
}

/// On Windows claude writes `C:\a` as `/c/a`.
fn posix(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.split_once(':').filter(|_| cfg!(windows)) {
        Some((drive, rest)) => format!("/{}{}", drive.to_lowercase(), rest.replace('\\', "/")),
        None => text.into_owned(),
    }
}
