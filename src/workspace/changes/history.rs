//! The undos and applies that are in effect, newest last. Redo takes back the newest.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::step::{Delta, StepId};
use crate::domain::Failure;
use crate::files;
use crate::workspace::codec::{self, any_path};
use crate::workspace::snapshot::Node;

pub struct History {
    folder: PathBuf,
    pub acts: Vec<Act>,
}

/// One undo or apply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Act {
    #[serde(with = "any_path")]
    pub root: PathBuf,
    /// What was overwritten, and with what.
    pub writes: Vec<Delta>,
    /// The steps that an undo took back.
    pub undone: Vec<StepId>,
    /// The worktree's changes that an apply brought home.
    pub applied: Vec<Delta>,
}

impl History {
    /// `folder` is the ledger's.
    pub fn read(folder: &Path) -> Result<Self, Failure> {
        let acts = codec::read_optional(&folder.join("history"));
        let acts = acts.map_err(Failure::cannot("read what was undone and applied"))?;
        Ok(Self { folder: folder.to_owned(), acts: acts.unwrap_or_default() })
    }

    /// Writes the acts beside the stored ones. They do not count until [`Self::publish`].
    pub fn write_draft(&self) -> io::Result<()> {
        files::private_dir(&self.folder)?;
        codec::write(&Self::draft_in(&self.folder), &self.acts)
    }

    /// This is one rename, so it works on a full disk too.
    pub fn publish(&self) -> io::Result<()> {
        std::fs::rename(Self::draft_in(&self.folder), self.folder.join("history"))
    }

    pub fn draft_in(folder: &Path) -> PathBuf {
        folder.join("history.draft")
    }

    pub fn undone(&self) -> HashSet<StepId> {
        self.acts.iter().flat_map(|act| &act.undone).copied().collect()
    }

    /// How each applied path stood in the worktree when it was last brought home.
    pub fn applied(&self) -> BTreeMap<PathBuf, Node> {
        self.acts.iter().flat_map(|act| &act.applied).map(|delta| (delta.path.clone(), delta.after)).collect()
    }
}
