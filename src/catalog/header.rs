//! Splits a file into its fields and its body, recovering headers that are not quite YAML.

use serde_json::{Map, Value};

use super::limits::RESTRICTIONS;
use crate::domain::text::{head, one_line};
use crate::policy::listed;

const MAX_HEADER_BYTES: usize = 64 * 1024;
/// With the restrictions, the keys that end a description which runs over several lines.
const KNOWN: &str = "\
    name description model color backend runagent effort reasoningeffort modelreasoningeffort timeoutms \
    timeoutmins isolation maxsteps maxturns steps mcpservers skills hooks mode kind temperature capabilities \
    features websearch disable disabled memory background isbackground hidden handoffs metadata argumenthint";

#[derive(Default)]
pub struct Document {
    /// In the file's order. A key may occur twice.
    pub fields: Vec<Field>,
    pub body: String,
    /// Why the header cannot be trusted to hold all that the author wrote.
    pub fault: Option<String>,
}

pub struct Field {
    /// As written.
    pub label: String,
    /// See [`normal`].
    pub key: String,
    pub value: Value,
}

/// A key or word in lower case and without separators: `max_turns` and `maxTurns` are one.
pub fn normal(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Document {
    pub fn from_markdown(source: &str) -> Self {
        let text = source.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
        let mut lines = text.split_inclusive(['\n', '\r']);
        let is_fence =
            |line: &str| line.trim_end().len() >= 3 && line.trim_end().bytes().all(|byte| byte == b'-');
        let Some(opening) = lines.next().filter(|line| is_fence(line)) else {
            return Self { fields: Vec::new(), body: source.to_owned(), fault: misplaced_header(text) };
        };
        let rest = &text[opening.len()..];
        let length: usize = lines.take_while(|line| !is_fence(line)).map(str::len).sum();
        let (header, rest) = rest.split_at(length);
        let mut document =
            Self::from_yaml(&head(header, MAX_HEADER_BYTES).replace("\r\n", "\n").replace('\r', "\n"));
        if rest.is_empty() {
            document.fault = Some("The header is never closed. End it with a line of ---.".to_owned());
        } else if length > MAX_HEADER_BYTES {
            document.fault =
                Some("The header is larger than 64 KiB. Move its prose into the body.".to_owned());
        }
        rest.trim_start_matches('-')
            .trim_start_matches([' ', '\t'])
            .trim_start_matches(['\r', '\n'])
            .clone_into(&mut document.body);
        document
    }

    /// `None` for TOML that is not an agent, such as a manifest.
    pub fn from_toml(source: &str) -> Option<Self> {
        let mut document = match toml::from_str(source) {
            Ok(table) => Self::from_map(table),
            Err(error) => {
                let line = head(source, error.span().map_or(0, |span| span.start)).matches('\n').count() + 1;
                let fault = format!(
                    "Line {line} is not TOML: {}. Correct that line.",
                    one_line(error.message(), 200)
                );
                let name =
                    source.lines().find(|line| key_of(line).is_some_and(|(key, _)| normal(key) == "name"));
                let fields = name.and_then(|line| toml::from_str(line).ok()).unwrap_or_default();
                return Some(Self { fault: Some(fault), ..Self::from_map(fields) });
            }
        };
        match document.get("developerinstructions instructions prompt") {
            Some(field) => document.body = field.value.as_str().unwrap_or_default().to_owned(),
            None if source.trim().is_empty() => {}
            None => _ = document.get("description")?,
        }
        Some(document)
    }

    /// The first field that has a value and one of the space-separated `keys`, in their order.
    pub fn get(&self, keys: &str) -> Option<&Field> {
        let is_set = |field: &Field| !field.value.is_null() && field.value != "";
        keys.split(' ').find_map(|key| self.fields.iter().find(|field| field.key == key && is_set(field)))
    }

    fn from_map(map: Map<String, Value>) -> Self {
        let fields = map.into_iter().map(|(label, value)| Field { key: normal(&label), label, value });
        Self { fields: fields.collect(), ..Self::default() }
    }

    fn from_yaml(header: &str) -> Self {
        // YAML takes `tools:Read` and an indented `tools:` as part of a neighbouring key or value.
        let strict = yaml(header).map(Self::from_map);
        let pieces = pieces(header);
        let restrictions =
            || pieces.iter().map(|piece| normal(piece.label)).filter(|key| listed(RESTRICTIONS, key));
        if let Some(document) = strict
            && restrictions().all(|key| document.fields.iter().any(|field| field.key == key))
        {
            return document;
        }
        let mut document = Self::default();
        let first = header.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        if let Some(line) = first.filter(|line| key_of(line).is_none()) {
            document.fault = Some(format!(
                "The header starts with '{}'. Write each line as key: value.",
                one_line(line, 60)
            ));
        }
        for piece in &pieces {
            match piece.value() {
                Ok(value) => document.fields.push(Field {
                    label: piece.label.to_owned(),
                    key: normal(piece.label),
                    value,
                }),
                Err(fault) => document.fault = Some(fault),
            }
        }
        document
    }
}

/// One key of a header, with the lines up to the next.
struct Piece<'a> {
    label: &'a str,
    indent: usize,
    first: &'a str,
    rest: Vec<&'a str>,
}

fn pieces(header: &str) -> Vec<Piece<'_>> {
    let mut pieces: Vec<Piece> = Vec::new();
    for line in header.lines() {
        let indent = line.chars().take_while(|c| c.is_whitespace()).count();
        let starts = key_of(line).filter(|(label, _)| {
            let is_known = || [KNOWN, RESTRICTIONS].iter().any(|keys| listed(keys, &normal(label)));
            pieces.last().is_none_or(|open| match indent > open.indent {
                true => !open.is_block() && listed(RESTRICTIONS, &normal(label)),
                false => {
                    is_known()
                        || normal(open.label) != "description"
                        || super::limits::misspelt(&normal(label)).is_some()
                }
            })
        });
        match (starts, pieces.last_mut()) {
            (Some((label, first)), _) => pieces.push(Piece { label, indent, first, rest: Vec::new() }),
            (None, Some(open)) => open.rest.push(line),
            (None, None) => {}
        }
    }
    pieces
}

impl Piece<'_> {
    fn is_block(&self) -> bool {
        self.first.is_empty() || self.first.starts_with(['|', '>', '#', '{', '&'])
    }

    fn value(&self) -> Result<Value, String> {
        let indented = self.rest.iter().map(|line| {
            let text = line.trim_start();
            let indent = line[..line.len() - text.len()].replace('\t', "    ");
            format!("\n{}{text}", " ".repeat(indent.chars().count()))
        });
        let source = format!("value: {}{}", self.first, indented.collect::<String>());
        if let Some(mut map) = yaml(&source).filter(|map| map.len() == 1) {
            return Ok(map.remove("value").unwrap_or_default());
        }
        let restricts = |label: &str| listed(RESTRICTIONS, &normal(label));
        let is_plain = self.rest.iter().all(|line| line.trim().is_empty())
            && !self.first.starts_with(['[', '{', '"', '\'']);
        let swallows = self.rest.iter().filter_map(|line| key_of(line)).any(|(label, _)| restricts(label));
        if swallows || (restricts(self.label) && !is_plain) {
            return Err(format!(
                "'{}' is not valid YAML, so the agent's limits are unclear. Correct it.",
                self.label
            ));
        }
        Ok([self.first].iter().chain(&self.rest).copied().collect::<Vec<_>>().join("\n").into())
    }
}

/// Splits `key: value`, forgiving indentation, quotes, a missing space and `=`.
fn key_of(line: &str) -> Option<(&str, &str)> {
    let (label, value) = line.split_once([':', '：', '='])?;
    let label = label.trim().trim_matches(['"', '\'', '*', '`', '\u{200B}', '\u{FEFF}']);
    let is_key = label.starts_with(char::is_alphabetic)
        && label.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    is_key.then(|| (label, value.trim()))
}

fn yaml(source: &str) -> Option<Map<String, Value>> {
    // Aliases let a few lines stand for millions of values.
    let budget = serde_saphyr::budget! { max_nodes: 2000, max_depth: 16, max_total_scalar_bytes: 2 * MAX_HEADER_BYTES };
    let options = serde_saphyr::options! { budget: budget, strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(source, options).ok()
}

/// A header below a title, or with damaged fences, would be taken for prose and lose its limits.
fn misplaced_header(text: &str) -> Option<String> {
    let lines = || text.lines().take(30).take_while(|line| !line.starts_with("```"));
    let keys = || lines().filter_map(key_of).map(|(label, _)| label);
    let restriction = keys().find(|label| listed(RESTRICTIONS, &normal(label)))?;
    let is_fence = |line: &str| !line.trim().is_empty() && line.trim().chars().all(|c| "-+–—".contains(c));
    let is_header = keys().any(|label| label == "name" || label == "description")
        || (lines().any(is_fence) && restriction.starts_with(char::is_lowercase));
    is_header.then(|| {
        format!(
            "'{restriction}' is outside a header. Start the file with the header, between two lines of ---."
        )
    })
}
