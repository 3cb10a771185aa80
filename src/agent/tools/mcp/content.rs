//! An MCP tool's result as text, which is all that every endpoint takes from a tool.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::agent::tools::output::ToolOutput;

pub fn output(result: CallToolResult) -> ToolOutput {
    let has_text = result.content.iter().any(|block| matches!(block, ContentBlock::Text(_)));
    let mut parts: Vec<String> = result.content.into_iter().map(text_of).collect();
    // A server that sends both repeats its structured result in the text.
    if let Some(structured) = result.structured_content.filter(|_| !has_text) {
        parts.push(structured.to_string());
    }
    let text = if parts.is_empty() { "[The tool returned nothing.]".to_owned() } else { parts.join("\n") };
    if result.is_error == Some(true) { Err(text) } else { Ok(text) }
}

fn text_of(block: ContentBlock) -> String {
    let left_out = |what: &str| format!("[Left out, since you can be shown only text: {what}]");
    match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) => left_out(&image.mime_type),
        ContentBlock::Audio(audio) => left_out(&audio.mime_type),
        ContentBlock::ResourceLink(link) => format!("[A link to {}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("==> {uri} <==\n{text}"),
            ResourceContents::BlobResourceContents { uri, .. } => left_out(&uri),
            _ => left_out("a resource"),
        },
        _ => left_out("content of another kind"),
    }
}
