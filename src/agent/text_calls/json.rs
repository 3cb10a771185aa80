//! A call that is written as a bare JSON object, as `tool_style = "json"` asks for.

use serde_json::Value;

use super::found::FoundCalls;
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::ModelCall;
use crate::config::ToolStyle;
use crate::domain::text::json_in;

/// The words that models use for a tool's name and its input. We ask for the first of each.
const NAME_FIELDS: [&str; 3] = ["tool", "name", "action"];
const INPUT_FIELDS: [&str; 4] = ["input", "arguments", "args", "parameters"];
const OPENINGS: [&str; 4] = ["[", "```json", "```", "<tool_call>"];

/// The first call. One that cannot be read becomes a call with no name.
pub fn find<'a>(text: &'a str, tools: &[ToolDefinition], style: ToolStyle) -> Option<FoundCalls<'a>> {
    let (before, rest) = text.split_at(text.find('{')?);
    let prose =
        OPENINGS.iter().fold(before.trim(), |text, opening| text.trim_end_matches(opening).trim_end());
    // With native calls, only a reply that opens with one is a call that the server failed to parse.
    if style == ToolStyle::Native && !prose.is_empty() {
        // One at the end may be meant or may be an example. It is neither run nor taken for the answer.
        let doubtful = ModelCall::new(String::new(), call_at_end(rest, tools)?.to_owned());
        return Some(FoundCalls { prose: text, calls: vec![doubtful] });
    }
    let call = readable_call(rest, tools, style).or_else(|| broken_call(rest, tools))?;
    Some(FoundCalls { prose, calls: vec![call] })
}

/// The input of a call that is an object, as JSON text.
pub fn input_of(call: &Value) -> Option<String> {
    match INPUT_FIELDS.iter().find_map(|field| call.get(field))? {
        Value::String(encoded) => Some(encoded.clone()),
        input => Some(input.to_string()),
    }
}

fn readable_call(text: &str, tools: &[ToolDefinition], style: ToolStyle) -> Option<ModelCall> {
    if let Some(call) = json_in(text).iter().find_map(|value| call_in(value, tools, style)) {
        return Some(call);
    }
    // This reader also takes trailing commas and single quotes.
    let object = &text[..=text.rfind('}')?];
    let value = jsonc_parser::parse_to_serde_value(object, &Default::default()).ok()?;
    call_in(&value, tools, style)
}

fn broken_call(text: &str, tools: &[ToolDefinition]) -> Option<ModelCall> {
    looks_like_call(text, tools).then(|| ModelCall::new(String::new(), text.to_owned()))
}

fn call_at_end<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<&'a str> {
    let text = text.trim_end().trim_end_matches("</tool_call>").trim_end_matches("```");
    let mut endings = text.match_indices('{').map(|(at, _)| &text[at..]);
    let (json, value) = endings.find_map(|json| Some((json, serde_json::from_str(json).ok()?)))?;
    call_in(&value, tools, ToolStyle::Native).map(|_| json)
}

/// An answer may hold JSON too. So this asks for one of our tools, or for exactly the form that the model was told to use.
fn call_in(value: &Value, tools: &[ToolDefinition], style: ToolStyle) -> Option<ModelCall> {
    let input = input_of(value);
    let is_tool = |name: &&str| tools.iter().any(|tool| tool.name == *name);
    let has_our_form =
        style == ToolStyle::Json && value["input"].is_object() && value.as_object()?.len() == 2;
    let name = match (value["tool"].as_str(), &input) {
        (Some(name), _) if is_tool(&name) || has_our_form => name,
        (_, Some(_)) => NAME_FIELDS.iter().filter_map(|field| value[field].as_str()).find(is_tool)?,
        _ => return None,
    };
    // With no field for the input, the fields beside the name are the input.
    let mut beside_name = value.as_object()?.clone();
    beside_name.remove("tool");
    Some(ModelCall::new(name.to_owned(), input.unwrap_or_else(|| Value::Object(beside_name).to_string())))
}

fn looks_like_call(text: &str, tools: &[ToolDefinition]) -> bool {
    let text: String = text.split_whitespace().collect();
    let has_input = INPUT_FIELDS.iter().any(|field| text.contains(&format!(r#""{field}":"#)));
    let names_tool =
        |field: &str| tools.iter().any(|tool| text.contains(&format!(r#""{field}":"{}""#, tool.name)));
    names_tool("tool") || (has_input && NAME_FIELDS.into_iter().any(names_tool))
}
