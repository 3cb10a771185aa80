//! Finding the file names in a script's text, without parsing its language.

use std::sync::LazyLock;

use regex::Regex;

/// Stands for a part of a name that is filled in later, so that this is not taken for a `*`.
const FILLED_IN: &str = "\0";

/// A part of a name that is filled in later: `$i`, `${i}`, `{i}`, `#{i}` or `%02d`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"[$#]?\{[^{} \n]*\}|\$[A-Za-z0-9_]+|%[0-9]*[sd]"));
static STRING: LazyLock<Regex> = LazyLock::new(|| regex(r#""[^"\n]*"|'[^'\n]*'|`[^`\n]*`"#));
/// What stands before or after a string that is plainly only read. `@` is the string.
static READING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?-u)(?:(?:read|load|require|import)\w*\(|from |import )@|open\(@(?:\)|, *['"]r[bt]?['"]|, *encoding)|@\)\.read"#,
    )
});

/// How a text refers to files.
#[derive(Debug, PartialEq, Eq)]
pub enum Mention {
    Path(String),
    /// A path with a `*` for each part that is filled in later.
    Template(String),
    /// The ending in a pattern such as `*.py`, which finds only files that exist.
    Ending(String),
}

/// The strings in a program that could be paths to write, and the files that a patch changes.
pub fn in_code(text: &str) -> Vec<Mention> {
    let mut found = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some(path) = line.strip_prefix("+++ ").and_then(|rest| rest.split('\t').next()) {
            found.push(Mention::Path(path.strip_prefix("b/").unwrap_or(path).to_owned()));
        } else if !line.starts_with('#') && !line.starts_with("//") {
            for string in STRING.find_iter(line).filter(|string| !is_only_read(line, string.range())) {
                let content = &line[string.start() + 1..string.end() - 1];
                // A string with a redirection is probably a command for a shell.
                found.extend(if content.contains('>') {
                    in_shell(content)
                } else {
                    Vec::from_iter(as_mention(content))
                });
            }
        }
    }
    found
}

/// The words of shell text that could be paths.
pub fn in_shell(text: &str) -> Vec<Mention> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let is_separator = |character: char| character.is_whitespace() || "\"'`=();|&<>,".contains(character);
    lines.flat_map(|line| line.split(is_separator)).filter_map(as_mention).collect()
}

fn is_only_read(line: &str, string: std::ops::Range<usize>) -> bool {
    const NEARBY_BYTES: usize = 20;
    let before = &line[line.floor_char_boundary(string.start.saturating_sub(NEARBY_BYTES))..string.start];
    let after = &line[string.end..line.floor_char_boundary(string.end + NEARBY_BYTES)];
    READING.is_match(&format!("{before}@{after}"))
}

/// `None` if the text cannot refer to a file.
fn as_mention(text: &str) -> Option<Mention> {
    let path = PLACEHOLDER.replace_all(text, FILLED_IN).replace('\\', "/");
    let name = path.trim_end_matches('/').rsplit('/').next()?;
    let ending = name.rsplit_once('.').map(|(_, ending)| ending);
    let ending = ending.filter(|ending| {
        ending.starts_with(char::is_alphabetic) && ending.chars().all(char::is_alphanumeric)
    });
    if name.contains(FILLED_IN) {
        // A message such as `{seconds}s` is no name.
        let is_name = !name.contains(' ') && (ending.is_some() || name.starts_with(char::is_alphabetic));
        return is_name.then(|| Mention::Template(path.replace(FILLED_IN, "*")));
    }
    if name.contains('*') {
        return ending.map(|ending| Mention::Ending(ending.to_owned()));
    }
    name.contains(char::is_alphanumeric).then(|| Mention::Path(path.replace(FILLED_IN, "*")))
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are fixed")
}
