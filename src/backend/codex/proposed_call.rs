//! A call that codex wants to make.

use super::messages::PatchedFile;
use crate::domain::Action;

#[derive(Debug, Clone, PartialEq)]
pub struct ProposedCall {
    /// Never empty.
    pub actions: Vec<Action>,
    /// What an edit would write.
    pub content: String,
}

impl ProposedCall {
    pub fn only(action: Action) -> Self {
        Self { actions: vec![action], content: String::new() }
    }

    pub fn of_edit(changes: Vec<PatchedFile>) -> Self {
        let content = changes.iter().map(|change| change.diff.as_str()).collect();
        let mut actions = Vec::new();
        for change in changes {
            actions.push(Action::Edit { path: change.path });
            actions.extend(change.kind.move_path.map(|path| Action::Edit { path }));
        }
        Self { actions, content }
    }
}
