//! The limits that several jobs share: on size, on delegating, on folders and on writing.

use std::path::Path;

use crate::config::Config;
use crate::domain::{Failure, Permission};
use crate::process::tree;

/// Of a prompt together with its `files`.
pub const MAX_PROMPT_BYTES: usize = 4 << 20;

pub fn check_prompt_size(bytes: usize) -> Result<(), Failure> {
    if bytes <= MAX_PROMPT_BYTES {
        return Ok(());
    }
    Err(Failure::invalid(
        format!("The prompt, with its `files`, is over the limit of {} MB.", MAX_PROMPT_BYTES >> 20),
        "Shorten it, or tell the agent which files to read.",
    ))
}

pub fn may_delegate(config: &Config) -> bool {
    tree::depth(&config.env) < config.settings.max_depth
}

pub fn check_may_delegate(config: &Config) -> Result<(), Failure> {
    if may_delegate(config) {
        return Ok(());
    }
    let cause = "This is already a sub-agent, and a sub-agent cannot delegate again (max_depth).";
    Err(Failure::invalid(cause, "Do the task yourself."))
}

/// Refuses a workspace outside `allowed_roots`, if that lists any.
pub fn check_root(workspace: &Path, config: &Config) -> Result<(), Failure> {
    let roots = &config.in_project(workspace).settings.allowed_roots;
    if roots.is_empty() || roots.iter().flat_map(dunce::canonicalize).any(|root| workspace.starts_with(root))
    {
        return Ok(());
    }
    Err(Failure::invalid(
        format!("{} is outside allowed_roots.", workspace.display()),
        format!("Work in an allowed folder, or have the user add this one in {}.", config.path.display()),
    ))
}

pub fn check_may_write(config: &Config) -> Result<(), Failure> {
    if config.ceiling == Permission::ReadOnly { Err(above_ceiling(config)) } else { Ok(()) }
}

pub fn above_ceiling(config: &Config) -> Failure {
    Failure::invalid(
        format!("The user's {} does not allow this here.", config.ceiling_source()),
        "They can do it from a terminal, or raise it.",
    )
}
