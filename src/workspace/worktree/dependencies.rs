//! Deciding which dependency folders a worktree can take, before anything is copied.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio_util::sync::CancellationToken;

use super::copier::{Copier, Rewrite};
use super::dependency_tree::DependencyTree;
use super::ignored::IgnoredPaths;
use super::layout::Worktree;
use crate::workspace::ecosystems::relocation::Relocation;
use crate::workspace::ecosystems::{self, cargo};
use crate::workspace::paths;

const MAX_NAMES: usize = 2_000_000;

pub struct Dependencies {
    pub trees: Vec<DependencyTree>,
    /// The ignored files and links that come along, from the worktree's top.
    pub files: Vec<PathBuf>,
    pub copier: Copier,
    /// On what cannot come along.
    pub notes: Vec<String>,
}

impl Dependencies {
    /// Takes what `choice` wants, and the ignored places that those lead to.
    pub fn plan(
        worktree: &Worktree,
        ignored: &mut IgnoredPaths,
        stop: &CancellationToken,
    ) -> io::Result<Self> {
        let source = worktree.source();
        let top = worktree.top();
        let copier = Copier { relocation: Relocation::new(source, top) };
        let mut plan = Self { trees: Vec::new(), files: Vec::new(), copier, notes: Vec::new() };
        while let Some((from, path)) = ignored.take_next(source) {
            if from.starts_with(source) && !is_copied_as_folder(source, &path) {
                plan.files.push(path);
                continue;
            }
            let is_installed = ecosystems::is_needed(source, &path) || !from.starts_with(source);
            let rewrite = if is_installed { Rewrite::Installed } else { Rewrite::Any };
            let tree = DependencyTree::list(&from, &path, rewrite, worktree.store(), stop)?;
            for place in plan.places_needed_by(&tree, top) {
                let inside = place.strip_prefix(top).ok().and_then(|inside| ignored.take_left_around(inside));
                ignored.wanted.extend(inside);
            }
            plan.trees.push(tree);
        }
        let unreadable = plan.trees.iter().flat_map(|tree| &tree.unreadable);
        plan.notes.extend(paths::note("These cannot be read, and are not in the worktree", unreadable));
        plan.leave_out_what_has_no_room(top)?;
        Ok(plan)
    }

    /// Makes as much of each tree as a snapshot looks at.
    pub fn lay_out(&self, top: &Path) -> io::Result<()> {
        self.trees.iter().try_for_each(|tree| tree.lay_out(top, &self.copier))
    }

    /// Where the tree's links and editable installs lead in the copy.
    fn places_needed_by(&mut self, tree: &DependencyTree, top: &Path) -> Vec<PathBuf> {
        let relocation = &mut self.copier.relocation;
        if relocation.path(&tree.source).is_none() {
            relocation.add(&tree.source, &top.join(&tree.path));
        }
        let mut places: Vec<_> =
            tree.link_destinations().iter().filter_map(|place| relocation.path(place)).collect();
        for text in tree.python_records().iter().flat_map(fs::read) {
            relocation.learn_aliases(&text);
            places.extend(relocation.mentions(&text).into_iter().map(|mention| mention.copy));
        }
        places
    }

    /// Half of the free disk stays free. The smallest come first, and what only saves time comes last.
    fn leave_out_what_has_no_room(&mut self, top: &Path) -> io::Result<()> {
        if self.trees.is_empty() {
            return Ok(());
        }
        self.trees.sort_by_cached_key(|tree| (tree.is_cargo_target, tree.bytes()));
        let mut bytes_left = fs4::available_space(top)? / 2;
        let mut names_left = MAX_NAMES;
        for tree in std::mem::take(&mut self.trees) {
            let most_bytes =
                if tree.is_cargo_target { bytes_left.min(cargo::MAX_COPIED_BYTES) } else { bytes_left };
            let is_cloned = || tree.can_be_cloned_into(top.parent().unwrap_or(top));
            if tree.names() <= names_left && (tree.bytes() <= most_bytes || is_cloned()) {
                bytes_left = bytes_left.saturating_sub(tree.bytes());
                names_left -= tree.names();
                self.trees.push(tree);
            } else {
                self.notes.push(too_large_note(&tree));
            }
        }
        Ok(())
    }
}

fn too_large_note(tree: &DependencyTree) -> String {
    let name = paths::listed([&tree.path]);
    let size = format!("{} MiB in {} files", tree.bytes() >> 20, tree.names());
    let consequence = if tree.is_cargo_target {
        "the worktree's first build starts from nothing."
    } else {
        "the worktree lacks it. Free some disk, or install it with worktree_setup."
    };
    format!("{name} is too large to copy ({size}), so {consequence}")
}

/// A dependency folder that is only linked is copied too, or the worktree would share it with the original.
fn is_copied_as_folder(source: &Path, path: &Path) -> bool {
    let absolute = source.join(path);
    let is_whole_set = path.ends_with("node_modules")
        || path.ends_with("vendor")
        || ecosystems::python::is_environment(&absolute);
    let leads_outside = || dunce::canonicalize(&absolute).is_ok_and(|real| !real.starts_with(source));
    absolute.is_dir() && (!absolute.is_symlink() || (is_whole_set && leads_outside()))
}
