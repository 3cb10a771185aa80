//! Parsing expressions. Which operator binds first makes no difference to the rules, so operands are only listed.

use super::cursor::{Cursor, ends_word, is_dash, is_name_character, is_quote};
use super::tree::{Access, Expression};

/// Each may also start with `c` or `i`, for letter case.
const COMPARISONS: &[&str] = &[
    "eq",
    "ne",
    "gt",
    "ge",
    "lt",
    "le",
    "like",
    "notlike",
    "match",
    "notmatch",
    "contains",
    "notcontains",
    "in",
    "notin",
    "replace",
    "split",
];
/// `-as` is not among these, since it makes an object of any type that a string names.
const OTHER_OPERATORS: &[&str] =
    &["and", "or", "xor", "band", "bor", "bxor", "shl", "shr", "f", "join", "is", "isnot"];
const PREFIX_OPERATORS: &[&str] = &["not", "bnot", "join", "split"];

impl Cursor<'_> {
    /// Whether a statement that starts here is an expression, and not a command.
    pub fn is_at_expression(&self) -> bool {
        let is_number = Cursor::new(self.rest).number().is_some();
        is_number || self.is_at(|first| "$(@[{!+,".contains(first) || is_quote(first) || is_dash(first))
    }

    /// It takes the blanks after it too.
    pub fn expression(&mut self) -> Option<Expression> {
        let mut operands = Vec::new();
        let mut is_list = true;
        loop {
            operands.push(self.operand()?);
            self.skip_blanks()?;
            if self.binary_operator() {
                is_list = false;
            } else if !self.eat(",") {
                break;
            }
            self.skip_lines()?;
        }
        match operands.len() {
            1 => operands.pop(),
            _ if is_list => Some(Expression::List { items: operands, has_spaces: true }),
            _ => Some(Expression::Computed(operands)),
        }
    }

    /// One argument of a command.
    pub fn argument(&mut self) -> Option<Expression> {
        let start = self.rest;
        if self.rest.starts_with('$') && !self.rest.starts_with("$(") {
            // In `$HOME\bin` the variable is only the start of a word.
            self.next();
            self.variable()?;
            let is_start_of_path = self.rest.starts_with(['\\', '/']);
            self.rest = start;
            if is_start_of_path {
                return self.bare_word();
            }
        } else if let Some(name) =
            self.rest.strip_prefix('@').filter(|rest| rest.starts_with(is_name_character))
        {
            // `@name` spreads a variable over the parameters, while `@scope/package` is a word.
            let is_word =
                name.trim_start_matches(|next| is_name_character(next) || next == '-').starts_with('/');
            return if is_word { self.bare_word() } else { None };
        } else if !self.is_at(|first| "$(@{".contains(first) || is_quote(first)) {
            return self.bare_word();
        }
        let value = self.primary()?;
        let value = self.accesses(value)?;
        // After a variable, even `#` and `>` would be part of the word.
        self.peek().is_none_or(ends_word).then_some(value)
    }

    /// What follows the `[` of a type.
    pub fn type_name(&mut self) -> Option<String> {
        let name =
            self.take_while(|character| is_name_character(character) || character == '.').to_lowercase();
        self.eat("[]");
        self.expect("]")?;
        Some(name)
    }

    fn operand(&mut self) -> Option<Expression> {
        if self.eat_any(&["++", "--"]) {
            return Some(Expression::Increment(Box::new(self.nested(Self::operand)?)));
        }
        if self.word_operator(|name| PREFIX_OPERATORS.contains(&name)) || self.eat_any(&["!", "-", "+", ","])
        {
            self.skip_lines()?;
            return Some(Expression::Computed(vec![self.nested(Self::operand)?]));
        }
        let value = if self.eat("[") {
            let kind = Expression::Type(self.type_name()?);
            if self.is_at(|next| "$(@[".contains(next) || is_quote(next) || next.is_ascii_digit()) {
                return Some(Expression::Computed(vec![kind, self.nested(Self::operand)?]));
            }
            kind
        } else {
            self.primary()?
        };
        let value = self.accesses(value)?;
        Some(if self.eat_any(&["++", "--"]) { Expression::Increment(Box::new(value)) } else { value })
    }

    fn primary(&mut self) -> Option<Expression> {
        if self.eat_any(&["$(", "@(", "("]) {
            Some(Expression::Group(self.statements_until(")")?))
        } else if self.eat("{") {
            Some(Expression::Block(self.statements_until("}")?))
        } else if self.eat("@{") {
            self.nested(Self::hash_table)
        } else if self.eat("@") {
            self.here_string()
        } else if self.eat("$") {
            Some(Expression::Variable(self.variable()?))
        } else if self.is_at(is_quote) {
            self.string()
        } else {
            self.number()
        }
    }

    /// `12`, `1.5` or `10MB`, but not the start of `7z`.
    fn number(&mut self) -> Option<Expression> {
        let is_digit = |character: char| character.is_ascii_digit();
        if self.take_while(is_digit).is_empty() {
            return None;
        }
        if self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit)) {
            self.next();
            self.take_while(is_digit);
        }
        let unit = self.take_while(|character| character.is_ascii_alphabetic()).to_lowercase();
        let is_ended = self.rest.starts_with("..")
            || self.peek().is_none_or(|next| ends_word(next) || "]+-*/%=#".contains(next));
        (is_ended && ["", "kb", "mb", "gb"].contains(&unit.as_str()))
            .then(|| Expression::Computed(Vec::new()))
    }

    /// What follows `@{`.
    fn hash_table(&mut self) -> Option<Expression> {
        let mut parts = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat("}") {
                return Some(Expression::Computed(parts));
            }
            if self.eat(";") {
                continue;
            }
            if self.take_while(is_name_character).is_empty() {
                parts.push(self.primary()?);
            }
            self.skip_blanks()?;
            self.expect("=")?;
            self.skip_lines()?;
            parts.push(Expression::Group(vec![self.statement()?]));
        }
    }

    /// The properties, methods and indexes that follow `target` with no space between.
    fn accesses(&mut self, target: Expression) -> Option<Expression> {
        let mut steps = Vec::new();
        loop {
            if self.eat("[") {
                steps.push(Access::Index(self.statements_until("]")?));
            } else if !self.rest.starts_with("..") && self.eat_any(&[".", "::"]) {
                let name = self.take_while(is_name_character).to_lowercase();
                // A name may be computed, and a method may take a block with no brackets round it.
                if name.is_empty() || self.rest.starts_with('{') {
                    return None;
                }
                steps.push(match self.eat("(") {
                    true => Access::Method { name, arguments: self.statements_until(")")? },
                    false => Access::Property(name),
                });
            } else if steps.is_empty() {
                return Some(target);
            } else {
                return Some(Expression::Access { target: Box::new(target), steps });
            }
        }
    }

    fn binary_operator(&mut self) -> bool {
        let is_assignment =
            ["+=", "-=", "*=", "/=", "%="].iter().any(|operator| self.rest.starts_with(operator));
        let is_known = |name: &str| {
            let is_comparison = |name: &str| COMPARISONS.contains(&name);
            OTHER_OPERATORS.contains(&name)
                || is_comparison(name)
                || name.strip_prefix(['c', 'i']).is_some_and(is_comparison)
        };
        let is_redirection = self.rest.starts_with("*>");
        !is_assignment
            && !is_redirection
            && (self.word_operator(is_known) || self.eat_any(&["..", "+", "-", "*", "/", "%", "??"]))
    }

    /// Takes an operator such as `-eq`, if it is known.
    fn word_operator(&mut self, is_known: impl Fn(&str) -> bool) -> bool {
        let start = self.rest;
        let is_found = self.next().is_some_and(is_dash)
            && is_known(&self.take_while(|character| character.is_ascii_alphabetic()).to_lowercase());
        if !is_found {
            self.rest = start;
        }
        is_found
    }
}
