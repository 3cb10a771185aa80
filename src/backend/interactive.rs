//! A backend's own program, for a person who takes a conversation over.

use tempfile::TempPath;

use crate::process::Program;

pub struct Interactive {
    pub program: Program,
    /// The temporary files that the program's arguments name. They are deleted when this is dropped.
    pub(super) _files: Vec<TempPath>,
}
