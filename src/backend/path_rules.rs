//! Rules in the form `Read(private/**)`, as claude and qwen take them.

use std::path::{Path, PathBuf};

use super::{Launch, project};
use crate::policy::listed;

/// claude's names, and then those that only qwen has.
const FILE_TOOLS: &str = "Read Edit Write NotebookEdit Grep Glob \
    ReadFile WriteFile ListFiles FindFiles read_file edit write_file notebook_edit grep_search glob list_directory";

/// The rule, with its path made absolute and also as it is in the worktree. In these rules `//a` is
/// absolute, `/a` starts at `top`, and `a` starts at the folder `start` in which the CLI was meant to run.
pub fn spellings(rule: &str, top: &Path, start: &Path, launch: &Launch) -> Vec<String> {
    let parts = rule.strip_suffix(')').and_then(|rule| rule.split_once('('));
    let Some((tool, pattern)) = parts.filter(|(tool, _)| listed(FILE_TOOLS, tool)) else {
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
    // In the name of a folder that we put in front, a `[` or a `*` is meant as it stands.
    let pattern_for = |path: PathBuf| {
        let ours = [launch.cwd.as_path(), &folder].into_iter().flat_map(Path::ancestors);
        let known = ours
            .filter(|it| path.starts_with(it))
            .max_by_key(|it| it.as_os_str().len())
            .map(posix)
            .unwrap_or_default();
        let escaped = known.replace('[', "\\[").replace(']', "\\]").replace('*', "\\*").replace('?', "\\?");
        format!("{tool}(/{escaped}{})", &posix(&path)[known.len()..])
    };
    let path = folder.join(rest);
    let mut rules: Vec<_> =
        project::in_worktree(launch, &path).into_iter().chain([path]).map(pattern_for).collect();
    // A bare name also matches at any depth.
    rules.extend((!pattern.starts_with('/')).then(|| rule.to_owned()));
    rules
}

/// On Windows claude writes `C:\a` as `/c/a`.
fn posix(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.split_once(':').filter(|_| cfg!(windows)) {
        Some((drive, rest)) => format!("/{}{}", drive.to_lowercase(), rest.replace('\\', "/")),
        None => text.into_owned(),
    }
}
