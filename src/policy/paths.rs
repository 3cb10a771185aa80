//! Where a path really leads, and what that place is to the workspace.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Component, Path, PathBuf, Prefix};
use std::sync::LazyLock;

use super::secrets::ends_with_any;
use super::{Provided, SecretPaths};
use crate::config::{Config, Footprint};
use crate::domain::Failure;
use crate::repository::Repository;

pub const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: u32 = 40;

/// `git~1` is the folder's short name on Windows.
const GIT: &[&str] = &[".git", "git~1"];
static CONTROLS: LazyLock<Vec<&str>> = LazyLock::new(|| Footprint::all(|cli| cli.controls));
static CONTROL_FOLDERS: LazyLock<Vec<&str>> = LazyLock::new(|| Footprint::all(|cli| cli.project_folders));
static UNHIDDEN_CONTROLS: LazyLock<Vec<&str>> =
    LazyLock::new(|| CONTROLS.iter().copied().filter(|name| !name.starts_with('.')).collect());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    Workspace,
    /// In the workspace, and one of a CLI's [`Footprint::controls`] or our own configuration.
    Control,
    Git,
    /// In the rest of the repository, under one of `extra_read_roots`, or among the files that the CLI provides.
    Extra,
    Outside,
}

impl Zone {
    pub fn is_inside(self) -> bool {
        matches!(self, Self::Workspace | Self::Control | Self::Git)
    }

    /// The zone of a path in the workspace, going by its names alone.
    pub fn by_name(relative: &Path) -> Self {
        let under = |patterns: &[&str]| relative.ancestors().any(|part| ends_with_any(part, patterns));
        if !relative.iter().any(may_be_git_or_control) {
            Self::Workspace
        } else if under(GIT) {
            Self::Git
        } else if under(&CONTROLS) || ends_with_any(relative, &CONTROL_FOLDERS) {
            Self::Control
        } else {
            Self::Workspace
        }
    }
}

/// A quick test that spares most paths the patterns: the name is hidden, is a short name of Windows such as `git~1`,
/// or starts like one of the few controls that are not hidden.
fn may_be_git_or_control(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let starts_like = |control: &&str| {
        name.get(..control.len()).is_some_and(|start| start.eq_ignore_ascii_case(control.as_bytes()))
    };
    matches!(name, [b'.', ..] | [_, _, _, b'~', ..]) || UNHIDDEN_CONTROLS.iter().any(starts_like)
}

/// Where a path leads.
pub struct Location {
    pub real: PathBuf,
    pub zone: Zone,
    pub is_secret: bool,
}

/// The places that a turn's paths are measured against.
#[derive(Debug, Clone)]
pub struct PathBounds {
    /// The workspace's real path.
    pub root: PathBuf,
    pub secrets: SecretPaths,
    pub provided: Provided,
    /// The top of the repository, when the workspace is only a part of it.
    pub repository: Option<PathBuf>,
    /// The value of `PATH`.
    pub program_folders: Option<OsString>,
    /// The workspace as the caller named it, which may lead through links.
    given_root: PathBuf,
    extra_read_roots: Vec<PathBuf>,
    /// The parts of `store` that do not hold the workspace itself.
    store_apart: Vec<PathBuf>,
    /// Our config and state, which hold keys and other sessions' work.
    store: Vec<PathBuf>,
    home: Option<PathBuf>,
}

impl PathBounds {
    pub fn new(config: &Config, root: &Path) -> Result<Self, Failure> {
        let given_root = config.env.absolute(root);
        let root = real(&given_root).ok_or_else(|| {
            Failure::invalid(format!("{} cannot be resolved.", root.display()), "Name a real folder.")
        })?;
        // Worktrees lie in our state folder, which then says nothing about their files.
        let store = [&config.path, &config.home, &config.sessions_dir];
        let store: Vec<_> = store.into_iter().filter_map(|path| real(path)).collect();
        Ok(Self {
            secrets: SecretPaths::of(config, &root)?,
            extra_read_roots: config.settings.extra_read_roots.iter().filter_map(|path| real(path)).collect(),
            store_apart: store.iter().filter(|path| !root.starts_with(path)).cloned().collect(),
            provided: Provided::default(),
            repository: rest_of_repository(&root, config),
            program_folders: config.env.get("PATH").map(OsStr::to_owned),
            store,
            home: config.env.home(),
            given_root,
            root,
        })
    }

    /// `path` as seen from `folder`, which may itself be relative to the workspace.
    pub fn join(&self, folder: &Path, path: &Path) -> PathBuf {
        let expand = |path: &Path| match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        };
        self.root.join(expand(folder)).join(expand(path))
    }

    /// `path` as seen from the workspace.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.join(Path::new(""), path)
    }

    /// What cannot be resolved, such as a loop of links, is outside.
    pub fn locate(&self, path: &Path) -> Location {
        let given = self.absolute(path);
        // Resolving a path on a share would make Windows sign in to that machine.
        if is_on_share(&given)
            && !self.extra_read_roots.iter().chain([&self.root]).any(|root| is_on_share(root))
        {
            return Location { is_secret: self.secrets.covers(&given), real: given, zone: Zone::Outside };
        }
        let Some(real) = real(&given) else {
            return Location { real: given, zone: Zone::Outside, is_secret: false };
        };
        let zone = self.zone_of(&given, &real);
        let is_private = self.store.iter().any(|store| real.starts_with(store))
            || (real.starts_with("/proc") && real.ends_with("environ"));
        let has_secret_name = [&given, &real].iter().any(|path| self.secrets.covers(self.relative(path)));
        Location { is_secret: has_secret_name || (is_private && zone == Zone::Outside), real, zone }
    }

    /// In the workspace both paths count, so that a link leads neither into `.git` nor out of it unnoticed.
    fn zone_of(&self, given: &Path, real: &Path) -> Zone {
        if !real.starts_with(&self.root) {
            let is_extra = self.extra_read_roots.iter().any(|root| real.starts_with(root))
                || self.is_in_repository(real)
                || self.provided.has_file(given, real);
            return if is_extra { Zone::Extra } else { Zone::Outside };
        }
        let zones = [given, real].map(|path| Zone::by_name(self.relative(path)));
        if zones.contains(&Zone::Git) {
            Zone::Git
        } else if zones.contains(&Zone::Control)
            || self.store_apart.iter().any(|store| real.starts_with(store))
        {
            Zone::Control
        } else {
            Zone::Workspace
        }
    }

    /// Unlike `.git`, a bare repository and its settings can come with a clone.
    pub fn is_in_bare_repository(&self, folder: &Path) -> bool {
        let folder = self.locate(folder).real;
        let mut above = folder.ancestors().take_while(|folder| folder.starts_with(&self.root));
        let holds = |folder: &Path, name| folder.join(name).exists();
        above.any(|folder| {
            holds(folder, "HEAD")
                && !holds(folder, ".git")
                && (holds(folder, "objects") || holds(folder, "commondir"))
        })
    }

    /// Our store is no part of a repository that it lies in. A worktree, which lies in the store, is a
    /// repository of its own.
    fn is_in_repository(&self, real: &Path) -> bool {
        let is_in_store =
            |top: &Path| self.store.iter().any(|store| real.starts_with(store) && !top.starts_with(store));
        self.repository.as_ref().is_some_and(|top| real.starts_with(top) && !is_in_store(top))
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).or_else(|_| path.strip_prefix(&self.given_root)).unwrap_or(path)
    }
}

/// The top of the repository that `root` is only a part of. One that holds the home folder, as for dotfiles,
/// is no project.
pub fn rest_of_repository(root: &Path, config: &Config) -> Option<PathBuf> {
    let top = Repository::around(root)?.top;
    let holds_home =
        config.env.home().and_then(|home| real(&home)).is_some_and(|home| home.starts_with(&top));
    let roots = &config.settings.allowed_roots;
    let is_allowed =
        roots.is_empty() || roots.iter().filter_map(|root| real(root)).any(|root| top.starts_with(root));
    (top != root && !holds_home && is_allowed).then_some(top)
}

/// Whether it is a Windows path that starts with anything but a drive, as `\\host\share` does.
fn is_on_share(path: &Path) -> bool {
    let Some(Component::Prefix(prefix)) = path.components().next() else { return false };
    !matches!(prefix.kind(), Prefix::Disk(_) | Prefix::VerbatimDisk(_))
}

/// The file that opening or creating the absolute `path` would reach.
pub fn real(path: &Path) -> Option<PathBuf> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
        return None;
    }
    let mut links_left = MAX_LINKS;
    dunce::canonicalize(path).ok().or_else(|| follow(path, &mut links_left))
}

/// Resolves name by name, because a write through a dangling link creates the link's target.
fn follow(path: &Path, links_left: &mut u32) -> Option<PathBuf> {
    let mut reached = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            reached.pop();
            continue;
        }
        reached.push(component);
        if let Ok(target) = fs::read_link(&reached) {
            *links_left = links_left.checked_sub(1)?;
            reached = follow(&reached.parent()?.join(target), links_left)?;
        }
    }
    // The part that exists gets the file system's own spelling, such as its letter case.
    reached.ancestors().find_map(|known| {
        let mut real = dunce::canonicalize(known).ok()?;
        real.extend(reached.strip_prefix(known).ok()?);
        Some(real)
    })
}
