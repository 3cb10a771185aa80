//! Deciding who made each change that a turn saw. This reads journals, and neither the disk nor a clock.
//!
//! A change is the turn's if the journal says that an edit tool or a sandboxed process made it, or if it
//! falls within a command that may change the sources and fits that command's clues. Any other may be a
//! person's. For example:
//!
//! ```text
//! line  journal                            credit
//!  0    Seen(a.py, A -> B, at 10)          Unknown: nothing of the turn's was running
//!  1    Editing(a.py, 20)
//!  2    Seen(a.py, B -> C, at 21)          Edit, by the next line
//!  3    Claimed(2)
//!  4    Started("sed", 30)
//!  5    Seen(a.py, C -> D, at 35)          Command
//!  6    Ended("sed", 40)
//!  7    OnlyBuilds("pytest")
//!  8    Started("pytest", 50)
//!  9    Seen(notes.md, none -> E, at 70)   Unknown: tests do not write notes, and people wait for tests
//! 10    Ended("pytest", 90)
//! 11    Clues("gen", names out.py)
//! 12    Started("gen", 92)
//! 13    Seen(out.py, none -> F, at 94)     Command
//! 14    Seen(b.py, G -> H, at 95)          Unknown: nothing ties it to the command
//! 15    Ended("gen", 98)
//! ```
//!
//! Neighbouring changes by the same author are joined, so `a.py` has two steps: A to B by someone else, and B
//! to D by the turn. Undo takes it back to B, and leaves `notes.md` and `b.py` alone.
//!
//! Where turns overlap, each other turn's journal can take a change away or put it in doubt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::line::{JournalLine, MAX_REPORT_DELAY, SeenChange};
use super::writes::CommandWrites;
use crate::policy::CommandClues;
use crate::workspace::changes::{Credit, Step};
use crate::workspace::stamp::{Nanos, TICK};

/// Each path's steps, in order.
pub type StepsByPath = BTreeMap<PathBuf, Vec<Step>>;

/// Whether a change looks like the work of a command with these clues.
pub type FitsClues<'a> = &'a dyn Fn(&SeenChange, &CommandClues) -> bool;

/// Another turn that could write at the same time.
pub struct Peer<'a> {
    pub root: &'a Path,
    /// `None` if its journal cannot be read. Then it may have done anything.
    pub summary: Option<JournalSummary<'a>>,
}

/// What one journal says, taken alone.
#[derive(Default)]
pub struct JournalSummary<'a> {
    /// When the commands ran that may change the sources.
    commands: Vec<CommandRun<'a>>,
    /// When those ran that only build or test.
    builds: Vec<CommandRun<'a>>,
    writes: CommandWrites,
    /// When an edit tool named each path.
    edits: HashMap<&'a Path, Vec<Nanos>>,
    /// Each path's changes, with the credit that each would have if no other turn had been running.
    changes: HashMap<&'a Path, Vec<(&'a SeenChange, Credit)>>,
}

#[derive(Clone, Copy)]
struct CommandRun<'a> {
    start: Nanos,
    end: Nanos,
    /// `None` if it may have written any file.
    clues: Option<&'a CommandClues>,
}

pub fn steps(root: &Path, own: &JournalSummary, peers: &[Peer], fits: FitsClues) -> StepsByPath {
    let mut by_path = StepsByPath::new();
    for (path, changes) in &own.changes {
        let absolute = root.join(path);
        let steps = by_path.entry(path.to_path_buf()).or_default();
        for &(change, alone) in changes {
            let credit = match alone {
                Credit::Edit | Credit::MovedIn => alone,
                // The peer that leaves us the least credit decides.
                _ => {
                    let revised = peers.iter().filter_map(|peer| peer.revise(&absolute, change, alone));
                    revised.max().unwrap_or(alone)
                }
            };
            let is_only_timing = credit == Credit::Command && !own.has_command_for(change, fits);
            append(steps, change, if is_only_timing { Credit::Unknown } else { credit });
        }
    }
    by_path
}

fn append(steps: &mut Vec<Step>, change: &SeenChange, credit: Credit) {
    let SeenChange { path, before, after, .. } = change.clone();
    let mut step = Step { path, before, after, credit };
    // Each file that was moved in has to stay a step of its own, or its content would not be kept.
    if let Some(last) = steps.pop_if(|last| last.credit.has_same_author(credit) && credit != Credit::MovedIn)
    {
        step.before = last.before;
        step.credit = last.credit.max(credit);
    }
    if step.before != step.after {
        steps.push(step);
    }
}

impl<'a> JournalSummary<'a> {
    /// Commands that never ended ran until `end`.
    pub fn new(lines: &'a [JournalLine], end: Nanos) -> Self {
        let mut summary = Self::default();
        summary.add_commands(lines, end);
        let mut claimed = HashSet::new();
        let mut moved_in = HashSet::new();
        for line in lines {
            summary.writes.note(line);
            match line {
                JournalLine::Editing(path, at) => summary.edits.entry(path).or_default().push(*at),
                JournalLine::Claimed(number) => _ = claimed.insert(*number),
                JournalLine::MovedIn(number) => _ = moved_in.insert(*number),
                _ => {}
            }
        }
        for (number, line) in lines.iter().enumerate() {
            let JournalLine::Seen(change) = line else { continue };
            let credit = if moved_in.contains(&number) {
                Credit::MovedIn
            } else if claimed.contains(&number) {
                Credit::Edit
            } else if overlaps(&summary.commands, change.at, change.at) {
                Credit::Command
            } else {
                Credit::Unknown
            };
            summary.changes.entry(&change.path).or_default().push((change, credit));
        }
        summary
    }

    fn has_command_for(&self, change: &SeenChange, fits: FitsClues) -> bool {
        let mut running = self.commands.iter().filter(|run| run.overlaps(change.at, change.at));
        running.any(|run| run.clues.is_none_or(|clues| fits(change, clues)))
    }

    /// Pairs each command's start with its end.
    fn add_commands(&mut self, lines: &'a [JournalLine], end: Nanos) {
        let mut clues_by_id = HashMap::new();
        let mut starts = HashMap::new();
        let mut build_ids = HashSet::new();
        for line in lines {
            match line {
                JournalLine::OnlyBuilds(id) => _ = build_ids.insert(id),
                JournalLine::Clues(id, clues) => _ = clues_by_id.insert(id, clues),
                JournalLine::Started(id, at) => _ = starts.entry(id).or_insert(*at),
                JournalLine::Ended(id, at) => {
                    // The id is forgotten, as a backend may use it again for another kind of command.
                    let start = starts.remove(id).unwrap_or(at - MAX_REPORT_DELAY);
                    let run = CommandRun { start, end: *at, clues: clues_by_id.remove(id) };
                    if build_ids.remove(id) { self.builds.push(run) } else { self.commands.push(run) }
                }
                _ => {}
            }
        }
        for (id, start) in starts {
            let run = CommandRun { start, end, clues: clues_by_id.remove(id) };
            if build_ids.contains(id) { self.builds.push(run) } else { self.commands.push(run) }
        }
    }
}

impl Peer<'_> {
    /// What is left of our `credit` for a change, given what this turn did. `None` if it is out of its reach.
    fn revise(&self, absolute: &Path, change: &SeenChange, credit: Credit) -> Option<Credit> {
        let path = absolute.strip_prefix(self.root).ok()?;
        let Some(summary) = &self.summary else { return Some(Credit::Unknown) };
        // The change happened between our last look at the path and the file's own time.
        let is_about_then =
            |at: Nanos| change.since - MAX_REPORT_DELAY < at && at <= change.at + MAX_REPORT_DELAY;
        let is_between_looks = |at: Nanos| change.since < at && at <= change.at;
        let peer_changes = summary.changes.get(path).into_iter().flatten();
        let made_by_peer = peer_changes.filter(|(other, credit)| credit.is_own() && is_about_then(other.at));
        // A file's time can lag behind the clock.
        let latest = change.seen.min(change.at + TICK);

        let made_this_edit = made_by_peer
            .clone()
            .any(|(other, credit)| *credit == Credit::Edit && other.after == change.after);
        let could_have_made_it = overlaps(&summary.commands, change.at, latest)
            || summary.writes.wrote_between(path, change.since - TICK, change.seen);
        // What it wrote was overwritten before we looked, so an undo of the change would drop that too.
        let was_overwritten =
            summary.edits.get(path).is_some_and(|times| times.iter().copied().any(is_between_looks))
                || made_by_peer
                    .clone()
                    .any(|(other, _)| is_between_looks(other.at) && other.after != change.before);
        Some(if made_this_edit || (could_have_made_it && credit != Credit::Command) {
            Credit::OtherTurn
        } else if could_have_made_it || was_overwritten || overlaps(&summary.builds, change.at, latest) {
            Credit::Unknown
        } else {
            credit
        })
    }
}

impl CommandRun<'_> {
    fn overlaps(&self, from: Nanos, to: Nanos) -> bool {
        self.start < to && from <= self.end
    }
}

fn overlaps(runs: &[CommandRun], from: Nanos, to: Nanos) -> bool {
    runs.iter().any(|run| run.overlaps(from, to))
}

#[cfg(test)]
mod tests;
