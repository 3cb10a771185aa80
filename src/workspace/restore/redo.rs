//! Taking back the latest undo or apply.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::notice::leave_notice;
use super::plan::Plan;
use super::transaction::{commit, roll_back_unfinished};
use super::undo::UndoReport;
use crate::domain::Failure;
use crate::files;
use crate::workspace::blobs::BlobId;
use crate::workspace::changes::{Act, Delta, History, Ledger, numbered, write_deltas};
use crate::workspace::locks::Claim;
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
    let _claim = Claim::sole(&ledger.config, &ledger.root)?;
    let (mut history, blobs) = (History::read(&ledger.dir)?, ledger.blobs());
    let latest = history.acts.iter().rposition(|act| !act.writes.is_empty());
    let mut act = latest.map(|at| history.acts.remove(at)).ok_or_else(|| {
        Failure::invalid(
            format!("Session {} has no undo or apply to take back.", ledger.session),
            "Leave out --redo.",
        )
    })?;
    // A store that has moved has taken its worktrees along, and left a link.
    if !act.undone.is_empty() && dunce::canonicalize(&act.root).is_ok_and(|real| real == ledger.root) {
        act.root.clone_from(&ledger.root);
    }
    let (is_here, is_apply) = (act.root == ledger.root, act.undone.is_empty());
    let in_effect = history.applies_in_effect(&act.root, Path::new(""));
    let leads_back = |write: &Delta| {
        in_effect
            .get(write.path.as_path())
            .is_some_and(|it| it.iter().any(|it| it.write.before == write.after))
    };
    let undid_an_apply = is_apply && act.writes.iter().all(leads_back);
    let _origin = (!is_here).then(|| Claim::sole(&ledger.config, &act.root)).transpose()?;

    let mut plan = Plan::new(&act.root, &blobs)?;
    let changed_since = plan.reverse(&act.writes);
    for write in &changed_since {
        if manner == Redo::ByForce {
            plan.add(&write.path, plan.look(&write.path), write.before);
        } else {
            let reason = "it has changed since (put it back and redo again, or add --force)";
            plan.refused.insert(write.path.clone(), reason.into());
        }
    }
    plan.check();
    if manner == Redo::Carefully && !plan.refused.is_empty() {
        history.acts.push(remainder(ledger, &act, &plan)?);
    }
    // With its worktree gone, what the apply brought is nowhere else.
    let has_no_worktree = is_apply && !undid_an_apply && (is_here || act.applied.is_empty());
    let patch = has_no_worktree.then(|| save_patch(ledger, &act)).transpose();
    let patch = patch.map_err(Failure::cannot("save the changes that would be taken back"))?;
    commit(ledger, &plan, &history)?;

    let mut report = UndoReport::of(&plan);
    let saved_at = |whose: &str, path: &PathBuf, blob| {
        format!("{whose} version of {} is {}.", paths::listed([path]), blobs.path(blob).display())
    };
    for write in act.writes.iter().filter(|write| plan.refused.contains_key(&write.path)) {
        report.notes.extend(write.before.blob().map(|blob| saved_at("The saved", &write.path, blob)));
    }
    for write in changed_since.iter().filter_map(|write| plan.writes.get(&write.path)) {
        report.notes.extend(write.before.blob().map(|blob| saved_at("The overwritten", &write.path, blob)));
    }
    if !is_apply {
        leave_notice(ledger, "An undo was taken back, so these files have your changes again", &plan);
    } else if undid_an_apply {
        report.notes.push(format!("The changes are applied again in {}.", act.root.display()));
    } else {
        report.notes.push(format!("Took back the last apply in {}.", act.root.display()));
    }
    report.notes.extend(
        patch.map(|file| format!("Its worktree is gone, so its changes are saved in {}.", file.display())),
    );
    Ok(report)
}

fn save_patch(ledger: &Ledger, act: &Act) -> io::Result<PathBuf> {
    let mut patch = Vec::new();
    write_deltas(ledger, &act.writes, &act.root, &mut patch)?;
    let file =
        ledger.dir.with_file_name(format!("taken-back-{}.patch", &BlobId::of(&patch).to_string()[..8]));
    files::replace(&file, &patch).map(|()| file)
}

/// The part of `act` that stays in effect, because the plan could not take it back.
fn remainder(ledger: &Ledger, act: &Act, plan: &Plan) -> Result<Act, Failure> {
    let left: HashSet<&Path> = plan.refused.keys().flat_map(|path| path.ancestors()).collect();
    let turns = ledger.turns(None)?;
    let steps_left = numbered(&turns).filter(|(_, step)| plan.refused.contains_key(&step.path));
    let steps_left: HashSet<_> = steps_left.map(|(id, _)| id).collect();
    // An applied path starts at the top of the worktree, so it is the shortest that ends in the written one.
    let applied_as = |path: &PathBuf| {
        let ending_so = act.applied.iter().filter(|delta| delta.path.ends_with(path));
        ending_so.min_by_key(|delta| delta.path.as_os_str().len()).cloned()
    };
    Ok(Act {
        root: act.root.clone(),
        writes: act.writes.iter().filter(|write| left.contains(write.path.as_path())).cloned().collect(),
        undone: act.undone.iter().copied().filter(|id| steps_left.contains(id)).collect(),
        applied: plan.refused.keys().filter_map(applied_as).collect(),
    })
}
