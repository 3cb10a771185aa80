//! Making a worktree.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio_util::sync::CancellationToken;

use super::caveats::caveats;
use super::contents::{CopiedFolder, CopiedRepository, WorktreeContents};
use super::copier::{Copier, Rewrite, unless_gone};
use super::delivery::DependencyCopy;
use super::dependencies::Dependencies;
use super::dependency_tree::ACTIVATED_ENVIRONMENT;
use super::files::{copy_files, make_folders, outline};
use super::ignored::{IgnoredPaths, IncludePatterns};
use super::layout::{Worktree, forget_worktree};
use super::repository;
use crate::config::Config;
use crate::domain::Failure;
use crate::files;
use crate::repository::Repository;
use crate::workspace::changes::Ledger;
use crate::workspace::ecosystems::python;
use crate::workspace::paths;
use crate::workspace::snapshot::{Node, Scanner, SnapshotFolder};

/// Copies the files of the canonical folder `origin` as they are now. The session has no worktree on
/// record, so anything in its place is half made, and no agent has worked in it. The dependencies are still
/// being copied when this returns.
pub fn create_worktree(
    config: &Config,
    session_dir: &Path,
    origin: &Path,
    stop: &CancellationToken,
) -> Result<(Worktree, DependencyCopy), Failure> {
    let failed = |error| Failure::cannot(&format!("make a worktree of {}", origin.display()))(error);
    let home = dunce::canonicalize(config.env.absolute("~")).unwrap_or_default();
    if home.starts_with(origin) {
        return Err(Failure::invalid(
            format!("A worktree of {} would copy your home folder.", origin.display()),
            "Give the project's own folder as cwd.",
        ));
    }
    files::private_dir(session_dir).map_err(failed)?;
    let top = dunce::canonicalize(session_dir).map_err(failed)?.join("worktree");
    let mut worktree = Worktree { origin: origin.to_owned(), path: top.clone(), top };
    forget_worktree(&Ledger::folder_in(session_dir))?;
    match worktree.remove().and_then(|()| fill(&mut worktree, config, &home, stop)) {
        Ok(delivery) => Ok((worktree, delivery)),
        Err(error) => {
            let _ = worktree.remove();
            Err(failed(error))
        }
    }
}

/// The folder that is copied: the origin's whole repository, or the origin itself if it is in none.
struct Original {
    scanner: Scanner,
    /// The repository at its top.
    repository: Option<Repository>,
    folders: Vec<SnapshotFolder>,
}

impl Original {
    fn list(worktree: &Worktree, config: &Config, home: &Path, stop: &CancellationToken) -> io::Result<Self> {
        let scanner_of = |root: &Path| {
            Scanner::new(config, root, &worktree.git_answers()).map(|scanner| scanner.until(stop))
        };
        let mut scanner = scanner_of(worktree.origin())?;
        let around = scanner.repo().map(|repo| repo.location.clone());
        // A repository of dotfiles has the whole home folder in it, and is no part of the project.
        let repository = around.filter(|repository| !home.starts_with(&repository.top));
        if let Some(repository) = &repository
            && repository.top != worktree.origin()
        {
            scanner = scanner_of(&repository.top)?;
        }
        let folders = outline(&scanner)?;
        Ok(Self { scanner, repository, folders })
    }

    fn root(&self) -> &Path {
        &self.scanner.root
    }
}

fn fill(
    worktree: &mut Worktree,
    config: &Config,
    home: &Path,
    stop: &CancellationToken,
) -> io::Result<DependencyCopy> {
    fs::create_dir(worktree.top())?;
    files::private_dir(&worktree.git_answers())?;
    let original = Original::list(worktree, config, home, stop)?;
    let prefix = worktree.origin.strip_prefix(original.root()).map_err(io::Error::other)?;
    worktree.path = paths::joined(&worktree.top, prefix);
    let top = worktree.top();

    let included = IncludePatterns::read(&config.settings.worktree_copy, original.root(), prefix)?;
    let mut ignored = IgnoredPaths::new(&original.scanner, &original.folders, &included);
    add_activated_environment(&mut ignored, original.root(), config);
    let mut dependencies = Dependencies::plan(worktree, &mut ignored, stop)?;
    dependencies.notes.extend(caveats(original.root(), &original.folders, &ignored, &dependencies.trees));
    let copier = &dependencies.copier;

    make_folders(&original.folders, top)?;
    fs::create_dir_all(worktree.path())?;
    let (repositories, copied) = rayon::join(
        || make_repositories(&original, top, config, copier),
        || copy_files(&original.scanner, &original.folders, top, copier),
    );
    copied?;
    let repositories = repositories?;
    repository::count_as_unchanged(&config.env, top, &relocated_tracked_links(&original, top))?;

    for path in &dependencies.files {
        let rewrite = if included.covers(original.root(), path) { Rewrite::Any } else { Rewrite::Installed };
        unless_gone(copier.all(&original.root().join(path), &top.join(path), rewrite), path)?;
    }
    dependencies.lay_out(top)?;
    worktree.take_base(config, stop)?;

    let pending = dependencies.trees.iter().map(|tree| CopiedFolder {
        path: tree.path.clone(),
        source: tree.source.clone(),
        arrived: None,
    });
    let contents = WorktreeContents { folders: pending.collect(), repositories };
    contents.write(&worktree.contents_file())?;
    DependencyCopy::start(worktree, dependencies, contents, stop)
}

/// A virtual environment outside the project comes along too, if it is the active one and imports the project.
fn add_activated_environment(ignored: &mut IgnoredPaths, source: &Path, config: &Config) {
    let Some(environment) = python::activated_for(source, &config.env) else { return };
    // One that the project links to already comes along under the link's name.
    let leads_there =
        |path: &PathBuf| dunce::canonicalize(source.join(path)).is_ok_and(|real| real == environment);
    if !ignored.wanted.iter().any(leads_there) {
        ignored.folders.push((environment, ACTIVATED_ENVIRONMENT.into()));
    }
}

/// The links that git tracks, and whose copies had to be changed so that they lead where they did.
fn relocated_tracked_links(original: &Original, top: &Path) -> Vec<PathBuf> {
    let (Some(_), Some(facts)) = (&original.repository, original.scanner.repo()) else { return Vec::new() };
    let is_link = |node| matches!(node, Node::Link { .. });
    let links = original.folders.iter().flat_map(|folder| folder.paths_where(is_link));
    let is_relocated =
        |link: &Path| fs::read_link(original.root().join(link)).ok() != fs::read_link(top.join(link)).ok();
    links.filter(|link| is_relocated(link) && facts.tracks(&original.root().join(link))).collect()
}

/// An outer one comes before those inside it, which may be kept in its `.git`.
fn make_repositories(
    original: &Original,
    top: &Path,
    config: &Config,
    copier: &Copier,
) -> io::Result<Vec<CopiedRepository>> {
    let outer = original.repository.as_ref();
    let make =
        |origin: &Repository, path: &Path| repository::make(&config.env, origin, outer, top, path, copier);
    let mut made = Vec::new();
    if let Some(outer) = outer {
        made.push(make(outer, Path::new(""))?);
    }
    for folder in original.folders.iter().skip(1).filter(|folder| folder.entry(".git".as_ref()).is_some()) {
        let Some(origin) = Repository::at(&original.root().join(&folder.path)) else { continue };
        match make(&origin, &folder.path) {
            Ok(copied) => made.push(copied),
            // git cannot read it in the original either.
            Err(error) => {
                tracing::warn!(%error, path = %folder.path.display(), "a repository is copied as plain files");
                let git = top.join(&folder.path).join(".git");
                if git.is_file() { fs::remove_file(git)? } else { files::remove_tree(&git)? }
            }
        }
    }
    Ok(made)
}
