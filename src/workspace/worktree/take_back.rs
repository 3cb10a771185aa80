//! Undoing an apply. The worktree keeps the work, so it can be applied again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::copy::Worktree;
use crate::domain::Failure;
use crate::workspace::changes::{Act, Delta, History, Landed, Ledger};
use crate::workspace::locks::Claim;
use crate::workspace::paths::{self, Selection};
use crate::workspace::restore::{Plan, UndoReport, UndoRequest, commit, roll_back_unfinished};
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
    if files_in_effect(&History::read(&ledger.dir)?, origin).is_empty() {
        return Ok(None);
    }
    let _worktree = worktree.map(|worktree| Claim::sole(&ledger.config, worktree.path())).transpose()?;
    let _origin = Claim::sole(&ledger.config, origin)?;
    let mut history = History::read(&ledger.dir)?;
    let blobs = ledger.blobs();
    let in_effect = history.applies_in_effect(origin, prefix);
    let written: Vec<_> = in_effect.keys().copied().collect();
    let select = |names: &[String]| Selection::new(names, &[&ledger.root, origin], &written);
    let is_written = |name: &String| select(std::slice::from_ref(name)).is_ok();
    if !request.paths.is_empty() && !request.paths.iter().any(is_written) {
        return Ok(None);
    }
    let selection = select(&request.paths)?;

    let mut plan = Plan::new(origin, &blobs)?;
    let mut conflicts = Vec::new();
    // For each path, the worktree's change that the earliest of the writes to be taken back had brought.
    let mut sources = HashMap::new();
    for (path, landed) in in_effect.iter().filter(|(path, _)| selection.covers(path)) {
        let current = plan.look(path);
        let reversal = Reversal::of(landed, current, request);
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
    let applied = plan.writes.keys().filter_map(|path| sources.get(path.as_path())?.map(Delta::reversed));
    let is_still_in_worktree = |path: &PathBuf| sources.get(path.as_path()).is_none_or(Option::is_some);
    let can_apply_again =
        worktree.is_some_and(Worktree::exists) && plan.writes.keys().all(is_still_in_worktree);
    let act = Act {
        root: origin.to_owned(),
        writes: plan.writes.values().cloned().collect(),
        undone: Vec::new(),
        applied: applied.collect(),
    };
    if !request.dry_run && !act.writes.is_empty() {
        history.acts.push(act);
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
    earliest: Option<&'a Landed<'a>>,
    has_conflict: bool,
}

impl<'a> Reversal<'a> {
    fn of(writes: &'a [Landed<'a>], current: Node, request: &UndoRequest) -> Self {
        let mut reversal = Self { target: current, earliest: None, has_conflict: false };
        for landed in writes.iter().rev() {
            let write = landed.write;
            if request.force || reversal.target == write.after || reversal.target == write.before {
                reversal.target = write.before;
                reversal.earliest = Some(landed);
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
    let history = History::read(&ledger.dir)?;
    Ok(files_in_effect(&history, origin).into_iter().map(paths::shown).collect())
}

fn files_in_effect<'a>(history: &'a History, origin: &Path) -> Vec<&'a Path> {
    let mut in_effect = history.applies_in_effect(origin, Path::new(""));
    in_effect.retain(|_, writes| writes.iter().any(|landed| landed.write.is_file()));
    in_effect.into_keys().collect()
}

/// The place that the session's next apply will have in its history.
pub fn next_act(ledger: &Ledger) -> Result<usize, Failure> {
    Ok(History::read(&ledger.dir)?.acts.len())
}

/// For an apply that something other than [`take_back`] has reverted. The files that are no longer as it left them count as
/// unapplied again. Nothing in `origin` is written.
pub fn note_reverted(worktree: Option<&Worktree>, origin: &Path, ledger: &Ledger) -> Result<(), Failure> {
    let mut history = History::read(&ledger.dir)?;
    let blobs = ledger.blobs();
    let plan = Plan::new(origin, &blobs)?;
    let mut act =
        Act { root: origin.to_owned(), writes: Vec::new(), undone: Vec::new(), applied: Vec::new() };
    let prefix = worktree.map_or(Path::new(""), Worktree::prefix);
    for (path, landed) in history.applies_in_effect(origin, prefix) {
        let first = &landed[0];
        let last = &landed[landed.len() - 1];
        if plan.look(path) != last.write.after {
            act.writes.push(Delta {
                path: path.to_owned(),
                before: last.write.after,
                after: first.write.before,
            });
            act.applied.extend(first.source.map(Delta::reversed));
        }
    }
    if act.writes.is_empty() {
        return Ok(());
    }
    history.acts.push(act);
    history.save().map_err(Failure::cannot("record that an apply was taken back"))
}
