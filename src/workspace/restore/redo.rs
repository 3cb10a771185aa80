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
    let mut history = History::read(&ledger.dir)?;
    let act = remove_latest(ledger, &mut history)?;
    let kind = ActKind::of(&act, &history);
    let is_in_session_root = act.root == ledger.root;
    let _origin = if is_in_session_root { None } else { Some(Claim::sole(&ledger.config, &act.root)?) };

    let blobs = ledger.blobs();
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
    let patch = if kind == ActKind::Apply && (is_in_session_root || act.applied.is_empty()) {
        Some(save_patch(ledger, &act).map_err(Failure::cannot("save the changes that would be taken back"))?)
    } else {
        None
    };
    commit(ledger, &plan, &history)?;

    let mut report = UndoReport::of(&plan);
    report.notes.extend(where_other_versions_are(&act, &changed_since, &plan));
    let root = act.root.display();
    match kind {
        ActKind::Undo => {
            leave_notice(ledger, "An undo was taken back, so these files have your changes again", &plan)
        }
        ActKind::UndoOfApply => report.notes.push(format!("The changes are applied again in {root}.")),
        ActKind::Apply => report.notes.push(format!("Took back the last apply in {root}.")),
    }
    if let Some(file) = patch {
        report.notes.push(format!("Its worktree is gone, so its changes are saved in {}.", file.display()));
    }
    Ok(report)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ActKind {
    Undo,
    Apply,
    UndoOfApply,
}

impl ActKind {
    /// `earlier` is the history without `act`.
    fn of(act: &Act, earlier: &History) -> Self {
        if act.is_undo() {
            return Self::Undo;
        }
        let in_effect = earlier.applies_in_effect(&act.root, Path::new(""));
        let leads_back = |write: &Delta| {
            let Some(landed) = in_effect.get(write.path.as_path()) else { return false };
            landed.iter().any(|other| other.write.before == write.after)
        };
        if act.writes.iter().all(leads_back) { Self::UndoOfApply } else { Self::Apply }
    }
}

/// Takes the latest undo or apply that wrote anything out of `history`.
fn remove_latest(ledger: &Ledger, history: &mut History) -> Result<Act, Failure> {
    let Some(latest) = history.acts.iter().rposition(|act| !act.writes.is_empty()) else {
        return Err(Failure::invalid(
            format!("Session {} has no undo or apply to take back.", ledger.session),
            "Leave out --redo.",
        ));
    };
    let mut act = history.acts.remove(latest);
    // A store that has moved has taken its worktrees along, and left a link.
    if act.is_undo() && dunce::canonicalize(&act.root).is_ok_and(|real| real == ledger.root) {
        act.root.clone_from(&ledger.root);
    }
    Ok(act)
}

/// A note for each version that is now only in our blobs: one that could not be put back, or one that force overwrote.
fn where_other_versions_are(act: &Act, changed_since: &[&Delta], plan: &Plan) -> Vec<String> {
    let note = |which: &str, write: &Delta| {
        let file = plan.blobs.path(write.before.blob()?);
        Some(format!("{which} version of {} is {}.", paths::listed([&write.path]), file.display()))
    };
    let refused = act.writes.iter().filter(|write| plan.refused.contains_key(&write.path));
    let overwritten = changed_since.iter().filter_map(|write| plan.writes.get(&write.path));
    let mut notes: Vec<_> = refused.filter_map(|write| note("The saved", write)).collect();
    notes.extend(overwritten.filter_map(|write| note("The overwritten", write)));
    notes
}

fn save_patch(ledger: &Ledger, act: &Act) -> io::Result<PathBuf> {
    let mut patch = Vec::new();
    write_deltas(ledger, &act.writes, &act.root, &mut patch)?;
    let file =
        ledger.dir.with_file_name(format!("taken-back-{}.patch", &BlobId::of(&patch).to_string()[..8]));
    files::replace(&file, &patch)?;
    Ok(file)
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
