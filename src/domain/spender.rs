use serde::{Deserialize, Serialize};

/// Whose spending a budget limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Spender {
    Turn,
    Batch,
    Run,
    /// A workflow that another has called.
    #[strum(serialize = "nested workflow")]
    Nested,
    Day,
}
