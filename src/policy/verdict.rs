//! The answer to whether something may be done, and the sentences that several refusals share.

use std::path::Path;

use crate::domain::text::one_line;
use crate::domain::{Permission, ToolKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// Our rules do not allow it, but the user's own CLI settings or an approval may. `rules` are the
    /// `allow_commands` entries that together would; it is empty when none can.
    Open {
        rules: Vec<String>,
    },
    /// Nothing can allow it. `why` is a sentence for the model.
    Forbid {
        why: String,
    },
}

impl Verdict {
    /// The verdict on something that no rule allows. `doing` reads after "cannot", and `rule` is the entry of
    /// `allow_commands` that would allow it.
    pub(super) fn without_rule(level: Permission, doing: &str, rule: Option<String>) -> Self {
        match level {
            Permission::ReadOnly => Self::Forbid { why: format!("A read-only session cannot {doing}.") },
            Permission::SafeEdit => Self::Open { rules: rule.into_iter().collect() },
            Permission::Yolo => Self::Allow,
        }
    }

    pub(super) fn secret(path: &Path) -> Self {
        Self::Forbid { why: secret_message(path) }
    }

    pub(super) fn tool_withheld(kind: ToolKind) -> Self {
        Self::Forbid { why: format!("This agent's file gives it no {kind} tools.") }
    }

    pub(super) fn denied_by_project() -> Self {
        Self::Forbid { why: "A deny rule in the project's settings forbids this.".to_owned() }
    }

    /// The verdict on doing all of several things.
    pub(super) fn all(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().fold(Self::Allow, Self::and)
    }

    /// The verdict on doing both things.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (forbid @ Self::Forbid { .. }, _) | (_, forbid @ Self::Forbid { .. }) => forbid,
            (Self::Allow, verdict) | (verdict, Self::Allow) => verdict,
            (Self::Open { mut rules }, Self::Open { rules: mut more }) => {
                // If no rule can allow one of the two, no rule can allow both.
                if rules.is_empty() || more.is_empty() {
                    return Self::Open { rules: Vec::new() };
                }
                more.retain(|rule| !rules.contains(rule));
                rules.append(&mut more);
                Self::Open { rules }
            }
        }
    }
}

pub fn secret_message(path: &Path) -> String {
    format!("{} is secret or private, and is off limits.", shown_path(path))
}

pub fn credentials_message(path: &Path) -> String {
    format!("{} holds credentials, which a model may not see.", shown_path(path))
}

pub fn shown_path(path: &Path) -> String {
    one_line(&path.to_string_lossy(), 200)
}
