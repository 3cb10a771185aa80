//! Turns a file's fields into an agent.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use serde_json::Value;

use super::field::Field;
use super::header::Document;
use super::limits;
use crate::config::MAX_TIMEOUT_MS;
use crate::domain::Agent;
use crate::domain::text::{choice, head};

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
    let word = |keys: &[&str]| document.first_of(keys).map(Field::text).transpose();
    let names_under = |key: &str, separators: &[char]| {
        document.get(key).map_or_else(Vec::new, |field| names(&field.value, separators))
    };
    let mut models = names_under("model", &['|', ',']);
    models.retain(|model| !model.eq_ignore_ascii_case("inherit"));
    let declared = document.get("description").and_then(|field| field.text().ok());
    let unapplied = ["hooks", "skills"].into_iter().filter(|key| document.get(key).is_some());
    Ok(Agent {
        name,
        description: declared.unwrap_or_else(|| first_prose(&document.body)),
        backend: word(&["backend", "runagent"])?,
        models,
        effort: word(&["effort", "modelreasoningeffort", "reasoningeffort"])?,
        permission,
        timeout_ms: timeout_ms(&document)?,
        max_steps: max_steps(&document)?,
        isolation: word(&["isolation"])?.map(|word| choice("isolation", &word)).transpose()?,
        tools,
        mcp_servers: names_under("mcpservers", &[',']),
        unapplied: unapplied.map(String::from).collect(),
        role: document.body,
    })
}

/// Both keys must be valid where a file has both, and the one in milliseconds counts.
fn timeout_ms(document: &Document) -> Result<Option<u64>, String> {
    let read =
        |key, unit_ms| document.get(key).map(|field| field.number(unit_ms, MAX_TIMEOUT_MS)).transpose();
    let from_ms = read("timeoutms", 1.0)?;
    let from_minutes = read("timeoutmins", 60_000.0)?;
    Ok(from_ms.or(from_minutes))
}

fn max_steps(document: &Document) -> Result<Option<u32>, String> {
    let Some(field) = document.first_of(&["maxsteps", "maxturns", "steps"]) else { return Ok(None) };
    Ok(Some(field.number(1.0, u32::MAX.into())? as u32))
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
    let mut heading = String::new();
    let mut prose = String::new();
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
