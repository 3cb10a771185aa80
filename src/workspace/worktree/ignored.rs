//! Which of the files and folders that git ignores come along.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::config::Footprint;
use crate::domain::text::decode;
use crate::policy;
use crate::workspace::ecosystems::{self, python};
use crate::workspace::paths;
use crate::workspace::snapshot::{Node, Scanner, SnapshotFolder, matcher};

/// How far an ignored folder is searched for an environment, such as `.direnv/python-3.13`.
const SEARCHED_LEVELS: usize = 2;
const SEARCHED_NAMES: usize = 200;
/// Ignored, and of no use to a build or a test. So are the CLIs' folders.
const PERSONAL: [&str; 4] = [".idea", ".vscode", ".zed", ".understudy"];

/// Paths are relative to the folder that is copied.
#[derive(Default)]
pub struct IgnoredPaths {
    /// Those that come along.
    pub wanted: Vec<PathBuf>,
    /// Those that stay behind.
    pub left: Vec<PathBuf>,
    /// Folders named by their absolute path, each with its place in the copy.
    pub folders: Vec<(PathBuf, PathBuf)>,
}

/// `.worktreeinclude` and `worktree_copy`.
pub struct IncludePatterns {
    matcher: Gitignore,
    /// The folders and files that the patterns name before their first wildcard.
    named: Vec<PathBuf>,
}

impl IgnoredPaths {
    pub fn new(scanner: &Scanner, outline: &[SnapshotFolder], included: &IncludePatterns) -> Self {
        let source = &scanner.root;
        let mut ignored = Self::default();
        for path in ignored_in(outline).filter(|path| !scanner.is_off_limits(&source.join(path))) {
            if included.covers(source, &path) || ecosystems::is_needed(source, &path) {
                ignored.wanted.push(path);
                continue;
            }
            let inside = [included.inside(source, &path), environments_inside(source, &path)].concat();
            if inside.is_empty() {
                ignored.left.push(path);
            }
            ignored.wanted.extend(inside);
        }
        ignored.wanted.sort();
        ignored.wanted.dedup_by(|later, earlier| later.starts_with(earlier));
        ignored
    }

    /// Takes one of those that come along. Returns its absolute path, and its place in the copy.
    pub fn take_next(&mut self, source: &Path) -> Option<(PathBuf, PathBuf)> {
        if let Some(folder) = self.folders.pop() {
            return Some(folder);
        }
        let path = self.wanted.pop()?;
        Some((source.join(&path), path))
    }

    /// Takes the ignored file or folder that holds `path` off those that are left, if it is among them.
    pub fn take_left_around(&mut self, path: &Path) -> Option<PathBuf> {
        let at = self.left.iter().position(|left| path.starts_with(left))?;
        Some(self.left.remove(at))
    }

    /// Those that are left, less what tools make again and what only an editor reads.
    pub fn left_worth_a_note<'a>(&'a self, source: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let personal = [&PERSONAL[..], &Footprint::all(|cli| cli.project_folders)].concat();
        self.left.iter().filter(move |path| {
            let is_disposable =
                policy::is_disposable_file(path) || policy::is_disposable_folder(&source.join(path));
            let is_personal = path.iter().any(|name| personal.iter().any(|known| name == *known));
            let is_log = path.extension().is_some_and(|ending| ending == "log");
            !is_disposable && !is_personal && !is_log
        })
    }
}

impl IncludePatterns {
    /// `prefix` is the workspace's place in `source`.
    pub fn read(configured: &[String], source: &Path, prefix: &Path) -> io::Result<Self> {
        let mut patterns = configured.to_vec();
        // A configured path may start at the workspace too.
        let below_prefix =
            |pattern: &String| format!("/{}/{}", prefix.display(), pattern.trim_start_matches('/'));
        if prefix != Path::new("") {
            patterns.extend(configured.iter().filter(|pattern| !pattern.starts_with('!')).map(below_prefix));
        }
        let file = source.join(".worktreeinclude");
        if file.is_file() {
            let bytes = fs::read(&file)?;
            let text = decode(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes));
            patterns.extend(text.lines().map(str::to_owned));
        }
        Ok(Self {
            matcher: matcher(patterns.iter().map(String::as_str), GitignoreBuilder::new("")),
            named: patterns.iter().map(|pattern| before_first_wildcard(pattern)).collect(),
        })
    }

    pub fn covers(&self, source: &Path, path: &Path) -> bool {
        !self.matcher.is_empty()
            && self.matcher.matched_path_or_any_parents(path, source.join(path).is_dir()).is_ignore()
    }

    /// What the patterns match in an ignored folder. It is searched only where one of them names it.
    fn inside(&self, source: &Path, folder: &Path) -> Vec<PathBuf> {
        let starts = self.named.iter().filter(|named| named.starts_with(folder));
        let entries =
            starts.flat_map(|start| WalkBuilder::new(source.join(start)).standard_filters(false).build());
        let paths = entries.flatten().filter_map(|entry| paths::below(source, entry.path()));
        paths.filter(|path| self.covers(source, path)).collect()
    }
}

fn before_first_wildcard(pattern: &str) -> PathBuf {
    let is_plain = |part: &Component| match part {
        Component::Normal(name) => !name.to_string_lossy().contains(['*', '?', '[']),
        _ => false,
    };
    Path::new(pattern.trim().trim_start_matches('/')).components().take_while(is_plain).collect()
}

/// A folder that ignores itself counts as one ignored path.
fn ignored_in(outline: &[SnapshotFolder]) -> impl Iterator<Item = PathBuf> {
    outline.iter().flat_map(|folder| {
        if folder.ignores_itself() {
            vec![folder.path.clone()]
        } else {
            folder.paths_where(Node::is_ignored).collect()
        }
    })
}

/// The virtual environments in an ignored folder. Those of tox and nox are left, as they are made again.
fn environments_inside(source: &Path, folder: &Path) -> Vec<PathBuf> {
    if policy::is_disposable_file(folder)
        || !source.join(folder).symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
    {
        return Vec::new();
    }
    let walk = WalkBuilder::new(source.join(folder))
        .standard_filters(false)
        .max_depth(Some(SEARCHED_LEVELS))
        .build();
    let found = walk.flatten().take(SEARCHED_NAMES).filter(|entry| python::is_environment(entry.path()));
    found.filter_map(|entry| paths::below(source, entry.path())).collect()
}
