//! Taking back the latest undo or apply.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::notice::leave_notice;
use super::plan::WritePlan;
use super::transaction::{commit, roll_back_unfinished};
use super::undo::UndoReport;
use crate::domain::Failure;
use crate::files;
use crate::workspace::blobs::BlobId;
use crate::workspace::changes::{Ledger, Operation, OperationHistory, PathDelta, numbered, write_deltas};
use crate::workspace::locks::WorkspaceLock;
use crate::workspace::paths;

/// What a redo does with a file that has changed since.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Redo {
    /// It stays as it is, and the next redo tries it again.
    Carefully,
    /// It is saved and overwritten.
    ByForce,
}

/// Brings back what the latest undo or apply overwrote. Once all of that is back, repeating it goes further.
pub fn redo(ledger: &Ledger, manner: Redo) -> Result<UndoReport, Failure> {
    roll_back_unfinished(ledger)?;
    let _lock = WorkspaceLock::exclusive(&ledger.config, &ledger.root)?;
    let mut history = OperationHistory::read(&ledger.dir)?;
    let operation = remove_latest(ledger, &mut history)?;
    let kind = OperationKind::of(&operation, &history);
    let is_in_session_root = operation.root == ledger.root;
    let _origin = if is_in_session_root {
        None
    } else {
        Some(WorkspaceLock::exclusive(&ledger.config, &operation.root)?)
    };

    let blobs = ledger.blobs();
    let mut plan = WritePlan::new(&operation.root, &blobs)?;
    let changed_since = plan.reverse(&operation.writes);
    for write in &changed_since {
        if manner == Redo::ByForce {
            plan.add(&write.path, plan.node_at(&write.path), write.before);
        } else {
            let reason = "it has changed since (put it back and redo again, or add --force)";
            plan.refused.insert(write.path.clone(), reason.into());
        }
    }
    plan.check();
    if manner == Redo::Carefully && !plan.refused.is_empty() {
        history.operations.push(remainder(ledger, &operation, &plan)?);
    }
    // With its worktree gone, what the apply brought is nowhere else.
    let patch = if kind == OperationKind::Apply && (is_in_session_root || operation.applied.is_empty()) {
        Some(
            save_patch(ledger, &operation)
                .map_err(Failure::cannot("save the changes that would be taken back"))?,
        )
    } else {
        None
    };
    commit(ledger, &plan, &history)?;

    let mut report = UndoReport::of(&plan);
    report.notes.extend(where_other_versions_are(&operation, &changed_since, &plan));
    let root = operation.root.display();
    match kind {
        OperationKind::Undo => {
            leave_notice(ledger, "An undo was taken back, so these files have your changes again", &plan)
        }
        OperationKind::UndoOfApply => report.notes.push(format!("The changes are applied again in {root}.")),
        OperationKind::Apply => report.notes.push(format!("Took back the last apply in {root}.")),
    }
    if let Some(file) = patch {
        report.notes.push(format!("Its worktree is gone, so its changes are saved in {}.", file.display()));
    }
    Ok(report)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OperationKind {
    Undo,
    Apply,
    UndoOfApply,
}

impl OperationKind {
    /// `earlier` is the history without `act`.
    fn of(operation: &Operation, earlier: &OperationHistory) -> Self {
        if operation.is_undo() {
            return Self::Undo;
        }
        let in_effect = earlier.applies_in_effect(&operation.root, Path::new(""));
        let leads_back = |write: &PathDelta| {
            let Some(writes) = in_effect.get(write.path.as_path()) else { return false };
            writes.iter().any(|other| other.write.before == write.after)
        };
        if operation.writes.iter().all(leads_back) { Self::UndoOfApply } else { Self::Apply }
    }
}

/// Takes the latest undo or apply that wrote anything out of `history`.
fn remove_latest(ledger: &Ledger, history: &mut OperationHistory) -> Result<Operation, Failure> {
    let Some(latest) = history.operations.iter().rposition(|operation| !operation.writes.is_empty()) else {
        return Err(Failure::invalid(
            format!("Session {} has no undo or apply to take back.", ledger.session),
            "Leave out --redo.",
        ));
    };
    let mut operation = history.operations.remove(latest);
    // A store that has moved has taken its worktrees along, and left a link.
    if operation.is_undo() && dunce::canonicalize(&operation.root).is_ok_and(|real| real == ledger.root) {
        operation.root.clone_from(&ledger.root);
    }
    Ok(operation)
}

/// A note for each version that is now only in our blobs: one that could not be put back, or one that force overwrote.
fn where_other_versions_are(
    operation: &Operation,
    changed_since: &[&PathDelta],
    plan: &WritePlan,
) -> Vec<String> {
    let note = |which: &str, write: &PathDelta| {
        let file = plan.blobs.path(write.before.blob()?);
        Some(format!("{which} version of {} is {}.", paths::listed([&write.path]), file.display()))
    };
    let refused = operation.writes.iter().filter(|write| plan.refused.contains_key(&write.path));
    let overwritten = changed_since.iter().filter_map(|write| plan.writes.get(&write.path));
    let mut notes: Vec<_> = refused.filter_map(|write| note("The saved", write)).collect();
    notes.extend(overwritten.filter_map(|write| note("The overwritten", write)));
    notes
}

fn save_patch(ledger: &Ledger, operation: &Operation) -> io::Result<PathBuf> {
    let mut patch = Vec::new();
    write_deltas(ledger, &operation.writes, &operation.root, &mut patch)?;
    let file =
        ledger.dir.with_file_name(format!("taken-back-{}.patch", &BlobId::of(&patch).to_string()[..8]));
    files::replace(&file, &patch)?;
    Ok(file)
}

/// The part of `act` that stays in effect, because the plan could not take it back.
fn remainder(ledger: &Ledger, operation: &Operation, plan: &WritePlan) -> Result<Operation, Failure> {
    let left: HashSet<&Path> = plan.refused.keys().flat_map(|path| path.ancestors()).collect();
    let turns = ledger.turns(None)?;
    let steps_left = numbered(&turns).filter(|(_, step)| plan.refused.contains_key(&step.path));
    let steps_left: HashSet<_> = steps_left.map(|(id, _)| id).collect();
    // An applied path starts at the top of the worktree, so it is the shortest that ends in the written one.
    let applied_as = |path: &PathBuf| {
        let ending_so = operation.applied.iter().filter(|delta| delta.path.ends_with(path));
        ending_so.min_by_key(|delta| delta.path.as_os_str().len()).cloned()
    };
    Ok(Operation {
        root: operation.root.clone(),
        writes: operation
            .writes
            .iter()
            .filter(|write| left.contains(write.path.as_path()))
            .cloned()
            .collect(),
        undone: operation.undone.iter().copied().filter(|id| steps_left.contains(id)).collect(),
        applied: plan.refused.keys().filter_map(applied_as).collect(),
    })
}
