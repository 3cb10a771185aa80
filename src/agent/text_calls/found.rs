use crate::agent::entry::ModelCall;

/// Calls in a text, and what the model wrote before them.
pub struct FoundCalls<'a> {
    pub prose: &'a str,
    /// Never empty.
    pub calls: Vec<ModelCall>,
}
