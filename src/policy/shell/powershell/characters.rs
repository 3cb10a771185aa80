//! PowerShell's classes of character.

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

pub fn is_variable_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '?')
}
