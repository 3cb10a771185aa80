//! A call that is written as a bare JSON object, as `tool_style = "json"` asks for.

use serde_json::Value;

use super::found::Found;
use crate::agent::definition::Definition;
use crate::agent::entry::Call;
use crate::config::ToolStyle;
use crate::domain::text::json_in;

/// The words that models use for a tool's name and its input. We ask for the first of each.
const NAME_FIELDS: [&str; 3] = ["tool", "name", "action"];
const INPUT_FIELDS: [&str; 4] = ["input", "arguments", "args", "parameters"];
const OPENINGS: [&str; 3] = ["```json", "```", "<tool_call>"];

/// The first call. One that cannot be read becomes a call with no name.
pub fn find<'a>(text: &'a str, tools: &[Definition], style: ToolStyle) -> Option<Found<'a>> {
    let (before, rest) = text.split_at(text.find('{')?);
    let prose =
        OPENINGS.iter().fold(before.trim(), |text, opening| text.trim_end_matches(opening).trim_end());
    // With native calls, only a reply that opens with one is a call that the server failed to parse.
    if style == ToolStyle::Native && !prose.is_empty() {
        return None;
    }
    // This reader also takes trailing commas and single quotes.
    let lenient = || jsonc_parser::parse_to_serde_value(&rest[..=rest.rfind('}')?], &Default::default()).ok();
    let strict = json_in(rest).iter().find_map(|value| call_in(value, tools));
    let broken = || looks_like_call(rest, tools).then(|| Call::new(String::new(), rest.to_owned()));
    let call = strict.or_else(|| call_in(&lenient()?, tools)).or_else(broken)?;
    Some(Found { prose, calls: vec![call] })
}

/// The input of a call that is an object, as JSON text.
pub fn input_of(call: &Value) -> Option<String> {
    match INPUT_FIELDS.iter().find_map(|field| call.get(field))? {
        Value::String(encoded) => Some(encoded.clone()),
        input => Some(input.to_string()),
    }
}

/// An answer may hold JSON too, so this asks for one of our tools or for both of our words.
fn call_in(value: &Value, tools: &[Definition]) -> Option<Call> {
    let input = input_of(value);
    let is_tool = |name: &&str| tools.iter().any(|tool| tool.name == *name);
    let name = match (value["tool"].as_str(), &input) {
        (Some(name), _) if is_tool(&name) || value["input"].is_object() => name,
        (_, Some(_)) => NAME_FIELDS.iter().filter_map(|field| value[field].as_str()).find(is_tool)?,
        _ => return None,
    };
    let mut beside_name = value.as_object()?.clone();
    beside_name.remove("tool");
    Some(Call::new(name.to_owned(), input.unwrap_or_else(|| Value::Object(beside_name).to_string())))
}

fn looks_like_call(text: &str, tools: &[Definition]) -> bool {
    let text: String = text.split_whitespace().collect();
    let has_input = INPUT_FIELDS.iter().any(|field| text.contains(&format!(r#""{field}":"#)));
    let names_tool =
        |field: &str| tools.iter().any(|tool| text.contains(&format!(r#""{field}":"{}""#, tool.name)));
    names_tool("tool") || (has_input && NAME_FIELDS.into_iter().any(names_tool))
}
