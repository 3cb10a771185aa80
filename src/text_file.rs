//! A file as the model sees it, and the way back to how it was saved.

use std::fmt::Write;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use diffy::{DiffOptions, Line};
use encoding_rs::{Encoding, UTF_8, UTF_16BE};

use crate::domain::Action;
use crate::domain::text::head;

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default, Clone)]
pub struct TextFile {
    /// With no byte order mark and no CRLF. Bytes that are not UTF-8 stay as they are.
    pub text: Vec<u8>,
    /// The encoding that its byte order mark names.
    marked: Option<&'static Encoding>,
    /// For each line, whether it ends in CRLF. Empty if none does.
    crlf: Vec<bool>,
}

impl TextFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::decode(read_bytes(path)?)
    }

    pub fn decode(mut text: Vec<u8>) -> io::Result<Self> {
        let not_text = || io::Error::other("it is not a text file");
        let mark = Encoding::for_bom(&text);
        match mark {
            Some((encoding, length)) if encoding == UTF_8 => drop(text.drain(..length)),
            Some(_) => text = crate::domain::text::decode(&text).ok_or_else(not_text)?.as_bytes().to_vec(),
            None => {}
        }
        if text.contains(&0) {
            return Err(not_text());
        }
        let mut crlf = Vec::new();
        if text.contains_str("\r\n") {
            let ended = text.lines_with_terminator().filter(|line| line.ends_with(b"\n"));
            crlf = ended.map(|line| line.ends_with(b"\r\n")).collect();
            text = text.replace("\r\n", "\n");
        }
        Ok(Self { text, marked: mark.map(|(encoding, _)| encoding), crlf })
    }

    /// The bytes of this file with another text in it.
    pub fn encode(&self, text: &[u8]) -> io::Result<Vec<u8>> {
        // Latin-1, Shift JIS and their like cannot be told apart, but ASCII means the same in all of them.
        let beyond_ascii = |text: &[u8]| -> usize {
            text.utf8_chunks().map(|piece| piece.valid().chars().filter(|c| !c.is_ascii()).count()).sum()
        };
        if !self.text.is_utf8() && beyond_ascii(text) > beyond_ascii(&self.text) {
            return Err(io::Error::other(
                "it is not in UTF-8, so only ASCII can be added. Change only the text around its other characters",
            ));
        }
        let text =
            if self.crlf.is_empty() { text.to_vec() } else { self.with_endings(&text.replace("\r\n", "\n")) };
        let Some(encoding) = self.marked else { return Ok(text) };
        let text =
            ["\u{FEFF}".as_bytes(), text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&text)].concat();
        if encoding == UTF_8 {
            return Ok(text);
        }
        let to_bytes = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        Ok(text.to_str_lossy().encode_utf16().flat_map(to_bytes).collect())
    }

    /// A line that stays keeps its ending, and a new one gets the file's usual one.
    fn with_endings(&self, text: &[u8]) -> Vec<u8> {
        if self.crlf.iter().all(|is_crlf| *is_crlf) {
            return text.replace("\n", "\r\n");
        }
        let usual = self.crlf.iter().filter(|is_crlf| **is_crlf).count() * 2 > self.crlf.len();
        let patch =
            DiffOptions::new().set_context_len(self.crlf.len() + 1).create_patch_bytes(&self.text, text);
        let mut old = self.crlf.iter().copied();
        let endings: Vec<bool> = match patch.hunks() {
            [] => self.crlf.clone(),
            hunks => (hunks.iter().flat_map(|hunk| hunk.lines()))
                .filter_map(|line| match line {
                    Line::Context(_) => old.next(),
                    Line::Delete(_) => old.next().and(None),
                    Line::Insert(_) => Some(usual),
                })
                .collect(),
        };
        let lines = text.lines_with_terminator().zip(endings.into_iter().chain([usual]));
        lines.flat_map(|(line, is_crlf)| line.replace("\n", if is_crlf { "\r\n" } else { "\n" })).collect()
    }

    /// Numbered lines from `first` to `last`, and how to go on if the file does.
    pub fn excerpt(&self, first: usize, last: usize, max_bytes: usize) -> String {
        let total = self.text.find_iter("\n").count()
            + usize::from(self.text.last().is_some_and(|end| *end != b'\n'));
        let mut shown = String::new();
        let mut reached = None;
        for (number, line) in (1..).zip(self.text.lines()).take(last).skip(first.saturating_sub(1)) {
            if reached.is_some() && shown.len() + line.len() + 10 > max_bytes {
                break;
            }
            let line = line.to_str_lossy();
            let cut = if line.len() > max_bytes { " [the rest of this line is cut]" } else { "" };
            writeln!(shown, "{number}\t{}{cut}", head(&line, max_bytes)).ok();
            reached = Some(number);
        }
        match reached {
            None => format!("[No such lines: the file has {total}.]"),
            Some(end) if end < total => {
                format!("{shown}[The file has {total} lines. Go on with start_line {}.]", end + 1)
            }
            Some(_) => shown,
        }
    }
}

/// Refuses an edit by a CLI's own tool, if that would save the file in another encoding than it has.
pub fn check_encoding(action: &Action, cwd: &Path, keeps_utf16: bool) -> Result<(), String> {
    let Action::Edit { path } = action else { return Ok(()) };
    let path = cwd.join(path);
    let Ok(bytes) = read_bytes(&path) else { return Ok(()) };
    if bytes.is_utf8() || (has_utf16_mark(&bytes) && keeps_utf16) {
        return Ok(());
    }
    Err(format!(
        "{} is not in UTF-8, and the edit tool would damage it. A command such as sed can change it.",
        path.display()
    ))
}

fn has_utf16_mark(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// The text of a file that will not be written back. It is `None` only if the file cannot be read.
pub fn read_lossy(path: &Path) -> Option<String> {
    Some(decode_any(&read_bytes(path).ok()?).0)
}

/// The text, and the encoding that it was taken to have.
pub fn decode_any(bytes: &[u8]) -> (String, &'static Encoding) {
    // Other encodings seldom form a character of UTF-8 by chance, so a few bad bytes among many such are mere damage.
    let bad_bytes: usize = bytes.utf8_chunks().map(|piece| piece.invalid().len()).sum();
    let bytes_beyond_ascii = bytes.iter().filter(|byte| !byte.is_ascii()).count();
    if bad_bytes * 3 <= bytes_beyond_ascii {
        return (UTF_8.decode(bytes).0.into_owned(), UTF_8);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, encoding, _) = detector.guess(None, Utf8Detection::Deny).decode(bytes);
    (text.into_owned(), encoding)
}

pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    match path.metadata()? {
        found if found.is_dir() => Err(io::Error::other("it is a folder; use list_files")),
        // Opening a named pipe would wait for ever.
        found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        found if found.len() > MAX_FILE_BYTES => {
            Err(io::Error::other(format!("it is over {} MB; use search", MAX_FILE_BYTES >> 20)))
        }
        _ => std::fs::read(path),
    }
}
