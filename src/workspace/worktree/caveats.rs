//! What a caller should know about a new worktree before a model is paid to work in it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::dependency_tree::DependencyTree;
use super::ignored::IgnoredPaths;
use crate::files::destination;
use crate::workspace::ecosystems::node;
use crate::workspace::paths;
use crate::workspace::snapshot::SnapshotFolder;

/// These may name a dependency by a relative path.
const MANIFESTS: [&str; 6] = ["Cargo.toml", "go.mod", "go.work", "pyproject.toml", "pubspec.yaml", "Gemfile"];

pub fn caveats(
    source: &Path,
    outline: &[SnapshotFolder],
    ignored: &IgnoredPaths,
    trees: &[DependencyTree],
) -> Vec<String> {
    let builds =
        trees.iter().filter(|tree| node::is_what_its_package_exports(&tree.source)).map(|tree| &tree.path);
    let notes = [
        paths::note(
            "These are ignored, and not in the worktree unless .worktreeinclude lists them",
            ignored.left_worth_a_note(source),
        ),
        paths::note(
            "These builds are the original's, so a check must build again before it tests what imports them",
            builds,
        ),
        paths::note(
            "The project names these by paths that leave it, and that lead nowhere from the worktree",
            outside_dependencies(source, outline),
        ),
    ];
    notes.into_iter().flatten().collect()
}

/// The places outside `source` that its manifests name by relative paths.
fn outside_dependencies(source: &Path, outline: &[SnapshotFolder]) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for folder in outline {
        let is_there =
            |name: &&str| folder.entry(name.as_ref()).is_some_and(|entry| entry.node.has_content());
        for name in MANIFESTS.into_iter().filter(is_there) {
            let manifest = source.join(&folder.path).join(name);
            let text = fs::read_to_string(&manifest).unwrap_or_default();
            let words = text.split(|c: char| c.is_whitespace() || "\"'".contains(c));
            let places = words
                .filter(|word| word.starts_with("../"))
                .map(|path| destination(&manifest, path.as_ref()));
            found.extend(places.filter(|place| !place.starts_with(source) && place.exists()));
        }
    }
    found
}
