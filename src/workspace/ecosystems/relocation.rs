//! Turning a path that leads into the original into the same place in the copy.

use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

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
        self.moves.sort_by_key(|it| std::cmp::Reverse(it.from.as_os_str().len()));
    }

    /// Learns the other names by which `text` reaches the original, as through a linked `~/code`.
    pub fn learn_aliases(&mut self, text: &[u8]) {
        let words = text.split(|byte| CLOSERS.contains(byte) || *byte == b'=').map(paths::from_bytes);
        words.filter(|word| word.is_absolute()).for_each(|word| self.learn_alias(&word));
    }

    pub fn learn_alias(&mut self, path: &Path) {
        let Some(real) = self.path(path).is_none().then(|| dunce::canonicalize(path).ok()).flatten() else {
            return;
        };
        let Some(known) = self.moves.iter().find(|it| real.starts_with(&it.from)).cloned() else { return };
        if let Some(alias) =
            path.ancestors().find(|it| dunce::canonicalize(it).is_ok_and(|real| real == known.from))
        {
            self.add(alias, &known.to);
        }
    }

    /// `None` for a path that is not in the original.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        let relocate = |it: &Move| {
            Some(it.to.components().chain(path.strip_prefix(&it.from).ok()?.components()).collect())
        };
        self.moves.iter().find_map(relocate)
    }

    /// What the copy of the link at `link` must hold to lead to the same place, or to its counterpart.
    pub fn link(&self, link: &Path, content: &Path) -> PathBuf {
        let destination = destination(link, content);
        let Some(moved) =
            self.path(&destination).or_else(|| self.path(&paths::resolve_folders(&destination)))
        else {
            return if content.is_absolute() { content.to_owned() } else { destination };
        };
        let leads_there = |copy: PathBuf| self::destination(&copy, content) == moved;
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
        let mut places = Vec::new();
        for known in &self.moves {
            for (from, to) in &known.spellings {
                let is_whole =
                    |at: &usize| starts_a_path(&text[..*at]) && ends_a_name(&text[at + from.len()..]);
                places.extend(text.find_iter(from).filter(is_whole).map(|at| (at, from.len(), to, known)));
            }
        }
        places.sort_by_key(|(at, ..)| *at);
        let (mut relocated, mut copied, mut seen) = (Vec::with_capacity(text.len()), 0, 0);
        for (at, length, to, known) in places {
            if at < seen {
                continue;
            }
            seen = at + length;
            if known.from != known.to && is_moved(&known.mention(&text[seen..])) {
                relocated.extend([&text[copied..at], to].concat());
                copied = seen;
            }
        }
        relocated.extend(&text[copied..]);
        relocated
    }
}

impl Move {
    /// `after` is the text that follows `from`.
    fn mention(&self, after: &[u8]) -> Mention {
        let below = |text: &[u8]| paths::from_bytes(text.trim_start_with(|c| c == '/' || c == '\\'));
        let rest = &after[..after.find_byteset(CLOSERS).unwrap_or(after.len())];
        let first_word = &rest[..rest.find_byte(b' ').unwrap_or(rest.len())];
        let rest =
            Some(below(rest)).filter(|whole| self.from.join(whole).exists()).unwrap_or(below(first_word));
        let join = |top: &Path| top.components().chain(rest.components()).collect();
        Mention { original: join(&self.from), copy: join(&self.to) }
    }
}

/// Where a link leads, going by the names alone.
pub fn destination(link: &Path, content: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in link.parent().unwrap_or(link).join(content).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    path
}

/// Plainly, as in a `file:` URL, and as strings hold a path of Windows.
fn spellings(path: &Path) -> [Vec<u8>; 4] {
    let plain = path.as_os_str().as_encoded_bytes().to_vec();
    let url = url::Url::from_file_path(path).map_or(plain.clone(), |url| String::from(url).into_bytes());
    let (forward, escaped) = (paths::bytes(path).into_owned(), plain.replace("\\", "\\\\"));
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
