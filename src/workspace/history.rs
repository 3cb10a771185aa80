//! The undos and applies that are in effect, newest last. Redo takes back the newest.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cannot;
use super::ledger::{Ledger, StepId};
use super::patch::Delta;
use super::record::{self, any_path};
use super::restore::Plan;
use super::snapshot::Node;
use crate::domain::Failure;
use crate::files;

pub struct History {
    file: PathBuf,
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
    pub fn read(ledger: &Ledger) -> Result<Self, Failure> {
        let file = ledger.dir.join("history");
        let acts = record::read_optional(&file).map_err(cannot("read what was undone and applied"))?;
        Ok(Self { file, acts: acts.unwrap_or_default() })
    }

    pub fn save(&self) -> Result<(), Failure> {
        let folder = self.file.parent().unwrap_or(&self.file);
        let saved = files::private_dir(folder).and_then(|()| record::write(&self.file, &self.acts));
        saved.map_err(cannot("record what is overwritten"))
    }

    /// Saves what a plan will overwrite. The act has no effect on record until the caller fills that
    /// in, so after a kill the same request finishes the job and redo still reverses it.
    pub fn announce(&mut self, plan: &Plan) -> Result<(), Failure> {
        plan.save_originals().map_err(cannot("save the files that would be overwritten"))?;
        let writes = plan.writes.values().cloned().collect();
        self.acts.push(Act { root: plan.root.to_owned(), writes, undone: Vec::new(), applied: Vec::new() });
        self.save()
    }

    pub fn undone(&self) -> HashSet<StepId> {
        self.acts.iter().flat_map(|act| &act.undone).copied().collect()
    }

    /// How each applied path stood in the worktree when it was last brought home.
    pub fn applied(&self) -> BTreeMap<PathBuf, Node> {
        self.acts.iter().flat_map(|act| &act.applied).map(|delta| (delta.path.clone(), delta.after)).collect()
    }
}
