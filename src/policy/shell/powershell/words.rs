//! Parsing strings, words with no quotes, and variables. A backslash is an ordinary character in all of them.

use super::cursor::{Cursor, ends_word, is_dash, is_double_quote, is_line_break, is_quote, is_single_quote};
use super::tree::{Expression, Piece, Variable};

#[derive(Default)]
struct Pieces(Vec<Piece>);

impl Pieces {
    fn push(&mut self, character: char) {
        match self.0.last_mut() {
            Some(Piece::Literal(text)) => text.push(character),
            _ => self.0.push(Piece::Literal(character.into())),
        }
    }

    fn quoted(self) -> Expression {
        Expression::Text { pieces: self.0, is_quoted: true }
    }
}

impl Cursor<'_> {
    pub fn string(&mut self) -> Option<Expression> {
        let mut pieces = Pieces::default();
        self.quotation(&mut pieces)?;
        Some(pieces.quoted())
    }

    /// A word that does not start with a quote, though it may hold some.
    pub fn bare_word(&mut self) -> Option<Expression> {
        let start = self.rest;
        // PowerShell makes a word of its own of the first character of these.
        let is_dot_alone = start
            .strip_prefix('.')
            .is_some_and(|rest| rest.starts_with(|next| next == '$' || is_quote(next)));
        // It reads `:name` as a label, and two dashes of any kind as `--`.
        let is_label = start
            .strip_prefix(':')
            .is_some_and(|rest| rest.starts_with(|next: char| next.is_alphabetic() || next == '_'));
        let has_odd_dash =
            start.starts_with(is_dash) && start.chars().take(2).any(|next| is_dash(next) && next != '-');
        if is_dot_alone || start.starts_with(']') || is_label || has_odd_dash {
            return None;
        }
        let mut pieces = Pieces::default();
        while let Some(character) = self.peek().filter(|next| !ends_word(*next)) {
            if is_quote(character) {
                self.quotation(&mut pieces)?;
                continue;
            }
            self.next();
            match character {
                // Whether these redirect depends on what kind of word stands before them.
                '<' | '>' => return None,
                // At the start of a word this is a mere space, and inside one it continues no line.
                '`' if self.is_at(is_line_break)
                    || (self.since(start) == "`" && self.is_at(char::is_whitespace)) =>
                {
                    return None;
                }
                _ => self.expand(character, &mut pieces)?,
            }
        }
        // After `--%` the rest of the line is passed on unparsed.
        let is_plain = !matches!(&pieces.0[..], [Piece::Literal(text)] if text == "--%");
        (is_plain && !self.since(start).is_empty())
            .then_some(Expression::Text { pieces: pieces.0, is_quoted: false })
    }

    /// What follows the `@` of `@'…'@` or `@"…"@`.
    pub fn here_string(&mut self) -> Option<Expression> {
        let expands = is_double_quote(self.next().filter(|quote| is_quote(*quote))?);
        let is_own_quote = if expands { is_double_quote } else { is_single_quote };
        let is_end = |line: &str| line.strip_prefix(is_own_quote).is_some_and(|rest| rest.starts_with('@'));
        self.take_while(|character| matches!(character, ' ' | '\t'));
        if !self.eat_any(&["\r\n", "\n"]) {
            return None;
        }
        let mut pieces = Pieces::default();
        let mut is_at_line_start = true;
        while !(is_at_line_start && is_end(self.rest)) {
            let character = self.next()?;
            is_at_line_start = is_line_break(character);
            if is_at_line_start
                && (is_end(self.rest)
                    || self.rest.strip_prefix('\n').is_some_and(|rest| character == '\r' && is_end(rest)))
            {
                // The last line break is no part of the text.
                continue;
            }
            match character {
                '`' if expands && self.is_at(is_line_break) => return None,
                _ if expands => self.expand(character, &mut pieces)?,
                _ => pieces.push(character),
            }
        }
        self.next();
        self.next();
        Some(pieces.quoted())
    }

    /// What follows a `$`. `None`, with nothing taken, if that is no variable.
    pub fn variable(&mut self) -> Option<Variable> {
        let name = if let Some(braced) = self.rest.strip_prefix('{') {
            let (name, rest) = braced.split_once('}').filter(|(name, _)| !name.contains(['`', '{']))?;
            self.rest = rest;
            name
        } else if self.is_at(|first| "$?^".contains(first)) {
            let start = self.rest;
            self.next();
            self.since(start)
        } else {
            self.unbraced_name()?
        };
        Some(match name.split_once(':') {
            None => Variable::Plain(name.to_lowercase()),
            Some((drive, name)) if drive.eq_ignore_ascii_case("env") && name.chars().all(is_in_variable) => {
                Variable::Environment(name.to_uppercase())
            }
            Some(_) => Variable::Qualified,
        })
    }

    /// A string in single or double quotes. A quote that is doubled stands for itself.
    fn quotation(&mut self, pieces: &mut Pieces) -> Option<()> {
        let expands = is_double_quote(self.next()?);
        let is_own_quote = if expands { is_double_quote } else { is_single_quote };
        loop {
            match self.next()? {
                quote if is_own_quote(quote) && !self.is_at(is_own_quote) => return Some(()),
                quote if is_own_quote(quote) => pieces.push(self.next()?),
                character if expands => self.expand(character, pieces)?,
                character => pieces.push(character),
            }
        }
    }

    /// Adds a character that has just been taken, or the escape, variable or subexpression that it starts.
    fn expand(&mut self, character: char, pieces: &mut Pieces) -> Option<()> {
        match character {
            '`' => match self.next()? {
                // The two editions read these differently.
                'e' | 'u' => pieces.0.push(Piece::Value(Expression::Computed(Vec::new()))),
                letter => pieces.push(escaped(letter)),
            },
            '$' if self.eat("(") => pieces.0.push(Piece::Value(self.subexpression_in_text()?)),
            '$' if self.is_at(|next| is_in_variable(next) || "{$^:".contains(next)) => {
                pieces.0.push(Piece::Value(Expression::Variable(self.variable()?)));
            }
            _ => pieces.push(character),
        }
        Some(())
    }

    /// PowerShell finds the end of this by counting brackets, quoted or not, and drops a character before a double
    /// quote. Only then does it parse what is inside. We go on only where that comes to the same.
    fn subexpression_in_text(&mut self) -> Option<Expression> {
        let start = self.rest;
        let statements = self.statements_until(")")?;
        let source = self.since(start);
        let mut open = 1;
        let end = source.find(|character| {
            open += i32::from(character == '(') - i32::from(character == ')');
            open == 0
        });
        let mut pairs = source.chars().zip(source.chars().skip(1));
        let has_escape =
            pairs.any(|(first, second)| (first == '`' || is_double_quote(first)) && is_double_quote(second));
        (end == Some(source.len() - 1) && !has_escape).then_some(Expression::Group(statements))
    }
}

impl<'a> Cursor<'a> {
    /// One colon belongs to a name, as in `env:PATH`. Two start a member.
    fn unbraced_name(&mut self) -> Option<&'a str> {
        let start = self.rest;
        if self.take_while(is_in_variable).is_empty() {
            return None;
        }
        while !self.rest.starts_with("::") && self.eat(":") {
            self.take_while(is_in_variable);
        }
        Some(self.since(start))
    }
}

fn is_in_variable(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '?')
}

/// What a backtick makes of the character after it.
fn escaped(character: char) -> char {
    match character {
        '0' => '\0',
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0C',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0B',
        other => other,
    }
}
