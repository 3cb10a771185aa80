//! Taking a session's changes back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use serde::Serialize;

use super::last_copy::{resembles_lost_file, was_written_beside_loss};
use super::notice::leave_notice;
use super::plan::Plan;
use super::transaction::{commit, roll_back_unfinished};
use crate::domain::Failure;
use crate::workspace::changes::{
    Act, Credit, History, Ledger, Part, Step, StepId, TurnRecord, numbered, vanished,
};
use crate::workspace::locks::Claim;
use crate::workspace::paths::{self, Selection};
use crate::workspace::snapshot::Node;
use crate::workspace::tracking::finish_before;

#[derive(Debug, Clone, Default)]
pub struct UndoRequest {
    /// `None` means the whole session.
    pub turn: Option<u32>,
    /// Files or folders to limit it to. A file named here is restored even if it is unattributed.
    pub paths: Vec<String>,
    /// Also restores conflicts and unattributed changes.
    pub force: bool,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct UndoReport {
    pub restored: Vec<String>,
    /// Left alone because they are no longer as the turn left them, or cannot be written.
    pub conflicts: Vec<String>,
    /// Changed during a turn but not provably by it. Those changes were kept.
    pub unattributed: Vec<String>,
    /// The restored files that are credited to a command, which a person's save could have been mistaken for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_command: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// How far one path can be taken back.
struct Rewind<'a> {
    target: Node,
    taken: Vec<(StepId, &'a Step)>,
    conflict: bool,
    unattributed: bool,
}

impl UndoReport {
    pub(in crate::workspace) fn of(plan: &Plan) -> Self {
        let conflicts = plan.refused.keys().map(|path| paths::shown(path)).collect();
        Self { restored: plan.files(), conflicts, notes: plan.refusals(), ..Self::default() }
    }
}

pub fn undo(ledger: &Ledger, request: &UndoRequest) -> Result<UndoReport, Failure> {
    roll_back_unfinished(ledger)?;
    let _claim = Claim::sole(&ledger.config, &ledger.root)?;
    let unclosed = finish_before(ledger, u32::MAX);
    let (turns, mut history, blobs) =
        (ledger.turns(request.turn)?, History::read(&ledger.dir)?, ledger.blobs());
    let mut by_path = BTreeMap::<&Path, Vec<_>>::new();
    numbered(&turns).for_each(|(id, step)| by_path.entry(&step.path).or_default().push((id, step)));
    let changed: Vec<_> = by_path.keys().copied().collect();
    let selection = Selection::new(&request.paths, &[&ledger.root], &changed)?;

    let (mut plan, undone) = (Plan::new(&ledger.root, &blobs)?, history.undone());
    let mut rewinds = BTreeMap::new();
    for (path, steps) in by_path.iter().filter(|(path, _)| selection.covers(path)) {
        let (current, named) = (plan.look(path), selection.names(path));
        let rewind = if request.force {
            force(steps, &undone, current)
        } else {
            rewind(steps, &undone, current, named)
        };
        plan.add(path, current, rewind.target);
        if rewind.conflict {
            let reason = "it has changed since (force overwrites it, after saving it)";
            plan.refused.insert(path.to_path_buf(), reason.into());
        }
        rewinds.insert(*path, rewind);
    }
    // A file can be taken back part of the way and still be a conflict.
    let conflicts = std::mem::take(&mut plan.refused);
    let lost = ledger.lost_files().map_err(Failure::cannot("read the session's changes"))?;
    plan.refuse(|plan, write| {
        let reason =
            "it may hold the last copy of data that the session removed (name it in paths to undo it anyway)";
        let steps = rewinds.get(write.path.as_path()).filter(|_| !selection.names(&write.path))?;
        let is_suspect = resembles_lost_file(&lost, plan.root, write)
            || (!request.force && was_written_beside_loss(&lost, write, &steps.taken));
        is_suspect.then(|| reason.into())
    });
    plan.check();
    let written = rewinds.iter().filter(|(path, _)| plan.writes.contains_key(**path));
    let from = written.flat_map(|(_, rewind)| &rewind.taken).map(|((turn, _), _)| &turns[turn]);
    if !request.force && request.paths.is_empty() && head_moved(ledger, from)? {
        let reason = "HEAD has moved, and undo does not take back commits (paths, such as \".\", or force \
                          restores the files anyway)";
        let files = std::mem::take(&mut plan.writes).into_values().filter(|write| write.is_file());
        plan.refused.extend(files.map(|write| (write.path, reason.into())));
    }
    if !request.dry_run && !plan.writes.is_empty() {
        let done = rewinds.iter().filter(|(path, rewind)| plan.outcome(path) == rewind.target);
        history.acts.push(Act {
            root: ledger.root.clone(),
            writes: plan.writes.values().cloned().collect(),
            undone: done.flat_map(|(_, rewind)| &rewind.taken).map(|(id, _)| *id).collect(),
            applied: Vec::new(),
        });
        commit(ledger, &plan, &history)?;
        leave_notice(ledger, "Your earlier changes to these files were undone", &plan);
    }
    plan.refused.extend(conflicts);

    let mut report = UndoReport::of(&plan);
    let names = |wanted: &dyn Fn(&Path, &Rewind) -> bool| {
        rewinds.iter().filter(|(path, it)| wanted(path, it)).map(|(path, _)| paths::shown(path)).collect()
    };
    report.unattributed = names(&|_, rewind| rewind.unattributed);
    report.by_command = names(&|path, rewind| {
        plan.writes.get(path).is_some_and(|write| write.is_file())
            && rewind.taken.iter().any(|(_, step)| step.credit == Credit::Command)
    });
    report.notes.extend(unclosed);
    explain(ledger, &mut report, &turns, &history);
    Ok(report)
}

/// The places in `parts` of those whose changes have been taken back, by an undo or in any other way.
pub fn vanished_parts(run: &Ledger, parts: &[Part]) -> Result<HashSet<usize>, Failure> {
    let blobs = run.blobs();
    let plan = Plan::new(&run.root, &blobs)?;
    vanished(run, parts, |path| plan.read(path))
}

fn head_moved<'a>(ledger: &Ledger, mut turns: impl Iterator<Item = &'a TurnRecord>) -> Result<bool, Failure> {
    let head = ledger.scanner(&ledger.root).map_err(Failure::cannot("read the workspace"))?.head();
    Ok(turns.any(|turn| turn.head != head))
}

fn explain(ledger: &Ledger, report: &mut UndoReport, turns: &BTreeMap<u32, TurnRecord>, history: &History) {
    let (session, notes) = (&ledger.session, &mut report.notes);
    if !report.unattributed.is_empty() {
        notes
            .push("Unattributed changes were kept. To undo one, name its file in paths or use force.".into());
    }
    if !report.by_command.is_empty() {
        notes.push(format!(
            "The files in by_command changed while a command of the agent ran. If a person saved one just \
                 then, `understudy undo {session} --redo` brings it back."
        ));
    }
    let limits = turns.values().flat_map(|turn| &turn.limits);
    notes.extend(limits.cloned().collect::<BTreeSet<_>>());
    if let Some(apply) = history.acts.iter().rfind(|act| act.root != ledger.root) {
        let origin = apply.root.display();
        notes.push(match history.applies_in_effect(&apply.root, Path::new("")).is_empty() {
            true => format!("This undo acts on the worktree. Nothing of it is applied in {origin}."),
            false => format!("This undo acts on the worktree. Apply again to carry it over to {origin}."),
        });
    }
}

/// Goes back through a path's steps for as long as each left what the next one found.
fn rewind<'a>(
    steps: &[(StepId, &'a Step)],
    undone: &HashSet<StepId>,
    current: Node,
    named: bool,
) -> Rewind<'a> {
    // Naming a file that the agent did change asks for the agent's part only.
    let adopted = named && !steps.iter().any(|(_, step)| step.credit.is_own());
    let mut rewind = Rewind { target: current, taken: Vec::new(), conflict: false, unattributed: false };
    for (at, &(id, step)) in steps.iter().enumerate().rev().filter(|(_, (id, _))| !undone.contains(id)) {
        if step.credit == Credit::MovedIn {
            // Only once the file has been moved away can what it replaced come back.
            if rewind.target != Node::Absent || rewind.conflict {
                break;
            }
            rewind.target = step.before;
            rewind.taken.push((id, step));
        } else if !step.credit.is_own() && !adopted {
            rewind.unattributed |= step.is_file() && step.credit == Credit::Unknown;
        } else if rewind.conflict {
            continue;
        } else if rewind.target == step.after {
            rewind.target = step.before;
            rewind.taken.push((id, step));
        } else if steps[..=at].iter().any(|(_, earlier)| earlier.before == rewind.target) {
            rewind.taken.push((id, step));
        } else if step.is_file() || rewind.target.is_file() {
            rewind.conflict = true;
        }
    }
    rewind
}

/// Goes back to how the first of the steps found the path, whatever happened since.
fn force<'a>(steps: &[(StepId, &'a Step)], undone: &HashSet<StepId>, current: Node) -> Rewind<'a> {
    // Not even force deletes what may be a file's only copy.
    let moved_in = steps.iter().rposition(|(_, step)| step.credit == Credit::MovedIn);
    let is_last = |at: &usize| at + 1 == steps.len();
    let kept = moved_in.filter(|at| current != Node::Absent || !is_last(at));
    let later = &steps[kept.map_or(0, |at| at + 1)..];
    let taken: Vec<_> = later.iter().copied().filter(|(id, _)| !undone.contains(id)).collect();
    let target = if taken.is_empty() { current } else { later[0].1.before };
    Rewind { target, taken, conflict: false, unattributed: false }
}
