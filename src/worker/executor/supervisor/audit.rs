//! Finding, in what a turn has left behind, what its backend may have done without leave.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use ignore::WalkBuilder;

use super::tool_calls::ToolCalls;
use crate::domain::{Action, Permission};
use crate::policy::{Rules, Verdict};
use crate::repository::{Repository, read_line};
use crate::worker::executor::prepared_backend::PreparedBackend;
use crate::workspace::Tracked;

/// Only a program that need not ask is held to account for changes that a person could have made too.
pub struct Audit<'a> {
    rules: &'a Rules,
    may_act_unasked: bool,
    may_commit: bool,
    has_used_unknown_tool: bool,
    git_before: GitFiles,
}

/// When each of the repository's branches and hooks, and its stash, was last written. A fetch touches none of these.
/// Branches that are checked out do not count, since the person may be working on one in another folder.
#[derive(Default)]
pub struct GitFiles(BTreeMap<PathBuf, SystemTime>);

impl GitFiles {
    /// Empty for a backend that has to ask.
    pub fn before(backend: &PreparedBackend) -> Self {
        if backend.launch.backend.driver.may_act_unasked() {
            Self::now(&backend.rules)
        } else {
            Self::default()
        }
    }

    fn now(rules: &Rules) -> Self {
        let Some(Repository { common_dir, .. }) = Repository::around(rules.root()) else {
            return Self::default();
        };
        let walk = |part| WalkBuilder::new(common_dir.join(part)).standard_filters(false).build().flatten();
        let times = ["refs/heads", "refs/stash", "hooks"].into_iter().flat_map(walk).filter_map(|entry| {
            let time = entry.metadata().ok().filter(Metadata::is_file)?.modified().ok()?;
            Some((entry.path().strip_prefix(&common_dir).ok()?.to_owned(), time))
        });
        let linked = fs::read_dir(common_dir.join("worktrees")).into_iter().flatten().flatten();
        let heads = linked
            .map(|entry| entry.path())
            .chain([common_dir.clone()])
            .filter_map(|dir| read_line(&dir.join("HEAD")));
        let checked_out: Vec<PathBuf> = heads
            .filter_map(|head| Some(head.strip_prefix(b"ref: ")?.to_path_lossy().into_owned()))
            .collect();
        Self(times.filter(|(path, _)| !checked_out.contains(path)).collect())
    }
}

impl<'a> Audit<'a> {
    pub fn new(backend: &'a PreparedBackend, calls: &ToolCalls<'_>, git_before: GitFiles) -> Self {
        let has_own_repository = calls.assignment.session.record().worktree.is_some();
        Self {
            rules: &backend.rules,
            may_act_unasked: backend.launch.backend.driver.may_act_unasked(),
            may_commit: has_own_repository || calls.was_allowed_to_commit.get(),
            has_used_unknown_tool: calls.has_used_unknown_tool.get(),
            git_before,
        }
    }

    /// The calls that are known only by their effects, and that the level forbids.
    pub fn unasked_in(&self, tracked: &Tracked) -> Vec<Action> {
        if !self.may_act_unasked || self.rules.level() == Permission::Yolo {
            return Vec::new();
        }
        let mut effects = Vec::new();
        if tracked.has_head_moved() && !self.may_commit {
            effects.push("moved HEAD".to_owned());
        } else if !self.may_commit
            && let Some(path) = self.written_in_git()
        {
            effects.push(format!("wrote git's {}", path.display()));
        }
        let has_changes = tracked.changes.as_ref().is_some_and(|changes| !changes.is_empty());
        if has_changes && self.has_used_unknown_tool && self.rules.level() == Permission::ReadOnly {
            effects.push("changed files".to_owned());
        } else if let Some(path) = tracked.unexplained.iter().find(|path| !self.may_edit(path)) {
            effects
                .push(format!("changed {}", path.strip_prefix(self.rules.root()).unwrap_or(path).display()));
        }
        let unknown_tool = |effect| Action::Tool { name: format!("that {effect}, unless someone else did") };
        effects.into_iter().map(unknown_tool).collect()
    }

    fn written_in_git(&self) -> Option<PathBuf> {
        let mut files = GitFiles::now(self.rules).0.into_iter();
        files.find(|(path, time)| self.git_before.0.get(path) != Some(time)).map(|(path, _)| path)
    }

    fn may_edit(&self, path: &Path) -> bool {
        matches!(self.rules.judge(&Action::Edit { path: path.to_owned() }), Verdict::Allow)
    }
}
