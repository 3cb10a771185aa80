//! File contents, stored under the name that git would give them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::files;

/// Git's id of the bytes exactly as they are on disk. A repository that has this id has these bytes,
/// whatever filters or line endings it uses, so we need no copy of our own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobId([u8; 20]);

impl BlobId {
    pub fn of(bytes: &[u8]) -> Self {
        let header = format!("blob {}\0", bytes.len());
        Self(Sha1::new().chain_update(header).chain_update(bytes).finalize().into())
    }

    /// The number that the first 16 hex digits spell.
    pub fn prefix(self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A folder of blobs, made on the first write. A blob never changes, so folders share them by hard link.
#[derive(Debug, Clone)]
pub struct Blobs(pub PathBuf);

impl Blobs {
    pub fn path(&self, id: BlobId) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub fn has(&self, id: BlobId) -> bool {
        self.path(id).exists()
    }

    /// Zero for one that is not here.
    pub fn size(&self, id: BlobId) -> u64 {
        self.path(id).metadata().map_or(0, |metadata| metadata.len())
    }

    /// Checks the bytes against their name, so that a damaged copy never replaces a user's file.
    pub fn get(&self, id: BlobId) -> io::Result<Vec<u8>> {
        let bytes = fs::read(self.path(id)).ok().filter(|bytes| BlobId::of(bytes) == id);
        bytes.ok_or_else(|| io::Error::other("its saved content is damaged or no longer kept"))
    }

    pub fn add(&self, bytes: &[u8]) -> io::Result<BlobId> {
        let id = BlobId::of(bytes);
        self.put(id, bytes).map(|()| id)
    }

    pub fn put(&self, id: BlobId, bytes: &[u8]) -> io::Result<()> {
        self.create(id, |path| files::replace(path, bytes))
    }

    /// Links or copies a blob from another folder. It does nothing if that folder lacks the blob.
    pub fn adopt(&self, id: BlobId, other: &Self) -> io::Result<()> {
        if !other.has(id) {
            return Ok(());
        }
        self.create(id, |path| {
            fs::hard_link(other.path(id), path).or_else(|_| files::replace(path, &other.get(id)?))
        })
    }

    fn create(&self, id: BlobId, write: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
        if self.has(id) {
            return Ok(());
        }
        match write(&self.path(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                files::private_dir(&self.0).and_then(|()| write(&self.path(id)))
            }
            done => done,
        }
    }
}
