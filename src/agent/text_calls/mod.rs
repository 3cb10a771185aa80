//! What a server has left in a reply's text, because it has no parser for its model: reasoning and calls.

mod found;
mod json;
mod quoting;
mod reasoning;
mod tagged;

use self::found::FoundCalls;
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::{AssistantEntry, ModelCall};
use crate::config::ToolStyle;

/// Drops the reasoning from the text, and moves the calls in it to `calls`. What follows them is dropped too,
/// since a model that is not stopped invents their results.
pub fn extract(said: &mut AssistantEntry, tools: &[ToolDefinition], style: ToolStyle) {
    let whole = std::mem::take(&mut said.text);
    let holds_reasoning = !said.has_reasoning() || reasoning::opens(&whole);
    let text = if holds_reasoning { reasoning::strip(&whole) } else { &whole };
    said.text = text.to_owned();
    if !said.calls.is_empty() {
        return;
    }
    let thoughts = [reasoning::before(&whole, text), &said.reasoning, &said.plain_reasoning];
    let found = tagged::find(text, tools)
        .or_else(|| json::find(text, tools, style))
        .or_else(|| doubtful_call(text, tools))
        .or_else(|| left_in_reasoning(&thoughts, text, tools));
    let Some(FoundCalls { prose, mut calls }) = found else { return };
    if style == ToolStyle::Json {
        // Each result is a message from the user, and many chat templates refuse two of those in a row.
        calls.truncate(1);
    }
    said.text = prose.trim().to_owned();
    said.calls = calls;
    said.items.clear();
}

/// A call in a fence at the end may be meant or may be an example. Llama's form `[NAME(…)]` is one that we do not read.
/// Neither is run nor taken for the answer, so the model is asked again.
fn doubtful_call<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<FoundCalls<'a>> {
    let whole = text.trim();
    let last_fence = whole.strip_suffix("```").and_then(|rest| rest.rsplit_once("```")?.1.split_once('\n'));
    let is_ours = |call: &ModelCall| tools.iter().any(|tool| tool.name == call.name);
    let is_call = |code: &&str| {
        tagged::find(code, tools)
            .is_some_and(|found| found.prose.trim().is_empty() && found.calls.iter().any(is_ours))
    };
    let is_listed_call =
        whole.ends_with(")]") && tools.iter().any(|tool| whole.starts_with(&format!("[{}(", tool.name)));
    let call = last_fence.map(|(_, code)| code).filter(is_call).or(is_listed_call.then_some(whole))?;
    Some(FoundCalls { prose: text, calls: vec![ModelCall::new(String::new(), call.to_owned())] })
}

/// A model that forgets to close its reasoning leaves its call at the end of that.
fn left_in_reasoning<'a>(
    thoughts: &[&str],
    text: &'a str,
    tools: &[ToolDefinition],
) -> Option<FoundCalls<'a>> {
    let mut calls = thoughts.iter().find_map(|thought| tagged::at_end(thought, tools))?;
    if !text.trim().is_empty() {
        // The text may announce the call, or the model may have thought better of it. So it is asked again.
        calls = vec![ModelCall::new(String::new(), calls.swap_remove(0).arguments)];
    }
    Some(FoundCalls { prose: text, calls })
}
