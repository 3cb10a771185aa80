//! Which of the servers' tools the model is offered, under names and schemas that every endpoint takes.

use std::collections::{BTreeMap, BTreeSet};

use rmcp::model::Tool;
use serde_json::{Value, json};

use crate::agent::definition::{MAX_NAME_BYTES, ToolDefinition, is_name_character, is_valid_name};
use crate::domain::text::head;

/// Azure refuses a longer one.
const MAX_DESCRIPTION_BYTES: usize = 1024;
const HASH_DIGITS: usize = 8;

#[derive(Clone)]
pub struct McpTool {
    pub server: String,
    /// What its server calls it.
    pub name: String,
    pub definition: ToolDefinition,
}

/// What is left in a request for these tools.
#[derive(Clone, Copy)]
pub struct Room {
    pub tools: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Offer {
    pub tools: Vec<McpTool>,
    /// How many found no room, by server.
    pub left_out: BTreeMap<String, usize>,
}

/// The servers take turns, so that one with many tools does not crowd out the others.
pub fn choose(listed: Vec<(&str, Vec<Tool>)>, mut room: Room) -> Offer {
    let mut candidates = Vec::new();
    for (server, mut tools) in listed {
        let mut seen = BTreeSet::new();
        tools.retain(|tool| seen.insert(tool.name.clone()));
        candidates.extend(tools.into_iter().enumerate().map(|(position, tool)| (position, server, tool)));
    }
    candidates.sort_by_key(|(position, ..)| *position);

    let mut offer = Offer::default();
    for (_, server, tool) in candidates {
        let tool = McpTool::new(server, &tool);
        let bytes = tool.line().len();
        if room.tools == 0 || room.bytes < bytes {
            *offer.left_out.entry(server.to_owned()).or_default() += 1;
            continue;
        }
        room = Room { tools: room.tools - 1, bytes: room.bytes - bytes };
        offer.tools.push(tool);
    }
    offer.tools.sort_by(|one, other| one.server.cmp(&other.server));
    offer
}

impl McpTool {
    fn new(server: &str, tool: &Tool) -> Self {
        let description = tool.description.as_deref().unwrap_or_default();
        let mut parameters = (*tool.input_schema).clone();
        // Gemini refuses `$schema`, and OpenAI an object with no `properties`.
        parameters.remove("$schema");
        parameters.insert("type".to_owned(), json!("object"));
        parameters.entry("properties").or_insert(json!({}));
        let definition = ToolDefinition {
            name: name_for_model(server, &tool.name),
            description: head(description, MAX_DESCRIPTION_BYTES).to_owned(),
            parameters: Value::Object(parameters),
        };
        Self { server: server.to_owned(), name: tool.name.to_string(), definition }
    }

    /// For a model that is told of its tools in prose.
    pub fn line(&self) -> String {
        let ToolDefinition { name, description, parameters } = &self.definition;
        format!("- {name}: {description} The schema of its input: {parameters}")
    }
}

/// `mcp__SERVER__TOOL`, which depends on no other tool and so is the same in every turn. A name that an endpoint
/// would refuse, or that another server's tool could have too, ends in a hash.
fn name_for_model(server: &str, tool: &str) -> String {
    let plain = format!("mcp__{server}__{tool}");
    let is_ambiguous = server.contains("__") || server.ends_with('_');
    if is_valid_name(&plain) && !is_ambiguous {
        return plain;
    }
    let readable = plain.replace(|character| !is_name_character(character), "_");
    let hash = blake3::hash(format!("{server}\0{tool}").as_bytes()).to_hex();
    format!("{}_{}", head(&readable, MAX_NAME_BYTES - HASH_DIGITS - 1), &hash[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_gets_a_valid_name_of_its_own() {
        let long = "x".repeat(80);
        let pairs = [
            ("a", "b__c"),
            ("a__b", "c"),
            ("a_", "b"),
            ("a", "_b"),
            ("a", "get.it"),
            ("a", "get/it"),
            ("a", "get_it"),
            ("my docs", "sök"),
            ("a", &format!("{long}1")),
            ("a", &format!("{long}2")),
        ];
        let names: BTreeSet<_> = pairs.iter().map(|(server, tool)| name_for_model(server, tool)).collect();
        assert_eq!(names.len(), pairs.len());
        assert!(names.iter().all(|name| is_valid_name(name)), "{names:?}");
        assert!(names.contains("mcp__a__get_it"));
    }
}
