//! Parsing strings, and words with no quotes. A backslash is an ordinary character in all of them.

use super::characters::{
    ends_word, is_dash, is_double_quote, is_line_break, is_quote, is_single_quote, is_variable_character,
};
use super::tokens;
use super::tree::{Expression, Statement, TextPiece};
use crate::policy::shell::cursor::TextCursor;

/// Parses the statements after a `$(`, and the `)` that ends them.
pub type SubexpressionParser = fn(&mut TextCursor) -> Option<Vec<Statement>>;

/// A string in single or double quotes.
pub fn string(cursor: &mut TextCursor, subexpression: SubexpressionParser) -> Option<Expression> {
    let mut text = TextBuilder::new(subexpression);
    text.add_quotation(cursor)?;
    Some(Expression::Text { pieces: text.pieces, is_quoted: true })
}

/// A word that does not start with a quote, though it may hold some.
pub fn bare_word(cursor: &mut TextCursor, subexpression: SubexpressionParser) -> Option<Expression> {
    let start = cursor.rest;
    if has_special_start(start) {
        return None;
    }
    let mut text = TextBuilder::new(subexpression);
    while let Some(character) = cursor.peek().filter(|next| !ends_word(*next)) {
        if is_quote(character) {
            text.add_quotation(cursor)?;
            continue;
        }
        cursor.next();
        match character {
            // Whether these redirect depends on what kind of word stands before them.
            '<' | '>' => return None,
            // Inside a word, a backtick does not continue the line.
            '`' if cursor.is_at(is_line_break) => return None,
            // At the start of a word, an escaped space is a mere space.
            '`' if cursor.since(start) == "`" && cursor.is_at(char::is_whitespace) => return None,
            _ => text.add_expanding(cursor, character)?,
        }
    }
    // After `--%` the rest of the line is passed on unparsed.
    let stops_parsing = matches!(&text.pieces[..], [TextPiece::Literal(word)] if word == "--%");
    if stops_parsing || cursor.since(start).is_empty() {
        return None;
    }
    Some(Expression::Text { pieces: text.pieces, is_quoted: false })
}

/// Whether PowerShell reads the start of this word as something else than text.
fn has_special_start(word: &str) -> bool {
    // It makes a word of its own of this dot, as it does of a `]`.
    let is_dot_alone =
        word.strip_prefix('.').is_some_and(|rest| rest.starts_with(|next| next == '$' || is_quote(next)));
    let is_label = word
        .strip_prefix(':')
        .is_some_and(|rest| rest.starts_with(|next: char| next.is_alphabetic() || next == '_'));
    // It reads two dashes of any kind as `--`.
    let has_typographic_dash =
        word.starts_with(is_dash) && word.chars().take(2).any(|next| is_dash(next) && next != '-');
    is_dot_alone || word.starts_with(']') || is_label || has_typographic_dash
}

/// What follows the `@` of `@'…'@` or `@"…"@`.
pub fn here_string(cursor: &mut TextCursor, subexpression: SubexpressionParser) -> Option<Expression> {
    let expands = is_double_quote(cursor.next().filter(|quote| is_quote(*quote))?);
    let is_own_quote = if expands { is_double_quote } else { is_single_quote };
    let is_end = |line: &str| line.strip_prefix(is_own_quote).is_some_and(|rest| rest.starts_with('@'));
    cursor.take_while(|character| matches!(character, ' ' | '\t'));
    if !cursor.eat_any(&["\r\n", "\n"]) {
        return None;
    }
    let mut text = TextBuilder::new(subexpression);
    let mut is_at_line_start = true;
    while !(is_at_line_start && is_end(cursor.rest)) {
        let character = cursor.next()?;
        is_at_line_start = is_line_break(character);
        let starts_last_crlf = character == '\r' && cursor.rest.strip_prefix('\n').is_some_and(is_end);
        if starts_last_crlf || (is_at_line_start && is_end(cursor.rest)) {
            // The last line break is no part of the text.
            continue;
        }
        match character {
            '`' if expands && cursor.is_at(is_line_break) => return None,
            _ if expands => text.add_expanding(cursor, character)?,
            _ => text.add(character),
        }
    }
    // The closing quote and its `@`.
    cursor.next();
    cursor.next();
    Some(Expression::Text { pieces: text.pieces, is_quoted: true })
}

struct TextBuilder {
    pieces: Vec<TextPiece>,
    subexpression: SubexpressionParser,
}

impl TextBuilder {
    fn new(subexpression: SubexpressionParser) -> Self {
        Self { pieces: Vec::new(), subexpression }
    }

    fn add(&mut self, character: char) {
        match self.pieces.last_mut() {
            Some(TextPiece::Literal(text)) => text.push(character),
            _ => self.pieces.push(TextPiece::Literal(character.into())),
        }
    }

    /// Adds a string in single or double quotes. A quote that is doubled stands for itself.
    fn add_quotation(&mut self, cursor: &mut TextCursor) -> Option<()> {
        let expands = is_double_quote(cursor.next()?);
        let is_own_quote = if expands { is_double_quote } else { is_single_quote };
        loop {
            match cursor.next()? {
                quote if is_own_quote(quote) && !cursor.is_at(is_own_quote) => return Some(()),
                quote if is_own_quote(quote) => self.add(cursor.next()?),
                character if expands => self.add_expanding(cursor, character)?,
                character => self.add(character),
            }
        }
    }

    /// Adds a character that has just been taken, or the escape, variable or subexpression that it starts.
    fn add_expanding(&mut self, cursor: &mut TextCursor, character: char) -> Option<()> {
        match character {
            '`' => match cursor.next()? {
                // The two editions read these differently.
                'e' | 'u' => self.pieces.push(TextPiece::Value(Expression::Computed(Vec::new()))),
                letter => self.add(escaped(letter)),
            },
            '$' if cursor.eat("(") => self.add_subexpression(cursor)?,
            '$' if cursor.is_at(|next| is_variable_character(next) || "{$^:".contains(next)) => {
                self.pieces.push(TextPiece::Value(Expression::Variable(tokens::variable(cursor)?)));
            }
            _ => self.add(character),
        }
        Some(())
    }

    /// PowerShell finds the end of this by counting brackets, quoted or not, and drops a character before a double
    /// quote. Only then does it parse what is inside. We go on only where that comes to the same.
    fn add_subexpression(&mut self, cursor: &mut TextCursor) -> Option<()> {
        let start = cursor.rest;
        let statements = (self.subexpression)(cursor)?;
        let source = cursor.since(start);
        let mut open = 1;
        let end_by_counting = source.find(|character| {
            open += i32::from(character == '(') - i32::from(character == ')');
            open == 0
        });
        let mut pairs = source.chars().zip(source.chars().skip(1));
        let has_escape =
            pairs.any(|(first, second)| (first == '`' || is_double_quote(first)) && is_double_quote(second));
        if end_by_counting != Some(source.len() - 1) || has_escape {
            return None;
        }
        self.pieces.push(TextPiece::Value(Expression::Group(statements)));
        Some(())
    }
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
