//! Two things that are harmless on text, and not on an object. We do not follow where an object goes, so a script
//! that has both the object and the use is not understood.

use super::tree::{Expression, MemberAccess, Statement};

#[derive(Default)]
pub struct ObjectRisks {
    /// Such as `Get-ChildItem` gives. `Replace` on one of these moves it over another file.
    pub has_files: bool,
    calls_replace: bool,
    /// Such as `Get-Command` gives. They hold script blocks that we have not read.
    pub has_commands: bool,
    /// Whether a value that could be such a block goes where it would be run.
    may_run_value: bool,
}

impl ObjectRisks {
    pub fn may_be_misused(&self) -> bool {
        (self.has_files && self.calls_replace) || (self.has_commands && self.may_run_value)
    }

    /// `is_run` tells whether a block would be run in this place.
    pub fn note(&mut self, expression: &Expression, is_run: bool) {
        let is_computed = |value: &Expression| match value {
            Expression::Text { .. } | Expression::Block(_) => false,
            Expression::Computed(operands) => !operands.is_empty(),
            _ => true,
        };
        let has_arguments = |step: &MemberAccess| matches!(step, MemberAccess::Method { arguments, .. } if !arguments.is_empty());
        self.may_run_value |= match expression {
            _ if is_run && is_computed(expression) => true,
            // `-replace` and `-split` run a block on their right.
            Expression::Computed(operands) => operands.iter().skip(1).any(is_computed),
            Expression::Access { steps, .. } => steps.iter().any(has_arguments),
            _ => false,
        };
    }

    /// `Replace('\', '/')` is usual on a file's name, and names no file.
    pub fn note_replace(&mut self, arguments: &[Statement]) {
        let first = match arguments.first().and_then(Statement::as_expression) {
            Some(Expression::List { items, .. }) => items[0].as_literal(),
            _ => None,
        };
        self.calls_replace |= !matches!(first, Some("\\" | "/"));
    }
}
