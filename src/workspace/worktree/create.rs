//! Making a worktree.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio_util::sync::CancellationToken;

use super::caveats::caveats;
use super::choice::{Choice, Included};
use super::contents::{Brought, Contents, CopiedRepository};
use super::copier::{Copier, Rewrite, unless_gone};
use super::copy::{Worktree, forget_worktree};
use super::delivery::Delivery;
use super::dependencies::Dependencies;
use super::files::{copy_files, make_folders, outline};
use super::repository;
use super::tree::ACTIVATED_ENVIRONMENT;
use crate::config::Config;
use crate::domain::Failure;
use crate::files;
use crate::repository::Repository;
use crate::workspace::changes::Ledger;
use crate::workspace::ecosystems::python;
use crate::workspace::snapshot::{Folder, Node, Scanner};

impl Worktree {
    /// Copies the files of the canonical folder `origin` as they are now. The session has no worktree on
    /// record, so anything in its place is half made, and no agent has worked in it. The dependencies are still
    /// being copied when this returns.
    pub fn create(
        config: &Config,
        session_dir: &Path,
        origin: &Path,
        stop: &CancellationToken,
    ) -> Result<(Self, Delivery), Failure> {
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
        let mut worktree = Self { origin: origin.to_owned(), path: top.clone(), top };
        forget_worktree(&Ledger::folder_in(session_dir))?;
        let filled = worktree.remove().and_then(|()| worktree.fill(config, &home, stop));
        let delivery = filled.inspect_err(|_| drop(worktree.remove())).map_err(failed)?;
        Ok((worktree, delivery))
    }

    fn fill(&mut self, config: &Config, home: &Path, stop: &CancellationToken) -> io::Result<Delivery> {
        fs::create_dir(&self.top)?;
        files::private_dir(&self.git_answers())?;
        let scanner = |root: &Path| Scanner::new(config, root, &self.git_answers()).map(|it| it.until(stop));
        let mut source = scanner(&self.origin)?;
        // A repository of dotfiles has the whole home folder in it, and is no part of the project.
        let location =
            source.repo().map(|repo| repo.location.clone()).filter(|it| !home.starts_with(&it.top));
        if let Some(location) = location.as_ref().filter(|it| it.top != self.origin) {
            source = scanner(&location.top)?;
        }
        let prefix = self.origin.strip_prefix(&source.root).map_err(io::Error::other)?;
        self.path = self.top.components().chain(prefix.components()).collect();

        let folders = outline(&source)?;
        let included = Included::read(&config.settings.worktree_copy, &source.root, prefix)?;
        let mut choice = Choice::new(&source, &folders, &included);
        let activated = python::activated_for(&source.root, &config.env);
        // One that the project links to comes along under that name.
        let is_linked = |folder: &PathBuf| {
            choice
                .wanted
                .iter()
                .any(|it| dunce::canonicalize(source.root.join(it)).is_ok_and(|real| real == *folder))
        };
        let activated = activated.filter(|folder| !is_linked(folder));
        choice.folders.extend(activated.map(|folder| (folder, ACTIVATED_ENVIRONMENT.into())));
        let mut dependencies = Dependencies::plan(self, &mut choice, stop)?;
        dependencies.notes.extend(caveats(&source.root, &folders, &choice, &dependencies.trees));
        let copier = &dependencies.copier;

        make_folders(&folders, &self.top)?;
        fs::create_dir_all(&self.path)?;
        let (repositories, copied) = rayon::join(
            || self.make_repositories(config, location.as_ref(), &folders, copier),
            || copy_files(&source, &folders, &self.top, copier),
        );
        let repositories = copied.and(repositories)?;
        if let Some(facts) = source.repo().filter(|_| location.is_some()) {
            let links = folders.iter().flat_map(|folder| {
                folder
                    .entries
                    .iter()
                    .filter(|it| matches!(it.node, Node::Link { .. }))
                    .map(|it| folder.path.join(&it.name))
            });
            let is_relocated = |link: &PathBuf| {
                fs::read_link(source.root.join(link)).ok() != fs::read_link(self.top.join(link)).ok()
            };
            let links: Vec<_> =
                links.filter(|link| is_relocated(link) && facts.tracks(&source.root.join(link))).collect();
            repository::count_as_unchanged(&config.env, &self.top, &links)?;
        }
        for path in &dependencies.files {
            let rewrite = if included.covers(&source.root, path) { Rewrite::Any } else { Rewrite::Installed };
            unless_gone(copier.all(&source.root.join(path), &self.top.join(path), rewrite), path)?;
        }
        dependencies.trees.iter().try_for_each(|tree| tree.lay_out(&self.top, copier))?;
        self.take_base(config, stop)?;

        let folders = dependencies.trees.iter().map(|tree| Brought {
            path: tree.path.clone(),
            source: tree.source.clone(),
            arrived: None,
        });
        let contents = Contents { folders: folders.collect(), repositories };
        contents.write(&self.contents_file())?;
        Delivery::start(self, dependencies, contents, stop)
    }

    /// An outer one comes before those inside it, which may be kept in its `.git`.
    fn make_repositories(
        &self,
        config: &Config,
        outer: Option<&Repository>,
        folders: &[Folder],
        copier: &Copier,
    ) -> io::Result<Vec<CopiedRepository>> {
        let make = |origin: &Repository, path: &Path| {
            repository::make(&config.env, origin, outer, &self.top, path, copier)
        };
        let mut made: Vec<_> =
            outer.map(|outer| make(outer, Path::new(""))).transpose()?.into_iter().collect();
        for folder in folders.iter().skip(1).filter(|folder| folder.entry(".git".as_ref()).is_some()) {
            let Some(origin) = Repository::at(&self.source().join(&folder.path)) else { continue };
            match make(&origin, &folder.path) {
                Ok(copied) => made.push(copied),
                // git cannot read it in the original either.
                Err(error) => {
                    tracing::warn!(%error, path = %folder.path.display(), "a repository is copied as plain files");
                    let git = self.top.join(&folder.path).join(".git");
                    if git.is_file() { fs::remove_file(git)? } else { files::remove_tree(&git)? }
                }
            }
        }
        Ok(made)
    }
}
