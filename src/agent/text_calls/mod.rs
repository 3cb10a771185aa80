//! What a server has left in a reply's text, because it has no parser for its model: reasoning and calls.

mod found;
mod json;
mod quoting;
mod reasoning;
mod tagged;

use self::found::FoundCalls;
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::AssistantEntry;
use crate::config::ToolStyle;

/// Drops the reasoning from the text, and moves the calls in it to `calls`. What follows them is dropped too,
/// since a model that is not stopped invents their results.
pub fn extract(said: &mut AssistantEntry, tools: &[ToolDefinition], style: ToolStyle) {
    if !said.has_reasoning() || reasoning::opens(&said.text) {
        said.text = reasoning::strip(&said.text).to_owned();
    }
    if !said.calls.is_empty() {
        return;
    }
    let found = tagged::find(&said.text, tools).or_else(|| json::find(&said.text, tools, style));
    let Some(FoundCalls { prose, mut calls }) = found else { return };
    if style == ToolStyle::Json {
        // Each result is a message from the user, and many chat templates refuse two of those in a row.
        calls.truncate(1);
    }
    said.text = prose.trim().to_owned();
    said.calls = calls;
    said.items.clear();
}
