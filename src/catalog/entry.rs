//! What loading a file gives: an agent, or a problem.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;

use crate::domain::Agent;
use crate::domain::text::one_line;

const MAX_SUMMARY_CHARS: usize = 300;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CatalogEntry {
    pub agent: Agent,
    /// `None` for a built-in agent.
    pub path: Option<PathBuf>,
    pub modified: Option<SystemTime>,
    /// The whole file.
    pub source: String,
}

impl CatalogEntry {
    /// The description as one short line, without its examples.
    pub fn summary(&self) -> String {
        let description = self.agent.description.split("<example>").next().unwrap_or_default();
        one_line(&description.replace("\\n", " "), MAX_SUMMARY_CHARS)
    }
}

/// A file or folder that did not load. `message` holds the cause and then the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub message: String,
}

/// A name that is not UTF-8 must not fail the whole listing.
fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
