//! What it takes to edit a settings file in place.

use serde_json::Value;

/// A value to set in our entry.
pub struct FieldEdit<'a> {
    /// The keys that lead to it from our entry.
    pub keys: Vec<&'a str>,
    pub value: &'a Value,
}

/// `servers` is the key of the table of servers. An edit returns the new text, or `None` if it cannot be made.
pub trait SettingsFormat {
    /// The error says where the fault is and never quotes the line, which may hold a key.
    fn parse(&self, source: &str) -> Result<Value, String>;

    fn set(&self, source: &str, servers: &str, edits: &[FieldEdit]) -> Option<String>;

    fn remove(&self, source: &str, servers: &str) -> Option<String>;
}
