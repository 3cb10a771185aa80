//! What `git apply` expects of a patch in one repository.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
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
    in_lfs: HashSet<PathBuf>,
    /// What git has to be given, if a plain `git apply` would convert a file's bytes.
    options: BTreeSet<&'static str>,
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
        let uses_sha256 = is_set("extensions.objectformat\nsha256");
        let mut target = Self { prefix, uses_sha256, ..Self::default() };
        let asked = ["check-attr", "-z", "--stdin", "filter", "working-tree-encoding", "ident", "eol"];
        let answers = git.feed(&asked, &list)?;
        let answers: Vec<_> = answers.split_str("\0").map(|field| field.to_str_lossy()).collect();
        let mut has_conversions = false;
        // For each path come four answers, each the path, the attribute's name and its value.
        for (path, answer) in changed.iter().zip(answers.chunks_exact(12)) {
            let [filter, encoding, ident, line_ending] = [2, 5, 8, 11].map(|at| &*answer[at]);
            let has_filter = is_set(&format!("filter.{filter}."));
            if has_filter && filter == LFS {
                target.in_lfs.insert(path.to_path_buf());
            }
            let has_encoding = !matches!(encoding, "unspecified" | "unset");
            has_conversions |=
                (has_filter && filter != LFS) || has_encoding || ident == "set" || line_ending == "crlf";
        }
        // We cannot write the patch for a filter, as we never run a program that a repository names.
        if has_conversions {
            // Outside any repository git converts nothing, and names contents by SHA-1.
            target.options.insert("--git-dir=none");
            target.uses_sha256 = false;
            target.in_lfs.clear();
        }
        if is_set("core.autocrlf\ntrue") {
            target.options.insert("-c core.autocrlf=false");
        }
        Ok(target)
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
        self.in_lfs.contains(path)
    }

    /// What git compares a patch with, when the file at `path` holds `bytes`. For LFS that is a pointer.
    pub fn as_git_reads<'a>(&self, path: &Path, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.is_in_lfs(path) || bytes.is_empty() || bytes.starts_with(LFS_VERSION.as_bytes()) {
            return bytes.into();
        }
        format!("{LFS_VERSION}oid sha256:{}\nsize {}\n", sha256(&[bytes]), bytes.len()).into_bytes().into()
    }

    /// The command that applies the patch exactly, if a plain `git apply` would not.
    pub fn command(&self) -> Option<String> {
        let options: Vec<_> = self.options.iter().copied().collect();
        (!options.is_empty()).then(|| format!("git {} apply", options.join(" ")))
    }
}

fn sha256(parts: &[&[u8]]) -> String {
    hex::encode(parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize())
}
