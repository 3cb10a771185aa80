//! The `git_diff` tool.

use std::path::Path;

use super::output::Output;
use super::search::Scope;
use crate::config::Env;
use crate::workspace;

const FILE_START: &str = "\ndiff --git ";

pub fn show(scope: &Scope, env: &Env, range: Option<&str>) -> Output {
    let status = workspace::status(env, &scope.root).ok_or("The workspace is not in a git repository.")?;
    let diff = workspace::diff_of(env, &scope.root, range.unwrap_or("HEAD"), scope.rules.secrets());
    let diff = format!("\n{}", diff.map_err(|failure| failure.to_string())?);
    let part = scope.shown(&scope.start);
    let is_wanted = |file: &&str| {
        let rest = file.trim_start_matches('"').strip_prefix("a/").and_then(|path| path.strip_prefix(&part));
        part.is_empty() || rest.is_some_and(|rest| rest.starts_with(['/', ' ', '"']))
    };
    let files: String =
        diff.split(FILE_START).skip(1).filter(is_wanted).flat_map(|file| [FILE_START, file]).collect();
    // A new file that is binary or very large has no diff.
    let is_new = |path: &&str| {
        Path::new(path).starts_with(&part)
            && !files.contains(&format!("{FILE_START}a/{path} "))
            && !files.contains(&format!("{FILE_START}a/{path}/"))
            && scope.rules.readable(Path::new(path)).is_ok()
    };
    let new: Vec<_> = status.uncommitted.iter().map(String::as_str).take(500).filter(is_new).collect();
    let new = match range {
        None if !new.is_empty() => format!("New, and not in the diff: {}\n", new.join(", ")),
        _ => String::new(),
    };
    let text = new + files.trim_start();
    Ok(if text.is_empty() { "No changes.".to_owned() } else { text })
}
