//! What a change did to the words of a file, as opposed to its layout.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::policy::words_in;

/// Formatters write numbers and colours in one way: `.50` as `0.5`, and `0XAb` as `0xab`.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?-u)(?:#|\b0[xX])[0-9A-Fa-f]+\b|\\[xu][0-9A-Fa-f]+|(?:\b[0-9]+)?\.[0-9]+|\b[0-9]+\.\B")
});
/// The prefix of a Python string, such as `rb` or `u`. A formatter puts its letters in order or drops them.
static STRING_PREFIX: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u)\b(?:[bB][rR]|[rR][bB]|u)['"]"#));
/// Bullets, emphasis, rules and the numbers of a list.
static MARKDOWN_MARKS: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^[ \t>]*[0-9]+[.)] |[-*+=#>]"));
/// An import, with the lines of its brackets. Formatters sort, split and merge these.
static IMPORTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?m)^[ \t]*(?:import|from [^ \n]+ import|(?:pub )?use|(?:pub )?mod|#include) (?:[^\n({]*[({][^)}]*[)}])?[^\n]*$",
    )
});
/// A file that only a tool writes says so in a comment near its top.
const HEADER_LINES: usize = 5;

pub struct TextChange {
    before: Wording,
    after: Wording,
    header_comments: String,
}

struct Wording {
    /// The words of the imports, whose order does not matter.
    in_imports: HashSet<String>,
    /// All other words, in order.
    words: Vec<String>,
}

impl TextChange {
    pub fn new(path: &Path, before: &str, after: &str) -> Self {
        let is_markdown = path.extension().is_some_and(|ending| ending == "md" || ending == "mdx");
        let starts: &[&str] =
            if is_markdown { &["<!--"] } else { &["#", "//", "/*", "*", "<!--", "--", ";", "\"\"\""] };
        let header = after.lines().take(HEADER_LINES).map(str::trim_start);
        let comments = header.filter(|line| starts.iter().any(|start| line.starts_with(start)));
        Self {
            before: Wording::of(before, is_markdown),
            after: Wording::of(after, is_markdown),
            header_comments: comments.collect::<String>().to_lowercase(),
        }
    }

    pub fn is_only_layout(&self) -> bool {
        self.before.words == self.after.words && self.before.in_imports == self.after.in_imports
    }

    pub fn added_words(&self) -> Vec<&str> {
        self.after.more_often_than(&self.before)
    }

    pub fn removed_words(&self) -> Vec<&str> {
        self.before.more_often_than(&self.after)
    }

    /// The words that the file did not have at all.
    pub fn new_words(&self) -> Vec<&str> {
        let known: HashSet<_> = self.before.all().collect();
        self.after.all().filter(|word| !known.contains(word)).collect()
    }

    /// Whether a comment at the top of the file now has one of these lower-case texts.
    pub fn header_says(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.header_comments.contains(text))
    }
}

impl Wording {
    fn of(text: &str, is_markdown: bool) -> Self {
        let text = if is_markdown { MARKDOWN_MARKS.replace_all(text, " ") } else { text.into() };
        let text = STRING_PREFIX.replace_all(&text, " '");
        let text = NUMBER.replace_all(&text, |found: &Captures| match found[0].parse::<f64>() {
            Ok(number) => number.to_string(),
            Err(_) => found[0].to_lowercase(),
        });
        Self {
            in_imports: IMPORTS.find_iter(&text).flat_map(|import| words_in(import.as_str())).collect(),
            words: words_in(&IMPORTS.replace_all(&text, "")).collect(),
        }
    }

    /// The words that this text has more often than the other one.
    fn more_often_than(&self, other: &Self) -> Vec<&str> {
        let mut surplus = HashMap::<&str, i64>::new();
        self.all().for_each(|word| *surplus.entry(word).or_default() += 1);
        for word in other.all() {
            if let Some(count) = surplus.get_mut(word) {
                *count -= 1;
            }
        }
        surplus.into_iter().filter(|(_, count)| *count > 0).map(|(word, _)| word).collect()
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.words.iter().chain(&self.in_imports).map(String::as_str)
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are fixed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_formatters_do_is_layout_and_the_smallest_edit_is_not() {
        for (path, before, after, is_layout) in [
            ("a.js", "f( a,b )", "f(\n  a,\n  b,\n);", true),
            ("a.css", "a{color:#AbCDEF;top:.50em}", "a {\n  color: #abcdef;\n  top: 0.5em;\n}", true),
            ("a.py", "import os, json\nx=1", "import json\nimport os\n\nx = 1\n", true),
            ("a.py", "from a import c, b\nx", "from a import (\n    b,\n    c,\n)\nx", true),
            ("a.ts", "type A = B | C", "type A =\n  | B\n  | C;", true),
            ("a.md", "Top\n===\n* one\n1. *a*\n1. b\n|-|", "# Top\n\n- one\n\n1. _a_\n2. b\n| --- |", true),
            ("a.py", "a < b", "a <= b", false),
            ("a.py", "a + 1", "a - 1", false),
            ("a.py", "x = 1", "x = 10", false),
            ("a.py", "run()", "# run()", false),
            ("a.py", "open()\nclose()", "close()\nopen()", false),
            ("a.py", "import os\nimport re\n", "import os\n", false),
        ] {
            assert_eq!(
                TextChange::new(Path::new(path), before, after).is_only_layout(),
                is_layout,
                "{before}"
            );
        }
    }
}
