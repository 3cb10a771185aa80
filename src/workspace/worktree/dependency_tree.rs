//! An ignored folder that comes along: listed first, and copied later.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::copier::{Copier, CopyOutcome, Rewrite, set_modified, unless_gone};
use crate::files::destination;
use crate::workspace::ecosystems::{cargo, python};
use crate::workspace::snapshot::check_not_stopped;

/// Where a worktree has its copy of a virtual environment that lies outside the project.
pub const ACTIVATED_ENVIRONMENT: &str = ".understudy-venv";

pub struct DependencyTree {
    /// Its place in the worktree.
    pub path: PathBuf,
    /// Its real path, which is elsewhere if the project only links to it.
    pub source: PathBuf,
    pub is_cargo_target: bool,
    rewrite: Rewrite,
    /// Each comes after the one that it is in.
    folders: Vec<ListedFolder>,
    /// What could not be listed.
    pub unreadable: Vec<PathBuf>,
}

#[derive(Default)]
struct ListedFolder {
    /// From the top of the tree.
    path: PathBuf,
    files: Vec<ListedFile>,
    links: Vec<OsString>,
    folders: Vec<PathBuf>,
}

struct ListedFile {
    name: OsString,
    size: u64,
    modified: SystemTime,
}

impl DependencyTree {
    /// Nothing in `store` is listed, or the copy would hold itself.
    pub fn list(
        source: &Path,
        path: &Path,
        rewrite: Rewrite,
        store: &Path,
        stop: &CancellationToken,
    ) -> io::Result<Self> {
        let source = dunce::canonicalize(source)?;
        let is_cargo_target = cargo::is_target(&source);
        let mut tree = Self {
            path: path.to_owned(),
            source,
            is_cargo_target,
            rewrite,
            folders: Vec::new(),
            unreadable: Vec::new(),
        };
        let mut level = vec![PathBuf::new()];
        while !level.is_empty() {
            check_not_stopped(stop)?;
            level.retain(|folder| tree.source.join(folder) != store);
            let listed: Vec<_> =
                level.par_iter().map(|folder| tree.list_folder(folder).map_err(|_| folder.clone())).collect();
            level.clear();
            for folder in listed {
                match folder {
                    Ok(mut folder) => {
                        level.append(&mut folder.folders);
                        tree.folders.push(folder);
                    }
                    Err(folder) => tree.unreadable.push(path.join(folder)),
                }
            }
        }
        Ok(tree)
    }

    pub fn bytes(&self) -> u64 {
        self.folders.iter().flat_map(|folder| &folder.files).map(|file| file.size).sum()
    }

    pub fn names(&self) -> usize {
        self.folders.iter().map(|folder| 1 + folder.files.len() + folder.links.len()).sum()
    }

    /// The files that say where an environment's Python and its editable installs are.
    pub fn python_records(&self) -> Vec<PathBuf> {
        let folders = self
            .folders
            .iter()
            .filter(|folder| folder.path == Path::new("") || folder.path.ends_with("site-packages"));
        let files = folders.flat_map(|folder| {
            folder.files.iter().map(|file| self.source.join(&folder.path).join(&file.name))
        });
        files.filter(|file| python::is_editable_record(file) || file.ends_with("pyvenv.cfg")).collect()
    }

    /// Where its links lead, other than to itself.
    pub fn link_destinations(&self) -> Vec<PathBuf> {
        let links = self.folders.par_iter().flat_map_iter(|folder| {
            folder.links.iter().map(|name| self.source.join(&folder.path).join(name))
        });
        let destinations = links.filter_map(|link| Some(destination(&link, &fs::read_link(&link).ok()?)));
        destinations.filter(|path| !path.starts_with(&self.source)).collect()
    }

    /// Whether the disk can share this tree's content with a copy in `folder`.
    pub fn can_be_cloned_into(&self, folder: &Path) -> bool {
        let mut files = self
            .folders
            .iter()
            .flat_map(|folder| folder.files.iter().map(|file| folder.path.join(&file.name)));
        let probe = folder.join("worktree.probe");
        let is_cloned =
            files.next().is_some_and(|file| reflink_copy::reflink(self.source.join(file), &probe).is_ok());
        fs::remove_file(probe).ok();
        is_cloned
    }

    /// Makes as much of it as a snapshot looks at: the folder and, if that ignores itself, the names in it.
    pub fn lay_out(&self, top: &Path, copier: &Copier) -> io::Result<()> {
        let target = top.join(&self.path);
        fs::create_dir_all(&target)?;
        if self.path == Path::new(ACTIVATED_ENVIRONMENT) {
            fs::write(target.join(".gitignore"), "*\n")?;
        }
        let may_ignore_itself =
            self.source.join(".gitignore").is_file() || target.join(".gitignore").is_file();
        if !may_ignore_itself {
            return Ok(());
        }
        let Some(first) = self.folders.first() else { return Ok(()) };
        let mut inner = self.folders[1..].iter().take_while(|folder| folder.path.iter().count() == 1);
        inner.try_for_each(|folder| fs::create_dir_all(target.join(&folder.path)))?;
        self.copy_folder(first, &target, copier, &CancellationToken::new())
    }

    /// Leaves alone what is there already.
    pub fn copy(&self, top: &Path, copier: &Copier, stop: &CancellationToken) -> io::Result<()> {
        let target = top.join(&self.path);
        self.folders.par_iter().try_for_each(|folder| {
            fs::create_dir_all(target.join(&folder.path))?;
            self.copy_folder(folder, &target, copier, stop)
        })
    }

    fn copy_folder(
        &self,
        folder: &ListedFolder,
        target: &Path,
        copier: &Copier,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        let source = self.source.join(&folder.path);
        let target = target.join(&folder.path);
        let copy = |name: &OsString, how: &dyn Fn(&Path, &Path) -> io::Result<()>| {
            check_not_stopped(stop)?;
            let from = source.join(name);
            let to = target.join(name);
            if to.symlink_metadata().is_ok() { Ok(()) } else { unless_gone(how(&from, &to), &from) }
        };
        folder.links.iter().try_for_each(|name| copy(name, &|from, to| copier.link(from, to)))?;
        folder.files.par_iter().with_min_len(64).try_for_each(|file| {
            // Compilers and Python's caches go by these times.
            copy(&file.name, &|from, to| match copier.file(from, to, file.size, self.rewrite)? {
                CopyOutcome::SameBytes => set_modified(to, file.modified),
                CopyOutcome::Altered => Ok(()),
            })
        })
    }

    fn list_folder(&self, path: &Path) -> io::Result<ListedFolder> {
        let mut listed = ListedFolder { path: path.to_owned(), ..ListedFolder::default() };
        for entry in fs::read_dir(self.source.join(path))? {
            let entry = entry?;
            let name = entry.file_name();
            let kind = entry.file_type()?;
            if self.is_cargo_target && cargo::is_superfluous(&path.join(&name), kind.is_dir()) {
                continue;
            }
            if kind.is_dir() {
                listed.folders.push(path.join(name));
            } else if kind.is_symlink() {
                listed.links.push(name);
            } else if let Some(found) = entry.metadata().ok().filter(|found| found.is_file()) {
                listed.files.push(ListedFile { name, size: found.len(), modified: found.modified()? });
            }
        }
        Ok(listed)
    }
}
