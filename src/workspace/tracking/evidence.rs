//! Whether a change that happened during a command looks like that command's work.
//!
//! Timing alone would also take in what a person saves meanwhile, and undo would overwrite that. So something must tie
//! the file to the command, or else undoing the change must cost no text.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use bstr::ByteSlice;

use super::baseline::Baseline;
use super::journal::TurnJournal;
use super::line::{JournalLine, SeenChange};
use crate::policy::{self, CommandClues, Rewriting};
use crate::workspace::blobs::{BlobId, Blobs};
use crate::workspace::changes::{LARGE_BYTES, Ledger};
use crate::workspace::paths;
use crate::workspace::snapshot::Node;

/// A file that only a tool writes says so near its top.
const HEADER_BYTES: usize = 500;
const ONLY_FOR_TOOLS: [&str; 3] = ["do not edit", "@generated", "snapshot v1"];

pub struct Evidence<'a> {
    ledger: &'a Ledger,
    baseline: &'a Baseline,
    scratch: &'a Blobs,
    journal: &'a TurnJournal,
    /// Those of the contents seen that the repository has too.
    in_git: OnceCell<HashSet<BlobId>>,
}

/// How the words of two texts differ, in whatever order they stand.
struct WordChanges {
    added: Vec<String>,
    has_removed: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(
        ledger: &'a Ledger,
        baseline: &'a Baseline,
        scratch: &'a Blobs,
        journal: &'a TurnJournal,
    ) -> Self {
        Self { ledger, baseline, scratch, journal, in_git: OnceCell::new() }
    }

    pub fn ties(&self, change: &SeenChange, clues: &CommandClues) -> bool {
        self.brings_no_new_text(change)
            || self.is_named(change, clues)
            || (clues.checks_out_from_git && self.is_in_git(change.after))
            || self.has_commands_text(change, clues)
    }

    /// A removal, a folder, a new mode, or a copy or a move of another file.
    fn brings_no_new_text(&self, change: &SeenChange) -> bool {
        change.after.blob().is_none_or(|blob| {
            Some(blob) == change.before.blob() || blob == BlobId::of(b"") || self.baseline.keeps_content(blob)
        })
    }

    fn is_named(&self, change: &SeenChange, clues: &CommandClues) -> bool {
        let absolute = |path: &Path| self.baseline.root.join(path);
        let is_made_by_command = |path: &Path| {
            self.baseline.snapshot.node(path) == Node::Absent
                && (clues.names(&absolute(path)) || clues.may_create(path))
        };
        clues.names(&absolute(&change.path))
            || is_made_by_command(&change.path)
            || (!change.before.is_file() && paths::folders_above(&change.path).any(is_made_by_command))
    }

    fn is_in_git(&self, node: Node) -> bool {
        let in_git = self.in_git.get_or_init(|| {
            let seen = self.journal.lines.iter().flat_map(|line| match line {
                JournalLine::Seen(change) => self.forms_in_git(change.after),
                _ => Vec::new(),
            });
            self.ledger.blobs_in_git(&seen.collect::<Vec<_>>(), &self.baseline.snapshot)
        });
        self.forms_in_git(node).iter().any(|blob| in_git.contains(blob))
    }

    /// git may store a file with other line endings than it checks out.
    fn forms_in_git(&self, node: Node) -> Vec<BlobId> {
        let bytes = node.blob().and_then(|blob| self.scratch.get(blob).ok());
        let with_lf =
            bytes.filter(|bytes| bytes.contains_str("\r\n")).map(|bytes| bytes.replace("\r\n", "\n"));
        node.blob().into_iter().chain(with_lf.map(|bytes| BlobId::of(&bytes))).collect()
    }

    /// Whether the command accounts for what the file now says.
    fn has_commands_text(&self, change: &SeenChange, clues: &CommandClues) -> bool {
        let rewriting = clues.rewriting_of(&change.path);
        // An agent formats and fixes the files that it has just edited.
        if rewriting != Rewriting::None && self.journal.edited.contains(&change.path) {
            return true;
        }
        let Some((before, after)) = self.text(change.before).zip(self.text(change.after)) else {
            return false;
        };
        if is_generated(&after, change) {
            return true;
        }
        let WordChanges { added, has_removed } = WordChanges::between(&before, &after);
        let is_from_line =
            added.iter().any(|word| word.len() > 1) && added.iter().all(|word| clues.line_has(word));
        is_from_line
            || match rewriting {
                Rewriting::None => false,
                Rewriting::Layout => added.is_empty() && !has_removed,
                Rewriting::Text => added.iter().all(|word| clues.line_or_script_has(word)),
            }
    }

    /// `None` for content that is large, or no longer kept.
    fn text(&self, node: Node) -> Option<String> {
        let Some(blob) = node.blob() else { return Some(String::new()) };
        self.ledger.fetch_blobs([blob].into_iter(), self.scratch, &self.baseline.snapshot).ok()?;
        let bytes = (self.scratch.size(blob) < LARGE_BYTES).then(|| self.scratch.get(blob))?.ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl WordChanges {
    fn between(before: &str, after: &str) -> Self {
        let mut gains = HashMap::<String, i64>::new();
        policy::words_in(before).for_each(|word| *gains.entry(word).or_default() -= 1);
        policy::words_in(after).for_each(|word| *gains.entry(word).or_default() += 1);
        let has_removed = gains.values().any(|gain| *gain < 0);
        Self {
            added: gains.into_iter().filter(|(_, gain)| *gain > 0).map(|(word, _)| word).collect(),
            has_removed,
        }
    }
}

/// People do edit a file that was generated once, such as Django's settings. So that counts only as it appears.
fn is_generated(text: &str, change: &SeenChange) -> bool {
    let header = text[..text.floor_char_boundary(HEADER_BYTES)].to_lowercase();
    ONLY_FOR_TOOLS.iter().any(|mark| header.contains(mark))
        || (!change.before.is_file() && header.contains("generated"))
}
