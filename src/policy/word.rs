//! One word of a command, as far as it can be known before the shell runs.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word {
    /// Without quotes. For an unknown word, only its literal pieces.
    pub text: String,
    pub form: WordForm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WordForm {
    Literal,
    /// The shell replaces it with file names.
    Pattern,
    /// The same in PowerShell, where a wildcard also matches the dot that a name starts with.
    Wildcard,
    /// It holds a variable or a command's output, and may become any number of any words.
    Unknown,
}

impl WordForm {
    pub fn is_pattern(self) -> bool {
        matches!(self, Self::Pattern | Self::Wildcard)
    }
}

impl Word {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), form: WordForm::Literal }
    }

    pub fn unknown() -> Self {
        Self { text: String::new(), form: WordForm::Unknown }
    }

    /// The text, if the shell passes it on as it stands.
    pub fn as_literal(&self) -> Option<&str> {
        (self.form == WordForm::Literal).then_some(&self.text)
    }

    /// Goes by the text alone, whatever the form.
    pub fn is_one_of(&self, texts: &[&str]) -> bool {
        texts.contains(&self.text.as_str())
    }

    /// The variable and value of a `NAME=value` word.
    pub fn assignment(&self) -> Option<(String, Self)> {
        let name = assigned_name(&self.text)?;
        Some((name.to_owned(), Self { text: self.text[name.len() + 1..].to_owned(), form: self.form }))
    }

    /// The word as a path. One that is computed stands for its folder, as its pieces would mislead.
    pub fn path(&self) -> &Path {
        Path::new(if self.form == WordForm::Unknown { "" } else { &self.text })
    }

    pub fn is_option(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('-')
    }

    /// Whether this may be one of the `options`: in a cluster (`-no`), abbreviated
    /// (`--out`), or with its value attached. A single dash before a name means that exact name.
    pub fn gives(&self, options: &[&str]) -> bool {
        if !self.is_option() {
            return false;
        }
        let name = self.text.split('=').next().unwrap_or_default();
        let is_long = name.starts_with("--");
        options.iter().any(|option| {
            // A deny rule can put any text here.
            let Some(letters) = option.strip_prefix('-') else { return false };
            if letters.len() == 1 {
                !is_long && name[1..].contains(letters)
            } else if option.starts_with("--") {
                is_long && name.len() > 2 && option.starts_with(name)
            } else {
                name.trim_start_matches('-') == letters
            }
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
            let pattern = widened_pattern(name);
            for folder in std::mem::take(&mut found) {
                let entries = resolve(Path::new(&folder)).read_dir().into_iter().flatten().flatten();
                // Older shells let `.*` match the parent folder.
                for entry in entries.map(|entry| entry.file_name()).chain(["..".into()]) {
                    *entries_left = entries_left.checked_sub(1)?;
                    let entry = entry.to_str()?;
                    let is_hidden = match self.form {
                        WordForm::Wildcard => entry == "..",
                        _ => entry.starts_with('.') && !name.starts_with('.'),
                    };
                    if !is_hidden && pattern.matches(entry) {
                        found.push(format!("{folder}{entry}{}", &part[name.len()..]));
                    }
                }
            }
        }
        found.retain(|path| resolve(Path::new(path)).symlink_metadata().is_ok());
        Some(found.into_iter().map(Self::literal).collect())
    }
}

/// A pattern that matches at least what a shell would: letter case is ignored, and `[…]` becomes `*`.
fn widened_pattern(name: &str) -> WildMatch {
    let widened = match (name.split_once('['), name.rsplit_once(']')) {
        (Some((before, _)), Some((_, after))) => format!("{before}*{after}"),
        _ => name.to_owned(),
    };
    WildMatch::new_case_insensitive(&widened)
}

/// The variable that a `NAME=value` word sets.
pub fn assigned_name(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let name = &text[..text.len() - rest.len()];
    (rest.starts_with('=') && name.starts_with(|c: char| !c.is_ascii_digit())).then_some(name)
}
