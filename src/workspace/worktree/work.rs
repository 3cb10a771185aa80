//! What has been done in a worktree, and not applied.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;

use super::contents::WorktreeContents;
use super::layout::Worktree;
use super::repository::{has_own_commits, linked_worktrees};
use crate::domain::Failure;
use crate::policy;
use crate::workspace::changes::{Ledger, OperationHistory, PathDelta};
use crate::workspace::codec;
use crate::workspace::ecosystems::cargo;
use crate::workspace::snapshot::{Node, Scan, Snapshot, WhyUnkept};
use crate::workspace::stamp::Stamp;

/// Paths are relative to the worktree's top.
#[derive(Default)]
pub struct UnappliedWork {
    /// Their content is in the ledger's blobs.
    pub deltas: Vec<PathDelta>,
    /// Ignored files and folders that hold something new, other than dependencies and caches.
    pub ignored: Vec<PathBuf>,
    /// Folders and files that changed among too many to keep.
    pub surplus: Vec<PathBuf>,
}

/// True also when that cannot be known.
pub fn has_unapplied_work(worktree: &Worktree, ledger: &Ledger) -> bool {
    let has_no_files = |work: UnappliedWork| {
        !work.deltas.iter().any(PathDelta::is_file) && work.ignored.is_empty() && work.surplus.is_empty()
    };
    worktree.exists()
        && (!linked_worktrees(worktree.top()).is_empty()
            || has_commits(worktree, ledger)
            || !UnappliedWork::of(worktree, ledger).is_ok_and(has_no_files))
}

/// How many files an apply would bring. `None` when that cannot be known.
pub fn count_unapplied_files(worktree: &Worktree, ledger: &Ledger) -> Option<usize> {
    Some(UnappliedWork::of(worktree, ledger).ok()?.deltas.iter().filter(|delta| delta.is_file()).count())
}

/// True also when that cannot be known.
pub fn has_commits(worktree: &Worktree, ledger: &Ledger) -> bool {
    let Ok(WorktreeContents { repositories, .. }) = WorktreeContents::read(&worktree.contents_file()) else {
        return true;
    };
    let has_own = |path: &Path, tips: &[String]| {
        has_own_commits(&ledger.config.env, &worktree.top().join(path), &worktree.source().join(path), tips)
            .unwrap_or(true)
    };
    // A worktree that an earlier version made has no list of its repositories.
    if repositories.is_empty() {
        return has_own(Path::new(""), &[]);
    }
    repositories.iter().any(|copied| has_own(&copied.path, &copied.starting_tips))
}

impl UnappliedWork {
    pub fn of(worktree: &Worktree, ledger: &Ledger) -> Result<Self, Failure> {
        if !worktree.exists() {
            return Err(Failure::invalid(
                "This session's worktree was discarded.",
                "Use its saved patch with git apply.",
            ));
        }
        let history = OperationHistory::read(&ledger.dir)?;
        Self::compare(worktree, ledger, &history).map_err(Failure::cannot("read the worktree"))
    }

    fn compare(worktree: &Worktree, ledger: &Ledger, history: &OperationHistory) -> io::Result<Self> {
        let base: Snapshot = codec::read(&worktree.base_file())?;
        let blobs = ledger.blobs();
        let now = worktree.scanner(&ledger.config)?.snapshot(Scan::against(&base, &blobs))?;
        let snapshots = BaseAndNow::new(&base, &now);

        let mut work = Self::default();
        work.add_differences(&snapshots, &history.applied());
        work.add_folders_with_new_files(&snapshots, worktree)?;
        work.add_new_repositories(&snapshots);

        let named = || work.deltas.iter().flat_map(PathDelta::blobs);
        named().try_for_each(|blob| blobs.adopt(blob, &worktree.base_blobs()))?;
        ledger.fetch_blobs(named(), &blobs, &base)?;
        Ok(work)
    }

    /// A path that has been applied is compared with how it was then, and not with the base.
    fn add_differences(&mut self, snapshots: &BaseAndNow, applied: &BTreeMap<PathBuf, Node>) {
        let BaseAndNow { base, now, .. } = snapshots;
        let mut changed = base.differences(now);
        changed.extend(applied.keys().cloned());
        for path in changed {
            if snapshots.is_in_cache(&path) && !base.node(&path).has_content() {
                continue;
            }
            let before = applied.get(&path).copied().unwrap_or_else(|| base.node(&path));
            let after = now.node(&path);
            match before.unkept().or(after.unkept()) {
                Some(WhyUnkept::IgnoredFolder | WhyUnkept::Unlisted) => {}
                Some(WhyUnkept::Ignored) if after == Node::Absent || policy::is_disposable_file(&path) => {}
                Some(WhyUnkept::Ignored) => self.ignored.push(path),
                Some(WhyUnkept::TooMany) => self.surplus.push(path),
                None if before == after => {}
                _ => self.deltas.push(PathDelta { path, before, after }),
            }
        }
        self.surplus = now.folders_for(self.surplus.iter().map(PathBuf::as_path)).into_iter().collect();
    }

    /// Snapshots do not look into ignored or unlisted folders, so file times must tell what is new in those.
    fn add_folders_with_new_files(&mut self, snapshots: &BaseAndNow, worktree: &Worktree) -> io::Result<()> {
        // The base's own file was dated by the same clock as the files that it describes.
        let based_at = Stamp::of(&fs::metadata(worktree.base_file())?).changed;
        let copied_at = fs::metadata(worktree.top())?.created().ok();
        let contents = WorktreeContents::read(&worktree.contents_file())?;
        for (path, why) in snapshots.unkept_now() {
            let copied_until = contents.copied_until(&path);
            let is_new_folder = snapshots.base.node(&path) == Node::Absent && copied_until == 0;
            // Elsewhere, what we have copied is as old as its original.
            let has_own_birth_times = cfg!(target_os = "linux") || copied_until == 0;
            // A file that is older than the copy was moved in, and has kept its times if its folder was.
            let is_new = |found: &Metadata| {
                is_new_folder
                    || Stamp::of(found).changed > based_at.max(copied_until)
                    || (has_own_birth_times && found.created().is_ok_and(|made| Some(made) < copied_at))
            };
            let folder = worktree.top().join(&path);
            match why {
                WhyUnkept::IgnoredFolder if policy::is_dependency_folder(&folder) => {
                    self.ignored.extend(cargo::loose_files_in(&folder).iter().map(|name| path.join(name)));
                }
                WhyUnkept::IgnoredFolder if has_file(&folder, is_new) => self.ignored.push(path),
                WhyUnkept::Unlisted if has_file(&folder, is_new) => self.surplus.push(path),
                _ => {}
            }
        }
        Ok(())
    }

    /// A repository that the agent has made is work of its own.
    fn add_new_repositories(&mut self, snapshots: &BaseAndNow) {
        for (path, _) in snapshots.now.unkept() {
            let is_inner_repository = path.ends_with(".git") && path != Path::new(".git");
            if is_inner_repository && snapshots.base.node(&path) == Node::Absent {
                self.ignored.push(path);
            }
        }
    }
}

/// A worktree as it began and as it is.
struct BaseAndNow<'a> {
    base: &'a Snapshot,
    now: &'a Snapshot,
    /// The folders that ignore themselves. They count as ignored folders, as they do to git.
    caches: Vec<PathBuf>,
    /// Those that did so in the base, and are now empty or gone.
    former_caches: Vec<PathBuf>,
}

impl<'a> BaseAndNow<'a> {
    fn new(base: &'a Snapshot, now: &'a Snapshot) -> Self {
        let self_ignoring = |snapshot: &Snapshot| -> Vec<PathBuf> {
            let folders = snapshot.folders.iter().filter(|folder| folder.ignores_itself());
            folders.map(|folder| folder.path.clone()).collect()
        };
        let mut former_caches = self_ignoring(base);
        former_caches.retain(|path| now.folder(path).is_none_or(|folder| folder.entries.is_empty()));
        Self { base, now, caches: self_ignoring(now), former_caches }
    }

    fn is_in_cache(&self, path: &Path) -> bool {
        self.caches.iter().chain(&self.former_caches).any(|cache| path.starts_with(cache))
    }

    /// What is there now and is not kept, apart from git's own folders. Each cache is listed as one ignored folder.
    fn unkept_now(&self) -> Vec<(PathBuf, WhyUnkept)> {
        let mut unkept = Vec::new();
        for (path, entry) in self.now.unkept() {
            if let Node::Unkept(why) = entry.node
                && !path.ends_with(".git")
                && !self.is_in_cache(&path)
            {
                unkept.push((path, why));
            }
        }
        unkept.extend(self.caches.iter().map(|cache| (cache.clone(), WhyUnkept::IgnoredFolder)));
        unkept
    }
}

/// Whether a folder has such a file, among those that no tool would make again.
fn has_file(folder: &Path, is_wanted: impl Fn(&Metadata) -> bool) -> bool {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).filter_entry(|entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_dependency = is_folder && policy::is_dependency_folder(entry.path());
        !is_dependency && !policy::is_disposable_file(entry.file_name().as_ref())
    });
    // What cannot be read may be anything.
    walk.build().any(|entry| {
        entry.and_then(|entry| entry.metadata()).map_or(true, |found| !found.is_dir() && is_wanted(&found))
    })
}
