//! What `git apply` expects of a patch in one repository.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::command::{Git, fields};
use crate::config::Env;
use crate::repository::Repository;
use crate::workspace::blobs::BlobId;
use crate::workspace::paths;

const LFS: &str = "lfs";
const LFS_VERSION: &str = "version https://git-lfs.github.com/spec/v1\n";

#[derive(Default)]
pub struct PatchTarget {
    /// The folder's place in its repository. Git reads a patch's paths from the top.
    pub prefix: PathBuf,
    uses_sha256: bool,
    /// The filter through which git reads each path, if it has one.
    filters: HashMap<PathBuf, String>,
}

impl PatchTarget {
    /// For a patch of these paths, which are relative to `folder`.
    pub fn of(env: &Env, folder: &Path, changed: &[&Path]) -> io::Result<Self> {
        let Some(repository) = Repository::around(folder) else { return Ok(Self::default()) };
        let prefix = folder.strip_prefix(&repository.top).map_err(io::Error::other)?.to_owned();
        let Ok(git) = Git::new(env, &repository.top) else { return Ok(Self { prefix, ..Self::default() }) };
        let settings = git.run(&["config", "-z", "--list"])?;
        let is_set = |start: &str| fields(&settings).any(|setting| setting.starts_with(start.as_bytes()));

        let list: Vec<u8> =
            changed.iter().flat_map(|path| [&paths::bytes(&prefix.join(path))[..], b"\0"].concat()).collect();
        let attributes = git.feed(&["check-attr", "-z", "--stdin", "filter"], &list)?;
        // Each answer is the path, the attribute's name and its value.
        let values =
            attributes.split_str("\0").skip(2).step_by(3).map(|value| value.to_str_lossy().into_owned());
        let filters = changed.iter().map(|path| path.to_path_buf()).zip(values);
        let filters = filters.filter(|(_, name)| is_set(&format!("filter.{name}."))).collect();
        Ok(Self { prefix, uses_sha256: is_set("extensions.objectformat\nsha256"), filters })
    }

    /// The name that the repository gives this content. `None` stands for no file.
    pub fn id(&self, content: Option<&[u8]>) -> String {
        match (content, self.uses_sha256) {
            (None, uses_sha256) => "0".repeat(if uses_sha256 { 64 } else { 40 }),
            (Some(bytes), false) => BlobId::of(bytes).to_string(),
            (Some(bytes), true) => sha256(&[format!("blob {}\0", bytes.len()).as_bytes(), bytes]),
        }
    }

    pub fn is_in_lfs(&self, path: &Path) -> bool {
        self.filters.get(path).is_some_and(|name| name == LFS)
    }

    /// What git compares a patch with, when the file at `path` holds `bytes`. For LFS that is a pointer.
    pub fn as_git_reads<'a>(&self, path: &Path, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.is_in_lfs(path) || bytes.is_empty() || bytes.starts_with(LFS_VERSION.as_bytes()) {
            return bytes.into();
        }
        format!("{LFS_VERSION}oid sha256:{}\nsize {}\n", sha256(&[bytes]), bytes.len()).into_bytes().into()
    }

    /// The command that applies the patch, if a plain `git apply` would pass it through some other filter.
    /// We cannot write the patch for that filter, as we never run a program that a repository names.
    pub fn command(&self) -> Option<String> {
        let others: BTreeSet<_> = self.filters.values().filter(|name| *name != LFS).collect();
        let off = |name| {
            ["clean=", "smudge=", "process=", "required=false"].map(|it| format!("-c filter.{name}.{it}"))
        };
        let options: Vec<_> = others.into_iter().flat_map(off).collect();
        (!options.is_empty()).then(|| format!("git {} apply", options.join(" ")))
    }
}

fn sha256(parts: &[&[u8]]) -> String {
    hex::encode(parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize())
}
