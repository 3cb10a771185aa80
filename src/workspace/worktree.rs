//! A private copy of a workspace for one session.
//!
//! It is a repository of its own that reads the origin's objects, not a linked `git worktree`. So
//! nothing is registered in the user's repository, and the agent's commits, branches and stashes stay here.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::GitignoreBuilder;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::history::History;
use super::ledger::Ledger;
use super::patch::{self, Delta};
use super::repo::Place;
use super::scan::{Scan, Scanner};
use super::snapshot::{Folder, Node, Snapshot, Why};
use super::writers::Claim;
use super::{blobs::Blobs, cannot, paths, record, restore, rules};
use crate::config::{Config, Env};
use crate::domain::Failure;
use crate::files;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    origin: PathBuf,
    /// The copy of the whole repository, or of the origin if it is in none.
    top: PathBuf,
    /// The origin's counterpart in it.
    path: PathBuf,
}

/// How a worktree differs from its base, less what has been applied. Paths are relative to its top.
pub(super) struct Work {
    pub deltas: Vec<Delta>,
    pub ignored: Vec<PathBuf>,
}

impl Worktree {
    /// Copies the files of the canonical folder `origin` as they are now.
    pub fn create(config: &Config, session_dir: &Path, origin: &Path) -> Result<Self, Failure> {
        let failed = |error| cannot(&format!("make a worktree of {}", origin.display()))(error);
        files::private_dir(session_dir).map_err(failed)?;
        let top = dunce::canonicalize(session_dir).map_err(failed)?.join("worktree");
        fs::create_dir(&top).map_err(failed)?;
        Self::fill(config, origin, &top).inspect_err(|_| drop(files::remove_tree(&top))).map_err(failed)
    }

    /// Where the agent works.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn origin(&self) -> &Path {
        &self.origin
    }

    /// The `.git` of the copy, if it is of a repository.
    pub fn git_folder(&self) -> Option<PathBuf> {
        Some(self.top.join(".git")).filter(|folder| folder.is_dir())
    }

    /// Takes the files as they are now as the base, so that what a setup command wrote is nobody's work.
    pub fn settle(&self, ledger: &Ledger) -> Result<(), Failure> {
        self.take_base(&ledger.config).map_err(cannot("record the worktree's starting point"))
    }

    /// True also when that cannot be known.
    pub fn has_unapplied_work(&self, ledger: &Ledger) -> bool {
        let is_clean = || self.work(ledger).is_ok_and(|work| !work.deltas.iter().any(Delta::is_file));
        self.top.exists() && (self.has_work_set_aside() || !is_clean())
    }

    /// A stash, or a branch that is not checked out. The origin's refs were written packed, so any
    /// loose one is the agent's.
    fn has_work_set_aside(&self) -> bool {
        let git_dir = self.top.join(".git");
        let head = fs::read_to_string(git_dir.join("HEAD")).unwrap_or_default();
        let checked_out = git_dir.join(head.trim().trim_start_matches("ref: "));
        let mut refs =
            ignore::WalkBuilder::new(git_dir.join("refs")).standard_filters(false).build().flatten();
        refs.any(|entry| entry.path().is_file() && entry.path() != checked_out)
    }

    /// Removes the worktree. Returns the patch that holds its unapplied work, if there was any.
    pub fn discard(&self, ledger: &Ledger) -> Result<Option<PathBuf>, Failure> {
        let _claim = Claim::sole(&ledger.config, &self.top)?;
        let (file, rest) = (self.beside("discarded.patch"), self.beside("discarded"));
        if self.top.exists() {
            let (deltas, blobs) = (self.work(ledger)?.deltas, ledger.blobs());
            let held = |node: Node| node.unkept().is_none() && node.blob().is_none_or(|blob| blobs.has(blob));
            let (fit, unfit): (Vec<_>, Vec<_>) =
                deltas.into_iter().filter(Delta::is_file).partition(|it| held(it.before) && held(it.after));
            let save = || {
                if !(fit.is_empty() && unfit.is_empty()) {
                    files::replace(&file, &patch::for_applying(&fit, &blobs)?)?;
                }
                // What a patch cannot carry is moved aside: large files, and the agent's commits.
                for path in unfit.iter().map(|delta| delta.path.as_path()).chain([Path::new(".git")]) {
                    if self.top.join(path).symlink_metadata().is_ok() {
                        files::private_dir(&rest.join(path.parent().unwrap_or(path)))?;
                        fs::rename(self.top.join(path), rest.join(path))?;
                    }
                }
                // A kill must not leave half a tree, which would read as deletions.
                fs::rename(&self.top, self.beside("worktree.old"))
            };
            save().map_err(cannot("save the worktree's changes"))?;
        }
        files::remove_tree(&self.beside("worktree.old")).map_err(cannot("remove the worktree"))?;
        Ok(file.exists().then_some(file))
    }

    /// The origin's place in its repository.
    pub(super) fn prefix(&self) -> &Path {
        self.path.strip_prefix(&self.top).unwrap_or(Path::new(""))
    }

    /// The content of the deltas is in the ledger's blobs afterwards.
    pub(super) fn work(&self, ledger: &Ledger) -> Result<Work, Failure> {
        if !self.top.exists() {
            return Err(Failure::invalid(
                "This session's worktree was discarded. Use its saved patch with git apply.",
            ));
        }
        let applied = History::read(ledger)?.applied();
        let compare = || {
            let (base, blobs): (Snapshot, _) = (record::read(&self.beside("worktree.base"))?, ledger.blobs());
            let now = self.scanner(&ledger.config)?.snapshot(Scan::against(&base, &blobs))?;
            let mut changed = base.differences(&now);
            changed.extend(applied.keys().cloned());
            let mut work = Work { deltas: Vec::new(), ignored: Vec::new() };
            for path in changed {
                let before = applied.get(&path).copied().unwrap_or_else(|| base.node(&path));
                let after = now.node(&path);
                match before.unkept().or(after.unkept()) {
                    Some(Why::IgnoredFolder) => {}
                    Some(Why::Ignored) => work.ignored.push(path),
                    None if before == after => {}
                    _ => work.deltas.push(Delta { path, before, after }),
                }
            }
            let named = || work.deltas.iter().flat_map(|it| [it.before, it.after]).filter_map(Node::blob);
            named().try_for_each(|blob| blobs.adopt(blob, &self.base_blobs()))?;
            ledger.secure(named(), &blobs, &base)?;
            Ok(work)
        };
        compare().map_err(cannot("read the worktree"))
    }

    fn fill(config: &Config, origin: &Path, top: &Path) -> io::Result<Self> {
        let cache = top.with_file_name("worktree.cache");
        files::private_dir(&cache)?;
        let place = Scanner::new(config, origin, &cache)?.repo().map(|repo| repo.place.clone());
        let source = place.as_ref().map_or(origin, |place| &place.top);
        let prefix = origin.strip_prefix(source).map_err(io::Error::other)?;
        let folders = Scanner::new(config, source, &cache)?.outline()?;
        copy_files(&folders, source, top)?;
        for path in wanted_ignored(&config.settings.worktree_copy, &folders, source, prefix) {
            copy_tree(&source.join(&path), &top.join(&path))?;
        }
        if let Some(place) = &place {
            make_repository(&config.env, place, top)?;
        }
        let path = top.components().chain(prefix.components()).collect();
        fs::create_dir_all(&path)?;
        let worktree = Self { origin: origin.to_owned(), top: top.to_owned(), path };
        worktree.take_base(config)?;
        Ok(worktree)
    }

    fn take_base(&self, config: &Config) -> io::Result<()> {
        let file = self.beside("worktree.base");
        let known = record::read_optional(&file)?.unwrap_or_default();
        record::write(&file, &self.scanner(config)?.snapshot(Scan::new(&known, &self.base_blobs()))?)
    }

    fn scanner(&self, config: &Config) -> io::Result<Scanner> {
        Scanner::new(config, &self.top, &self.beside("worktree.cache"))
    }

    fn base_blobs(&self) -> Blobs {
        Blobs(self.beside("worktree.blobs"))
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.top.with_file_name(name)
    }
}

fn copy_files(folders: &[Folder], source: &Path, target: &Path) -> io::Result<()> {
    folders.iter().try_for_each(|folder| fs::create_dir_all(target.join(&folder.path)))?;
    folders.par_iter().try_for_each(|folder| {
        folder.entries.iter().try_for_each(|entry| {
            let path = folder.path.join(&entry.name);
            let copied = match entry.node {
                Node::Link { .. } => copy_link(&source.join(&path), &target.join(&path)),
                Node::File { .. } | Node::Unkept(Why::TooLarge) => {
                    fs::copy(source.join(&path), target.join(&path)).map(drop)
                }
                Node::Folder { mode } => files::set_mode(&target.join(&path), mode | 0o700),
                _ => Ok(()),
            };
            match copied {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other.map_err(|error| io::Error::other(format!("{}: {error}", path.display()))),
            }
        })
    })
}

/// The ignored paths that `worktree_copy` matches, or names inside an ignored folder.
fn wanted_ignored(patterns: &[String], folders: &[Folder], source: &Path, prefix: &Path) -> Vec<PathBuf> {
    let matcher = rules::matcher(patterns.iter().map(String::as_str), GitignoreBuilder::new(""));
    let plain = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
    let named =
        patterns.iter().map(Path::new).filter(plain).flat_map(|path| [path.to_owned(), prefix.join(path)]);
    let named: Vec<_> = named.filter(|path| source.join(path).symlink_metadata().is_ok()).collect();
    let mut wanted = Vec::new();
    for folder in folders {
        for entry in folder.entries.iter().filter(|entry| entry.name != ".git") {
            let Node::Unkept(why @ (Why::Ignored | Why::IgnoredFolder)) = entry.node else { continue };
            let path = folder.path.join(&entry.name);
            if matcher.matched_path_or_any_parents(&path, why == Why::IgnoredFolder).is_ignore() {
                wanted.push(path);
            } else {
                wanted.extend(named.iter().filter(|name| name.starts_with(&path)).cloned());
            }
        }
    }
    wanted.dedup();
    wanted
}

fn copy_tree(source: &Path, target: &Path) -> io::Result<()> {
    let kind = source.symlink_metadata()?.file_type();
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    if target.starts_with(source) {
        Err(io::Error::other("worktree_copy covers the folder that sessions are stored in"))
    } else if kind.is_dir() {
        fs::create_dir_all(target)?;
        fs::read_dir(source)?
            .try_for_each(|item| item.and_then(|it| copy_tree(&it.path(), &target.join(it.file_name()))))
    } else if kind.is_symlink() {
        copy_link(source, target)
    } else if kind.is_file() {
        fs::copy(source, target).map(drop)
    } else {
        Ok(())
    }
}

fn copy_link(source: &Path, target: &Path) -> io::Result<()> {
    restore::symlink(fs::read_link(source)?, target)
}

/// Gives `top` the origin's history, branches, settings and staged state.
fn make_repository(env: &Env, origin: &Place, top: &Path) -> io::Result<()> {
    let (theirs, ours) = (Git::new(env, &origin.top)?, Git::new(env, top)?);
    let format = format!("--object-format={}", theirs.line(&["rev-parse", "--show-object-format"])?);
    ours.run(&["init", "--quiet", "--template=", &format])?;
    let git_dir = top.join(".git");
    fs::write(git_dir.join("objects/info/alternates"), paths::bytes(&origin.common_dir.join("objects")))?;
    let refs =
        ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"];
    fs::write(git_dir.join("packed-refs"), theirs.run(&refs)?)?;
    let branch = theirs.line(&["symbolic-ref", "HEAD"]).map(|branch| format!("ref: {branch}"));
    fs::write(git_dir.join("HEAD"), branch.or_else(|_| theirs.line(&["rev-parse", "HEAD"]))? + "\n")?;
    for file in ["shallow", "info/exclude", "info/attributes"] {
        if origin.common_dir.join(file).is_file() {
            fs::create_dir_all(git_dir.join("info"))?;
            fs::copy(origin.common_dir.join(file), git_dir.join(file))?;
        }
    }
    // The origin's settings come first, so that this repository's own layout overrides them.
    let theirs_file = paths::shown(&origin.common_dir.join("config"));
    let escaped = theirs_file.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let own = fs::read_to_string(git_dir.join("config"))?;
    fs::write(git_dir.join("config"), format!("[include]\n\tpath = \"{escaped}\"\n{own}"))?;
    ours.feed(&["update-index", "-z", "--index-info"], &theirs.run(&["ls-files", "-z", "--stage"])?).map(drop)
}
