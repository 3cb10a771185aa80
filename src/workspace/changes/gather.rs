//! One ledger for a workflow's run, made of what its steps and its applies wrote in the workspace.
//!
//! The run's diff, undo and redo then work as any session's do. Each gathering becomes one turn of that ledger.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::history::OperationHistory;
use super::ledger::{LOST_FILE, Ledger, LostFile, RECORD_FILE, TurnChanges};
use super::render::count_lines;
use super::step::{Credit, PathDelta, Step};
use crate::domain::{Change, Failure};
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::codec;
use crate::workspace::snapshot::Node;

/// In a gathered turn's folder: the names of the parts that it holds.
const PARTS_FILE: &str = "parts";

/// Something that one of the run's sessions did.
pub struct RunPart {
    pub ledger: Ledger,
    pub deed: TurnOrApply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TurnOrApply {
    Turn(u32),
    /// By its place in the session's history.
    Apply(usize),
}

/// A part's steps, with paths from the run's workspace.
struct PartChanges {
    record: TurnChanges,
    lost: Vec<LostFile>,
}

/// A step, and the index of the part that it is from.
#[derive(Debug, Clone, PartialEq)]
struct PartStep {
    step: Step,
    part: usize,
}

/// Adds the parts that the run's ledger does not have yet. They must have ended.
pub fn gather(run: &Ledger, parts: &[RunPart]) -> Result<(), Failure> {
    let unsaved = Failure::cannot("save the run's changes");
    let numbers = run.turn_numbers();
    let mut known = HashSet::<String>::new();
    for number in &numbers {
        known.extend(codec::read::<Vec<String>>(&run.turn_dir(*number).join(PARTS_FILE)).map_err(&unsaved)?);
    }
    let mut whole = TurnChanges::default();
    let mut lost = Vec::new();
    let mut steps = Vec::new();
    let mut names = Vec::new();
    for part in parts.iter().filter(|part| known.insert(part.name())) {
        let Some(contents) = part.read(&run.root)? else { continue };
        for step in contents.record.steps.into_iter().flatten() {
            step.blobs()
                .try_for_each(|blob| run.blobs().adopt(blob, &part.ledger.blobs()))
                .map_err(&unsaved)?;
            steps.push(PartStep { step, part: names.len() });
        }
        whole.head = whole.head.or(contents.record.head);
        whole.limits.extend(contents.record.limits);
        lost.extend(contents.lost);
        names.push(part.name());
    }
    if names.is_empty() {
        return Ok(());
    }
    if whole.head.is_none() {
        whole.head = run.scanner(&run.root).map_err(&unsaved)?.head();
    }
    let mut by_path = in_order(steps);
    by_path.retain(|_, steps| !is_passing_file(steps, &run.root));
    whole.steps = Some(by_path.into_values().flatten().map(|made| made.step).collect());
    let number = numbers.last().map_or(1, |last| last + 1);
    publish(run, number, &PartChanges { record: whole, lost }, &names).map_err(unsaved)
}

/// Whether all that is known of a path is that one part saw it appear, and it is gone again. That is the temporary
/// file through which another part was writing.
fn is_passing_file(steps: &[PartStep], root: &Path) -> bool {
    let [PartStep { step, .. }] = steps else { return false };
    !step.credit.is_own() && step.before == Node::Absent && root.join(&step.path).symlink_metadata().is_err()
}

/// All that the run has changed, and has not had undone.
pub fn changes_in_effect(ledger: &Ledger, turn: Option<u32>) -> Result<Vec<Change>, Failure> {
    Ok(count_lines(&ledger.deltas(turn)?, &ledger.blobs()))
}

/// The places in `parts` of those with a change that is no longer in the workspace.
pub fn vanished(
    run: &Ledger,
    parts: &[RunPart],
    read_file: impl Fn(&Path) -> (Node, Vec<u8>),
) -> Result<HashSet<usize>, Failure> {
    let mut steps = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let its_steps = part.read(&run.root)?.and_then(|contents| contents.record.steps).unwrap_or_default();
        let taken_back = part.paths_taken_back(&run.root)?;
        for step in its_steps {
            if step.is_file() && step.credit.is_own() && !taken_back.contains(&step.path) {
                steps.push(PartStep { step, part: index });
            }
        }
    }
    let mut gone = HashSet::new();
    for (path, steps) in in_order(steps) {
        let (now, content) = read_file(&path);
        let in_effect = count_in_effect(&steps, now, &content, parts);
        gone.extend(steps[in_effect..].iter().map(|made| made.part));
    }
    Ok(gone)
}

/// How many of a path's steps, from the first on, are in the file as it is now.
fn count_in_effect(steps: &[PartStep], now: Node, content: &[u8], parts: &[RunPart]) -> usize {
    if let Some(last) = steps.iter().rposition(|made| made.step.after == now) {
        return last + 1;
    }
    if now == steps[0].step.before || now == Node::Absent {
        return 0;
    }
    // Someone has changed the file since, which may or may not have left the run's work in it.
    let is_in_file =
        |made: &PartStep| !is_missing_from(&made.step, content, &parts[made.part].ledger.blobs());
    steps.iter().rposition(is_in_file).map_or(0, |last| last + 1)
}

/// Whether the step could be made on this content, and would change it.
fn is_missing_from(step: &Step, content: &[u8], blobs: &Blobs) -> bool {
    let Ok([before, after]) = step.delta().contents(blobs) else { return false };
    diffy::merge_bytes(&before, content, &after).is_ok_and(|merged| merged != content)
}

/// Each path's steps, so that each finds what the last one left. Parts that ran side by side come in any order.
fn in_order(steps: Vec<PartStep>) -> BTreeMap<PathBuf, Vec<PartStep>> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for made in steps {
        by_path.entry(made.step.path.clone()).or_default().push(made);
    }
    for steps in by_path.values_mut() {
        remove_repeats(steps);
        sort_into_chain(steps);
    }
    by_path
}

/// A part may have seen another's change without knowing whose it was. Such a change is to be listed once.
fn remove_repeats(steps: &mut Vec<PartStep>) {
    let change = |made: &PartStep| (made.step.before, made.step.after);
    let mut listed: Vec<_> = steps.iter().filter(|made| made.step.credit.is_own()).map(change).collect();
    steps.retain(|made| {
        let is_repeat = !made.step.credit.is_own() && listed.contains(&change(made));
        listed.push(change(made));
        !is_repeat
    });
}

/// Each place gets the step that follows on from the one before. Failing that, it gets one that no remaining step
/// leads to.
fn sort_into_chain(steps: &mut [PartStep]) {
    for sorted in 0..steps.len() {
        let last_left = steps[..sorted].last().map(|made| made.step.after);
        let rest = &mut steps[sorted..];
        let follows = |made: &PartStep| Some(made.step.before) == last_left;
        let begins = |made: &PartStep| rest.iter().all(|other| other.step.after != made.step.before);
        let next = rest.iter().position(follows).or_else(|| rest.iter().position(begins)).unwrap_or(0);
        rest[..=next].rotate_right(1);
    }
}

/// The turn appears in one step. If another process has gathered meanwhile, its turn stands.
fn publish(run: &Ledger, number: u32, contents: &PartChanges, names: &[String]) -> io::Result<()> {
    files::private_dir(&run.turns_dir())?;
    let draft = tempfile::tempdir_in(&run.dir)?;
    codec::write(&draft.path().join(RECORD_FILE), &contents.record)?;
    codec::write(&draft.path().join(LOST_FILE), &contents.lost)?;
    codec::write(&draft.path().join(PARTS_FILE), &names)?;
    let folder = run.turn_dir(number);
    match fs::rename(draft.path(), &folder) {
        Err(error) if !folder.exists() => Err(error),
        _ => Ok(()),
    }
}

impl RunPart {
    fn name(&self) -> String {
        match self.deed {
            TurnOrApply::Turn(number) => format!("{}/turn/{number}", self.ledger.session),
            TurnOrApply::Apply(index) => format!("{}/apply/{index}", self.ledger.session),
        }
    }

    /// Of an apply, the paths that its own session knows to be no longer in effect.
    fn paths_taken_back(&self, workspace: &Path) -> Result<HashSet<PathBuf>, Failure> {
        let TurnOrApply::Apply(index) = self.deed else { return Ok(HashSet::new()) };
        let history = OperationHistory::read(&self.ledger.dir)?;
        let Some(operation) = history.operations.get(index) else { return Ok(HashSet::new()) };
        let in_effect = history.applies_in_effect(&operation.root, Path::new(""));
        let is_in_effect = |write: &PathDelta| {
            let Some(writes) = in_effect.get(write.path.as_path()) else { return false };
            writes.iter().any(|other| std::ptr::eq(other.write, write))
        };
        let place = operation.root.strip_prefix(workspace).unwrap_or(&operation.root);
        Ok(operation
            .writes
            .iter()
            .filter(|write| !is_in_effect(write))
            .map(|write| place.join(&write.path))
            .collect())
    }

    /// `None` if it has no record, or did not write in the workspace.
    fn read(&self, workspace: &Path) -> Result<Option<PartChanges>, Failure> {
        let found = match self.deed {
            TurnOrApply::Turn(number) => {
                self.read_turn(number).map_err(Failure::cannot("read a step's changes"))?
            }
            TurnOrApply::Apply(index) => self.read_apply(index)?,
        };
        let Some((root, mut contents)) = found else { return Ok(None) };
        let Ok(place) = root.strip_prefix(workspace) else { return Ok(None) };
        if let Some(steps) = &mut contents.record.steps {
            steps.retain(|step| step.credit != Credit::OtherTurn);
            for step in steps {
                step.path = place.join(&step.path);
            }
        }
        Ok(Some(contents))
    }

    /// Returns the folder that its paths count from, too.
    fn read_turn(&self, number: u32) -> io::Result<Option<(PathBuf, PartChanges)>> {
        let folder = self.ledger.turn_dir(number);
        let Some(record) = codec::read_optional(&folder.join(RECORD_FILE))? else { return Ok(None) };
        let lost = codec::read_optional(&folder.join(LOST_FILE))?.unwrap_or_default();
        Ok(Some((self.ledger.root.clone(), PartChanges { record, lost })))
    }

    /// As [`Self::read_turn`], with a step for each write.
    fn read_apply(&self, index: usize) -> Result<Option<(PathBuf, PartChanges)>, Failure> {
        let history = OperationHistory::read(&self.ledger.dir)?;
        let Some(operation) = history.operations.into_iter().nth(index) else { return Ok(None) };
        let as_step = |PathDelta { path, before, after }| Step { path, before, after, credit: Credit::Edit };
        let steps = operation.writes.into_iter().map(as_step).collect();
        let record = TurnChanges { steps: Some(steps), ..TurnChanges::default() };
        Ok(Some((operation.root, PartChanges { record, lost: Vec::new() })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::blobs::BlobId;

    #[test]
    fn steps_are_put_in_the_order_in_which_they_happened_and_each_stands_once() {
        let step = |before: u8, after: u8, credit| {
            let [before, after] =
                [before, after].map(|content| Node::File { blob: BlobId::of(&[content]), mode: 0o644 });
            PartStep { step: Step { path: "file".into(), before, after, credit }, part: 0 }
        };
        let first = step(0, 1, Credit::Edit);
        let second = step(1, 2, Credit::Command);
        let third = step(2, 3, Credit::Edit);
        let given = vec![third.clone(), step(1, 2, Credit::Unknown), second.clone(), first.clone()];
        assert_eq!(in_order(given)[Path::new("file")], [first, second, third]);
    }
}
