//! Borrowing the content of a file that has CRLF endings on disk and LF endings in git.
//!
//! That needs a record of which blob stands for which. So it is done only in a worktree, whose `.git` is ours.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bstr::ByteSlice;

use crate::workspace::blobs::BlobId;
use crate::workspace::codec;

/// Our part of a worktree's `.git`.
pub const OUR_FOLDER: &str = "understudy";

#[derive(Debug)]
pub struct LineEndings {
    file: PathBuf,
    /// From a blob with CRLF to the same with LF.
    committed_as: RwLock<HashMap<BlobId, BlobId>>,
    is_unsaved: AtomicBool,
}

impl LineEndings {
    /// `None` for a repository that is not a worktree's.
    pub fn of(git_dir: &Path) -> io::Result<Option<Self>> {
        if !git_dir.join(OUR_FOLDER).is_dir() {
            return Ok(None);
        }
        let file = git_dir.join(OUR_FOLDER).join("line-endings");
        let committed_as = RwLock::new(codec::read_optional(&file)?.unwrap_or_default());
        Ok(Some(Self { file, committed_as, is_unsaved: AtomicBool::new(false) }))
    }

    pub fn committed_as(&self, blob: BlobId) -> Option<BlobId> {
        self.committed_as.read().unwrap().get(&blob).copied()
    }

    /// Returns whether git has `bytes` with the other endings. It counts once [`Self::save`] has been called.
    pub fn learn(&self, blob: BlobId, bytes: &[u8], is_committed: impl Fn(BlobId) -> bool) -> bool {
        if !bytes.contains_str("\r\n") {
            return false;
        }
        let with_lf = bytes.replace("\r\n", "\n");
        // A file with mixed endings could not be made again from git's form.
        let is_all_crlf = bytes.len() - with_lf.len() == with_lf.find_iter("\n").count();
        let committed = BlobId::of(&with_lf);
        if !is_all_crlf || !is_committed(committed) {
            return false;
        }
        self.committed_as.write().unwrap().insert(blob, committed);
        self.is_unsaved.store(true, Relaxed);
        true
    }

    pub fn save(&self) -> io::Result<()> {
        if self.is_unsaved.load(Relaxed) {
            codec::write(&self.file, &*self.committed_as.read().unwrap())?;
            self.is_unsaved.store(false, Relaxed);
        }
        Ok(())
    }
}

pub fn with_crlf(bytes: &[u8]) -> Vec<u8> {
    bytes.replace("\n", "\r\n")
}
