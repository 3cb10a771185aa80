//! The place in a script that is being parsed, and PowerShell's classes of character.

use crate::policy::shell::MAX_DEPTH;

/// Every method that parses gives `None` at syntax that we do not follow.
pub struct Cursor<'a> {
    pub rest: &'a str,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { rest: source, depth: 0 }
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    pub fn is_at(&self, fits: impl Fn(char) -> bool) -> bool {
        self.peek().is_some_and(fits)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn eat_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.eat(text))
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    pub fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        self.rest = start.trim_start_matches(fits);
        self.since(start)
    }

    pub fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    /// Parses something that lies inside what is being parsed.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Skips spaces, continued lines and comments.
    pub fn skip_blanks(&mut self) -> Option<()> {
        loop {
            self.take_while(|character| character.is_whitespace() && !is_line_break(character));
            if self.eat("<#") {
                self.rest = self.rest.split_once("#>")?.1;
            } else if self.eat("#") {
                // `#requires` loads modules.
                if self
                    .take_while(|character| !is_line_break(character))
                    .to_lowercase()
                    .starts_with("requires")
                {
                    return None;
                }
            } else if !self.eat_any(&["`\r\n", "`\n", "`\r"]) {
                return Some(());
            }
        }
    }

    /// Like [`Self::skip_blanks`], where a line break ends nothing.
    pub fn skip_lines(&mut self) -> Option<()> {
        self.skip_blanks()?;
        while !self.take_while(is_line_break).is_empty() {
            self.skip_blanks()?;
        }
        Some(())
    }

    /// Whether nothing more belongs to this stage of a pipeline.
    pub fn is_at_end_of_stage(&self) -> bool {
        self.peek().is_none_or(|next| is_line_break(next) || ";|&)}]".contains(next))
    }
}

pub fn is_line_break(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

/// PowerShell takes typographic quotes and dashes for the plain ones.
pub fn is_single_quote(character: char) -> bool {
    matches!(character, '\'' | '\u{2018}'..='\u{201B}')
}

pub fn is_double_quote(character: char) -> bool {
    matches!(character, '"' | '\u{201C}'..='\u{201E}')
}

pub fn is_quote(character: char) -> bool {
    is_single_quote(character) || is_double_quote(character)
}

pub fn is_dash(character: char) -> bool {
    matches!(character, '-' | '\u{2013}'..='\u{2015}')
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub fn ends_word(character: char) -> bool {
    character.is_whitespace() || "{}();,|&".contains(character)
}
