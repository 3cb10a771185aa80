//! Taking a session's changes back, and taking that back in turn.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use serde::Serialize;

use super::cannot;
use super::credit::{Credit, Step};
use super::history::History;
use super::ledger::{Ledger, StepId, numbered};
use super::paths::{self, Selection};
use super::restore::Plan;
use super::snapshot::Node;
use super::turn::TurnRecord;
use super::writers::Claim;
use crate::domain::Failure;
use crate::files;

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

impl Ledger {
    pub fn undo(&self, request: &UndoRequest) -> Result<UndoReport, Failure> {
        let _claim = Claim::sole(&self.config, &self.root)?;
        let unclosed = self.finish_before(u32::MAX);
        let (turns, mut history, blobs) = (self.turns(request.turn)?, History::read(self)?, self.blobs());
        let mut by_path = BTreeMap::<&Path, Vec<_>>::new();
        numbered(&turns).for_each(|(id, step)| by_path.entry(&step.path).or_default().push((id, step)));
        let changed: Vec<_> = by_path.keys().copied().collect();
        let selection = Selection::new(&request.paths, &[&self.root], &changed)?;

        let (mut plan, undone) = (Plan::new(&self.root, &blobs)?, history.undone());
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
        plan.check();
        let written = rewinds.iter().filter(|(path, _)| plan.writes.contains_key(**path));
        let from = written.flat_map(|(_, rewind)| &rewind.taken).map(|((turn, _), _)| &turns[turn]);
        if !request.force && request.paths.is_empty() && self.head_moved(from)? {
            let reason = "HEAD has moved, and undo does not take back commits (paths, such as \".\", or force \
                          restores the files anyway)";
            let files = std::mem::take(&mut plan.writes).into_values().filter(|write| write.is_file());
            plan.refused.extend(files.map(|write| (write.path, reason.into())));
        }
        if !request.dry_run && !plan.writes.is_empty() {
            history.announce(&plan)?;
            plan.execute();
            let done = rewinds.iter().filter(|(path, _)| plan.look(path) == rewinds[*path].target);
            let act = history.acts.last_mut().expect("just announced");
            act.undone = done.flat_map(|(_, rewind)| &rewind.taken).map(|(id, _)| *id).collect();
            history.save()?;
            self.leave_notice("Your earlier changes to these files were undone", &plan);
        }
        plan.refused.extend(conflicts);

        let mut report = report(&plan);
        let names = |wanted: &dyn Fn(&Path, &Rewind) -> bool| {
            rewinds.iter().filter(|(path, it)| wanted(path, it)).map(|(path, _)| paths::shown(path)).collect()
        };
        report.unattributed = names(&|_, rewind| rewind.unattributed);
        report.by_command = names(&|path, rewind| {
            plan.writes.get(path).is_some_and(|write| write.is_file())
                && rewind.taken.iter().any(|(_, step)| step.credit == Credit::Command)
        });
        report.notes.extend(unclosed);
        self.explain(&mut report, &turns, &history);
        Ok(report)
    }

    /// Brings back what the latest undo or apply overwrote. Repeating it goes further back.
    pub fn redo(&self) -> Result<UndoReport, Failure> {
        let _claim = Claim::sole(&self.config, &self.root)?;
        let (mut history, blobs) = (History::read(self)?, self.blobs());
        let act = history.acts.pop().ok_or_else(|| {
            Failure::invalid(format!("Session {} has no undo or apply to take back.", self.session))
        })?;
        let _origin = (act.root != self.root).then(|| Claim::sole(&self.config, &act.root)).transpose()?;
        let mut plan = Plan::new(&act.root, &blobs)?;
        plan.reverse(&act.writes);
        plan.execute();
        history.save()?;
        let mut report = report(&plan);
        let left = act.writes.iter().filter(|write| plan.refused.contains_key(&write.path));
        report.notes.extend(left.filter_map(|write| {
            let copy = blobs.path(write.before.blob()?);
            Some(format!("The saved version of {} is {}.", paths::listed([&write.path]), copy.display()))
        }));
        if act.root == self.root {
            self.leave_notice("An undo was taken back, so these files have your changes again", &plan);
        } else {
            report.notes.push(format!("Took back the last apply in {}.", act.root.display()));
        }
        Ok(report)
    }

    /// What the session's next prompt should say about undos since its last one. It is given out once.
    pub fn take_undo_notice(&self) -> Option<String> {
        let file = self.dir.join("notice");
        let notice = fs::read_to_string(&file).ok()?;
        fs::remove_file(file).ok()?;
        Some(format!("{notice}Read them again before you rely on them."))
    }

    fn leave_notice(&self, lead: &str, plan: &Plan) {
        let Some(notice) = paths::note(lead, plan.files()) else { return };
        let file = files::private_file(&self.dir.join("notice"));
        if let Err(error) = file.and_then(|mut file| write!(file, "{notice} ")) {
            tracing::warn!("the next turn will not hear of this undo: {error}");
        }
    }

    fn head_moved<'a>(&self, mut turns: impl Iterator<Item = &'a TurnRecord>) -> Result<bool, Failure> {
        let head = self.scanner(&self.root).map_err(cannot("read the workspace"))?.head();
        Ok(turns.any(|turn| turn.head != head))
    }

    fn explain(&self, report: &mut UndoReport, turns: &BTreeMap<u32, TurnRecord>, history: &History) {
        let (session, notes) = (&self.session, &mut report.notes);
        if !report.unattributed.is_empty() {
            notes.push(
                "Unattributed changes were kept. To undo one, name its file in paths or use force.".into(),
            );
        }
        if !report.by_command.is_empty() {
            notes.push(format!(
                "The files in by_command changed while a command of the agent ran. If a person saved one just \
                 then, `understudy undo {session} --redo` brings it back."
            ));
        }
        let limits = turns.values().flat_map(|turn| &turn.limits);
        notes.extend(limits.cloned().collect::<BTreeSet<_>>());
        if let Some(apply) = history.acts.iter().rfind(|act| act.root != self.root) {
            let origin = apply.root.display();
            notes.push(format!("Undo acts on the worktree. Apply again to carry it over to {origin}."));
        }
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
    let steps = &steps[kept.map_or(0, |at| at + 1)..];
    let taken: Vec<_> = steps.iter().copied().filter(|(id, _)| !undone.contains(id)).collect();
    let target = if taken.is_empty() { current } else { steps[0].1.before };
    Rewind { target, taken, conflict: false, unattributed: false }
}

fn report(plan: &Plan) -> UndoReport {
    let conflicts = plan.refused.keys().map(|path| paths::shown(path)).collect();
    UndoReport { restored: plan.files(), conflicts, notes: plan.refusals(), ..UndoReport::default() }
}
