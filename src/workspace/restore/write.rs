//! Carrying out a plan, never through a link.
//!
//! Every new content is first written to a staged file. So a full disk stops the work before it has changed
//! anything, and what remains is quick: removing, renaming and making folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempPath;

use super::plan::{WritePlan, is_real, needs_removal};
use crate::files::{self, set_mode};
use crate::user_file::{self, STAGED_PREFIX};
use crate::workspace::changes::PathDelta;
use crate::workspace::paths;
use crate::workspace::snapshot::Node;

/// Stops at the first failure, which names its path. The staged files have `token` in their names.
pub fn carry_out(plan: &WritePlan, token: &str) -> io::Result<()> {
    let with_path = |write: &PathDelta, error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", paths::listed([&write.path])))
    };
    let mut staged_files = Vec::new();
    for (number, write) in plan.writes.values().enumerate() {
        let name = format!("{STAGED_PREFIX}{token}-{number}");
        staged_files.push(stage(plan, write, &name).map_err(|error| with_path(write, error))?);
    }
    for write in plan.writes.values().rev().filter(|write| needs_removal(write)) {
        remove(plan, write).map_err(|error| with_path(write, error))?;
    }
    for (write, staged) in plan.writes.values().zip(staged_files) {
        create(plan, write, staged).map_err(|error| with_path(write, error))?;
    }
    // Last, because a folder's mode may forbid writing in it.
    for write in plan.writes.values().rev() {
        let absolute = plan.root.join(&write.path);
        if let Node::Folder { mode } = write.after
            && is_real(&absolute)
        {
            set_mode(&absolute, mode).map_err(|error| with_path(write, error))?;
        }
    }
    Ok(())
}

/// Removes the staged files that a killed process left while it carried out these writes.
pub fn remove_staged(root: &Path, writes: &[PathDelta], token: &str) -> io::Result<()> {
    let folders: BTreeSet<_> = writes.iter().flat_map(|write| write.path.ancestors().skip(1)).collect();
    let prefix = format!("{STAGED_PREFIX}{token}-");
    for folder in folders.into_iter().map(|folder| root.join(folder)) {
        let mut staged = files::names_in(&folder).into_iter().filter(|name| name.starts_with(&prefix));
        staged.try_for_each(|name| fs::remove_file(folder.join(name)))?;
    }
    Ok(())
}

/// `None` for a write that puts no file or link in place. Dropping the result removes the staged file.
fn stage(plan: &WritePlan, write: &PathDelta, name: &str) -> io::Result<Option<TempPath>> {
    let Some(blob) = write.after.blob() else { return Ok(None) };
    let bytes = plan.blobs.get(blob)?;
    let folder = plan.nearest_folder(&write.path);
    let staged = TempPath::try_from_path(folder.join(name))?;
    if let Node::File { mode, .. } = write.after {
        let owner_like: PathBuf = if write.before.is_file() { plan.root.join(&write.path) } else { folder };
        user_file::stage(&staged, &bytes, Some(mode), &owner_like)?;
    } else {
        files::symlink(paths::from_bytes(&bytes), &staged)?;
    }
    Ok(Some(staged))
}

fn remove(plan: &WritePlan, write: &PathDelta) -> io::Result<()> {
    check_unchanged(plan, &write.path, write.before)?;
    let absolute = plan.root.join(&write.path);
    if write.before.is_folder() { fs::remove_dir(absolute) } else { fs::remove_file(absolute) }
}

fn create(plan: &WritePlan, write: &PathDelta, staged: Option<TempPath>) -> io::Result<()> {
    let present = if needs_removal(write) { Node::Absent } else { write.before };
    if write.after == Node::Absent || present.is_folder() {
        return Ok(());
    }
    let absolute = plan.root.join(&write.path);
    if !absolute.parent().is_some_and(is_real) {
        return Err(io::Error::other("its folder is missing or is a link"));
    }
    let Some(staged) = staged else { return fs::create_dir(absolute) };
    check_unchanged(plan, &write.path, present)?;
    // Where case is ignored, a name that looks free may be another file's.
    let moved =
        if present == Node::Absent { staged.persist_noclobber(absolute) } else { staged.persist(absolute) };
    moved.map_err(|error| error.error)
}

/// Checked at the last moment, for a person may be saving the same file.
fn check_unchanged(plan: &WritePlan, path: &Path, node: Node) -> io::Result<()> {
    if plan.node_at(path) == node { Ok(()) } else { Err(io::Error::other("it changed just now")) }
}
