//! Turns a file's fields into an agent.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde_json::Value;

use super::header::{Document, Field};
use super::limits;
use crate::config::MAX_TIMEOUT_MS;
use crate::domain::Agent;
use crate::domain::text::{choice, head, one_line};

const MAX_NAME_BYTES: usize = 100;

pub fn agent(name: String, document: Document) -> Result<Agent, String> {
    if let Some(fault) = document.fault {
        return Err(fault);
    }
    let (permission, tools) = limits::read(&document.fields)?;
    if document.body.trim().is_empty() {
        return Err(
            "The file has no instructions. Write them below the header (in TOML: as developer_instructions)."
                .to_owned(),
        );
    }
    let word = |keys| document.get(keys).map(Field::text).transpose();
    let number =
        |keys, scale: f64, most: u64| document.get(keys).map(|field| field.number(scale, most)).transpose();
    let names = |keys, separators: &[char]| {
        document.get(keys).map_or_else(Vec::new, |field| names(&field.value, separators))
    };
    let mut models = names("model", &['|', ',']);
    models.retain(|model| !model.eq_ignore_ascii_case("inherit"));
    let declared = document.get("description").and_then(|field| field.text().ok());
    Ok(Agent {
        name,
        description: declared.unwrap_or_else(|| first_prose(&document.body)),
        backend: word("backend runagent")?,
        models,
        effort: word("effort modelreasoningeffort reasoningeffort")?,
        permission,
        timeout_ms: number("timeoutms", 1.0, MAX_TIMEOUT_MS)?.or(number(
            "timeoutmins",
            60_000.0,
            MAX_TIMEOUT_MS,
        )?),
        max_steps: number("maxsteps maxturns steps", 1.0, u32::MAX.into())?.map(|steps| steps as u32),
        isolation: word("isolation")?.map(|word| choice("isolation", &word)).transpose()?,
        tools,
        mcp_servers: names("mcpservers", &[',']),
        unapplied: ["hooks", "skills"]
            .into_iter()
            .filter(|key| document.get(key).is_some())
            .map(String::from)
            .collect(),
        role: document.body,
    })
}

/// The declared name, when it can be typed and put in a URI. Others are titles for display.
pub fn declared_name(document: &Document, source: &str) -> Option<String> {
    let name = document.get("name")?.text().ok()?;
    let is_slug = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    (is_slug && name.len() <= MAX_NAME_BYTES && may_declare(source, &name)).then_some(name)
}

/// A quick test that every file which declares `name` passes.
pub fn may_declare(source: &str, name: &str) -> bool {
    source.contains(name)
}

impl Field {
    pub fn text(&self) -> Result<String, String> {
        match &self.value {
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Number(_) | Value::Bool(_) => Ok(self.value.to_string()),
            _ => Err(self.unclear("a single word")),
        }
    }

    /// The problem with a value that is not what `expected` says.
    pub fn unclear(&self, expected: &str) -> String {
        let value = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        format!("{} is '{}'. Use {expected}.", one_line(&self.label, 40), one_line(&value, 60))
    }

    fn number(&self, scale: f64, most: u64) -> Result<u64, String> {
        let number = self.text().ok().and_then(|text| text.parse::<f64>().ok()).map(|number| number * scale);
        let number = number
            .filter(|number| (1.0..=most as f64).contains(number) && (scale > 1.0 || number.fract() == 0.0));
        number
            .map(|number| number as u64)
            .ok_or_else(|| self.unclear(&format!("a whole number from 1 to {}", most / scale as u64)))
    }
}

/// The names in a string, a list or a table's keys. A table's values, such as commands, are dropped.
fn names(value: &Value, separators: &[char]) -> Vec<String> {
    match value {
        Value::String(text) => {
            text.split(separators).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
        }
        Value::Array(items) => items.iter().flat_map(|item| names(item, separators)).collect(),
        Value::Object(table) => table.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// The first line of prose; failing that, the first heading or line.
fn first_prose(body: &str) -> String {
    let body = head(body, 8 * 1024);
    let (mut heading, mut prose) = (String::new(), String::new());
    let mut within = None;
    for event in Parser::new(body) {
        match event {
            Event::Start(tag @ (Tag::Heading { .. } | Tag::CodeBlock(_))) => within = Some(tag),
            Event::End(TagEnd::Heading(_) | TagEnd::CodeBlock) => within = None,
            Event::Text(text) | Event::Code(text) => match within {
                None => prose.push_str(&text),
                Some(Tag::Heading { .. }) if heading.is_empty() => heading.push_str(&text),
                Some(_) => {}
            },
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::Paragraph | TagEnd::Item)
                if !prose.is_empty() =>
            {
                break;
            }
            _ => {}
        }
    }
    let lines = [prose.as_str(), &heading].into_iter().chain(body.lines());
    lines.map(str::trim).find(|line| !line.is_empty()).unwrap_or_default().to_owned()
}
