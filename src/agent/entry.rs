//! The messages of a conversation, as they are stored.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::{Image, random_name};

#[derive(Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum HistoryEntry {
    User {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        /// Whether it was sent while the model was working on the request before it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_addition: bool,
    },
    Assistant(AssistantEntry),
    Tool {
        id: String,
        text: String,
    },
}

/// One reply of the model's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AssistantEntry {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ModelCall>,
    /// `reasoning_content`. A server that sends it wants it back, with every message.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The same under the name `reasoning`, which goes back with a call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub plain_reasoning: String,
    /// OpenRouter's signed form of it, which must go back unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning_details: Vec<Value>,
    /// All of it as the Responses API gave it, with the encrypted reasoning. Empty once we have altered the reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ModelCall {
    pub id: String,
    /// Empty for a call that could not be read.
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    /// Gemini's signature of its thoughts, without which it refuses the next request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra_content: Option<Value>,
}

impl AssistantEntry {
    /// Whether the server has kept the reasoning apart from the text.
    pub fn has_reasoning(&self) -> bool {
        !self.reasoning.is_empty() || !self.plain_reasoning.is_empty() || !self.reasoning_details.is_empty()
    }
}

impl ModelCall {
    pub fn new(name: String, arguments: String) -> Self {
        Self { id: Self::new_id(), name, arguments, extra_content: None }
    }

    pub fn input(&self) -> serde_json::Result<Map<String, Value>> {
        if self.arguments.trim().is_empty() { Ok(Map::new()) } else { serde_json::from_str(&self.arguments) }
    }

    pub fn new_id() -> String {
        // Mistral takes no other length.
        random_name(9)
    }
}
