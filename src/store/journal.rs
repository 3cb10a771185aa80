//! What a workflow's run has started, over all of its turns: one JSON object a line.
//!
//! An intention is written before it is carried out. So after a kill, the steps' own sessions tell how far it came.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::domain::{SessionId, TurnId, Usage};
use crate::files;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub enum RunEntry {
    Starting(StepStart),
    /// Its usage has been added to the run's.
    Ended {
        turn: TurnId,
        wrote: Wrote,
        #[serde(default)]
        run_total: RunTotal,
    },
    /// The turns for these calls no longer count.
    Outdated {
        calls: Vec<String>,
    },
    /// `act` is the place that the apply will have in that session's history.
    Applying {
        session: SessionId,
        act: usize,
    },
    /// That apply wrote nothing.
    NotApplied {
        session: SessionId,
        act: usize,
    },
    /// Another step's work was applied, so the run has dropped this one's worktree.
    Beaten {
        session: SessionId,
    },
    /// It fell short, and another step did its work.
    MadeGood {
        turn: TurnId,
    },
    /// What the run applied of this session was found to be gone from the workspace.
    Reverted {
        session: SessionId,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepStart {
    /// Stands for what the script asked for.
    pub call: String,
    pub turn: TurnId,
    pub phase: Option<String>,
    /// The sessions whose answer or diff it is given.
    pub reads: Vec<SessionId>,
    /// Whether it only runs the check of the call's finished turn again.
    pub is_recheck: bool,
}

/// What one turn of the run has used so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTotal {
    pub run_turn: u32,
    pub usage: Usage,
}

/// Where a turn has changed files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wrote {
    Nowhere,
    InWorktree,
    InWorkspace,
}

#[derive(Debug, Default)]
pub struct RunJournal(pub Vec<RunEntry>);

impl RunJournal {
    /// The usage of exactly those steps that this turn of the run has counted. After a kill, its event log may lag behind.
    pub fn usage_of(&self, run_turn: u32) -> Usage {
        let latest = self.0.iter().rev().find_map(|entry| match entry {
            RunEntry::Ended { run_total, .. } if run_total.run_turn == run_turn => Some(run_total.usage),
            _ => None,
        });
        latest.unwrap_or_default()
    }

    /// The sessions of the run's steps, in the order in which they began, each with its phase.
    pub fn sessions(&self) -> Vec<(&SessionId, Option<&str>)> {
        let mut seen = std::collections::HashSet::new();
        let started = self.0.iter().filter_map(|entry| match entry {
            RunEntry::Starting(StepStart { turn, phase, .. }) => Some((&turn.session, phase.as_deref())),
            _ => None,
        });
        started.filter(|(session, _)| seen.insert(*session)).collect()
    }
}

/// A line that a kill or a full disk has cut short is skipped. What it announced was never begun.
pub fn read(path: &Path) -> io::Result<RunJournal> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(RunJournal::default()),
        other => other?,
    };
    let lines = bytes.split(|byte| *byte == b'\n');
    Ok(RunJournal(lines.flat_map(serde_json::from_slice).collect()))
}

/// The line break comes first, so that an entry never continues a line that was cut short.
pub fn append(path: &Path, entry: &RunEntry) -> io::Result<()> {
    let line = format!("\n{}", serde_json::to_string(entry)?);
    files::private_file(path)?.write_all(line.as_bytes())
}
