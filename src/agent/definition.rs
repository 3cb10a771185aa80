//! A tool as the model is told of it.

use serde::Serialize;
use serde_json::Value;

pub const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, Clone, Serialize)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    /// The JSON schema of its input.
    pub parameters: Value,
}

impl ToolDefinition {
    /// Whether this input is a string. One that the schema gives no type counts as a string too.
    pub fn takes_text(&self, input: &str) -> bool {
        let schema = &self.parameters["properties"][input];
        let allows_text = |schema: &Value| match &schema["type"] {
            Value::Array(kinds) => kinds.iter().any(|kind| kind == "string"),
            kind => kind == "string",
        };
        match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            Some(choices) => choices.iter().any(allows_text),
            None => allows_text(schema) || (schema["type"].is_null() && schema["$ref"].is_null()),
        }
    }
}

/// Whether every endpoint takes this character in a tool's name.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_name_character)
}
