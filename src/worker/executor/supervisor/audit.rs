//! Finding, in what a turn has left behind, what its backend may have done without leave.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use ignore::WalkBuilder;

use super::stray_writes::StrayWrites;
use super::tool_calls::ToolCalls;
use crate::backend::Launch;
use crate::domain::{Action, Permission};
use crate::policy::{self, Rules, Verdict};
use crate::repository::{Repository, read_line};
use crate::sandbox::WriteWatch;
use crate::worker::executor::prepared_backend::PreparedBackend;
use crate::workspace::{Tracked, listed_paths};

/// Only a program that need not ask is held to account for changes that a person could have made too.
pub struct Audit<'a> {
    launch: &'a Launch,
    rules: &'a Rules,
    /// The watch on its writes, if that sees all of them.
    complete_watch: Option<&'a WriteWatch>,
    may_commit: bool,
    may_write_anywhere: bool,
    approved_edits: Vec<PathBuf>,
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
        let has_used_agents_server =
            !backend.launch.mcp_servers.is_empty() && calls.has_called_other_tool.get();
        Self {
            launch: &backend.launch,
            rules: &backend.rules,
            complete_watch: backend.launch.write_watch.as_ref().filter(|watch| watch.sees_agent()),
            may_commit: has_own_repository || calls.was_allowed_anything.get(),
            may_write_anywhere: calls.was_allowed_anything.get() || has_used_agents_server,
            approved_edits: calls.approved_edits.take(),
            has_used_unknown_tool: calls.has_used_unknown_tool.get(),
            git_before,
        }
    }

    /// The watch on the program's writes, if it has shown that it sees those in the workspace. A script that passes
    /// messages to an agent elsewhere may keep a log, but writes nothing there.
    pub fn watch_on_workspace(&self) -> Option<WriteWatch> {
        self.complete_watch.filter(|watch| watch.has_written_below(self.rules.root())).cloned()
    }

    fn is_needed(&self) -> bool {
        self.launch.backend.driver.may_act_unasked() && self.rules.level() < Permission::Yolo
    }

    /// Whether only the workspace can tell of a write to an ignored file.
    pub fn needs_ignored_changes(&self) -> bool {
        self.is_needed() && self.complete_watch.is_none() && !self.may_write_anywhere
    }

    /// The calls that are known only by their effects, and that the level forbids.
    pub fn unasked_in(&self, tracked: &Tracked, changed_ignored: Vec<PathBuf>) -> Vec<Action> {
        if !self.is_needed() {
            return Vec::new();
        }
        let seen_writes = self.seen_writes();
        let mut effects = Vec::new();
        let is_git_suspect = !self.may_commit && self.may_have_changed_git();
        if is_git_suspect && tracked.has_head_moved() {
            effects.push("moved HEAD".to_owned());
        } else if is_git_suspect && let Some(path) = self.written_in_git() {
            effects.push(format!("wrote git's {}", path.display()));
        }
        let mut changes = tracked.changes.iter().flatten();
        let has_changes = changes.any(|change| self.may_have_changed(&self.rules.root().join(&change.path)));
        if has_changes && self.has_used_unknown_tool && self.rules.level() == Permission::ReadOnly {
            effects.push("changed files".to_owned());
        } else if seen_writes.is_none() {
            let is_suspect = |path: &&PathBuf| !self.may_edit(path) && self.may_have_changed(path);
            let unexplained = tracked.unexplained.iter().find(is_suspect).cloned();
            let changed = unexplained.or_else(|| self.strays(changed_ignored).into_iter().next());
            effects.extend(changed.map(|path| format!("changed {}", self.shown(&path))));
        }
        effects.iter_mut().for_each(|effect| *effect += ", unless someone else did");
        effects.extend(seen_writes);
        effects.into_iter().map(|effect| Action::Tool { name: format!("that {effect}") }).collect()
    }

    /// Only the kernel can tell that a change was someone else's.
    fn may_have_changed(&self, path: &Path) -> bool {
        self.complete_watch.is_none_or(|watch| watch.may_have_changed(path))
    }

    fn may_have_changed_git(&self) -> bool {
        let Some(repository) = Repository::around(self.rules.root()) else { return true };
        let shared = ["refs/heads", "refs/stash", "packed-refs", "reftable", "hooks"];
        let places = shared.map(|name| repository.common_dir.join(name));
        let real = |place: PathBuf| policy::real_path(&place).unwrap_or(place);
        places
            .into_iter()
            .chain([repository.git_dir.join("HEAD")])
            .any(|place| self.may_have_changed(&real(place)))
    }

    /// The stray writes that the kernel has told of.
    fn seen_writes(&self) -> Option<String> {
        let written = self.launch.write_watch.as_ref()?.changed();
        let strays = self.strays(written);
        let holds_another = |at: usize| strays.get(at + 1).is_some_and(|next| next.starts_with(&strays[at]));
        let names: Vec<_> =
            (0..strays.len()).filter(|at| !holds_another(*at)).map(|at| self.shown(&strays[at])).collect();
        (!names.is_empty()).then(|| format!("wrote {}", listed_paths(names)))
    }

    fn strays(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        if self.may_write_anywhere || paths.is_empty() {
            return Vec::new();
        }
        let writes = StrayWrites::new(self.launch, self.rules);
        // An approved edit may have had to make the folders above its file.
        let is_approved =
            |path: &PathBuf| self.approved_edits.iter().any(|approved| approved.starts_with(path));
        paths.retain(|path| !is_approved(path) && writes.is_stray(path));
        paths
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.rules.root()).unwrap_or(path).display().to_string()
    }

    fn written_in_git(&self) -> Option<PathBuf> {
        let mut files = GitFiles::now(self.rules).0.into_iter();
        files.find(|(path, time)| self.git_before.0.get(path) != Some(time)).map(|(path, _)| path)
    }

    fn may_edit(&self, path: &Path) -> bool {
        matches!(self.rules.judge(&Action::Edit { path: path.to_owned() }), Verdict::Allow)
    }
}
