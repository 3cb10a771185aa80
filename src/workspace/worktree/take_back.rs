//! Undoing an apply. The worktree keeps the work, so it can be applied again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::copy::Worktree;
use crate::domain::Failure;
use crate::workspace::changes::{Act, Delta, History, Ledger};
use crate::workspace::locks::Claim;
use crate::workspace::paths::{self, Selection};
use crate::workspace::restore::{Plan, UndoReport, UndoRequest, commit, roll_back_unfinished};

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
    let has_files = |history: &History| {
        history.applies_in_effect(origin, prefix).values().flatten().any(|it| it.write.is_file())
    };
    if !has_files(&History::read(&ledger.dir)?) {
        return Ok(None);
    }
    let _worktree = worktree.map(|worktree| Claim::sole(&ledger.config, worktree.path())).transpose()?;
    let _origin = Claim::sole(&ledger.config, origin)?;
    let (mut history, blobs) = (History::read(&ledger.dir)?, ledger.blobs());
    let in_effect = history.applies_in_effect(origin, prefix);
    let written: Vec<_> = in_effect.keys().copied().collect();
    let select = |names: &[String]| Selection::new(names, &[&ledger.root, origin], &written);
    if !request.paths.is_empty() && request.paths.chunks(1).all(|name| select(name).is_err()) {
        return Ok(None);
    }
    let selection = select(&request.paths)?;

    let (mut plan, mut conflicts) = (Plan::new(origin, &blobs)?, Vec::new());
    let mut earliest = HashMap::new();
    for (path, landed) in in_effect.iter().filter(|(path, _)| selection.covers(path)) {
        let current = plan.look(path);
        let mut target = current;
        for step in landed.iter().rev() {
            if request.force || target == step.write.after || target == step.write.before {
                target = step.write.before;
                earliest.insert(*path, step.source);
            } else if step.write.is_file() {
                conflicts.push(path.to_path_buf());
                break;
            }
        }
        plan.add(path, current, target);
    }
    plan.check();

    // What is taken back counts as unapplied again.
    let applied = plan.writes.keys().filter_map(|path| {
        let delta = (*earliest.get(path.as_path())?)?;
        Some(Delta { path: delta.path.clone(), before: delta.after, after: delta.before })
    });
    let is_still_in_worktree = |path: &PathBuf| earliest.get(path.as_path()).is_none_or(Option::is_some);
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
    let afterwards = match can_apply_again {
        true => "The worktree keeps the changes, and they can be applied again.".to_owned(),
        false => format!(
            "A worktree that it came from is gone, so only `understudy undo {} --redo` brings all of it back.",
            ledger.session
        ),
    };
    report.notes.push(format!("This undoes the apply in {}. {afterwards}", paths::shown(origin)));
    Ok(Some(report))
}

/// The files in `origin` that the session's applies have written, and that have not been taken back.
pub fn applied_files(origin: &Path, ledger: &Ledger) -> Result<Vec<String>, Failure> {
    let history = History::read(&ledger.dir)?;
    let in_effect = history.applies_in_effect(origin, Path::new("")).into_iter();
    Ok(in_effect
        .filter(|(_, landed)| landed.iter().any(|it| it.write.is_file()))
        .map(|(path, _)| paths::shown(path))
        .collect())
}

/// The place that the session's next apply will have in its history.
pub fn next_act(ledger: &Ledger) -> Result<usize, Failure> {
    Ok(History::read(&ledger.dir)?.acts.len())
}

/// For an apply that something other than [`take_back`] has reverted. The files that are no longer as it left them count as
/// unapplied again. Nothing in `origin` is written.
pub fn note_reverted(worktree: Option<&Worktree>, origin: &Path, ledger: &Ledger) -> Result<(), Failure> {
    let (mut history, blobs) = (History::read(&ledger.dir)?, ledger.blobs());
    let plan = Plan::new(origin, &blobs)?;
    let mut act =
        Act { root: origin.to_owned(), writes: Vec::new(), undone: Vec::new(), applied: Vec::new() };
    for (path, landed) in history.applies_in_effect(origin, worktree.map_or(Path::new(""), Worktree::prefix))
    {
        let (first, last) = (&landed[0], &landed[landed.len() - 1]);
        if plan.look(path) != last.write.after {
            act.writes.push(Delta {
                path: path.to_owned(),
                before: last.write.after,
                after: first.write.before,
            });
            act.applied.extend(first.source.map(|it| Delta {
                path: it.path.clone(),
                before: it.after,
                after: it.before,
            }));
        }
    }
    if act.writes.is_empty() {
        return Ok(());
    }
    history.acts.push(act);
    history
        .write_draft()
        .and_then(|()| history.publish())
        .map_err(Failure::cannot("record that an apply was taken back"))
}
