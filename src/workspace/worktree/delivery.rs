//! Copying a worktree's dependencies while its agent starts on the task, and dropping them once it is applied.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use ignore::WalkBuilder;
use tokio_util::sync::CancellationToken;

use super::contents::WorktreeContents;
use super::dependencies::Dependencies;
use super::ignored::IgnoredPaths;
use super::layout::Worktree;
use super::repository;
use crate::domain::Failure;
use crate::workspace::ecosystems::{cargo, node, python};
use crate::workspace::paths;
use crate::workspace::stamp::{Nanos, Stamp, TICK, now};
use crate::{files, policy};

/// A copy that is under way, or over. No command may run in the worktree before it is.
#[derive(Clone, Default)]
pub struct DependencyCopy(Arc<DeliveryState>);

#[derive(Default)]
struct DeliveryState {
    /// The absolute paths of the folders that are being filled.
    folders: Vec<PathBuf>,
    /// On what cannot come along. They are known before the copying begins.
    notes: Vec<String>,
    /// Notes on what failed.
    outcome: OnceLock<Vec<String>>,
    stop: CancellationToken,
    /// False when there was nothing to copy, so that `outcome` is never set.
    is_needed: bool,
}

impl DependencyCopy {
    /// Copies what an earlier turn was stopped in, or an apply has dropped. Usually there is nothing.
    pub fn resume(worktree: &Worktree, stop: &CancellationToken) -> Result<Self, Failure> {
        Self::start_pending(worktree, stop).map_err(Failure::cannot("copy the worktree's dependencies"))
    }

    fn start_pending(worktree: &Worktree, stop: &CancellationToken) -> io::Result<Self> {
        let contents = WorktreeContents::read(&worktree.contents_file())?;
        if contents.pending().next().is_none()
            && contents.repositories.iter().all(|copied| copied.keeps_objects)
        {
            return Ok(Self::default());
        }
        let mut ignored = IgnoredPaths::default();
        for folder in contents.folders.iter().filter(|folder| folder.arrived.is_none()) {
            files::remove_tree(&worktree.top().join(&folder.path))?;
            if folder.source.is_dir() {
                ignored.folders.push((folder.source.clone(), folder.path.clone()));
            }
        }
        let dependencies = Dependencies::plan(worktree, &mut ignored, stop)?;
        dependencies.lay_out(worktree.top())?;
        Self::start(worktree, dependencies, contents, stop)
    }

    /// The trees have been laid out, and the stored `contents` has them as pending.
    pub(super) fn start(
        worktree: &Worktree,
        mut dependencies: Dependencies,
        contents: WorktreeContents,
        stop: &CancellationToken,
    ) -> io::Result<Self> {
        let delivery = Self(Arc::new(DeliveryState {
            folders: dependencies.trees.iter().map(|tree| worktree.top().join(&tree.path)).collect(),
            notes: std::mem::take(&mut dependencies.notes),
            stop: stop.child_token(),
            is_needed: true,
            ..DeliveryState::default()
        }));
        // On the shared threads, it would hold up the turn's first snapshot.
        let pool = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
        let worktree = worktree.clone();
        let shared = delivery.0.clone();
        thread::Builder::new().spawn(move || {
            let failures = pool.install(|| deliver(&worktree, &dependencies, contents, &shared.stop));
            shared.outcome.get_or_init(|| failures);
        })?;
        Ok(delivery)
    }

    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    pub fn is_over(&self) -> bool {
        !self.0.is_needed || self.0.outcome.get().is_some()
    }

    pub fn has_folders(&self) -> bool {
        !self.0.folders.is_empty()
    }

    /// Whether the absolute `path` lies in a folder that it fills.
    pub fn covers(&self, path: &Path) -> bool {
        self.0.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Blocks until it is over. Returns notes on what could not be copied.
    pub fn wait(&self) -> &[String] {
        if self.0.is_needed { self.0.outcome.wait() } else { &[] }
    }

    /// Leaves the rest to the session's next turn. [`Self::is_abandoned`] then keeps commands from running.
    pub fn abandon(&self) {
        self.0.stop.cancel();
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.stop.is_cancelled()
    }
}

fn deliver(
    worktree: &Worktree,
    dependencies: &Dependencies,
    mut contents: WorktreeContents,
    stop: &CancellationToken,
) -> Vec<String> {
    let top = worktree.top();
    let mut failures = Vec::new();
    for copied in contents.repositories.iter_mut().filter(|copied| !copied.keeps_objects) {
        if let Err(error) =
            repository::keep_objects(&worktree.source().join(&copied.path), &top.join(&copied.path), stop)
        {
            failures
                .push(format!("The worktree's history still depends on the original's repository: {error}."));
        }
        copied.keeps_objects = true;
    }
    for tree in &dependencies.trees {
        if let Err(error) = tree.copy(top, &dependencies.copier, stop)
            && !stop.is_cancelled()
        {
            // Half of it would fail in ways that mislead.
            let error = files::remove_tree(&top.join(&tree.path)).err().unwrap_or(error);
            failures.push(format!(
                "The worktree lacks {}, which could not be copied: {error}.",
                paths::listed([&tree.path])
            ));
        }
    }
    if stop.is_cancelled() {
        return Vec::new();
    }
    for folder in &mut contents.folders {
        folder.arrived.get_or_insert(now());
    }
    if !dependencies.trees.is_empty() {
        // File times lag behind the clock, and the first command's writes must be dated after ours.
        thread::sleep(Duration::from_nanos(TICK.unsigned_abs()));
    }
    if let Err(error) = contents.write(&worktree.contents_file()) {
        failures.push(format!(
            "The next turn will copy the dependencies again, as this could not be recorded: {error}."
        ));
    }
    failures
}

/// Removes the dependency folders that are as they came, to be copied again if the session goes on. Returns the
/// others, in which something was installed or edited.
pub fn drop_unchanged(worktree: &Worktree) -> io::Result<Vec<PathBuf>> {
    let top = worktree.top();
    let mut contents = WorktreeContents::read(&worktree.contents_file())?;
    // What `worktree_setup` has installed stays too, but the caller need not be told of it.
    let set_up = Stamp::of(&worktree.base_file().metadata()?).changed;
    let mut changed = Vec::new();
    for folder in &mut contents.folders {
        let Some(arrived) = folder.arrived else { continue };
        let path = top.join(&folder.path);
        let is_dependency = policy::is_dependency_folder(&path) || path.ends_with("vendor");
        if !is_dependency || path.is_symlink() {
            continue;
        }
        let is_cargo_target = cargo::is_target(&path);
        let is_as_it_came = if is_cargo_target {
            cargo::loose_files_in(&path).is_empty()
        } else {
            !has_changed_since(&path, arrived)
        };
        if is_as_it_came {
            folder.arrived = None;
        } else if !is_cargo_target && has_changed_since(&path, set_up.max(arrived)) {
            changed.push(folder.path.clone());
        }
    }
    if contents.pending().next().is_some() {
        contents.write(&worktree.contents_file())?;
    }
    contents.pending().try_for_each(|path| files::remove_tree(&top.join(path)))?;
    Ok(changed)
}

/// What tools write there as they run does not count.
fn has_changed_since(folder: &Path, time: Nanos) -> bool {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).filter_entry(|entry| {
        let path = entry.path();
        !node::is_made_by_any_run(path)
            && !python::is_made_by_any_install(path)
            && !["__pycache__", ".lock"].iter().any(|name| path.ends_with(name))
    });
    let mut files =
        walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    files.any(|entry| entry.metadata().map_or(true, |found| Stamp::of(&found).changed > time))
}
