//! Removing a worktree, and keeping the work that is in it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::contents::WorktreeContents;
use super::layout::{Worktree, forget_worktree};
use super::repository::linked_worktrees;
use super::surroundings::return_outside_installs;
use super::work::{UnappliedWork, has_commits};
use crate::domain::Failure;
use crate::files;
use crate::workspace::changes::{Ledger, PathDelta, write_deltas};
use crate::workspace::locks::WorkspaceLock;
use crate::workspace::paths;
use crate::workspace::restore::roll_back_unfinished;

/// Where the work of a discarded worktree was saved.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Discarded {
    pub patch: Option<PathBuf>,
    /// On what a patch cannot carry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The copy is renamed in one step, and only then thinned out. So a kill loses nothing, and never leaves
/// half a worktree, which would read as deletions.
pub fn discard(worktree: &Worktree, ledger: &Ledger) -> Result<Discarded, Failure> {
    roll_back_unfinished(ledger)?;
    let _lock = WorkspaceLock::exclusive(&ledger.config, worktree.top())?;
    let mut discarded = Discarded::default();
    if worktree.exists() {
        let work = UnappliedWork::of(worktree, ledger)?;
        discarded = save(worktree, ledger, work).map_err(Failure::cannot("save the worktree's changes"))?;
    }
    // A worker that was killed has not done this.
    discarded.notes.extend(return_outside_installs(worktree, &ledger.config.env, ""));
    worktree.remove().map_err(Failure::cannot("remove the worktree"))?;
    forget_worktree(&ledger.dir)?;
    Ok(discarded)
}

fn save(worktree: &Worktree, ledger: &Ledger, work: UnappliedWork) -> io::Result<Discarded> {
    let folder = unused_name(worktree.top());
    let deltas: Vec<_> = work.deltas.into_iter().filter(PathDelta::is_file).collect();
    let mut discarded = Discarded::default();
    let mut beyond_patch = [work.ignored, work.surplus].concat();
    if !deltas.is_empty() {
        let draft = tempfile::NamedTempFile::new_in(folder.parent().unwrap_or(&folder))?;
        let mut out = BufWriter::new(draft.as_file());
        beyond_patch.extend(write_deltas(ledger, &deltas, worktree.source(), &mut out)?);
        out.flush()?;
        drop(out);
        if draft.as_file().metadata()?.len() > 0 {
            draft.persist(folder.with_extension("patch"))?;
            discarded.patch = Some(folder.with_extension("patch"));
        }
    }
    beyond_patch.retain(|path| worktree.top().join(path).symlink_metadata().is_ok());
    let lead = format!("These are not in a patch, and were moved to {}", folder.display());
    discarded.notes.extend(paths::note(&lead, &beyond_patch));
    if has_commits(worktree, ledger) {
        let git = folder.join(".git");
        discarded.notes.push(format!(
            "Its commits, stashes and staged changes are in {}, which git can fetch from.",
            git.display()
        ));
    }

    let lead = "The agent made these git worktrees, which stay where they are";
    discarded.notes.extend(paths::note(lead, linked_worktrees(worktree.top())));

    let copied = WorktreeContents::read(&worktree.contents_file())?.repositories;
    let repositories: Vec<_> =
        copied.iter().map(|repository| repository.path.join(".git")).chain([".git".into()]).collect();
    fs::rename(worktree.top(), &folder)?;
    let changed = deltas.iter().map(|delta| delta.path.as_path());
    let kept: HashSet<_> =
        beyond_patch.iter().chain(&repositories).map(PathBuf::as_path).chain(changed).collect();
    let above: HashSet<_> = kept.iter().flat_map(|path| paths::folders_above(path)).collect();
    if let Err(error) = remove_the_rest(&folder, Path::new(""), &kept, &above) {
        tracing::debug!("{} keeps more than it needs to: {error}", folder.display());
    }
    Ok(discarded)
}

/// `discarded`, and for a session's later worktrees `discarded-2` and so on.
fn unused_name(top: &Path) -> PathBuf {
    let mut name = top.with_file_name("discarded");
    for number in 2.. {
        if !name.exists() && !name.with_extension("patch").exists() {
            break;
        }
        name = top.with_file_name(format!("discarded-{number}"));
    }
    name
}

/// Removes all in `folder` but what is `kept`, and the folders `above` that. Paths count from `top`.
fn remove_the_rest(
    top: &Path,
    folder: &Path,
    kept: &HashSet<&Path>,
    above: &HashSet<&Path>,
) -> io::Result<()> {
    for entry in fs::read_dir(top.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if kept.contains(path.as_path()) {
            continue;
        }
        match entry.file_type()?.is_dir() {
            true if above.contains(path.as_path()) => remove_the_rest(top, &path, kept, above)?,
            true => files::remove_tree(&entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}
