//! Merging a worktree's changes into its origin.

use serde::Serialize;

use super::delivery::drop_unchanged;
use super::layout::Worktree;
use super::work::UnappliedWork;
use crate::domain::Failure;
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::changes::{Ledger, Operation, OperationHistory, PathDelta};
use crate::workspace::locks::WorkspaceLock;
use crate::workspace::paths::{self, PathSelection};
use crate::workspace::restore::{WritePlan, commit, roll_back_unfinished};
use crate::workspace::snapshot::Node;

const CONFLICT: &str = "both sides changed it in ways that do not merge";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ApplyReport {
    pub applied: Vec<String>,
    /// If there are any, nothing was applied.
    pub conflicts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Merges the changes under `paths`, or all of them, into the origin's files: all or nothing.
/// An undo takes it back.
pub fn apply(worktree: &Worktree, ledger: &Ledger, paths: &[String]) -> Result<ApplyReport, Failure> {
    roll_back_unfinished(ledger)?;
    let _worktree = WorkspaceLock::exclusive(&ledger.config, worktree.path())?;
    let _origin = WorkspaceLock::exclusive(&ledger.config, worktree.origin())?;
    let work = UnappliedWork::of(worktree, ledger)?;
    let mut history = OperationHistory::read(&ledger.dir)?;

    // The worktree copies a whole repository, of which the origin may be only one folder.
    let mut inside = Vec::new();
    let mut outside = Vec::new();
    for delta in &work.deltas {
        match delta.path.strip_prefix(worktree.prefix()) {
            Ok(path) => inside.push((path, delta)),
            Err(_) => outside.push(delta),
        }
    }
    let changed: Vec<_> = inside.iter().map(|(path, _)| *path).collect();
    let selection = PathSelection::new(paths, &[worktree.path(), worktree.origin()], &changed)?;
    // An empty path is the origin's own folder, which is never written.
    inside.retain(|(path, _)| path.file_name().is_some());
    let chosen: Vec<_> = inside.iter().filter(|(path, _)| selection.covers(path)).collect();

    let blobs = ledger.blobs();
    let mut plan = WritePlan::new(worktree.origin(), &blobs)?;
    for (path, delta) in &chosen {
        let (ours, bytes) = plan.read(path);
        match merge(delta, ours, &bytes, &blobs) {
            Ok(merged) => plan.add(path, ours, merged),
            Err(reason) => drop(plan.refused.insert(path.to_path_buf(), reason)),
        }
    }
    plan.check();
    if plan.refused.is_empty() && !chosen.is_empty() {
        history.operations.push(Operation {
            root: worktree.origin().to_owned(),
            writes: plan.writes.values().cloned().collect(),
            undone: Vec::new(),
            applied: chosen.iter().map(|(_, delta)| (*delta).clone()).collect(),
        });
        commit(ledger, &plan, &history)?;
    }

    let mut report = ApplyReport { notes: plan.refusals(), ..ApplyReport::default() };
    if plan.refused.is_empty() {
        report.applied = plan.files();
        if chosen.len() == inside.len() {
            report.notes.extend(drop_dependencies(worktree));
        }
    } else {
        report.conflicts = plan.refused.keys().map(|path| paths::shown(path)).collect();
        report
            .notes
            .push("Nothing was applied. Resolve the conflicts, or choose the other files with paths.".into());
    }
    report.notes.extend(notes_on_the_rest(&work, &outside));
    Ok(report)
}

/// On the work that no apply brings.
fn notes_on_the_rest(work: &UnappliedWork, outside: &[&PathDelta]) -> Vec<String> {
    let outside = outside.iter().filter(|delta| delta.is_file()).map(|delta| &delta.path);
    let notes = [
        paths::note("Ignored files changed in the worktree and are not applied", &work.ignored),
        paths::note(
            "These hold too many files to apply, and have to be copied from the worktree by hand",
            &work.surplus,
        ),
        paths::note("Files outside the workspace changed and are not applied", outside),
    ];
    notes.into_iter().flatten().collect()
}

/// Returns a note on the dependencies that stay.
fn drop_dependencies(worktree: &Worktree) -> Option<String> {
    let lead = "Packages were installed or edited in these, which are not applied, so install them in the workspace too";
    match drop_unchanged(worktree) {
        Ok(changed) => paths::note(lead, changed),
        Err(error) => Some(format!("The worktree's dependencies could not be removed: {error}.")),
    }
}

/// What the origin should hold, given that it holds `ours` and the worktree made `change`.
fn merge(change: &PathDelta, ours: Node, our_bytes: &[u8], blobs: &Blobs) -> Result<Node, String> {
    let (base, theirs) = (change.before, change.after);
    match (base, ours, theirs) {
        (Node::Unkept(_), ..) | (.., Node::Unkept(_)) => {
            Err("it is too large or unreadable, and must be copied by hand".into())
        }
        _ if ours == base || ours == theirs => Ok(theirs),
        _ if !change.is_file() && !ours.is_file() => Ok(ours),
        (Node::Folder { .. }, Node::Folder { .. }, _) => Ok(theirs),
        (
            Node::File { blob: base_blob, mode: base_mode },
            Node::File { blob: our_blob, mode: our_mode },
            Node::File { blob: their_blob, mode: their_mode },
        ) => {
            let mode = pick(base_mode, our_mode, their_mode).ok_or(CONFLICT)?;
            let blob = merge_contents([base_blob, our_blob, their_blob], our_bytes, blobs)?;
            Ok(Node::File { blob, mode })
        }
        _ => Err(CONFLICT.into()),
    }
}

/// The result is in `blobs`, as `base` and `theirs` are already.
fn merge_contents(
    [base, ours, theirs]: [BlobId; 3],
    our_bytes: &[u8],
    blobs: &Blobs,
) -> Result<BlobId, String> {
    let add = |bytes: &[u8]| blobs.add(bytes).map_err(|error| error.to_string());
    let get = |blob| blobs.get(blob).map_err(|error| error.to_string());
    if let Some(picked) = pick(base, ours, theirs) {
        return if picked == ours { add(our_bytes) } else { Ok(picked) };
    }
    let base_bytes = get(base)?;
    let their_bytes = get(theirs)?;
    let is_binary = [&base_bytes, our_bytes, &their_bytes].iter().any(|bytes| bytes.contains(&0));
    if is_binary {
        return Err(CONFLICT.into());
    }
    let merged = diffy::merge_bytes(&base_bytes, our_bytes, &their_bytes).map_err(|_| CONFLICT)?;
    add(&merged)
}

/// The side that changed, unless both did and disagree.
fn pick<T: PartialEq>(base: T, ours: T, theirs: T) -> Option<T> {
    if ours == base || ours == theirs { Some(theirs) } else { (theirs == base).then_some(ours) }
}
