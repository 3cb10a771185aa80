//! The deny rules of the user and the project, written so that they hold wherever the agent works.
//!
//! claude drops a project's rules along with its hooks where it is not trusted, and a worktree has no
//! `settings.local.json`. A rule's path can also be relative to the file that holds it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::settings::rules_in;
use crate::backend::Launch;

const FILE_TOOLS: [&str; 6] = ["Read", "Edit", "Write", "NotebookEdit", "Grep", "Glob"];

/// `users` are the user's own settings files.
pub fn all(launch: &Launch, users: impl Iterator<Item = PathBuf>) -> BTreeSet<String> {
    let mut rules = BTreeSet::new();
    for file in users {
        let top = file.parent().unwrap_or(&file);
        rules.extend(
            rules_in(&file, "deny").iter().flat_map(|rule| spellings(rule, top, &launch.origin, launch)),
        );
    }
    for folder in launch.project_folders() {
        let files = ["settings.json", "settings.local.json"].map(|name| folder.join(".claude").join(name));
        rules.extend(
            files
                .iter()
                .flat_map(|file| rules_in(file, "deny"))
                .flat_map(|rule| spellings(&rule, folder, folder, launch)),
        );
    }
    rules
}

/// The rule, with its path made absolute and also as it is in the worktree. In claude's rules `//a` is
/// absolute, `/a` starts at `top`, and `a` starts at the folder `start` in which claude was meant to run.
fn spellings(rule: &str, top: &Path, start: &Path, launch: &Launch) -> Vec<String> {
    let parts = rule.strip_suffix(')').and_then(|rule| rule.split_once('('));
    let Some((tool, pattern)) = parts.filter(|(tool, _)| FILE_TOOLS.contains(tool)) else {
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
    let mut rules: Vec<_> = launch.in_worktree(&path).into_iter().chain([path]).map(pattern_for).collect();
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
