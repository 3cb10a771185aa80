//! Taking a session's changes back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::last_copy::{LostByTurn, resembles_lost_file, was_written_beside_loss};
use super::notice::leave_notice;
use super::plan::WritePlan;
use super::rewind::{Reach, Rewind};
use super::transaction::{commit, roll_back_unfinished};
use crate::domain::Failure;
use crate::workspace::changes::{
    Credit, Ledger, Operation, OperationHistory, RunPart, TurnChanges, numbered, vanished,
};
use crate::workspace::locks::WorkspaceLock;
use crate::workspace::paths::{self, PathSelection};
use crate::workspace::sqlite;
use crate::workspace::tracking::finish_before;

#[derive(Debug, Clone, Default)]
pub struct UndoRequest {
    /// `None` means the whole session.
    pub turn: Option<u32>,
    /// Files or folders to limit it to. A file named here is restored even if all its changes are unattributed.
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

type Rewinds<'a> = BTreeMap<&'a Path, Rewind<'a>>;

impl UndoReport {
    pub(in crate::workspace) fn of(plan: &WritePlan) -> Self {
        let conflicts = plan.refused.keys().map(|path| paths::shown(path)).collect();
        Self { restored: plan.files(), conflicts, notes: plan.refusals(), ..Self::default() }
    }
}

pub fn undo(ledger: &Ledger, request: &UndoRequest) -> Result<UndoReport, Failure> {
    roll_back_unfinished(ledger)?;
    let _lock = WorkspaceLock::exclusive(&ledger.config, &ledger.root)?;
    let unclosed = finish_before(ledger, u32::MAX);
    let turns = ledger.turns(request.turn)?;
    let mut history = OperationHistory::read(&ledger.dir)?;
    let mut by_path = BTreeMap::<&Path, Vec<_>>::new();
    for (id, step) in numbered(&turns) {
        by_path.entry(&step.path).or_default().push((id, step));
    }
    let changed: Vec<_> = by_path.keys().copied().collect();
    let selection = PathSelection::new(&request.paths, &[&ledger.root], &changed)?;

    let blobs = ledger.blobs();
    let mut plan = WritePlan::new(&ledger.root, &blobs)?;
    let undone = history.undone();
    let mut rewinds = Rewinds::new();
    // A database has to go back together with its log.
    let is_selected =
        |path: &Path| selection.covers(path) || sqlite::logs_of(path).iter().any(|log| selection.covers(log));
    for (path, steps) in by_path.iter().filter(|(path, _)| is_selected(path)) {
        let current = plan.node_at(path);
        let rewind = Rewind::new(steps, &undone, current, reach_for(path, request, &selection));
        plan.add(path, current, rewind.target);
        rewinds.insert(*path, rewind);
    }
    let lost = ledger.lost_files().map_err(Failure::cannot("read the session's changes"))?;
    refuse_last_copies(&mut plan, &rewinds, &lost, request, &selection);
    keep_databases_whole(&mut plan, &rewinds);
    plan.check();
    if !request.force && request.paths.is_empty() && has_head_moved(ledger, &plan, &rewinds, &turns)? {
        refuse_for_moved_head(&mut plan);
    }

    if !request.dry_run && !plan.writes.is_empty() {
        history.operations.push(as_operation(&plan, &rewinds));
        commit(ledger, &plan, &history)?;
        leave_notice(ledger, "Your earlier changes to these files were undone", &plan);
    }
    let mut report = report(plan, &rewinds);
    report.notes.extend(unclosed);
    explain(ledger, &mut report, &turns, &history);
    Ok(report)
}

fn reach_for(path: &Path, request: &UndoRequest, selection: &PathSelection) -> Reach {
    if request.force {
        Reach::Force
    } else if selection.names(path) {
        Reach::NamedFile
    } else {
        Reach::OwnChanges
    }
}

fn refuse_last_copies(
    plan: &mut WritePlan,
    rewinds: &Rewinds,
    lost: &LostByTurn,
    request: &UndoRequest,
    selection: &PathSelection,
) {
    let reason =
        "it may hold the last copy of data that the session removed (name it in paths to undo it anyway)";
    plan.refuse(|plan, write| {
        if selection.names(&write.path) {
            return None;
        }
        let rewind = rewinds.get(write.path.as_path())?;
        let is_suspect = resembles_lost_file(lost, plan.root, write)
            || (!request.force && was_written_beside_loss(lost, write, &rewind.taken));
        is_suspect.then(|| reason.into())
    });
}

/// An older database that is read together with a newer log is damaged, and so is the reverse.
fn keep_databases_whole(plan: &mut WritePlan, rewinds: &Rewinds) {
    plan.refuse(|plan, write| {
        let database = sqlite::main_file_of(&write.path);
        let absolute = plan.root.join(database);
        if !sqlite::is_database(&absolute) {
            return None;
        }
        let logs = sqlite::logs_of(database);
        let mut parts = logs.iter().map(PathBuf::as_path).chain([database]);
        let has_conflict = |part: &Path| rewinds.get(part).is_some_and(|rewind| rewind.conflict);
        let is_left_behind = |log: &PathBuf| {
            !plan.writes.contains_key(log) && plan.root.join(log).metadata().is_ok_and(|log| log.len() > 0)
        };
        if sqlite::is_in_use(&absolute) {
            Some("it belongs to a database that is in use (close its program, and undo again with force)".into())
        } else if parts.any(has_conflict) || logs.iter().any(is_left_behind) {
            Some("it belongs to a database that has changed since, and would be damaged if only part went back".into())
        } else {
            None
        }
    });
}

/// Whether another commit is checked out than when one of the turns began whose steps the plan takes back.
fn has_head_moved(
    ledger: &Ledger,
    plan: &WritePlan,
    rewinds: &Rewinds,
    turns: &BTreeMap<u32, TurnChanges>,
) -> Result<bool, Failure> {
    let head = ledger.scanner(&ledger.root).map_err(Failure::cannot("read the workspace"))?.head();
    let written = rewinds.iter().filter(|(path, _)| plan.writes.contains_key(**path));
    let mut taken = written.flat_map(|(_, rewind)| &rewind.taken);
    Ok(taken.any(|((turn, _), _)| turns[turn].head != head))
}

fn refuse_for_moved_head(plan: &mut WritePlan) {
    let reason = "HEAD has moved, and undo does not take back commits (paths, such as \".\", or force \
                  restores the files anyway)";
    let files = std::mem::take(&mut plan.writes).into_values().filter(|write| write.is_file());
    plan.refused.extend(files.map(|write| (write.path, reason.into())));
}

/// The undo as the history will have it. A step counts as undone only if its path does reach the target.
fn as_operation(plan: &WritePlan, rewinds: &Rewinds) -> Operation {
    let reached = rewinds.iter().filter(|(path, rewind)| plan.outcome(path) == rewind.target);
    Operation {
        root: plan.root.to_owned(),
        writes: plan.writes.values().cloned().collect(),
        undone: reached.flat_map(|(_, rewind)| &rewind.taken).map(|(id, _)| *id).collect(),
        applied: Vec::new(),
    }
}

fn report(mut plan: WritePlan, rewinds: &Rewinds) -> UndoReport {
    // These join the refusals only now, since a file can be taken back part of the way and still be a conflict.
    for (path, rewind) in rewinds.iter().filter(|(_, rewind)| rewind.conflict) {
        let reason = if rewind.unattributed {
            "it also has a change that may be yours (force overwrites it, after saving it)"
        } else {
            "it has changed since (force overwrites it, after saving it)"
        };
        plan.refused.insert(path.to_path_buf(), reason.into());
    }
    let mut report = UndoReport::of(&plan);
    for (path, rewind) in rewinds {
        if rewind.unattributed {
            report.unattributed.push(paths::shown(path));
        }
        let is_restored = plan.writes.get(*path).is_some_and(|write| write.is_file());
        if is_restored && rewind.taken.iter().any(|(_, step)| step.credit == Credit::Command) {
            report.by_command.push(paths::shown(path));
        }
    }
    report
}

/// The places in `parts` of those whose changes have been taken back, by an undo or in any other way.
pub fn vanished_parts(run: &Ledger, parts: &[RunPart]) -> Result<HashSet<usize>, Failure> {
    let blobs = run.blobs();
    let plan = WritePlan::new(&run.root, &blobs)?;
    vanished(run, parts, |path| plan.read(path))
}

fn explain(
    ledger: &Ledger,
    report: &mut UndoReport,
    turns: &BTreeMap<u32, TurnChanges>,
    history: &OperationHistory,
) {
    let session = &ledger.session;
    let notes = &mut report.notes;
    // Naming a conflict is not enough, and its own note says what is.
    if report.unattributed.iter().any(|path| !report.conflicts.contains(path)) {
        notes
            .push("Unattributed changes were kept. To undo one, name its file in paths or use force.".into());
    }
    if !report.by_command.is_empty() {
        notes.push(format!(
            "The files in by_command look like the work of the agent's commands. If a person saved one while \
                 such a command ran, `understudy undo {session} --redo` brings it back."
        ));
    }
    let limits = turns.values().flat_map(|turn| &turn.limits);
    notes.extend(limits.cloned().collect::<BTreeSet<_>>());
    if let Some(apply) = history.operations.iter().rfind(|operation| operation.root != ledger.root) {
        let origin = apply.root.display();
        notes.push(match history.applies_in_effect(&apply.root, Path::new("")).is_empty() {
            true => format!("This undo acts on the worktree. Nothing of it is applied in {origin}."),
            false => format!("This undo acts on the worktree. Apply again to carry it over to {origin}."),
        });
    }
}
