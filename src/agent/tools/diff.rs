//! The `git_diff` tool.

use std::path::Path;

use super::output::ToolOutput;
use super::search::SearchScope;
use crate::config::Env;
use crate::workspace;

const MAX_NEW_FILES: usize = 500;
const FILE_START: &str = "\ndiff --git ";

pub fn show(scope: &SearchScope, env: &Env, range: Option<&str>) -> ToolOutput {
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
    let new: Vec<_> =
        status.uncommitted.iter().map(String::as_str).take(MAX_NEW_FILES).filter(is_new).collect();
    let mut text = String::new();
    if range.is_none() && !new.is_empty() {
        text = format!("New, and not in the diff: {}\n", new.join(", "));
    }
    text += files.trim_start();
    Ok(if text.is_empty() { "No changes.".to_owned() } else { text })
}
