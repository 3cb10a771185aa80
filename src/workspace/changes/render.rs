//! Changes as line counts, and as a diff to read. Both are bounded, however much a turn wrote.

use std::borrow::Cow;
use std::io;
use std::time::{Duration, Instant};

use bstr::{ByteSlice, ByteVec};
use rayon::prelude::*;

use super::hunks::{MAX_TEXT_BYTES, compare, side_names, write_header, write_hunks};
use super::ledger::Ledger;
use super::step::PathDelta;
use crate::domain::{Change, ChangeKind, Failure, text};
use crate::policy::{self, SecretPaths};
use crate::workspace::blobs::Blobs;
use crate::workspace::paths;

/// A turn's result waits no longer than this for its line counts.
const COUNTING_TIME: Duration = Duration::from_secs(2);
/// Past either of these, a diff only names the remaining files.
const SHOWING_TIME: Duration = Duration::from_secs(10);
const MAX_DIFF_BYTES: usize = 32 << 20;

/// One row for each file. `deltas` are sorted by path.
pub fn count_lines(deltas: &[PathDelta], blobs: &Blobs) -> Vec<Change> {
    let deadline = Instant::now() + COUNTING_TIME;
    let by_file = deltas.par_chunk_by(|one, other| one.path == other.path);
    by_file.filter_map(|parts| row(parts, blobs, deadline)).collect()
}

/// `parts` are the changes to one path, in order. `None` if there is no file there before or after them.
fn row(parts: &[PathDelta], blobs: &Blobs, deadline: Instant) -> Option<Change> {
    let change = match (parts[0].before.is_file(), parts[parts.len() - 1].after.is_file()) {
        (false, false) => return None,
        (false, true) => ChangeKind::Added,
        (true, false) => ChangeKind::Deleted,
        (true, true) => ChangeKind::Modified,
    };
    let (added, removed) = added_and_removed(parts, blobs, deadline).unzip();
    Some(Change { path: paths::shown(&parts[0].path), change, added, removed })
}

/// `None` if a content is not text, or would take too long to compare.
fn added_and_removed(parts: &[PathDelta], blobs: &Blobs, deadline: Instant) -> Option<(u64, u64)> {
    let mut added = 0;
    let mut removed = 0;
    for delta in parts {
        if Instant::now() > deadline {
            return None;
        }
        let [before, after] = small_contents(delta, blobs).ok()?;
        let comparison = compare(&as_text(&before)?, &as_text(&after)?);
        if !comparison.is_minimal {
            return None;
        }
        for hunk in comparison.hunks {
            added += hunk.after.len() as u64;
            removed += hunk.before.len() as u64;
        }
    }
    Some((added, removed))
}

/// One finished turn, or all that the session changed and has not had undone. Binary and secret files
/// are only named.
pub fn diff(ledger: &Ledger, turn: Option<u32>) -> Result<String, Failure> {
    let secrets = SecretPaths::of(&ledger.config, &ledger.root)?;
    let blobs = ledger.blobs();
    let mut out = Vec::new();
    let deadline = Instant::now() + SHOWING_TIME;
    for delta in ledger.deltas(turn)?.iter().flat_map(PathDelta::file_parts) {
        let ids = [delta.before, delta.after].map(|node| node.blob().unwrap_or_default().to_string());
        write_header(&mut out, &delta, [&ids[0][..7], &ids[1][..7]]);
        if out.len() > MAX_DIFF_BYTES || Instant::now() > deadline {
            out.push_str("Content not shown: the diff is too long\n");
            continue;
        }
        let [old, new] = side_names(&delta);
        match small_contents(&delta, &blobs) {
            Err(error) => out.push_str(format!("Content not shown: {error}\n")),
            Ok([before, after]) if before == after => {}
            Ok(_) if secrets.covers(&delta.path) => out.push_str("Content not shown: it is a secret file\n"),
            Ok([before, after]) => match as_text(&before).zip(as_text(&after)) {
                Some((before, after)) => {
                    let mut hunks = Vec::new();
                    write_hunks(&mut hunks, &delta, &before, &after);
                    // A change to a file of settings, or the lines around it, may hold a password.
                    let file = ledger.root.join(&delta.path);
                    let masker = policy::masker_for_versions(&file, &[&before, &after], &ledger.root);
                    out.push_str(masker.mask_known(&hunks.to_str_lossy()).as_bytes());
                }
                None => out.push_str(format!("Binary files {old} and {new} differ\n")),
            },
        }
    }
    Ok(out.into_string_lossy())
}

fn small_contents(delta: &PathDelta, blobs: &Blobs) -> io::Result<[Vec<u8>; 2]> {
    if delta.size(blobs) > MAX_TEXT_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    delta.contents(blobs)
}

/// UTF-16 counts as text, and so does any encoding without zero bytes.
fn as_text(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !bytes.contains(&0) {
        return Some(bytes.into());
    }
    text::decode(bytes).filter(|text| !text.contains('\0')).map(|text| text.into_owned().into_bytes().into())
}
