//! What the sandbox saw a turn's commands write.
//!
//! The sandbox holds each write until we have heard of it, and tells us when it is over. We note the
//! stamp that it left. A change that a scan finds later is the command's if the file has not changed
//! since then:
//!
//! ```text
//! Writing(a.py)   Wrote(a.py, 10:00:01)   scan: a.py changed at 10:00:01   the command's
//! Writing(a.py)   Wrote(a.py, 10:00:01)   scan: a.py changed at 10:00:07   someone saved it afterwards
//!                                         scan: b.py changed at 10:00:02   no command touched it
//! ```

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::line::{Extent, JournalLine};
use crate::workspace::stamp::{Identity, Nanos, Stamp};

#[derive(Default)]
pub struct CommandWrites {
    by_path: HashMap<PathBuf, PathWrites>,
    /// Of every file as a write left it.
    identities: HashSet<Identity>,
}

#[derive(Default)]
struct PathWrites {
    /// When each write began.
    began: Vec<Nanos>,
    is_under_way: bool,
    covers_tree: bool,
    /// The last stamp that a write left.
    left: Option<Stamp>,
    /// Whether a write left nothing there.
    has_removed: bool,
}

impl CommandWrites {
    pub fn note(&mut self, line: &JournalLine) {
        match line {
            JournalLine::Writing(path, extent, at) => self.begin(path, *extent, *at),
            JournalLine::Wrote(path, left) => self.end(path, *left),
            _ => {}
        }
    }

    fn begin(&mut self, path: &Path, extent: Extent, at: Nanos) {
        let written = self.by_path.entry(path.to_owned()).or_default();
        written.began.push(at);
        written.is_under_way = true;
        written.covers_tree |= extent == Extent::Tree;
    }

    fn end(&mut self, path: &Path, left: Option<Stamp>) {
        self.identities.extend(left.map(Stamp::identity));
        if let Some(written) = self.by_path.get_mut(path) {
            written.is_under_way = false;
            written.has_removed |= left.is_none();
            written.left = left.or(written.left);
        }
    }

    /// Someone else has changed the path, so that its next removal may be theirs too.
    pub fn disown(&mut self, path: &Path) {
        if let Some(written) = self.by_path.get_mut(path) {
            written.has_removed = false;
        }
    }

    /// Whether a command left `path` as it was found. `None` stands for nothing there.
    pub fn explains(&self, path: &Path, found: Option<Stamp>) -> bool {
        self.covering(path).any(|(written, is_same_path)| match found {
            _ if written.is_under_way => true,
            None => written.has_removed || !is_same_path,
            // Removing another hard link to a file changes its stamp, and not its identity.
            Some(found) => {
                self.identities.contains(&found.identity())
                    || written.left.is_some_and(|left| found.changed <= left.changed)
            }
        })
    }

    /// Whether a command made or changed this very path. A folder's stamp moves with all that is done in it.
    pub fn has_touched(&self, path: &Path) -> bool {
        self.by_path.contains_key(path)
    }

    /// Whether a command wrote `path` in this span of time.
    pub fn wrote_between(&self, path: &Path, from: Nanos, to: Nanos) -> bool {
        self.covering(path).any(|(written, _)| {
            let ended = written.left.map_or(Nanos::MIN, |left| left.changed);
            written.began.iter().any(|&at| at <= to && (written.is_under_way || from < at.max(ended)))
        })
    }

    /// The writes to `path` itself, marked `true`, and the renames of folders above it.
    fn covering(&self, path: &Path) -> impl Iterator<Item = (&PathWrites, bool)> {
        let found =
            path.ancestors().enumerate().filter_map(|(up, part)| Some((self.by_path.get(part)?, up == 0)));
        found.filter(|(written, is_same_path)| *is_same_path || written.covers_tree)
    }
}
