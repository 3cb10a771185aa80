//! One ledger for a workflow's run, made of what its steps and its applies wrote in the workspace.
//!
//! The run's diff, undo and redo then work as any session's do. Each gathering becomes one turn of that ledger.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::history::History;
use super::ledger::{Ledger, LostFile, TurnRecord};
use super::render::count_lines;
use super::step::{Credit, Delta, Step};
use crate::domain::{Change, Failure};
use crate::files;
use crate::workspace::blobs::Blobs;
use crate::workspace::codec;
use crate::workspace::snapshot::Node;

/// In a gathered turn's folder: the names of the parts that it holds.
const PARTS: &str = "parts";

/// Something that one of the run's sessions did.
pub struct Part {
    pub ledger: Ledger,
    pub deed: Deed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Turn(u32),
    /// By its place in the session's history.
    Apply(usize),
}

/// A part's steps, with paths from the run's workspace.
#[derive(Default)]
struct Contents {
    record: TurnRecord,
    lost: Vec<LostFile>,
}

/// Adds the parts that the run's ledger does not have yet. They must have ended.
pub fn gather(run: &Ledger, parts: &[Part]) -> Result<(), Failure> {
    let unsaved = Failure::cannot("save the run's changes");
    let numbers = run.turn_numbers();
    let mut known = HashSet::<String>::new();
    for number in &numbers {
        known.extend(codec::read::<Vec<String>>(&run.turn_dir(*number).join(PARTS)).map_err(&unsaved)?);
    }
    let (mut whole, mut names, mut steps) = (Contents::default(), Vec::new(), Vec::new());
    for part in parts.iter().filter(|part| known.insert(part.name())) {
        let Some(Contents { record, lost }) = part.read(&run.root)? else { continue };
        for step in record.steps.into_iter().flatten() {
            let mut blobs = [step.before, step.after].into_iter().filter_map(Node::blob);
            blobs.try_for_each(|blob| run.blobs().adopt(blob, &part.ledger.blobs())).map_err(&unsaved)?;
            steps.push((step, ()));
        }
        whole.record.head = whole.record.head.or(record.head);
        whole.record.limits.extend(record.limits);
        whole.lost.extend(lost);
        names.push(part.name());
    }
    if names.is_empty() {
        return Ok(());
    }
    if whole.record.head.is_none() {
        whole.record.head = run.scanner(&run.root).map_err(&unsaved)?.head();
    }
    let mut by_path = in_order(steps);
    // One step may have glimpsed the temporary file through which another was writing.
    let is_glimpse = |step: &Step| {
        !step.credit.is_own()
            && step.before == Node::Absent
            && run.root.join(&step.path).symlink_metadata().is_err()
    };
    by_path.retain(|_, steps| !matches!(&steps[..], [(only, ())] if is_glimpse(only)));
    whole.record.steps = Some(by_path.into_values().flatten().map(|(step, ())| step).collect());
    publish(run, numbers.last().map_or(1, |last| last + 1), &whole, &names).map_err(unsaved)
}

/// All that the run has changed, and has not had undone.
pub fn changes_in_effect(ledger: &Ledger, turn: Option<u32>) -> Result<Vec<Change>, Failure> {
    Ok(count_lines(&ledger.deltas(turn)?, &ledger.blobs()))
}

/// The places in `parts` of those with a change that is no longer in the workspace.
pub fn vanished(
    run: &Ledger,
    parts: &[Part],
    look: impl Fn(&Path) -> (Node, Vec<u8>),
) -> Result<HashSet<usize>, Failure> {
    let mut steps = Vec::new();
    for (at, part) in parts.iter().enumerate() {
        let own = part.read(&run.root)?.into_iter().flat_map(|contents| contents.record.steps).flatten();
        let taken_back = part.paths_taken_back(&run.root)?;
        let counts = |step: &Step| step.is_file() && step.credit.is_own() && !taken_back.contains(&step.path);
        steps.extend(own.filter(counts).map(|step| (step, at)));
    }
    let mut gone = HashSet::new();
    for (path, steps) in in_order(steps) {
        let (now, bytes) = look(&path);
        let is_as_left = |(step, _): &(Step, usize)| step.after == now;
        let kept = match steps.iter().rposition(is_as_left) {
            Some(last) => last + 1,
            None if now == steps[0].0.before || now == Node::Absent => 0,
            // Someone has changed the file since, which leaves the run's work in it or not.
            None => steps
                .iter()
                .rposition(|(step, at)| !lacks(step, &bytes, &parts[*at].ledger.blobs()))
                .map_or(0, |last| last + 1),
        };
        gone.extend(steps[kept..].iter().map(|(_, at)| *at));
    }
    Ok(gone)
}

/// Whether the step could be made on this content, and would change it.
fn lacks(step: &Step, content: &[u8], blobs: &Blobs) -> bool {
    let delta = Delta { path: PathBuf::new(), before: step.before, after: step.after };
    let merged = delta
        .contents(blobs)
        .ok()
        .and_then(|[before, after]| diffy::merge_bytes(&before, content, &after).ok());
    merged.is_some_and(|merged| merged != content)
}

/// Each path's steps, so that each finds what the last one left. Steps that ran side by side come in any order, and each
/// may have seen the other's change without knowing whose it was.
fn in_order<T>(steps: Vec<(Step, T)>) -> BTreeMap<PathBuf, Vec<(Step, T)>> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    steps.into_iter().for_each(|entry| by_path.entry(entry.0.path.clone()).or_default().push(entry));
    for steps in by_path.values_mut() {
        let own: Vec<_> =
            steps.iter().filter(|(step, _)| step.credit.is_own()).map(|(step, _)| step.clone()).collect();
        let mut seen = Vec::new();
        steps.retain(|(step, _)| {
            let is_same = |other: &Step| (other.before, other.after) == (step.before, step.after);
            let is_repeat = !step.credit.is_own() && own.iter().chain(&seen).any(is_same);
            seen.push(step.clone());
            !is_repeat
        });
        for done in 0..steps.len() {
            let rest = &steps[done..];
            let follows = |(step, _): &(Step, T)| done > 0 && step.before == steps[done - 1].0.after;
            let begins = |(step, _): &(Step, T)| rest.iter().all(|(other, _)| other.after != step.before);
            let next = rest.iter().position(follows).or_else(|| rest.iter().position(begins)).unwrap_or(0);
            steps[done..=done + next].rotate_right(1);
        }
    }
    by_path
}

/// The turn appears in one step. If another process has gathered meanwhile, its turn stands.
fn publish(run: &Ledger, number: u32, contents: &Contents, names: &[String]) -> io::Result<()> {
    files::private_dir(&run.turns_dir())?;
    let draft = tempfile::tempdir_in(&run.dir)?;
    codec::write(&draft.path().join("record"), &contents.record)?;
    codec::write(&draft.path().join("lost"), &contents.lost)?;
    codec::write(&draft.path().join(PARTS), &names)?;
    let folder = run.turn_dir(number);
    fs::rename(draft.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
}

impl Part {
    fn name(&self) -> String {
        match self.deed {
            Deed::Turn(number) => format!("{}/turn/{number}", self.ledger.session),
            Deed::Apply(act) => format!("{}/apply/{act}", self.ledger.session),
        }
    }

    /// Of an apply, the paths that its own session knows to be no longer in effect.
    fn paths_taken_back(&self, workspace: &Path) -> Result<HashSet<PathBuf>, Failure> {
        let Deed::Apply(act) = self.deed else { return Ok(HashSet::new()) };
        let history = History::read(&self.ledger.dir)?;
        let Some(act) = history.acts.get(act) else { return Ok(HashSet::new()) };
        let in_effect = history.applies_in_effect(&act.root, Path::new(""));
        let stands = |write: &Delta| {
            in_effect
                .get(write.path.as_path())
                .is_some_and(|all| all.iter().any(|it| std::ptr::eq(it.write, write)))
        };
        let place = act.root.strip_prefix(workspace).unwrap_or(&act.root);
        Ok(act.writes.iter().filter(|write| !stands(write)).map(|write| place.join(&write.path)).collect())
    }

    /// `None` if it has no record, or did not write in the workspace.
    fn read(&self, workspace: &Path) -> Result<Option<Contents>, Failure> {
        let unreadable = Failure::cannot("read a step's changes");
        let (root, mut contents) = match self.deed {
            Deed::Turn(number) => {
                let folder = self.ledger.turn_dir(number);
                let Some(record) = codec::read_optional(&folder.join("record")).map_err(&unreadable)? else {
                    return Ok(None);
                };
                let lost =
                    codec::read_optional(&folder.join("lost")).map_err(&unreadable)?.unwrap_or_default();
                (self.ledger.root.clone(), Contents { record, lost })
            }
            Deed::Apply(act) => {
                let Some(act) = History::read(&self.ledger.dir)?.acts.into_iter().nth(act) else {
                    return Ok(None);
                };
                let as_step =
                    |Delta { path, before, after }| Step { path, before, after, credit: Credit::Edit };
                let record = TurnRecord {
                    steps: Some(act.writes.into_iter().map(as_step).collect()),
                    ..TurnRecord::default()
                };
                (act.root, Contents { record, lost: Vec::new() })
            }
        };
        let Ok(place) = root.strip_prefix(workspace) else { return Ok(None) };
        if let Some(steps) = &mut contents.record.steps {
            steps.retain(|step| step.credit != Credit::OtherTurn);
            steps.iter_mut().for_each(|step| step.path = place.join(&step.path));
        }
        Ok(Some(contents))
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
            (Step { path: "file".into(), before, after, credit }, ())
        };
        let (first, second, third) =
            (step(0, 1, Credit::Edit), step(1, 2, Credit::Command), step(2, 3, Credit::Edit));
        let given = vec![third.clone(), step(1, 2, Credit::Unknown), second.clone(), first.clone()];
        assert_eq!(in_order(given)[Path::new("file")], [first, second, third]);
    }
}
