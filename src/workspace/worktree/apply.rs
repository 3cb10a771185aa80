//! Bringing a worktree's changes home.

use std::path::Path;

use serde::Serialize;

use super::copy::Worktree;
use super::delivery::drop_unchanged;
use super::work::Work;
use crate::domain::Failure;
use crate::workspace::blobs::Blobs;
use crate::workspace::changes::{Act, Delta, History, Ledger};
use crate::workspace::locks::Claim;
use crate::workspace::paths::{self, Selection};
use crate::workspace::restore::{Plan, commit, roll_back_unfinished};
use crate::workspace::snapshot::Node;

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
    let _claims =
        (Claim::sole(&ledger.config, worktree.path())?, Claim::sole(&ledger.config, worktree.origin())?);
    let (work, mut history, blobs) =
        (Work::of(worktree, ledger)?, History::read(&ledger.dir)?, ledger.blobs());
    let (inside, outside): (Vec<_>, Vec<_>) =
        work.deltas.iter().partition(|delta| delta.path.starts_with(worktree.prefix()));
    let at_home = |delta: &'_ Delta| delta.path.strip_prefix(worktree.prefix()).map(Path::to_owned).ok();
    let changed: Vec<_> = inside.iter().filter_map(|delta| at_home(delta)).collect();
    let names: Vec<_> = changed.iter().map(|path| path.as_path()).collect();
    let selection = Selection::new(paths, &[worktree.path(), worktree.origin()], &names)?;
    let chosen =
        names.iter().zip(inside).filter(|(path, _)| path.file_name().is_some() && selection.covers(path));
    let chosen: Vec<_> = chosen.collect();

    let mut plan = Plan::new(worktree.origin(), &blobs)?;
    for (path, delta) in &chosen {
        let (ours, bytes) = plan.read(path);
        match merge(delta, ours, &bytes, &blobs) {
            Ok(merged) => plan.add(path, ours, merged),
            Err(reason) => drop(plan.refused.insert(path.to_path_buf(), reason)),
        }
    }
    plan.check();
    if plan.refused.is_empty() && !chosen.is_empty() {
        history.acts.push(Act {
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
        if chosen.len() == names.iter().filter(|path| path.file_name().is_some()).count() {
            report.notes.extend(give_back_disk(worktree));
        }
    } else {
        report.conflicts = plan.refused.keys().map(|path| paths::shown(path)).collect();
        report
            .notes
            .push("Nothing was applied. Resolve the conflicts, or choose the other files with paths.".into());
    }
    report
        .notes
        .extend(paths::note("Ignored files changed in the worktree and are not applied", work.ignored));
    let lead = "These hold too many files to apply, and have to be copied from the worktree by hand";
    report.notes.extend(paths::note(lead, work.surplus));
    let outside = outside.iter().filter(|delta| delta.is_file()).map(|delta| &delta.path);
    report.notes.extend(paths::note("Files outside the workspace changed and are not applied", outside));
    Ok(report)
}

/// Returns a note on the dependencies that stay.
fn give_back_disk(worktree: &Worktree) -> Option<String> {
    let lead = "Packages were installed or edited in these, which are not applied, so install them in the workspace too";
    match drop_unchanged(worktree) {
        Ok(changed) => paths::note(lead, changed),
        Err(error) => Some(format!("The worktree's dependencies could not be removed: {error}.")),
    }
}

/// What the origin should hold, given that it holds `ours` and the worktree made `change`.
fn merge(change: &Delta, ours: Node, our_bytes: &[u8], blobs: &Blobs) -> Result<Node, String> {
    let (base, theirs) = (change.before, change.after);
    let conflict = || "both sides changed it in ways that do not merge".to_owned();
    match (base, ours, theirs) {
        (Node::Unkept(_), ..) | (.., Node::Unkept(_)) => {
            Err("it is too large or unreadable, and must be copied by hand".into())
        }
        _ if ours == base || ours == theirs => Ok(theirs),
        _ if !change.is_file() && !ours.is_file() => Ok(ours),
        (Node::Folder { .. }, Node::Folder { .. }, _) => Ok(theirs),
        (
            Node::File { blob: base, mode: base_mode },
            Node::File { blob, mode },
            Node::File { blob: theirs, mode: their_mode },
        ) => {
            let mode = pick(base_mode, mode, their_mode).ok_or_else(conflict)?;
            let add = |bytes: &[u8]| blobs.add(bytes).map_err(|error| error.to_string());
            if let Some(picked) = pick(base, blob, theirs) {
                return Ok(Node::File { blob: if picked == blob { add(our_bytes)? } else { picked }, mode });
            }
            let get = |blob| blobs.get(blob).map_err(|error| error.to_string());
            let (base, theirs) = (get(base)?, get(theirs)?);
            if [&base, our_bytes, &theirs].iter().any(|bytes| bytes.contains(&0)) {
                return Err(conflict());
            }
            let merged = diffy::merge_bytes(&base, our_bytes, &theirs).map_err(|_| conflict())?;
            Ok(Node::File { blob: add(&merged)?, mode })
        }
        _ => Err(conflict()),
    }
}

/// The side that changed, unless both did and disagree.
fn pick<T: PartialEq>(base: T, ours: T, theirs: T) -> Option<T> {
    if ours == base || ours == theirs { Some(theirs) } else { (theirs == base).then_some(ours) }
}
