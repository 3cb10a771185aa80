//! What a turn hands to the sandbox before its commands run.

#![cfg_attr(not(unix), allow(dead_code))]

use std::path::PathBuf;
use std::sync::Arc;

use super::{OriginalWatch, ShellHook};
use crate::config::Config;
use crate::policy::{Masker, Rules};
use crate::workspace::{DependencyCopy, Recorder};

pub struct TurnSetup {
    pub config: Config,
    pub rules: Rules,
    /// The folder that a worktree was made from; otherwise the workspace.
    pub origin: PathBuf,
    /// The `.git` of our own worktree.
    pub own_git: Option<PathBuf>,
    /// For a check in a worktree.
    pub original: Option<Arc<OriginalWatch>>,
    /// The worktree's dependencies, which each command waits for.
    pub dependency_copy: DependencyCopy,
    pub shell_hook: &'static ShellHook,
    pub masker: Masker,
    pub recorder: Option<Arc<Recorder>>,
}
