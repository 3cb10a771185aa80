//! Changes as line counts and in git's diff format.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{io, iter};

use bstr::{ByteSlice, ByteVec};
use imara_diff::{Algorithm, Diff, Hunk, InternedInput};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::blobs::Blobs;
use super::paths;
use super::record::any_path;
use super::snapshot::Node;
use crate::domain::{Change, ChangeKind, text};
use crate::policy::SecretPaths;

const CONTEXT_LINES: u32 = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
}

impl Delta {
    pub fn is_file(&self) -> bool {
        self.before.is_file() || self.after.is_file()
    }

    /// As git writes it: no folders, and a file that became a link is a deletion and an addition.
    fn file_parts(&self) -> Vec<Self> {
        let file = |node: Node| if node.is_file() { node } else { Node::Absent };
        let part = |before, after| Self { path: self.path.clone(), before, after };
        match (file(self.before), file(self.after)) {
            (Node::Absent, Node::Absent) => Vec::new(),
            (before @ Node::File { .. }, after @ Node::Link { .. })
            | (before @ Node::Link { .. }, after @ Node::File { .. }) => {
                vec![part(before, Node::Absent), part(Node::Absent, after)]
            }
            (before, after) => vec![part(before, after)],
        }
    }

    fn contents(&self, blobs: &Blobs) -> io::Result<[Vec<u8>; 2]> {
        let content = |node: Node| match node.unkept() {
            Some(_) => Err(io::Error::other("it is too large to keep")),
            None => node.blob().map_or(Ok(Vec::new()), |blob| blobs.get(blob)),
        };
        Ok([content(self.before)?, content(self.after)?])
    }
}

/// One row for each file. `deltas` are sorted by path.
pub fn changes(deltas: &[Delta], blobs: &Blobs) -> Vec<Change> {
    let count = |delta: &Delta| {
        let [before, after] = delta.contents(blobs).ok()?;
        let diff = compare(&as_text(&before)?, &as_text(&after)?);
        Some((u64::from(diff.count_additions()), u64::from(diff.count_removals())))
    };
    let row = |parts: &[Delta]| {
        let change = match (parts[0].before.is_file(), parts[parts.len() - 1].after.is_file()) {
            (false, false) => return None,
            (false, true) => ChangeKind::Added,
            (true, false) => ChangeKind::Deleted,
            (true, true) => ChangeKind::Modified,
        };
        let sum = |total: (u64, u64), part| count(part).map(|lines| (total.0 + lines.0, total.1 + lines.1));
        let (added, removed) = parts.iter().try_fold((0, 0), sum).unzip();
        Some(Change { path: paths::shown(&parts[0].path), change, added, removed })
    };
    deltas.par_chunk_by(|one, other| one.path == other.path).filter_map(row).collect()
}

/// A diff for a person or a model. Binary and secret files are only named.
pub fn for_reading(deltas: &[Delta], blobs: &Blobs, secrets: &SecretPaths) -> String {
    let mut out = Vec::new();
    for delta in deltas.iter().flat_map(Delta::file_parts) {
        header(&mut out, &delta, 7);
        let [old, new] = sides(&delta);
        match delta.contents(blobs) {
            Err(error) => out.push_str(format!("Content not shown: {error}\n")),
            Ok([before, after]) if before == after => {}
            Ok(_) if secrets.covers(&delta.path) => out.push_str("Content not shown: it is a secret file\n"),
            Ok([before, after]) => match as_text(&before).zip(as_text(&after)) {
                Some((before, after)) => hunks(&mut out, &delta, &before, &after),
                None => out.push_str(format!("Binary files {old} and {new} differ\n")),
            },
        }
    }
    out.into_string_lossy()
}

/// A patch that `git apply` takes.
pub fn for_applying(deltas: &[Delta], blobs: &Blobs) -> io::Result<Vec<u8>> {
    let mut out = Vec::new();
    for mut delta in deltas.iter().flat_map(Delta::file_parts) {
        for node in [&mut delta.before, &mut delta.after] {
            if let Node::File { mode, .. } = node {
                *mode = if *mode & 0o100 == 0 { 0o644 } else { 0o755 };
            }
        }
        if delta.before == delta.after {
            continue;
        }
        let [before, after] = delta.contents(blobs)?;
        header(&mut out, &delta, 40);
        if before != after && (before.contains(&0) || after.contains(&0)) {
            out.push_str("GIT binary patch\n");
            literal(&mut out, &after);
            literal(&mut out, &before);
        } else {
            hunks(&mut out, &delta, &before, &after);
        }
    }
    Ok(out)
}

/// UTF-16 counts as text, and so does any encoding without zero bytes.
fn as_text(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !bytes.contains(&0) {
        return Some(bytes.into());
    }
    text::decode(bytes).filter(|text| !text.contains('\0')).map(|text| text.into_owned().into_bytes().into())
}

fn compare(before: &[u8], after: &[u8]) -> Diff {
    let input = InternedInput::new(before, after);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    diff
}

fn header(out: &mut Vec<u8>, Delta { path, before, after }: &Delta, id_digits: usize) {
    let mode = |node: &Node| match node {
        Node::Link { .. } => 0o120_000,
        Node::File { mode, .. } => 0o100_000 | mode,
        _ => 0o100_644,
    };
    let (old, new) = (mode(before), mode(after));
    out.push_str(format!("diff --git {} {}\n", quoted("a/", path), quoted("b/", path)));
    match (before, after) {
        (Node::Absent, _) => out.push_str(format!("new file mode {new:o}\n")),
        (_, Node::Absent) => out.push_str(format!("deleted file mode {old:o}\n")),
        _ if old != new => out.push_str(format!("old mode {old:o}\nnew mode {new:o}\n")),
        _ => {}
    }
    if before.blob() != after.blob() {
        let id = |node: &Node| node.blob().unwrap_or_default().to_string()[..id_digits].to_owned();
        let kept = old == new && before.is_file() && after.is_file();
        let mode = if kept { format!(" {old:o}") } else { String::new() };
        out.push_str(format!("index {}..{}{mode}\n", id(before), id(after)));
    }
}

fn sides(delta: &Delta) -> [String; 2] {
    [("a/", delta.before), ("b/", delta.after)]
        .map(|(side, node)| if node.is_file() { quoted(side, &delta.path) } else { "/dev/null".into() })
}

fn quoted(side: &str, path: &Path) -> String {
    let bytes = paths::bytes(path);
    match bytes.to_str() {
        Ok(name) if !name.contains(|c: char| c.is_control() || c == '"' || c == '\\') => {
            format!("{side}{name}")
        }
        _ => {
            let escape = |&byte: &u8| match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"{side}{}\"", bytes.iter().map(escape).collect::<String>())
        }
    }
}

fn hunks(out: &mut Vec<u8>, delta: &Delta, before: &[u8], after: &[u8]) {
    let changed: Vec<Hunk> = compare(before, after).hunks().collect();
    if changed.is_empty() {
        return;
    }
    for (mark, name) in iter::zip(["---", "+++"], sides(delta)) {
        out.push_str(format!("{mark} {name}{}\n", if name.contains(' ') { "\t" } else { "" }));
    }
    let [old, new] = [before, after].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    for group in changed.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT_LINES) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lead = first.before.start.min(CONTEXT_LINES);
        let trail = (old.len() as u32 - last.before.end).min(CONTEXT_LINES);
        let span = |start: u32, end: u32| match end + trail - (start - lead) {
            0 => format!("{start},0"),
            1 => format!("{}", start - lead + 1),
            count => format!("{},{count}", start - lead + 1),
        };
        let spans = (span(first.before.start, last.before.end), span(first.after.start, last.after.end));
        out.push_str(format!("@@ -{} +{} @@\n", spans.0, spans.1));
        let mut at = first.before.start - lead;
        for hunk in group {
            lines(out, b' ', &old, at..hunk.before.start);
            lines(out, b'-', &old, hunk.before.clone());
            lines(out, b'+', &new, hunk.after.clone());
            at = hunk.before.end;
        }
        lines(out, b' ', &old, at..at + trail);
    }
}

fn lines(out: &mut Vec<u8>, mark: u8, text: &[&[u8]], range: Range<u32>) {
    for line in &text[range.start as usize..range.end as usize] {
        out.push(mark);
        out.push_str(line);
        if !line.ends_with(b"\n") {
            out.push_str("\n\\ No newline at end of file\n");
        }
    }
}

/// Git's form for binary content: deflated, then base 85 in lines that start with their length.
fn literal(out: &mut Vec<u8>, bytes: &[u8]) {
    const DIGITS: &[u8] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    out.push_str(format!("literal {}\n", bytes.len()));
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|place| DIGITS[(value / 85_u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    out.push(b'\n');
}
