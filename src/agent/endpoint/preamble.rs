//! What every request of a turn starts with.

use serde_json::value::RawValue;

use super::chat_request;
use crate::agent::definition::ToolDefinition;

pub struct Preamble {
    pub(super) instructions: String,
    /// Empty when the instructions describe the tools.
    pub(super) tools: Vec<ToolDefinition>,
    /// The same two as Chat Completions takes them, made once.
    pub(super) chat_system: Box<RawValue>,
    pub(super) chat_tools: Option<Box<RawValue>>,
}

impl Preamble {
    pub fn new(instructions: String, tools: Vec<ToolDefinition>) -> Self {
        Self {
            chat_system: chat_request::system(&instructions),
            chat_tools: (!tools.is_empty()).then(|| chat_request::tools(&tools)),
            instructions,
            tools,
        }
    }

    pub fn bytes(&self) -> usize {
        self.chat_system.get().len() + self.tool_bytes()
    }

    pub(super) fn tool_bytes(&self) -> usize {
        self.chat_tools.as_ref().map_or(0, |tools| tools.get().len())
    }
}
