//! Splits a file into its fields and its body, recovering headers that are not quite YAML.

use serde_json::{Map, Value};

use super::field::{Field, normalize};
use super::keys::{is_known_key, is_restriction, misspelt_restriction};
use crate::domain::text::{head, one_line};

const MAX_HEADER_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Document {
    /// In the file's order. A key may occur twice.
    pub fields: Vec<Field>,
    pub body: String,
    /// Why the header cannot be trusted to hold all that the author wrote.
    pub fault: Option<String>,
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
        let header = head(header, MAX_HEADER_BYTES).replace("\r\n", "\n").replace('\r', "\n");
        let mut document = Self::from_yaml(&header);
        if rest.is_empty() {
            document.fault = Some("The header is never closed. End it with a line of ---.".to_owned());
        } else if length > MAX_HEADER_BYTES {
            document.fault =
                Some("The header is larger than 64 KiB. Move its prose into the body.".to_owned());
        }
        let after_fence = rest.trim_start_matches('-').trim_start_matches([' ', '\t']);
        document.body = after_fence.trim_start_matches(['\r', '\n']).to_owned();
        document
    }

    /// `None` for TOML that is not an agent, such as a manifest.
    pub fn from_toml(source: &str) -> Option<Self> {
        let mut document = match toml::from_str(source) {
            Ok(table) => Self::from_map(table),
            Err(error) => return Some(Self::from_broken_toml(source, &error)),
        };
        if let Some(field) = document.first_of(&["developerinstructions", "instructions", "prompt"]) {
            document.body = field.value.as_str().unwrap_or_default().to_owned();
        } else if !source.trim().is_empty() && document.get("description").is_none() {
            return None;
        }
        Some(document)
    }

    /// The first field that has this key and a value.
    pub fn get(&self, key: &str) -> Option<&Field> {
        let is_set = |field: &Field| !field.value.is_null() && field.value != "";
        self.fields.iter().find(|field| field.key == key && is_set(field))
    }

    /// For a setting that dialects name in different ways. An earlier key wins.
    pub(super) fn first_of(&self, keys: &[&str]) -> Option<&Field> {
        keys.iter().find_map(|key| self.get(key))
    }

    fn from_map(map: Map<String, Value>) -> Self {
        let fields = map.into_iter().map(|(label, value)| Field::new(label, value));
        Self { fields: fields.collect(), ..Self::default() }
    }

    /// Reads only the name, so that asking for the agent reports the fault.
    fn from_broken_toml(source: &str, error: &toml::de::Error) -> Self {
        let before_fault = head(source, error.span().map_or(0, |span| span.start));
        let line = before_fault.matches('\n').count() + 1;
        let fault =
            format!("Line {line} is not TOML: {}. Correct that line.", one_line(error.message(), 200));
        let name_line = source
            .lines()
            .find(|line| split_key_value(line).is_some_and(|(key, _)| normalize(key) == "name"));
        let fields = name_line.and_then(|line| toml::from_str(line).ok()).unwrap_or_default();
        Self { fault: Some(fault), ..Self::from_map(fields) }
    }

    fn from_yaml(header: &str) -> Self {
        let raw_fields = raw_fields(header);
        // YAML takes `tools:Read` and an indented `tools:` as part of a neighbouring key or value. So its reading
        // counts only if it has found every restriction that a look at the lines finds.
        if let Some(document) = yaml(header).map(Self::from_map) {
            let has_key = |label: &str| document.fields.iter().any(|field| field.key == normalize(label));
            if raw_fields.iter().all(|raw| !is_restriction(raw.label) || has_key(raw.label)) {
                return document;
            }
        }
        Self::from_raw_fields(header, &raw_fields)
    }

    /// Reads each key's lines by themselves, so that a mistake under one key does not spoil the others.
    fn from_raw_fields(header: &str, raw_fields: &[RawField]) -> Self {
        let mut document = Self::default();
        let first = header.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        if let Some(line) = first.filter(|line| split_key_value(line).is_none()) {
            document.fault = Some(format!(
                "The header starts with '{}'. Write each line as key: value.",
                one_line(line, 60)
            ));
        }
        for raw in raw_fields {
            match raw.value() {
                Ok(value) => document.fields.push(Field::new(raw.label.to_owned(), value)),
                Err(fault) => document.fault = Some(fault),
            }
        }
        document
    }
}

/// One key of a header, with the lines up to the next.
struct RawField<'a> {
    label: &'a str,
    indent: usize,
    /// What follows the key on its own line.
    first: &'a str,
    rest: Vec<&'a str>,
}

fn raw_fields(header: &str) -> Vec<RawField<'_>> {
    let mut raw_fields: Vec<RawField> = Vec::new();
    for line in header.lines() {
        let indent = line.chars().take_while(|c| c.is_whitespace()).count();
        let ends_last_field = |label| raw_fields.last().is_none_or(|open| open.is_ended_by(label, indent));
        let starts = split_key_value(line).filter(|(label, _)| ends_last_field(label));
        match (starts, raw_fields.last_mut()) {
            (Some((label, first)), _) => raw_fields.push(RawField { label, indent, first, rest: Vec::new() }),
            (None, Some(open)) => open.rest.push(line),
            (None, None) => {}
        }
    }
    raw_fields
}

impl RawField<'_> {
    /// Whether a later line that looks like `label: value` is a key of its own, and not more of this value.
    fn is_ended_by(&self, label: &str, indent: usize) -> bool {
        if indent > self.indent {
            // A restriction that was indented by mistake must still count.
            return !self.is_block() && is_restriction(label);
        }
        // A description may run over several lines, and have some such as `user: hello` among them.
        normalize(self.label) != "description"
            || is_known_key(label)
            || misspelt_restriction(&normalize(label)).is_some()
    }

    fn is_block(&self) -> bool {
        self.first.is_empty() || self.first.starts_with(['|', '>', '#', '{', '&'])
    }

    /// Reads the value as YAML, or else as plain text if no restriction can get lost that way.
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
        let is_plain = self.rest.iter().all(|line| line.trim().is_empty())
            && !self.first.starts_with(['[', '{', '"', '\'']);
        let hides_restriction =
            self.rest.iter().filter_map(|line| split_key_value(line)).any(|(label, _)| is_restriction(label));
        if hides_restriction || (is_restriction(self.label) && !is_plain) {
            return Err(format!(
                "'{}' is not valid YAML, so the agent's limits are unclear. Correct it.",
                self.label
            ));
        }
        Ok([self.first].iter().chain(&self.rest).copied().collect::<Vec<_>>().join("\n").into())
    }
}

/// Splits `key: value`, forgiving indentation, quotes, a missing space and `=`.
fn split_key_value(line: &str) -> Option<(&str, &str)> {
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
    let keys = || lines().filter_map(split_key_value).map(|(label, _)| label);
    let restriction = keys().find(|label| is_restriction(label))?;
    let is_fence = |line: &str| !line.trim().is_empty() && line.trim().chars().all(|c| "-+–—".contains(c));
    let is_header = keys().any(|label| label == "name" || label == "description")
        || (lines().any(is_fence) && restriction.starts_with(char::is_lowercase));
    is_header.then(|| {
        format!(
            "'{restriction}' is outside a header. Start the file with the header, between two lines of ---."
        )
    })
}
