//! Paths as git spells them, as people read them, and as callers choose them.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use bstr::{ByteSlice, ByteVec};

use crate::domain::Failure;
use crate::domain::text::one_line;

/// The path's bytes with `/` between its parts.
pub fn bytes(path: &Path) -> Cow<'_, [u8]> {
    let raw = Vec::from_path_lossy(path);
    if cfg!(windows) { raw.replace("\\", "/").into() } else { raw }
}

pub fn from_bytes(bytes: &[u8]) -> PathBuf {
    bytes.to_path_lossy().into_owned()
}

pub fn shown(path: &Path) -> String {
    bytes(path).to_str_lossy().into_owned()
}

/// A few of the paths, for a sentence.
pub fn listed(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    const NAMED: usize = 10;
    let mut paths = paths.into_iter();
    let names: Vec<_> = paths.by_ref().take(NAMED).map(|path| one_line(&shown(path.as_ref()), 200)).collect();
    match paths.count() {
        0 => names.join(", "),
        rest => format!("{} and {rest} more", names.join(", ")),
    }
}

/// `lead` and a few of the paths as a sentence, if there are any.
pub fn note(lead: &str, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Option<String> {
    let list = listed(paths);
    (!list.is_empty()).then(|| format!("{lead}: {list}."))
}

/// The folders above a relative path, nearest first.
pub fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

/// Like `top.join(below)`, but an empty `below` leaves no separator at the end.
pub fn joined(top: &Path, below: &Path) -> PathBuf {
    top.components().chain(below.components()).collect()
}

/// `path` relative to `top`, if it lies there.
pub fn below(top: &Path, path: &Path) -> Option<PathBuf> {
    path.strip_prefix(top).ok().map(Path::to_owned)
}

/// Resolves the links in the folders above `path`, as far as they exist.
pub fn resolve_folders(path: &Path) -> PathBuf {
    let resolve = |folder| Some(dunce::canonicalize(folder).ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().skip(1).find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// The files and folders that a caller limited a request to. None at all means everything.
pub struct PathSelection(Vec<PathBuf>);

impl PathSelection {
    /// Each name is relative to the roots or lies in one, and must cover one of the `changed` paths.
    pub fn new(names: &[String], roots: &[&Path], changed: &[&Path]) -> Result<Self, Failure> {
        let is_changed = |path: &PathBuf| changed.iter().any(|other| readable(other).starts_with(path));
        let mut chosen = Vec::new();
        for name in names {
            let Some(path) = relative(Path::new(name), roots).filter(is_changed) else {
                let remedy = note("Choose from", changed).unwrap_or_else(|| "There are no changes.".into());
                return Err(Failure::invalid(
                    format!("'{}' is not among the changes.", one_line(name, 200)),
                    remedy,
                ));
            };
            chosen.push(path);
        }
        Ok(Self(chosen))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.0.is_empty() || self.0.iter().any(|chosen| readable(path).starts_with(chosen))
    }

    /// Whether the caller named this very path, and not just a folder above it.
    pub fn names(&self, path: &Path) -> bool {
        self.0.contains(&readable(path))
    }
}

/// A caller can only repeat a name the way that we showed it.
fn readable(path: &Path) -> PathBuf {
    shown(path).into()
}

fn relative(path: &Path, roots: &[&Path]) -> Option<PathBuf> {
    if path.is_relative() {
        return Some(path.components().filter(|part| *part != Component::CurDir).collect());
    }
    let path = resolve_folders(path);
    roots.iter().find_map(|root| below(root, &path))
}
