//! Patches as models write them: unified diffs, and the `*** Begin Patch` form of OpenAI's models.
//!
//! Models miscount lines, which a strict parser refuses. So a hunk is found by its text, and its
//! line number only chooses between equal places.

use std::path::PathBuf;

use bstr::ByteSlice;

use crate::domain::text::one_line;

const MAX_FILES: usize = 100;

/// The starts of git's lines for a file that is added or deleted. They are harmless if the file's text follows.
const ADDED_OR_DELETED: [&str; 2] = ["new file mode 100644", "deleted file mode"];
/// The starts of git's lines for a change that is not one of text.
const UNSUPPORTED: [&str; 6] =
    ["new file mode", "deleted file mode", "old mode", "copy from", "Binary files", "GIT binary"];
/// The starts of lines that tell us nothing.
const IGNORED: [&str; 6] = ["diff ", "index ", "similarity ", "```", "*** Begin", "*** End Patch"];

/// At least one of the paths is there.
pub struct FilePatch {
    /// `None` for a new file.
    pub from: Option<PathBuf>,
    /// `None` for one to delete.
    pub to: Option<PathBuf>,
    pub hunks: Vec<Hunk>,
}

#[derive(Default)]
pub struct Hunk {
    place: HunkPosition,
    lines: Vec<(Sign, String)>,
    /// Whether the file is to end in a line break, if the hunk says.
    final_newline: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Kept,
    Removed,
    Added,
}

/// What a hunk says of where it belongs.
#[derive(Default)]
enum HunkPosition {
    #[default]
    Anywhere,
    Near(usize),
    /// The first place after the line that holds this text.
    After(String),
    End,
}

pub fn parse(patch: &str) -> Result<Vec<FilePatch>, String> {
    let lines: Vec<_> = patch.trim_end_matches(['\r', '\n']).lines().collect();
    let mut files: Vec<FilePatch> = Vec::new();
    let mut at = 0;
    while let Some(line) = lines.get(at) {
        if let Some((file, header_lines)) = file_header(&lines[at..])? {
            if line.starts_with("--- ") {
                // Its `rename` lines may have begun this file already.
                files.pop_if(|last| last.hunks.is_empty() && last.from == file.from && last.to == file.to);
            }
            files.push(file);
            at += header_lines;
            continue;
        }
        if !is_ignored(&lines[at..])?
            && let Some(file) = files.last_mut()
        {
            file.read(line)
                .ok_or_else(|| format!("Line {} of the patch must start with a space, - or +.", at + 1))?;
        }
        at += 1;
    }
    if files.is_empty() || files.iter().any(|file| file.from.is_none() && file.to.is_none()) {
        return Err(
            "The patch names no file. Start each with `--- a/PATH`, `+++ b/PATH` and `@@`.".to_owned()
        );
    }
    if files.len() > MAX_FILES {
        return Err(format!("A patch may change {MAX_FILES} files at most. Split it."));
    }
    Ok(files)
}

/// If `lines` begin a file's part of the patch, that file and how many of the lines name it.
fn file_header(lines: &[&str]) -> Result<Option<(FilePatch, usize)>, String> {
    let after = |line: usize, start: &str| lines.get(line).and_then(|line| line.strip_prefix(start));
    let path_after = |start: &str| after(0, start).map(|path| PathBuf::from(path.trim()));
    let header = |from, to, count| Some((FilePatch { from, to, hunks: Vec::new() }, count));
    Ok(if let (Some(from), Some(to), Some(_)) = (after(0, "--- "), after(1, "+++ "), after(2, "@@")) {
        header(diff_path(from, "a/")?, diff_path(to, "b/")?, 2)
    } else if let (Some(from), Some(to)) = (path_after("rename from "), after(1, "rename to ")) {
        header(Some(from), Some(to.into()), 2)
    } else if let Some(path) = path_after("*** Update File:") {
        header(Some(path.clone()), Some(path), 1)
    } else if let Some(path) = path_after("*** Add File:") {
        header(None, Some(path), 1)
    } else if let Some(path) = path_after("*** Delete File:") {
        header(Some(path), None, 1)
    } else {
        None
    })
}

/// Whether the first of `lines` can be passed over. It is an error if it asks for what a patch cannot do.
fn is_ignored(lines: &[&str]) -> Result<bool, String> {
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| lines[0].starts_with(start));
    let does_text_follow = lines.iter().skip(1).take(2).any(|line| line.starts_with("--- "));
    if starts_with_any(&ADDED_OR_DELETED) && does_text_follow {
        return Ok(true);
    }
    if starts_with_any(&UNSUPPORTED) {
        return Err(format!("A patch changes only text, and cannot do '{}'.", one_line(lines[0], 60)));
    }
    Ok(starts_with_any(&IGNORED))
}

fn diff_path(text: &str, side: &str) -> Result<Option<PathBuf>, String> {
    let name = text.split('\t').next().unwrap_or_default().trim();
    if name.starts_with('"') {
        return Err("Write the paths in a patch plainly, without quotes or escapes.".to_owned());
    }
    Ok((name != "/dev/null").then(|| name.strip_prefix(side).unwrap_or(name).into()))
}

impl FilePatch {
    pub fn added_lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.hunks.iter().flat_map(|hunk| &hunk.lines);
        lines.filter(|(sign, _)| *sign == Sign::Added).map(|(_, line)| line.as_str())
    }

    /// Takes a line of this file's part of the patch. `None` if it makes no sense there.
    fn read(&mut self, line: &str) -> Option<()> {
        if let Some(to) = line.strip_prefix("*** Move to:") {
            self.to = Some(to.trim().into());
            return Some(());
        }
        if let Some(title) = line.strip_prefix("@@") {
            self.hunks.push(Hunk { place: HunkPosition::in_title(title.trim()), ..Hunk::default() });
            return Some(());
        }
        if self.hunks.is_empty() {
            self.hunks.push(Hunk::default());
        }
        let hunk = self.hunks.last_mut()?;
        match line.bytes().next() {
            Some(b' ') => hunk.lines.push((Sign::Kept, line[1..].to_owned())),
            Some(b'-') => hunk.lines.push((Sign::Removed, line[1..].to_owned())),
            Some(b'+') => hunk.lines.push((Sign::Added, line[1..].to_owned())),
            // Models leave out the sign of a blank line.
            None if self.from.is_some() => hunk.lines.push((Sign::Kept, String::new())),
            None => hunk.lines.push((Sign::Added, String::new())),
            // "\ No newline at end of file" is about the line before it. If that line goes, the file gains one.
            Some(b'\\') => hunk.final_newline = Some(hunk.lines.last()?.0 == Sign::Removed),
            Some(_) if line == "*** End of File" => hunk.place = HunkPosition::End,
            Some(_) => return None,
        }
        Some(())
    }

    pub fn apply(&self, text: &[u8]) -> Result<Vec<u8>, String> {
        let old: Vec<&[u8]> =
            text.lines_with_terminator().map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
        let mut new: Vec<&[u8]> = Vec::new();
        // How many of the old lines have been kept or removed.
        let mut done = 0;
        let mut final_newline = text.is_empty() || text.ends_with(b"\n");
        for (number, hunk) in (1..).zip(&self.hunks) {
            let start = hunk.locate(&old, done).map_err(|why| format!("hunk {number} {why}"))?;
            new.extend(&old[done..start]);
            done = start;
            for (sign, line) in hunk.lines() {
                match sign {
                    Sign::Added => new.push(line.as_bytes()),
                    Sign::Kept => {
                        new.push(old[done]);
                        done += 1;
                    }
                    Sign::Removed => done += 1,
                }
            }
            final_newline = hunk.final_newline.filter(|_| done == old.len()).unwrap_or(final_newline);
        }
        new.extend(&old[done..]);
        if final_newline && !new.is_empty() {
            new.push(b"");
        }
        Ok(new.join(&b'\n'))
    }
}

impl HunkPosition {
    /// `title` is what follows the `@@` that opens a hunk.
    fn in_title(title: &str) -> Self {
        let number = title.strip_prefix('-').and_then(|range| range.split([',', ' ']).next()?.parse().ok());
        match (number, title.trim_matches(['@', '.', ' '])) {
            (Some(number), _) => Self::Near(number),
            (None, "") => Self::Anywhere,
            (None, text) => Self::After(text.to_owned()),
        }
    }
}

impl Hunk {
    /// Less any blank lines at its end, which may only set it apart from what follows.
    fn lines(&self) -> &[(Sign, String)] {
        let blank =
            self.lines.iter().rev().take_while(|(sign, line)| *sign == Sign::Kept && line.is_empty()).count();
        &self.lines[..self.lines.len() - blank]
    }

    /// Where it starts in `file`, at or after line `from`.
    fn locate(&self, file: &[&[u8]], mut from: usize) -> Result<usize, &'static str> {
        const MISSING: &str =
            "does not match the file. Read it again, copy its lines exactly, and keep hunks in order";
        let wanted: Vec<_> =
            self.lines().iter().filter(|(sign, _)| *sign != Sign::Added).map(|(_, line)| line).collect();
        if let HunkPosition::After(text) = &self.place {
            from += file[from..].iter().position(|line| line.contains_str(text)).ok_or(MISSING)?;
        }
        if wanted.is_empty() {
            return Ok(match self.place {
                HunkPosition::Near(line) => line.clamp(from, file.len()),
                HunkPosition::After(_) => from + 1,
                HunkPosition::Anywhere if self.lines.is_empty() => from,
                HunkPosition::Anywhere | HunkPosition::End => file.len(),
            });
        }
        let fits = |start: &usize| {
            let lines = file.get(*start..start + wanted.len());
            let same = |(line, wanted): (&&[u8], &&String)| {
                line.trim_ascii_end() == wanted.trim_ascii_end().as_bytes()
            };
            lines.is_some_and(|lines| lines.iter().zip(&wanted).all(same))
        };
        let places: Vec<_> = (from..file.len()).filter(fits).collect();
        match (&self.place, &places[..]) {
            (_, []) => Err(MISSING),
            (HunkPosition::Anywhere, [_, _, ..]) => {
                Err("fits in several places. Give it more lines of context")
            }
            (HunkPosition::Near(line), _) => {
                places.into_iter().min_by_key(|at| (at + 1).abs_diff(*line)).ok_or(MISSING)
            }
            (HunkPosition::End, [.., at]) | (_, [at, ..]) => Ok(*at),
        }
    }
}
