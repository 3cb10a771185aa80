//! Undoing an apply. The worktree keeps the work, so it can be applied again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layout::Worktree;
use crate::domain::Failure;
use crate::workspace::changes::{AppliedWrite, Ledger, Operation, OperationHistory, PathDelta};
use crate::workspace::locks::WorkspaceLock;
use crate::workspace::paths::{self, PathSelection};
use crate::workspace::restore::{UndoReport, UndoRequest, WritePlan, commit, roll_back_unfinished};
use crate::workspace::snapshot::Node;

/// `origin` is the session's workspace, which is the ledger's root too once the worktree has been discarded. Returns
/// `None` when no apply in effect has written what the request names.
pub fn take_back(
    worktree: Option<&Worktree>,
    origin: &Path,
    ledger: &Ledger,
    request: &UndoRequest,
) -> Result<Option<UndoReport>, Failure> {
    roll_back_unfinished(ledger)?;
    let prefix = worktree.map_or(Path::new(""), Worktree::prefix);
    if files_in_effect(&OperationHistory::read(&ledger.dir)?, origin).is_empty() {
        return Ok(None);
    }
    let _worktree =
        worktree.map(|worktree| WorkspaceLock::exclusive(&ledger.config, worktree.path())).transpose()?;
    let _origin = WorkspaceLock::exclusive(&ledger.config, origin)?;
    let mut history = OperationHistory::read(&ledger.dir)?;
    let blobs = ledger.blobs();
    let in_effect = history.applies_in_effect(origin, prefix);
    let written: Vec<_> = in_effect.keys().copied().collect();
    let select = |names: &[String]| PathSelection::new(names, &[&ledger.root, origin], &written);
    let is_written = |name: &String| select(std::slice::from_ref(name)).is_ok();
    if !request.paths.is_empty() && !request.paths.iter().any(is_written) {
        return Ok(None);
    }
    let selection = select(&request.paths)?;

    let mut plan = WritePlan::new(origin, &blobs)?;
    let mut conflicts = Vec::new();
    // For each path, the worktree's change that the earliest of the writes to be taken back had brought.
    let mut sources = HashMap::new();
    for (path, applied) in in_effect.iter().filter(|(path, _)| selection.covers(path)) {
        let current = plan.node_at(path);
        let reversal = Reversal::of(applied, current, request);
        plan.add(path, current, reversal.target);
        if let Some(earliest) = reversal.earliest {
            sources.insert(*path, earliest.source);
        }
        if reversal.has_conflict {
            conflicts.push(path.to_path_buf());
        }
    }
    plan.check();

    // What is taken back counts as unapplied again.
    let applied = plan.writes.keys().filter_map(|path| sources.get(path.as_path())?.map(PathDelta::reversed));
    let is_still_in_worktree = |path: &PathBuf| sources.get(path.as_path()).is_none_or(Option::is_some);
    let can_apply_again =
        worktree.is_some_and(Worktree::exists) && plan.writes.keys().all(is_still_in_worktree);
    let operation = Operation {
        root: origin.to_owned(),
        writes: plan.writes.values().cloned().collect(),
        undone: Vec::new(),
        applied: applied.collect(),
    };
    if !request.dry_run && !operation.writes.is_empty() {
        history.operations.push(operation);
        commit(ledger, &plan, &history)?;
    }

    let reason = "it has changed since the apply (force overwrites it, after saving it)";
    plan.refused.extend(conflicts.into_iter().map(|path| (path, reason.to_owned())));
    let mut report = UndoReport::of(&plan);
    let afterwards = if can_apply_again {
        "The worktree keeps the changes, and they can be applied again.".to_owned()
    } else {
        format!(
            "A worktree that it came from is gone, so only `understudy undo {} --redo` brings all of it back.",
            ledger.session
        )
    };
    report.notes.push(format!("This undoes the apply in {}. {afterwards}", paths::shown(origin)));
    Ok(Some(report))
}

/// How far the applies to one path can be taken back.
struct Reversal<'a> {
    target: Node,
    /// The earliest of the writes that are taken back.
    earliest: Option<&'a AppliedWrite<'a>>,
    has_conflict: bool,
}

impl<'a> Reversal<'a> {
    fn of(writes: &'a [AppliedWrite<'a>], current: Node, request: &UndoRequest) -> Self {
        let mut reversal = Self { target: current, earliest: None, has_conflict: false };
        for applied in writes.iter().rev() {
            let write = applied.write;
            if request.force || reversal.target == write.after || reversal.target == write.before {
                reversal.target = write.before;
                reversal.earliest = Some(applied);
            } else if write.is_file() {
                reversal.has_conflict = true;
                break;
            }
        }
        reversal
    }
}

/// The files in `origin` that the session's applies have written, and that have not been taken back.
pub fn applied_files(origin: &Path, ledger: &Ledger) -> Result<Vec<String>, Failure> {
    let history = OperationHistory::read(&ledger.dir)?;
    Ok(files_in_effect(&history, origin).into_iter().map(paths::shown).collect())
}

fn files_in_effect<'a>(history: &'a OperationHistory, origin: &Path) -> Vec<&'a Path> {
    let mut in_effect = history.applies_in_effect(origin, Path::new(""));
    in_effect.retain(|_, writes| writes.iter().any(|applied| applied.write.is_file()));
    in_effect.into_keys().collect()
}

/// The place that the session's next apply will have in its history.
pub fn next_operation(ledger: &Ledger) -> Result<usize, Failure> {
    Ok(OperationHistory::read(&ledger.dir)?.operations.len())
}

/// For an apply that something other than [`take_back`] has reverted. The files that are no longer as it left them count as
/// unapplied again. Nothing in `origin` is written.
pub fn note_reverted(worktree: Option<&Worktree>, origin: &Path, ledger: &Ledger) -> Result<(), Failure> {
    let mut history = OperationHistory::read(&ledger.dir)?;
    let blobs = ledger.blobs();
    let plan = WritePlan::new(origin, &blobs)?;
    let mut operation =
        Operation { root: origin.to_owned(), writes: Vec::new(), undone: Vec::new(), applied: Vec::new() };
    let prefix = worktree.map_or(Path::new(""), Worktree::prefix);
    for (path, applied) in history.applies_in_effect(origin, prefix) {
        let first = &applied[0];
        let last = &applied[applied.len() - 1];
        if plan.node_at(path) != last.write.after {
            operation.writes.push(PathDelta {
                path: path.to_owned(),
                before: last.write.after,
                after: first.write.before,
            });
            operation.applied.extend(first.source.map(PathDelta::reversed));
        }
    }
    if operation.writes.is_empty() {
        return Ok(());
    }
    history.operations.push(operation);
    history.save().map_err(Failure::cannot("record that an apply was taken back"))
}
