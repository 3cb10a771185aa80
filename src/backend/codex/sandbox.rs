//! Which sandbox codex's commands run in, and what their output shows of codex's own.

use std::sync::LazyLock;

use regex::Regex;

use crate::backend::Launch;
use crate::domain::Permission;

/// How a write that codex's own sandbox refuses reads in a command's output.
const REFUSED_WRITE: &str =
    if cfg!(target_os = "linux") { "Read-only file system" } else { "Operation not permitted" };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sandboxing {
    Ours,
    CodexOwn,
    None,
}

/// How codex's own sandbox has made a command fail.
#[derive(Debug, PartialEq, Eq)]
pub enum SandboxStop {
    RefusedWrite,
    /// The sandbox could not be set up, so nothing ran. The text is its own complaint.
    DidNotStart(String),
}

impl Sandboxing {
    pub fn of(launch: &Launch) -> Self {
        match (&launch.confinement, launch.level) {
            (Some(_), _) => Self::Ours,
            (None, Permission::Yolo) => Self::None,
            (None, Permission::ReadOnly | Permission::SafeEdit) => Self::CodexOwn,
        }
    }

    /// `output` is a command's, or that of a script which may have printed a command's as JSON.
    pub fn stop_in(self, output: &str) -> Option<SandboxStop> {
        static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)(?:^|"output":")((?:bwrap|sandbox-exec): [^\n\\"]+)"#).expect("it is valid")
        });
        // Our own sandbox reports for itself.
        if self != Self::CodexOwn {
            return None;
        }
        match COMPLAINT.captures(output) {
            Some(found) => Some(SandboxStop::DidNotStart(found[1].to_owned())),
            None => output.contains(REFUSED_WRITE).then_some(SandboxStop::RefusedWrite),
        }
    }
}
