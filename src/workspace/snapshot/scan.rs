//! Taking a snapshot: a parallel walk, then reading only the files whose stamps have changed.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::ignore::{Rulebook, Rules};
use super::surplus::{self, NewFile};
use super::tree::{Entry, Folder, Node, Snapshot, Why};
use crate::config::Config;
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::git::GitFacts;
use crate::workspace::stamp::{Identity, Stamp, now};

/// Without git, a first snapshot goes no deeper once it has listed this many names.
const MAX_LISTED: usize = 200_000;

/// Putting back part of such a folder would corrupt it.
const VERSION_CONTROL: [&str; 4] = [".git", ".hg", ".jj", ".svn"];

pub struct Scanner {
    pub root: PathBuf,
    pub rules: Rulebook,
    /// Our own state, which may lie inside the workspace.
    state_folders: Vec<PathBuf>,
    /// Once it is cancelled, every scan fails.
    stop: CancellationToken,
}

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// An earlier snapshot, which spares reading the files that have kept their stamps.
    pub known: &'a Snapshot,
    /// The snapshot that this one will be compared with. What is kept there stays kept and what is not
    /// stays out, so that an edit to `.gitignore` makes no file look added or deleted. Only a scan
    /// without a baseline borrows from git.
    pub baseline: Option<&'a Snapshot>,
    /// Looks only at this path, the folders above it and what is below it.
    pub only: Option<&'a Path>,
    /// Unkept files and folders of the baseline of which there is a copy after all.
    pub saved: &'a [Stamp],
    /// Files that are kept even in a folder that has too many.
    pub spared: &'a BTreeSet<PathBuf>,
    /// Where new content goes.
    pub blobs: &'a Blobs,
    /// Asked now and then whether to give up.
    pub cancelled: Cancelled<'a>,
}

pub type Cancelled<'a> = &'a (dyn Fn() -> bool + Sync);

struct Listing {
    folder: Folder,
    repository: Option<Arc<GitFacts>>,
}

type Subfolder = (PathBuf, Rules);

impl<'a> Scan<'a> {
    pub fn new(known: &'a Snapshot, blobs: &'a Blobs) -> Self {
        static NONE: BTreeSet<PathBuf> = BTreeSet::new();
        Self { known, baseline: None, only: None, saved: &[], spared: &NONE, blobs, cancelled: &|| false }
    }

    pub fn against(baseline: &'a Snapshot, blobs: &'a Blobs) -> Self {
        Self { baseline: Some(baseline), ..Self::new(baseline, blobs) }
    }
}

impl Scanner {
    /// `cache` is a folder for git's answers.
    pub fn new(config: &Config, root: &Path, cache: &Path) -> io::Result<Self> {
        let real = |path: &PathBuf| dunce::canonicalize(path).unwrap_or_else(|_| path.clone());
        let sessions = real(&config.sessions_dir);
        let rules = Rulebook::new(config, root, &sessions, cache)?;
        Ok(Self {
            root: root.to_owned(),
            rules,
            state_folders: vec![sessions, real(&config.home)],
            stop: CancellationToken::new(),
        })
    }

    pub fn until(self, stop: &CancellationToken) -> Self {
        Self { stop: stop.clone(), ..self }
    }

    pub fn check_not_stopped(&self) -> io::Result<()> {
        check_not_stopped(&self.stop)
    }

    fn go_on(&self, scan: Scan) -> io::Result<()> {
        if (scan.cancelled)() { Err(ErrorKind::Interrupted.into()) } else { self.check_not_stopped() }
    }

    /// Whether this is a repository's own folder or our state, of which a part put back would do harm.
    pub fn is_off_limits(&self, absolute: &Path) -> bool {
        absolute.file_name().is_some_and(|name| VERSION_CONTROL.iter().any(|it| name == *it))
            || self.state_folders.iter().any(|folder| folder == absolute)
    }

    pub fn repo(&self) -> Option<&GitFacts> {
        self.rules.outer.repo.as_deref()
    }

    pub fn head(&self) -> Option<String> {
        self.repo()?.head()
    }

    pub fn snapshot(&self, scan: Scan) -> io::Result<Snapshot> {
        let (taken, head) = (now(), self.head());
        if scan.baseline.is_some() && !self.root.try_exists()? {
            // The workspace itself was deleted, and with it every file.
            return Ok(Snapshot { taken, ..Snapshot::default() });
        }
        let is_limited = self.repo().is_none() && scan.baseline.is_none();
        let mut listings = self.walk(scan, if is_limited { MAX_LISTED } else { usize::MAX })?;
        let root = Stamp::of(&fs::metadata(&self.root)?);
        surplus::leave_out(self.new_files(&mut listings, scan), scan.baseline.unwrap_or(scan.known));
        listings.par_iter_mut().with_min_len(16).try_for_each(|listing| self.fill(listing, scan))?;
        let repositories = listings.iter().filter_map(|listing| listing.repository.as_ref());
        repositories.clone().try_for_each(|repo| repo.save_loans())?;
        let repositories = repositories.map(|repo| repo.location.common_dir.clone().into()).collect();
        let folders = listings.into_iter().map(|listing| listing.folder).collect();
        Ok(Snapshot { taken, head, repositories, root, folders })
    }

    /// The folders and their entries, with no content read. It stops soon after `max_listed` names.
    pub fn outline(&self, max_listed: usize) -> io::Result<Vec<Folder>> {
        let listings = self.walk(Scan::new(&Snapshot::default(), &Blobs(PathBuf::new())), max_listed)?;
        Ok(listings.into_iter().map(|listing| listing.folder).collect())
    }

    /// Goes level by level, so that the folders which `max_listed` leaves out are the deepest.
    fn walk(&self, scan: Scan, max_listed: usize) -> io::Result<Vec<Listing>> {
        let unkept = scan.baseline.iter().flat_map(|it| it.entries()).filter(|it| it.node.unkept().is_some());
        let mut unkept: HashSet<_> = unkept.map(|entry| entry.stamp.identity()).collect();
        scan.saved.iter().for_each(|stamp| _ = unkept.remove(&stamp.identity()));
        let (root, mut waiting) = self.list(PathBuf::new(), &self.rules.outer, scan, &unkept)?;
        let (mut listed, mut listings) = (root.folder.entries.len(), vec![root]);
        let batch_size = if max_listed == usize::MAX { usize::MAX } else { 512 };
        while !waiting.is_empty() && listed <= max_listed {
            let batch: Vec<_> = waiting.drain(..waiting.len().min(batch_size)).collect();
            let list = |(path, rules): Subfolder| self.list(path, &rules, scan, &unkept).ok();
            for (listing, subfolders) in batch.into_par_iter().filter_map(list).collect::<Vec<_>>() {
                listed += listing.folder.entries.len();
                listings.push(listing);
                waiting.extend(subfolders);
            }
        }
        listings.sort_unstable_by(|one, other| one.folder.path.cmp(&other.folder.path));
        let unlisted: HashSet<_> = waiting.into_iter().map(|(path, _)| path).collect();
        if !unlisted.is_empty() {
            for Folder { path, entries } in listings.iter_mut().map(|listing| &mut listing.folder) {
                let left = entries.iter_mut().filter(|entry| unlisted.contains(&path.join(&entry.name)));
                left.for_each(|entry| entry.node = Node::Unkept(Why::Unlisted));
            }
        }
        self.go_on(scan).map(|()| listings)
    }

    fn list(
        &self,
        path: PathBuf,
        outer: &Rules,
        scan: Scan,
        unkept: &HashSet<Identity>,
    ) -> io::Result<(Listing, Vec<Subfolder>)> {
        self.go_on(scan)?;
        let mut absolute: PathBuf = self.root.components().chain(path.components()).collect();
        let found = fs::read_dir(&absolute)?.map(|item| item.map(|item| (item.file_name(), item)));
        let mut found = found.collect::<io::Result<Vec<_>>>()?;
        found.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let has = |wanted: &str| found.binary_search_by(|it| it.0.as_os_str().cmp(wanted.as_ref())).is_ok();
        let rules = self.rules.inside(outer, &absolute, has);
        if let Some(only) = scan.only.filter(|only| !path.starts_with(only)) {
            found.retain(|(name, _)| only.starts_with(path.join(name)));
        }
        let earlier = scan.baseline.and_then(|baseline| baseline.folder(&path));
        let (mut entries, mut subfolders) = (Vec::with_capacity(found.len()), Vec::new());
        for (name, item) in found {
            let (outline, stamp) = match item.metadata() {
                Ok(metadata) => (Node::outline(&metadata), Stamp::of(&metadata)),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => (Node::Unkept(Why::Unreadable), Stamp::default()),
            };
            absolute.push(&name);
            let is_folder = outline.is_folder();
            let before = earlier.and_then(|folder| folder.entry(&name)).map(|entry| entry.node);
            let matched = (is_folder || before.is_none()) && rules.matches(&absolute, is_folder);
            let ignored = Node::Unkept(if is_folder { Why::IgnoredFolder } else { Why::Ignored });
            let node = match before {
                _ if VERSION_CONTROL.iter().any(|it| name == *it) => Node::Unkept(Why::IgnoredFolder),
                _ if is_folder && self.state_folders.contains(&absolute) => ignored,
                Some(unkept @ Node::Unkept(_)) => unkept,
                Some(_) => outline,
                None if matched && !rules.tracks(&absolute) => ignored,
                // An unkept file under a new name. Undo could not put it back, so it must not delete it.
                None if unkept.contains(&stamp.identity()) => ignored,
                None => outline,
            };
            absolute.pop();
            if node.is_folder() {
                let mut rules = rules.clone();
                rules.in_ignored_folder = matched;
                subfolders.push((path.join(&name), rules));
            }
            entries.push(Entry { name, stamp, node, borrowed: false });
        }
        // A nested repository can be deleted along with its files, so we borrow nothing from it.
        let outlasts = |repo: &Arc<GitFacts>| {
            self.root.starts_with(&repo.location.top)
                || !repo.location.common_dir.starts_with(&repo.location.top)
        };
        Ok((
            Listing { folder: Folder { path, entries }, repository: rules.repo.filter(outlasts) },
            subfolders,
        ))
    }

    /// The files that would have to be copied, because they are new to us and to git.
    fn new_files<'a>(&self, listings: &'a mut [Listing], scan: Scan) -> Vec<NewFile<'a>> {
        (listings.par_iter_mut().with_min_len(16))
            .flat_map_iter(|Listing { folder: Folder { path, entries }, repository }| {
                let (folder, earlier, absolute) = (&**path, scan.known.folder(path), self.root.join(&path));
                let new = entries.iter_mut().filter(move |entry| {
                    let earlier = earlier.and_then(|folder| folder.entry(&entry.name));
                    entry.node.blob().is_some()
                        && earlier.is_none_or(|earlier| earlier.node.blob().is_none())
                        && !repository.as_ref().is_some_and(|repo| repo.tracks(&absolute.join(&entry.name)))
                        && !scan.spared.contains(&folder.join(&entry.name))
                });
                new.map(move |entry| NewFile { folder, entry })
            })
            .collect()
    }

    /// Gives each file its blob, and sees to it that the content can be had later.
    fn fill(&self, Listing { folder, repository }: &mut Listing, scan: Scan) -> io::Result<()> {
        let (known, absolute) = (scan.known.folder(&folder.path), self.root.join(&folder.path));
        let can_borrow = |blob| repository.as_ref().is_some_and(|repo| repo.can_lend(blob));
        let files = folder.entries.par_iter_mut().with_min_len(256).filter(|it| it.node.blob().is_some());
        files.try_for_each(|entry| {
            let known = known.and_then(|folder| folder.entry(&entry.name)).and_then(|known| {
                let blob = known.node.blob()?;
                (scan.baseline.is_some() || !known.borrowed || can_borrow(blob)).then_some((known, blob))
            });
            if let Some((known, blob)) = known
                && known.stamp == entry.stamp
                && known.stamp.settled_by(scan.known.taken)
            {
                (entry.node, entry.borrowed) = (entry.node.with_blob(blob), known.borrowed);
                return Ok(());
            }
            self.go_on(scan)?;
            let bytes = match entry.node.read(&absolute.join(&entry.name), entry.stamp.size) {
                Ok(bytes) => bytes,
                Err(error) => {
                    let gone = error.kind() == ErrorKind::NotFound;
                    entry.node = if gone { Node::Absent } else { Node::Unkept(Why::Unreadable) };
                    return Ok(());
                }
            };
            let blob = BlobId::of(&bytes);
            entry.node = entry.node.with_blob(blob);
            let is_lent = || repository.as_ref().is_some_and(|repo| repo.can_lend_content(blob, &bytes));
            match known {
                Some((known, same)) if same == blob => entry.borrowed = known.borrowed,
                _ if scan.baseline.is_none() && is_lent() => entry.borrowed = true,
                _ => return scan.blobs.put(blob, &bytes),
            }
            Ok(())
        })
    }
}

/// Lets long work on files end early with `?`.
pub fn check_not_stopped(stop: &CancellationToken) -> io::Result<()> {
    if stop.is_cancelled() { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
}
