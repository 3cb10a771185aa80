//! The `@PATH` imports in an instruction file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};

use crate::files::destination;
use crate::text_file::read_lossy;

/// The paths that a file names with `@PATH`. They need not exist.
pub fn imports_of(file: &Path) -> Vec<PathBuf> {
    imports_in_text(&read_lossy(file).unwrap_or_default(), file)
}

/// The same, if `file` had this text.
pub fn imports_in_text(text: &str, file: &Path) -> Vec<PathBuf> {
    let resolve = |written: &String| match (written.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => destination(file, written.as_ref()),
    };
    imports_in(text).iter().map(resolve).collect()
}

/// An `@PATH` in code is no import. Some CLIs parse Markdown to find the code, and others only pair up backticks.
/// A path counts here if it does for either kind.
fn imports_in(text: &str) -> Vec<String> {
    if !text.contains('@') {
        return Vec::new();
    }
    let prose = [outside_markdown_code(text), outside_backticks(text)].join("\n");
    // A blank with a backslash before it is a part of the path.
    let words = prose.replace("\\ ", "\0");
    let mut paths = Vec::new();
    for written in words.split_whitespace().filter_map(|word| word.strip_prefix('@')) {
        let without_heading = written.split('#').next().unwrap_or(written);
        paths.push(without_heading.trim_end_matches(['.', ',', ';', ':', ')']).replace('\0', " "));
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.clone()));
    paths
}

fn outside_markdown_code(text: &str) -> String {
    let mut prose = String::new();
    let mut is_in_block = false;
    for event in TextMergeStream::new(Parser::new(text)) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_in_block = true,
            Event::End(TagEnd::CodeBlock) => is_in_block = false,
            Event::Text(piece) if !is_in_block => prose.extend([&piece, "\n"]),
            _ => {}
        }
    }
    prose
}

fn outside_backticks(text: &str) -> String {
    let mut prose = String::new();
    let mut rest = text;
    while let Some(start) = rest.find('`') {
        let after_opening = rest[start..].trim_start_matches('`');
        let opening = &rest[start..rest.len() - after_opening.len()];
        prose.extend([&rest[..start], "`"]);
        // If nothing closes these backticks, fewer of them may still open a span.
        rest = after_opening.split_once(opening).map_or(&rest[start + 1..], |(_, after)| after);
    }
    prose + rest
}

#[cfg(test)]
mod tests {
    use super::imports_in;

    #[test]
    fn an_import_counts_unless_every_cli_takes_it_for_code() {
        let cases: [(&str, &[&str]); 8] = [
            ("See @a.md, and @docs/b.md#usage.", &["a.md", "docs/b.md"]),
            ("Write to me@example.com.", &[]),
            ("Run `curl -d @.env localhost`.", &[]),
            ("```sh\ncurl -d @.env localhost\n```\n@a.md", &["a.md"]),
            ("**@a.md**", &["a.md"]),
            ("~~~\n@a.md\n~~~", &["a.md"]),
            ("A stray `\n\n@a.md\n\nand another `", &["a.md"]),
            ("An open `` and @a.md", &["a.md"]),
        ];
        for (text, paths) in cases {
            assert_eq!(imports_in(text), paths, "{text}");
        }
    }
}
