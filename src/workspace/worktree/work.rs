//! What has been done in a worktree, and not brought home.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;

use super::contents::Contents;
use super::copy::Worktree;
use super::repository::{has_own_commits, linked_worktrees};
use crate::domain::Failure;
use crate::workspace::changes::{Delta, History, Ledger};
use crate::workspace::codec;
use crate::workspace::snapshot::{Node, Scan, Snapshot, Why};
use crate::workspace::stamp::Stamp;
use crate::{files, policy};

/// Paths are relative to the worktree's top.
#[derive(Default)]
pub struct Work {
    /// Their content is in the ledger's blobs.
    pub deltas: Vec<Delta>,
    /// Ignored files and folders that hold something new, other than dependencies and caches.
    pub ignored: Vec<PathBuf>,
    /// Folders and files that changed among too many to keep.
    pub surplus: Vec<PathBuf>,
}

/// True also when that cannot be known.
pub fn has_unapplied_work(worktree: &Worktree, ledger: &Ledger) -> bool {
    let has_no_files = |work: Work| {
        !work.deltas.iter().any(Delta::is_file) && work.ignored.is_empty() && work.surplus.is_empty()
    };
    worktree.exists()
        && (!linked_worktrees(worktree.top()).is_empty()
            || has_commits(worktree, ledger)
            || !Work::of(worktree, ledger).is_ok_and(has_no_files))
}

/// How many files an apply would bring home. `None` when that cannot be known.
pub fn count_unapplied_files(worktree: &Worktree, ledger: &Ledger) -> Option<usize> {
    Some(Work::of(worktree, ledger).ok()?.deltas.iter().filter(|delta| delta.is_file()).count())
}

/// True also when that cannot be known.
pub fn has_commits(worktree: &Worktree, ledger: &Ledger) -> bool {
    let Ok(Contents { repositories, .. }) = Contents::read(&worktree.contents_file()) else { return true };
    let has_own = |path: &Path, tips: &[String]| {
        has_own_commits(&ledger.config.env, &worktree.top().join(path), &worktree.source().join(path), tips)
            .unwrap_or(true)
    };
    match repositories.is_empty() {
        true => has_own(Path::new(""), &[]),
        false => repositories.iter().any(|it| has_own(&it.path, &it.starting_tips)),
    }
}

impl Work {
    pub fn of(worktree: &Worktree, ledger: &Ledger) -> Result<Self, Failure> {
        if !worktree.exists() {
            return Err(Failure::invalid(
                "This session's worktree was discarded.",
                "Use its saved patch with git apply.",
            ));
        }
        let history = History::read(&ledger.dir)?;
        Self::compare(worktree, ledger, &history).map_err(Failure::cannot("read the worktree"))
    }

    fn compare(worktree: &Worktree, ledger: &Ledger, history: &History) -> io::Result<Self> {
        let (base, blobs): (Snapshot, _) = (codec::read(&worktree.base_file())?, ledger.blobs());
        let now = worktree.scanner(&ledger.config)?.snapshot(Scan::against(&base, &blobs))?;
        let (mut changed, applied) = (base.differences(&now), history.applied());
        changed.extend(applied.keys().cloned());
        // These count as ignored folders, as they do to git.
        let self_ignoring = |snapshot: &Snapshot| -> Vec<PathBuf> {
            snapshot.folders.iter().filter(|it| it.ignores_itself()).map(|it| it.path.clone()).collect()
        };
        let is_kept_now = |folder: &PathBuf| now.folder(folder).is_some_and(|it| !it.entries.is_empty());
        let caches = self_ignoring(&now);
        let former_caches: Vec<_> = self_ignoring(&base).into_iter().filter(|it| !is_kept_now(it)).collect();
        let is_in_cache =
            |path: &Path| caches.iter().chain(&former_caches).any(|cache| path.starts_with(cache));
        let was_kept = |path: &PathBuf| base.node(path).blob().is_some();

        let mut work = Self::default();
        for path in changed.into_iter().filter(|path| !is_in_cache(path) || was_kept(path)) {
            let before = applied.get(&path).copied().unwrap_or_else(|| base.node(&path));
            let after = now.node(&path);
            match before.unkept().or(after.unkept()) {
                Some(Why::IgnoredFolder | Why::Unlisted) => {}
                Some(Why::Ignored) if after == Node::Absent || policy::is_disposable_file(&path) => {}
                Some(Why::Ignored) => work.ignored.push(path),
                Some(Why::TooMany) => work.surplus.push(path),
                None if before == after => {}
                _ => work.deltas.push(Delta { path, before, after }),
            }
        }
        work.surplus = now.folders_for(work.surplus.iter().map(PathBuf::as_path)).into_iter().collect();

        // The base's own file was dated by the same clock as the files that it describes.
        let based_at = Stamp::of(&fs::metadata(worktree.base_file())?).changed;
        let copied_at = fs::metadata(worktree.top())?.created().ok();
        let contents = Contents::read(&worktree.contents_file())?;
        let unkept = now.unkept().filter(|(path, _)| !path.ends_with(".git") && !is_in_cache(path));
        let unkept = unkept.map(|(path, entry)| (path, entry.node.unkept()));
        for (path, why) in unkept.chain(caches.iter().map(|cache| (cache.clone(), Some(Why::IgnoredFolder))))
        {
            let copied_until = contents.copied_until(&path);
            let is_new_folder = base.node(&path) == Node::Absent && copied_until == 0;
            // Elsewhere, what we have copied is as old as its original.
            let has_own_birth_times = cfg!(target_os = "linux") || copied_until == 0;
            // A file that is older than the copy was moved in, and has kept its times if its folder was.
            let is_news = |found: &Metadata| {
                is_new_folder
                    || Stamp::of(found).changed > based_at.max(copied_until)
                    || (has_own_birth_times && found.created().is_ok_and(|made| Some(made) < copied_at))
            };
            let folder = worktree.top().join(&path);
            match why {
                Some(Why::IgnoredFolder) if policy::is_dependency_folder(&folder) => {
                    work.ignored.extend(loose_files_in(&folder).map(|name| path.join(name)));
                }
                Some(Why::IgnoredFolder) if has_file(&folder, is_news) => work.ignored.push(path),
                Some(Why::Unlisted) if has_file(&folder, is_news) => work.surplus.push(path),
                _ => {}
            }
        }
        // A repository that the agent has made is work of its own.
        let new_repositories = now.unkept().map(|(path, _)| path).filter(|path| path.ends_with(".git"));
        work.ignored
            .extend(new_repositories.filter(|it| it != Path::new(".git") && base.node(it) == Node::Absent));

        let named = || work.deltas.iter().flat_map(|it| [it.before, it.after]).filter_map(Node::blob);
        named().try_for_each(|blob| blobs.adopt(blob, &worktree.base_blobs()))?;
        ledger.fetch_blobs(named(), &blobs, &base)?;
        Ok(work)
    }
}

/// The files that someone has put at the top of cargo's `target`, which is a cache apart from those.
pub fn loose_files_in(folder: &Path) -> impl Iterator<Item = String> {
    let names = if folder.ends_with("target") { files::names_in(folder) } else { Vec::new() };
    names
        .into_iter()
        .filter(|name| !name.starts_with('.') && name != "CACHEDIR.TAG" && folder.join(name).is_file())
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
