//! The undos and applies that are in effect, newest last. Redo takes back the newest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::step::{PathDelta, StepId};
use crate::domain::Failure;
use crate::files;
use crate::workspace::codec::{self, any_path};
use crate::workspace::snapshot::Node;

pub struct OperationHistory {
    folder: PathBuf,
    pub operations: Vec<Operation>,
}

/// One undo or apply. The undo of an apply is stored as an apply that leads back.
#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    #[serde(with = "any_path")]
    pub root: PathBuf,
    /// What was overwritten, and with what.
    pub writes: Vec<PathDelta>,
    /// The steps that an undo took back.
    pub undone: Vec<StepId>,
    /// The worktree's changes that an apply wrote in the origin.
    pub applied: Vec<PathDelta>,
}

/// One write of an apply.
pub struct AppliedWrite<'a> {
    pub write: &'a PathDelta,
    /// The worktree's change that it brought. `None` once that worktree is gone.
    pub source: Option<&'a PathDelta>,
}

impl Operation {
    /// Otherwise it is an apply, or the undo of one.
    pub fn is_undo(&self) -> bool {
        !self.undone.is_empty()
    }
}

impl OperationHistory {
    /// `folder` is the ledger's.
    pub fn read(folder: &Path) -> Result<Self, Failure> {
        let operations = codec::read_optional(&folder.join("history"));
        let operations = operations.map_err(Failure::cannot("read what was undone and applied"))?;
        Ok(Self { folder: folder.to_owned(), operations: operations.unwrap_or_default() })
    }

    /// Writes the operations beside the stored ones. They do not count until [`Self::publish`].
    pub fn write_draft(&self) -> io::Result<()> {
        files::private_dir(&self.folder)?;
        codec::write(&Self::draft_in(&self.folder), &self.operations)
    }

    /// This is one rename, so it works on a full disk too.
    pub fn publish(&self) -> io::Result<()> {
        std::fs::rename(Self::draft_in(&self.folder), self.folder.join("history"))
    }

    /// For a change that goes with no writes in the user's folder.
    pub fn save(&self) -> io::Result<()> {
        self.write_draft()?;
        self.publish()
    }

    pub fn draft_in(folder: &Path) -> PathBuf {
        folder.join("history.draft")
    }

    pub fn undone(&self) -> HashSet<StepId> {
        self.operations.iter().flat_map(|operation| &operation.undone).copied().collect()
    }

    /// For each path in `origin`, what the applies that are still in effect wrote, oldest first. `prefix` is the place of
    /// `origin` in the worktree.
    pub fn applies_in_effect(&self, origin: &Path, prefix: &Path) -> BTreeMap<&Path, Vec<AppliedWrite<'_>>> {
        let mut by_path = BTreeMap::<_, Vec<AppliedWrite>>::new();
        for operation in
            self.operations.iter().filter(|operation| !operation.is_undo() && operation.root == origin)
        {
            let sources: HashMap<_, _> = operation.applied.iter().map(|delta| (&delta.path, delta)).collect();
            for write in &operation.writes {
                let writes = by_path.entry(write.path.as_path()).or_default();
                // A write that leads back to what an earlier one found cancels that one, and all since.
                if let Some(first_cancelled) =
                    writes.iter().position(|earlier| earlier.write.before == write.after)
                {
                    writes.truncate(first_cancelled);
                } else {
                    let source = sources.get(&prefix.join(&write.path)).copied();
                    writes.push(AppliedWrite { write, source });
                }
            }
        }
        by_path.retain(|_, writes| !writes.is_empty());
        by_path
    }

    /// How each applied path stood in the worktree when it was last applied.
    pub fn applied(&self) -> BTreeMap<PathBuf, Node> {
        self.operations
            .iter()
            .flat_map(|operation| &operation.applied)
            .map(|delta| (delta.path.clone(), delta.after))
            .collect()
    }
}
