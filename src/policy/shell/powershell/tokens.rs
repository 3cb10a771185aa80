//! The pieces of a script that hold no other piece: blanks, keywords, operators, numbers and names.
//!
//! A function that returns an `Option` gives `None` at syntax that we do not follow.

use super::characters::{
    ends_word, is_dash, is_line_break, is_name_character, is_quote, is_variable_character,
};
use super::tree::{Expression, Variable};
use crate::policy::shell::cursor::TextCursor;

/// Keywords whose statements we do not follow, and those that cannot start one.
pub const OTHER_KEYWORDS: &[&str] = &[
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

/// Skips spaces, continued lines and comments.
pub fn skip_blanks(cursor: &mut TextCursor) -> Option<()> {
    loop {
        cursor.take_while(|character| character.is_whitespace() && !is_line_break(character));
        if cursor.eat("<#") {
            cursor.rest = cursor.rest.split_once("#>")?.1;
        } else if cursor.eat("#") {
            let comment = cursor.take_while(|character| !is_line_break(character));
            // `#requires` loads modules.
            if comment.to_lowercase().starts_with("requires") {
                return None;
            }
        } else if !cursor.eat_any(&["`\r\n", "`\n", "`\r"]) {
            return Some(());
        }
    }
}

/// Like [`skip_blanks`], where a line break ends nothing.
pub fn skip_lines(cursor: &mut TextCursor) -> Option<()> {
    skip_blanks(cursor)?;
    while !cursor.take_while(is_line_break).is_empty() {
        skip_blanks(cursor)?;
    }
    Some(())
}

/// Whether nothing more belongs to this stage of a pipeline.
pub fn is_at_end_of_stage(cursor: &TextCursor) -> bool {
    cursor.peek().is_none_or(|next| is_line_break(next) || ";|&)}]".contains(next))
}

/// Takes the next word, and gives it in lower case if it could be a keyword.
pub fn keyword(cursor: &mut TextCursor) -> String {
    let word = cursor.take_while(|character| character.is_ascii_alphabetic());
    if cursor.peek().is_none_or(ends_word) { word.to_lowercase() } else { String::new() }
}

/// Takes the next keyword, even from a later line, if it is this one.
pub fn eat_keyword(cursor: &mut TextCursor, wanted: &str) -> bool {
    let start = cursor.rest;
    let is_found = skip_lines(cursor).is_some() && keyword(cursor) == wanted;
    if !is_found {
        cursor.rest = start;
    }
    is_found
}

/// Whether a statement that starts here is an expression, and not a command.
pub fn is_at_expression(cursor: &TextCursor) -> bool {
    let is_number = number(&mut TextCursor::new(cursor.rest)).is_some();
    is_number || cursor.is_at(|first| "$(@[{!+,".contains(first) || is_quote(first) || is_dash(first))
}

/// What follows the `[` of a type.
pub fn type_name(cursor: &mut TextCursor) -> Option<String> {
    let name = cursor.take_while(|character| is_name_character(character) || character == '.').to_lowercase();
    cursor.eat("[]");
    cursor.expect("]")?;
    Some(name)
}

/// `12`, `1.5` or `10MB`, but not the start of `7z`.
pub fn number(cursor: &mut TextCursor) -> Option<Expression> {
    let is_digit = |character: char| character.is_ascii_digit();
    if cursor.take_while(is_digit).is_empty() {
        return None;
    }
    if cursor.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit)) {
        cursor.next();
        cursor.take_while(is_digit);
    }
    let unit = cursor.take_while(|character| character.is_ascii_alphabetic()).to_lowercase();
    let is_ended = cursor.rest.starts_with("..")
        || cursor.peek().is_none_or(|next| ends_word(next) || "]+-*/%=#".contains(next));
    (is_ended && ["", "kb", "mb", "gb"].contains(&unit.as_str())).then(|| Expression::Computed(Vec::new()))
}

/// Takes an operator that stands between two operands, if one comes next.
pub fn binary_operator(cursor: &mut TextCursor) -> bool {
    let is_assignment =
        ["+=", "-=", "*=", "/=", "%="].iter().any(|operator| cursor.rest.starts_with(operator));
    let is_known = |name: &str| {
        let is_comparison = |name: &str| COMPARISONS.contains(&name);
        OTHER_OPERATORS.contains(&name)
            || is_comparison(name)
            || name.strip_prefix(['c', 'i']).is_some_and(is_comparison)
    };
    let is_redirection = cursor.rest.starts_with("*>");
    !is_assignment
        && !is_redirection
        && (word_operator(cursor, is_known) || cursor.eat_any(&["..", "+", "-", "*", "/", "%", "??"]))
}

/// What follows a `$`. `None`, with nothing taken, if that is no variable.
pub fn variable(cursor: &mut TextCursor) -> Option<Variable> {
    let name = if let Some(braced) = cursor.rest.strip_prefix('{') {
        let (name, rest) = braced.split_once('}').filter(|(name, _)| !name.contains(['`', '{']))?;
        cursor.rest = rest;
        name
    } else if cursor.is_at(|first| "$?^".contains(first)) {
        let start = cursor.rest;
        cursor.next();
        cursor.since(start)
    } else {
        unbraced_name(cursor)?
    };
    Some(match name.split_once(':') {
        None => Variable::Plain(name.to_lowercase()),
        Some((drive, name))
            if drive.eq_ignore_ascii_case("env") && name.chars().all(is_variable_character) =>
        {
            Variable::Environment(name.to_uppercase())
        }
        Some(_) => Variable::Qualified,
    })
}

pub fn prefix_operator(cursor: &mut TextCursor) -> bool {
    word_operator(cursor, |name| PREFIX_OPERATORS.contains(&name)) || cursor.eat_any(&["!", "-", "+", ","])
}

/// Takes an operator such as `-eq`, if it is known.
fn word_operator(cursor: &mut TextCursor, is_known: impl Fn(&str) -> bool) -> bool {
    let start = cursor.rest;
    let is_found = cursor.next().is_some_and(is_dash)
        && is_known(&cursor.take_while(|character| character.is_ascii_alphabetic()).to_lowercase());
    if !is_found {
        cursor.rest = start;
    }
    is_found
}

/// One colon belongs to a name, as in `env:PATH`. Two start a member.
fn unbraced_name<'a>(cursor: &mut TextCursor<'a>) -> Option<&'a str> {
    let start = cursor.rest;
    if cursor.take_while(is_variable_character).is_empty() {
        return None;
    }
    while !cursor.rest.starts_with("::") && cursor.eat(":") {
        cursor.take_while(is_variable_character);
    }
    Some(cursor.since(start))
}
