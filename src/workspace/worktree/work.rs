//! What has been done in a worktree, and not brought home.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;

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

/// True also when that cannot be known.
pub fn has_commits(worktree: &Worktree, ledger: &Ledger) -> bool {
    has_own_commits(&ledger.config.env, worktree.top(), worktree.origin()).unwrap_or(true)
}

impl Work {
    pub fn of(worktree: &Worktree, ledger: &Ledger) -> Result<Self, Failure> {
        if !worktree.exists() {
            return Err(Failure::invalid(
                "This session's worktree was discarded. Use its saved patch with git apply.",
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
        let mut work = Self::default();
        for path in changed {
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
        for (path, entry) in now.unkept().filter(|(path, _)| path != Path::new(".git")) {
            let is_new_folder = base.node(&path) == Node::Absent;
            // A file that is older than the copy was moved in, and has kept its times if its folder was.
            let is_news = |found: &Metadata| {
                is_new_folder
                    || Stamp::of(found).changed > based_at
                    || found.created().is_ok_and(|made| Some(made) < copied_at)
            };
            let folder = worktree.top().join(&path);
            match entry.node.unkept() {
                Some(Why::IgnoredFolder) if policy::is_dependency_folder(&folder) => {
                    work.ignored.extend(loose_files_in(&folder).map(|name| path.join(name)));
                }
                Some(Why::IgnoredFolder) if has_file(&folder, is_news) => work.ignored.push(path),
                Some(Why::Unlisted) if has_file(&folder, is_news) => work.surplus.push(path),
                _ => {}
            }
        }

        let named = || work.deltas.iter().flat_map(|it| [it.before, it.after]).filter_map(Node::blob);
        named().try_for_each(|blob| blobs.adopt(blob, &worktree.base_blobs()))?;
        ledger.fetch_blobs(named(), &blobs, &base)?;
        Ok(work)
    }
}

/// The files that someone has put at the top of cargo's `target`, which is a cache apart from those.
fn loose_files_in(folder: &Path) -> impl Iterator<Item = String> {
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
