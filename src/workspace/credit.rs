//! Deciding who made each change that a turn saw.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::journal::{Journal, LATE, Line, Sighting};
use super::record::any_path;
use super::snapshot::{Nanos, Node, TICK};
use super::writers::Writer;

/// One path going from one state to another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
    pub credit: Credit,
}

/// From most surely the turn's own to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Credit {
    /// The backend reported this edit, or the sandbox saw a command write it.
    Edit,
    /// It happened while one of the turn's commands ran, and no other turn could have made it.
    Command,
    /// A person, a background process, or either of two turns.
    Unknown,
    OtherTurn,
    /// The file came from a place that undo does not cover, so this may be its only copy.
    MovedIn,
}

impl Credit {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Edit | Self::Command)
    }
}

impl Step {
    pub fn is_file(&self) -> bool {
        self.before.is_file() || self.after.is_file()
    }
}

/// Each path's steps in order, with neighbours by the same hand joined. Commands that never ended ran
/// until `end`.
pub fn steps(journal: &Journal, end: Nanos, root: &Path, peers: &[Writer]) -> BTreeMap<PathBuf, Vec<Step>> {
    let own = Account::new(journal, end);
    let journals: Vec<_> = peers.iter().map(|peer| (peer, Journal::read(&peer.dir).ok())).collect();
    let accounts = journals.iter().map(|(peer, journal)| {
        (&peer.root, journal.as_ref().map(|journal| Account::new(journal, journal.clock + LATE)))
    });
    let others: Vec<_> = accounts.collect();
    let mut paths = BTreeMap::new();
    for (path, sightings) in &own.sightings {
        let (absolute, mut steps) = (root.join(path), Vec::<Step>::new());
        for &(sighting, alone) in sightings {
            let verdicts = others.iter().filter(|_| alone != Credit::Edit).filter_map(|(root, account)| {
                let theirs = absolute.strip_prefix(root).ok()?;
                Some(account.as_ref().map_or(Credit::Unknown, |it| it.weigh(theirs, sighting, alone)))
            });
            let credit = verdicts.max().unwrap_or(alone);
            push(&mut steps, sighting, credit);
        }
        paths.insert(path.to_path_buf(), steps);
    }
    paths
}

fn push(steps: &mut Vec<Step>, sighting: &Sighting, credit: Credit) {
    let Sighting { path, before, after, .. } = sighting.clone();
    let mut step = Step { path, before, after, credit };
    if let Some(last) =
        steps.pop_if(|last| last.credit == credit || (last.credit.is_own() && credit.is_own()))
    {
        step.before = last.before;
        step.credit = last.credit.max(credit);
    }
    if step.before != step.after {
        steps.push(step);
    }
}

/// What one journal says, taken alone.
struct Account<'a> {
    journal: &'a Journal,
    commands: Vec<(Nanos, Nanos)>,
    sightings: HashMap<&'a Path, Vec<(&'a Sighting, Credit)>>,
}

impl<'a> Account<'a> {
    fn new(journal: &'a Journal, end: Nanos) -> Self {
        let (mut commands, mut running, mut claimed) = (Vec::new(), HashMap::new(), HashSet::new());
        for line in &journal.lines {
            match line {
                Line::Started(id, at) => _ = running.entry(id).or_insert(*at),
                Line::Ended(id, at) => commands.push((running.remove(id).unwrap_or(at - LATE), *at)),
                Line::Claimed(line) => _ = claimed.insert(*line),
                _ => {}
            }
        }
        commands.extend(running.into_values().map(|start| (start, end)));
        let mut account = Self { journal, commands, sightings: HashMap::new() };
        for (number, line) in journal.lines.iter().enumerate() {
            let Line::Seen(sighting) = line else { continue };
            let credit = if claimed.contains(&number) {
                Credit::Edit
            } else if account.ran_between(sighting.at, sighting.at) {
                Credit::Command
            } else {
                Credit::Unknown
            };
            account.sightings.entry(&sighting.path).or_default().push((sighting, credit));
        }
        account
    }

    fn ran_between(&self, from: Nanos, to: Nanos) -> bool {
        self.commands.iter().any(|&(start, end)| start < to && from <= end)
    }

    /// What is left of another turn's `credit` for a change, given what this turn did to that path.
    fn weigh(&self, path: &Path, change: &Sighting, credit: Credit) -> Credit {
        let meanwhile = |at: Nanos| change.since - LATE < at && at <= change.at + LATE;
        let sightings = self.sightings.get(path).into_iter().flatten();
        let mut written = sightings.filter(|(own, credit)| credit.is_own() && meanwhile(own.at));
        if written.clone().any(|(own, credit)| *credit == Credit::Edit && own.after == change.after) {
            Credit::OtherTurn
        } else if self.ran_between(change.at, change.seen.min(change.at + TICK))
            || self.journal.writes.wrote_between(path, change.since - TICK, change.seen)
        {
            if credit == Credit::Command { Credit::Unknown } else { Credit::OtherTurn }
        } else if self.journal.edits(path).any(|at| change.since < at && at <= change.at)
            || written
                .any(|(own, _)| change.since < own.at && own.at <= change.at && own.after != change.before)
        {
            // What this turn wrote was overwritten unseen, so an undo of the change would drop it too.
            Credit::Unknown
        } else {
            credit
        }
    }
}
