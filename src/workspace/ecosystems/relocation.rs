//! Turning a path that leads into the original into the same place in the copy.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::files;
use crate::workspace::paths;

/// What can stand before a path in a script, a variable or a URL.
const OPENERS: &[u8] = b" \t\r\n\0\"'=:;,!([";
/// What ends one. A blank may or may not.
const CLOSERS: &[u8] = b"\r\n\0\"':;,";

#[derive(Debug, Clone)]
pub struct Relocation {
    /// The longest `from` first.
    moves: Vec<Move>,
}

#[derive(Debug, Clone)]
struct Move {
    from: PathBuf,
    to: PathBuf,
    /// The ways in which a text may write the two.
    spellings: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Where a text spells the `from` of a move.
struct Occurrence<'a> {
    start: usize,
    end: usize,
    /// Its `to`, spelt in the same way.
    replacement: &'a [u8],
    of: &'a Move,
}

/// A path in a text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mention {
    pub original: PathBuf,
    pub copy: PathBuf,
}

impl Relocation {
    pub fn new(source: &Path, top: &Path) -> Self {
        let mut relocation = Self { moves: Vec::new() };
        relocation.add(source, top);
        if top.starts_with(source) {
            relocation.add(top, top);
        }
        relocation
    }

    pub fn add(&mut self, from: &Path, to: &Path) {
        let mut spellings: Vec<_> = spellings(from).into_iter().zip(spellings(to)).collect();
        spellings.dedup();
        self.moves.push(Move { from: from.to_owned(), to: to.to_owned(), spellings });
        self.moves.sort_by_key(|known| std::cmp::Reverse(known.from.as_os_str().len()));
    }

    /// Learns the other names by which `text` reaches the original, as through a linked `~/code`.
    pub fn learn_aliases(&mut self, text: &[u8]) {
        let words = text.split(|byte| CLOSERS.contains(byte) || *byte == b'=').map(paths::from_bytes);
        words.filter(|word| word.is_absolute()).for_each(|word| self.learn_alias(&word));
    }

    fn learn_alias(&mut self, path: &Path) {
        if self.path(path).is_some() {
            return;
        }
        let Ok(real) = dunce::canonicalize(path) else { return };
        let Some(known) = self.moves.iter().find(|known| real.starts_with(&known.from)).cloned() else {
            return;
        };
        let is_alias = |folder: &&Path| dunce::canonicalize(folder).is_ok_and(|real| real == known.from);
        if let Some(alias) = path.ancestors().find(is_alias) {
            self.add(alias, &known.to);
        }
    }

    /// `None` for a path that is not in the original.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        self.moves
            .iter()
            .find_map(|known| Some(paths::joined(&known.to, path.strip_prefix(&known.from).ok()?)))
    }

    /// What the copy of the link at `link` must hold to lead to the same place, or to its counterpart.
    pub fn link(&self, link: &Path, content: &Path) -> PathBuf {
        let destination = files::destination(link, content);
        let Some(moved) =
            self.path(&destination).or_else(|| self.path(&paths::resolve_folders(&destination)))
        else {
            return if content.is_absolute() { content.to_owned() } else { destination };
        };
        let leads_there = |copy: PathBuf| files::destination(&copy, content) == moved;
        if self.path(link).is_some_and(leads_there) { content.to_owned() } else { moved }
    }

    pub fn mentions(&self, text: &[u8]) -> Vec<Mention> {
        let mut found = Vec::new();
        self.text_where(text, |mention| {
            found.push(mention.clone());
            false
        });
        found
    }

    pub fn text(&self, text: &[u8]) -> Vec<u8> {
        self.text_where(text, |_| true)
    }

    /// Changes only the paths for which `is_moved` holds.
    pub fn text_where(&self, text: &[u8], mut is_moved: impl FnMut(&Mention) -> bool) -> Vec<u8> {
        let mut relocated = Vec::with_capacity(text.len());
        let mut copied_until = 0;
        let mut matched_until = 0;
        for Occurrence { start, end, replacement, of } in self.occurrences(text) {
            // Of two that overlap, the first counts.
            if start < matched_until {
                continue;
            }
            matched_until = end;
            if of.from != of.to && is_moved(&of.mention(&text[end..])) {
                relocated.extend(&text[copied_until..start]);
                relocated.extend(replacement);
                copied_until = end;
            }
        }
        relocated.extend(&text[copied_until..]);
        relocated
    }

    /// In the order of the text. Where several start at one place, that of the longest path comes first.
    fn occurrences(&self, text: &[u8]) -> Vec<Occurrence<'_>> {
        let mut found = Vec::new();
        for known in &self.moves {
            for (from, to) in &known.spellings {
                for start in text.find_iter(from) {
                    let end = start + from.len();
                    if starts_a_path(&text[..start]) && ends_a_name(&text[end..]) {
                        found.push(Occurrence { start, end, replacement: to, of: known });
                    }
                }
            }
        }
        found.sort_by_key(|occurrence| occurrence.start);
        found
    }
}

impl Move {
    /// `after` is the text that follows `from`.
    fn mention(&self, after: &[u8]) -> Mention {
        let below = |text: &[u8]| paths::from_bytes(text.trim_start_with(|c| c == '/' || c == '\\'));
        let rest = &after[..after.find_byteset(CLOSERS).unwrap_or(after.len())];
        let first_word = &rest[..rest.find_byte(b' ').unwrap_or(rest.len())];
        // A blank belongs to the path only if there is such a file.
        let with_blanks = below(rest);
        let rest = if self.from.join(&with_blanks).exists() { with_blanks } else { below(first_word) };
        Mention { original: paths::joined(&self.from, &rest), copy: paths::joined(&self.to, &rest) }
    }
}

/// Plainly, as in a `file:` URL, and as strings hold a path of Windows.
fn spellings(path: &Path) -> [Vec<u8>; 4] {
    let plain = path.as_os_str().as_encoded_bytes().to_vec();
    let url = url::Url::from_file_path(path).map_or(plain.clone(), |url| String::from(url).into_bytes());
    let forward = paths::bytes(path).into_owned();
    let escaped = plain.replace("\\", "\\\\");
    [plain, forward, escaped, url]
}

/// Whether a path can begin after `before`, which is not so in `src/app` for the path `/app`.
fn starts_a_path(before: &[u8]) -> bool {
    let word = &before[before.rfind_byteset(OPENERS).map_or(0, |at| at + 1)..];
    let is_option = matches!(word, [b'-', letter] if letter.is_ascii_alphabetic());
    // As in `sqlite:///path`. A `file:` URL has its own spelling.
    let follows_scheme = word.iter().all(|byte| *byte == b'/');
    is_option || follows_scheme
}

fn ends_a_name(after: &[u8]) -> bool {
    after
        .first()
        .is_none_or(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"._-+@~%".contains(byte))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_into_the_original_are_moved() {
        let relocation = Relocation::new("/app".as_ref(), "/my store/copy".as_ref());
        let cases = [
            ("/app", "/my store/copy"),
            ("PATH=/app/bin:/usr/bin:/app", "PATH=/my store/copy/bin:/usr/bin:/my store/copy"),
            ("{'lamp': '/app/src/lamp'}", "{'lamp': '/my store/copy/src/lamp'}"),
            ("\"file:///app\"", "\"file:///my%20store/copy\""),
            ("sqlite:////app/dev.db -I/app/h", "sqlite:////my store/copy/dev.db -I/my store/copy/h"),
        ];
        for (text, moved) in cases {
            assert_eq!(relocation.text(text.as_bytes()).as_bstr(), moved);
        }
        for text in ["/apple /app2 /app.old", "src/app ./app $dir/app", "https://example.com/app", "/srv/app"]
        {
            assert_eq!(relocation.text(text.as_bytes()).as_bstr(), text);
        }
    }

    #[test]
    fn a_link_leads_to_the_same_place_or_its_counterpart() {
        let relocation = Relocation::new("/code/app".as_ref(), "/store/copy".as_ref());
        let cases = [
            ("../packages/ui", "../packages/ui"),
            ("/code/app/packages/ui", "/store/copy/packages/ui"),
            ("../../app/packages/ui", "/store/copy/packages/ui"),
            ("../../sibling", "/code/sibling"),
            ("/usr/bin/python3", "/usr/bin/python3"),
        ];
        for (content, wanted) in cases {
            assert_eq!(
                relocation.link("/code/app/node_modules/ui".as_ref(), content.as_ref()),
                Path::new(wanted)
            );
        }
    }
}
