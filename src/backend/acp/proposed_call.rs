//! A call that an ACP program wants to make.

use crate::domain::Action;

/// What a call needs permission for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProposedCall {
    pub id: String,
    pub actions: Vec<Action>,
    /// All that it would write.
    pub content: String,
    /// Whether it changes a file by reading and writing its text.
    pub is_edit: bool,
    /// Whether it asks only that a command may name paths outside the workspace. The command is asked about next.
    pub is_for_paths_of_command: bool,
    pub objection: Option<String>,
}
