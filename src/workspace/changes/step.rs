//! One path going from one content to another.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::codec::any_path;
use crate::workspace::snapshot::Node;

/// A turn's number, and a position among its steps.
pub type StepId = (u32, usize);

/// A change, and who made it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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

    /// Whether undo treats two such steps as one.
    pub fn has_same_author(self, other: Self) -> bool {
        self == other || (self.is_own() && other.is_own())
    }
}

impl Step {
    pub fn is_file(&self) -> bool {
        self.before.is_file() || self.after.is_file()
    }

    /// The contents before and after, where there are any.
    pub fn blobs(&self) -> impl Iterator<Item = BlobId> + use<> {
        [self.before, self.after].into_iter().filter_map(Node::blob)
    }

    pub fn delta(&self) -> PathDelta {
        PathDelta { path: self.path.clone(), before: self.before, after: self.after }
    }
}

/// A change, whoever made it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PathDelta {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
}

impl PathDelta {
    pub fn is_file(&self) -> bool {
        self.before.is_file() || self.after.is_file()
    }

    /// The contents before and after, where there are any.
    pub fn blobs(&self) -> impl Iterator<Item = BlobId> + use<> {
        [self.before, self.after].into_iter().filter_map(Node::blob)
    }

    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after, after: self.before }
    }

    /// As git writes it: no folders, and a file that became a link is a deletion and an addition.
    pub fn file_parts(&self) -> Vec<Self> {
        let file = |node: Node| if node.is_file() { node } else { Node::Absent };
        let part = |before, after| Self { path: self.path.clone(), before, after };
        match (file(self.before), file(self.after)) {
            (Node::Absent, Node::Absent) => Vec::new(),
            (before @ Node::File { .. }, after @ Node::Link { .. })
            | (before @ Node::Link { .. }, after @ Node::File { .. }) => {
                vec![part(before, Node::Absent), part(Node::Absent, after)]
            }
            (before, after) => vec![part(before, after)],
        }
    }

    /// Before and after. Where there is no file, that is empty.
    pub fn contents(&self, blobs: &Blobs) -> io::Result<[Vec<u8>; 2]> {
        let content = |node: Node| match node.unkept() {
            Some(_) => Err(io::Error::other("it is too large to keep")),
            None => node.blob().map_or(Ok(Vec::new()), |blob| blobs.get(blob)),
        };
        Ok([content(self.before)?, content(self.after)?])
    }

    /// The size of the larger of the two.
    pub fn size(&self, blobs: &Blobs) -> u64 {
        self.blobs().map(|blob| blobs.size(blob)).max().unwrap_or(0)
    }
}

/// Joins the steps that follow on from one another. Where someone else came between, both parts stay.
pub fn joined<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<PathDelta> {
    let mut by_path = BTreeMap::<_, Vec<PathDelta>>::new();
    for Step { path, before, after, .. } in steps.filter(|step| step.credit != Credit::OtherTurn) {
        let deltas = by_path.entry(path).or_default();
        let continued = deltas.pop_if(|last| last.after == *before);
        let before = continued.map_or(*before, |last| last.before);
        // Two unkept nodes are equal even though the file has changed.
        if before != *after || before.is_unkept() {
            deltas.push(PathDelta { path: path.clone(), before, after: *after });
        }
    }
    by_path.into_values().flatten().collect()
}
