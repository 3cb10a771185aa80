//! Telling a tag that a model uses from one that it only writes about.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

/// The parts of a text that Markdown quotes: between backticks, in a fence, indented or after `>`.
pub struct QuotedCode(Vec<Range<usize>>);

impl QuotedCode {
    pub fn in_text(text: &str) -> Self {
        // A tag at the start of a line would open a block of HTML, in which backticks quote nothing.
        let text = text.replace('<', "(");
        let is_code = |event: &Event, start: usize| match event {
            // With nothing before it, it is an example of nothing.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => !text[..start].trim().is_empty(),
            Event::Code(_) | Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_)) => true,
            _ => false,
        };
        let events = Parser::new(&text).into_offset_iter();
        Self(events.filter(|(event, range)| is_code(event, range.start)).map(|(_, range)| range).collect())
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.0.iter().any(|range| range.contains(&offset))
    }
}
