use crate::agent::entry::Call;

/// Calls in a text, and what the model wrote before them.
pub struct Found<'a> {
    pub prose: &'a str,
    /// Never empty.
    pub calls: Vec<Call>,
}
