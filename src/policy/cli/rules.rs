//! How a CLI's own allow rules stand to ours, where the CLI follows them without asking us.

use crate::domain::{Permission, ToolKind};
use crate::policy::Rules;
use crate::policy::prefix::Prefix;

impl Rules {
    /// Whether the user's allow rules for this kind of tool may be handed to a CLI.
    pub fn admits_cli_rules_for(&self, kind: ToolKind) -> bool {
        let has_command_list = kind == ToolKind::Shell && self.only.is_some();
        self.level > Permission::ReadOnly && !has_command_list
    }

    /// A denial that could be evaded if a CLI ran every command that starts with these words.
    pub fn denial_evaded_by(&self, allowed: &[String]) -> Option<String> {
        let allowed = Prefix(allowed.to_vec());
        self.denied.iter().find(|denial| denial.overlap(&allowed).is_some()).map(Prefix::to_string)
    }
}
