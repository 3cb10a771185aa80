//! Finding the tool call in a reply that is only text.

use serde_json::{Value, json};

use super::history::{Call, Said};
use super::reply::new_call_id;
use super::tagged::{self, Tagged};
use super::tools::TOOLS;
use crate::config::ToolStyle;
use crate::domain::text::json_in;

/// The words that models use for a tool's name and its input. We ask for the first of each.
const NAMES: [&str; 3] = ["tool", "name", "action"];
const INPUTS: [&str; 4] = ["input", "arguments", "args", "parameters"];
const OPENINGS: [&str; 3] = ["```json", "```", "<tool_call>"];

/// Moves the first action in the text to `calls`, and drops what follows it. An action that cannot
/// be read becomes a call with no name.
pub fn lift(said: &mut Said, style: ToolStyle) {
    if let Some(Tagged { start, name, arguments }) =
        tagged::find(&said.text).filter(|_| said.calls.is_empty())
    {
        return set_call(said, said.text[..start].trim().to_owned(), name, arguments);
    }
    let Some(start) = said.text.find('{').filter(|_| said.calls.is_empty()) else { return };
    let (before, rest) = said.text.split_at(start);
    let prose =
        OPENINGS.iter().fold(before.trim(), |text, opening| text.trim_end_matches(opening).trim_end());
    // With native calls, only a reply that opens with one is a call that the server failed to parse.
    if style == ToolStyle::Native && !prose.is_empty() {
        return;
    }
    // This reader also takes trailing commas and single quotes.
    let lenient = || jsonc_parser::parse_to_serde_value(&rest[..=rest.rfind('}')?], &Default::default()).ok();
    let found = json_in(rest).iter().find_map(action).or_else(|| action(&lenient()?));
    let broken = || looks_like_action(rest).then(|| (String::new(), rest.to_owned()));
    if let Some((name, arguments)) = found.or_else(broken) {
        set_call(said, prose.to_owned(), name, arguments);
    }
}

fn set_call(said: &mut Said, prose: String, name: String, arguments: String) {
    said.calls.push(Call { id: new_call_id(), name, arguments, extra_content: None });
    (said.text, said.items) = (prose, Vec::new());
}

/// An answer may hold JSON too, so this asks for one of our tools or for both of our words.
fn action(value: &Value) -> Option<(String, String)> {
    let input = INPUTS.iter().find_map(|field| value.get(field));
    let is_tool = |name: &&str| TOOLS.iter().any(|tool| tool.name == *name);
    let name = match (value["tool"].as_str(), input) {
        (Some(name), _) if is_tool(&name) || value["input"].is_object() => name,
        (_, Some(_)) => NAMES.iter().filter_map(|field| value[field].as_str()).find(is_tool)?,
        _ => return None,
    };
    let mut beside = value.as_object()?.clone();
    beside.remove("tool");
    let arguments = match input {
        Some(Value::String(encoded)) => encoded.clone(),
        Some(input) => input.to_string(),
        None => json!(beside).to_string(),
    };
    Some((name.to_owned(), arguments))
}

fn looks_like_action(text: &str) -> bool {
    let text: String = text.split_whitespace().collect();
    let has = |field: &str, then: &str| text.contains(&format!(r#""{field}":{then}"#));
    let has_input = INPUTS.iter().any(|field| has(field, ""));
    let names = |field: &&str| TOOLS.iter().any(|tool| has(field, &format!("\"{}\"", tool.name)));
    names(&"tool") || (has_input && NAMES.iter().any(names))
}
