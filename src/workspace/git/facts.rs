//! What a scan needs to know about a git repository. Git is asked only when an answer may have changed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::command::{Git, fields};
use super::line_endings::LineEndings;
use crate::config::Env;
use crate::files;
use crate::repository::{Repository, read_line};
use crate::workspace::blobs::BlobId;
use crate::workspace::stamp::Stamp;
use crate::workspace::{codec, paths};

#[derive(Debug)]
pub struct GitFacts {
    pub location: Repository,
    git: Git,
    settings: GitSettings,
    /// Sorted keys of the paths in the index, and of the folders above them.
    tracked: Vec<u64>,
    /// Sorted prefixes of the blobs in `HEAD`. Staged blobs are left out: `git gc` may drop those.
    committed: Vec<u64>,
    line_endings: Option<LineEndings>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct GitSettings {
    excludes_file: Option<OsString>,
    ignore_case: bool,
}

impl GitFacts {
    /// `cache` is a folder for git's answers.
    pub fn open(env: &Env, location: Repository, cache: &Path) -> io::Result<Self> {
        let git = Git::new(env, &location.top)?;
        let head = head(&git, &location);
        let stamp = |path: &Path| fs::metadata(path).ok().map(|metadata| Stamp::of(&metadata));
        let user_folder =
            env.path("XDG_CONFIG_HOME").unwrap_or_else(|| env.absolute("~/.config")).join("git");
        let configs = [
            env.path("GIT_CONFIG_GLOBAL").unwrap_or_else(|| env.absolute("~/.gitconfig")),
            user_folder.join("config"),
            location.common_dir.join("config"),
        ];
        let configs = configs.map(|path| (stamp(&path), path.into_os_string()));
        let index = stamp(&location.git_dir.join("index"));
        let file = |kind: &str| cache.join(format!("{}.{kind}", files::name_for(&location.top)));
        let (tracked, committed) = rayon::join(
            || cached(&file("tracked"), index, || tracked(&git)),
            || cached(&file("committed"), head.clone(), || committed(&git, head.as_deref())),
        );
        let mut settings = cached(&file("settings"), configs, || settings(&git, env, &location.top))?;
        settings.excludes_file.get_or_insert_with(|| user_folder.join("ignore").into());
        let line_endings = LineEndings::of(&location.common_dir)?;
        Ok(Self { tracked: tracked?, committed: committed?, line_endings, settings, location, git })
    }

    pub fn head(&self) -> Option<String> {
        head(&self.git, &self.location)
    }

    /// Whether the index has this file, or a file in this folder.
    pub fn tracks(&self, absolute: &Path) -> bool {
        let path = absolute.strip_prefix(&self.location.top).unwrap_or(absolute);
        self.tracked.binary_search(&key(&paths::bytes(path))).is_ok()
    }

    /// Whether the content with this id can be had from `HEAD`.
    pub fn is_in_head(&self, blob: BlobId) -> bool {
        let converted = || self.line_endings.as_ref()?.committed_as(blob);
        self.has_committed(blob) || converted().is_some_and(|with_lf| self.has_committed(with_lf))
    }

    /// The same for content that has just been read. Call [`Self::save_line_endings`] before relying on it.
    pub fn is_content_in_head(&self, blob: BlobId, bytes: &[u8]) -> bool {
        if self.is_in_head(blob) {
            return true;
        }
        let Some(endings) = &self.line_endings else { return false };
        endings.learn(blob, bytes, |with_lf| self.has_committed(with_lf))
    }

    pub fn save_line_endings(&self) -> io::Result<()> {
        self.line_endings.iter().try_for_each(LineEndings::save)
    }

    fn has_committed(&self, blob: BlobId) -> bool {
        self.committed.binary_search(&blob.prefix()).is_ok()
    }

    pub fn ignores_case(&self) -> bool {
        self.settings.ignore_case
    }

    /// The ignore files outside the work tree, weakest first.
    pub fn exclude_files(&self) -> impl Iterator<Item = PathBuf> {
        let global = self.settings.excludes_file.iter().map(PathBuf::from);
        global.chain([self.location.common_dir.join("info/exclude")])
    }
}

/// The commit that is checked out; `None` before the first one.
fn head(git: &Git, location: &Repository) -> Option<String> {
    let read = |file: &Path| Some(read_line(file)?.to_str_lossy().into_owned());
    let packed = |name: &str| {
        let refs = fs::read(location.common_dir.join("packed-refs")).ok()?;
        let id = refs.lines().find_map(|line| line.strip_suffix(name.as_bytes())?.strip_suffix(b" "))?;
        Some(id.to_str_lossy().into_owned())
    };
    let mut head = read(&location.git_dir.join("HEAD"))?;
    if let Some(name) = head.strip_prefix("ref: ")
        && !location.common_dir.join("reftable").exists()
    {
        head = read(&location.common_dir.join(name)).or_else(|| packed(name))?;
    }
    if head.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Some(head);
    }
    git.line(&["rev-parse", "--verify", "HEAD"]).ok()
}

/// The answer that `file` holds for `key`. If it was stored for another key, git is asked and the file replaced.
fn cached<K, V>(file: &Path, key: K, ask: impl FnOnce() -> io::Result<V>) -> io::Result<V>
where
    K: PartialEq + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    if let Ok((known, value)) = codec::read::<(K, V)>(file)
        && known == key
    {
        return Ok(value);
    }
    let value = ask()?;
    // Without the cache the next scan only has to ask again.
    codec::write(file, &(key, &value))
        .unwrap_or_else(|error| tracing::warn!(%error, "git's answer is not kept"));
    Ok(value)
}

fn settings(git: &Git, env: &Env, top: &Path) -> io::Result<GitSettings> {
    let mut settings = GitSettings::default();
    for field in fields(&git.run(&["config", "-z", "--list"])?) {
        match field.split_once_str("\n") {
            Some((b"core.ignorecase", value)) => settings.ignore_case = value == b"true",
            Some((b"core.excludesfile", value)) => {
                let path = paths::from_bytes(value);
                let path = if path.starts_with("~") { env.absolute(path) } else { top.join(path) };
                settings.excludes_file = Some(path.into());
            }
            _ => {}
        }
    }
    Ok(settings)
}

fn tracked(git: &Git) -> io::Result<Vec<u64>> {
    let list = git.run(&["ls-files", "-z"])?;
    let mut keys = Vec::new();
    let mut previous: &[u8] = &[];
    for path in fields(&list) {
        // The list is sorted, so a folder is new unless the previous path is in it too.
        let folders = path.find_iter("/").filter(|&end| !previous.starts_with(&path[..=end]));
        keys.extend(folders.chain([path.len()]).map(|end| key(&path[..end])));
        previous = path;
    }
    keys.sort_unstable();
    Ok(keys)
}

fn committed(git: &Git, head: Option<&str>) -> io::Result<Vec<u64>> {
    let Some(head) = head else { return Ok(Vec::new()) };
    let list = git.run(&["--no-replace-objects", "ls-tree", "-rz", head])?;
    // Each line is "MODE blob ID\tPATH", and a mode has six digits.
    let prefix = |line: &[u8]| u64::from_str_radix(line.get(12..28)?.to_str().ok()?, 16).ok();
    let mut prefixes: Vec<_> = fields(&list).filter_map(prefix).collect();
    prefixes.sort_unstable();
    Ok(prefixes)
}

/// A hash, which is far smaller to store and quicker to load than the path.
fn key(path: &[u8]) -> u64 {
    let hash = blake3::hash(path);
    u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}
