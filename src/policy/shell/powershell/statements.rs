//! Parsing statements, pipelines, commands and redirections.

use super::cursor::{Cursor, ends_word, is_dash, is_line_break, is_name_character, is_quote};
use super::tree::{Argument, Expression, Pipeline, Source, Stage, Statement};

/// Keywords whose statements we do not follow, and those that cannot start one.
const OTHER_KEYWORDS: &[&str] = &[
    "begin",
    "catch",
    "class",
    "clean",
    "configuration",
    "data",
    "define",
    "do",
    "dynamicparam",
    "else",
    "elseif",
    "end",
    "enum",
    "filter",
    "finally",
    "from",
    "inlinescript",
    "parallel",
    "param",
    "process",
    "sequence",
    "switch",
    "trap",
    "until",
    "using",
    "var",
    "workflow",
];

impl Cursor<'_> {
    pub fn script(&mut self) -> Option<Vec<Statement>> {
        self.statements().filter(|_| self.rest.is_empty())
    }

    /// The statements after an opening bracket, and the bracket that closes them.
    pub fn statements_until(&mut self, closing: &str) -> Option<Vec<Statement>> {
        let statements = self.nested(Self::statements)?;
        self.expect(closing)?;
        Some(statements)
    }

    fn statements(&mut self) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat(";") {
                continue;
            }
            if self.peek().is_none_or(|next| ")}]".contains(next)) {
                return Some(statements);
            }
            let statement = self.statement()?;
            let ends_itself = !matches!(statement, Statement::Chain(_) | Statement::Assignment { .. });
            statements.push(statement);
            self.skip_blanks()?;
            // A single `&` sends the pipeline to the background.
            let is_ended =
                self.eat("&") || self.peek().is_none_or(|next| is_line_break(next) || ";)}]".contains(next));
            if !is_ended && !ends_itself {
                return None;
            }
        }
    }

    pub fn statement(&mut self) -> Option<Statement> {
        let start = self.rest;
        match self.keyword().as_str() {
            "if" => self.conditional(),
            "try" => self.attempt(),
            "foreach" => self.loop_over_items(),
            "for" | "while" => {
                let mut body = self.bracketed("(", ")")?;
                body.extend(self.bracketed("{", "}")?);
                Some(Statement::Loop { variable: None, body })
            }
            "function" => {
                self.skip_blanks()?;
                self.take_while(|character| is_name_character(character) || character == '-');
                Some(Statement::Function(self.bracketed("{", "}")?))
            }
            "exit" | "return" | "throw" | "break" | "continue" => {
                self.skip_blanks()?;
                let value = if self.is_at_end_of_stage() { None } else { Some(self.nested(Self::chain)?) };
                Some(Statement::Branches(value.into_iter().collect()))
            }
            keyword if OTHER_KEYWORDS.contains(&keyword) => None,
            _ => {
                self.rest = start;
                self.chain()
            }
        }
    }

    /// Takes the next word, and gives it in lower case if it could be a keyword.
    fn keyword(&mut self) -> String {
        let word = self.take_while(|character| character.is_ascii_alphabetic());
        if self.peek().is_none_or(ends_word) { word.to_lowercase() } else { String::new() }
    }

    /// Takes the next keyword, even from a later line, if it is this one.
    fn eat_keyword(&mut self, wanted: &str) -> bool {
        let start = self.rest;
        let is_found = self.skip_lines().is_some() && self.keyword() == wanted;
        if !is_found {
            self.rest = start;
        }
        is_found
    }

    fn bracketed(&mut self, opening: &str, closing: &str) -> Option<Vec<Statement>> {
        self.skip_lines()?;
        self.expect(opening)?;
        self.statements_until(closing)
    }

    fn conditional(&mut self) -> Option<Statement> {
        let mut branches = Vec::new();
        loop {
            branches.extend(self.bracketed("(", ")")?);
            branches.extend(self.bracketed("{", "}")?);
            if !self.eat_keyword("elseif") {
                break;
            }
        }
        if self.eat_keyword("else") {
            branches.extend(self.bracketed("{", "}")?);
        }
        Some(Statement::Branches(branches))
    }

    fn attempt(&mut self) -> Option<Statement> {
        let mut branches = self.bracketed("{", "}")?;
        while self.eat_keyword("catch") || self.eat_keyword("finally") {
            self.skip_lines()?;
            if self.eat("[") {
                self.type_name()?;
            }
            branches.extend(self.bracketed("{", "}")?);
        }
        Some(Statement::Branches(branches))
    }

    fn loop_over_items(&mut self) -> Option<Statement> {
        self.skip_lines()?;
        self.expect("(")?;
        self.skip_lines()?;
        self.expect("$")?;
        let variable = Some(self.variable()?);
        if !self.eat_keyword("in") {
            return None;
        }
        let mut body = self.statements_until(")")?;
        body.extend(self.bracketed("{", "}")?);
        Some(Statement::Loop { variable, body })
    }

    /// Pipelines, or an assignment, which starts as one does.
    fn chain(&mut self) -> Option<Statement> {
        let mut first = self.stage()?;
        if let Source::Value(target) = first.source {
            let replaces = self.eat("=");
            if replaces || self.eat_any(&["+=", "-=", "*=", "/=", "%="]) {
                self.skip_lines()?;
                let value = Box::new(self.nested(Self::statement)?);
                return first.targets.is_empty().then_some(Statement::Assignment { target, replaces, value });
            }
            first.source = Source::Value(target);
        }
        let mut pipelines = vec![self.pipeline(first, false)?];
        loop {
            let needs_success = self.eat("&&");
            if !needs_success && !self.eat("||") {
                return Some(Statement::Chain(pipelines));
            }
            self.skip_lines()?;
            let first = self.stage()?;
            pipelines.push(self.pipeline(first, needs_success)?);
        }
    }

    fn pipeline(&mut self, first: Stage, needs_success: bool) -> Option<Pipeline> {
        let mut stages = vec![first];
        while !self.rest.starts_with("||") && self.eat("|") {
            self.skip_lines()?;
            stages.push(self.command()?);
        }
        Some(Pipeline { needs_success, stages })
    }

    fn stage(&mut self) -> Option<Stage> {
        if !self.is_at_expression() {
            return self.command();
        }
        let source = Source::Value(self.expression()?);
        let mut targets = Vec::new();
        while self.redirection(&mut targets)? {
            self.skip_blanks()?;
        }
        Some(Stage { source, targets })
    }

    fn command(&mut self) -> Option<Stage> {
        let is_dot_sourced = self.rest.strip_prefix('.').is_some_and(|rest| {
            rest.starts_with(|next: char| next.is_whitespace() || is_quote(next) || "$({".contains(next))
        });
        let name = if is_dot_sourced || self.rest.starts_with('&') {
            self.next();
            self.skip_blanks()?;
            self.argument_without_dash()?
        } else if self.is_at_expression() {
            return None;
        } else {
            // With no `&` before it, a name is not expanded.
            let start = self.rest;
            self.bare_word().filter(|_| !self.since(start).contains('$'))?
        };
        let mut arguments = Vec::new();
        let mut targets = Vec::new();
        loop {
            let start = self.rest;
            self.skip_blanks()?;
            if self.is_at_end_of_stage() {
                return Some(Stage { source: Source::Command { name, arguments }, targets });
            }
            if self.redirection(&mut targets)? {
                continue;
            }
            // PowerShell splits arguments that touch, as in `"a"b`, by rules of its own.
            let follows_parameter = matches!(arguments.last(), Some(Argument::Parameter { value: None, .. }));
            if self.since(start).is_empty() && !self.rest.starts_with(['{', '(']) && !follows_parameter {
                return None;
            }
            arguments.push(self.parameter_or_value()?);
        }
    }

    fn parameter_or_value(&mut self) -> Option<Argument> {
        let start = self.rest;
        if self.next().is_some_and(is_dash)
            && self.is_at(|first| first.is_alphabetic() || "_?".contains(first))
        {
            // `-Dname.part` is the two arguments `-Dname` and `.part`, and nothing in a parameter is expanded.
            let name = self.take_while(|next| !ends_word(next) && !is_quote(next) && !".[:".contains(next));
            let name = name.to_owned();
            if self.eat(":") {
                return Some(Argument::Parameter { name, value: Some(self.argument_list()?) });
            }
            // With a quote in it, it is a word.
            if !self.is_at(is_quote) {
                return Some(Argument::Parameter { name, value: None });
            }
            if name.contains(['$', '`']) {
                return None;
            }
        }
        self.rest = start;
        Some(Argument::Value(self.argument_list()?))
    }

    /// One argument, or several with commas between them.
    fn argument_list(&mut self) -> Option<Expression> {
        let mut items = vec![self.argument()?];
        let mut has_spaces = false;
        loop {
            let end = self.rest;
            self.skip_blanks()?;
            if !self.eat(",") {
                self.rest = end;
                return if items.len() == 1 {
                    items.pop()
                } else {
                    Some(Expression::List { items, has_spaces })
                };
            }
            self.skip_lines()?;
            has_spaces |= self.since(end) != ",";
            items.push(self.argument_without_dash()?);
        }
    }

    /// For a place that has no parameters. PowerShell still splits a word with a dash there as it splits one.
    fn argument_without_dash(&mut self) -> Option<Expression> {
        if self.is_at(is_dash) { None } else { self.argument() }
    }

    /// Returns whether there was one. Its file, if it has one, is added to `targets`.
    fn redirection(&mut self, targets: &mut Vec<Expression>) -> Option<bool> {
        let after_stream = self.rest.strip_prefix(['1', '2', '3', '4', '5', '6', '*']).unwrap_or(self.rest);
        if !after_stream.starts_with('>') {
            return Some(false);
        }
        self.rest = after_stream;
        if !self.eat_any(&[">&1", ">&2"]) {
            self.eat_any(&[">>", ">"]);
            self.skip_blanks()?;
            targets.push(self.argument_without_dash()?);
        }
        Some(true)
    }
}
