//! Comparing two texts by line, and writing the result as git does.

use std::iter;
use std::ops::Range;
use std::path::Path;

use bstr::{ByteSlice, ByteVec};
use imara_diff::{Algorithm, Diff, Hunk, InternedInput};

use super::step::PathDelta;
use crate::workspace::paths;
use crate::workspace::snapshot::Node;

/// A larger file is not taken apart into lines.
pub const MAX_TEXT_BYTES: u64 = 8 << 20;
/// Where more lines than this lie between the first difference and the last, matching them takes too long.
const MAX_MATCHED_LINES: usize = 100_000;
const CONTEXT_LINES: u32 = 3;

pub struct Comparison {
    pub hunks: Vec<Hunk>,
    /// Otherwise one hunk replaces all from the first difference to the last.
    pub is_minimal: bool,
}

pub fn compare(before: &[u8], after: &[u8]) -> Comparison {
    let input = InternedInput::new(before, after);
    let (old, new) = (&input.before, &input.after);
    let head = iter::zip(old, new).take_while(|(old, new)| old == new).count();
    let tails = iter::zip(old[head..].iter().rev(), new[head..].iter().rev());
    let tail = tails.take_while(|(old, new)| old == new).count();
    let [removed, added] = [old, new].map(|lines| head as u32..(lines.len() - tail) as u32);
    if removed.len() + added.len() > MAX_MATCHED_LINES {
        let is_minimal = removed.is_empty() || added.is_empty();
        return Comparison { hunks: vec![Hunk { before: removed, after: added }], is_minimal };
    }
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    Comparison { hunks: diff.hunks().collect(), is_minimal: true }
}

/// `ids` are the names of the content before and after.
pub fn write_header(out: &mut Vec<u8>, PathDelta { path, before, after }: &PathDelta, ids: [&str; 2]) {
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
        let kept = old == new && before.is_file() && after.is_file();
        let mode = if kept { format!(" {old:o}") } else { String::new() };
        out.push_str(format!("index {}..{}{mode}\n", ids[0], ids[1]));
    }
}

/// What git calls the file before and after.
pub fn side_names(delta: &PathDelta) -> [String; 2] {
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

pub fn write_hunks(out: &mut Vec<u8>, delta: &PathDelta, before: &[u8], after: &[u8]) {
    let changed = compare(before, after).hunks;
    if changed.is_empty() {
        return;
    }
    for (mark, name) in iter::zip(["---", "+++"], side_names(delta)) {
        out.push_str(format!("{mark} {name}{}\n", if name.contains(' ') { "\t" } else { "" }));
    }
    let [old, new] = [before, after].map(|text| text.lines_with_terminator().collect::<Vec<_>>());
    // Changes whose context would touch go under one heading.
    for group in changed.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT_LINES) {
        let first = &group[0];
        let last = &group[group.len() - 1];
        let context_above = first.before.start.min(CONTEXT_LINES);
        let context_below = (old.len() as u32 - last.before.end).min(CONTEXT_LINES);
        let old_range = first.before.start - context_above..last.before.end + context_below;
        let new_range = first.after.start - context_above..last.after.end + context_below;
        out.push_str(format!("@@ -{} +{} @@\n", range_in_heading(&old_range), range_in_heading(&new_range)));
        let mut at = old_range.start;
        for hunk in group {
            write_lines(out, b' ', &old, at..hunk.before.start);
            write_lines(out, b'-', &old, hunk.before.clone());
            write_lines(out, b'+', &new, hunk.after.clone());
            at = hunk.before.end;
        }
        write_lines(out, b' ', &old, at..old_range.end);
    }
}

/// Git counts lines from 1, leaves out a count of 1, and names an empty range by the line before it.
fn range_in_heading(range: &Range<u32>) -> String {
    match range.len() {
        0 => format!("{},0", range.start),
        1 => format!("{}", range.start + 1),
        count => format!("{},{count}", range.start + 1),
    }
}

fn write_lines(out: &mut Vec<u8>, mark: u8, text: &[&[u8]], range: Range<u32>) {
    for line in &text[range.start as usize..range.end as usize] {
        out.push(mark);
        out.push_str(line);
        if !line.ends_with(b"\n") {
            out.push_str("\n\\ No newline at end of file\n");
        }
    }
}
