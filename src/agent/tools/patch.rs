//! Patches as models write them: unified diffs, and the `*** Begin Patch` form of OpenAI's models.
//!
//! Models miscount lines, which a strict parser refuses. So a hunk is found by its text, and its
//! line number only chooses between equal places.

use std::path::PathBuf;

use bstr::ByteSlice;

use crate::domain::text::one_line;

const MAX_FILES: usize = 100;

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
    place: Place,
    /// Each with its sign: a space, `-` or `+`.
    lines: Vec<(u8, String)>,
    /// Whether the file is to end in a line break, if the hunk says.
    final_newline: Option<bool>,
}

#[derive(Default)]
enum Place {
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
        let ahead = |by: usize, start: &str| lines.get(at + by).and_then(|line| line.strip_prefix(start));
        let path = |start: &str| ahead(0, start).map(|path| PathBuf::from(path.trim()));
        let mut begin = |from, to| files.push(FilePatch { from, to, hunks: Vec::new() });
        if let (Some(from), Some(to), Some(_)) = (ahead(0, "--- "), ahead(1, "+++ "), ahead(2, "@@")) {
            let (from, to) = (diff_path(from, "a/")?, diff_path(to, "b/")?);
            // Its `rename` lines have begun this file already.
            files.pop_if(|last| last.hunks.is_empty() && (&last.from, &last.to) == (&from, &to));
            files.push(FilePatch { from, to, hunks: Vec::new() });
            at += 1;
        } else if let (Some(from), Some(to)) = (path("rename from "), ahead(1, "rename to ")) {
            begin(Some(from), Some(to.into()));
            at += 1;
        } else if let Some(path) = path("*** Update File:") {
            begin(Some(path.clone()), Some(path));
        } else if let Some(path) = path("*** Add File:") {
            begin(None, Some(path));
        } else if let Some(path) = path("*** Delete File:") {
            begin(Some(path), None);
        } else if ["new file mode 100644", "deleted file mode"].iter().any(|start| line.starts_with(start))
            && ahead(1, "--- ").or(ahead(2, "--- ")).is_some()
        {
        } else if [
            "new file mode",
            "deleted file mode",
            "old mode",
            "copy from",
            "Binary files",
            "GIT binary",
        ]
        .iter()
        .any(|start| line.starts_with(start))
        {
            return Err(format!("A patch changes only text, and cannot do '{}'.", one_line(line, 60)));
        } else if !["diff ", "index ", "similarity ", "```", "*** Begin", "*** End Patch"]
            .iter()
            .any(|start| line.starts_with(start))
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
        lines.filter(|(sign, _)| *sign == b'+').map(|(_, line)| line.as_str())
    }

    /// Takes a line of this file's part of the patch. `None` if it makes no sense there.
    fn read(&mut self, line: &str) -> Option<()> {
        if let Some(to) = line.strip_prefix("*** Move to:") {
            self.to = Some(to.trim().into());
        } else if let Some(title) = line.strip_prefix("@@").map(str::trim) {
            let number =
                title.strip_prefix('-').and_then(|range| range.split([',', ' ']).next()?.parse().ok());
            let place = match (number, title.trim_matches(['@', '.', ' '])) {
                (Some(number), _) => Place::Near(number),
                (None, "") => Place::Anywhere,
                (None, text) => Place::After(text.to_owned()),
            };
            self.hunks.push(Hunk { place, ..Hunk::default() });
        } else {
            if self.hunks.is_empty() {
                self.hunks.push(Hunk::default());
            }
            let hunk = self.hunks.last_mut()?;
            match line.bytes().next() {
                Some(sign @ (b' ' | b'-' | b'+')) => hunk.lines.push((sign, line[1..].to_owned())),
                None => hunk.lines.push((if self.from.is_some() { b' ' } else { b'+' }, String::new())),
                Some(b'\\') => hunk.final_newline = Some(hunk.lines.last()?.0 == b'-'),
                Some(_) if line == "*** End of File" => hunk.place = Place::End,
                Some(_) => return None,
            }
        }
        Some(())
    }

    pub fn apply(&self, text: &[u8]) -> Result<Vec<u8>, String> {
        let old: Vec<&[u8]> =
            text.lines_with_terminator().map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
        let (mut new, mut done): (Vec<&[u8]>, _) = (Vec::new(), 0);
        let mut final_newline = text.is_empty() || text.ends_with(b"\n");
        for (number, hunk) in (1..).zip(&self.hunks) {
            let start = hunk.locate(&old, done).map_err(|why| format!("hunk {number} {why}"))?;
            new.extend(&old[done..start]);
            done = start;
            for (sign, line) in hunk.lines() {
                match sign {
                    b'+' => new.push(line.as_bytes()),
                    b' ' => new.push(old[done]),
                    _ => {}
                }
                done += usize::from(*sign != b'+');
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

impl Hunk {
    /// Less any blank lines at its end, which may only set it apart from what follows.
    fn lines(&self) -> &[(u8, String)] {
        let blank =
            self.lines.iter().rev().take_while(|(sign, line)| *sign == b' ' && line.is_empty()).count();
        &self.lines[..self.lines.len() - blank]
    }

    /// Where it starts in `file`, at or after line `from`.
    fn locate(&self, file: &[&[u8]], mut from: usize) -> Result<usize, &'static str> {
        const MISSING: &str =
            "does not match the file. Read it again, copy its lines exactly, and keep hunks in order";
        let wanted: Vec<_> =
            self.lines().iter().filter(|(sign, _)| *sign != b'+').map(|(_, line)| line).collect();
        if let Place::After(text) = &self.place {
            from += file[from..].iter().position(|line| line.contains_str(text)).ok_or(MISSING)?;
        }
        if wanted.is_empty() {
            return Ok(match self.place {
                Place::Near(line) => line.clamp(from, file.len()),
                Place::After(_) => from + 1,
                Place::Anywhere if self.lines.is_empty() => from,
                Place::Anywhere | Place::End => file.len(),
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
            (Place::Anywhere, [_, _, ..]) => Err("fits in several places. Give it more lines of context"),
            (Place::Near(line), _) => {
                places.into_iter().min_by_key(|at| (at + 1).abs_diff(*line)).ok_or(MISSING)
            }
            (Place::End, [.., at]) | (_, [at, ..]) => Ok(*at),
        }
    }
}
