//! One word of a command, as far as it can be known before the shell runs.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

const MAX_BRACE_WORDS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word {
    /// Without quotes. For an unknown word, only its literal pieces.
    pub text: String,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Literal,
    /// The shell replaces it with file names.
    Pattern,
    /// It holds a variable or a command's output, and may become any number of any words.
    Unknown,
}

impl Word {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), form: Form::Literal }
    }

    pub fn unknown() -> Self {
        Self { text: String::new(), form: Form::Unknown }
    }

    pub fn is_option(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('-')
    }

    /// Whether this may be one of the space-separated `options`: in a cluster (`-no`), abbreviated
    /// (`--out`), or with its value attached. A single dash before a name means that exact name.
    pub fn gives(&self, options: &str) -> bool {
        let name = self.text.split('=').next().unwrap_or_default();
        let long = name.starts_with("--");
        self.is_option()
            && options.split_ascii_whitespace().any(|option| match option.len() {
                2 => !long && name[1..].contains(&option[1..]),
                _ if option.starts_with("--") => long && name.len() > 2 && option.starts_with(name),
                _ => name.trim_start_matches('-') == &option[1..],
            })
    }

    /// At least the names that a pattern stands for; `resolve` makes a name absolute. `None` when that
    /// takes more than `entries_left` folder entries, or depends on the shell.
    pub fn matches(&self, resolve: impl Fn(&Path) -> PathBuf, entries_left: &mut usize) -> Option<Vec<Self>> {
        let mut found = vec![String::new()];
        for part in self.text.split_inclusive('/') {
            let name = part.trim_end_matches('/');
            if name.contains("**") {
                return None;
            }
            if !name.contains(['*', '?', '[']) {
                found.iter_mut().for_each(|path| path.push_str(part));
                continue;
            }
            let pattern =
                WildMatch::new_case_insensitive(&match (name.split_once('['), name.rsplit_once(']')) {
                    (Some((before, _)), Some((_, after))) => format!("{before}*{after}"),
                    _ => name.to_owned(),
                });
            for folder in std::mem::take(&mut found) {
                let entries = resolve(Path::new(&folder)).read_dir().into_iter().flatten().flatten();
                // Older shells let `.*` match the parent folder.
                for entry in entries.map(|entry| entry.file_name()).chain(["..".into()]) {
                    *entries_left = entries_left.checked_sub(1)?;
                    let entry = entry.to_str()?;
                    if (name.starts_with('.') || !entry.starts_with('.')) && pattern.matches(entry) {
                        found.push(format!("{folder}{entry}{}", &part[name.len()..]));
                    }
                }
            }
        }
        Some(found.into_iter().map(Self::literal).collect())
    }
}

/// The variable that a `NAME=value` word sets.
pub fn assigned_name(text: &str) -> Option<&str> {
    let name = text.split_once('=')?.0;
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')).then_some(name)
}

/// Expands the plain form of braces, `src/{a,b}.rs`. Any other word comes back as it is.
pub fn expand_braces(source: &str) -> Vec<String> {
    let expand = || {
        let (before, rest) = source.split_once('{')?;
        let (choices, after) = rest.split_once('}')?;
        let plain = !source.contains(['\'', '"', '\\', '$', '`']) && !rest.contains('{');
        (plain && (2..=MAX_BRACE_WORDS).contains(&choices.split(',').count())).then(|| {
            let words = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
            words.filter(|word| !word.is_empty()).collect()
        })
    };
    expand().unwrap_or_else(|| vec![source.to_owned()])
}
