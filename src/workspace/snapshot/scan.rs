//! Taking a snapshot: a parallel walk, then reading only the files whose stamps have changed.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::ignore::{IgnoreRuleLoader, IgnoreRules};
use super::surplus::{self, NewFile};
use super::tree::{Node, Snapshot, SnapshotEntry, SnapshotFolder, WhyUnkept};
use crate::config::Config;
use crate::user_file;
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::git::GitFacts;
use crate::workspace::paths;
use crate::workspace::stamp::{Identity, Stamp, now};

/// Without git, a first snapshot goes no deeper once it has listed this many names.
const MAX_LISTED: usize = 200_000;

/// Putting back part of such a folder would corrupt it.
const VERSION_CONTROL: [&str; 4] = [".git", ".hg", ".jj", ".svn"];

pub struct Scanner {
    pub root: PathBuf,
    pub rules: IgnoreRuleLoader,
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

struct FolderListing {
    folder: SnapshotFolder,
    /// The repository that its files' contents may be borrowed from.
    repository: Option<Arc<GitFacts>>,
}

/// A folder that is still to be listed.
struct Subfolder {
    path: PathBuf,
    outer_rules: IgnoreRules,
}

impl<'a> Scan<'a> {
    pub fn new(known: &'a Snapshot, blobs: &'a Blobs) -> Self {
        static NONE: BTreeSet<PathBuf> = BTreeSet::new();
        Self { known, baseline: None, only: None, saved: &[], spared: &NONE, blobs, cancelled: &|| false }
    }

    pub fn against(baseline: &'a Snapshot, blobs: &'a Blobs) -> Self {
        Self { baseline: Some(baseline), ..Self::new(baseline, blobs) }
    }

    /// Of the baseline's files and folders of which there is no copy.
    fn unkept_identities(self) -> HashSet<Identity> {
        let entries = self.baseline.into_iter().flat_map(Snapshot::entries);
        let mut unkept: HashSet<_> =
            entries.filter(|entry| entry.node.is_unkept()).map(|entry| entry.stamp.identity()).collect();
        for stamp in self.saved {
            unkept.remove(&stamp.identity());
        }
        unkept
    }
}

impl Scanner {
    /// `cache` is a folder for git's answers.
    pub fn new(config: &Config, root: &Path, cache: &Path) -> io::Result<Self> {
        let real = |path: &PathBuf| dunce::canonicalize(path).unwrap_or_else(|_| path.clone());
        let sessions = real(&config.sessions_dir);
        let rules = IgnoreRuleLoader::new(config, root, &sessions, cache)?;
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

    fn check_not_cancelled(&self, scan: Scan) -> io::Result<()> {
        if (scan.cancelled)() { Err(ErrorKind::Interrupted.into()) } else { self.check_not_stopped() }
    }

    /// Whether this is a repository's own folder or our state, of which a part put back would do harm.
    pub fn is_off_limits(&self, absolute: &Path) -> bool {
        absolute.file_name().is_some_and(is_version_control)
            || self.state_folders.iter().any(|folder| folder == absolute)
    }

    pub fn repo(&self) -> Option<&GitFacts> {
        self.rules.outer.repo.as_deref()
    }

    pub fn head(&self) -> Option<String> {
        self.repo()?.head()
    }

    pub fn snapshot(&self, scan: Scan) -> io::Result<Snapshot> {
        let taken = now();
        let head = self.head();
        if scan.baseline.is_some() && !self.root.try_exists()? {
            // The workspace itself was deleted, and with it every file.
            return Ok(Snapshot { taken, ..Snapshot::default() });
        }
        let is_limited = self.repo().is_none() && scan.baseline.is_none();
        let mut listings = self.walk(scan, if is_limited { MAX_LISTED } else { usize::MAX })?;
        let root = Stamp::of(&fs::metadata(&self.root)?);
        surplus::leave_out(self.new_files(&mut listings, scan), scan.baseline.unwrap_or(scan.known));
        listings.par_iter_mut().with_min_len(16).try_for_each(|listing| self.read_contents(listing, scan))?;
        let mut repositories = BTreeSet::new();
        for repo in listings.iter().filter_map(|listing| listing.repository.as_ref()) {
            repo.save_line_endings()?;
            repositories.insert(repo.location.common_dir.clone().into_os_string());
        }
        let folders = listings.into_iter().map(|listing| listing.folder).collect();
        Ok(Snapshot { taken, head, repositories, root, folders })
    }

    /// The folders and their entries, with no content read. It stops soon after `max_listed` names.
    pub fn outline(&self, max_listed: usize) -> io::Result<Vec<SnapshotFolder>> {
        let listings = self.walk(Scan::new(&Snapshot::default(), &Blobs(PathBuf::new())), max_listed)?;
        Ok(listings.into_iter().map(|listing| listing.folder).collect())
    }

    /// Goes level by level, so that the folders which `max_listed` leaves out are the deepest.
    fn walk(&self, scan: Scan, max_listed: usize) -> io::Result<Vec<FolderListing>> {
        let unkept = scan.unkept_identities();
        let top = Subfolder { path: PathBuf::new(), outer_rules: self.rules.outer.clone() };
        let (root, mut waiting) = self.list(top, scan, &unkept)?;
        let mut listed = root.folder.entries.len();
        let mut listings = vec![root];
        let batch_size = if max_listed == usize::MAX { usize::MAX } else { 512 };
        while !waiting.is_empty() && listed <= max_listed {
            let batch: Vec<_> = waiting.drain(..waiting.len().min(batch_size)).collect();
            // A folder that cannot be listed is missing from the snapshot, and so counts as unreadable.
            let results: Vec<_> =
                batch.into_par_iter().filter_map(|next| self.list(next, scan, &unkept).ok()).collect();
            for (listing, subfolders) in results {
                listed += listing.folder.entries.len();
                listings.push(listing);
                waiting.extend(subfolders);
            }
        }
        listings.sort_unstable_by(|one, other| one.folder.path.cmp(&other.folder.path));
        if !waiting.is_empty() {
            mark_unlisted(&mut listings, waiting);
        }
        self.check_not_cancelled(scan)?;
        Ok(listings)
    }

    /// Lists one folder, and decides which of its entries are kept. No content is read.
    fn list(
        &self,
        Subfolder { path, outer_rules }: Subfolder,
        scan: Scan,
        unkept: &HashSet<Identity>,
    ) -> io::Result<(FolderListing, Vec<Subfolder>)> {
        self.check_not_cancelled(scan)?;
        let mut absolute = paths::joined(&self.root, &path);
        let mut found = sorted_items(&absolute)?;
        let has =
            |wanted: &str| found.binary_search_by(|(name, _)| name.as_os_str().cmp(wanted.as_ref())).is_ok();
        let rules = self.rules.inside(&outer_rules, &absolute, has);
        if let Some(only) = scan.only.filter(|only| !path.starts_with(only)) {
            found.retain(|(name, _)| only.starts_with(path.join(name)));
        }
        let earlier = scan.baseline.and_then(|baseline| baseline.folder(&path));
        let mut entries = Vec::with_capacity(found.len());
        let mut subfolders = Vec::new();
        for (name, item) in found {
            let (outline, stamp) = match item.metadata() {
                Ok(metadata) => (Node::outline(&metadata), Stamp::of(&metadata)),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => (Node::Unkept(WhyUnkept::Unreadable), Stamp::default()),
            };
            absolute.push(&name);
            let is_folder = outline.is_folder();
            let before = earlier.and_then(|folder| folder.entry(&name)).map(|entry| entry.node);
            // The baseline has settled whether a file that it knows is kept. What is in a folder may be new.
            let matches_rules = (is_folder || before.is_none()) && rules.matches(&absolute, is_folder);
            let ignored = Node::Unkept(if is_folder { WhyUnkept::IgnoredFolder } else { WhyUnkept::Ignored });
            let node = match before {
                _ if is_version_control(&name) => Node::Unkept(WhyUnkept::IgnoredFolder),
                _ if is_folder && self.state_folders.contains(&absolute) => ignored,
                Some(unkept @ Node::Unkept(_)) => unkept,
                Some(_) => outline,
                None if matches_rules && !rules.tracks(&absolute) => ignored,
                // An unkept file under a new name. Undo could not put it back, so it must not delete it.
                None if unkept.contains(&stamp.identity()) => ignored,
                None => outline,
            };
            absolute.pop();
            if node.is_folder() {
                let mut outer_rules = rules.clone();
                outer_rules.in_ignored_folder = matches_rules;
                subfolders.push(Subfolder { path: path.join(&name), outer_rules });
            }
            entries.push(SnapshotEntry { name, stamp, node, borrowed: false });
        }
        let repository = rules.repo.filter(|repo| self.may_borrow_from(repo));
        Ok((FolderListing { folder: SnapshotFolder { path, entries }, repository }, subfolders))
    }

    /// A repository inside the workspace can be deleted along with its files, unless its git folder is elsewhere.
    fn may_borrow_from(&self, repo: &GitFacts) -> bool {
        let location = &repo.location;
        self.root.starts_with(&location.top) || !location.common_dir.starts_with(&location.top)
    }

    /// The files that would have to be copied, because they are new to us and to git.
    fn new_files<'a>(&self, listings: &'a mut [FolderListing], scan: Scan) -> Vec<NewFile<'a>> {
        let listings = listings.par_iter_mut().with_min_len(16);
        listings.flat_map_iter(|listing| self.new_files_in(listing, scan)).collect()
    }

    fn new_files_in<'a>(&self, listing: &'a mut FolderListing, scan: Scan) -> Vec<NewFile<'a>> {
        let FolderListing { folder: SnapshotFolder { path, entries }, repository } = listing;
        let folder: &Path = path;
        let earlier = scan.known.folder(folder);
        let absolute = self.root.join(folder);
        let was_kept = |name: &OsStr| {
            earlier.and_then(|folder| folder.entry(name)).is_some_and(|entry| entry.node.has_content())
        };
        let is_tracked =
            |name: &OsStr| repository.as_ref().is_some_and(|repo| repo.tracks(&absolute.join(name)));
        let new = entries.iter_mut().filter(|SnapshotEntry { name, node, .. }| {
            node.has_content()
                && !was_kept(name)
                && !is_tracked(name)
                && !scan.spared.contains(&folder.join(name))
        });
        new.map(|entry| NewFile { folder, entry }).collect()
    }

    /// Gives each file its blob, and sees to it that the content can be had later.
    fn read_contents(
        &self,
        FolderListing { folder, repository }: &mut FolderListing,
        scan: Scan,
    ) -> io::Result<()> {
        let known_folder = scan.known.folder(&folder.path);
        let absolute = self.root.join(&folder.path);
        let repository = repository.as_deref();
        let files = folder.entries.par_iter_mut().with_min_len(256).filter(|entry| entry.node.has_content());
        files.try_for_each(|entry| {
            let known_entry = known_folder.and_then(|folder| folder.entry(&entry.name));
            let known = known_entry.and_then(|known| KnownContent::of(known, repository, scan));
            self.read_content(entry, &absolute, known, repository, scan)
        })
    }

    fn read_content(
        &self,
        entry: &mut SnapshotEntry,
        folder: &Path,
        known: Option<KnownContent>,
        repository: Option<&GitFacts>,
        scan: Scan,
    ) -> io::Result<()> {
        if let Some(known) = &known
            && known.stamp == entry.stamp
            && known.stamp.settled_by(scan.known.taken)
        {
            entry.node = entry.node.with_blob(known.blob);
            entry.borrowed = known.borrowed;
            return Ok(());
        }
        self.check_not_cancelled(scan)?;
        let bytes = match entry.node.read(&folder.join(&entry.name), entry.stamp.size) {
            Ok(bytes) => bytes,
            Err(error) => {
                let is_gone = error.kind() == ErrorKind::NotFound;
                entry.node = if is_gone { Node::Absent } else { Node::Unkept(WhyUnkept::Unreadable) };
                return Ok(());
            }
        };
        let blob = BlobId::of(&bytes);
        entry.node = entry.node.with_blob(blob);
        if let Some(known) = known.filter(|known| known.blob == blob) {
            entry.borrowed = known.borrowed;
        } else if scan.baseline.is_none()
            && repository.is_some_and(|repo| repo.is_content_in_head(blob, &bytes))
        {
            entry.borrowed = true;
        } else {
            scan.blobs.put(blob, &bytes)?;
        }
        Ok(())
    }
}

/// What an earlier snapshot found in a file.
struct KnownContent {
    stamp: Stamp,
    blob: BlobId,
    borrowed: bool,
}

impl KnownContent {
    /// `None` if the content was not kept, or if a first snapshot can no longer borrow it because `HEAD` has moved.
    fn of(entry: &SnapshotEntry, repository: Option<&GitFacts>, scan: Scan) -> Option<Self> {
        let blob = entry.node.blob()?;
        if entry.borrowed && scan.baseline.is_none() && !repository.is_some_and(|repo| repo.is_in_head(blob))
        {
            return None;
        }
        Some(Self { stamp: entry.stamp, blob, borrowed: entry.borrowed })
    }
}

fn is_version_control(name: &OsStr) -> bool {
    VERSION_CONTROL.iter().any(|known| name == *known)
}

fn sorted_items(folder: &Path) -> io::Result<Vec<(OsString, DirEntry)>> {
    let mut items = Vec::new();
    for item in fs::read_dir(folder)? {
        let item = item?;
        let name = item.file_name();
        // Another turn's edit is half way. Its file would later seem to have been deleted.
        if !user_file::is_being_written(&name) {
            items.push((name, item));
        }
    }
    items.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(items)
}

/// Marks the entries of the folders that the walk did not get to.
fn mark_unlisted(listings: &mut [FolderListing], unlisted: Vec<Subfolder>) {
    let unlisted: HashSet<_> = unlisted.into_iter().map(|subfolder| subfolder.path).collect();
    for FolderListing { folder, .. } in listings {
        for entry in &mut folder.entries {
            if unlisted.contains(&folder.path.join(&entry.name)) {
                entry.node = Node::Unkept(WhyUnkept::Unlisted);
            }
        }
    }
}

/// Lets long work on files end early with `?`.
pub fn check_not_stopped(stop: &CancellationToken) -> io::Result<()> {
    if stop.is_cancelled() { Err(ErrorKind::Interrupted.into()) } else { Ok(()) }
}
